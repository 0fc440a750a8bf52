"""Valid models that random chains of float operators do not reach."""

import numpy as np
import pytest
from fuzz.case import Case
from fuzz.judge import find_fault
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


def check_every_algorithm(nodes, *runs, **constants):
    graph = parse(f"g () => (y) {{ {nodes} }}").graph
    assert find_fault(Case(list(graph.node), constants, list(runs), ["y"])) is None


def test_bands_keep_the_last_rows_of_a_crop_of_free_size():
    nodes = "c = Conv(x, w)  end = Shape(like)  s = Slice(c, start, end, axis)  y = Conv<group = 16>(s, each)"
    runs = [{"x": floats(1, 4, 64), "like": floats(rows)} for rows in (42, 45)]
    constants = {"w": floats(16, 4, 1), "each": floats(16, 1, 3), "start": np.array([0]), "axis": np.array([2])}
    check_every_algorithm(nodes, *runs, **constants)


def test_bands_do_not_cut_a_diagonal():
    nodes = 'c = Conv(x, w)  s = Einsum<equation = "ncii->nci">(c)  y = Conv<group = 16>(s, each)'
    check_every_algorithm(nodes, {"x": floats(1, 4, 42, 42)}, w=floats(16, 4, 1, 1), each=floats(16, 1, 3))


def test_a_window_of_free_length_takes_no_transform_of_a_fixed_one():
    nodes = "taps = Shape(like)  w = Expand(flat, taps)  y = Conv(x, w)"
    runs = [{"x": floats(1, 16, 30), "like": floats(taps)} for taps in (3, 5)]
    check_every_algorithm(nodes, *runs, flat=floats(16, 16, 1))


def test_a_product_with_scanned_weights_merges_with_none_outside_the_loop():
    graph = """g (float[3, 8] x) => (y, z) {
        z = MatMul(x, other)
        y = Scan<num_scan_inputs = 1, body = step (float[8, 5] w) => (float[3, 5] row) { row = MatMul(x, w) }>(all)
    }"""
    check(parse(graph, other=floats(8, 6), all=floats(4, 8, 5)), {"x": floats(3, 8)})
