"""From whatever users pass as a model to what the front end loads."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, cast

from tilewright.base.errors import InputError
from tilewright.compiler.frontend.load import ModelSource

if TYPE_CHECKING:
    import torch

    from tilewright.notation import Kernel

Source: TypeAlias = "ModelSource | Kernel | torch.nn.Module"


def resolve(model: Source, inputs: Any = None, shapes: Any = None) -> tuple[ModelSource, Any]:
    """The model as ONNX, and its sample inputs by name. `shapes` says which sizes of a PyTorch module stay free."""
    if isinstance(model, str | os.PathLike):
        return locate(model), inputs
    if _is_instance(model, "tilewright.notation.kernels", "Kernel"):
        return cast("Kernel", model).to_onnx(), inputs
    if _is_instance(model, "torch.nn", "Module"):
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
    if not is_remote(text):
        return Path(text)
    from tilewright.interop import hub  # noqa: PLC0415 - a local file does without

    return hub.download(text)


def is_decoder_folder(name: object) -> TypeGuard[str | os.PathLike[str]]:
    """On this machine, or on the Hub where a name is no ONNX file."""
    if not isinstance(name, str | os.PathLike):
        return False
    if is_remote(name):
        return not os.fsdecode(name).lower().endswith(".onnx")
    return any(Path(name, file).is_file() for file in ("genai_config.json", "config.json"))


def is_remote(name: object) -> bool:
    return isinstance(name, str | os.PathLike) and os.fsdecode(name).startswith("hf:/")


def _is_instance(model: object, module: str, name: str) -> bool:
    """Whoever holds one has imported its module, and nobody else should wait for that."""
    return isinstance(model, getattr(sys.modules.get(module), name, ()))
