"""Writes a model as an object file that needs neither Python nor LLVM."""
