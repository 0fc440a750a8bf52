"""The same lowering gives right code for AArch64: linked into a bare program, and run by qemu."""

import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_cases import FAMILIES, assert_right, cases, run

from tilewright.compiler.backend.emit import emit
from tilewright.compiler.backend.host import any_target
from tilewright.compiler.backend.jit import compile_object
from tilewright.compiler.ir import dim
from tilewright.compiler.lower.lower import lower
from tilewright.compiler.schedule.default import default_schedule

NEON = any_target("neon")
# mov x8, x3; svc 0; ret. As numbers, since llvmlite assembles for the host only.
SYSTEM = f'@system = constant [3 x i32] [i32 {0xAA0303E8}, i32 {0xD4000001}, i32 {0xD65F03C0}], section ".text"'
WRITE, EXIT = 64, 93

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or not (shutil.which("qemu-aarch64") and shutil.which("ld.lld")),
    reason="needs qemu-user and lld on x86; an Arm host runs NEON natively in the other tests",
)


def bare_program(lowered, sizes, arrays, output):
    """Calls the kernel on all its tasks, and writes one buffer to standard output."""
    named = {symbol.name: size for symbol, size in zip(lowered.program.sizes, sizes, strict=True)}
    lines = [
        f'@b{n} = global [{x.nbytes} x i8] c"{"".join(map(chr(92).__add__, x.tobytes().hex(" ").split()))}", align 64'
        for n, x in enumerate(arrays)
    ]
    lines += [
        f"@buffers = global [{len(arrays)} x ptr] [{', '.join(f'ptr @b{n}' for n in range(len(arrays)))}]",
        f"@sizes = global [{len(sizes) + 1} x i64] [{', '.join(f'i64 {size}' for size in [*sizes, 0])}]",
        f"@scratch = global [{dim.value_of(lowered.program.scratch_bytes, named)} x i8] zeroinitializer, align 64",
        SYSTEM,
        "define void @_start() {",
        f"call i32 @kernel(ptr @buffers, ptr @sizes, i64 0, i64 {dim.value_of(lowered.program.task.extent, named)}, "
        "ptr @scratch)",
        f"call void @system(i64 1, ptr @b{output}, i64 {arrays[output].nbytes}, i64 {WRITE})",
        f"call void @system(i64 0, ptr null, i64 0, i64 {EXIT})",
        "unreachable }",
    ]
    return emit(lowered.program, "kernel") + "\n".join(lines)


def launch_emulated(kernel, sizes, arrays, target=NEON):
    lowered, packed = lower(kernel, default_schedule(kernel, target, 1), target), list(arrays)
    for position, packing in lowered.packings.items():
        packed[position] = np.empty(packing.size, arrays[position].dtype)
        packing.pack(arrays[position], packed[position])
    (output,) = (n for n, buffer in enumerate(kernel.buffers) if buffer.role == "output")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "kernel.o").write_bytes(compile_object(bare_program(lowered, sizes, packed, output), target))
        subprocess.run(["ld.lld", "-static", "kernel.o", "-o", "kernel"], cwd=folder, check=True)
        with (folder / "result").open("wb") as result:
            subprocess.run(["qemu-aarch64", "kernel"], cwd=folder, check=True, stdout=result, timeout=60)
        arrays[output][:] = np.fromfile(folder / "result", arrays[output].dtype)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
@settings(max_examples=3)
@given(data=st.data())
def test_neon_code_is_right(family, data):
    case = data.draw(cases(family, NEON))
    assert_right(case, run(case, launch_emulated))
