"""Links ELF objects for x86-64 or AArch64 into a `Binary`.

The binary starts with a stub for each global name: a jump through the word that follows it. Calls to other libraries
take the jump, and that word is the name's entry in the global offset table.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tilewright.compiler.runtime.library import OWN_START, Binary
from tilewright.compiler.runtime.memory import ALIGNMENT, aligned

_LARGEST_PAGE = 64 << 10
_X86_64, _AARCH64 = 62, 183
_JUMPS = {
    _X86_64: bytes.fromhex("ff2502000000cccc"),  # jmp [rip + 2]
    _AARCH64: struct.pack("<2I", 0x58000050, 0xD61F0200),  # ldr x16, . + 8; br x16
}
_JUMP_BYTES, _STUB_BYTES = 8, 16

_SYMTAB, _RELA, _NOBITS = 2, 4, 8  # Kinds of section.
_WRITE, _ALLOC = 1, 2  # Their flags.
_UNDEFINED, _LOCAL = 0, 0  # A symbol's section, and its binding.


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class _ElfSymbol(NamedTuple):
    name: str  # Empty for a local one.
    section: int
    value: int


_Field = Callable[[int, int], int]  # The bits that a relocation sets in a 32-bit word, from its target and its place.


def _relative(target: int, place: int) -> int:
    return (target - place) & 0xFFFFFFFF


def _branch(target: int, place: int) -> int:
    return (target - place) >> 2 & 0x3FFFFFF


def _page(target: int, place: int) -> int:
    pages = (target >> 12) - (place >> 12)
    return (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5


def _within_page(scale: int) -> _Field:
    return lambda target, _: (target & 0xFFF) // scale << 10


# By the numbers in each architecture's ABI, which do not overlap.
_ABSOLUTE = {1, 257}  # R_X86_64_64, R_AARCH64_ABS64
_TO_SYMBOL: dict[int, _Field] = {
    2: _relative,  # R_X86_64_PC32
    4: _relative,  # R_X86_64_PLT32
    261: _relative,  # R_AARCH64_PREL32
    275: _page,  # R_AARCH64_ADR_PREL_PG_HI21
    277: _within_page(1),  # R_AARCH64_ADD_ABS_LO12_NC
    278: _within_page(1),  # R_AARCH64_LDST8_ABS_LO12_NC, and its kin for wider accesses
    284: _within_page(2),
    285: _within_page(4),
    286: _within_page(8),
    299: _within_page(16),
    282: _branch,  # R_AARCH64_JUMP26
    283: _branch,  # R_AARCH64_CALL26
}
_TO_TABLE: dict[int, _Field] = {
    9: _relative,  # R_X86_64_GOTPCREL
    41: _relative,  # R_X86_64_GOTPCRELX
    42: _relative,  # R_X86_64_REX_GOTPCRELX
    311: _page,  # R_AARCH64_ADR_GOT_PAGE
    312: _within_page(8),  # R_AARCH64_LD64_GOT_LO12_NC
}


class _Object:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self.machine, table, count = struct.unpack_from("<18xH20xQ12xH", content)
        self.sections = [_Section(*struct.unpack_from("<2I4Q2I2Q", content, table + 64 * n)) for n in range(count)]
        self.symbols = [symbol for each in self.sections if each.kind == _SYMTAB for symbol in self._symbols(each)]
        self.starts: dict[int, int] = {}  # In the binary, by the number of a section that it holds.

    def bytes_of(self, section: _Section) -> bytes:
        if section.kind == _NOBITS:
            return bytes(section.size)
        return self._content[section.offset : section.offset + section.size]

    def relocations(self) -> Iterator[tuple[int, int, _ElfSymbol, int]]:
        """The place in the binary, the kind, the symbol and the addend."""
        for section in self.sections:
            if section.kind == _RELA and section.info in self.starts:
                for offset, kind, symbol, addend in struct.iter_unpack("<Q2Iq", self.bytes_of(section)):
                    yield self.starts[section.info] + offset, kind, self.symbols[symbol], addend

    def _symbols(self, table: _Section) -> Iterator[_ElfSymbol]:
        names = self.bytes_of(self.sections[table.link])
        for start, info, section, value in struct.iter_unpack("<IBxHQ8x", self.bytes_of(table)):
            name = "" if info >> 4 == _LOCAL else names[start : names.index(0, start)].decode()
            yield _ElfSymbol(name, section, value)


def link(contents: Iterable[bytes]) -> Binary:
    objects = [_Object(content) for content in contents]
    memory = bytearray()
    stubs: dict[str, int] = {}
    for each in objects:
        for symbol in each.symbols:
            if symbol.name and symbol.name not in stubs:
                stubs[symbol.name] = len(memory)
                memory += _JUMPS[each.machine].ljust(_STUB_BYTES, b"\0")
    _append_sections(memory, objects, _ALLOC)
    writable = aligned(len(memory), _LARGEST_PAGE)
    _append_sections(memory, objects, _ALLOC | _WRITE, writable)
    defined = {
        symbol.name: each.starts[symbol.section] + symbol.value
        for each in objects
        for symbol in each.symbols
        if symbol.name and symbol.section != _UNDEFINED
    }
    pointers = []
    for name, stub in stubs.items():
        struct.pack_into("<q", memory, stub + _JUMP_BYTES, defined.get(name, 0))
        pointers.append((stub + _JUMP_BYTES, OWN_START if name in defined else name))
    for each in objects:
        pointers += _relocate(memory, each, stubs, stubs | defined)
    return Binary(bytes(memory).rstrip(b"\0"), len(memory), writable, tuple(defined.items()), tuple(pointers))


def _append_sections(memory: bytearray, objects: Iterable[_Object], flags: int, earliest: int = 0) -> None:
    for each in objects:
        for number, section in enumerate(each.sections):
            if section.flags & (_ALLOC | _WRITE) == flags:
                start = each.starts[number] = aligned(max(len(memory), earliest), max(section.alignment, ALIGNMENT))
                memory += bytes(start - len(memory)) + each.bytes_of(section)


def _relocate(memory: bytearray, unit: _Object, stubs: dict[str, int], named: dict[str, int]) -> list[tuple[int, str]]:
    """Gives the pointers that are left for the load."""
    pointers = []
    for place, kind, symbol, addend in unit.relocations():
        target = named[symbol.name] if symbol.name else unit.starts[symbol.section] + symbol.value
        if kind in _ABSOLUTE:
            struct.pack_into("<q", memory, place, target + addend)
            pointers.append((place, OWN_START))
            continue
        if kind in _TO_TABLE:
            bits = _TO_TABLE[kind](stubs[symbol.name] + _JUMP_BYTES + addend, place)
        else:
            bits = _TO_SYMBOL[kind](target + addend, place)
        (word,) = struct.unpack_from("<I", memory, place)
        struct.pack_into("<I", memory, place, word | bits)
    return pointers
