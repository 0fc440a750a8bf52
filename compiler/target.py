"""The CPUs that code is generated for."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

# Tuning records carry this number. Raise it when the same schedule starts to give code of another speed.
CODEGEN_VERSION = 2

SHUFFLED_STRIDE = 4  # Up to this stride, moving whole vectors and shuffling them beats a gather or a scatter.


@dataclass(frozen=True)
class Architecture:
    """What LLVM is told besides a target's features. `cpu` is a baseline, so that those alone decide the vectors."""

    triple: str
    cpu: str
    features: tuple[str, ...] = ()  # What every CPU with one of its instruction sets has.
    abi: str = ""
    pointer_bytes: int = 8
    has_system: bool = True  # With a C library, threads and shared libraries. Without, code can only be freestanding.


ARCHITECTURES = {
    # Unlike the named x86 CPUs, the baseline does not split 512-bit vectors in two.
    "x86_64": Architecture("x86_64-unknown-linux-gnu", "x86-64"),
    "aarch64": Architecture("aarch64-unknown-linux-gnu", "generic"),
    "riscv64": Architecture("riscv64-unknown-linux-gnu", "generic-rv64", ("m", "a", "f", "d", "c"), abi="lp64d"),
    "wasm32": Architecture(
        "wasm32-unknown-unknown",
        "mvp",
        ("sign-ext", "nontrapping-fptoint", "bulk-memory"),
        pointer_bytes=4,
        has_system=False,
    ),
}


@dataclass(frozen=True)
class InstructionSet:
    """A CPU has this set if it has all `required` features. Those in `optional` are used where it has them too."""

    architecture: str
    required: frozenset[str]
    optional: frozenset[str] = frozenset()
    vector_bytes: int = 16
    vector_registers: int = 16
    has_fma: bool = True
    temporaries: int = 0  # Registers that a step of a product takes beyond its operands.


_SSE = frozenset({"sse4.2"})
_AVX2 = _SSE | {"avx2", "fma", "f16c"}
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}

# Widest first.
INSTRUCTION_SETS = {
    "avx512": InstructionSet(
        "x86_64", _AVX512, frozenset({"avx512vnni", "avx512bf16"}), vector_bytes=64, vector_registers=32
    ),
    "avx2": InstructionSet("x86_64", _AVX2, frozenset({"avxvnni"}), vector_bytes=32),
    # Its instructions overwrite an operand, so each product starts from a copy.
    "sse": InstructionSet("x86_64", _SSE, has_fma=False, temporaries=3),
    # Here no operand of a product comes straight from memory.
    "neon": InstructionSet("aarch64", frozenset({"neon"}), frozenset({"dotprod"}), vector_registers=32, temporaries=2),
    # 128 bits are the least that the extension allows, so the code is right on every length. v0 is kept for masks.
    "rvv": InstructionSet("riscv64", frozenset({"v"}), vector_registers=31, temporaries=1),
    # An engine maps any number of values to its machine's registers, of which x86 has 16.
    "simd128": InstructionSet("wasm32", frozenset({"simd128"}), has_fma=False, temporaries=1),
}

# Where nothing says otherwise: the least that CPUs with these instruction sets commonly have, by level.
USUAL_CACHE_BYTES = {1: 32 << 10, 2: 512 << 10}

_STORED = {"precision": "f32"}  # A field of the log's format, from which every key that users know is derived.


@dataclass(frozen=True)
class Target:
    """What code generation and tuning depend on. L3 is no part of it, since its size varies with the instance's."""

    architecture: str  # A key of ARCHITECTURES.
    features: frozenset[str]  # As LLVM spells them: only those that generated code may use.
    vendor: str
    l1_bytes: int
    l2_bytes: int

    @cached_property
    def name(self) -> str:
        """The widest instruction set that it has."""
        for name, known in INSTRUCTION_SETS.items():
            if known.required <= self.features:
                return name
        raise ValueError(f"no instruction set is made of {sorted(self.features)}")

    @cached_property
    def key(self) -> str:
        """Equal for equal targets, in every process."""
        return key_of(self.name, self.to_json())

    @property
    def vector_bytes(self) -> int:
        return INSTRUCTION_SETS[self.name].vector_bytes

    @property
    def vector_registers(self) -> int:
        return INSTRUCTION_SETS[self.name].vector_registers

    @property
    def has_fma(self) -> bool:
        return INSTRUCTION_SETS[self.name].has_fma

    @property
    def temporaries(self) -> int:
        return INSTRUCTION_SETS[self.name].temporaries

    def to_json(self) -> str:
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return json.dumps(fields | {"features": sorted(self.features)} | _STORED, sort_keys=True)

    @staticmethod
    def from_json(text: str) -> Target:
        fields: dict[str, Any] = {name: value for name, value in dict(json.loads(text)).items() if name not in _STORED}
        fields["features"] = frozenset(fields["features"])
        return Target(**fields)

    def __str__(self) -> str:
        name = "+".join([self.name, *sorted(self.features - INSTRUCTION_SETS[self.name].required)])
        return f"{name} ({self.vendor}, L1 {self.l1_bytes // 1024} KiB, L2 {self.l2_bytes // 1024} KiB)"


def key_of(name: str, description: str) -> str:
    return f"{name}-{hashlib.sha256(description.encode()).hexdigest()[:12]}"
