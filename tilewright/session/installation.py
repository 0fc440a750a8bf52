"""Gives Tilewright's sessions to whoever imports `onnxruntime`."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from tilewright.base.errors import InputError
from tilewright.compiler.numerics import Numerics
from tilewright.session import inference

INTERFACE_VERSION = "1.32.0"  # Of the ONNX Runtime whose interface this is. Libraries decide by it what to call.

_PACKAGE = "tilewright.session"
_CAPI = (".capi.onnxruntime_inference_collection", ".capi.onnxruntime_pybind11_state", ".capi._pybind_state")
_REPLACED = frozenset(
    {
        "InferenceSession",
        "IOBinding",
        "OrtValue",
        "RunOptions",
        "SessionOptions",
        "get_available_providers",
        "get_device",
    }
)


def install(*, max_error: float | None = None, **keywords: Any) -> None:
    """From now on, code that imports `onnxruntime` gets Tilewright's sessions, whether or not that is installed.

    Args:
        max_error: The bound for every session that states none, as in `tilewright.compile`.
        keywords: Other defaults for sessions, from among those of `compile`: `db`, `threads`, `records` and so on.
    """
    import importlib.util  # noqa: PLC0415 - a start without `install` should not wait for it

    for name in sorted(keywords.keys() - (inference.KEYWORDS - {"shapes", "inputs", "schedule"})):
        raise InputError(f"`install` has no keyword {name!r}", "those of `compile` that suit every model")
    Numerics(keywords.get("precision", "f32"), max_error)
    inference.DEFAULTS.clear()
    inference.DEFAULTS.update(keywords, max_error=max_error)
    found = importlib.util.find_spec("onnxruntime")
    if found is None or found.name == _PACKAGE:
        _stand_in()
    else:
        _take_over(os.path.dirname(found.origin or "") + os.sep)


def _take_over(home: str) -> None:
    """ONNX Runtime's own tools, in the folder `home`, keep its sessions: they optimize and calibrate through them."""

    class SharedModule(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            theirs = super().__getattribute__(name)
            is_replaced = name in _REPLACED and not sys._getframe(1).f_code.co_filename.startswith(home)
            return getattr(sys.modules[_PACKAGE], name) if is_replaced else theirs

    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    for name in ("", _CAPI[0]):
        importlib.import_module(f"onnxruntime{name}").__class__ = SharedModule


def _stand_in() -> None:
    """Libraries also ask the packages' metadata whether ONNX Runtime is there."""
    from importlib import metadata  # noqa: PLC0415 - it is slow to import

    class StandIn(metadata.Distribution):
        def read_text(self, filename: str) -> str | None:
            return f"Name: onnxruntime\nVersion: {INTERFACE_VERSION}\n" if filename == "METADATA" else None

        def locate_file(self, path: Any) -> Any:
            return path

    class StandInFinder(metadata.DistributionFinder):
        def find_spec(self, *_: Any) -> None:
            """Its modules are imported already."""

        def find_distributions(self, context: Any = None) -> Iterator[metadata.Distribution]:
            if getattr(context, "name", None) == "onnxruntime":
                yield StandIn()

    for name in ("", ".capi", *_CAPI, ".transformers", ".transformers.io_binding_helper"):
        sys.modules[f"onnxruntime{name}"] = importlib.import_module(_PACKAGE + name)
    if not any(metadata.distributions(name="onnxruntime")):
        sys.meta_path.append(StandInFinder())
