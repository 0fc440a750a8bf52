"""The CPUs that code is generated for."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """What code generation and tuning depend on. L3 is no part of it, since its size varies with the instance's."""

    architecture: str  # "x86_64" or "aarch64"
    features: frozenset[str]  # As LLVM spells them: only those that generated code may use.
    vendor: str
    l1_bytes: int
    l2_bytes: int

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx2" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 32 if "avx512f" in self.features or self.architecture == "aarch64" else 16

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or self.architecture == "aarch64"
