"""Tilewright compiles ONNX models to tuned CPU code.

tilewright.tune("model.onnx", budget="2m")
model = tilewright.compile("model.onnx")
outputs = model.run({"x": x})
"""

import importlib
from typing import TYPE_CHECKING

from tilewright.errors import TilewrightError

__all__ = ["Model", "TilewrightError", "TuningLog", "compile", "tune"]

if TYPE_CHECKING:
    from tilewright.api import Model, compile, tune
    from tilewright.tuning_log import TuningLog
else:

    def __getattr__(name):
        """Every subpackage's import passes through here, so the compiler loads only when it is asked for."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(
            importlib.import_module("tilewright.tuning_log" if name == "TuningLog" else "tilewright.api"), name
        )

    def __dir__():
        return sorted({*globals(), *__all__})
