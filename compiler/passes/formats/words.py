"""Numbers as levels, two or four to a 32-bit word, which is how the targets' dot products take them.

A word's fields come from equal stretches of the row, so that vectors of words are built from whole vectors, with no
shuffle. Where the row does not divide, the last stretches overlap, and one operand has zeros for what repeats.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dim
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.expr import Expr, as_expr, const
from tilewright.compiler.ir.ops import LaneProduct
from tilewright.compiler.lower.levels import ROUNDER
from tilewright.compiler.passes.lanes import lane_products
from tilewright.compiler.target import Target

ROUNDER_BITS = int(np.float32(ROUNDER).view(np.int32))
TINY = 1e-18  # The least that a row's size counts as. Its square is a normal number.
# 16-bit rows are scaled to this Euclidean norm, so by Cauchy and Schwarz no sum of their products passes 2**31.
NORM = 32000.0


@dataclass(frozen=True)
class Dot:
    """The target's fastest product of integers of some width."""

    op: str
    form: LaneProduct

    @staticmethod
    def of(target: Target, bits: int) -> Dot | None:
        forms = lane_products(target).items()
        return next((Dot(op, form) for op, form in forms if form.data.is_integer and 8 * form.data.size == bits), None)

    @property
    def count(self) -> int:
        return self.form.count

    @property
    def bits(self) -> int:
        return 8 * self.form.data.size

    @property
    def middle(self) -> int:
        return 1 << self.bits - 1

    @property
    def data_zero(self) -> int:
        """The level that stands for zero in the first operand."""
        return 0 if self.form.data.is_signed else self.middle

    @property
    def data_limit(self) -> float:
        return NORM if self.bits == 16 else self.middle - 1

    @property
    def weight_limit(self) -> float:
        """Never more than what saturates the instruction with the largest data."""
        return NORM if self.bits == 16 else self.form.weight_range[1]

    def words(self, length: Dim) -> Dim:
        return dim.ceil_div(length, self.count)

    def positions(self, word: Dim, length: Dim) -> list[Dim]:
        """Where in the row each field of a word comes from."""
        stretch = self.words(length)
        return [dim.least(field * stretch, length - stretch) + word for field in range(self.count)]

    def are_new(self, word: Dim, length: Dim) -> list[Expr]:
        """For each field, whether no earlier one holds its element."""
        positions = enumerate(self.positions(word, length))
        return [as_expr(position) >= as_expr(field * self.words(length)) for field, position in positions]

    def packed(self, rounded: Sequence[Expr], zero: int) -> Expr:
        """From floats that are `ROUNDER + middle + level`, the word whose fields are `zero + level`."""
        word = self.joined(rounded)
        return word ^ self.filled(self.middle) if zero == 0 else word

    def joined(self, rounded: Sequence[Expr]) -> Expr:
        """From floats that are `ROUNDER + field`."""
        first, *others = (each.bitcast(DType.I32) for each in rounded)
        shifted = [first, *(each << self.bits * field for field, each in enumerate(others, 1))]
        excess = sum(ROUNDER_BITS << self.bits * field for field in range(self.count))
        return functools.reduce(operator.add, shifted) - const(excess, DType.I32)

    def filled(self, level: int) -> Expr:
        return const(sum(level << self.bits * field for field in range(self.count)), DType.I32)

    def constant_words(self, levels: Array) -> Array:
        """Of rows of weights, along the last axis."""
        length = levels.shape[-1]
        stretch = -(-length // self.count)
        fields = np.zeros((*levels.shape[:-1], stretch, self.count), self.form.weight.numpy)
        for field, start in enumerate(map(dim.value_of, self.positions(0, length))):
            repeated = field * stretch - start
            fields[..., repeated:, field] = levels[..., start + repeated : start + stretch]
        return fields.view(np.int32)[..., 0]

    def __call__(self, data: Expr, weight: Expr) -> Expr:
        return Expr.call(self.op, data, weight)
