"""Pruned weights skip their zeros, and give what the dense product gives."""

import numpy as np
import pytest
from onnx_models import floats, parse

import tilewright
from tilewright.compiler.passes import sparse
from tilewright.compiler.runtime.host import runnable_targets


@pytest.fixture(autouse=True)
def always_sparse(monkeypatch):
    monkeypatch.setattr(sparse, "CLEAR_GAIN", np.inf)


def pruned(*shape, zeros=0.9):
    """Some outputs keep far more weights than others, and some none."""
    weights = floats(*shape) * np.abs(floats(shape[-1], seed=1))
    return np.where(np.abs(weights) < np.quantile(np.abs(weights), zeros), 0, weights)


def run(model, x, **options):
    compiled = tilewright.compile(model, records="ignore", inputs={"x": x}, **options)
    assert "sparse for pruned" in compiled.explain()
    return compiled.run({"x": x})["y"]


@pytest.mark.parametrize("target", [each.name for each in runnable_targets()])
def test_a_product_is_right_with_tails_on_every_axis(target):
    w, b, x = pruned(301, 530), floats(530), floats(2, 53, 301)
    model = parse("g (float[2, 53, 301] x) => (float[2, 53, 530] y) { p = MatMul(x, w)  y = Add(p, b) }", w=w, b=b)
    np.testing.assert_allclose(run(model, x, target=target, threads=2), x @ w + b, atol=1e-4)


def test_one_variant_serves_any_number_of_rows():
    w = pruned(96, 64)
    model = tilewright.compile(parse("g (float[n, 96] x) => (float[n, 64] y) { y = MatMul(x, w) }", w=w))
    for rows in (40, 1, 0, 200):
        np.testing.assert_allclose(model.run({"x": floats(rows, 96)})["y"], floats(rows, 96) @ w, atol=1e-4)
    assert "sparse for pruned" in model.explain()


def test_a_strided_pointwise_convolution():
    w, x = pruned(72, 80), floats(2, 80, 9, 10)
    text = "g (float[2, 80, 9, 10] x) => (float[2, 72, 5, 5] y) { c = Conv<strides=[2, 2]>(x, w)  y = Relu(c) }"
    expected = np.maximum(np.einsum("oc,nchw->nohw", w, x[:, :, ::2, ::2]), 0)
    np.testing.assert_allclose(run(parse(text, w=w[:, :, None, None]), x), expected, atol=1e-4)


def test_a_zero_times_infinity_is_still_nan():
    w, x = pruned(200, 64, zeros=0.6), floats(20, 200)
    x[1, 5], x[2, 7], x[3, [9, 150]] = np.inf, np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        expected = (x[:, :, None] * w).sum(1)
    assert np.isinf(expected[[1, 3]]).any(1).all() and np.isnan(expected[[1, 3]]).any(1).all()
    y = run(parse("g (float[20, 200] x) => (float[20, 64] y) { y = MatMul(x, w) }", w=w), x)
    np.testing.assert_allclose(y, expected, atol=1e-4)


def test_dense_weights_get_no_such_choice():
    model = parse("g (float[20, 96] x) => (float[20, 64] y) { y = MatMul(x, w) }", w=pruned(96, 64, zeros=0.3))
    assert "pruned" not in tilewright.compile(model).explain()
