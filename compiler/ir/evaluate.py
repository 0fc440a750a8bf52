"""The values of constant tensors, computed with NumPy while compiling. No input of a model ever passes through here."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from tilewright.compiler.ir import dim, ops
from tilewright.compiler.ir.dim import Axis, Dim, Least, Loaded, Quotient, Sum
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.ir.expr import Call, Check, Const, Expr, IndexValue, Load, OperandError, Reduce, Source
from tilewright.compiler.ir.graph import Alias, Assemble, Compute, Constant, Tensor, ancestors
from tilewright.compiler.ir.term import Term, walk

_REDUCERS: dict[str, np.ufunc] = {
    "add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum,
    "larger": np.fmax, "smaller": np.fmin, "and": np.logical_and, "or": np.logical_or,
}  # fmt: skip


def evaluate(root: Tensor, known: Mapping[Tensor, Array] | None = None) -> Array:
    """The content of a tensor of static shape. The result may be a read-only view."""
    arrays: dict[Source, Array] = dict((known or {}).items())
    order = ancestors([root], stop=arrays.__contains__)
    readers = Counter(operand for tensor in order for operand in tensor.operands)
    for tensor in order:
        arrays[tensor] = _content(tensor, arrays)
        for operand in tensor.operands:
            readers[operand] -= 1
            if not readers[operand]:
                del arrays[operand]
    return arrays[root]


def _content(tensor: Tensor, arrays: Mapping[Source, Array]) -> Array:
    shape = tuple(dim.value_of(extent) for extent in tensor.shape)
    if 0 in shape:
        return np.empty(shape, tensor.dtype.numpy)
    match tensor.primitive:
        case Constant(bytes() as content):
            return np.frombuffer(content, tensor.dtype.numpy).reshape(shape)
        case Constant(load) if callable(load):
            return load()
        case Compute(body):
            inner = [axis for reduce in walk(body, Reduce) for axis in reduce.axes]
            values = _Grid([*tensor.axes, *inner], arrays).element(body)
            return np.broadcast_to(values.reshape(values.shape[: tensor.rank]), shape)
        case Alias(other):
            return np.ascontiguousarray(arrays[other]).view(tensor.dtype.numpy)
        case Assemble(pieces):
            whole = np.empty(shape, tensor.dtype.numpy)
            for piece in pieces:
                grid = _Grid(list(piece.tensor.axes), arrays)
                whole[tuple(grid.index(index) for index in piece.place)] = arrays[piece.tensor]
            return whole
    raise ValueError(f"{tensor} is not known at compile time")


class _Grid:
    """Evaluates at all points at once: each axis is a dimension, of size 1 in arrays that do not depend on it."""

    def __init__(self, axes: list[Dim], arrays: Mapping[Source, Array]) -> None:
        self.axes, self.arrays = axes, arrays
        self.done: dict[Term, Array] = {}

    def element(self, expr: Expr) -> Array:
        if expr not in self.done:
            self.done[expr] = self._ranked(self._element(expr))
        return self.done[expr]

    def index(self, index: Dim) -> Array:
        match index:
            case Axis():
                shape = [-1 if axis is index else 1 for axis in self.axes]
                return np.arange(dim.value_of(index.extent)).reshape(shape)
            case Sum():
                return self._ranked(sum(math.prod(map(self.index, m), start=c) for m, c in index.terms))
            case Quotient():
                return self.index(index.dividend) // self.index(index.divisor)
            case Least():
                return self._ranked(np.minimum(self.index(index.left), self.index(index.right)))
            case Loaded():
                return self._ranked(np.clip(self.element(index.value), 0, dim.value_of(index.extent) - 1))
        return self._ranked(np.int64(dim.value_of(index)))

    def _ranked(self, values: Any) -> Array:
        array = np.asarray(values)
        return array if array.ndim else array.reshape((1,) * len(self.axes))

    def _element(self, expr: Expr) -> Array:
        match expr:
            case Const():
                return expr.array
            case IndexValue():
                return self.index(expr.index)
            case Load():
                return self._load(expr)
            case Call():
                return ops.apply(expr.op, [self.element(operand) for operand in expr.operands], expr.dtype)
            case Check():
                if not self.element(expr.ok).all():
                    raise OperandError(expr.fault)
                return self.element(expr.value)
            case Reduce():
                return self._reduce(expr)
        raise TypeError(f"cannot evaluate {expr}")

    def _load(self, load: Load) -> Array:
        """Affine indices make a strided view, so that rearranging weights copies nothing."""
        array = self.arrays[load.source]
        for indices in () if walk(load, Loaded) else (load.indices, (load.offset,)):
            steps = [[dim.coefficient(i, a) if isinstance(a, Axis) else 0 for i in indices] for a in self.axes]
            if all(isinstance(step, int) for row in steps for step in row):
                source = array if indices is load.indices else array.reshape(-1)
                strides = [int(np.dot(np.array(row, np.int64), source.strides)) for row in steps]
                used = [isinstance(a, Axis) and a in load.variables for a in self.axes]
                shape = [self.index(a).size if moves else 1 for a, moves in zip(self.axes, used, strict=True)]
                starts: Any = (*(slice(dim.value_of(i), None) for i in indices), ...)
                corner = source[starts]
                bits = np.lib.stride_tricks.as_strided(corner.view(f"u{array.itemsize}"), shape, strides)
                return bits.view(array.dtype)
        return np.asarray(array[tuple(self.index(index) for index in load.indices)])

    def _reduce(self, reduce: Reduce) -> Array:
        positions = tuple(self.axes.index(axis) for axis in reduce.axes)
        extents = np.broadcast_shapes(*(self.index(axis).shape for axis in reduce.axes))
        is_product = reduce.op == "add" and isinstance(reduce.value, Call) and reduce.value.op == "mul"
        operands = reduce.value.operands if is_product and isinstance(reduce.value, Call) else (reduce.value,)
        first, *rest = (self.element(operand) for operand in operands)
        first = np.broadcast_to(first, np.broadcast_shapes(first.shape, extents))
        if not is_product and reduce.op == "add" and reduce.dtype.is_float:
            return np.asarray(first.sum(positions, np.float64, keepdims=True), first.dtype)
        if not is_product:
            return np.asarray(_REDUCERS[reduce.op].reduce(first, positions, first.dtype, keepdims=True))
        labels = list(range(len(self.axes)))
        kept = [label for label in labels if label not in positions]
        return np.expand_dims(np.einsum(first, labels, rest[0], labels, kept, optimize=True), positions)
