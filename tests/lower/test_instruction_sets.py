"""One lowering gives each instruction set its own vectors, multiply-adds and masks."""

import re

import numpy as np
import pytest

from tilewright.compiler.backend.emit import emit
from tilewright.compiler.backend.jit import assembly
from tilewright.compiler.config import Config
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.graph import Graph, constant, placeholder, reduction
from tilewright.compiler.lower.lower import lower
from tilewright.compiler.passes.pipeline import partition
from tilewright.compiler.runtime.host import any_target
from tilewright.compiler.schedule.default import default_schedule


def assembly_of(x, y, target):
    kernels = [launch.kernel for launch in partition(Graph((x,), (y,)), Config(target)).launches]
    programs = [lower(kernel, default_schedule(kernel, target, 1), target).program for kernel in kernels]
    return "".join(assembly(emit(program, "kernel"), target) for program in programs)


@pytest.mark.parametrize(
    ("name", "wanted", "unwanted"),
    [
        ("avx512", [r"vfmadd\d+ps.*zmm", r"\{%?k\d\}"], "call"),
        ("avx2", [r"vfmadd\d+ps.*ymm", "vmaskmovps"], "zmm|call"),
        ("sse", [r"\bmulps.*xmm"], "ymm|vfmadd|call"),
        ("neon", [r"fmla\s+v\d+\.4s"], r"\bbl\b"),
        ("rvv", [r"vfm(acc|add)\.v[fv]", r"vle32\.v"], r"\b(call|fmadd\.s)\b"),
        ("simd128", [r"f32x4\.mul", r"v128\.load32_splat"], r"\b(call|f32\.mul)\b"),
    ],
)
def test_a_product_with_a_tail_uses_the_targets_instructions(name, wanted, unwanted):
    target, x, w = any_target(name), placeholder("x", DType.F32, (50, 64)), constant(np.ones((64, 77), np.float32))
    y = reduction("add", (50, 77), (64,), lambda i, r: x[i[0], r[0]] * w[r[0], i[1]])
    text = assembly_of(x, y, target)
    assert all(re.search(pattern, text) for pattern in wanted)
    assert not re.search(unwanted, text)


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("x86-64-v2", r"\bpmaddwd.*xmm"),
        ("x86-64-v3", r"vpmaddwd.*ymm"),
        ("x86-64-v4", r"vpmaddwd.*zmm"),
        ("aarch64-neon", r"mlal?2?\s+v\d+\.4s"),
        ("aarch64-dotprod", r"sdot\s+v\d+\.4s"),
        ("riscv64-v", r"vw?m(acc|add)\w*\.v"),
        ("wasm32-simd128", r"i32x4\.dot_i16x8_s"),
    ],
)
def test_bytes_are_multiplied_in_vectors_by_what_the_preset_has(name, wanted):
    weights = np.random.default_rng(0).integers(-128, 128, (64, 32), np.int8)
    x = placeholder("x", DType.U8, (50, 64))
    a, w = x.cast(DType.I32), constant(weights).cast(DType.I32)
    y = reduction("add", (50, 32), (64,), lambda i, r: a[i[0], r[0]] * w[r[0], i[1]])
    text = assembly_of(x, y, any_target(name))
    assert re.search(wanted, text)
    assert ("sdot" in text, "vpdpbusd" in text) == (name == "aarch64-dotprod", False)
