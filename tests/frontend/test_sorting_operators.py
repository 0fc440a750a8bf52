import numpy as np
import pytest
from onnx_models import assert_same, check, check_node, fixed, floats, integers, node_model, run_node

from tilewright import TilewrightError


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_top_k_is_stable_for_every_k(largest, dtype):
    model, feeds = node_model("TopK", integers(-5, 5, 2, 23, 3, dtype=dtype), [0], outputs=2, axis=1, largest=largest)
    check(model, *[feeds | {"x1": np.array([k])} for k in (5, 2, 12, 23, 1, 0)])


def test_top_k_of_a_vocabulary():
    check_node("TopK", floats(2, 50_000), fixed([50]), outputs=2, symbolic=True)


def test_top_k_of_old_opsets_and_of_unsigned_integers():
    check_node("TopK", floats(3, 9), outputs=2, k=4, opset=9)
    x = np.uint64([1, 2**63, 0, 2**64 - 1])
    assert_same(run_node("TopK", x, fixed([3]), outputs=2), [x[[3, 1, 0]], np.array([3, 1, 0])])


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_nan_is_largest_and_zeros_tie(dtype):
    x = np.array([0.0, np.nan, -np.inf, -0.0, np.inf, -np.nan, -1], dtype)
    order = np.argsort(x, kind="stable")
    assert_same(run_node("TopK", x, fixed([7]), outputs=2, largest=0), [x[order], order])


@pytest.mark.parametrize("k", [-1, 4])
def test_k_must_fit_the_axis(k):
    with pytest.raises(TilewrightError, match="has 3 elements"):
        run_node("TopK", floats(3), np.array([k]), outputs=2)


@pytest.mark.parametrize("ascending", [0, 1])
@pytest.mark.parametrize(("axis", "shape"), [(None, (5, 6)), (0, (20, 2)), (-1, (2, 1, 20))])
def test_unique(axis, shape, ascending):
    model, _ = node_model("Unique", floats(*shape), outputs=4, axis=axis, sorted=ascending)
    spreads = [integers(-1, high, *shape, dtype=np.float32) for high in (2, 9, 0)]
    check(model, *[{"x0": x} for x in spreads])


@pytest.mark.parametrize("size", [0, 1, 12])
def test_unique_at_free_sizes(size):
    x = integers(0, 5, size)
    assert_same(run_node("Unique", x, outputs=4, symbolic=True), np.unique(x, True, True, True))
