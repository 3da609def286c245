"""Lists a zip's members, even where its end is missing, and streams each with its size and CRC checked.

`zipfile` reads the directory. Its own streams go through zlib, which is slower than ISA-L.
"""

import io
import re
import struct
import zipfile
from pathlib import Path
from typing import Any

from isal import igzip_lib, isal_zlib

from playmill.formats.limits import Limits
from playmill.model.errors import BrokenFileError, CutShortError, RecordingError

_END = struct.Struct("<4s6xH10x")
_LONGEST_COMMENT = 0xFFFF
_LOCAL = struct.Struct("<4s2xHH4xIIIHH")
_ZIP64_SIZES = struct.Struct("<HHQQ")
_DESCRIPTOR, _DESCRIPTOR64 = struct.Struct("<4xIII"), struct.Struct("<4xIQQ")
_SEARCH_BYTES = 1 << 20
_SIZES_FOLLOW = 1 << 3
_UTF8_NAME = 1 << 11
_DIRECTORY_MAGIC = b"PK\x01\x02"
_READ_BYTES = 256 << 10
_BEST_DEFLATE_RATIO = 1032


class CutEntry(zipfile.ZipInfo):
    """A zip entry that the file's end cuts through, so that it has no size or CRC to check."""


def decode_name(name: bytes, flags: int) -> str:
    return name.decode("utf-8" if flags & _UTF8_NAME else "cp437", "replace")


def directory(path: Path, limits: Limits) -> list[zipfile.ZipInfo]:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, io.SEEK_END) - _LONGEST_COMMENT - _END.size))
        _, magic, end = file.read().rpartition(b"PK\x05\x06")
        if magic and len(magic + end) >= _END.size:  # Check the count before `zipfile` loads every entry.
            limits.require("members", _END.unpack_from(magic + end)[1], "it has {} members or more")
        try:
            with zipfile.ZipFile(file) as archive:
                entries = archive.infolist()
        except (zipfile.BadZipFile, NotImplementedError, ValueError):
            raise CutShortError("the zip has no directory at its end, so it was cut short") from None
    limits.require("members", len(entries), "it has {} members")
    return entries


def walk(path: Path, limits: Limits) -> list[zipfile.ZipInfo]:
    """Lists the entries of a zip that has lost its directory, from their own headers. The last may be a `CutEntry`."""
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
    """Searches onward for a zip entry's data descriptor, and returns its CRC, compressed size and size, or zeros.

    A zip that was written to a pipe has one after each entry's data. A real descriptor differs from a chance match in
    that its compressed size equals its distance from the start.
    """
    start, passed = file.tell(), 0
    while len(block := file.read(_SEARCH_BYTES + descriptor.size)) >= descriptor.size:
        for found in re.finditer(b"PK\x07\x08", block[: len(block) - descriptor.size + 4]):
            crc, packed, plain = descriptor.unpack_from(block, found.start())
            if packed == passed + found.start():
                return crc, packed, plain
        passed += _SEARCH_BYTES
        file.seek(start + passed)
    return 0, 0, 0


def open_member(path: Path, entry: zipfile.ZipInfo) -> io.BufferedReader:
    if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise RecordingError(
            f"{entry.filename} is encrypted, or compressed in a way that NumPy does not write. "
            "Save it again with np.savez_compressed.",
            code="unsupported_compression",
        )
    if isinstance(entry, CutEntry):
        return io.BufferedReader(_CutStream(path, entry))
    # No CRC shows damage to the directory, which can hide a member such as `terminals`.
    is_plausible = (
        0 <= entry.header_offset <= path.stat().st_size - entry.compress_size
        and entry.file_size <= entry.compress_size * _BEST_DEFLATE_RATIO
        and (entry.file_size > 0 or entry.CRC == 0)
        and not entry.comment.startswith(_DIRECTORY_MAGIC)  # A damaged length can swallow the next entry.
    )
    if not is_plausible:
        raise BrokenFileError(f"the zip's entry for {entry.filename} is damaged")
    return io.BufferedReader(_MemberStream(path, entry))


class _MemberStream(io.RawIOBase):
    def __init__(self, path: Path, entry: zipfile.ZipInfo) -> None:
        self._file = path.open("rb")
        self._entry = entry
        self._packed_left, self._plain_left = entry.compress_size, entry.file_size
        self._crc = 0
        self._inflater = igzip_lib.IgzipDecompressor() if entry.compress_type else None
        self._file.seek(entry.header_offset)
        header = self._file.read(_LOCAL.size).ljust(_LOCAL.size, b"\0")
        magic, *_, name_length, extra_length = _LOCAL.unpack(header)
        name = decode_name(self._file.read(name_length), entry.flag_bits)
        if magic != b"PK\x03\x04" or name != entry.orig_filename:
            self.close()
            raise BrokenFileError(f"the zip's entry for {entry.filename} is damaged")
        self._file.seek(extra_length, io.SEEK_CUR)

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()

    def readinto(self, buffer: Any) -> int:
        wanted = min(len(buffer), self._plain_left)
        if not wanted:
            return 0
        plain = self._inflate(self._inflater, wanted) if self._inflater else self._read_packed(wanted)
        buffer[: len(plain)] = plain
        self._crc = isal_zlib.crc32(plain, self._crc)
        self._plain_left -= len(plain)
        if not self._plain_left and self._crc != self._entry.CRC:
            raise BrokenFileError(
                f"{self._entry.filename} fails its CRC check, so the file is damaged", code="failed_crc"
            )
        return len(plain)

    def _inflate(self, inflater: igzip_lib.IgzipDecompressor, wanted: int) -> bytes:
        try:
            while not inflater.eof:
                packed = self._read_packed(_READ_BYTES) if inflater.needs_input else b""
                if plain := inflater.decompress(packed, wanted):
                    return plain
        except igzip_lib.IsalError:  # type: ignore[misc]
            raise BrokenFileError(f"the compressed data of {self._entry.filename} is damaged") from None
        raise BrokenFileError(f"{self._entry.filename} is cut short")

    def _read_packed(self, most: int) -> bytes:
        packed = self._file.read(min(most, self._packed_left))
        if not packed:
            raise BrokenFileError(f"{self._entry.filename} is cut short")
        self._packed_left -= len(packed)
        return packed


class _CutStream(_MemberStream):
    """Reads a zip entry that was cut short, and ends without an error where its data does."""

    def readinto(self, buffer: Any) -> int:
        try:
            plain = self._inflate(self._inflater, len(buffer)) if self._inflater else self._read_packed(len(buffer))
        except BrokenFileError:
            self._inflater, self._packed_left = None, 0
            return 0
        buffer[: len(plain)] = plain
        return len(plain)
