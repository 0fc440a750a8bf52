"""Weights for spectral analysis: windows over time, and the mel filters over frequency."""

from __future__ import annotations

import math

from tilewright.compiler.frontend.element_types import element_type
from tilewright.compiler.frontend.operators import arguments
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir.dim import Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, as_expr
from tilewright.compiler.ir.graph import Tensor, compute


@operator(since=17)
def HannWindow(size: Tensor, *, periodic: int = 1, output_datatype: int = 1) -> Tensor:
    return _cosine_sum(size, periodic, output_datatype, 0.5, -0.5)


@operator(since=17)
def BlackmanWindow(size: Tensor, *, periodic: int = 1, output_datatype: int = 1) -> Tensor:
    return _cosine_sum(size, periodic, output_datatype, 0.42, -0.5, 0.08)


@operator(since=17)
def HammingWindow(size: Tensor, *, periodic: int = 1, output_datatype: int = 1) -> Tensor:
    return _cosine_sum(size, periodic, output_datatype, 25 / 46, -21 / 46)


@operator("HammingWindow", since=29)
def hamming_with_coefficients(
    size: Tensor, *, alpha: float = 0.54, beta: float = 0.46, periodic: int = 1, output_datatype: int = 1
) -> Tensor:
    return _cosine_sum(size, periodic, output_datatype, alpha, -beta)


def _cosine_sum(size: Tensor, periodic: int, code: int, level: float, *amplitudes: float) -> Tensor:
    length = arguments.size(size, "size")

    def element(i: Dims) -> Expr:
        angle = as_expr(i[0], DType.F64) * (2 * math.pi) / (length if periodic else length - 1)
        waves = (amplitude * (angle * harmonic).cos() for harmonic, amplitude in enumerate(amplitudes, 1))
        return sum(waves, as_expr(level, DType.F64)).cast(element_type(code))

    return compute((length,), element)


@operator(since=17)
def MelWeightMatrix(
    bands: Tensor, dft_length: Tensor, sample_rate: Tensor, lowest: Tensor, highest: Tensor, *, output_datatype: int = 1
) -> Tensor:
    """Triangles over the bins of a spectrum, with corners at bins that are evenly spaced on the mel scale."""
    count, points = arguments.size(bands, "num_mel_bins"), arguments.size(dft_length, "dft_length")
    rate = arguments.value(sample_rate, "sample_rate").cast(DType.F64)
    low, high = ((arguments.value(edge, "an edge").cast(DType.F64) / 700).log1p() for edge in (lowest, highest))

    def corner(i: Dims) -> Expr:
        hertz = 700 * (low + (high - low) / (count + 2) * i[0]).expm1()
        return (hertz * (points + 1) / rate).floor()

    corners = compute((count + 2,), corner)

    def weight(i: Dims) -> Expr:
        at = as_expr(i[0], DType.F64)
        left, peak, right = (corners[i[1] + n] for n in range(3))
        slope = (at < peak).where((at - left) / (peak - left), (right - at) / (right - peak))
        return at.eq(peak).where(1, slope.maximum(0)).cast(element_type(output_datatype))

    return compute((points // 2 + 1, count), weight)
