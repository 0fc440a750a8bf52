"""Loads a session's model as its options say, and describes its inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tilewright.compiler.frontend.load import ModelSource, OnnxModel, load
from tilewright.compiler.frontend.metadata import Description, Metadata, ValueInfo, description_of
from tilewright.compiler.runtime.inputs import require_known
from tilewright.session.options import SessionOptions

if TYPE_CHECKING:
    from tilewright.compiler.runtime.exported.manifest import Manifest, TensorSpec

_FOLDER_KEY = "session.model_external_initializers_file_folder_path"


def load_with(source: ModelSource, options: SessionOptions) -> OnnxModel:
    """Initializers are copied, since weights are read when they are needed."""
    initializers = {
        name: np.array(v.numpy() if hasattr(v, "numpy") else v) for name, v in options._initializers.items()
    }
    folder = options._entries.get(_FOLDER_KEY)
    model = load(source, initializers=initializers, folder=Path(folder) if folder else None)
    require_known(options._external, model.initializers, "initializer")
    denoted = _denoted_sizes(model, options._denoted_sizes) if options._denoted_sizes else {}

    def size(name: str, axis: int, extent: int | str | None) -> int | str | None:
        named = options._named_sizes.get(extent, extent) if isinstance(extent, str) else extent
        return extent if isinstance(extent, int) else denoted.get((name, axis), named)

    model.inputs = tuple(
        replace(port, shape=port.shape and tuple(size(port.name, *each) for each in enumerate(port.shape)))
        for port in model.inputs
    )
    return model


def _denoted_sizes(model: OnnxModel, sizes: Mapping[str, int]) -> dict[tuple[str, int], int]:
    """By input and axis."""
    return {
        (info.name, axis): sizes[dimension.denotation.lower()]
        for info in model.outline().graph.input
        for axis, dimension in enumerate(info.type.tensor_type.shape.dim)
        if dimension.denotation.lower() in sizes
    }


def describe_model(model: OnnxModel) -> Description:
    """With the sizes that `load_with` has fixed."""
    stated = description_of(model)
    inputs = dict(stated.inputs)
    fixed: dict[int | str | None, int | str | None] = {}
    for port in model.inputs:
        if port.kind == "tensor" and port.shape is not None:
            inputs[port.name] = replace(inputs[port.name], shape=list(port.shape))
            fixed |= {a: b for a, b in zip(stated.inputs[port.name].shape, port.shape, strict=True) if a is not None}
    outputs = {name: replace(v, shape=[fixed.get(e, e) for e in v.shape]) for name, v in stated.outputs.items()}
    return Description(inputs, outputs, stated.metadata)


def describe_export(manifest: Manifest) -> Description:
    def described(specs: tuple[TensorSpec, ...]) -> dict[str, ValueInfo]:
        spelling = {"float32": "float", "float64": "double"}
        return {s.name: ValueInfo(s.name, f"tensor({spelling.get(s.type, s.type)})", list(s.shape)) for s in specs}

    metadata = Metadata("tilewright", manifest.name, "", manifest.provenance, "", 0, {})
    return Description(described(manifest.inputs), described(manifest.outputs), metadata)
