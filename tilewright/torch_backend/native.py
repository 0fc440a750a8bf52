"""Runs a graph's arithmetic: finds the model that was compiled for a call's weights, or compiles one.

Dynamo passes the weights on every call, and may use one graph for all modules of a class. Packed weights are much
faster than those that arrive as inputs, so each set of them is compiled into a model of its own.
"""

from __future__ import annotations

import threading
import weakref
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from tilewright.api import Model
from tilewright.compiler.errors import ModelError
from tilewright.torch_backend.options import Options
from tilewright.torch_backend.split import Arithmetic
from tilewright.torch_backend.translation import Translation
from tilewright.torch_backend.weights import Watch

# A weight becomes an input once it has outdated this many models in a row, each of them within a few calls.
_MOST_STRIKES = 3
_FEW_CALLS = 4


@dataclass
class _Bound:
    """A model with the values of some weights in it."""

    translation: Translation
    model: Model
    fed: list[tuple[int, str]]  # The position and the name of each input that a run is given.
    watch: Watch
    references: list[weakref.ref[Tensor]]
    calls: int = 0


class Native:
    def __init__(self, arithmetic: Arithmetic, options: Options) -> None:
        self._arithmetic, self._options = arithmetic, options
        self._is_symbolic = True  # Until the exporter fails to keep the sizes free.
        self._constant = list(range(len(arithmetic.weights)))
        self._translations: dict[Hashable, Translation] = {}
        self._bound: dict[Hashable, _Bound] = {}
        self._strikes: Counter[int] = Counter()
        self._tuned: set[Translation] = set()
        self._lock = threading.RLock()

    def __call__(self, operands: list[Any], weights: list[Tensor]) -> list[Tensor]:
        inputs = operands + weights
        bound = self._find(operands, weights) or self._compile(operands, weights)
        bound.calls += 1
        translation = bound.translation
        return translation.tensors(bound.model.run({name: translation.array(at, inputs[at]) for at, name in bound.fed}))

    def _find(self, operands: Sequence[Any], weights: Sequence[Tensor]) -> _Bound | None:
        constant = self._constant
        tensors = [weights[at] for at in constant]
        key = self._key(operands, tensors)
        bound = self._bound.get(key)
        if bound is not None and (changed := bound.watch.changed(tensors)):
            self._drop(key, [constant[at] for at in changed])
            return None
        return bound

    def _key(self, operands: Sequence[Any], tensors: Sequence[Tensor]) -> Hashable:
        return self._sizes(operands), tuple(map(id, tensors))

    def _sizes(self, operands: Sequence[Any]) -> Hashable:
        return () if self._is_symbolic else tuple(getattr(operand, "shape", operand) for operand in operands)

    def _drop(self, key: Hashable, changed: Iterable[int]) -> None:
        if (bound := self._bound.pop(key, None)) is not None:
            self._strikes = Counter({at: self._strikes[at] + 1 for at in changed if bound.calls <= _FEW_CALLS})

    def _compile(self, operands: list[Any], weights: list[Tensor]) -> _Bound:
        with self._lock:
            if (found := self._find(operands, weights)) is not None:
                return found
            self._constant = [at for at in self._constant if self._strikes[at] < _MOST_STRIKES]
            inputs, tensors = operands + weights, [weights[at] for at in self._constant]
            translation = self._translate(operands, inputs)
            constants = {len(operands) + at: weights[at] for at in self._constant}
            fed = [(at, name) for at, name in translation.names.items() if at not in constants]
            key, watch, model = self._key(operands, tensors), Watch(tensors), translation.model_with(constants)
            if translation not in self._tuned:
                self._options.tune(model, {name: translation.array(at, inputs[at]) for at, name in fed})
                self._tuned.add(translation)
            # The death of a weight frees the packed copy, and with it the key, since its `id` may be used again.
            references = [weakref.ref(weights[at], lambda _, at=at: self._drop(key, [at])) for at in self._constant]
            bound = self._bound[key] = _Bound(translation, self._options.compile(model), fed, watch, references)
            return bound

    def _translate(self, operands: Sequence[Any], inputs: Sequence[Any]) -> Translation:
        if self._sizes(operands) not in self._translations:
            try:
                translation = Translation(self._arithmetic, inputs, self._is_symbolic)
            except ModelError:
                if not self._is_symbolic or not self._arithmetic.has_free_sizes:
                    raise
                translation, self._is_symbolic = Translation(self._arithmetic, inputs, is_symbolic=False), False
            self._translations[self._sizes(operands)] = translation
        return self._translations[self._sizes(operands)]
