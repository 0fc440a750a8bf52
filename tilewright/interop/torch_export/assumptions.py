"""What the exporter took for granted of the free sizes. Its ONNX model is wrong elsewhere, and does not say so."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch.fx.experimental import _config as symbolic_config
from torch.fx.experimental.symbolic_shapes import has_guarding_hint
from torch.overrides import TorchFunctionMode

from tilewright.compiler.frontend.operators.assertions import FUNCTIONS, value_at

Place = tuple[int, int]  # The position of an input, and an axis. An integer counts as a shape with one axis.
Shapes = Sequence[tuple[int, ...]]


def shape_of(value: Any) -> tuple[Any, ...]:
    return tuple(value.shape) if isinstance(value, torch.Tensor) else (value,)


@contextmanager
def guarding_small_sizes() -> Iterator[None]:
    """Otherwise tracing takes every free size to be 2 or more, and answers `if size == 1` without a guard."""
    with symbolic_config.patch(backed_size_oblivious=True), _GuardedSqueeze():  # type: ignore[attr-defined]
        yield


class _GuardedSqueeze(TorchFunctionMode):
    """`squeeze` is a branch on a size too, and PyTorch records no guard for it."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if func in (torch.squeeze, torch.Tensor.squeeze, torch.Tensor.squeeze_):
            given = dict(zip(("input", "dim"), args, strict=False)) | dict(kwargs or {})
            shape, axes = given["input"].shape, given.get("dim")
            is_one_axis = isinstance(axes, int) and len(args) <= 2 and func is not torch.Tensor.squeeze_
            for size in [shape[axes]] if is_one_axis and shape else result.shape:
                if has_guarding_hint(size):
                    bool(size == 1)
        return result


class _NoFormulaError(Exception):
    """A condition uses a function that a model cannot hold."""


class Assumptions:
    """They come from each `if` on a size, in the module or in a decomposition. Take them after `translate`.

    `conditions` are formulas over the inputs' shapes. `followers` has the formula of each size that others determine.
    """

    def __init__(self, program: torch.export.ExportedProgram, samples: Shapes, free: Collection[Place]) -> None:
        values = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
        shapes = [shape_of(values[name]) for name in program.graph_signature.user_inputs]
        traced = {(at, axis): shapes[at][axis] for at, axis in free}
        symbolic = {place: size.node for place, size in traced.items() if isinstance(size, torch.SymInt)}
        self._places = {node.expr: place for place, node in reversed(symbolic.items()) if node.expr.is_Symbol}
        self.followers: dict[Place, Any] = {}
        for place, node in symbolic.items():
            if node.expr.free_symbols and place not in self._places.values():
                with suppress(_NoFormulaError):
                    self.followers[place] = self._formula(node.expr)
        self.conditions = [
            ["Equality", ["Size", at, axis], self.followers.get((at, axis), samples[at][axis])]
            for at, axis in free
            if (at, axis) not in self._places.values()
        ]
        facts = _facts(next(iter(symbolic.values())).shape_env, self._places) if symbolic else ()
        for fact in dict.fromkeys(facts):
            self.conditions += self._formulas(fact, samples)

    def admit(self, shapes: Shapes) -> bool:
        return all(value_at(condition, shapes) for condition in self.conditions)

    def _formulas(self, fact: Any, samples: Shapes) -> list[Any]:
        """A fact that cannot be written down is known to hold at the samples' sizes."""
        try:
            return [self._formula(fact)]
        except _NoFormulaError:
            places = sorted(self._places[symbol] for symbol in fact.free_symbols)
            return [["Equality", ["Size", at, axis], samples[at][axis]] for at, axis in places]

    def _formula(self, term: Any) -> Any:
        if term in self._places:
            return ["Size", *self._places[term]]
        if term.is_Integer or term.is_Float:
            return int(term) if term.is_Integer else float(term)
        if term.is_Pow and term.exp.is_Integer and term.exp > 0:
            return ["Mul", *[self._formula(term.base)] * int(term.exp)]
        if type(term).__name__ not in FUNCTIONS:
            raise _NoFormulaError
        return [type(term).__name__, *map(self._formula, term.args)]


def _facts(environment: Any, symbols: Mapping[Any, Place]) -> Iterator[Any]:
    """Those about these symbols alone. Others are about sizes that depend on data, on which nothing can branch."""
    for symbol in symbols:
        bounds = environment.var_to_range[symbol]
        if bounds.lower > 0:
            yield sympy.Ge(symbol, bounds.lower, evaluate=False)
        if bounds.upper.is_Integer:
            yield sympy.Le(symbol, bounds.upper, evaluate=False)
    deferred = [each for group in environment.deferred_runtime_asserts.values() for each in group]
    for guard in (*environment.guards, *deferred):
        fact = environment.replace(guard.expr)
        if fact.free_symbols and fact.free_symbols <= symbols.keys():
            yield fact
