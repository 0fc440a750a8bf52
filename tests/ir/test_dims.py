"""Symbolic integers agree with Python's, whatever the normal form made of them."""

import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tilewright.compiler.ir import dim, guards
from tilewright.compiler.ir.dim import Axis, Symbol
from tilewright.compiler.ir.term import substitute

N, M = Symbol("n", 5, 2), Symbol("m", 7, 2)
ROW, COLUMN, CELL = Axis("row", N), Axis("column", 12), Axis("cell", M + 1)
OPERATORS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "min": (dim.least, min),
    "max": (dim.greatest, max),
    "//": (operator.floordiv, operator.floordiv),
    "%": (operator.mod, operator.mod),
}
DIVISORS = st.sampled_from([2, 3, 4, 12, 24, N, M + 1, 4 * N, N * M])
TREES = st.recursive(
    st.sampled_from([N, M, ROW, COLUMN, CELL]) | st.integers(-13, 24),
    lambda inner: (
        st.tuples(st.sampled_from(["+", "+", "-", "*", "min", "max"]), inner, inner)
        | st.tuples(st.sampled_from(["//", "%"]), inner, DIVISORS)
    ),
    max_leaves=8,
)


@st.composite
def points(draw):
    n, m = draw(st.integers(2, 9)), draw(st.integers(2, 9))
    indices = {axis: draw(st.integers(0, last)) for axis, last in ((ROW, n - 1), (COLUMN, 11), (CELL, m))}
    return {N: n, M: m, **indices}


def build(tree, point=None):
    if not isinstance(tree, tuple):
        return tree if point is None else substitute(tree, point)
    return OPERATORS[tree[0]][point is not None](build(tree[1], point), build(tree[2], point))


@settings(max_examples=600)
@given(TREES, points())
def test_the_normal_form_keeps_the_value_and_its_bounds_hold(tree, point):
    symbolic, value = build(tree), build(tree, point)
    low, high = dim.bounds(symbolic)
    assert substitute(symbolic, point) == value
    assert low <= value <= high


@settings(max_examples=600)
@given(TREES, TREES, points())
def test_what_is_proved_is_true(left, right, point):
    assert not dim.provably_at_most(build(left), build(right)) or build(left, point) <= build(right, point)


@pytest.mark.parametrize("shape", [(N, 12, M + 1), (3, 12, 5), (N, M, 4)])
def test_a_reshape_and_its_inverse_cancel(shape):
    indices = tuple(Axis(f"i{n}", extent) for n, extent in enumerate(shape))
    flat = Axis("flat", dim.product(shape))
    assert dim.unflatten(dim.flatten(indices, shape), shape) == indices
    assert dim.flatten(dim.unflatten(flat, shape), shape) is flat


def test_a_decision_holds_for_exactly_the_sizes_that_pass_its_guards():
    with guards.recording() as recorded:
        size = guards.free_size("n", 9)
        assert size <= 512
        assert not guards.same(size, 16)
    passing = [n for n in range(600) if all(guard.holds({"n": n}) for guard in recorded)]
    assert passing == [n for n in range(2, 513) if n != 16]


def test_the_size_after_many_strides_is_one_division():
    size = N
    for _ in range(5):
        size = (size + 1) // 2
    assert size == (N + 31) // 32
