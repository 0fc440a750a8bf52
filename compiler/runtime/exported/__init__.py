"""What an export consists of, and how Python runs one."""

from tilewright.compiler.runtime.exported.model import ExportedModel, load

__all__ = ["ExportedModel", "load"]
