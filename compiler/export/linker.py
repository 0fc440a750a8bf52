"""Links an export's object into a shared library, or a WebAssembly module, with the system's linker."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tilewright.base.errors import InputError
from tilewright.compiler.runtime import host
from tilewright.compiler.runtime.exported.abi import entry_points
from tilewright.compiler.runtime.exported.manifest import Manifest
from tilewright.compiler.target import ARCHITECTURES


def library_name(name: str, architecture: str) -> str:
    return f"lib{name}.so" if ARCHITECTURES[architecture].has_system else f"{name}.wasm"


def find_linker(architecture: str) -> list[str]:
    """The start of its command. A C compiler knows where the C library is, so it stands in for the linker."""
    has_system = ARCHITECTURES[architecture].has_system
    if has_system and (named := os.environ.get("CC", "").strip()):
        try:
            candidates = [shlex.split(named)]
        except ValueError as error:
            raise InputError(f"$CC is no command: {error}") from None
    elif architecture == host.architecture():
        candidates = [["cc"], ["gcc"], ["clang"]]
    else:
        candidates = [[_usual_linker(architecture)]]
    for command in candidates:
        if shutil.which(command[0]):
            return command
    remedy = "install a C compiler for the target, or name one in $CC" if has_system else "install lld"
    raise InputError(f"a shared library needs a linker, and there is no {candidates[0][0]!r}", remedy)


def link(linker: Sequence[str], manifest: Manifest, folder: Path) -> None:
    command = [*linker, *_arguments(manifest)]
    done = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode or not (folder / library_name(manifest.name, manifest.architecture)).exists():
        raise InputError(
            f"the linker failed: {shlex.join(command)}\n{done.stderr.strip()}".strip(),
            f"a linker for {manifest.architecture}, or an export without --shared",
        )


def example_command(manifest: Manifest) -> str:
    """What has to be built before the example can run."""
    linker = _usual_linker(manifest.architecture)
    if not ARCHITECTURES[manifest.architecture].has_system:
        return shlex.join([linker, *_arguments(manifest)])
    return f"{linker} example.c {manifest.name}.o{'' if manifest.freestanding else ' -pthread'} -o example"


def _usual_linker(architecture: str) -> str:
    if not ARCHITECTURES[architecture].has_system:
        return "wasm-ld"
    return "cc" if architecture == host.architecture() else f"{architecture}-linux-gnu-gcc"


def _arguments(manifest: Manifest) -> list[str]:
    library = library_name(manifest.name, manifest.architecture)
    if not ARCHITECTURES[manifest.architecture].has_system:
        symbols = [*entry_points(manifest.name, manifest.freestanding).values(), "__heap_base"]
        options = ["--no-entry", "--stack-first", "-z", "stack-size=1048576", *(f"--export={s}" for s in symbols)]
    else:
        # The pool's workers live in the library, so dlclose must not unmap it.
        system = ["-nostdlib"] if manifest.freestanding else ["-pthread", "-Wl,-z,nodelete"]
        options = ["-shared", f"-Wl,-soname,{library}", *system]
    return [f"{manifest.name}.o", *options, "-o", library]
