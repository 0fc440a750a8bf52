"""LLVM IR to object code, and object code into this process."""

from __future__ import annotations

import os
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm

from tilewright.compiler.backend.machine import initialize, target_machine
from tilewright.compiler.target import Target

LLVM_VERSION = ".".join(map(str, llvm.llvm_version_info))

# llvmlite takes this lock for each call into LLVM. Held across a fork, it keeps a child from inheriting half a call.
_LOCK = llvm.ffi.lib._lock
os.register_at_fork(before=_LOCK.__enter__, after_in_parent=_LOCK.__exit__, after_in_child=_LOCK.__exit__)


def compile_object(ir: str, target: Target) -> bytes:
    """Position-independent code. No IR passes run: the IR is written in vectors and phi nodes already."""
    with _parsed([ir], target) as (machine, module):
        return bytes(machine.emit_object(module))


def compile_together(modules: Sequence[str], target: Target, public: Collection[str]) -> bytes:
    """One object, in which all that the modules define is local but for the `public` functions."""
    with _parsed(modules, target) as (machine, module):
        for value in (*module.functions, *module.global_variables):
            if not value.is_declaration and value.linkage == llvm.Linkage.external and value.name not in public:
                value.linkage = llvm.Linkage.internal
        return bytes(machine.emit_object(module))


def assembly(ir: str, target: Target) -> str:
    with _parsed([ir], target) as (machine, module):
        return str(machine.emit_assembly(module))


def nameless(image: bytes) -> list[bytes]:
    """An object's sections without its symbols, which are equal for equal code under any name."""
    with _LOCK, llvm.ObjectFileRef.from_data(image) as file:
        return [section.data() or b"" for section in file.sections() if section.name() not in (b".strtab", b".symtab")]


class Library:
    """Objects linked into this process. `library[name]` is an address, valid until the library is dropped.

    `imports` has the addresses of what the objects call and the process does not define.
    """

    def __init__(
        self, objects: Iterable[bytes], names: Iterable[str], imports: Mapping[str, int] | None = None
    ) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        for image in objects:
            builder.add_object_img(image)
        exported = list(names)
        for name in exported:
            builder.export_symbol(name)
        initialize(native=True)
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
def _parsed(modules: Sequence[str], target: Target) -> Iterator[tuple[Any, Any]]:
    """In a context of its own: a shared one would keep every type and constant that it has seen."""
    with _LOCK, llvm.create_context() as context, llvm.parse_assembly(modules[0], context) as module:
        for other in modules[1:]:
            module.link_in(llvm.parse_assembly(other, context))
        machine = target_machine(target)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        yield machine, module
