"""Steps whose results are exact, so that a threshold may follow: masks, small integers, flat images, infinities."""

import numpy as np
from onnx import TensorProto

from fuzz.rewritten import WIDTHS


def _image(g, draw):
    shape = [g.randint(1, 2), g.choice(WIDTHS[:4]), *[g.randint(5, 14) for _ in range(g.randint(1, 2))]]
    return g.fresh(shape, lambda s: np.asarray(draw(s), np.float32), constant=0)


def _product(g, x, draw):
    if g.chance(0.3):
        return g.add("MatMul", x, g.constant(draw([x.fixed(-1), g.extent(33)]), np.float32))
    kernel = [3] * (x.rank - 2)
    weights = g.constant(draw([g.choice(WIDTHS[:4]), x.fixed(1), *kernel]), np.float32)
    return g.add("Conv", x, weights, pads=[g.randint(0, 1)] * 2 * len(kernel))


def threshold_after_product(g, _):
    data = [lambda s: g.numbers.random(s) > 0.99, lambda s: g.numbers.integers(-3, 4, s), lambda s: np.full(s, 1)]
    with g.exactly():
        y = _product(g, _image(g, g.choice(data)), g.choice([np.ones, lambda s: g.numbers.integers(-2, 3, s)]))
        for op in g.choices(["Div", "Mul", "Add", "Sub"], k=g.randint(0, 2)):
            y = g.add(op, y, g.choice([3.0, 7.0, 0.1, 41.0, 1.5 * 2**23]))
        if g.chance(0.5):
            y = g.add("Mod", g.add(g.choice(["Floor", "Ceil", "Round"]), y), 5.0, fmod=1)
        else:
            y = g.add(g.choice(["Equal", "Greater", "LessOrEqual"]), y, g.choice([0.0, 1.0, 3.0]))
    return g.add("Cast", y, to=TensorProto.FLOAT)


def infinities(g, _):
    def spotted(shape):
        x = g.numbers.normal(size=shape)
        x.flat[g.numbers.integers(0, x.size, 2)] = g.choices([np.inf, -np.inf, np.nan], k=2)
        return x

    with g.exactly():
        y = _product(g, _image(g, spotted), lambda s: g.numbers.normal(0, 0.1, s))
        y = g.add("Conv", y, g.constant(g.numbers.normal(0, 0.2, [5, y.fixed(1), *[1] * (y.rank - 2)]), np.float32))
        marks = g.add(g.choice(["IsNaN", "IsInf"]), y)
    return g.add("Cast", marks, to=TensorProto.FLOAT)


WEIGHTS = {threshold_after_product: 4, infinities: 2}
