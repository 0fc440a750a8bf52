"""Models of one product or convolution with constant weights, and an engine that is told how to compile them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tilewright.bench.engines import BenchCase, Engine, Run, Values
from tilewright.compiler.advice import Advice, default_advisor
from tilewright.compiler.frontend.load import load
from tilewright.compiler.model import CompiledModel
from tilewright.compiler.runtime.host import resolve_target
from tilewright.records.lookup import advisor

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Case:
    """`depth` is the number of terms in each result. The target for the share of the peak applies to `large` ones."""

    name: str
    operator: str
    source: Shape
    weights: Shape | None
    result: Shape
    depth: int = 0
    attributes: Mapping[str, object] = field(default_factory=dict)
    large: bool = False
    repeats: int = 1  # Of the node, each reading the last.

    @property
    def label(self) -> str:
        """For the names of files."""
        return re.sub(r"\W+", "-", self.name)

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.result) * self.depth * self.repeats

    @property
    def bytes(self) -> int:
        return 4 * sum(math.prod(shape) for shape in (self.source, self.weights or (0,), self.result))

    @property
    def may_use_winograd(self) -> bool:
        return self.operator == "Conv" and self.attributes["group"] == 1 and (self.weights or ())[2:] == (3, 3)


def product(rows: int, depth: int, columns: int, large: bool = False, repeats: int = 1) -> Case:
    name = f"product {rows}x{depth}x{columns}" + f", {repeats} in a row" * (repeats > 1)
    return Case(name, "MatMul", (rows, depth), (depth, columns), (rows, columns), depth, {}, large, repeats)


def conv(
    taps: int, channels: int, filters: int, side: int, stride: int = 1, groups: int = 1, large: bool = False
) -> Case:
    kind = "conv" if groups == 1 else "depthwise"
    name = f"{kind} {taps}x{taps}{f' s{stride}' * (stride > 1)} {channels}->{filters} {side}x{side}"
    weights, out = (filters, channels // groups, taps, taps), -(-side // stride)
    attributes = {"group": groups, "strides": [stride] * 2, "pads": [taps // 2] * 4}
    source, result = (1, channels, side, side), (1, filters, out, out)
    return Case(name, "Conv", source, weights, result, math.prod(weights[1:]), attributes, large)


CASES = (
    product(1024, 1024, 1024, large=True),
    product(512, 768, 3072, large=True),
    product(128, 384, 1536),
    product(8, 768, 3072),
    product(1, 4096, 8192),
    product(197, 769, 1001),
    product(67, 131, 259),
    conv(3, 128, 128, 56, large=True),
    conv(3, 256, 256, 28, large=True),
    conv(3, 512, 512, 7),
    conv(3, 37, 53, 29),
    conv(1, 256, 64, 56),
    conv(7, 3, 64, 224, stride=2),
    conv(3, 144, 144, 56, groups=144),
)
ONE_NODE = Case("one node", "Relu", (1, 8), None, (1, 8))
CHAIN = product(128, 384, 384, repeats=24)  # Many short parallel kernels: the worst case for a thread without a core.


def write(cases: Sequence[Case], path: Path) -> Values:
    """One model with all these cases side by side. Returns inputs for it."""
    generator, graph, inputs = np.random.default_rng(0), onnx.GraphProto(name=path.stem), {}
    for number, case in enumerate(cases):
        values = [f"x{number}.{step}" for step in range(case.repeats + 1)]
        inputs[values[0]] = generator.standard_normal(case.source, np.float32)
        graph.input.append(helper.make_tensor_value_info(values[0], TensorProto.FLOAT, case.source))
        graph.output.append(helper.make_tensor_value_info(values[-1], TensorProto.FLOAT, case.result))
        constants = [] if case.weights is None else [f"w{number}"]
        for name in constants:
            weights = generator.standard_normal(case.weights, np.float32) / np.float32(math.sqrt(case.depth))
            graph.initializer.append(numpy_helper.from_array(weights, name))
        for step in range(case.repeats):
            operands = [values[step], *constants]
            graph.node.append(helper.make_node(case.operator, operands, [values[step + 1]], **case.attributes))
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10), path)
    return inputs


class Advised(Engine):
    def import_libraries(self) -> None:
        """They came with this module."""

    def _compile(self, workload: BenchCase, advice: Advice) -> CompiledModel:
        model, target = load(workload.model), resolve_target()
        return CompiledModel(model, target=target, threads=workload.threads, advisor=lambda _: advice)


@dataclass(frozen=True)
class Direct(Advised):
    """Untuned, and without Winograd."""

    name: str = "direct"

    def open(self, workload: BenchCase) -> Run:
        default = default_advisor(resolve_target(), workload.threads)({})
        offers = self._compile(workload, default).variant_for(workload.inputs).offered
        choices = {site: "direct" for site, offer in offers.items() if "direct" in offer.options}
        return self._compile(workload, Advice(default.picker, choices)).run


@dataclass(frozen=True)
class TunedWithin(Advised):
    """Takes the schedules and algorithms that were tuned for another model, which holds this one's kernels."""

    whole: str
    db: str
    name: str = "tuned"

    def open(self, workload: BenchCase) -> Run:
        planned = advisor(load(self.whole), db=self.db, target=resolve_target(), threads=workload.threads)({})
        return self._compile(workload, Advice(planned.picker, planned.choices)).run
