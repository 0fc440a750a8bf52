"""LLVM's code generator for a target."""

from __future__ import annotations

import functools
from typing import Any

import llvmlite.binding as llvm

from tilewright.compiler.runtime import host
from tilewright.compiler.target import ARCHITECTURES, Target


def target_machine(target: Target) -> Any:
    """Only this CPU's are used again. WebAssembly's would keep the features of the last module that it compiled."""
    return _shared(target) if target.architecture == host.architecture() else _new(target)


def _new(target: Target) -> Any:
    """Its code is position-independent wherever there are shared libraries."""
    architecture = ARCHITECTURES[target.architecture]
    _initialize(native=target.architecture == host.architecture())
    return llvm.Target.from_triple(architecture.triple).create_target_machine(
        architecture.cpu,
        ",".join(f"+{feature}" for feature in [*architecture.features, *sorted(target.features)]),
        opt=2,
        reloc="pic" if architecture.has_system else "static",
        codemodel="small",
        abiname=architecture.abi,
    )


_shared = functools.cache(_new)


@functools.cache
def _initialize(native: bool) -> None:
    """All targets take 10 MB more than this CPU's alone."""
    if native:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
