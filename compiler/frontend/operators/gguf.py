"""DequantizePacked, for the GGUF block formats that need no large codebook.

A decoder takes the bytes as a matrix with one block to a row, and gives the values in the same arrangement.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tilewright.compiler.frontend.element_types import element_type
from tilewright.compiler.frontend.operators.arguments import require_choice
from tilewright.compiler.frontend.operators.layers import shaped
from tilewright.compiler.frontend.operators.packed_weights import bit_fields
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import tensors
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor, compute, constant

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _bytes(blocks: Tensor, start: int, count: int) -> Tensor:
    return tensors.narrow(blocks, 1, start, count)


def _fields(blocks: Tensor, start: int, count: int, bits: int, run: int) -> Tensor:
    return bit_fields(_bytes(blocks, start, count), bits, run)


def _signed(blocks: Tensor, start: int, count: int) -> Tensor:
    return (_bytes(blocks, start, count) ^ 128) - 128


def _word(blocks: Tensor, start: int) -> Tensor:
    return _bytes(blocks, start, 1) | _bytes(blocks, start + 1, 1) << 8


def _half(blocks: Tensor, start: int) -> Tensor:
    return _word(blocks, start).cast(DType.U16).bitcast(DType.F16).cast(DType.F32)


def _coded(table: Sequence[int], codes: Tensor) -> Tensor:
    values = constant(table, DType.I32)
    return compute(codes.shape, lambda i: values[codes[i].as_index(len(table))])


def _repeated(x: Tensor, like: Tensor) -> Tensor:
    """Each value of a block serves an equal share of the block's values in `like`."""
    return compute(like.shape, lambda i: x[i[0], i[1] // (like.shape[1] // x.shape[1])])


def _scaled(scales: Tensor, levels: Tensor, minima: Tensor | None = None) -> Tensor:
    y = _repeated(scales, levels) * levels.cast(DType.F32)
    return y if minima is None else y - _repeated(minima, levels)


def _five_bits(blocks: Tensor, start: int) -> Tensor:
    return _fields(blocks, start + 4, 16, 4, 16) | _fields(blocks, start, 4, 1, 1) << 4


def _q2_k(b: Tensor) -> Tensor:
    pairs = _bytes(b, 0, 16)
    return _scaled(_scaled(_half(b, 80), pairs & 15), _fields(b, 16, 64, 2, 32), _scaled(_half(b, 82), pairs >> 4))


def _q3_k(b: Tensor) -> Tensor:
    scales = (_fields(b, 96, 8, 4, 8) | _fields(b, 104, 4, 2, 4) << 4) - 32
    return _scaled(_scaled(_half(b, 108), scales), (_fields(b, 32, 64, 2, 32) | _fields(b, 0, 32, 1, 32) << 2) - 4)


def _with_six_bit_scales(b: Tensor, levels: Tensor) -> Tensor:
    def six_bits(start: int, shift: int) -> Tensor:
        first = _bytes(b, start, 4)
        return tensors.concat([first & 63, (_bytes(b, 12, 4) >> shift) & 15 | (first >> 6) << 4], 1)

    return _scaled(_scaled(_half(b, 0), six_bits(4, 0)), levels, _scaled(_half(b, 2), six_bits(8, 4)))


def _q6_k(b: Tensor) -> Tensor:
    levels = (_fields(b, 0, 128, 4, 64) | _fields(b, 128, 64, 2, 32) << 4) - 32
    return _scaled(_scaled(_half(b, 208), _signed(b, 192, 16)), levels)


def _iq4_xs(b: Tensor) -> Tensor:
    scales = (_fields(b, 4, 4, 4, 1) | _fields(b, 2, 2, 2, 1) << 4) - 32
    return _scaled(_scaled(_half(b, 0), scales), _coded(_NONLINEAR, _fields(b, 8, 128, 4, 16)))


def _tq1_0(b: Tensor) -> Tensor:
    """Each byte is a fraction in base three."""
    runs = ((0, 32, 5), (32, 16, 5), (48, 4, 4))
    digits = [(_bytes(b, start, n) * 3**digit & 255) * 3 >> 8 for start, n, count in runs for digit in range(count)]
    return _scaled(_half(b, 52), tensors.concat(digits, 1) - 1)


def _mxfp4(b: Tensor) -> Tensor:
    exponent = _bytes(b, 0, 1)
    halved = (exponent < 2).where((exponent + 1) << 21, (exponent - 1) << 23).bitcast(DType.F32)
    return _scaled(halved, _coded(_DOUBLED_FLOAT4, _fields(b, 1, 16, 4, 16)))


def _nvfp4(b: Tensor) -> Tensor:
    scales = _bytes(b, 0, 4)
    exponent, mantissa = (scales >> 3) & 15, scales & 7
    units = scales.eq(127).where(0, exponent.eq(0).where(mantissa, (mantissa + 8) << (exponent - 1)))
    return _scaled(units.cast(DType.F32) / 1024, _coded(_DOUBLED_FLOAT4, _fields(b, 4, 32, 4, 8)))


# The values in a block, its bytes, and its decoder.
_FORMATS: dict[str, tuple[int, int, Callable[[Tensor], Tensor]]] = {
    "gguf:q1_0": (128, 18, lambda b: _scaled(_half(b, 0), _fields(b, 2, 16, 1, 1) * 2 - 1)),
    "gguf:q2_0": (64, 18, lambda b: _scaled(_half(b, 0), _fields(b, 2, 16, 2, 1) - 1)),
    "gguf:q4_0": (32, 18, lambda b: _scaled(_half(b, 0), _fields(b, 2, 16, 4, 16) - 8)),
    "gguf:q4_1": (32, 20, lambda b: _scaled(_half(b, 0), _fields(b, 4, 16, 4, 16), -_half(b, 2))),
    "gguf:q5_0": (32, 22, lambda b: _scaled(_half(b, 0), _five_bits(b, 2) - 16)),
    "gguf:q5_1": (32, 24, lambda b: _scaled(_half(b, 0), _five_bits(b, 4), -_half(b, 2))),
    "gguf:q8_0": (32, 34, lambda b: _scaled(_half(b, 0), _signed(b, 2, 32))),
    "gguf:q8_1": (32, 36, lambda b: _scaled(_half(b, 0), _signed(b, 4, 32))),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, lambda b: _with_six_bit_scales(b, _fields(b, 16, 128, 4, 32))),
    "gguf:q5_k": (
        256,
        176,
        lambda b: _with_six_bit_scales(b, _fields(b, 48, 128, 4, 32) | _fields(b, 16, 32, 1, 32) << 4),
    ),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (
        256,
        292,
        lambda b: _scaled((_word(b, 0) | _word(b, 2) << 16).bitcast(DType.F32), _signed(b, 4, 256)),
    ),
    "gguf:iq4_nl": (32, 18, lambda b: _scaled(_half(b, 0), _coded(_NONLINEAR, _fields(b, 2, 16, 4, 16)))),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:tq1_0": (256, 54, _tq1_0),
    "gguf:tq2_0": (256, 66, lambda b: _scaled(_half(b, 64), _fields(b, 0, 64, 2, 32) - 1)),
    "gguf:mxfp4": (32, 17, _mxfp4),
    "gguf:nvfp4": (64, 36, _nvfp4),
}


@operator(since=29)
def DequantizePacked(x: Tensor, *, format: str, shape: tuple[int, ...], output_dtype: int = 1) -> Tensor:
    require_choice(format, "format", _FORMATS)
    count, size, decode = _FORMATS[format]
    if not shape or min(shape) < 0 or shape[-1] % count:
        raise OperandError(f"shape must end in a multiple of {count} and have no negative size, but is {list(shape)}")
    blocks = math.prod(shape) // count
    shaped("the input", x, blocks * size)
    y = decode(tensors.reshape(x, (blocks, size)).cast(DType.I32))
    return tensors.reshape(y, shape).cast(element_type(output_dtype))
