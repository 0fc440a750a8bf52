"""Steps that add the layers and blocks of neural networks."""

import math

from fuzz.arithmetic import activation, broadcast_shape
from fuzz.builder import require
from fuzz.movement import divisors


def _spatial_axes(x):
    require(3 <= x.rank <= 5)
    return range(2, x.rank)


def _window(g, x, kernels):
    """Attributes whose padding stays below the kernel, as pooling demands."""
    axes = _spatial_axes(x)

    def each(options):
        return [g.choice(options)] * len(axes) if g.chance(0.6) else g.choices(options, k=len(axes))

    kernel = each(kernels)
    pads = [k // 2 for k in kernel * 2] if g.chance(0.5) else [g.randrange(k) for k in kernel * 2]
    return {
        "kernel_shape": kernel,
        "strides": each([1, 1, 1, 2, 2, 3]),
        "dilations": each([1, 1, 1, 1, 2]),
        "pads": pads,
    }


def _require_fit(x, window):
    count = x.rank - 2
    for n, (kernel, dilation) in enumerate(zip(window["kernel_shape"], window["dilations"], strict=True)):
        require(x.least(2 + n) + sum(window["pads"][n::count]) > (kernel - 1) * dilation)


def _groups(g, channels):
    """The number of groups, and of filters in each."""
    groups = g.choice([1, 1, 1, channels, g.choice(divisors(channels))])
    return groups, g.choice([1, 1, 1, 2]) if 1 < groups == channels else g.extent(max(2, 67 // groups))


def convolve(g, x, filters, kernel_shape, group=1, **attributes):
    inner = [x.fixed(1) // group, *kernel_shape]
    bias = g.normal([filters], constant=0.85) if g.chance(0.6) else None
    return g.add("Conv", x, g.weights([filters, *inner], math.prod(inner)), bias, group=group, **attributes)


def convolution(g, x):
    window = _window(g, x, [1, 1, 2, 3, 3, 3, 4, 5, 7] if x.rank < 5 else [1, 2, 3])
    _require_fit(x, window)
    if g.chance(0.15):
        window = {key: window[key] for key in ("kernel_shape", "strides")}
        window["auto_pad"] = g.choice(["SAME_UPPER", "SAME_LOWER"])
    groups, filters = _groups(g, x.fixed(1))
    return convolve(g, x, groups * filters, group=groups, **window)


def transposed_convolution(g, x):
    window = _window(g, x, [1, 2, 3, 4, 4, 5] if x.rank < 5 else [1, 2, 3])
    groups, filters = _groups(g, x.fixed(1))
    kernel = window["kernel_shape"]
    weights = g.weights([x.fixed(1), filters, *kernel], x.fixed(1) // groups * math.prod(kernel))
    bias = g.normal([groups * filters], constant=0.85) if g.chance(0.5) else None
    extra = [g.randrange(stride) for stride in window["strides"]]
    return g.add("ConvTranspose", x, weights, bias, group=groups, output_padding=extra, **window)


def pool(g, x):
    window = _window(g, x, [1, 2, 2, 3, 3]) | {"ceil_mode": int(g.chance(0.2))}
    _require_fit(x, window)
    # A dilated window over a short axis could hold only padding, which has no defined result.
    require(all(x.least(2 + n) >= dilation for n, dilation in enumerate(window["dilations"])))
    if window["ceil_mode"]:
        # A last window that starts past the data is counted by ONNX Runtime's shape inference, but not by its kernel.
        ends = zip(window["kernel_shape"], window["strides"], window["pads"][x.rank - 2 :], strict=True)
        require(all(stride + pad <= kernel for kernel, stride, pad in ends))
    if g.chance(0.5):
        return g.add("MaxPool", x, **window)
    return g.add("AveragePool", x, count_include_pad=g.randint(0, 1), **window)


def global_pool(g, x):
    _spatial_axes(x)
    return g.add(g.choice(["GlobalAveragePool", "GlobalMaxPool"]), x)


def resize(g, x):
    scales = [1, 1, *(g.choice([1, 2, 2, 3]) for _ in _spatial_axes(x))]
    return g.add("Resize", x, None, g.constant(scales, "float32"), mode=g.choice(["nearest", "linear"]))


def batch_norm(g, x):
    shape = [x.fixed(1)]
    scale, bias, mean = (g.normal(shape, constant=0.95) for _ in range(3))
    return g.add("BatchNormalization", x, scale, bias, mean, g.positive(shape, constant=0.95))


def channel_norm(g, x):
    _spatial_axes(x)
    scale, bias = (g.normal([x.fixed(1)], constant=0.9) for _ in range(2))
    if g.chance(0.5):
        return g.add("InstanceNormalization", x, scale, bias)
    return g.add("GroupNormalization", x, scale, bias, num_groups=g.choice(divisors(x.fixed(1))))


def layer_norm(g, x):
    axis = g.choice([-1, g.axis(x)])
    if g.chance(0.6):
        scale, bias = (g.normal(x.shape[axis:], constant=0.9) for _ in range(2))
        return g.add("LayerNormalization", x, scale, g.choice([bias, None]), axis=axis)
    centred = g.add("Sub", x, g.add("ReduceMean", x, [axis])) if g.chance(0.7) else x
    variance = g.add("ReduceMean", g.add("Pow", centred, 2.0), [axis])
    return g.add("Div", centred, g.add("Sqrt", g.add("Add", variance, 1e-5)))


def project(g, x, width):
    product = g.add("MatMul", x, g.weights([x.fixed(-1), width], x.fixed(-1)))
    return g.add("Add", product, g.normal([width], constant=0.9)) if g.chance(0.6) else product


def linear(g, x):
    return project(g, x, g.extent())


def product(g, x):
    """`x` on either side, with batches that broadcast, vectors, and earlier values."""
    require(x.rank >= 2)
    earlier = [y for y in g.values if y.dtype == x.dtype and y.rank >= 2 and y.shape[-2] == x.shape[-1]]
    if earlier and g.chance(0.5):
        return g.add("MatMul", x, g.choice(earlier))
    batch = [g.choice([extent, extent, 1]) for extent in x.shape[g.randint(0, x.rank - 2) : -2]]
    if g.chance(0.6):
        shape = [x.shape[-1]] if g.chance(0.15) else [*batch, x.shape[-1], g.extent()]
        return g.add("MatMul", x, g.normal(shape, x.least(-1) ** -0.5))
    shape = [x.shape[-2]] if g.chance(0.15) else [*batch, g.extent(), x.shape[-2]]
    return g.add("MatMul", g.normal(shape, x.least(-2) ** -0.5), x)


def gemm(g, x):
    require(x.rank == 2)
    flip_a, flip_b, width = g.randint(0, 1), g.randint(0, 1), g.extent()
    depth = x.fixed(1 - flip_a)
    weights = g.weights([width, depth] if flip_b else [depth, width], depth)
    bias = g.normal(g.choice([[width], [], [x.shape[flip_a], 1], [x.shape[flip_a], width]])) if g.chance(0.7) else None
    factors = {"alpha": g.choice([1.0, 0.5]), "beta": g.choice([1.0, -2.0])}
    return g.add("Gemm", x, weights, bias, transA=flip_a, transB=flip_b, **factors)


def attention(g, x):
    require(x.rank == 3)
    heads, width = g.randint(1, 4), g.extent(32)
    query, key, value = (
        g.add("Transpose", g.add("Reshape", project(g, x, heads * width), [0, 0, heads, width]), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    scores = g.add("Mul", g.add("MatMul", query, key), width**-0.5)
    if g.chance(0.5):
        scores = g.add("Add", scores, g.normal(broadcast_shape(g, scores)))
    mixed = g.add("MatMul", g.add("Softmax", scores, axis=-1), value)
    return g.add("Reshape", g.add("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])


def inverted_residual(g, x):
    count, width = len(_spatial_axes(x)), g.extent()
    y = activation(g, convolve(g, x, width, [1] * count))
    y = activation(g, batch_norm(g, convolve(g, y, width, [3] * count, width, pads=[1] * 2 * count)))
    return g.add("Add", x, convolve(g, y, x.fixed(1), [1] * count))


def squeeze_and_excite(g, x):
    gate = convolve(g, global_pool(g, x), x.fixed(1), [1] * (x.rank - 2))
    return g.add("Mul", x, g.add("Sigmoid", gate))


WEIGHTS = {
    convolution: 20, transposed_convolution: 6, pool: 7, global_pool: 1, resize: 2, batch_norm: 4, channel_norm: 2,
    layer_norm: 4, linear: 6, product: 7, gemm: 6, attention: 3, inverted_residual: 2, squeeze_and_excite: 1,
}  # fmt: skip
