"""Tilewright behind ONNX Runtime's interface, so that code written for it changes one import.

import tilewright.session as ort

outputs = ort.InferenceSession("model.onnx", providers=["CPUExecutionProvider"]).run(None, {"x": x})

For a library that imports ONNX Runtime itself, call `install()` first.
"""

from tilewright.compiler.frontend.metadata import Metadata as ModelMetadata
from tilewright.compiler.frontend.metadata import ValueInfo as NodeArg
from tilewright.session import capi
from tilewright.session.binding import IOBinding, OrtValue
from tilewright.session.errors import TerminatedError
from tilewright.session.inference import InferenceSession
from tilewright.session.installation import INTERFACE_VERSION, install
from tilewright.session.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_all_providers,
    get_available_providers,
    get_device,
)

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "TerminatedError",
    "capi",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "install",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]
__version__ = INTERFACE_VERSION


def disable_telemetry_events() -> None:
    """Tilewright sends none."""


def set_default_logger_severity(level: int) -> None:
    """Tilewright logs through `logging`."""


set_default_logger_verbosity = set_default_logger_severity
