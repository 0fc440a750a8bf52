"""Steps that map, broadcast, reduce and convert float32 values."""

import numpy as np
from onnx import TensorProto

from fuzz.builder import require

MARGIN = 2e-4  # How far values keep from a point where a result jumps.
ACTIVATIONS = ("Relu", "Relu", "Sigmoid", "Tanh", "Gelu", "HardSwish", "HardSigmoid", "LeakyRelu", "Elu", "Softplus")
FUNCTIONS = ("Neg", "Abs", "Erf", "Exp", "Sin", "Cos", "Atan", "Softsign", "Identity")
REDUCTIONS = ("Sum", "Sum", "Mean", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp")


def activation(g, x):
    return (
        g.add("Clip", x, g.choice([0.0, -0.5]), g.choice([6.0, 1.0])) if g.chance(0.15) else _one_of(g, x, ACTIVATIONS)
    )


def function(g, x):
    if g.chance(0.7):
        return _one_of(g, x, FUNCTIONS)
    positive = g.add("Add", g.add("Abs", x), 0.5)
    if g.chance(0.4):
        return g.add("Pow", positive, g.choice([2.0, 3.0, 0.5, -1.0, 1.7]))
    return _one_of(g, positive, ("Sqrt", "Log", "Reciprocal"))


def _one_of(g, x, ops):
    return g.add(g.choice(ops), x)


def _broadcasts(a, b):
    return all(m == n or 1 in (m, n) for m, n in zip(reversed(a), reversed(b), strict=False))


def broadcast_shape(g, x):
    """A shape that broadcasts with `x`: the same, one for each channel, or any."""
    if g.chance(0.25):
        return x.shape
    if x.rank >= 2 and g.chance(0.4):
        return (x.shape[1], *[1] * (x.rank - 2))
    shape = [g.extent(5) if e == 1 and g.chance(0.3) else g.choice([e, 1]) for e in x.shape]
    return shape[g.randint(0, x.rank) :]


def partner(g, x):
    """Mostly an earlier value, which closes a diamond."""
    earlier = [y for y in g.values if y.dtype == x.dtype and y is not x and _broadcasts(x.shape, y.shape)]
    return g.choice(earlier) if earlier and g.chance(0.6) else g.normal(broadcast_shape(g, x), constant=0.7)


def binary(g, x):
    op = g.choice(["Add", "Add", "Add", "Mul", "Mul", "Sub", "Max", "Min", "Div", "PRelu"])
    if op in ("Div", "PRelu"):
        return g.add(op, x, g.positive(broadcast_shape(g, x)))
    return g.add(op, *g.sample([x, x if g.chance(0.05) else partner(g, x)], 2))


def reduce(g, x):
    require(x.rank)
    axes = g.sample(range(x.rank), min(x.rank, g.choice([1, 1, 1, 2, 2, 6])))
    return g.add(f"Reduce{g.choice(REDUCTIONS)}", x, axes, keepdims=int(g.chance(0.6)))


def softmax(g, x):
    require(x.rank)
    return g.add(g.choice(["Softmax", "Softmax", "LogSoftmax"]), x, axis=g.choice([-1, g.axis(x)]))


def cumulative_sum(g, x):
    return g.add("CumSum", x, g.axis(x), exclusive=g.randint(0, 1), reverse=g.randint(0, 1))


def largest(g, x):
    axis = g.axis(x)
    require(x.least(axis) >= 3)
    require(all(np.diff(np.sort(np.moveaxis(a, axis, -1))[..., -3:]).min() > MARGIN for a in x.arrays))
    if g.chance(0.5):
        return g.add("ArgMax", x, axis=axis, keepdims=g.randint(0, 1))
    return g.choice(g.add_many(2, "TopK", x, [2], axis=axis))


def threshold(g, x):
    """Compare with the middle of the widest gap among the central values."""
    values = np.sort(np.concatenate([array.ravel() for array in x.arrays]))
    central = values[values.size // 4 : values.size * 3 // 4 + 2]
    require(central.size >= 2 and np.diff(central).max() > 2 * MARGIN)
    gap = np.diff(central).argmax()
    return g.add(g.choice(["Greater", "LessOrEqual"]), x, float(central[gap : gap + 2].mean()))


def select(g, x):
    mask = threshold(g, x) if g.chance(0.5) else g.fresh(broadcast_shape(g, x), lambda s: g.numbers.random(s) < 0.5)
    return g.add("Where", mask, *g.sample([x, partner(g, x)], 2))


def to_integers(g, x):
    bounded = g.add("Clip", x, -2.5, 2.5)
    require(all(((np.abs(a - np.rint(a)) > MARGIN) | (np.abs(a) < 0.5)).all() for a in bounded.arrays))
    whole = g.add("Cast", bounded, to=g.choice([TensorProto.INT8, TensorProto.INT32, TensorProto.INT64]))
    if g.chance(0.5):
        return whole
    other = g.fresh(broadcast_shape(g, x), lambda s: g.numbers.integers(1, 4, s).astype(whole.dtype))
    return g.add(g.choice(["Add", "Mul", "Max", "Div", "Mod"]), whole, other)


def through_float64(g, x):
    wide = g.add("Cast", x, to=TensorProto.DOUBLE)
    return to_float32(g, g.choice([reduce, softmax])(g, wide) if g.chance(0.5) else g.add("Mul", wide, wide))


def with_narrow_operand(g, x):
    dtype = g.choice([np.float16, np.int8, np.uint8, np.int16, np.bool_])
    narrow = g.fresh(broadcast_shape(g, x), lambda s: g.numbers.uniform(0, 3, s).astype(dtype))
    return g.add(g.choice(["Add", "Mul"]), x, to_float32(g, narrow))


def to_float32(g, x):
    return g.add("Cast", x, to=TensorProto.FLOAT)


WEIGHTS = {
    activation: 10, function: 4, binary: 18, reduce: 7, softmax: 4, cumulative_sum: 1, largest: 1, threshold: 1,
    select: 2, to_integers: 2, through_float64: 1, with_narrow_operand: 2,
}  # fmt: skip
