"""LLVM IR to object code, and object code into this process."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm

from tilewright.compiler.backend import host
from tilewright.compiler.target import Target

LLVM_VERSION = ".".join(map(str, llvm.llvm_version_info))

# The baseline CPU of each architecture, so that the target's features alone decide the instructions. Unlike the named
# ones, these do not split 512-bit vectors in two.
_BASELINES = {"x86_64": "x86-64", "aarch64": "generic"}

# llvmlite takes this lock for each call into LLVM. Held across a fork, it keeps a child from inheriting half a call.
_LOCK = llvm.ffi.lib._lock
os.register_at_fork(before=_LOCK.__enter__, after_in_parent=_LOCK.__exit__, after_in_child=_LOCK.__exit__)


def compile_object(ir: str, target: Target) -> bytes:
    """Position-independent code. No IR passes run: the IR is written in vectors and phi nodes already."""
    with _parsed(ir, target) as (machine, module):
        return bytes(machine.emit_object(module))


def assembly(ir: str, target: Target) -> str:
    with _parsed(ir, target) as (machine, module):
        return str(machine.emit_assembly(module))


def nameless(image: bytes) -> list[bytes]:
    """An object's sections without its symbols, which are equal for equal code under any name."""
    with _LOCK, llvm.ObjectFileRef.from_data(image) as file:
        return [section.data() or b"" for section in file.sections() if section.name() not in (b".strtab", b".symtab")]


class Library:
    """Objects linked into this process. `library[name]` is an address, valid until the library is dropped."""

    def __init__(self, objects: Iterable[bytes], names: Iterable[str]) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for image in objects:
            builder.add_object_img(image)
        exported = list(names)
        for name in exported:
            builder.export_symbol(name)
        _initialize(native=True)
        # An engine of its own, since one that is shared keeps a record of every library that it ever held.
        engine = llvm.create_lljit_compiler(use_jit_link=True)
        tracker = builder.link(engine, "library")
        self._addresses = {name: int(tracker[name]) for name in exported}
        # Not when the interpreter exits: other threads may still be in this code then.
        weakref.finalize(self, _unload, tracker, engine).atexit = False

    def __getitem__(self, name: str) -> int:
        return self._addresses[name]


def _unload(tracker: Any, engine: Any) -> None:
    tracker.close()
    engine.close()


@contextmanager
def _parsed(ir: str, target: Target) -> Iterator[tuple[Any, Any]]:
    """In a context of its own: a shared one would keep every type and constant that it has seen."""
    with _LOCK, llvm.create_context() as context, llvm.parse_assembly(ir, context) as module:
        machine = _machine(target)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        yield machine, module


@functools.cache
def _machine(target: Target) -> Any:
    native = target.architecture == host.architecture()
    _initialize(native=native)
    triple = llvm.get_process_triple() if native else f"{target.architecture}-unknown-linux-gnu"
    features = ",".join(f"+{feature}" for feature in sorted(target.features))
    return llvm.Target.from_triple(triple).create_target_machine(
        _BASELINES[target.architecture], features, opt=2, reloc="pic", codemodel="small"
    )


@functools.cache
def _initialize(native: bool) -> None:
    """All targets take 10 MB more than this CPU's alone."""
    if native:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
