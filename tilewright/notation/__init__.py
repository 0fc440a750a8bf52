"""Kernels of your own, in index notation.

@kernel(a="float32[m, k]", b="float32[k, n]")
def tropical(a, b):
    (m, k), n = a.shape, b.shape[1]
    return compute((m, n), lambda i, j: reduce("min", k, lambda r: a[i, r] + b[r, j]))
"""

from tilewright.notation.kernels import Kernel, kernel
from tilewright.notation.values import Value, compute, einsum, reduce, where

__all__ = ["Kernel", "Value", "compute", "einsum", "kernel", "reduce", "where"]
