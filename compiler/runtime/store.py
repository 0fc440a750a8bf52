"""Whole variants in the cache, so that a warm start neither parses, traces, compiles nor packs.

Variants that differ only in their guards are a *family*. Its index lists them with their first guards. A variant's
entry is plain data, and holds its small weights. Each large weight is an entry of its own, which all variants share.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy as np
import xxhash

from tilewright.compiler.advice import Advice, Pick
from tilewright.compiler.build.regions import CompiledRegion, RegionCompiler
from tilewright.compiler.build.specialize import Specializer
from tilewright.compiler.frontend.load import ONNX_VERSION, OnnxModel
from tilewright.compiler.ir.dim import Least, Quotient, Sum, Symbol
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.guards import Guard
from tilewright.compiler.plain import Codec
from tilewright.compiler.runtime import cache, mapping
from tilewright.compiler.runtime.image import Image, Linked
from tilewright.compiler.runtime.outputs import Positions
from tilewright.compiler.runtime.script import Listing
from tilewright.compiler.runtime.signature import Form
from tilewright.compiler.runtime.variant import Entrance, Leg, Sizes, Variant, Wiring
from tilewright.compiler.runtime.weights import LARGE_BYTES
from tilewright.compiler.schedule.schedule import Schedule

_MOST_IN_FAMILY = 256
_LEAST_MAPPED_BYTES = 16 << 20  # Less is read in a moment.


@dataclass(frozen=True)
class StoredVariant:
    """A variant as plain, relocatable data."""

    wirings: tuple[Wiring, ...]
    images: tuple[Image, ...]
    positions: Positions
    small_weights: dict[str, bytes]
    hints: Sizes
    picks: bytes  # Encoded, since only an explanation reads them.


_CODEC = Codec(StoredVariant, Entrance, Wiring, Image, Listing, Guard, DType, Symbol, Sum, Quotient, Least)


class VariantCache:
    """The variants of one model, for one target and thread count. Use it while compiling is locked."""

    def __init__(self, model: OnnxModel, compiler: RegionCompiler) -> None:
        self._model, self._compiler, self._resources = model, compiler, compiler.resources
        self._linked: WeakValueDictionary[Image, Linked] = WeakValueDictionary()

    def find(self, form: Form, sizes: Sizes, advice: Advice) -> Iterator[Variant]:
        """Those that accept these sizes, the newest first."""
        for key, entrance in reversed(_index(self._family(form, advice)).items()):
            if entrance.accepts(sizes) and (content := cache.MODELS.read(key)) is not None:
                description: StoredVariant = _CODEC.decode(content)
                if (legs := self._legs(description, form, advice)) is not None:
                    yield Variant(form, advice, entrance.twins, legs, description.positions, description.hints)

    def keep(self, variant: Variant) -> None:
        """The index is written last. Of two processes that write it at once one may lose, and compiles again later."""
        self._linked.update({leg.linked.image: leg.linked for leg in variant.legs})
        family, shelf = self._family(variant.form, variant.advice), cache.MODELS
        weights = {name: block.contents[name] for leg in variant.legs for name, block in leg.linked.blocks.items()}
        size = sum(content.size for content in weights.values())
        if family is None or size >= shelf.room or not self._model.origin.is_unchanged():
            return
        large = {name: content.data for name, content in weights.items() if content.size >= LARGE_BYTES}
        small = {name: content.tobytes() for name, content in weights.items() if name not in large}
        content = _CODEC.encode(_describe(variant, small))
        key = xxhash.xxh3_128_hexdigest(content)
        entries = {**large, key: memoryview(content)}
        if all(shelf.holds(name, entry) or shelf.write(name, entry) for name, entry in entries.items()):
            others = [(other, entrance) for other, entrance in _index(family).items() if other != key]
            shelf.write(family, _CODEC.encode(dict([*others, (key, variant.entrance)][-_MOST_IN_FAMILY:])))
        shelf.trim(key)

    def _family(self, form: Form, advice: Advice) -> str | None:
        """None if the model or the advice cannot be told from others."""
        content, advised = self._model.origin.digest, advice.identity()
        if content is None or advised is None:
            return None
        setting = self._resources.target.key, self._resources.threads, self._resources.numerics
        advice_key = advised, sorted(advice.choices.items()), sorted((advice.shapes or {}).items())
        return cache.digest(cache.WHOLE_FINGERPRINT, ONNX_VERSION, content, ascii((setting, advice_key, form)))

    def _legs(self, description: StoredVariant, form: Form, advice: Advice) -> tuple[Leg, ...] | None:
        sizes = {name: size for image in description.images for name, size in image.weights}
        read = functools.partial(_load_weights, description.small_weights)
        if (blocks := self._resources.weights.restore(sizes, read)) is None:
            return None
        retrace = functools.partial(
            _retrace, self._model, self._compiler, form, advice, description.hints, description.picks
        )
        regions, legs = functools.cache(retrace), []
        for number, (wiring, image) in enumerate(zip(description.wirings, description.images, strict=True)):
            own = {name: blocks[name] for name, _ in image.weights}
            linked = self._linked[image] = self._linked.get(image) or Linked(image, own, self._resources.arenas)
            legs.append(Leg(wiring, functools.partial(_nth, regions, number), linked))
        return tuple(legs)


def _index(family: str | None) -> dict[str, Entrance]:
    content = None if family is None else cache.MODELS.read(family)
    return {} if content is None else dict(_CODEC.decode(content))


def _describe(variant: Variant, small_weights: dict[str, bytes]) -> StoredVariant:
    picks = {key: pick for region in variant.regions for key, pick in region.executable.picks.items()}
    plain = {key: (pick.schedule.to_json(), pick.status, pick.reason) for key, pick in picks.items()}
    wirings, images = zip(*[(leg.wiring, leg.linked.image) for leg in variant.legs], strict=True)
    return StoredVariant(wirings, images, variant.positions, small_weights, variant.hints, _CODEC.encode(plain))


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


def _retrace(
    model: OnnxModel, compiler: RegionCompiler, form: Form, advice: Advice, hints: Sizes, picks: bytes
) -> list[CompiledRegion]:
    """The graphs and programs behind a stored variant, under the picks that it was built with."""
    known = {key: Pick(Schedule.from_json(text), *rest) for key, (text, *rest) in _CODEC.decode(picks).items()}
    regions = Specializer(model, compiler, form, hints[: len(form.free)], advice).replay(hints).regions
    for region in regions:
        region.built_with.update(known)
    return regions


def _nth(regions: Callable[[], Sequence[CompiledRegion]], number: int) -> CompiledRegion:
    return regions()[number]
