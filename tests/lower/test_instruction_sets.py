"""One lowering gives each instruction set its own vectors, multiply-adds and masks."""

import re

import numpy as np
import pytest

from tilewright.compiler.backend.emit import emit
from tilewright.compiler.backend.host import any_target
from tilewright.compiler.backend.jit import assembly
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.graph import Graph, constant, placeholder, reduction
from tilewright.compiler.lower.lower import lower
from tilewright.compiler.passes.pipeline import partition
from tilewright.compiler.schedule.default import default_schedule


@pytest.mark.parametrize(
    ("name", "wanted", "unwanted"),
    [
        ("avx512", [r"vfmadd\d+ps.*zmm", r"\{%?k\d\}"], "call"),
        ("avx2", [r"vfmadd\d+ps.*ymm", "vmaskmovps"], "zmm|call"),
        ("sse", [r"\bmulps.*xmm"], "ymm|vfmadd|call"),
        ("neon", [r"fmla\s+v\d+\.4s"], r"\bbl\b"),
    ],
)
def test_a_product_with_a_tail_uses_the_targets_instructions(name, wanted, unwanted):
    target, x, w = any_target(name), placeholder("x", DType.F32, (50, 64)), constant(np.ones((64, 77), np.float32))
    y = reduction("add", (50, 77), (64,), lambda i, r: x[i[0], r[0]] * w[r[0], i[1]])
    (launch,) = partition(Graph((x,), (y,)), target).launches
    program = lower(launch.kernel, default_schedule(launch.kernel, target, 1), target).program
    text = assembly(emit(program, "kernel"), target)
    assert all(re.search(pattern, text) for pattern in wanted)
    assert not re.search(unwanted, text)
