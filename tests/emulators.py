"""Runs code for other architectures: under QEMU, or under Node."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from tilewright.compiler.backend.emit import emit
from tilewright.compiler.backend.jit import compile_object
from tilewright.compiler.ir import dim
from tilewright.compiler.lower.lower import lower

SECONDS = 120
WRITE, EXIT = 64, 93  # Linux numbers them alike on AArch64 and RISC-V.

# `system(a, b, c, number)` makes a system call. It is given in numbers, since llvmlite assembles for the host only.
_SYSTEM_CALLS = {
    "aarch64": (0xAA0303E8, 0xD4000001, 0xD65F03C0),  # mov x8, x3; svc 0; ret
    "riscv64": (0x00068893, 0x00000073, 0x00008067),  # mv a7, a3; ecall; ret
}
_NODE_SYSTEM = f"""
const fs = require("fs");
const system = (file, start, bytes, number) =>
  number == {WRITE} && fs.writeFileSync(Number(file), new Uint8Array(program.memory.buffer, start, Number(bytes)));
const module = new WebAssembly.Module(fs.readFileSync("program"));
const program = new WebAssembly.Instance(module, {{ env: {{ system }} }}).exports;
program._start();
"""


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}, which .ci/run installs")


def riscv(bits):
    """Lanes that an instruction may leave in any state become all ones, so that code which counts on them fails."""
    return f"rv64,v=true,vext_spec=v1.0,vlen={bits},rvv_ta_all_1s=true,rvv_ma_all_1s=true"


def qemu(target, cpu=None):
    """The command that runs a program on a CPU with little more than the target's features."""
    arm = "neoverse-n1" if "dotprod" in target.features else "cortex-a53"
    plainest = {"neon": arm, "rvv": riscv(128), "sse": "Nehalem", "avx2": "Haswell"}
    require(f"qemu-{target.architecture}")
    return [f"qemu-{target.architecture}", "-cpu", cpu or plainest[target.name]]


def call(command, folder, **options):
    done = subprocess.run(command, cwd=folder, timeout=SECONDS, stderr=subprocess.PIPE, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


def launch_emulated(kernel, schedule, target, sizes, arrays):
    """Fills the kernel's one output among `arrays`."""
    lowered, packed = lower(kernel, schedule, target), list(arrays)
    for position, packing in lowered.packings.items():
        packed[position] = np.empty(packing.size, arrays[position].dtype)
        packing.pack(arrays[position], packed[position])
    (output,) = (n for n, buffer in enumerate(kernel.buffers) if buffer.role == "output")
    if target.architecture == "wasm32":
        link, run = ["wasm-ld", "--allow-undefined"], ["node", "-e", _NODE_SYSTEM]
    else:
        link, run = ["ld.lld", "-static"], [*qemu(target), "program"]
    require(link[0], run[0])
    with tempfile.TemporaryDirectory() as name:
        folder, ir = Path(name), _bare_program(lowered.program, target, sizes, packed, output)
        (folder / "program.o").write_bytes(compile_object(ir, target))
        call([*link, "program.o", "-o", "program"], folder)
        with (folder / "result").open("wb") as result:
            call(run, folder, stdout=result)
        arrays[output][:] = np.fromfile(folder / "result", arrays[output].dtype)


def _bare_program(loops, target, sizes, arrays, output):
    """Calls the kernel on all its tasks, and writes one buffer to standard output."""
    named = {symbol.name: size for symbol, size in zip(loops.sizes, sizes, strict=True)}
    lines = [
        f'@b{n} = global [{x.nbytes} x i8] c"{"".join(map(chr(92).__add__, x.tobytes().hex(" ").split()))}", align 64'
        for n, x in enumerate(arrays)
    ]
    slot = "{ ptr, [0 x i64] }"  # 64 bits, whatever a pointer has.
    slots = ", ".join(f"{slot} {{ ptr @b{n}, [0 x i64] zeroinitializer }}" for n in range(len(arrays)))
    words = ", ".join(f"i32 {word}" for word in _SYSTEM_CALLS.get(target.architecture, ()))
    lines += [
        f"@buffers = global [{len(arrays)} x {slot}] [{slots}]",
        f"@sizes = global [{len(sizes) + 1} x i64] [{', '.join(f'i64 {size}' for size in [*sizes, 0])}]",
        f"@scratch = global [{dim.value_of(loops.scratch_bytes, named)} x i8] zeroinitializer, align 64",
        f'@system = constant [3 x i32] [{words}], section ".text"'
        if words
        else "declare void @system(i64, ptr, i64, i64)",
        "define void @_start() {",
        f"call i32 @kernel(ptr @buffers, ptr @sizes, i64 0, i64 {dim.value_of(loops.task.extent, named)}, "
        "ptr @scratch)",
        f"call void @system(i64 1, ptr @b{output}, i64 {arrays[output].nbytes}, i64 {WRITE})",
        f"call void @system(i64 0, ptr null, i64 0, i64 {EXIT})",
        "ret void }",
    ]
    return emit(loops, "kernel") + "\n".join(lines)
