"""From whatever users pass as a model to what the front end loads."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from tilewright.base.errors import InputError
from tilewright.compiler.frontend.load import ModelSource
from tilewright.interop import hub
from tilewright.interop.hub import is_remote
from tilewright.notation import Kernel

if TYPE_CHECKING:
    import torch

__all__ = ["Source", "is_remote", "locate", "resolve"]

Source: TypeAlias = "ModelSource | Kernel | torch.nn.Module"


def resolve(model: Source, inputs: Any = None, shapes: Any = None) -> tuple[ModelSource, Any]:
    """The model as ONNX, and its sample inputs by name. `shapes` says which sizes of a PyTorch module stay free."""
    if isinstance(model, str | os.PathLike):
        return locate(model), inputs
    if isinstance(model, Kernel):
        return model.to_onnx(), inputs
    if _is_torch_module(model):
        from tilewright.interop.torch_export import to_onnx  # noqa: PLC0415 - it imports PyTorch

        return to_onnx(cast("torch.nn.Module", model), inputs, shapes)
    return cast(ModelSource, model), inputs


def locate(name: str | os.PathLike[str]) -> Path:
    """A model's file on this machine. One on the Hub is downloaded, unless it is cached."""
    text = os.fsdecode(name)
    if text.startswith(("http:/", "https:/")):
        raise InputError(
            "a model cannot be given by its web address", "download it, or hf://OWNER/REPOSITORY/FILE.onnx"
        )
    return hub.download(text) if is_remote(text) else Path(text)


def _is_torch_module(model: object) -> bool:
    """Whoever holds one has imported PyTorch, and nobody else should wait for it."""
    layers = sys.modules.get("torch.nn")
    return layers is not None and isinstance(model, layers.Module)
