"""`torch.compile(module, backend="tilewright")`. PyTorch finds `backend` through the package's entry point."""

from tilewright.interop.torch_backend.entry import backend

__all__ = ["backend"]
