"""The CPUs that code is generated for."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class InstructionSet:
    """A CPU has this set if it has all `required` features. Those in `optional` are used where it has them too."""

    architecture: str
    required: frozenset[str]
    optional: frozenset[str] = frozenset()


_SSE = frozenset({"sse4.2"})
_AVX2 = _SSE | {"avx2", "fma", "f16c"}
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}

# Widest first.
INSTRUCTION_SETS = {
    "avx512": InstructionSet("x86_64", _AVX512, frozenset({"avx512vnni", "avx512bf16"})),
    "avx2": InstructionSet("x86_64", _AVX2, frozenset({"avxvnni"})),
    "sse": InstructionSet("x86_64", _SSE),
    "neon": InstructionSet("aarch64", frozenset({"neon"}), frozenset({"dotprod"})),
}

PRECISIONS = ("f32", "bf16")


@dataclass(frozen=True)
class Target:
    """What code generation and tuning depend on. L3 is no part of it, since its size varies with the instance's."""

    architecture: str  # "x86_64" or "aarch64"
    features: frozenset[str]  # As LLVM spells them: only those that generated code may use.
    vendor: str
    l1_bytes: int
    l2_bytes: int
    precision: str = "f32"  # Or "bf16", which lets products with constant weights round their factors.

    @property
    def name(self) -> str:
        """The widest instruction set that it has."""
        return next(name for name, known in INSTRUCTION_SETS.items() if known.required <= self.features)

    @cached_property
    def key(self) -> str:
        """Equal for equal targets, in every process."""
        return f"{self.name}-{hashlib.sha256(self.to_json().encode()).hexdigest()[:12]}"

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx2" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 32 if "avx512f" in self.features or self.architecture == "aarch64" else 16

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or self.architecture == "aarch64"

    def to_json(self) -> str:
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return json.dumps(fields | {"features": sorted(self.features)}, sort_keys=True)

    @staticmethod
    def from_json(text: str) -> Target:
        fields = json.loads(text)
        return Target(**fields | {"features": frozenset(fields["features"])})

    def __str__(self) -> str:
        name = "+".join([self.name, *sorted(self.features - INSTRUCTION_SETS[self.name].required)])
        cpu = f"{name} ({self.vendor}, L1 {self.l1_bytes // 1024} KiB, L2 {self.l2_bytes // 1024} KiB)"
        return cpu if self.precision == "f32" else f"{cpu} in {self.precision}"
