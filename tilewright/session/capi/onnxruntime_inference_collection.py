"""Where ONNX Runtime keeps its sessions."""

from tilewright.session.binding import IOBinding, OrtValue
from tilewright.session.inference import InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtValue"]
