"""Every other test runs what the linker makes for this CPU. Here a C program loads its AArch64 binary under QEMU."""

import subprocess

import numpy as np
from emulators import call, qemu, require
from onnx_models import floats, parse

import tilewright
from tilewright.compiler.presets import typical_target
from tilewright.compiler.runtime.linker import link

MODEL = parse(
    "g (float[256, 64] x) => (float[256, 512] y) { p = MatMul(x, w)  e = Erf(p)  y = Softmax(e) }",
    w=floats(64, 512) / 8,
)
FUNCTIONS = ("g_open", "g_plan", "g_run", "g_run_until", "g_close", "g_message")

# With these macros, the header declares pointers to functions.
LOADER = """
{macros}
#include "example.c"
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>

__attribute__((constructor)) static void load(void) {{
    char *start = mmap(0, {binary.size}, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!fread(start, 1, {binary.size}, fopen("binary", "rb"))) abort();
    {statements}
    mprotect(start, {binary.writable}, PROT_READ | PROT_EXEC);
}}
"""


def test_an_export_for_arm_gives_this_cpus_answer(tmp_path):
    require("aarch64-linux-gnu-gcc")
    tilewright.export(MODEL, tmp_path, target="aarch64-neon", threads=2)
    binary = link([(tmp_path / "g.o").read_bytes()])
    (tmp_path / "binary").write_bytes(binary.content)
    # The C library gives pthread_atfork only to a static linker.
    addresses = {name: f'dlsym(0, "{name}")' for _, name in binary.pointers}
    addresses |= {"": "start", "pthread_atfork": "pthread_atfork"}
    statements = [f"*(long *)(start + {offset}) += (long){addresses[name]};" for offset, name in binary.pointers]
    statements += [f"{name}_pointer = (void *)(start + {offset});" for name, offset in binary.symbols]
    macros = [f"#define {name} (*{name}_pointer)" for name in FUNCTIONS]
    source = LOADER.format(macros="\n".join(macros), binary=binary, statements="\n".join(statements))
    (tmp_path / "loaded.c").write_text(source)
    call(["aarch64-linux-gnu-gcc", "loaded.c", "-pthread"], tmp_path)
    emulator = [*qemu(typical_target("neon")), "-L", "/usr/aarch64-linux-gnu"]
    printed = call([*emulator, "a.out"], tmp_path, stdout=subprocess.PIPE).stdout
    expected = tilewright.compile(MODEL).run({"x": np.ones((256, 64), np.float32)})["y"][0, :4]
    np.testing.assert_allclose(np.array(printed.split("]")[1].split(), float), expected, rtol=1e-3)
