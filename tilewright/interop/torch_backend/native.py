"""Runs a graph's arithmetic: finds the model that was compiled for a call's weights, or compiles one.

Dynamo passes the weights on every call, and may use one graph for all modules of a class. Each set of those that are
constants is compiled into a model of its own. The others are inputs.
"""

from __future__ import annotations

import threading
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from tilewright.api import Model
from tilewright.base.errors import ModelError
from tilewright.compiler.frontend.load import ModelSource
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.runtime.variant import REMEMBERED_SIZES
from tilewright.interop.torch_backend.options import Options
from tilewright.interop.torch_backend.split import NativePart, value_of
from tilewright.interop.torch_backend.translation import Translation
from tilewright.interop.torch_backend.weights import Constants, Watch, worth_checking
from tilewright.interop.torch_export.assumptions import shape_of

CALIBRATING_CALLS = 32


@dataclass
class _Bound:
    """A model with the values of some weights in it. While it has a `source`, it gathers `samples` to tune that on."""

    model: Model
    fed: list[tuple[int, str]]  # The position and the name of each input that a run is given.
    watch: Watch
    source: ModelSource | None
    samples: dict[str, dict[str, Array]] = field(default_factory=dict)


class Native:
    def __init__(self, arithmetic: NativePart, options: Options) -> None:
        self._arithmetic, self._options = arithmetic, options
        self._has_free_sizes = has_free_symbols([value_of(node) for node in arithmetic.operands])
        self._constants = Constants(range(len(arithmetic.weights)) if options.freeze else worth_checking(arithmetic))
        self._translations: list[Translation] = []
        self._by_sizes: dict[Hashable, Translation] = {}
        self._bound: dict[Hashable, _Bound] = {}
        self._tuned: set[Translation] = set()
        self._lock = threading.RLock()

    def __call__(self, operands: list[Any], weights: list[Tensor]) -> list[Tensor]:
        inputs, sizes = operands + weights, tuple(map(shape_of, operands)) if self._has_free_sizes else ()
        translation = self._by_sizes.get(sizes) or self._translate(inputs, sizes)
        bound = self._find(translation, weights) or self._compile(translation, inputs, weights)
        arrays = {name: translation.array(at, inputs[at]) for at, name in bound.fed}
        if bound.source is not None:
            self._gather(bound, arrays)
        return translation.tensors(bound.model.run(arrays))

    def _gather(self, bound: _Bound, arrays: dict[str, Array]) -> None:
        from tilewright.tuner.samples import digest_if_telling  # noqa: PLC0415 - only tuning under a bound gathers

        with self._lock:
            if digest := digest_if_telling(list(arrays.values())):
                bound.samples[digest] = {name: array.copy() for name, array in arrays.items()}
            if bound.source is not None and len(bound.samples) >= CALIBRATING_CALLS:
                source, samples, bound.source, bound.samples = bound.source, bound.samples, None, {}
                self._options.tune(source, samples=list(samples.values()))
                bound.model = self._options.compile(source)

    def _translate(self, inputs: Sequence[Any], sizes: Hashable) -> Translation:
        with self._lock:
            found = next((each for each in self._translations if each.serves(inputs)), None)
            if found is None:
                if self._has_free_sizes:
                    with suppress(ModelError):  # The exporter translates some operators only at known sizes.
                        found = Translation(self._arithmetic, inputs, is_symbolic=True)
                found = found or Translation(self._arithmetic, inputs, is_symbolic=False)
                self._translations.append(found)
            if len(self._by_sizes) >= REMEMBERED_SIZES:
                self._by_sizes = {}
            self._by_sizes[sizes] = found
            return found

    def _find(self, translation: Translation, weights: Sequence[Tensor]) -> _Bound | None:
        tensors = [weights[at] for at in self._constants.positions]
        key = _key(translation, tensors)
        if (bound := self._bound.get(key)) is None or bound.watch.holds(tensors):
            return bound
        self._drop(key)
        return None

    def _drop(self, key: Hashable) -> None:
        if (bound := self._bound.pop(key, None)) is not None:
            self._constants.note_outdated(bound.watch)

    def _compile(self, translation: Translation, inputs: Sequence[Any], weights: Sequence[Tensor]) -> _Bound:
        with self._lock:
            if (found := self._find(translation, weights)) is not None:
                return found
            if self._constants.give_up_on_restless(weights, self._options.freeze):
                self._bound.clear()
            constants = {len(inputs) - len(weights) + at: weights[at] for at in self._constants.positions}
            tensors = list(constants.values())
            key = _key(translation, tensors)
            # The death of a weight frees its packed copy, and its `id` for another tensor to have.
            watch = Watch(tensors, self._options.freeze, partial(self._drop, key))
            model = translation.model_with(constants)
            fed = [(at, name) for at, name in translation.names.items() if at not in constants]
            source = model if self._options.needs_samples else None
            if source is None and translation not in self._tuned:
                self._options.tune(model, inputs={name: translation.array(at, inputs[at]) for at, name in fed})
                self._tuned.add(translation)
            bound = self._bound[key] = _Bound(self._options.compile(model), fed, watch, source)
            return bound


def _key(translation: Translation, tensors: Sequence[Tensor]) -> Hashable:
    return translation, *map(id, tensors)
