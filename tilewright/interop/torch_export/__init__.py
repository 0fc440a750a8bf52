"""From PyTorch to ONNX, by PyTorch's own exporter."""

from tilewright.interop.torch_export.module import to_onnx

__all__ = ["to_onnx"]
