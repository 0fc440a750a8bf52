"""Steps that move elements of any type. Each takes the builder and a value, and adds nodes that read the value."""

import math

import numpy as np

from fuzz.builder import require


def divisors(n):
    return [d for d in range(1, n + 1) if n % d == 0]


def transpose(g, x):
    require(x.rank >= 2)
    return g.add("Transpose", x, perm=g.sample(range(x.rank), x.rank))


def reshape(g, x):
    """Regroup a run of axes into any factors. As in exported models, free sizes come from Shape."""
    require(x.rank)
    start = g.randrange(x.rank)
    end = g.randint(start + 1, x.rank)
    rest = math.gcd(*(math.prod(array.shape[start:end]) for array in x.arrays))
    factors = []
    for _ in range(g.randint(0, 2)):
        factors.append(g.choice(divisors(rest)))
        rest //= factors[-1]
    factors.insert(g.randint(0, len(factors)), -1)
    before, after = x.shape[:start], x.shape[end:]
    if all(isinstance(extent, int) for extent in after):
        return g.add("Reshape", x, [e if isinstance(e, int) else 0 for e in before] + factors + list(after))
    known = len(g.values)
    shape = g.add("Concat", g.constant([0] * start + factors), g.add("Shape", x, start=end), axis=0)
    del g.values[known:]  # No other step should take sizes for data.
    return g.add("Reshape", x, shape)


def flatten(g, x):
    return g.add("Flatten", x, axis=g.randint(0, x.rank))


def unsqueeze(g, x):
    return g.add("Unsqueeze", x, [g.randint(-x.rank - 1, x.rank)])


def squeeze(g, x):
    require(1 in x.shape)
    return g.add("Squeeze", x, [g.choice([axis for axis, extent in enumerate(x.shape) if extent == 1])])


def slice_(g, x):
    require(x.rank)
    axes = g.sample(range(x.rank), g.randint(1, min(x.rank, 3)))
    bounds = []
    for axis in axes:
        margin, step = x.least(axis) // 3, g.choice([1, 1, 1, 2, 2, 3, -1, -2])
        near, far = g.randint(0, margin), g.randint(0, margin)
        bounds.append((near, -far or 2**62, step) if step > 0 else (-1 - near, far or -(2**62), step))
    starts, ends, steps = zip(*bounds, strict=True)
    return g.add("Slice", x, starts, ends, axes, steps)


def pad(g, x):
    require(x.rank)
    mode = g.choice(["constant", "constant", "constant", "reflect", "edge", "wrap"])
    amounts = [0, 0, 0, 1, 1, 2, 3, -1] if mode == "constant" else [0, 0, 1, 2]
    pads = [min(g.choice(amounts), x.least(axis) - 1) for _ in range(2) for axis in range(x.rank)]
    fill = g.constant(g.choice([0, 1]), x.dtype) if mode == "constant" and g.chance(0.5) else None
    return g.add("Pad", x, pads, fill, mode=mode)


def concat(g, x):
    axis = g.axis(x) % x.rank

    def others(shape):
        return shape[:axis] + shape[axis + 1 :]

    fitting = [y for y in g.values if (y.dtype, y.rank, others(y.shape)) == (x.dtype, x.rank, others(x.shape))]
    parts = [x, *g.choices(fitting or [x], k=g.randint(0, 2))]
    if x.dtype == np.float32 and g.chance(0.5):
        parts.append(g.normal((*x.shape[:axis], g.extent(17), *x.shape[axis + 1 :])))
    g.shuffle(parts)
    return g.add("Concat", *parts, axis=axis)


def split(g, x):
    axis, count = g.axis(x), g.randint(2, 3)
    require(x.least(axis) >= count)
    if g.chance(0.5):
        return g.choice(g.add_many(count, "Split", x, axis=axis, num_outputs=count))
    cuts = sorted(g.sample(range(1, x.fixed(axis)), count - 1))
    return g.choice(g.add_many(count, "Split", x, np.diff([0, *cuts, x.fixed(axis)]), axis=axis))


def _indices(g, shape, extent):
    dtype = g.choice([np.int64, np.int32])
    return g.fresh(shape, lambda s: g.numbers.integers(-extent, extent, s, dtype))


def gather(g, x):
    axis = g.axis(x)
    return g.add("Gather", x, _indices(g, [g.extent(9) for _ in range(g.randint(0, 2))], x.least(axis)), axis=axis)


def gather_elements(g, x):
    axis, shape = g.axis(x), list(x.shape)
    shape[axis] = g.extent(9)
    return g.add("GatherElements", x, _indices(g, shape, x.least(axis)), axis=axis)


def scatter_rows(g, x):
    require(x.rank and x.dtype == np.float32)
    rows = g.sample(range(x.least(0)), g.randint(1, x.least(0)))
    return g.add("ScatterND", x, [[row] for row in rows], g.normal((len(rows), *x.shape[1:])))


def expand(g, x):
    shape = [g.extent(9) if extent == 1 else 1 for extent in x.shape]
    return g.add("Expand", x, np.array([g.extent(4)] * g.randint(0, 1) + shape, np.int64))


def tile(g, x):
    require(x.rank)
    return g.add("Tile", x, [g.choice([1, 1, 2, 3]) for _ in x.shape])


def triangle(g, x):
    require(x.rank >= 2)
    return g.add("Trilu", x, g.randint(-2, 2), upper=g.randint(0, 1))


def pixel_shuffle(g, x):
    require(x.rank == 4)
    if g.chance(0.5):
        return g.add("SpaceToDepth", x, blocksize=2)
    return g.add("DepthToSpace", x, blocksize=2, mode=g.choice(["DCR", "CRD"]))


def channel_shuffle(g, x):
    require(x.rank == 4)
    groups, rest = g.choice(divisors(x.fixed(1))), [x.fixed(2), x.fixed(3)]
    mixed = g.add("Transpose", g.add("Reshape", x, [0, groups, -1, *rest]), perm=[0, 2, 1, 3, 4])
    return g.add("Reshape", mixed, [0, -1, *rest])


WEIGHTS = {
    transpose: 8, reshape: 8, flatten: 1, unsqueeze: 2, squeeze: 2, slice_: 6, pad: 4, concat: 6, split: 3, gather: 3,
    gather_elements: 1, scatter_rows: 1, expand: 2, tile: 1, triangle: 1, pixel_shuffle: 2, channel_shuffle: 1,
}  # fmt: skip
