"""One member of a zip as a stream, with its size and CRC checked.

`zipfile` reads the directory. Its own streams go through zlib, which is slower than ISA-L.
"""

import io
import struct
import zipfile
from pathlib import Path
from typing import Any

from isal import igzip_lib, isal_zlib

from playmill.errors import BrokenFileError, RecordingError
from playmill.formats.zip_entries import CutEntry, decode_name

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_DIRECTORY_MAGIC = b"PK\x01\x02"
_READ_BYTES = 256 << 10
_BEST_DEFLATE_RATIO = 1032


def open_member(path: Path, entry: zipfile.ZipInfo) -> io.BufferedReader:
    if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise RecordingError(
            f"{entry.filename} is encrypted, or compressed in a way that NumPy does not write. "
            "Save it again with np.savez_compressed."
        )
    if isinstance(entry, CutEntry):
        return io.BufferedReader(_CutStream(path, entry))
    if not _is_plausible(entry, path.stat().st_size):
        raise BrokenFileError(f"the zip's entry for {entry.filename} is damaged")
    return io.BufferedReader(_MemberStream(path, entry))


def _is_plausible(entry: zipfile.ZipInfo, zip_size: int) -> bool:
    """No CRC covers the directory, and damage to it can hide a member such as `terminals`."""
    return (
        0 <= entry.header_offset <= zip_size - entry.compress_size
        and entry.file_size <= entry.compress_size * _BEST_DEFLATE_RATIO
        and (entry.file_size > 0 or entry.CRC == 0)
        and not entry.comment.startswith(_DIRECTORY_MAGIC)  # It has swallowed the next entry.
    )


class _MemberStream(io.RawIOBase):
    def __init__(self, path: Path, entry: zipfile.ZipInfo) -> None:
        self._file = path.open("rb")
        self._entry = entry
        self._packed_left, self._plain_left = entry.compress_size, entry.file_size
        self._crc = 0
        self._inflater = igzip_lib.IgzipDecompressor() if entry.compress_type else None
        self._file.seek(entry.header_offset)
        header = self._file.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size, b"\0")
        magic, name_length, extra_length = _LOCAL_HEADER.unpack(header)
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
            raise BrokenFileError(f"{self._entry.filename} fails its CRC check, so the file is damaged")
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
    """Whatever can be read, and then a plain end."""

    def readinto(self, buffer: Any) -> int:
        try:
            plain = self._inflate(self._inflater, len(buffer)) if self._inflater else self._read_packed(len(buffer))
        except BrokenFileError:
            self._inflater, self._packed_left = None, 0
            return 0
        buffer[: len(plain)] = plain
        return len(plain)
