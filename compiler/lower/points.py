"""An expression at the points of a register tile."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from tilewright.compiler.ir.expr import Call, Const
from tilewright.compiler.ir.term import Term, map_terms

T = TypeVar("T")
Point = Mapping[Term, Any]


class Instances:
    """`substitute`, for many points of the same expressions.

    A part that ignores an axis is built once for all points that differ only there, which is what makes a tile of a
    product cheap: each weight is instantiated once, not once for each row. Of a choice, only the chosen side is built.
    """

    def __init__(self) -> None:
        self._variables: dict[Term, tuple[Term, ...]] = {}
        self._done: dict[tuple[Any, ...], Any] = {}

    def at(self, root: T, point: Point) -> T:
        def visit(term: Term) -> Any:
            if term in point:
                return point[term]
            if term not in self._variables:
                self._variables[term] = tuple(term.variables)
            key = (term, *map(point.get, self._variables[term]))
            result = self._done.get(key)
            if result is None:
                result = self._done[key] = build(term) if key.count(None) < len(key) - 1 else term
            return result

        def build(term: Term) -> Any:
            if isinstance(term, Call) and term.op == "select":
                condition = visit(term.operands[0])
                if isinstance(condition, Const):
                    return visit(term.operands[1 if condition.value else 2])
            return term.rebuild(*map_terms(term.fields, visit))

        result: T = map_terms(root, visit)
        return result
