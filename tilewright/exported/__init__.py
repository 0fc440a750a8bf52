"""What an export consists of, and how Python runs one."""

from tilewright.exported.model import ExportedModel, load

__all__ = ["ExportedModel", "load"]
