"""Writes an NPZ file whose arrays all grow at once, in constant memory.

`zipfile` writes one member at a time, and an NPY starts with its length. So each array is deflated into a temporary
file as it grows, and finishing only puts the headers around those bytes.

No file here has a buffer. A forked child shares the files, and would write its copy of a buffer into them as it exits.
"""

import io
import struct
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from isal import isal_zlib
from numpy.lib import format as npy

from playmill.storage.files import put_in_place
from playmill.tables.columns import Array

_ZIP64_VERSION, _UTF8_NAMES, _FIRST_DAY, _SEE_ZIP64 = 45, 1 << 11, 0x21, 0xFFFFFFFF
_COPY_BYTES = 1 << 20


class _GrowingArray:
    def __init__(self, like: Array, folder: Path) -> None:
        self._shape, self._dtype = like.shape[1:], like.dtype
        self._rows = self._bytes = self._crc = 0
        self._deflater = isal_zlib.compressobj(1, wbits=-isal_zlib.MAX_WBITS)
        self.deflated = tempfile.TemporaryFile(buffering=0, prefix=".", dir=folder)  # noqa: SIM115

    def append(self, rows: Array) -> None:
        content = rows.tobytes()
        _write_all(self.deflated, self._deflater.compress(content))
        self._rows, self._bytes = self._rows + len(rows), self._bytes + len(content)
        self._crc = isal_zlib.crc32(content, self._crc)

    def write(self, name: bytes, out: IO[bytes]) -> bytes:
        """Writes the array into `out` as a member of a zip, and returns its entry for the zip's central directory."""
        described = {"descr": npy.dtype_to_descr(self._dtype), "fortran_order": False}
        buffer = io.BytesIO()
        npy.write_array_header_1_0(buffer, described | {"shape": (self._rows, *self._shape)})
        header = buffer.getvalue()
        # The NPY header goes before the deflated rows as a stored block, which deflate allows.
        first_block = struct.pack("<BHH", 0, len(header), len(header) ^ 0xFFFF) + header
        _write_all(self.deflated, self._deflater.flush())
        crc = isal_zlib.crc32_combine(isal_zlib.crc32(header), self._crc, self._bytes)
        sizes = len(header) + self._bytes, len(first_block) + self.deflated.tell()
        start = out.tell()
        fields = _ZIP64_VERSION, _UTF8_NAMES, zipfile.ZIP_DEFLATED, 0, _FIRST_DAY, crc, _SEE_ZIP64, _SEE_ZIP64
        common = struct.pack("<5H3LH", *fields, len(name))
        local_header = b"PK\3\4" + common + struct.pack("<H", 20) + name + struct.pack("<2H2Q", 1, 16, *sizes)
        _write_all(out, local_header + first_block)
        self.deflated.seek(0)
        while block := self.deflated.read(_COPY_BYTES):
            _write_all(out, block)
        entry = struct.pack("<H", _ZIP64_VERSION) + common + struct.pack("<4H2L", 28, 0, 0, 0, 0, _SEE_ZIP64)
        return b"PK\1\2" + entry + name + struct.pack("<2H3Q", 1, 24, *sizes, start)


class GrowingNpz:
    """An NPZ file whose arrays can be appended to, and which appears at `path` only when `finish` is called.

    Until then the rows are in hidden temporary files, so a crash leaves no file that a build would read.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._arrays: dict[str, _GrowingArray] = {}

    def append(self, rows: dict[str, Array]) -> None:
        for name, values in rows.items():
            if name not in self._arrays:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._arrays[name] = _GrowingArray(values, self.path.parent)
            self._arrays[name].append(values)

    def finish(self) -> None:
        staged = self.path.with_name(f".{self.path.stem}.unfinished")
        try:
            with staged.open("xb", buffering=0) as out:
                directory = b"".join(each.write(f"{name}.npy".encode(), out) for name, each in self._arrays.items())
                _write_all(out, directory + _end_of_zip(len(self._arrays), out.tell(), len(directory)))
            put_in_place(staged, self.path)
        finally:
            staged.unlink(missing_ok=True)

    def close(self) -> None:
        for array in self._arrays.values():
            with suppress(OSError):  # A network drive may report a failed write only now.
                array.deflated.close()


def _write_all(file: IO[bytes], content: bytes) -> None:
    """Writes all of `content`, in a loop, since an unbuffered file may take only a part in one call."""
    left = memoryview(content)
    while left:
        left = left[file.write(left) :]


def _end_of_zip(members: int, start: int, size: int) -> bytes:
    """Returns the records that end a ZIP64 file, whose central directory has `size` bytes from the offset `start`."""
    return (
        struct.pack("<4sQ2H2L4Q", b"PK\6\6", 44, _ZIP64_VERSION, _ZIP64_VERSION, 0, 0, members, members, size, start)
        + struct.pack("<4sLQL", b"PK\6\7", 0, start + size, 1)
        + struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, members, members, size, min(start, _SEE_ZIP64), 0)
    )
