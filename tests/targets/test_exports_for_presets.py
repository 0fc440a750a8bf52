"""Whole models, exported for each preset and run for real, give ONNX Runtime's answers."""

import functools
import subprocess
from pathlib import Path

import numpy as np
import pytest
from emulators import SECONDS, call, qemu, require, riscv
from exported_programs import Program, RefusalError, c_compiler
from onnx_models import assert_same, floats, integers, onnx_runtime, parse

import tilewright
from tilewright.compiler.presets import preset_names, typical_target
from tilewright.compiler.runtime import host

EXAMPLE = Path(__file__).parents[2] / "examples" / "bare_metal.c"
MODEL = parse(
    """net (int64[n] ids, float[1, 3, 9, 11] image, uint8[n, 20] levels)
        => (float[n, 13] scores, float[1, 10, 1, 1] features, int32[n, 9] sums) {
        words = Gather(table, ids)
        normal = LayerNormalization(words, gain)
        hidden = MatMul(normal, dense)
        bent = Gelu(hidden)
        scores = Softmax(bent)
        edges = Conv<pads = [1, 1, 1, 1]>(image, filters)
        lit = Relu(edges)
        features = GlobalAveragePool(lit)
        sums = MatMulInteger(levels, bytes)
    }""",
    table=floats(30, 64),
    gain=floats(64),
    dense=floats(64, 13) / 8,
    filters=floats(10, 3, 3, 3),
    bytes=integers(0, 256, 20, 9, dtype=np.uint8),
)
CLASSIFIER = parse(
    "net (float[1, 16] x) => (float[1, 10] y) { h = MatMul(x, u)  t = Tanh(h)  y = MatMul(t, v) }",
    u=floats(16, 24),
    v=floats(24, 10),
)
# All that a program needs around `main`: to exit with its result.
START = {
    "x86_64": "call main; mov %eax, %edi; mov $60, %eax; syscall",
    "aarch64": "bl main; mov x8, 93; svc 0",
    "riscv64": ".option norelax; la gp, __global_pointer$; call main; li a7, 93; ecall",
}


def feeds_of(n):
    return {"ids": integers(0, 30, n), "image": floats(1, 3, 9, 11), "levels": integers(0, 256, n, 20, dtype=np.uint8)}


def check(program, feeds, cpu=None):
    expected = onnx_runtime(MODEL, feeds)
    assert_same(program.run(list(feeds.values()), [array.dtype for array in expected], cpu), expected)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """With two threads, wherever there are any."""

    @functools.cache
    def build(preset):
        threads, shapes = 1 if preset.startswith("wasm") else 2, {"ids": (range(2, 1000),)}
        return Program(MODEL, tmp_path_factory.mktemp(preset), preset, threads=threads, shapes=shapes)

    return build


@pytest.mark.parametrize("preset", preset_names())
def test_a_model_is_right_at_any_size_and_reports_a_bad_value(program, preset):
    if preset == "x86-64-v4" and host.resolve_target().name != "avx512":
        pytest.skip("QEMU has no AVX-512")
    for n in (3, 301):
        check(program(preset), feeds_of(n))
    with pytest.raises(RefusalError, match="Gather"):
        program(preset).run(list((feeds_of(3) | {"ids": np.array([0, 30, 1])}).values()), [])


@pytest.mark.parametrize(
    ("preset", "cpu"), [("x86-64-v2", "Nehalem"), ("x86-64-v3", "Haswell"), ("riscv64-v", riscv(512))]
)
def test_code_runs_on_other_cpus_with_the_presets_features(program, preset, cpu):
    check(program(preset), feeds_of(7), cpu)


@pytest.mark.parametrize(
    ("preset", "cpu"),
    [
        ("x86-64-v4", "Haswell"),
        ("x86-64-v3", "Nehalem"),
        ("aarch64-dotprod", "cortex-a53"),
        ("riscv64-v", "sifive-u54"),
    ],
)
def test_a_cpu_without_the_presets_features_is_refused(program, preset, cpu):
    with pytest.raises(RefusalError, match="CPU"):
        program(preset).run(list(feeds_of(3).values()), [], cpu)


@pytest.mark.parametrize("preset", ["x86-64-v2", "aarch64-neon", "aarch64-dotprod", "riscv64-v"])
def test_the_bare_metal_example_runs_without_a_c_library(tmp_path, preset):
    target = typical_target(preset)
    tilewright.export(CLASSIFIER, tmp_path, name="net", target=preset, freestanding=True)
    (tmp_path / "start.s").write_text(f".globl _start\n_start: {START[target.architecture]}\n")
    options = ["-ffreestanding", "-nostdlib", "-static", "-I."]
    call([c_compiler(target), *options, "start.s", EXAMPLE, "net.o", "-o", "firmware"], tmp_path)
    (scores,) = onnx_runtime(CLASSIFIER, {"x": np.arange(16, dtype=np.float32)[None] / 16})
    assert subprocess.run([*qemu(target), "firmware"], cwd=tmp_path, timeout=SECONDS).returncode == scores.argmax() > 0


@pytest.mark.parametrize("preset", ["aarch64-neon", "riscv64-v", "wasm32-simd128"])
def test_the_exports_own_example_runs_with_its_shared_library(tmp_path, preset):
    target = typical_target(preset)
    if target.architecture == "wasm32":
        require("wasm-ld", "node")
        build, run = None, ["node", "example.mjs"]
    else:
        build = [c_compiler(target), "example.c", "-L.", "-lnet", "-Wl,-rpath,$ORIGIN", "-o", "example"]
        run = [*qemu(target), "-L", f"/usr/{target.architecture}-linux-gnu", "example"]
    tilewright.export(CLASSIFIER, tmp_path, name="net", target=preset, shared=True)
    if build:
        call(build, tmp_path)
    label, _, values = call(run, tmp_path, stdout=subprocess.PIPE).stdout.partition("]")
    (scores,) = onnx_runtime(CLASSIFIER, {"x": np.ones((1, 16), np.float32)})
    assert label == "y [1, 10"
    assert_same(np.array(values.split(), np.float32), scores[0, :4])
