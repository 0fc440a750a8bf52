"""Einsum, as products of two operands at a time."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

from tilewright.compiler.frontend.operators.layers import narrowed, widened
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.expr import Expr, OperandError
from tilewright.compiler.ir.graph import Tensor, broadcast_shape, reduction

Labels = tuple[str, ...]  # Letters, and for the axes under an ellipsis ".1", ".2", ... counted from the last.
Operand = tuple[Tensor, Labels]


def _labels(term: str, rank: int) -> Labels:
    if not re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", term):
        raise OperandError(f"{term!r} is no term of an equation")
    head, ellipsis, tail = term.partition("...")
    hidden = rank - len(head + tail)
    if hidden < 0 or (hidden and not ellipsis):
        raise OperandError(f"the term {term!r} does not fit a tensor of rank {rank}")
    return (*head, *[f".{n}" for n in range(hidden, 0, -1)], *tail)


def _result_labels(term: str | None, used: Labels) -> Labels:
    if term is None:
        term = "..." + "".join(sorted(label for label in used if label.isalpha() and used.count(label) == 1))
    hidden = len({label for label in used if not label.isalpha()}) if "..." in term else 0
    labels = _labels(term, len(term.replace("...", "")) + hidden)
    if len(set(labels)) < len(labels) or not set(labels) <= set(used):
        raise OperandError(f"the result {term!r} must name axes of the operands, each at most once")
    return labels


def _contract(operands: Sequence[Operand], kept: Labels) -> Operand:
    """The product, summed over all labels but those that are kept."""
    sizes: dict[str, Dim] = {}
    for x, labels in operands:
        for label, size in zip(labels, x.shape, strict=True):
            (sizes[label],) = broadcast_shape((sizes.get(label, 1),), (size,))
    summed = [label for label in sizes if label not in kept]

    def term(i: Dims, r: Dims) -> Expr:
        index = dict(zip((*kept, *summed), (*i, *r), strict=True))
        factors = (x.broadcast_at(tuple(index[label] for label in labels)) for x, labels in operands)
        return functools.reduce(lambda a, b: a * b, factors)

    return reduction("add", [sizes[label] for label in kept], [sizes[label] for label in summed], term), kept


@operator(since=12)
def Einsum(*inputs: Tensor, equation: str) -> Tensor:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(inputs):
        raise OperandError(f"the equation {equation!r} has {len(terms)} terms for {len(inputs)} operands")
    pending = [(widened(x), _labels(term, x.rank)) for x, term in zip(inputs, terms, strict=True)]
    result = _result_labels(right if arrow else None, tuple(label for _, labels in pending for label in labels))

    def step(now: list[Operand], later: list[Operand]) -> Operand:
        present = {label for _, labels in now for label in labels}
        needed = dict.fromkeys([*result, *[label for _, labels in later for label in labels]])
        return _contract(now, tuple(label for label in needed if label in present))

    for n, operand in enumerate(pending):
        others = pending[:n] + pending[n + 1 :]
        if set(operand[1]).difference(result, *[labels for _, labels in others]):
            pending[n] = step([operand], others)
    while len(pending) > 2:
        pending = [step(pending[:2], pending[2:]), *pending[2:]]
    return narrowed(_contract(pending, result)[0], inputs[0])
