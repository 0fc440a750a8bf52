"""The formats that a layer can take on a target, and that may be faster there than float32."""

from __future__ import annotations

from tilewright.compiler.passes.formats.layers import Attention, Dense, Layer
from tilewright.compiler.passes.formats.recipe import Format
from tilewright.compiler.passes.formats.rows import rotation_axes
from tilewright.compiler.passes.formats.stored import BLOCK
from tilewright.compiler.passes.formats.words import Dot
from tilewright.compiler.passes.narrow_weights import MOST_PACKED_ROWS
from tilewright.compiler.passes.patterns import points
from tilewright.compiler.target import Target

SHORTEST_ROW = 16
LONGEST_SUM = 2**31 // (255 * 127)  # Of products of bytes.


def formats_for(layer: Layer, target: Target) -> list[Format]:
    """Whatever the sizes at run time."""
    has_bytes, has_pairs = (Dot.of(target, bits) is not None for bits in (8, 16))
    if isinstance(layer, Attention):
        offered = {Format.INT8_ROWS: has_bytes, Format.INT8_SCORES: has_bytes and has_pairs, Format.INT16: has_pairs}
        return [each for each, is_possible in offered.items() if is_possible]
    by_rows = layer.is_by_rows and layer.channels >= SHORTEST_ROW
    has_bytes = has_bytes and all(points(each.product.reduce.axes) <= LONGEST_SUM for each in layer.projections)
    offered = {
        Format.INT8_RANGE: has_bytes,
        Format.INT8_STORED: has_bytes and layer.is_shared and layer.data.body is not None,
        Format.INT8_ROWS: has_bytes and by_rows,
        Format.INT8_ROTATED: has_bytes and by_rows and rotation_axes(layer.channels) > 0,
        Format.INT16: has_pairs and by_rows,
        Format.BFLOAT16: True,
        Format.WEIGHTS_8: by_rows,
        Format.WEIGHTS_4: by_rows and layer.channels % BLOCK == 0,
    }
    return [each for each, is_possible in offered.items() if is_possible]


def promising_formats(layer: Layer, target: Target) -> list[Format]:
    """At the hinted sizes. Narrow weights alone pay only where memory is the limit."""
    formats = formats_for(layer, target)
    if isinstance(layer, Dense) and points(layer.projections[0].rows) > MOST_PACKED_ROWS:
        useless = {Format.WEIGHTS_8, Format.WEIGHTS_4}
        if "avx512bf16" not in target.features or Format.INT16 in formats:
            useless.add(Format.BFLOAT16)
        return [each for each in formats if each not in useless]
    return formats
