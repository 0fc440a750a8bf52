"""Random numbers, each a hash of its position. So they need no state, and fuse and vectorize like any other element.

The numbers depend on the `site`, which is the node and the step of a loop, and on the run. With a seed, that is the
number of the model's run, so the sequence of runs repeats with any number of threads. Without one it is fresh entropy.
They are not the numbers of any other ONNX implementation.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tilewright.compiler.frontend.element_types import element_type
from tilewright.compiler.frontend.operators import arguments
from tilewright.compiler.frontend.operators.arguments import require_rank
from tilewright.compiler.frontend.operators.scans import cumulative
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dims, Symbol
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import FALSE, Expr, OperandError, as_expr, const
from tilewright.compiler.ir.graph import Tensor, compute, full, reduction
from tilewright.compiler.ir.tensors import reduce
from tilewright.compiler.runtime.draws import ENTROPY, RUN_NUMBER

_DIGITS = {DType.BF16: 8, DType.F16: 11, DType.F32: 24, DType.F64: 53}


def _next(key: Expr, counter: Expr) -> Expr:
    """Number `counter` of the SplitMix64 sequence that starts at `key`."""
    bits = key + (counter.cast(DType.U64) + 1) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


def _draw(shape: Dims, seed: float | None, site: Dims, sample: Callable[[Expr], Expr]) -> Tensor:
    """Each element is `sample` of 64 random bits."""
    key: Expr = const(seed or 0, DType.F64).bitcast(DType.U64)
    run = Symbol(ENTROPY if seed is None else RUN_NUMBER, 0, 0)
    for coordinate in (0, *site, run):
        key = _next(key, as_expr(coordinate))
    return compute(shape, lambda i: sample(_next(key, as_expr(dim.flatten(i, shape)))))


def _fraction(bits: Expr, dtype: DType) -> Expr:
    """Evenly spread over [0, 1), from as many of the top bits as the type holds exactly."""
    digits, whole = _DIGITS[dtype], DType.I64 if dtype is DType.F64 else DType.I32
    return (bits >> (64 - digits)).cast(whole).cast(dtype.widened) * 2.0**-digits


def _uniform(shape: Dims, dtype: DType, low: float, high: float, seed: float | None, site: Dims) -> Tensor:
    _require_float(dtype)
    return _draw(shape, seed, site, lambda bits: (low + (high - low) * _fraction(bits, dtype)).cast(dtype))


def _normal(shape: Dims, dtype: DType, mean: float, scale: float, seed: float | None, site: Dims) -> Tensor:
    """Box and Muller's transform of two uniform numbers."""
    _require_float(dtype)

    def sample(bits: Expr) -> Expr:
        other = _next(bits, as_expr(0)) if dtype is DType.F64 else bits << 32
        radius = (-2 * (1 - _fraction(bits, dtype.widened)).log()).sqrt()
        return (mean + scale * radius * (2 * math.pi * _fraction(other, dtype.widened)).cos()).cast(dtype)

    return _draw(shape, seed, site, sample)


def _require_float(dtype: DType) -> None:
    if not dtype.is_float:
        raise OperandError(f"it draws floats, not {dtype.value}")


def _type_like(x: Tensor, code: int | None) -> DType:
    return x.dtype if code is None else element_type(code)


@operator()
def RandomUniform(
    *,
    shape: Sequence[int],
    dtype: int = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    site: Dims = (),
) -> Tensor:
    return _uniform(tuple(shape), element_type(dtype), low, high, seed, site)


@operator()
def RandomUniformLike(
    x: Tensor,
    *,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    site: Dims = (),
) -> Tensor:
    return _uniform(x.shape, _type_like(x, dtype), low, high, seed, site)


@operator()
def RandomNormal(
    *,
    shape: Sequence[int],
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    site: Dims = (),
) -> Tensor:
    return _normal(tuple(shape), element_type(dtype), mean, scale, seed, site)


@operator()
def RandomNormalLike(
    x: Tensor,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    site: Dims = (),
) -> Tensor:
    return _normal(x.shape, _type_like(x, dtype), mean, scale, seed, site)


@operator(since=15)
def Bernoulli(chance: Tensor, *, dtype: int | None = None, seed: float | None = None, site: Dims = ()) -> Tensor:
    wide = chance.dtype.widened
    return (_uniform(chance.shape, wide, 0, 1, seed, site) < chance.cast(wide)).cast(_type_like(chance, dtype))


@operator(since=7)
def Multinomial(
    logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None, site: Dims = ()
) -> Tensor:
    """A sample is the number of classes whose cumulative weight does not exceed a uniform share of the total."""
    require_rank(logits, "the input", 2)
    batch, classes = logits.shape
    if classes == 0:
        raise OperandError("there is no class to draw from")
    logits = logits.cast(DType.F64)
    totals = cumulative("add", (logits - reduce("max", logits, [1])).exp(), 1)
    shares = _uniform((batch, sample_size), DType.F64, 0, 1, seed, site)

    def passed(i: Dims, r: Dims) -> Expr:
        return (totals[i[0], r[0]] <= shares[i] * totals[i[0], classes - 1]).cast(DType.I64)

    return reduction("add", shares.shape, [classes - 1], passed).cast(element_type(dtype))


@operator(since=7)
def Dropout(x: Tensor, *, ratio: float = 0.5, opset: int) -> tuple[Tensor, Tensor]:
    """Before opset 12 it cannot be told to train, so it keeps everything."""
    return x, full(x.shape, 1, DType.BOOL if opset >= 10 else x.dtype)


@operator("Dropout", since=12)
def dropout_by_inputs(
    x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None, *, seed: int | None = None, site: Dims = ()
) -> tuple[Tensor, Tensor]:
    trains = FALSE if training is None else arguments.value(training, "training_mode")
    if trains is FALSE:
        return x, full(x.shape, True)
    wide = x.dtype.widened
    share = trains.where(as_expr(0.5, wide) if ratio is None else arguments.value(ratio, "ratio").cast(wide), 0)
    share = share.checked((share >= 0) & (share < 1), "ratio must be at least 0 and less than 1")
    kept = _draw(x.shape, seed, site, lambda bits: _fraction(bits, wide) >= share)
    return compute(x.shape, lambda i: kept[i].where(x[i].cast(wide) / (1 - share), 0).cast(x.dtype)), kept
