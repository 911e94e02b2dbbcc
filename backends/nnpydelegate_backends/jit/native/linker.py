"""From LLVM's ELF objects to one flat image of position-independent code, to be mapped at the start of a page."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

ENTRY = "entry"  # the one function that each object exports

_CODE_ALIGNMENT = 64
_SYMBOLS, _RELOCATIONS = 2, 4  # types of section
_WRITABLE, _LOADED = 1, 2  # flags of a section
_SECTION, _SYMBOL, _RELOCATION = struct.Struct("<IIQQQQIIQQ"), struct.Struct("<IBBHQQ"), struct.Struct("<QIIq")

_RELATIVE_WORDS = {2: "<i", 4: "<i", 24: "<q", 260: "<q", 261: "<i"}  # x86's PC32, PLT32 and PC64; Arm's PREL
_ARM_PAGE, _ARM_BRANCHES = 275, (282, 283)
_ARM_PAGE_OFFSETS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}  # ADD, and loads: the shift of each


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


def link(objects: Sequence[bytes]) -> tuple[bytes, list[int]]:
    """The image, and where each object's `ENTRY` is in it. Objects cannot refer to anything outside themselves."""
    image = bytearray()
    entries = [_append(image, each) for each in objects]
    return bytes(image), entries


def link_alone(elf: bytes) -> bytes:
    """An image that starts with its `ENTRY`, which must be the first function of the module."""
    image, entries = link([elf])
    assert entries == [0]
    return image


def _append(image: bytearray, elf: bytes) -> int:
    (table,), (count,) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<H", elf, 0x3C)
    sections = [_Section(*each) for each in _SECTION.iter_unpack(elf[table : table + count * _SECTION.size])]

    def contents(section: _Section) -> bytes:
        return elf[section.offset : section.offset + section.size]

    starts = {}
    for number, section in enumerate(sections):
        if section.flags & _LOADED:
            if section.flags & _WRITABLE and section.size:
                raise RuntimeError("generated code has writable data")
            image += bytes(-len(image) % max(section.alignment, _CODE_ALIGNMENT))
            starts[number] = len(image)
            image += contents(section)

    symbol_table = next(section for section in sections if section.type == _SYMBOLS)
    strings = contents(sections[symbol_table.link])
    symbols: list[tuple[str, int | None]] = [
        (strings[name : strings.index(0, name)].decode(), starts[section] + value if section in starts else None)
        for name, _, _, section, value, _ in _SYMBOL.iter_unpack(contents(symbol_table))
    ]
    for section in sections:
        if section.type == _RELOCATIONS and section.info in starts:
            for offset, kind, symbol, addend in _RELOCATION.iter_unpack(contents(section)):
                name, address = symbols[symbol]
                if address is None:
                    raise RuntimeError(f"generated code needs {name}, which is outside it")
                _relocate(image, kind, starts[section.info] + offset, address + addend)
    return next(address for name, address in symbols if name == ENTRY and address is not None)


def _relocate(image: bytearray, kind: int, place: int, address: int) -> None:
    if kind in _RELATIVE_WORDS:
        struct.pack_into(_RELATIVE_WORDS[kind], image, place, address - place)
        return
    if kind == _ARM_PAGE:
        pages = (address >> 12) - (place >> 12)
        bits = (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    elif kind in _ARM_PAGE_OFFSETS:
        bits = (address & 0xFFF) >> _ARM_PAGE_OFFSETS[kind] << 10
    elif kind in _ARM_BRANCHES:
        bits = (address - place) >> 2 & 0x3FFFFFF
    else:
        raise RuntimeError(f"generated code has a relocation of the unknown type {kind}")
    struct.pack_into("<I", image, place, struct.unpack_from("<I", image, place)[0] | bits)
