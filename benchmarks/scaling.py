"""Compile time and memory against the size of the graph, each in a fresh process with an empty code cache."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info
from tables import print_machine, print_table

from tilewright.base.text import show_bytes, show_seconds
from tilewright.bench.engines import BenchCase, Tilewright
from tilewright.bench.probe import probe

WIDTH = 16

# From the name of a value and of a weight to the nodes that make the next value.
Block = Callable[[str, str, str], list[onnx.NodeProto]]


def layer(x: str, weight: str, y: str) -> list[onnx.NodeProto]:
    """Many equal kernels, as in a deep network."""
    return [
        make_node("MatMul", [x, weight], [f"{y}.product"]),
        make_node("Tanh", [f"{y}.product"], [f"{y}.activation"]),
        make_node("Add", [x, f"{y}.activation"], [f"{y}.sum"]),
        make_node("Softmax", [f"{y}.sum"], [y]),
    ]


def elementwise(x: str, weight: str, y: str) -> list[onnx.NodeProto]:
    """One chain that fusion could take whole."""
    return [make_node("Mul", [x, weight], [f"{y}.product"]), make_node("Tanh", [f"{y}.product"], [y])]


def chain(block: Block, count: int) -> onnx.ModelProto:
    nodes: list[onnx.NodeProto] = []
    weights, generator = [], np.random.default_rng(0)
    while len(nodes) < count:
        n = len(weights)
        weights.append(onnx.numpy_helper.from_array(generator.standard_normal((WIDTH, WIDTH), np.float32), f"w{n}"))
        nodes += block(f"x{n}", f"w{n}", f"x{n + 1}")
    first, last = (make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, (WIDTH, WIDTH)) for n in (0, len(weights)))
    return make_model(make_graph(nodes, "chain", [first], [last], weights), opset_imports=[make_opsetid("", 18)])


def measure(block: Block, count: int) -> list[object]:
    with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as folder:
        path = Path(folder, "chain.onnx")
        onnx.save(chain(block, count), path)
        workload = BenchCase(str(path), {"x0": np.ones((WIDTH, WIDTH), np.float32)}, 1)
        found = probe(Tilewright(records="ignore", cache=folder), workload)
    each = show_seconds(found.startup_seconds / count), f"{found.peak_bytes / count / 1024:.1f} KiB"
    return [block.__name__, f"{count:,}", show_seconds(found.startup_seconds), show_bytes(found.peak_bytes), *each]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--nodes", nargs="+", type=int, default=[1_000, 10_000], metavar="N", help="each in turn")
    rows = [measure(block, count) for block in (layer, elementwise) for count in parser.parse_args().nodes]
    print_machine()
    print_table(["Chain of", "Nodes", "Compile", "Peak memory", "Time per node", "Memory per node"], rows)


if __name__ == "__main__":
    main()
