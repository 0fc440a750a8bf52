"""LLVM IR to object code."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm

from tilewright.compiler.backend.machine import target_machine
from tilewright.compiler.compiling import LOCK
from tilewright.compiler.target import Target

LLVM_VERSION = ".".join(map(str, llvm.llvm_version_info))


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
    with LOCK, llvm.ObjectFileRef.from_data(image) as file:
        return [section.data() or b"" for section in file.sections() if section.name() not in (b".strtab", b".symtab")]


@contextmanager
def _parsed(modules: Sequence[str], target: Target) -> Iterator[tuple[Any, Any]]:
    """In a context of its own: a shared one would keep every type and constant that it has seen."""
    with LOCK, llvm.create_context() as context, llvm.parse_assembly(modules[0], context) as module:
        for other in modules[1:]:
            module.link_in(llvm.parse_assembly(other, context))
        machine = target_machine(target)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        yield machine, module
