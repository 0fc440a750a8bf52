"""Kernels of many families, from small ONNX graphs whose sizes are drawn at random."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper

from tilewright.compiler.config import Config
from tilewright.compiler.frontend.load import load
from tilewright.compiler.frontend.trace import TensorType, trace
from tilewright.compiler.ir import guards
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.numerics import FLOAT_ROUNDING, Numerics
from tilewright.compiler.passes.pipeline import partition
from tilewright.compiler.target import Target

ROWS = (8, 16, 24, 32, 50, 64, 77, 100, 128, 197, 256, 384, 512, 1024, 1500)
WIDTHS = (64, 96, 128, 192, 256, 320, 384, 512, 640, 768, 1000, 1024, 1280, 1536, 2048, 3072)
CHANNELS = (16, 24, 32, 48, 64, 96, 128, 144, 192, 256, 384, 512)
SIDES = (7, 10, 14, 20, 28, 40, 56, 80, 112)
ACTIVATIONS = ("Identity", "Relu", "Relu", "Gelu", "HardSwish")
MOST_BYTES = 12 << 20


@dataclass(frozen=True)
class Layer:
    """Nodes in ONNX's text syntax, from `x` to `y`. Weights whose names begin with `q` are int8."""

    family: str
    nodes: str
    inputs: dict[str, list[int]]
    weights: dict[str, list[int]]

    @property
    def bytes(self) -> int:
        return 4 * sum(int(np.prod(shape)) for shape in (self.inputs | self.weights).values())

    def model(self) -> onnx.ModelProto:
        ports = ", ".join(f"float{shape} {name}" for name, shape in self.inputs.items())
        graph = f'<ir_version: 10, opset_import: ["" : 21]> layer ({ports}) => (y) {{ {self.nodes} }}'
        model, values = onnx.parser.parse_model(graph), np.random.default_rng(0).uniform(-60, 60, 1009)
        for name, shape in self.weights.items():
            block = values.astype(np.int8 if name.startswith("q") else np.float32)
            model.graph.initializer.append(numpy_helper.from_array(np.resize(block, shape), name))
        return model

    def kernel(self, target: Target, numerics: Numerics = FLOAT_ROUNDING) -> Kernel:
        """The one with the most arithmetic. This CPU need not be able to run it."""
        types = {name: TensorType(DType.F32, tuple(shape)) for name, shape in self.inputs.items()}
        with guards.recording():
            [region] = trace(load(self.model()), types, observe=lambda _: ()).regions
            program = partition(region.graph, Config(target, numerics=numerics))
        return max((launch.kernel for launch in program.launches), key=lambda kernel: (kernel.flops, kernel.bytes))


def draw(family: str, dice: random.Random) -> Layer:
    while (layer := Layer(family, *FAMILIES[family](dice))).bytes > MOST_BYTES:
        pass
    return layer


Parts = tuple[str, dict[str, list[int]], dict[str, list[int]]]


def _product(dice: random.Random, rows: tuple[int, ...] = ROWS) -> Parts:
    m, k, n = dice.choice(rows), dice.choice(WIDTHS), dice.choice(WIDTHS)
    nodes = f"p = MatMul(x, w) s = Add(p, b) y = {dice.choice(ACTIVATIONS)}(s)"
    return nodes, {"x": [m, k]}, {"w": [k, n], "b": [n]}


def _batched_product(dice: random.Random) -> Parts:
    batch, m, k, n = dice.choice((1, 4, 12)), dice.choice(ROWS), dice.choice(WIDTHS[:6]), dice.choice(ROWS[3:])
    if dice.random() < 0.5:
        return "y = MatMul(x, z)", {"x": [batch, m, k], "z": [batch, k, n]}, {}
    return "t = Transpose<perm=[0, 2, 1]>(z) y = MatMul(x, t)", {"x": [batch, m, k], "z": [batch, n, k]}, {}


def _int8_product(dice: random.Random) -> Parts:
    m, k, n = dice.choice((1, *ROWS)), dice.choice(WIDTHS), dice.choice(WIDTHS)
    nodes = """u, scale, zero = DynamicQuantizeLinear(x) p = MatMulInteger(u, q, zero)
        f = Cast<to=1>(p) s = Mul(f, scale) y = Add(s, b)"""
    return nodes, {"x": [m, k]}, {"q": [k, n], "b": [n]}


def on_image(nodes: str, side: int, channels: int, weights: dict[str, list[int]]) -> Parts:
    """From `i` to `o`, with channels last in memory, as in the middle of a model."""
    nodes = f"i = Transpose<perm=[0, 3, 1, 2]>(x) {nodes} y = Transpose<perm=[0, 2, 3, 1]>(o)"
    return nodes, {"x": [1, side, side, channels]}, weights


def _window(size: int, stride: int) -> str:
    return f"kernel_shape={[size] * 2}, strides={[stride] * 2}, pads={[size // 2] * 4}"


def _convolution(dice: random.Random, windows: tuple[tuple[int, int], ...]) -> Parts:
    (size, stride), channels, filters = dice.choice(windows), dice.choice(CHANNELS), dice.choice(CHANNELS)
    if size == 7:
        channels, filters = 3, min(filters, 64)
    nodes = f"c = Conv<{_window(size, stride)}>(i, w, b) o = Relu(c)"
    return on_image(nodes, dice.choice(SIDES), channels, {"w": [filters, channels, size, size], "b": [filters]})


def _convolution_1d(dice: random.Random) -> Parts:
    size, channels, filters = dice.choice((3, 5, 7)), dice.choice(CHANNELS), dice.choice(CHANNELS)
    nodes = f"c = Conv<pads={[size // 2] * 2}>(x, w, b) y = LeakyRelu(c)"
    return nodes, {"x": [1, channels, dice.choice(ROWS[4:])]}, {"w": [filters, channels, size], "b": [filters]}


def _depthwise(dice: random.Random, then: str = "o = Identity(r)") -> Parts:
    size, channels, filters = dice.choice((3, 3, 5)), 2 * dice.choice(CHANNELS), dice.choice(CHANNELS[:8])
    nodes = f"c = Conv<group={channels}, {_window(size, dice.choice((1, 1, 2)))}>(i, w, b) r = Relu(c) {then}"
    weights = {"w": [channels, 1, size, size], "b": [channels], "v": [filters, channels, 1, 1]}
    return on_image(nodes, dice.choice(SIDES), channels, weights)


def _pooling(dice: random.Random) -> Parts:
    node = dice.choice((f"MaxPool<{_window(3, 2)}>", f"AveragePool<{_window(3, 1)}>", "GlobalAveragePool"))
    return on_image(f"o = {node}(i)", dice.choice(SIDES[2:]), dice.choice(CHANNELS), {})


def _attention(dice: random.Random) -> Parts:
    shape = [dice.choice((2, 4, 6, 8, 12)), dice.choice(ROWS[3:13]), dice.choice((32, 64, 64, 128))]
    nodes = "t = Transpose<perm=[0, 2, 1]>(k) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, v)"
    return nodes, dict.fromkeys("xkv", shape), {}


def _normalization(dice: random.Random) -> Parts:
    m, n = dice.choice(ROWS[2:]), dice.choice(WIDTHS)
    node = dice.choice(("LayerNormalization(s, w, b)", "LayerNormalization(s, w)", "Softmax(s)"))
    return f"s = Add(x, z) y = {node}", {"x": [m, n], "z": [m, n]}, {"w": [n], "b": [n]}


def _map(dice: random.Random) -> Parts:
    m, n = dice.choice(ROWS[2:]), dice.choice(WIDTHS)
    node = dice.choice(("Tanh", "Relu", "Gelu", "Transpose", "Transpose"))
    return f"s = Mul(x, b) y = {node}(s)", {"x": [m, n]}, {"b": [n]}


FAMILIES: dict[str, Callable[[random.Random], Parts]] = {
    "product": _product,
    "winograd": lambda dice: _convolution(dice, ((3, 1),)),
    "attention": _attention,
    "separable": lambda dice: _depthwise(dice, "o = Conv(r, v)"),
    "int8": _int8_product,
    "convolution": lambda dice: _convolution(dice, ((3, 2), (3, 2), (5, 1), (7, 2))),
    "normalization": _normalization,
    "matrix-vector": lambda dice: _product(dice, (1, 1, 2, 4)),
    "pointwise": lambda dice: _convolution(dice, ((1, 1), (1, 1), (1, 2))),
    "depthwise": _depthwise,
    "batched product": _batched_product,
    "map": lambda dice: dice.choice((_map, _pooling))(dice),
    "convolution 1d": _convolution_1d,
}
