"""A loop program as LLVM IR.

The text is final: explicit vectors and phi nodes, for code generation alone. No LLVM pass has to rediscover anything.
"""

from tilewright.compiler.backend.emit.statements import emit

# Tuning records carry this number. Raise it when the same schedule starts to give code of another speed.
CODEGEN_VERSION = 1

__all__ = ["CODEGEN_VERSION", "emit"]
