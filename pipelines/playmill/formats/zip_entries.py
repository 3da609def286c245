"""Lists a zip's members: from its directory, or from the members themselves where the end is missing."""

import io
import re
import struct
import zipfile
from pathlib import Path

from playmill.errors import CutShortError
from playmill.settings import LimitSettings

_END = struct.Struct("<4s6xH10x")
_LONGEST_COMMENT = 0xFFFF
_LOCAL = struct.Struct("<4s2xHH4xIIIHH")
_ZIP64_SIZES = struct.Struct("<HHQQ")
_DESCRIPTOR, _DESCRIPTOR64 = struct.Struct("<4xIII"), struct.Struct("<4xIQQ")
_SEARCH_BYTES = 1 << 20
_SIZES_FOLLOW = 1 << 3
_UTF8_NAME = 1 << 11


class CutEntry(zipfile.ZipInfo):
    """A member that runs to the end of the file, with no size or CRC to check."""


def decode_name(name: bytes, flags: int) -> str:
    return name.decode("utf-8" if flags & _UTF8_NAME else "cp437", "replace")


def directory(path: Path, limits: LimitSettings) -> list[zipfile.ZipInfo]:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, io.SEEK_END) - _LONGEST_COMMENT - _END.size))
        _, magic, end = file.read().rpartition(b"PK\x05\x06")
        if magic and len(magic + end) >= _END.size:  # Before `zipfile` makes an object of each.
            limits.require("members", _END.unpack_from(magic + end)[1], "it has {} members or more")
        try:
            with zipfile.ZipFile(file) as archive:
                entries = archive.infolist()
        except (zipfile.BadZipFile, NotImplementedError, ValueError):
            raise CutShortError("the zip has no directory at its end, so it was cut short") from None
    limits.require("members", len(entries), "it has {} members")
    return entries


def walk(path: Path, limits: LimitSettings) -> list[zipfile.ZipInfo]:
    """The members before the cut, and the one that it went through."""
    entries: list[zipfile.ZipInfo] = []
    size = path.stat().st_size
    with path.open("rb") as file:
        while len(header := file.read(_LOCAL.size)) == _LOCAL.size and header.startswith(b"PK\x03\x04"):
            _, flags, method, crc, packed, plain, name_length, extra_length = _LOCAL.unpack(header)
            offset = file.tell() - _LOCAL.size
            name = decode_name(file.read(name_length), flags)
            extra = file.read(extra_length)
            if zip64 := extra.startswith(b"\x01\x00") and len(extra) >= _ZIP64_SIZES.size:
                plain, packed = _ZIP64_SIZES.unpack_from(extra)[2:]
            start, trailer = file.tell(), 0
            if flags & _SIZES_FOLLOW:
                descriptor = _DESCRIPTOR64 if zip64 else _DESCRIPTOR
                (crc, packed, plain), trailer = _find_descriptor(file, descriptor), descriptor.size
            # A writer fills in the sizes only once it has finished the member.
            whole = 0 < packed <= size - start
            entry = zipfile.ZipInfo(name) if whole else CutEntry(name)
            entry.header_offset, entry.flag_bits, entry.compress_type, entry.CRC = offset, flags, method, crc
            entry.compress_size, entry.file_size = (packed, plain) if whole else (max(0, size - start), 0)
            entries.append(entry)
            limits.require("members", len(entries), "it has {} members or more")
            file.seek(start + entry.compress_size + trailer)
    return entries


def _find_descriptor(file: io.BufferedReader, descriptor: struct.Struct) -> tuple[int, int, int]:
    """The CRC and sizes that follow a member written to a pipe, or zeros. A true one gives its own distance."""
    start, passed = file.tell(), 0
    while len(block := file.read(_SEARCH_BYTES + descriptor.size)) >= descriptor.size:
        for found in re.finditer(b"PK\x07\x08", block[: len(block) - descriptor.size + 4]):
            crc, packed, plain = descriptor.unpack_from(block, found.start())
            if packed == passed + found.start():
                return crc, packed, plain
        passed += _SEARCH_BYTES
        file.seek(start + passed)
    return 0, 0, 0
