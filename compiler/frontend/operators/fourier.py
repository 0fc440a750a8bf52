"""Discrete Fourier transforms, as small matrix products.

Signals have the shape `[rows, length, parts]`: one part if they are real, two if complex. They are transformed in
float64, because the rounding of a large bin would otherwise drown the small ones.
"""

from __future__ import annotations

import math

from tilewright.compiler.frontend.operators import arguments
from tilewright.compiler.frontend.operators.arguments import require_rank, require_shape
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, OperandError, as_expr, choose
from tilewright.compiler.ir.graph import Tensor, checked_shape, compute, reduction
from tilewright.compiler.ir.tensors import axis_number, concat, narrow, pad, reshape, transpose

_LONGEST_PRODUCT = 64  # Up to this length, one product with the Fourier matrix beats splitting the transform.


@operator(since=17)
def DFT(x: Tensor, length: Tensor | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0) -> Tensor:
    axis = axis_number(axis, x.rank)
    if axis == x.rank - 1:
        raise OperandError("the last axis holds real and imaginary parts, and cannot be transformed")
    order = [*[n for n in range(x.rank - 1) if n != axis], axis, x.rank - 1]
    moved = transpose(x, order)
    signals = _signals(moved)
    natural = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    points = _points(natural if length is None else arguments.size(length, "dft_length"))
    if not inverse:
        result = _spectrum(_fitted(signals, points), points // 2 + 1 if onesided else points)
    elif onesided:
        result = narrow(_inverse(_mirrored(_fitted(signals, points // 2 + 1), points)), 2, 0, 1)
    else:
        result = _inverse(_fitted(signals, points))
    result = reshape(result.cast(x.dtype), (*moved.shape[:-2], *result.shape[1:]))
    return transpose(result, [order.index(n) for n in range(x.rank)])


@operator("DFT", since=20)
def dft_along_input(
    x: Tensor, length: Tensor | None = None, axis: Tensor | None = None, *, inverse: int = 0, onesided: int = 0
) -> Tensor:
    along = -2 if axis is None else arguments.integer(axis, "axis")
    return DFT(x, length, axis=along, inverse=inverse, onesided=onesided)


@operator(since=17)
def STFT(
    signal: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None, *, onesided: int = 1
) -> Tensor:
    signal = reshape(signal, (*signal.shape, 1)) if signal.rank == 2 else signal
    require_rank(signal, "signal", 3)
    batch, samples, parts = signal.shape
    natural = samples if window is None else window.size
    points = _points(natural if length is None else arguments.size(length, "frame_length"))
    hop = arguments.size(step, "frame_step")
    if hop < 1 or points > samples:
        raise OperandError(f"cannot cut frames of {points} samples at steps of {hop} from a signal of {samples}")
    shape = (batch, (samples - points) // hop + 1, points, parts)
    frames = _signals(compute(shape, lambda i: signal[i[0], i[1] * hop + i[2], i[3]]))
    if window is not None:
        require_shape(window, "window", (points,))
        frames = frames * reshape(window.cast(DType.F64), (points, 1))
    spectra = _spectrum(frames, points // 2 + 1 if onesided else points)
    return reshape(spectra.cast(signal.dtype), (*shape[:2], *spectra.shape[1:]))


def _signals(x: Tensor) -> Tensor:
    parts = 1 if x.shape[-1] == 1 else 2
    require_shape(x, "a real or complex signal", (*x.shape[:-1], parts))
    return reshape(x.cast(DType.F64), (dim.product(x.shape[:-2]), x.shape[-2], parts))


def _points(length: Dim) -> Dim:
    if length < 1:
        raise OperandError(f"a transform needs at least one point, not {length}")
    return checked_shape([length])[0]


def _fitted(x: Tensor, length: Dim) -> Tensor:
    """Cut off, or filled up with zeros."""
    return narrow(x, 1, 0, length) if length <= x.shape[1] else pad(x, (0, 0, 0), (0, length - x.shape[1], 0))


def _mirrored(half: Tensor, length: Dim) -> Tensor:
    """The whole spectrum of a real signal."""
    missing = length - half.shape[1]
    return concat([half, _conjugate(narrow(half, 1, missing, missing, -1))], 1)


def _conjugate(x: Tensor) -> Tensor:
    return compute(x.shape, lambda i: choose(i[-1], [x[i], -x[i]]))


def _inverse(x: Tensor) -> Tensor:
    return _conjugate(_spectrum(_conjugate(x), x.shape[1])) / x.shape[1]


def _root(power: Dim, order: Dim, part: Dim) -> Expr:
    """The real or imaginary part of exp(-2 pi i power / order). The roots 1 and -1 are exactly real."""
    turn = as_expr(power % order)
    angle = turn.cast(DType.F64) * (-2 * math.pi) / order
    return choose(part, [angle.cos(), (2 * turn).eq(order).where(0, angle.sin())])


def _times(x: Tensor, factor: Tensor) -> Tensor:
    """The complex product. `factor` has two parts, and broadcasts."""

    def element(i: Dims) -> Expr:
        c, d = (factor.broadcast_at((*i[:-1], part)) for part in range(2))
        by_real = x[*i[:-1], 0] * choose(i[-1], [c, d])
        return by_real if x.shape[-1] == 1 else by_real + x[*i[:-1], 1] * choose(i[-1], [-d, c])

    return compute((*x.shape[:-1], 2), element)


def _spectrum(x: Tensor, bins: Dim) -> Tensor:
    """The first `bins` bins of the forward transform."""
    length = x.shape[1]
    if isinstance(length, int):
        if length <= _LONGEST_PRODUCT:
            return _by_product(x, bins)
        radices = [n for n in range(2, _LONGEST_PRODUCT + 1) if length % n == 0]
        if radices:
            return narrow(_by_factors(x, min(radices, key=lambda n: abs(n * n - length))), 1, 0, bins)
    return _by_convolution(x, bins)


def _by_product(x: Tensor, bins: Dim) -> Tensor:
    rows, length, parts = x.shape

    def entry(i: Dims) -> Expr:
        sample, given, frequency, part = i
        root = _root(sample * frequency, length, part)
        turned = choose(part, [-_root(sample * frequency, length, 1), _root(sample * frequency, length, 0)])
        return choose(given, [root, turned])

    matrix = reshape(compute((length, parts, bins, 2), entry), (length * parts, bins * 2))
    flat = reshape(x, (rows, length * parts))
    product = reduction("add", (rows, bins * 2), flat.shape[1:], lambda i, r: flat[i[0], r[0]] * matrix[r[0], i[1]])
    return reshape(product, (rows, bins, 2))


def _by_factors(x: Tensor, radix: int) -> Tensor:
    """Cooley and Tukey: fold the signal into a table, transform its columns, twist, and transform its rows."""
    rows, length, parts = x.shape
    rest = length // radix
    columns = reshape(transpose(reshape(x, (rows, radix, rest, parts)), (0, 2, 1, 3)), (rows * rest, radix, parts))
    table = transpose(reshape(_spectrum(columns, radix), (rows, rest, radix, 2)), (0, 2, 1, 3))
    twisted = _times(table, compute((radix, rest, 2), lambda i: _root(i[0] * i[1], length, i[2])))
    result = reshape(_spectrum(reshape(twisted, (rows * radix, rest, 2)), rest), (rows, radix, rest, 2))
    return reshape(transpose(result, (0, 2, 1, 3)), (rows, length, 2))


def _by_convolution(x: Tensor, bins: Dim) -> Tensor:
    """Bluestein: a transform of any length, a symbolic one too, is a convolution with a chirp at a power of two."""
    length, size = x.shape[1], _LONGEST_PRODUCT
    while size < 2 * length - 1:
        size *= 2
    chirp = compute((1, length, 2), lambda i: _root(i[1] * i[1], 2 * length, i[2]))

    def around_zero(i: Dims) -> Expr:
        distance = dim.least(i[1], size - i[1])
        return _root(-distance * distance, 2 * length, i[2])

    response = _spectrum(compute((1, size, 2), around_zero), size)
    convolved = _inverse(_times(_spectrum(_fitted(_times(x, chirp), size), size), response))
    return _times(narrow(convolved, 1, 0, bins), narrow(chirp, 1, 0, bins))
