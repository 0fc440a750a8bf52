"""ONNX Runtime's second name for `onnxruntime_pybind11_state`."""

from tilewright.session.capi.onnxruntime_pybind11_state import *  # noqa: F403
