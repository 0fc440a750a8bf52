"""Results as Markdown, with the machine that they were measured on."""

import platform
from collections.abc import Iterable, Sequence
from importlib import metadata

import llvmlite.binding as llvm

from tilewright.compiler.runtime.host import resolve_target
from tilewright.compiler.runtime.limits import default_threads, memory_bytes


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (headers, ["---"] * len(headers), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print()


def print_machine(*peers: str) -> None:
    print(f"{show_machine(*peers)}\n")


def show_machine(*peers: str) -> str:
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("tilewright", "llvmlite", *peers))
    return (
        f"{_cpu_name()}, {resolve_target()}, {default_threads()} cores, {memory_bytes() / 2**30:.0f} GiB. "
        f"{platform.system()}, Python {platform.python_version()}, {versions}."
    )


def _cpu_name() -> str:
    try:
        with open("/proc/cpuinfo") as lines:
            return next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    except (OSError, StopIteration):
        return str(llvm.get_host_cpu_name())
