"""A loop program as LLVM IR.

The text is final: explicit vectors and phi nodes, for code generation alone. No LLVM pass has to rediscover anything.
"""

from tilewright.compiler.backend.emit.statements import emit

__all__ = ["emit"]
