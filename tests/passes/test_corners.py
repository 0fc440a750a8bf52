"""Valid models that random chains of float operators do not reach."""

import pytest
from onnx_models import check, floats, integers, parse


@pytest.mark.parametrize("columns", [3, 21])
def test_packed_indices_keep_the_mask_of_a_tail(columns):
    graph = f"""g (float[9, {columns}] x) => (float[{columns}] y) {{
        picked = GatherElements(x, indices)
        y = ReduceSum<keepdims = 0>(picked, axes)
    }}"""
    check(parse(graph, indices=integers(0, 9, 30, columns), axes=[0]), {"x": floats(9, columns)})


def test_a_hash_of_positions_wraps_around():
    graph = """g (float[N] x) => (int64[N] y) {
        size = Size(x)
        positions = Range(zero, size, one)
        mixed = Mul(positions, factor)
        y = Mod(mixed, buckets)
    }"""
    check(parse(graph, zero=0, one=1, factor=6364136223846793005, buckets=1000), {"x": floats(7)}, {"x": floats(40)})


def test_a_power_of_positions_wraps_around():
    graph = """g (float[N] x) => (int64[N] y) {
        size = Size(x)
        first = Range(zero, size, one)
        second = Mul(first, first)
        fourth = Mul(second, second)
        eighth = Mul(fourth, fourth)
        y = Mod(eighth, buckets)
    }"""
    check(parse(graph, zero=0, one=1, buckets=1000), {"x": floats(300)})
