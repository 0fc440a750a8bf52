"""Steps that add what a pass computes by another algorithm. Random layers seldom meet those passes' conditions."""

import math

import numpy as np
from onnx import TensorProto

from fuzz.arithmetic import activation
from fuzz.builder import require
from fuzz.layers import convolve, project

WIDTHS = (16, 17, 24, 32, 48, 67)


def _pads(g, reaches):
    return g.choice([[r // 2 for r in reaches * 2], [0] * 2 * len(reaches), [g.randint(0, r) for r in reaches * 2]])


def winograd(g, x):
    require(3 <= x.rank <= 5)
    count = x.rank - 2
    kernel = g.choice([[3] * count, g.choices([1, 3, 3, 4, 5, 5, 6, 7], k=count)])
    dilations = g.choice([[1] * count, g.choices([1, 2, 3], k=count)])
    if x.fixed(1) < WIDTHS[0]:
        x = convolve(g, x, g.choice(WIDTHS), [1] * count)
    pads = _pads(g, [(taps - 1) * gap for taps, gap in zip(kernel, dilations, strict=True)])
    x = activation(g, x) if g.chance(0.5) else x
    return convolve(g, x, g.choice(WIDTHS), kernel, dilations=dilations, pads=pads)


def bands(g, x):
    """A tall input of its own: bands must be long against their overlap."""
    space, width = [g.choice([24, 32, 40, 48]), *[g.extent(9)] * g.randint(0, 1)], g.extent(33)
    kernel, stride = [g.choice([2, 3, 3, 5])] * len(space), g.choice([1, 1, 2])
    y = g.normal([g.randint(1, 2), g.extent(9), space[0] * stride, *space[1:]], constant=0)
    y = activation(g, convolve(g, y, width, [g.choice([1, 1, 2])] * len(space)))
    pads = _pads(g, [taps - 1 for taps in kernel])
    y = convolve(g, y, width, kernel, width, pads=pads, strides=[stride] * len(space))
    return convolve(g, activation(g, y), g.extent(), [1] * len(space))


def wide_dilation(g, x):
    """An input of its own, large enough for skipping the padding to be offered."""
    space, kernel = [g.choice([1, 2, 19, 24]), g.choice([24, 33])], g.choices([2, 3], k=2)
    dilations = [g.randint(side // 3 + 1, side + 2) for side in space]
    pads = [(taps - 1) * gap for taps, gap in zip(kernel, dilations, strict=True)]
    y = g.normal([g.randint(1, 2), 48, *space], constant=0)
    return convolve(g, y, 67, kernel, dilations=dilations, pads=[n // 2 for n in pads] + [n - n // 2 for n in pads])


def narrow_groups(g, x):
    require(3 <= x.rank <= 4)
    count, groups = x.rank - 2, g.choice([16, 19])
    x = convolve(g, x, groups * g.choice([1, 2, 4, 8]), [1] * count)
    x = activation(g, x) if g.chance(0.5) else x
    return convolve(g, x, groups * g.choice([1, 3, 4]), [3] * count, groups, pads=_pads(g, [2] * count))


def siblings(g, x):
    return g.add("Concat", *(activation(g, project(g, x, g.extent())) for _ in range(g.randint(2, 3))), axis=-1)


def _dequantized(g, shape, size, axis=None, constant=1):
    """Random bytes, scaled to about this size: as a whole, or along `axis`, or in blocks along the first axis."""
    dtype = g.choice([np.int8, np.uint8])
    middle, reach = (128 if dtype is np.uint8 else 0), g.choice([8, 64, 128])

    def levels(shape):
        return g.numbers.integers(middle - reach, middle + reach, shape).astype(dtype)

    each, attributes = [], {}
    if axis is not None and g.chance(0.7):
        block = g.choice([8, 12, 16, 32])
        by_blocks = [-(-shape[0] // block), *shape[1:]], {"axis": 0, "block_size": block}
        each, attributes = g.choice([([shape[axis]], {"axis": axis}), by_blocks])
    scale = g.constant(g.numbers.uniform(0.5, 2, each) * size / reach, np.float32)
    zero = g.fresh(each, levels, max(constant, 0.5)) if middle or g.chance(0.5) else None
    return g.add("DequantizeLinear", g.fresh(shape, levels, constant), scale, zero, **attributes)


def quantized_product(g, x):
    """With quantized weights, and often a quantized input in the place of `x`."""
    x = _dequantized(g, x.shape, 1, constant=0) if g.chance(0.6) else x
    if not 3 <= x.rank <= 4 or g.chance(0.4):
        return g.add("MatMul", x, _dequantized(g, [x.fixed(-1), g.extent()], x.fixed(-1) ** -0.5, axis=1))
    kernel, groups = g.choices([1, 2, 3, 4], k=x.rank - 2), math.gcd(x.fixed(1), g.choice([1, 1, 2, x.fixed(1)]))
    inner = [x.fixed(1) // groups, *kernel]
    weights = _dequantized(g, [groups * g.extent(17), *inner], math.prod(inner) ** -0.5, axis=0)
    pads, strides = _pads(g, [taps - 1 for taps in kernel]), g.choices([1, 1, 2, 4], k=len(kernel))
    return g.add("Conv", x, weights, group=groups, pads=pads, strides=strides)


def one_hot(g, x):
    require(x.rank)
    depth = g.extent()
    labels = g.fresh(x.shape[:-1] or [1], lambda shape: g.numbers.integers(-depth - 2, depth + 2, shape), constant=0)
    known = len(g.values)
    if g.chance(0.5):
        hot = g.add("OneHot", labels, depth, g.constant([0, 1], np.float32))
    else:
        equal = g.add("Equal", g.add("Unsqueeze", labels, [-1]), np.arange(depth) - g.randint(0, 2))
        hot = g.add("Cast", equal, to=TensorProto.FLOAT)
    del g.values[known:]
    return g.add("Add", x, project(g, hot, x.fixed(-1)))


WEIGHTS = {winograd: 6, bands: 1, wide_dilation: 1, narrow_groups: 2, siblings: 2, quantized_product: 5, one_hot: 1}
