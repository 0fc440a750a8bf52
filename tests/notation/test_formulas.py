"""A formula computes what NumPy does, at every size, and cannot read outside its tensors."""

import json
import math

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from onnx_models import floats, integers

import tilewright
from tilewright import TilewrightError
from tilewright.compiler.frontend.load import load
from tilewright.compiler.frontend.trace import TensorType, trace
from tilewright.compiler.ir import guards
from tilewright.compiler.ir.dtype import DType
from tilewright.notation import compute, einsum, kernel, reduce, where


def declared(function, arrays):
    """With static shapes, taken from the arrays."""
    return kernel(**{name: f"{array.dtype}{list(array.shape)}" for name, array in arrays.items()})(function)


def run(function, **arrays):
    return tilewright.compile(declared(function, arrays), threads=1).run(arrays)["out"]


def assert_close(found, expected):
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@kernel(a="float32[m, k]", b="float32[k, n]")
def tropical(a, b):
    (m, k), n = a.shape, b.shape[1]
    return compute((m, n), lambda i, j: reduce("min", k, lambda r: a[i, r] + b[r, j]))


def test_free_sizes_share_code_and_may_be_one_or_zero():
    model = tilewright.compile(tropical, threads=2)
    for number, (m, k, n) in enumerate([(5, 7, 19), (33, 2, 3), (1, 4, 6), (3, 0, 2), (0, 2, 3)]):
        a, b = floats(m, k), floats(k, n, seed=1)
        assert_close(model.run({"a": a, "b": b})["out"], (a[:, :, None] + b).min(1, initial=np.inf))
        assert model.compiles == max(number - 1, 1)


def test_an_einstein_string_with_a_constant_and_an_epilogue_is_one_kernel():
    x, w, bias = floats(3, 9, 20), floats(20, 17), floats(17)
    layer = kernel(x="float32[3, 9, 20]", w=w, bias=bias)(
        lambda x, w, bias: (einsum("bmk, kn -> bmn", x, w) + bias).maximum(0)
    )
    expected = np.maximum(x @ w + bias, 0)
    w[:] = 0  # The kernel has its own copy.
    model = tilewright.compile(layer)
    assert_close(model.run({"x": x})["out"], expected)
    assert "1 kernel call " in model.explain()


def test_nested_reductions_and_several_results():
    @kernel(x="float32[..., n]")
    def softmax(x):
        rows, n = x.shape

        def weight(i, j):
            return (x[i, j] - reduce("max", n, lambda k: x[i, k])).exp()

        return {
            "p": compute(x.shape, lambda i, j: weight(i, j) / reduce("sum", n, lambda k: weight(i, k))),
            "mean": compute(rows, lambda i: reduce("sum", n, lambda k: x[i, k]) / n),
        }

    for x in (floats(21), floats(2, 3, 21)):
        found = tilewright.compile(softmax, inputs={"x": x}).run({"x": x})
        assert_close(found["p"], np.exp(x) / np.exp(x).sum(-1, keepdims=True))
        assert_close(found["mean"], x.mean(-1))


def test_a_window_over_a_border():
    def blur(x, w):
        wide = x.pad([(1, 1), (2, 0)], fill=0.5)
        return compute(x.shape, lambda i, j: reduce("sum", w.shape, lambda r, s: wide[i + r, j + s] * w[r, s]))

    x, w = floats(6, 19), floats(3, 3)
    windows = sliding_window_view(np.pad(x, [(1, 1), (2, 0)], constant_values=0.5), (3, 3))
    assert_close(run(blur, x=x, w=w), (windows * w).sum((2, 3)))


@pytest.mark.parametrize(
    "position",
    [
        lambda i, n, clamp: (i - 3) % n,
        lambda i, n, clamp: n - 1 - (2 * i + 1) % n,
        lambda i, n, clamp: clamp((i - 5) // 2 + 1, 0, n - 1),
        lambda i, n, clamp: i - i % 4,
        lambda i, n, clamp: abs(n - 1 - 2 * i),
    ],
)
def test_index_arithmetic_is_pythons(position):
    moved = kernel(x="float32[n]")(
        lambda x: compute(x.shape, lambda i: x[position(i, x.shape[0], lambda i, *limits: i.clamp(*limits))])
    )
    model = tilewright.compile(moved)
    for x in (floats(23), floats(2)):
        assert_close(model.run({"x": x})["out"], x[position(np.arange(len(x)), len(x), np.clip)])


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint8, np.float32])
def test_division_rounds_down(dtype):
    a, b = integers(-100, 100, 40).astype(dtype), np.resize([-7, -2, 0, 1, 3, 8], 40).astype(dtype)
    both = declared(lambda a, b: {"quotient": a // b, "rest": a % b}, {"a": a, "b": b})
    found = tilewright.compile(both).run({"a": a, "b": b})
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(found["quotient"], a // b, strict=True)
        np.testing.assert_array_equal(found["rest"], a % b, strict=True)


def test_numbers_and_indices_take_the_type_that_they_meet():
    def masked(x):
        n = x.shape[0]
        return compute(x.shape, lambda i, j: where((j <= i) & (x[i, j] != 0), x[i, j] / n.sqrt() + i / n, -math.inf))

    x = floats(7, 7, dtype=np.float64)
    i, j = np.indices(x.shape)
    np.testing.assert_allclose(run(masked, x=x), np.where(j <= i, x / 7**0.5 + i / 7, -np.inf), 1e-14, strict=True)
    assert run(lambda: compute(4, lambda i: 2 ** -i.astype("float32") * (i + 0.5))).dtype == np.float32


def test_a_python_loop_may_build_a_long_chain():
    x = floats(320) / 10
    found = run(lambda x: compute(20, lambda i: sum(x[i + k] for k in range(301))), x=x)
    assert_close(found, sliding_window_view(x, 301).sum(1))


def test_an_index_from_data_is_checked_as_it_is_used():
    @kernel(table="float32[9, 5]", ids="int32[2, 3]")
    def bag(table, ids):
        return compute((2, 5), lambda i, j: reduce("sum", 3, lambda k: table[ids[i, k], j]))

    model, table, ids = tilewright.compile(bag), floats(9, 5), integers(0, 9, 2, 3, dtype=np.int32)
    assert_close(model.run({"table": table, "ids": ids})["out"], table[ids].sum(1))
    for bad in (9, -1):
        ids[1, 2] = bad
        with pytest.raises(TilewrightError, match="an index is outside axis 0 of 'table'"):
            model.run({"table": table, "ids": ids})


def test_bounds_that_hold_at_one_size_are_not_assumed_at_another():
    every_other = kernel(x="float32[n]", y="float32[m]")(lambda x, y: compute(y.shape, lambda i: x[2 * i] + y[i]))
    model, x, y = tilewright.compile(every_other), floats(9), floats(5)
    assert_close(model.run({"x": x, "y": y})["out"], x[::2] + y)
    with pytest.raises(TilewrightError, match="may read axis 0 of 'x' from 0 to 8, but the size there is 8"):
        model.run({"x": x[:8], "y": y})


@settings(max_examples=150)
@given(st.lists(st.integers(-4, 4), min_size=4, max_size=4), st.integers(1, 4), st.integers(1, 5), st.integers(1, 12))
def test_no_formula_that_reads_outside_is_accepted(weights, divisor, count, size):
    def position(i, j):
        a, b, c, d = weights
        return (a * i + b * j + c) // divisor + d * ((i - j) % divisor)

    reader = kernel(x="float32[n]")(lambda x: compute((count, 3), lambda i, j: x[position(i, j)]))
    positions = position(*np.indices((count, 3)))
    is_inside = positions.min() >= 0 and positions.max() < size
    try:
        with guards.recording():
            trace(load(reader.to_onnx()), {"x": TensorType(DType.F32, (guards.free_size("n", size),))}, None)
    except TilewrightError:
        assert not is_inside or divisor > 1  # Without division, the bounds are exact.
    else:
        assert is_inside


def escaping(x):
    kept = []
    compute(4, lambda i: kept.append(i) or 0)
    return x[kept[0]]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: compute(4, lambda i: x[i - 1]), "from -1 to 2"),
        (lambda x: compute(4, lambda i: where(i < 3, x[i + 1], 0)), "`clamp`"),
        (lambda x: compute(4, lambda i: x[i / 2]), "no integer"),
        (lambda x: compute(4, lambda i: x[i, 0]), "rank 1 takes as many indices"),
        (lambda x: x[1:], "not with slice"),
        (lambda x: compute(4, lambda i, j: x[i]), "function of 1 indices"),
        (lambda x: compute(4, lambda i: x), "not a tensor of rank 1"),
        (lambda x: compute(4, lambda i: max(x[i], 0)), "truth value"),
        (lambda x: compute(4, lambda i: math.exp(x[i])), "x.exp()"),
        (lambda x: compute(4, lambda i: reduce("sum", i, lambda k: x[k])), "a size depends on an index"),
        (lambda x: compute(4, lambda i: compute(4, lambda j: x[i])[0]), "an index from outside"),
        (lambda x: compute(4, lambda i: (x + x[i])[0]), "whole tensor with an element"),
        (lambda x: compute(x[0], lambda i: 0), "a size must be a whole number"),
        (lambda x: compute(x.shape[0] - 5, lambda i: 0), "negative size"),
        (lambda x: compute((2**20, 2**20), lambda i, j: x[0]), "over the limit"),
        (lambda x: reduce("mean", 4, lambda i: x[i]), "no reduction named 'mean'"),
        (lambda x: einsum("ij->i", x), "does not fit"),
        (lambda x: einsum("i->j", x), "must name axes of the operands"),
        (lambda x: x.pad([1]), "a pair of widths"),
        (lambda x: x + x.astype("int32"), "mixes int32 and float32"),
        (lambda x: x.astype("uint8") < 300, "300 does not fit into uint8"),
        (lambda x: x.astype("int32") / 2, "'div' does not take int32"),
        (lambda x: x.astype("complex64"), "no element type"),
        (lambda x: x & x, "'and' does not take float32"),
        (lambda x: x + np.ones(4), "as a constant"),
        (lambda x: sum(x), "cannot be iterated"),
        (lambda x: None, "must return one value"),
        (lambda x: {"x": x}, "cannot name a result"),
        (lambda y: y, "do not match the parameters"),
        (escaping, "outside the function"),
    ],
)
def test_a_mistake_is_named(function, message):
    with pytest.raises(TilewrightError) as caught:
        run(function, x=floats(4))
    assert message in str(caught.value)


@pytest.mark.parametrize("declaration", ["float32", "float32[-1]", "float32[n, ...]", "real[3]", "float32[3,,]", (3,)])
def test_a_bad_declaration_is_refused(declaration):
    with pytest.raises(TilewrightError, match=r"no declaration for the input 'x'|no element type"):
        kernel(x=declaration)(lambda x: x)


def test_sizes_of_one_name_must_agree():
    with pytest.raises(TilewrightError, match=r"'b' must be float32\[k, n\] where k is 3, but has the shape 4 x 5"):
        tilewright.compile(tropical).run({"a": floats(2, 3), "b": floats(4, 5)})


def edited(change):
    model = onnx.load_from_string(tropical.to_onnx())
    [attribute] = model.graph.node[0].attribute
    fields = json.loads(attribute.s)
    change(fields)
    attribute.s = json.dumps(fields).encode()
    return model


def test_a_newer_format_is_refused_by_name():
    with pytest.raises(TilewrightError, match="has format 2, but this Tilewright reads 1"):
        tilewright.compile(edited(lambda fields: fields.update(format=2)), shapes={"a": (2, 3), "b": (3, 4)})


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


JUNK = [*range(-1, 12), 10**30, 1.5, None, True, [], [0], [3, 3], {}, "...", "bool", "load", "index", "pad", "input"]


@settings(max_examples=300)
@given(st.data())
def test_a_damaged_formula_is_refused_or_else_builds(data):
    def damage(fields):
        holder, key = data.draw(st.sampled_from(list(places(fields))))
        holder[key] = data.draw(st.sampled_from(JUNK))

    types = {"a": TensorType(DType.F32, (2, 3)), "b": TensorType(DType.F32, (3, 4))}
    try:
        with guards.recording():
            assert trace(load(edited(damage)), types, None).outputs["out"] is not None
    except TilewrightError as error:
        assert "node 'tropical' (Formula)" in error.message
