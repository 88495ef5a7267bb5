"""The binaries that the stand-in driver handles: its own library, and the kernels it is given."""

import ctypes
import re
import struct
import sys
from pathlib import Path
from typing import NamedTuple

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT, _SECTION = struct.Struct("<IIQQQQQQ"), struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_SHARED_OBJECT, _LOAD, _DYNAMIC, _STACK, _READ_WRITE = 3, 1, 2, 0x6474E551, 6
_HASH, _STRINGS, _SYMBOLS, _STRINGS_SIZE, _SYMBOL_SIZE, _SONAME = 4, 5, 6, 10, 11, 14
_GLOBAL_FUNCTION, _ABSOLUTE, _CUDA = 0x12, 0xFFF1, 190
_MOST_THREADS, _PARAMETER = 0x05, 0x17  # attributes in a cubin's .nv.info


def shared_library(soname, addresses):
    """A library with no code, whose symbols are these addresses of the running process."""
    strings, symbols = b"\0" + soname.encode() + b"\0", bytes(_SYMBOL.size)
    for name, address in addresses.items():
        symbols += _SYMBOL.pack(len(strings), _GLOBAL_FUNCTION, 0, _ABSOLUTE, address, 0)
        strings += name.encode() + b"\0"
    count = len(addresses)
    # One bucket, whose chain goes from the last symbol down to the first.
    hashes = struct.pack(f"<{count + 4}I", 1, count + 1, count, 0, *range(count))
    dynamic_at, dynamic_size = _HEADER.size + 3 * _SEGMENT.size, 7 * 16
    hashes_at = dynamic_at + dynamic_size + len(symbols)
    tags = {_SYMBOLS: dynamic_at + dynamic_size, _HASH: hashes_at, _SYMBOL_SIZE: _SYMBOL.size}
    tags |= {_STRINGS: hashes_at + len(hashes), _STRINGS_SIZE: len(strings), _SONAME: 1, 0: 0}
    size = hashes_at + len(hashes) + len(strings)
    with Path(sys.executable).open("rb") as python:
        identity, _, machine, *_ = _HEADER.unpack(python.read(_HEADER.size))
    sizes = _HEADER.size, _SEGMENT.size, 3, 0, 0, 0
    return b"".join(
        [
            _HEADER.pack(identity, _SHARED_OBJECT, machine, 1, 0, _HEADER.size, 0, 0, *sizes),
            _SEGMENT.pack(_LOAD, _READ_WRITE, 0, 0, 0, size, size, 1 << 16),
            _SEGMENT.pack(_DYNAMIC, _READ_WRITE, *[dynamic_at] * 3, *[dynamic_size] * 2, 8),
            _SEGMENT.pack(_STACK, _READ_WRITE, 0, 0, 0, 0, 0, 16),
            *[struct.pack("<QQ", *tag) for tag in tags.items()],
            symbols,
            hashes,
            strings,
        ]
    )


class Entry(NamedTuple):
    parameters: list[int]  # their sizes
    most_threads: int
    shared_bytes: int


class Image(NamedTuple):
    is_ptx: bool
    capability: tuple[int, int]
    entries: dict[str, Entry]


def read_image(address):
    """The cubin or the PTX at this address, or None if it is neither."""
    header = _HEADER.unpack(ctypes.string_at(address, _HEADER.size))
    if header[0].startswith(b"\x7fELF"):
        return _read_cubin(address, header) if header[2] == _CUDA else None
    text = ctypes.string_at(address).decode(errors="replace")
    target = re.search(r"^\.target sm_(\d+)", text, re.MULTILINE)
    return target and Image(True, divmod(int(target[1]), 10), _ptx_entries(text))


def _ptx_entries(text):
    entries = {}
    for name, parameters, bounds in re.findall(r"\.entry (\S+?)\((.*?)\)(.*?)\{", text, re.DOTALL):
        sizes = [int(bits) // 8 for bits in re.findall(r"\.param \.[a-z](\d+)", parameters)]
        most = re.search(r"\.maxntid (\d+)", bounds)
        entries[name] = Entry(sizes, int(most[1]) if most else 1024, 0)
    return entries


def _read_cubin(address, header):
    identity, *_, table, flags, _, _, _, _, count, names = header
    rows = list(_SECTION.iter_unpack(ctypes.string_at(address + table, count * _SECTION.size)))
    sections = {ctypes.string_at(address + rows[names][4] + r[0]).decode(): r[4:6] for r in rows}
    entries = {}
    for title, (start, size) in sections.items():
        if (name := title.removeprefix(".nv.info.")) != title:
            shared_bytes = sections.get(f".nv.shared.{name}", (0, 0))[1]
            entries[name] = _cubin_entry(ctypes.string_at(address + start, size), shared_bytes)
    return Image(False, divmod(flags >> (8 if identity[8] >= 8 else 0) & 0xFF, 10), entries)


def _cubin_entry(info, shared_bytes):
    """Each record has a format, an attribute, and 16 bits: a value, or in format 4 a length."""
    sizes, most_threads, at = {}, 1024, 0
    while at < len(info):
        form, attribute, length = struct.unpack_from("<BBH", info, at)
        if attribute == _MOST_THREADS:
            x, y, z = struct.unpack_from("<3I", info, at + 4)
            most_threads = x * y * z
        if attribute == _PARAMETER:
            _, ordinal, _, details = struct.unpack_from("<IHHI", info, at + 4)
            sizes[ordinal] = details >> 18
        at += 4 + (length if form == 4 else 0)
    return Entry([sizes[i] for i in range(len(sizes))], most_threads, shared_bytes)
