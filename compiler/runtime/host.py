"""The CPU that this process runs on. Only its feature flags count: virtual machines report names that they mask."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import platform
import re
import struct
from pathlib import Path

from tilewright.base.cores import given_cores
from tilewright.base.errors import InputError
from tilewright.base.system import require_supported_system
from tilewright.compiler.runtime.library import Binary, Library
from tilewright.compiler.runtime.limits import CPUS, system_text
from tilewright.compiler.runtime.memory import system_call
from tilewright.compiler.target import INSTRUCTION_SETS, USUAL_CACHE_BYTES, Target

_VENDORS = {"GenuineIntel": "intel", "AuthenticAMD": "amd", "0x41": "arm", "0x61": "apple", "0xc0": "ampere"}
_CACHES_UP_TO_L2 = 3  # Linux lists them by level: data, instructions, and then both.

# For each feature: the value to ask, and the bits that it must have. xcr0 has the registers that the system saves.
_YMM, _ZMM = ("xcr0", 0b110), ("xcr0", 0b11100110)
X86_BITS = {
    "sse4.2": [("ecx1", 1 << 20 | 1 << 23)],  # LLVM takes it to bring POPCNT.
    "fma": [("ecx1", 1 << 12), _YMM],
    "f16c": [("ecx1", 1 << 29), _YMM],
    "avx2": [("ecx1", 1 << 28), ("ebx7", 1 << 5), _YMM],
    "avxvnni": [("eax7.1", 1 << 4)],
    "avx512f": [("ebx7", 1 << 16), _ZMM],
    "avx512dq": [("ebx7", 1 << 17)],
    "avx512bw": [("ebx7", 1 << 30)],
    "avx512vl": [("ebx7", 1 << 31)],
    "avx512vnni": [("ecx7", 1 << 11)],
    "avx512bf16": [("eax7.1", 1 << 5)],
}
HWCAP_BITS = {"neon": 1 << 1, "dotprod": 1 << 20, "v": 1 << 21}  # Linux's bits.
AT_HWCAP = 16

OSXSAVE = 1 << 27  # In ecx1: xcr0 can be read.

# (leaf, subleaf, registers). LLVM has no intrinsic for CPUID, and llvmlite no assembler for another CPU than its own.
CPUID = {
    "push rbx": "53",
    "mov r8, rdx": "4989d0",
    "mov eax, edi": "89f8",
    "mov ecx, esi": "89f1",
    "cpuid": "0fa2",
    "mov [r8], eax": "418900",
    "mov [r8+4], ebx": "41895804",
    "mov [r8+8], ecx": "41894808",
    "mov [r8+12], edx": "4189500c",
    "pop rbx": "5b",
    "ret": "c3",
}
_XGETBV = {"xor ecx, ecx": "31c9", "xgetbv": "0f01d0", "ret": "c3"}


def resolve_target(name: str | None = None) -> Target:
    """This CPU, held to the named instruction set or preset. Without a name, or for "native", to its widest."""
    runnable = runnable_targets()
    if not runnable:
        raise InputError(f"this CPU has none of the supported instruction sets: {', '.join(INSTRUCTION_SETS)}")
    if name is None or name == "native":
        return runnable[0]
    wanted = any_target(name)
    require_runnable(wanted)
    return wanted


def any_target(name: str) -> Target:
    """As `resolve_target`, but a typical CPU stands in where this one lacks the set. Its code cannot run here."""
    from tilewright.compiler.presets import typical_target  # noqa: PLC0415 - most starts name no target

    typical = typical_target(name)
    for own in runnable_targets():
        if own.name == typical.name and typical.features <= own.features:
            return own if name == own.name else dataclasses.replace(own, features=typical.features)
    return typical


@functools.cache
def runnable_targets() -> tuple[Target, ...]:
    """This CPU under each instruction set that it has, widest first."""
    require_supported_system()
    flags, vendor, caches = _flags(), _vendor(), _cache_bytes()
    return tuple(
        Target(known.architecture, known.required | (known.optional & flags), vendor, caches[1], caches[2])
        for known in INSTRUCTION_SETS.values()
        if known.architecture == architecture() and known.required <= flags
    )


def require_runnable(target: Target) -> None:
    missing = target.features - _flags()
    if missing:
        names = ", ".join(runnable.name for runnable in runnable_targets())
        raise InputError(
            f"this CPU cannot run code for the target {target.name}: it lacks {', '.join(sorted(missing))}",
            f"one of: native, {names}. `tilewright export` writes code for other CPUs",
        )


def architecture() -> str:
    return platform.machine()


def machine_code(instructions: dict[str, str]) -> bytes:
    return bytes.fromhex("".join(instructions.values()))


@functools.cache
def _flags() -> frozenset[str]:
    """From the CPU itself. /proc/cpuinfo lacks what is newer than the kernel, and knows nothing of an emulator."""
    if architecture() == "aarch64":
        present = system_call("getauxval", AT_HWCAP)
        return frozenset(name for name in ("neon", "dotprod") if present & HWCAP_BITS[name])
    values = {"ecx1": _cpuid(1)[2], "ebx7": _cpuid(7)[1], "ecx7": _cpuid(7)[2], "eax7.1": _cpuid(7, 1)[0]}
    values["xcr0"] = ctypes.CFUNCTYPE(ctypes.c_uint32)(_probes()["xgetbv"])() if values["ecx1"] & OSXSAVE else 0
    return frozenset(name for name, bits in X86_BITS.items() if all(values[at] & mask == mask for at, mask in bits))


def _cpuid(leaf: int, subleaf: int = 0) -> list[int]:
    """EAX, EBX, ECX and EDX. A leaf that the CPU lacks gives zeros."""
    registers = (ctypes.c_uint32 * 4)()
    if leaf == 0 or leaf <= _cpuid(0)[0]:
        ask = ctypes.CFUNCTYPE(None, ctypes.c_uint32, ctypes.c_uint32, ctypes.c_void_p)(_probes()["cpuid"])
        ask(leaf, subleaf, registers)
    return list(registers)


@functools.cache
def _probes() -> Library:
    cpuid = machine_code(CPUID)
    code = cpuid + machine_code(_XGETBV)
    return Library(Binary(code, len(code), len(code), (("cpuid", 0), ("xgetbv", len(cpuid)))))


def _vendor() -> str:
    if architecture() == "aarch64":
        match = re.search(r"CPU implementer\s*:\s*(\S+)", system_text(Path("/proc/cpuinfo")))
        name = match[1] if match else "generic"
    else:
        _, ebx, ecx, edx = _cpuid(0)
        name = struct.pack("<3I", ebx, edx, ecx).decode("latin-1").strip()
    return _VENDORS.get(name, name)


def _cache_bytes() -> dict[int, int]:
    """By level, of the first core that this process may run on."""
    found = {}
    for number in range(_CACHES_UP_TO_L2):
        cache = CPUS / f"cpu{min(given_cores())}/cache/index{number}"
        size = system_text(cache / "size")
        if size[:-1].isdigit() and int(size[:-1]) and system_text(cache / "type") != "Instruction":
            found[system_text(cache / "level")] = int(size[:-1]) << (10 if size[-1] == "K" else 20)
    return {level: found.get(str(level), usual) for level, usual in USUAL_CACHE_BYTES.items()}
