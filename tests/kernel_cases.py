"""Random computations, each with its value by NumPy, and random legal schedules for their kernels."""

import math
import os
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from tilewright.compiler.config import Config
from tilewright.compiler.frontend.load import load
from tilewright.compiler.frontend.trace import TensorType, trace
from tilewright.compiler.ir import dim, guards, tensors
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.evaluate import evaluate
from tilewright.compiler.ir.graph import Graph, compute, constant, placeholder, reduction
from tilewright.compiler.ir.program import Copy, Storage
from tilewright.compiler.numerics import Numerics
from tilewright.compiler.passes.choices import Choices
from tilewright.compiler.passes.pipeline import partition
from tilewright.compiler.runtime.host import resolve_target
from tilewright.compiler.schedule import access
from tilewright.compiler.schedule.schedule import MOST_TILE_POINTS, Schedule, StageSchedule

EXTENTS = st.sampled_from([1, 2, 3, 5, 7, 8, 13, 16, 17, 31, 32, 37, 48, 67])
SMALL = st.sampled_from([1, 2, 3, 5, 7, 11])


def examples(count):
    """So many in the default run, which are the same every time. `make fuzz` multiplies them, and draws new ones."""
    return settings(max_examples=count * int(os.environ.get("FUZZ_DEPTH", 1)))


class Forced(Choices):
    """Takes one option wherever it is offered."""

    def __init__(self, option):
        super().__init__()
        self.option = option

    def pick(self, choice):
        super().pick(choice)
        return self.option if self.option in choice.options else choice.default


def kernels_of(model, choices=None, target=None):
    loaded, target = load(model), target or resolve_target(None)
    with guards.recording():
        types = {
            port.name: TensorType(
                port.dtype, tuple(guards.free_size(n, 50) if isinstance(n, str) else n for n in port.shape)
            )
            for port in loaded.inputs
        }
        (region,) = trace(loaded, types, None).regions
        return [launch.kernel for launch in partition(region.graph, Config(target), choices).launches]


@dataclass
class Case:
    program: object
    inputs: list
    sizes: dict
    expected: np.ndarray


class Maker:
    """Makes operands as a tensor and an array. A free extent is compiled with a hint that is not its value."""

    def __init__(self, draw):
        self.draw, self.random = draw, np.random.default_rng(draw(st.integers(0, 99)))
        self.tensors, self.arrays, self.sizes = [], [], {}
        self.choices = None

    def extent(self, values=EXTENTS, free=False):
        value = self.draw(values)
        if free and value > 1 and self.draw(st.booleans()):
            name = f"n{len(self.sizes)}"
            self.sizes[name] = value
            return guards.free_size(name, self.draw(st.sampled_from([9, 70])))
        return value

    def operand(self, *shape, fixed=False, levels=None):
        size = [dim.value_of(extent, self.sizes) for extent in shape]
        array = self.random.standard_normal(size, np.float32)
        if levels:
            array = self.random.integers(levels[1], levels[2] + 1, size).astype(levels[0])
        if fixed:
            return constant(array), array.astype(np.float64)
        self.tensors.append(placeholder("x", DType.of(array.dtype), shape))
        self.arrays.append(array)
        return self.tensors[-1], array.astype(np.float64)


def _product(a, b):
    shape = (*a.shape[:-1], b.shape[-1])
    return reduction("add", shape, a.shape[-1:], lambda i, r: a[*i[:-1], *r] * b[*i[: b.rank - 2], *r, i[-1]])


def product(m):
    fixed = m.draw(st.booleans())
    rows, depth, columns = m.extent(free=True), m.extent(free=not fixed), m.extent(free=not fixed)
    (a, x), (bias, c) = m.operand(rows, depth), m.operand(columns)
    if m.draw(st.booleans()):
        b, w = m.operand(columns, depth, fixed=fixed)
        b, w = tensors.transpose(b, (1, 0)), w.T
    else:
        b, w = m.operand(depth, columns, fixed=fixed)
    return (_product(a, b) + bias).maximum(0), np.maximum(x @ w + c, 0)


def integer_product(m):
    rows, depth, columns = m.extent(free=True), 2 * m.extent(), m.extent()
    limit = m.draw(st.sampled_from([64, 127]))
    a, x = m.operand(rows, depth, levels=m.draw(st.sampled_from([(np.uint8, 0, 255), (np.int8, -128, 127)])))
    b, w = m.operand(depth, columns, fixed=True, levels=(np.int8, -limit, limit))
    return _product(a.cast(DType.I32) - 3, b.cast(DType.I32)), ((x - 3) @ w).astype(np.int32)


def _convolve(image, weights, groups, stride):
    (a, x), (b, w) = image, weights
    filters, depth, size, _ = w.shape
    edge = (0, size // 2, size // 2)
    padded, per_group = tensors.pad(a, edge, edge), filters // groups
    shape = (filters, *((extent - 1) // stride + 1 for extent in a.shape[1:]))

    def term(i, r):
        return padded[i[0] // per_group * depth + r[0], stride * i[1] + r[1], stride * i[2] + r[2]] * b[i[0], *r]

    windows = sliding_window_view(np.pad(x, [(n, n) for n in edge]), (size, size), (1, 2))[:, ::stride, ::stride]
    grouped = windows.reshape(groups, depth, *windows.shape[1:]), w.reshape(groups, per_group, *w.shape[1:])
    expected = np.einsum("gchwyx,gmcyx->gmhw", *grouped).reshape(filters, *windows.shape[1:3])
    return reduction("add", shape, w.shape[1:], term), expected


def convolution(m):
    groups, depth, size = m.draw(st.sampled_from([1, 1, 3, 19])), m.extent(SMALL), m.draw(st.sampled_from([1, 3]))
    image = m.operand(groups * depth, m.extent(SMALL), m.extent())
    weights = m.operand(groups * m.extent(SMALL if groups > 1 else EXTENTS), depth, size, size, fixed=True)
    return _convolve(image, weights, groups, m.draw(st.sampled_from([1, 2])))


def separable_convolution(m):
    channels = m.draw(st.sampled_from([17, 32]))
    image = m.operand(channels, m.draw(st.sampled_from([5, 7])), m.draw(st.sampled_from([7, 13])))
    middle = _convolve(image, m.operand(channels, 1, 3, 3, fixed=True), channels, 1)
    return _convolve(middle, m.operand(m.draw(st.sampled_from([5, 13])), channels, 1, 1, fixed=True), 1, 1)


def winograd(m):
    m.choices = Forced(m.draw(st.sampled_from(["winograd2", "winograd4"])))
    channels, sides = m.draw(st.sampled_from([16, 19])), st.sampled_from([3, 8, 13, 22])
    image = m.operand(channels, m.extent(sides), m.extent(sides))
    return _convolve(image, m.operand(m.draw(st.sampled_from([16, 21])), channels, 3, 3, fixed=True), 1, 1)


def winograd_line(m):
    """One window, perhaps dilated, over an activation that is computed within each patch."""
    taps, dilation = m.draw(st.sampled_from([3, 4, 5, 7])), m.draw(st.sampled_from([1, 1, 2, 5]))
    m.choices, reach = Forced(f"winograd{9 - taps}"), (taps - 1) * dilation
    (a, x), (b, w) = m.operand(m.draw(st.sampled_from([5, 37, 48])), 17), m.operand(19, 17, taps, fixed=True)
    padded, rows = tensors.pad(a.maximum(0), (reach, 0), (0, 0)), np.pad(np.maximum(x, 0), [(reach, 0), (0, 0)])
    y = reduction("add", (len(x), 19), (17, taps), lambda i, r: padded[i[0] + dilation * r[1], r[0]] * b[i[1], *r])
    c, z = m.operand(len(x), 19)
    return y + c, np.einsum("pct,fct->pf", sliding_window_view(rows, reach + 1, 0)[..., ::dilation], w) + z


def banded(m):
    m.choices, stride = Forced("bands"), m.draw(st.sampled_from([1, 2]))
    image = m.operand(m.draw(st.sampled_from([3, 8])), m.draw(st.sampled_from([24, 40])), m.extent(SMALL) + 2)
    wide, values = _convolve(image, m.operand(19, image[1].shape[0], 1, 1, fixed=True), 1, 1)
    middle = _convolve((wide + 1, values + 1), m.operand(19, 1, 3, 3, fixed=True), 19, stride)
    return _convolve(middle, m.operand(5, 19, 1, 1, fixed=True), 1, 1) if m.draw(st.booleans()) else middle


def reduced(m):
    a, x = m.operand(m.extent(SMALL), m.extent(free=True), m.extent(free=True))
    axes = tuple(m.draw(st.sets(st.integers(0, 2), min_size=1)))
    if m.draw(st.booleans()):
        return tensors.reduce("add", a * a, axes), (x * x).sum(axes, keepdims=True)
    return tensors.reduce("max", -abs(a) - 1, axes), (-abs(x) - 1).max(axes, keepdims=True)


def mapped(m):
    rows, columns, step = m.extent(free=True), m.extent(free=True), m.draw(st.sampled_from([1, 2, 3, 7]))
    (a, x), (b, y), (c, z) = m.operand(rows, step * columns), m.operand(columns, rows), m.operand(columns)
    tensor = compute((rows, columns), lambda i: a[i[0], step * i[1]] * b[i[1], i[0]].tanh() + c[columns - 1 - i[1]])
    return tensor, x[:, ::step] * np.tanh(y.T) + z[::-1]


def narrowed(m):
    """Narrow elements: a store that is too wide would reach into the next row, or past the buffer."""
    a, x = m.operand(m.extent(SMALL), m.draw(st.sampled_from([17, 33, 9])), levels=(np.int32, -99, 99))
    dtype = m.draw(st.sampled_from([DType.I8, DType.I16]))
    return (a + 1).cast(dtype), (x + 1).astype(dtype.numpy)


def _softmax(a, x):
    e, f = (a - tensors.reduce("larger", a, [-1])).exp(), np.exp(x - x.max(-1, keepdims=True))
    return e * (1 / tensors.reduce("add", e, [-1])), f / f.sum(-1, keepdims=True)


def softmax(m):
    return _softmax(*m.operand(m.extent(SMALL), m.extent(free=True), m.extent(free=True)))


def attention(m):
    heads, length, depth = m.extent(SMALL), m.extent(free=True), m.extent(SMALL)
    (q, x), (k, y), (v, z) = (m.operand(heads, length, depth) for _ in range(3))
    weights, w = _softmax(_product(q, tensors.transpose(k, (0, 2, 1))), x @ y.transpose(0, 2, 1))
    return _product(weights, v), w @ z


FAMILIES = [product, integer_product, convolution, separable_convolution, winograd, winograd_line, banded]
FAMILIES += [reduced, mapped, narrowed, softmax, attention]


@st.composite
def cases(draw, family, target):
    maker = Maker(draw)
    with guards.recording() as recorded:
        tensor, expected = family(maker)
        program = partition(
            Graph(tuple(maker.tensors), (tensor,)),
            Config(target, numerics=Numerics(getattr(family, "precision", "f32"))),
            maker.choices,
        )
    assert all(guard.holds(maker.sizes) for guard in recorded), "these families decide nothing about their sizes"
    return Case(program, maker.arrays, maker.sizes, expected)


@st.composite
def schedules(draw, kernel, target):
    """Any legal schedule, far beyond those that the search would try."""
    stages = tuple(draw(_stage_schedules(kernel, stage, target)) for stage in kernel.stages)
    tile = []
    for axis in draw(st.permutations(kernel.shared)):
        unit = math.lcm(*(plan.width for plan in stages if plan.pack and plan.vector == axis.name))
        tile.append((axis.name, unit * draw(st.sampled_from([0, 1, 2, 3, 5]))))
    return Schedule(tuple(tile), draw(st.integers(0, len(tile))), draw(st.integers(1, 3)), stages)


@st.composite
def _stage_schedules(draw, kernel, stage, target):
    names = [axis.name for axis in draw(st.permutations(stage.axes))]
    usual = [axis.name for axis in (*stage.axes[-1:], *stage.reduce_axes[-1:])]
    vector = draw(st.sampled_from([*usual, *usual, *names, ""]))
    width = draw(st.sampled_from([w for w in (16, 8, 4, 2) if 4 * w <= target.vector_bytes])) if vector else 1
    tile, room = [], MOST_TILE_POINTS // 4
    for name in names:
        count = draw(st.integers(1, min(room, 5)))
        tile.append((name, count * (width if name == vector else 1)))
        room //= count
    if stage.reduce is None:
        return StageSchedule(tuple(tile), vector, width)
    blocks = access.can_block_reduction(stage) and (vector in names or not vector)
    return StageSchedule(
        tuple(tile),
        vector,
        width,
        unroll=draw(st.sampled_from([1, 2, 3, 4])),
        depth=draw(st.sampled_from([0, 1, 2, 5])) if blocks else 0,
        pack=tuple(load.source.name for load in access.packable(kernel, stage) if draw(st.booleans())),
        prefetch=draw(st.sampled_from([0, 8])),
        stream=draw(st.booleans()),
        fetch=draw(st.integers(0, 2)),
    )


def run(case, launch_kernel):
    """Run the program one launch at a time. `launch_kernel(kernel, sizes, arrays)` fills the output arrays."""
    memory = {s: x.reshape(-1).view(np.uint8) for s, x in zip(case.program.inputs, case.inputs, strict=True)}
    for step in case.program.steps:
        if isinstance(step, Copy):
            memory[step.target] = memory[step.source]
            continue
        arrays = []
        for buffer, bound in zip(step.kernel.buffers, step.buffers, strict=True):
            if isinstance(bound, Storage):
                unwritten = np.full(dim.value_of(bound.bytes, case.sizes), 255, np.uint8)  # NaN, as floats.
                arrays.append(memory.setdefault(bound, unwritten).view(buffer.dtype.numpy))
            else:
                arrays.append(np.ascontiguousarray(evaluate(bound)).reshape(-1))
        launch_kernel(step.kernel, [dim.value_of(size, case.sizes) for size in step.sizes], arrays)
    return memory[case.program.outputs[0]]


def assert_right(case, output):
    if case.expected.dtype.kind == "i":
        np.testing.assert_array_equal(output.view(case.expected.dtype), case.expected.ravel())
    else:
        bound = 2e-5 * max(1, abs(case.expected).max())
        np.testing.assert_allclose(output.view(np.float32), case.expected.ravel(), rtol=0, atol=bound)


def in_turns(families, targets, name):
    """Every pair. Each family takes one target in turn, and its other pairs are slow tests."""
    return [
        pytest.param(
            family,
            target,
            id=f"{family.__name__}-{name(target)}",
            marks=[pytest.mark.slow] * (number % len(targets) != at),
        )
        for number, family in enumerate(families)
        for at, target in enumerate(targets)
    ]
