"""The ways in which converters from TensorFlow spell a model cost nothing."""

import numpy as np
import pytest
from kernel_cases import kernels_of
from onnx_models import check, floats, parse

from tilewright.compiler.ir.describe import describe

C = 32
WEIGHTS = {
    "point": floats(C, C, 1, 1) / 6,
    "joined": floats(C, 2 * C, 1, 1) / 8,
    "window": floats(C, C, 3, 3) / 17,
    "depth": floats(C, 1, 3, 3) / 3,
    "shift": floats(C),
    "scale": abs(floats(C, seed=1)) + 1,
    "pads": np.array([0, 0, 0, 0, 0, 1, 1, 0]),
    "twice": np.array([1, 1, 2, 2], np.float32),
}


def channels_last(result, op, x, *rest):
    """ONNX's image operators want channels first, so a converter puts each between two transposes."""
    return f"""{result}_in = Transpose<perm = [0, 3, 1, 2]>({x})
        {result}_out = {op}({", ".join([f"{result}_in", *rest])})
        {result} = Transpose<perm = [0, 2, 3, 1]>({result}_out) """


FIRST = channels_last("a", "Conv", "x", "point")
GRAPHS = {
    "window": (channels_last("y", "Conv<strides = [2, 2]>", "x", "window"), ["conv"]),
    "batch norm": (
        FIRST + channels_last("n", "BatchNormalization", "a", "scale", "shift", "shift", "scale") + "y = Relu(n)",
        ["matmul"],
    ),
    "residual": (FIRST + "r = Relu(a) " + channels_last("c", "Conv", "r", "point") + "y = Add(c, x)", ["matmul"] * 2),
    "pool": (channels_last("y", "MaxPool<kernel_shape = [2, 2], strides = [2, 2]>", "x"), ["pool"]),
    "pad": (
        FIRST + "p = Pad(a, pads) " + channels_last("y", f"Conv<strides = [2, 2], group = {C}>", "p", "depth"),
        ["matmul", "fill", "depthwise"],
    ),
    "concat": (
        FIRST + "r = Relu(x) k = Concat<axis = 3>(a, r) " + channels_last("y", "Conv", "k", "joined"),
        ["matmul", "map", "matmul"],
    ),
    "resize": (FIRST + channels_last("y", 'Resize<mode = "linear">', "a", '""', "twice"), ["matmul", "rows"]),
    "instance norm": (FIRST + channels_last("y", "InstanceNormalization", "a", "scale", "shift"), ["matmul", "norm"]),
}


def kinds(model):
    return [describe(kernel).split()[0] for kernel in kernels_of(model)]


@pytest.mark.parametrize("name", GRAPHS)
def test_a_channels_last_graph_loses_its_transposes(name):
    nodes, expected = GRAPHS[name]
    fixed, free = (parse(f"g (float[{n}, 7, 7, {C}] x) => (y) {{ {nodes} }}", **WEIGHTS) for n in (1, "N"))
    assert kinds(fixed) == kinds(free) == expected
    check(fixed, {"x": floats(1, 7, 7, C)})


def embedding(nodes, table=None, **constants):
    table = floats(20, 24) if table is None else table
    graph = f"g (int64[N] x) => (y) {{ {nodes}  p = MatMul(hot, table)  y = Add(p, bias) }}"
    return parse(graph, table=table, bias=floats(24), last=np.array([1]), **constants)


COMPARED = "u = Unsqueeze(x, last)  e = Equal(u, keys)  hot = Cast<to = 1>(e)"
ONE_HOT = "hot = OneHot(x, depth, off_on)"
INFINITE = np.where(np.eye(20, 24), np.float32(np.inf), floats(20, 24))


@pytest.mark.parametrize(
    ("model", "is_lookup"),
    [
        (embedding(COMPARED, keys=np.arange(20)), True),
        (embedding(COMPARED, keys=np.arange(-3, 17)), True),
        (embedding(ONE_HOT, depth=20, off_on=np.float32([0, 1])), True),
        (embedding(ONE_HOT, depth=20, off_on=np.float32([0.1, 1])), False),
        (embedding(COMPARED, keys=np.arange(20) // 2), False),
        (embedding(COMPARED, INFINITE, keys=np.arange(20)), False),
    ],
)
def test_a_product_with_one_hot_rows_is_a_lookup(model, is_lookup):
    assert ("matmul" not in kinds(model)) == is_lookup
    check(model, {"x": np.array([*range(-22, 23), 2**32 + 1, -(2**63), 2**63 - 1])})
