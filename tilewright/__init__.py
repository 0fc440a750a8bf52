"""Tilewright compiles ONNX models to tuned CPU code.

tilewright.tune("model.onnx", budget="2m")
model = tilewright.compile("model.onnx")
outputs = model.run({"x": x})
"""

import importlib
from typing import TYPE_CHECKING

from tilewright.base.errors import TilewrightError
from tilewright.base.system import require_supported_system

__all__ = [
    "Cluster",
    "Generator",
    "InferenceSession",
    "Model",
    "TilewrightError",
    "TuningLog",
    "compile",
    "export",
    "load",
    "notation",
    "tune",
    "tune_targets",
]

if TYPE_CHECKING:
    from tilewright import notation
    from tilewright.api import Model, compile, tune, tune_targets
    from tilewright.compiler.runtime.exported import load
    from tilewright.interop.exporting import export
    from tilewright.interop.generation.generator import Generator
    from tilewright.session import InferenceSession
    from tilewright.tuner.cluster.settings import Cluster
    from tilewright.tuning_log import TuningLog
else:
    _MODULES = ("notation", "onnx_backend", "session")
    _HOMES = {
        "Cluster": "tuner.cluster.settings",
        "Generator": "interop.generation.generator",
        "InferenceSession": "session",
        "TuningLog": "tuning_log",
        "export": "interop.exporting",
        "load": "compiler.runtime.exported",
    }

    def __getattr__(name):
        """Every subpackage's import passes through here, so the compiler loads only when it is asked for."""
        if name not in (*__all__, *_MODULES):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        require_supported_system()
        if name in _MODULES:
            return importlib.import_module(f"tilewright.{name}")
        return getattr(importlib.import_module(f"tilewright.{_HOMES.get(name, 'api')}"), name)

    def __dir__():
        return sorted({*globals(), *__all__, *_MODULES})
