"""Targets described in files, for CPUs that need not be here."""

from __future__ import annotations

import os
import tomllib
from pathlib import Path
from typing import Any

from tilewright.base.errors import InputError
from tilewright.base.files import open_text
from tilewright.compiler.target import INSTRUCTION_SETS, USUAL_CACHE_BYTES, Target

# It lies beside `compiler/`, both in the repository and when installed.
FOLDER = Path(__file__).resolve().parent.parent / "configs" / "targets"
VENDOR = "generic"

_CACHE_KEYS = {"l1_kib": 1, "l2_kib": 2}
_KEYS = ("instruction_set", "features", *_CACHE_KEYS)
_CACHE_KIB = range(4, (1 << 20) + 1)
_LONGEST_FILE = 1 << 16


def preset_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


def typical_target(name: str) -> Target:
    """A preset, or the plainest CPU with an instruction set."""
    if name in INSTRUCTION_SETS:
        return _target({"instruction_set": name})
    if name not in preset_names():
        names = ", ".join(["native", *INSTRUCTION_SETS, *preset_names()])
        raise InputError(f"there is no target named {name!r}", f"one of: {names}")
    return read_preset(FOLDER / f"{name}.toml")


def read_preset(path: str | os.PathLike[str]) -> Target:
    try:
        return _target(_table(Path(path)))
    except OSError as error:
        raise InputError(f"cannot read the preset {os.fspath(path)}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        remedy = f"start from a copy of one in {FOLDER}"
        raise InputError(f"the preset {os.fspath(path)} is not valid: {error}", remedy) from None


def _table(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _LONGEST_FILE or not path.is_file():
        raise ValueError("it is not a short text file")
    with open_text(path) as file:
        return tomllib.loads(file.read())


def _target(table: dict[str, Any]) -> Target:
    if unknown := [key for key in table if key not in _KEYS]:
        raise ValueError(f"there is no key named {unknown[0]!r}, only {', '.join(_KEYS)}")
    name, extras = table.get("instruction_set"), table.get("features", [])
    if not isinstance(name, str) or name not in INSTRUCTION_SETS:
        raise ValueError(f"instruction_set must be one of {', '.join(INSTRUCTION_SETS)}")
    known = INSTRUCTION_SETS[name]
    if not isinstance(extras, list) or not all(isinstance(each, str) and each in known.optional for each in extras):
        allowed = f"a list of some of {', '.join(sorted(known.optional))}" if known.optional else "an empty list"
        raise ValueError(f"the features of {name} must be {allowed}")
    l1, l2 = (_cache_bytes(table, key) for key in _CACHE_KEYS)
    if l1 > l2:
        raise ValueError("l1_kib must not exceed l2_kib")
    return Target(known.architecture, known.required | set(extras), VENDOR, l1, l2)


def _cache_bytes(table: dict[str, Any], key: str) -> int:
    size = table.get(key, USUAL_CACHE_BYTES[_CACHE_KEYS[key]] >> 10)
    if type(size) is not int or size not in _CACHE_KIB:
        raise ValueError(f"{key} must be a whole number from {_CACHE_KIB[0]} to {_CACHE_KIB[-1]}")
    return size << 10
