"""A compiled decoder with its cache."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright import api
from tilewright.compiler.frontend.derived import DerivedModel
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ports import Declaration, Port
from tilewright.interop.generation.folder import Folder

if TYPE_CHECKING:
    from tilewright.compiler.frontend.model import Body

MOST_TOKENS = 384  # In one call. More reuse the weights no better, and their intermediate results take memory.
ROOM_UNIT = 256  # Rows of the caches. They grow by a quarter at least.


class Decoder:
    """`held` has the tokens that the caches hold. `options` are those of `compile`."""

    def __init__(self, folder: Folder, **options: Any) -> None:
        self.folder, self.held = folder, list[int]()
        self.model = api.compile(step_model(folder), **options)
        self._types = {port.name: port.dtype.numpy for port in self.model.model.inputs}
        self._mask = np.zeros((1, 0), self._types[folder.names.mask])
        self._pasts = {
            cache.past.name: np.zeros((1, cache.heads, 0, cache.features), cache.past.dtype.numpy)
            for cache in folder.caches
        }
        self._presents: dict[str, Array] = {}

    def logits(self, tokens: list[int]) -> Array:
        """For what follows them. Only those after the start that they share with the last call's are run."""
        is_long = len(tokens) > self.folder.short_context
        is_alike = is_long == (len(self.held) > self.folder.short_context)
        shared = min(_common_length(tokens, self.held), len(tokens) - 1) if is_alike else 0
        if is_long and shared <= self.folder.short_context:
            shared = 0
        del self.held[shared:]
        self._make_room(len(tokens))
        least = self.folder.short_context + 1 if is_long and not shared else 0
        logits = self._advance(tokens[shared : shared + max(MOST_TOKENS, least)])
        while len(self.held) < len(tokens):
            logits = self._advance(tokens[len(self.held) :][:MOST_TOKENS])
        return logits

    def first_inputs(self, tokens: Sequence[int]) -> dict[str, Array]:
        """What the step takes to run these tokens at the start of a text. The caches are forgotten."""
        self.held.clear()
        self._make_room(len(tokens))
        mask = np.asarray(np.arange(self._mask.size) < len(tokens), self._mask.dtype)[None]
        for past in self._pasts.values():
            past[...] = 0
        return {**self._inputs(tokens), self.folder.names.mask: mask, **self._pasts}

    def _inputs(self, tokens: Sequence[int]) -> dict[str, Array]:
        held, names = len(self.held), self.folder.names
        given = {names.tokens: [tokens], names.positions: [range(held, held + len(tokens))], names.has_past: [held > 0]}
        return {name: np.array(value, self._types[name]) for name, value in given.items() if name in self._types}

    def _advance(self, tokens: list[int]) -> Array:
        total, names = len(self.held) + len(tokens), self.folder.names
        self._mask[0, :total], self._mask[0, total:] = 1, 0
        outputs = self.model.run({**self._inputs(tokens), names.mask: self._mask, **self._pasts}, out=self._presents)
        self.held += tokens
        return np.asarray(outputs[names.logits], np.float32).reshape(-1)

    def _make_room(self, count: int) -> None:
        room, held = self._mask.shape[1], len(self.held)
        if count <= room:
            return
        room = min(-(-max(count + 1, room + room // 4) // ROOM_UNIT) * ROOM_UNIT, self.folder.context)
        for cache in self.folder.caches:  # One by one, so that no two whole caches exist at once.
            old = self._pasts[cache.past.name]
            new = np.zeros((1, cache.heads, room, cache.features), old.dtype)
            new[:, :, :held] = old[:, :, :held]
            self._pasts[cache.past.name] = self._presents[cache.present] = new
        self._mask = np.zeros((1, room), self._mask.dtype)


def _common_length(tokens: list[int], held: list[int]) -> int:
    if tokens[: len(held)] == held:
        return len(held)
    return next((n for n, (a, b) in enumerate(zip(tokens, held, strict=False)) if a != b), len(tokens))


def step_model(folder: Folder) -> DerivedModel:
    names = folder.names
    shapes: dict[str, tuple[int | str, ...]] = {names.tokens: (1, "tokens"), names.positions: (1, "tokens")}
    shapes |= {names.mask: (1, "room"), names.has_past: (1,)}
    shapes |= {cache.past.name: (1, cache.heads, "room", cache.features) for cache in folder.caches}
    ports = {names.mask: Port(names.mask, DType.I64, None)} | {port.name: port for port in folder.model.inputs}
    inputs = [replace(port, shape=shapes.get(name, port.shape)) for name, port in ports.items()]
    outputs = [Declaration(name, None, None) for name in (names.logits, *(cache.present for cache in folder.caches))]
    purpose = f"a step of generation, with {names} and a mask that may be padded: {folder.may_be_padded}"
    return DerivedModel(folder.model, purpose, inputs, outputs, functools.partial(_stepping, folder))


def _stepping(folder: Folder, body: Body) -> Body:
    from tilewright.interop.generation.step import stepping  # noqa: PLC0415 - a warm start does without the compiler

    return stepping(folder, body)
