"""Products of narrow numbers are right under any schedule, and on other architectures under emulation."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_cases import SMALL, Forced, _convolve, _product, cases, examples, schedules
from test_other_architectures import check_emulated
from test_schedules_agree import run_fenced

from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.graph import compute
from tilewright.compiler.presets import typical_target
from tilewright.compiler.runtime.host import runnable_targets
from tilewright.compiler.target import INSTRUCTION_SETS

BYTES = st.sampled_from([(np.uint8, 0, 255), (np.int8, -128, 127), (np.int8, -64, 64)])


def centred(operand, zero):
    return operand[0].cast(DType.I32) - zero, operand[1] - zero


def byte_product(m):
    rows, depth, columns = m.extent(free=True), m.extent(), m.extent()
    a, x = centred(m.operand(rows, depth, levels=m.draw(BYTES)), 3)
    b, w = centred(m.operand(depth, columns, fixed=True, levels=m.draw(BYTES)), m.draw(st.sampled_from([0, 100])))
    return _product(a, b), (x @ w).astype(np.int32)


def byte_convolution(m):
    groups, depth = m.draw(st.sampled_from([(1, 3), (1, 9), (2, 4)]))
    image = centred(m.operand(groups * depth, m.extent(SMALL), m.extent(SMALL), levels=m.draw(BYTES)), 5)
    weights = centred(m.operand(groups * m.extent(), depth, 3, 3, fixed=True, levels=m.draw(BYTES)), 0)
    tensor, expected = _convolve(image, weights, groups, m.draw(st.sampled_from([1, 2])))
    return tensor, expected.astype(np.int32)


def packed_weights(m):
    m.choices = Forced("packed")
    rows, columns, blocks, length = m.extent(SMALL, free=True), m.extent(), m.extent(SMALL), 16
    (a, x), (scale, s) = m.operand(rows, blocks * length), m.operand(blocks, columns, fixed=True)
    kind = m.draw(st.sampled_from([(DType.I4.numpy, -8, 7), (np.uint8, 0, 255)]))
    b, w = centred(m.operand(blocks * length, columns, fixed=True, levels=kind), 5)
    weights = compute(b.shape, lambda i: b[i].cast(DType.F32) * scale[i[0] // length, i[1]])
    return _product(a, weights), x @ (w * s.repeat(length, 0))


def bfloat16_product(m):
    """Of numbers that bfloat16 holds exactly."""
    m.choices = Forced("bfloat16")
    rows, depth, columns, whole = m.extent(free=True), 31 + m.extent(), 15 + m.extent(), (np.float32, -99, 99)
    (a, x), (b, w) = m.operand(rows, depth, levels=whole), m.operand(depth, columns, fixed=True, levels=whole)
    return _product(a, b), x @ w


bfloat16_product.precision = "bf16"
on_each_family = pytest.mark.parametrize(
    "family", [byte_product, byte_convolution, packed_weights, bfloat16_product], ids=lambda family: family.__name__
)


@on_each_family
@examples(8)
@given(data=st.data())
def test_any_legal_schedule_is_right_and_stays_in_bounds(family, data):
    full = data.draw(st.sampled_from(runnable_targets()))
    features = data.draw(st.sampled_from([full.features, INSTRUCTION_SETS[full.name].required]))
    target = dataclasses.replace(full, features=features)
    run_fenced(data.draw(cases(family, target)), target, lambda kernel: data.draw(schedules(kernel, target)))


@pytest.mark.parametrize("name", ["aarch64-dotprod", "riscv64-v", "wasm32-simd128"])
@on_each_family
@examples(3)
@given(data=st.data())
def test_code_for_other_architectures_is_right(family, name, data):
    check_emulated(family, typical_target(name), data)
