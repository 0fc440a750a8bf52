"""Errors that `except` clauses written for ONNX Runtime catch. Each is a `TilewrightError` too."""

from __future__ import annotations

import functools
import re
import sys
from typing import Any

from tilewright.base.errors import ModelError, TilewrightError

__all__ = [
    "EPFail",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "NoSuchFile",
    "NotImplemented",
    "RuntimeException",
]

# ruff: noqa: N818 - the names are ONNX Runtime's


class Fail(TilewrightError):
    pass


class InvalidArgument(TilewrightError):
    pass


class InvalidGraph(TilewrightError):
    pass


class InvalidProtobuf(TilewrightError):
    pass


class NoSuchFile(TilewrightError):
    pass


class NotImplemented(TilewrightError):
    pass


class RuntimeException(TilewrightError):
    pass


class TerminatedError(TilewrightError):
    """A run was stopped through its options."""


class EPFail(TilewrightError):
    """Never raised: there is one provider."""


_Kinds = tuple[type, ...]

# By how a message starts. Where ONNX Runtime's choice varies from operator to operator, an error is of all its kinds.
_KINDS: dict[str, _Kinds] = {
    "cannot read the model": (NoSuchFile,),
    ".* (is empty|is not an ONNX model)": (InvalidProtobuf, Fail),
    "the inputs? .* (is|are) missing": (InvalidArgument, ValueError),
    "node ": (Fail, InvalidArgument, InvalidGraph, RuntimeException),
    "Exiting due to terminate": (Fail,),
}


def translated(error: TilewrightError) -> Exception:
    """The same error, which is also of the kinds that ONNX Runtime raises for its cause."""
    usual = (Fail, InvalidGraph, NotImplemented) if isinstance(error, ModelError) else (InvalidArgument,)
    kinds = next((kinds for start, kinds in _KINDS.items() if re.match(start, error.message)), usual)
    return _of_kinds((*kinds, type(error)), error.message, error.remedy).with_traceback(error.__traceback__)


def _of_kinds(kinds: _Kinds, message: str, remedy: str) -> Exception:
    """Only a program that has imported ONNX Runtime can name its classes."""
    theirs = sys.modules.get("onnxruntime.capi.onnxruntime_pybind11_state")
    return _union(kinds, tuple(getattr(theirs, kind.__name__, kind) for kind in kinds))(message, remedy)


@functools.cache
def _union(ours: _Kinds, theirs: _Kinds) -> type[Exception]:
    def pickled(error: TilewrightError) -> Any:
        return _of_kinds, (ours, error.message, error.remedy)

    bases = sorted(dict.fromkeys(ours + theirs), key=lambda kind: not issubclass(kind, TilewrightError))
    return type(ours[0].__name__, tuple(bases), {"__reduce__": pickled, "__module__": __name__})
