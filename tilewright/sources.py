"""From whatever users pass as a model to what the front end loads."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from tilewright import hub
from tilewright.compiler.frontend.load import ModelSource
from tilewright.hub import is_remote

if TYPE_CHECKING:
    import torch

__all__ = ["Source", "is_remote", "locate", "resolve"]

Source: TypeAlias = "ModelSource | torch.nn.Module"


def resolve(model: Source, inputs: Any = None) -> tuple[ModelSource, Any]:
    """The model as ONNX, and its sample inputs by name."""
    if isinstance(model, str | os.PathLike):
        return (locate(model) if is_remote(model) else model), inputs
    if _is_torch_module(model):
        from tilewright.torch_export import to_onnx  # noqa: PLC0415 - it imports PyTorch

        return to_onnx(cast("torch.nn.Module", model), inputs)
    return cast(ModelSource, model), inputs


def locate(name: str | os.PathLike[str]) -> Path:
    """A model's file on this machine. One on the Hub is downloaded, unless it is cached."""
    return hub.download(os.fsdecode(name)) if is_remote(name) else Path(name)


def _is_torch_module(model: object) -> bool:
    """Whoever holds one has imported PyTorch, and nobody else should wait for it."""
    layers = sys.modules.get("torch.nn")
    return layers is not None and isinstance(model, layers.Module)
