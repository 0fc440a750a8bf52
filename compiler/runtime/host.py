"""The CPU that this process runs on. Only its feature flags count: virtual machines report names that they mask."""

from __future__ import annotations

import dataclasses
import functools
import platform
import re
from pathlib import Path

import llvmlite.binding as llvm

from tilewright.base.errors import InputError
from tilewright.base.system import require_supported_system
from tilewright.compiler.presets import typical_target
from tilewright.compiler.target import INSTRUCTION_SETS, USUAL_CACHE_BYTES, Target

_VENDORS = {"GenuineIntel": "intel", "AuthenticAMD": "amd", "0x41": "arm", "0x61": "apple", "0xc0": "ampere"}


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
    typical = typical_target(name)
    for own in runnable_targets():
        if own.name == typical.name and typical.features <= own.features:
            return own if name == own.name else dataclasses.replace(own, features=typical.features)
    return typical


@functools.cache
def runnable_targets() -> tuple[Target, ...]:
    """This CPU under each instruction set that it has, widest first."""
    require_supported_system()
    flags, vendor, l1, l2 = _flags(), _vendor(), _cache_bytes(1), _cache_bytes(2)
    return tuple(
        Target(known.architecture, known.required | (known.optional & flags), vendor, l1, l2)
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


@functools.cache
def _flags() -> frozenset[str]:
    try:
        found = {name for name, present in llvm.get_host_cpu_features().items() if present}
    except RuntimeError:  # LLVM has no way to ask on some Arm systems.
        found = set()
    if architecture() == "aarch64":
        found.add("neon")
        if "asimddp" in _read(Path("/proc/cpuinfo")):
            found.add("dotprod")
    return frozenset(found)


def _vendor() -> str:
    match = re.search(r"^(?:vendor_id|CPU implementer)\s*:\s*(\S+)", _read(Path("/proc/cpuinfo")), re.MULTILINE)
    return _VENDORS.get(match[1], match[1]) if match else "generic"


def _cache_bytes(level: int) -> int:
    for cache in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
        size = re.fullmatch(r"([1-9]\d*)([KM])", _read(cache / "size"))
        if size and _read(cache / "level") == str(level) and _read(cache / "type") != "Instruction":
            return int(size[1]) << (10 if size[2] == "K" else 20)
    return USUAL_CACHE_BYTES[level]


def _read(path: Path) -> str:
    """The start of a system file, or nothing. On a machine with many cores, all of /proc/cpuinfo takes long."""
    try:
        with path.open() as file:
            return file.read(4096).strip()
    except OSError:
        return ""
