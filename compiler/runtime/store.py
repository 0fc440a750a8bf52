"""Whole variants in the cache, so that a warm start neither parses, traces, compiles nor packs.

Variants that differ only in their guards are a *family*. Its index lists them with their first guards. A variant's
entry is plain data, and holds its small weights. Each large weight is an entry of its own, which all variants share.
"""

from __future__ import annotations

import functools
import json
import logging
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import xxhash

from tilewright.compiler.advice import Advice
from tilewright.compiler.config import Config
from tilewright.compiler.ir.dim import Least, Quotient, Sum, Symbol
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.guards import Guard
from tilewright.compiler.plain import Codec
from tilewright.compiler.runtime import cache, mapping
from tilewright.compiler.runtime.generality import GeneralVariant
from tilewright.compiler.runtime.image import Image, Linked
from tilewright.compiler.runtime.library import Binary
from tilewright.compiler.runtime.memory import HUGE_PAGE, Arena
from tilewright.compiler.runtime.outputs import Positions
from tilewright.compiler.runtime.script import Listing
from tilewright.compiler.runtime.signature import Form
from tilewright.compiler.runtime.variant import Entrance, Leg, Sizes, Variant, Wiring
from tilewright.compiler.runtime.weights import LARGE_BYTES, PackedWeights

if TYPE_CHECKING:
    from tilewright.compiler.build.regions import CompiledRegion

_MOST_IN_FAMILY = 256
_LEAST_MAPPED_BYTES = HUGE_PAGE  # Less is read in a moment.
_LEAST_DEFERRED_BYTES = 32 << 20
_RECORDS = "its records"

_LOG = logging.getLogger("tilewright")


class Resources(NamedTuple):
    """What one model is compiled for, and the memory that all its code shares."""

    config: Config
    weights: PackedWeights
    arenas: list[Arena]


class StoredVariant(NamedTuple):
    """A variant as plain, relocatable data."""

    wirings: tuple[Wiring, ...]
    images: tuple[Image, ...]
    positions: Positions
    small_weights: dict[str, bytes]
    hints: Sizes
    evidence: list[str]
    picks: bytes  # Encoded, since only an explanation reads them.


class _Listed(NamedTuple):
    """What a family's index says of a variant."""

    entrance: Entrance
    is_general: bool


# Gives the graphs and programs behind a stored variant, from its hints, its picks, and whether it is general.
Retrace = Callable[[Form, Advice, Sizes, bytes, bool], Sequence["CompiledRegion"]]

_CODEC = Codec(
    StoredVariant, _Listed, Entrance, Wiring, Image, Binary, Listing, Guard, DType, Symbol, Sum, Quotient, Least
)


class VariantCache:
    """The variants of the model with this name and this digest of its bytes. Use it while compiling is locked."""

    def __init__(self, name: str, digest: str | None, resources: Resources, retrace: Retrace) -> None:
        self._name, self._digest, self._resources, self._retrace = name, digest, resources, retrace
        self._linked: WeakValueDictionary[Image, Linked] = WeakValueDictionary()
        self._latest = xxhash.xxh3_128_hexdigest(f"the facts of the latest family of {digest}".encode())

    def find(self, form: Form, sizes: Sizes, advice: Advice, general: bool) -> Iterator[Variant]:
        """Those that accept these sizes: specialized ones, and then `general` ones, the newest first.

        A caller who takes none will compile: that is logged.
        """
        finish_writes()
        facts = self._facts(form, advice)
        index = _index(_family(facts)) if facts else {}
        reason = "no stored variant serves these sizes"
        newest_first = reversed(index.items())
        for key, (entrance, is_general) in sorted(newest_first, key=lambda item: item[1].is_general):
            if not entrance.accepts(sizes) or (is_general and not general):
                continue
            content = cache.MODELS.read(key)
            stored: StoredVariant | None = None if content is None else _CODEC.decode(content)
            if stored is not None and not advice.still_holds(stored.evidence):
                reason = f"the cache differs in {_RECORDS}"
            elif stored is None or (legs := self._legs(stored, form, advice, is_general)) is None:
                reason = "its stored variant is damaged, or has made room for another"
            else:
                kind = GeneralVariant if is_general else Variant
                yield kind(form, advice, entrance.twins, legs, stored.positions, stored.hints)
        _LOG.info("compiling %r: %s", self._name, reason if index else self._why_no_family(facts))

    def keep(self, variant: Variant, evidence: list[str], picks: bytes) -> None:
        """Many weights are written by a thread, so that the first answer does not wait for the disk."""
        self._linked.update({leg.linked.image: leg.linked for leg in variant.legs})
        facts = self._facts(variant.form, variant.advice)
        weights = {name: block.contents[name] for leg in variant.legs for name, block in leg.linked.blocks.items()}
        size = sum(content.size for content in weights.values())
        if not facts or size >= cache.MODELS.room or not cache.is_as_loaded():
            return
        large = {name: content.data for name, content in weights.items() if content.size >= LARGE_BYTES}
        small = {name: content.tobytes() for name, content in weights.items() if name not in large}
        wirings = tuple(leg.wiring for leg in variant.legs)
        images = tuple(leg.linked.image for leg in variant.legs)
        content = _CODEC.encode(
            StoredVariant(wirings, images, variant.positions, small, variant.hints, evidence, picks)
        )
        listed = _Listed(variant.entrance, isinstance(variant, GeneralVariant))
        write = functools.partial(self._write, facts, listed, content, large)
        finish_writes()
        if size >= _LEAST_DEFERRED_BYTES:
            with suppress(RuntimeError):  # There may be no more threads to be had.
                return _Writer(target=write, name="tilewright-cache", daemon=False).start()
        return write()

    def _write(
        self, facts: Mapping[str, str], listed: _Listed, content: bytes, large: Mapping[str, memoryview]
    ) -> None:
        """The index is written last. Of two processes that write it at once one may lose, and compiles again later."""
        key, family, shelf = xxhash.xxh3_128_hexdigest(content), _family(facts), cache.MODELS
        entries = {**large, key: memoryview(content)}
        if all(shelf.holds(name, entry) or shelf.write(name, entry) for name, entry in entries.items()):
            others = [(other, known) for other, known in _index(family).items() if other != key]
            shelf.write(family, _CODEC.encode(dict([*others, (key, listed)][-_MOST_IN_FAMILY:])))
            cache.CODE.put(self._latest, json.dumps(facts).encode())
        shelf.trim(key)

    def _facts(self, form: Form, advice: Advice) -> dict[str, str]:
        """A digest of each thing that the variants of a family share. Empty if one cannot be told from others."""
        config, identity = self._resources.config, advice.identity()
        if self._digest is None or identity is None:
            return {}
        facts = {
            "the model": self._digest,
            "the version of Tilewright or of a library": cache.fingerprint(),
            "the target": config.target.key,
            "the thread count": config.threads,
            "precision or max_error": config.numerics,
            "the sizes that are fixed": form,
            _RECORDS: (identity, sorted(advice.choices.items()), sorted((advice.shapes or {}).items())),
        }
        return {name: xxhash.xxh3_128_hexdigest(ascii(fact).encode()) for name, fact in facts.items()}

    def _why_no_family(self, facts: Mapping[str, str]) -> str:
        if not facts:
            return "it is never stored, being a ModelProto over 2 GB, or having records that cannot be read"
        if denial := cache.CODE.denial(self._latest) or cache.MODELS.denial(_family(facts)):
            return f"the cache cannot be used: {denial}"
        if (content := cache.CODE.read(self._latest)) is None:
            return "the cache holds no model with these bytes"
        latest = json.loads(content)
        changed = [name for name, fact in facts.items() if latest.get(name) != fact]
        return f"the cache differs in {' and '.join(changed)}" if changed else "it has made room for other models"

    def _legs(self, stored: StoredVariant, form: Form, advice: Advice, is_general: bool) -> tuple[Leg, ...] | None:
        sizes = {name: size for image in stored.images for name, size in image.weights}
        read = functools.partial(_load_weights, stored.small_weights)
        if (blocks := self._resources.weights.restore(sizes, read)) is None:
            return None
        retrace = functools.partial(self._retrace, form, advice, stored.hints, stored.picks, is_general)
        regions = functools.cache(retrace)
        legs = []
        for number, (wiring, image) in enumerate(zip(stored.wirings, stored.images, strict=True)):
            own = {name: blocks[name] for name, _ in image.weights}
            linked = self._linked[image] = self._linked.get(image) or Linked(image, own, self._resources.arenas)
            legs.append(Leg(wiring, functools.partial(_nth, regions, number), linked))
        return tuple(legs)


class _Writer(threading.Thread):
    pass


def finish_writes() -> None:
    for thread in threading.enumerate():
        if isinstance(thread, _Writer) and thread.is_alive():
            thread.join()


os.register_at_fork(before=finish_writes)  # Or a child would compile what its parent has not stored yet.


def _family(facts: Mapping[str, str]) -> str:
    return cache.digest(*facts.values())


def _index(family: str) -> dict[str, _Listed]:
    content = cache.MODELS.read(family)
    return {} if content is None else dict(_CODEC.decode(content))


def _load_weights(small: Mapping[str, bytes], places: Mapping[str, Array]) -> bool:
    def read(name: str, place: Array) -> bool:
        if name in small:
            place[:] = np.frombuffer(small[name], np.uint8)
        return name in small or cache.MODELS.read_into(name, place.data)

    def read_again(name: str, copy: Array) -> bool:
        if name in large:
            mapping.release(places[name])  # Or it would count twice.
        return read(name, copy)

    large = {name: place for name, place in places.items() if name not in small}
    if sum(place.size for place in large.values()) < _LEAST_MAPPED_BYTES:
        return all(map(read, places, places.values()))
    if not all(map(mapping.map_entry, large, large.values())):
        return False
    for name in places.keys() - large.keys():
        read(name, places[name])
    mapping.move_to_huge_pages(places, read_again)
    return True


def _nth(regions: Callable[[], Sequence[CompiledRegion]], number: int) -> CompiledRegion:
    return regions()[number]
