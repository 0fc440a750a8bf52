"""What a model says of itself, in ONNX's own words. None of it matters to the compiler."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.compiler.compiling import compiling
from tilewright.compiler.frontend.load import OnnxModel
from tilewright.compiler.plain import Codec
from tilewright.compiler.runtime import cache


@dataclass(frozen=True)
class ValueInfo:
    """`type` is spelled like "tensor(float)". A free dimension is its name, or None if it has none."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class Metadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class Description:
    inputs: dict[str, ValueInfo]
    outputs: dict[str, ValueInfo]
    metadata: Metadata


_CODEC = Codec(Description, Metadata, ValueInfo)


def description_of(model: OnnxModel) -> Description:
    def work_out() -> bytes:
        with compiling():
            from tilewright.compiler.frontend.description import describe  # noqa: PLC0415 - it imports ONNX

            return _CODEC.encode(describe(model))

    stored = (
        cache.fetch(cache.digest("description", model.digest), work_out, cache.MODELS) if model.digest else work_out()
    )
    description: Description = _CODEC.decode(stored)
    return description
