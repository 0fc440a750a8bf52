"""The error of a float32 sum hardly grows with its length, whatever the layout and the schedule."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_cases import cases, examples, schedules
from onnx_models import parse, run
from test_schedules_agree import run_fenced

from tilewright.compiler.ir import tensors
from tilewright.compiler.ir.graph import reduction
from tilewright.compiler.runtime.host import runnable_targets

LENGTHS = st.sampled_from([257, 9000, 300_007])


def flat(m, *shape):
    """All terms are equal, so their rounding errors do not cancel."""
    tensor, array = m.operand(*shape)
    m.arrays[-1][:] = array[:] = np.float32(0.9)
    return tensor, array


def long_sum(m):
    shape = m.draw(st.permutations([m.extent(LENGTHS, free=True), m.extent(st.sampled_from([1, 3])), 5]))
    tensor, array = flat(m, *shape)
    axes = tuple(n for n, extent in enumerate(shape) if extent != 5)
    return tensors.reduce("add", tensor, axes), array.sum(axes, keepdims=True)


def long_product(m):
    depth = m.extent(LENGTHS, free=True)
    (a, x), (b, w) = flat(m, 3, depth), flat(m, depth, 5)
    return reduction("add", (3, 5), (depth,), lambda i, r: a[i[0], r[0]] * b[r[0], i[1]]), x @ w


@pytest.mark.parametrize("family", [long_sum, long_product])
@examples(10)
@given(data=st.data())
def test_any_schedule_adds_in_runs(family, data):
    target = data.draw(st.sampled_from(runnable_targets()))
    run_fenced(data.draw(cases(family, target)), target, lambda kernel: data.draw(schedules(kernel, target)))


@pytest.mark.parametrize("shape", ["h,w", "6000,6000"])
def test_more_ones_than_float32_can_count(shape):
    text = "s = Shape(x)  o = ConstantOfShape<value=float[1]{1}>(s)  y = ReduceSum<keepdims=0>(o)"
    assert run(parse(f"g (bool[{shape}] x) => (y) {{ {text} }}"), {"x": np.zeros((6000, 6000), bool)}) == [36e6]
