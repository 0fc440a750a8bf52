"""Models of one layer for the benchmarks of tuning, and timing within one process."""

import statistics
import time
from argparse import Namespace
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import onnx
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info

from tilewright.tuner.measure.race import take_turns


def product(rows: int, depth: int, columns: int) -> onnx.ModelProto:
    return _layer("MatMul", (rows, depth), (depth, columns), (rows, columns))


def convolution(side: int, channels: int, filters: int, window: int) -> onnx.ModelProto:
    shapes = (1, channels, side, side), (filters, channels, window, window), (1, filters, side, side)
    return _layer("Conv", *shapes, pads=[window // 2] * 4)


def _layer(operator: str, x: tuple[int, ...], w: tuple[int, ...], y: tuple[int, ...], **attributes) -> onnx.ModelProto:
    weights = onnx.numpy_helper.from_array(np.random.default_rng(0).standard_normal(w, np.float32), "w")
    nodes = [make_node(operator, ["x", "w"], ["sum"], **attributes), make_node("Relu", ["sum"], ["y"])]
    first, last = (make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in (("x", x), ("y", y)))
    return make_model(make_graph(nodes, operator, [first], [last], [weights]), opset_imports=[make_opsetid("", 18)])


def timed_in_turns(runs: Mapping[str, Callable[[], object]], given: Namespace) -> dict[str, tuple[float, ...]]:
    """Each one's median time in each of `given.rounds` rounds of `given.seconds`."""

    def turn(run: Callable[[], object]) -> float:
        run()
        marks = [time.perf_counter()]
        while len(marks) < 3 or marks[-1] - marks[0] < given.seconds:
            run()
            marks.append(time.perf_counter())
        return statistics.median(np.diff(marks).tolist())

    return dict(zip(runs, take_turns([partial(turn, run) for run in runs.values()], range(given.rounds)), strict=True))
