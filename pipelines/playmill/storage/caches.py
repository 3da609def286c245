"""Keeps an array that can be made again in one file, which ends with its own checksum."""

import uuid
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import DTypeLike

from playmill.storage.files import DIGEST_BYTES, put_in_place, read_file
from playmill.storage.frames import map_file
from playmill.tables.columns import Array


def write_array_cache(file: Path | str, values: Array) -> None:
    """Writes the array's bytes, without its shape. The file appears whole, so no lock is needed."""
    staged, content = Path(f"{file}.{uuid.uuid4().hex}"), np.ascontiguousarray(values).data
    try:
        with staged.open("wb") as out:
            out.write(content)
            out.write(xxhash.xxh3_128_digest(content))
        put_in_place(staged, Path(file), sync=False)
    finally:
        staged.unlink(missing_ok=True)


def read_array_cache(file: Path | str, dtype: DTypeLike, *, mapped: bool = False) -> Array | None:
    """Returns the file's values as a flat, read-only array, or None if it is missing or damaged.

    A `mapped` array takes no memory of its own, but Windows cannot delete its file while it lives.
    """
    try:
        content = map_file(file).data if mapped else memoryview(read_file(file))
    except FileNotFoundError:
        return None
    values, digest = content[:-DIGEST_BYTES], content[-DIGEST_BYTES:]
    return np.frombuffer(values, dtype) if xxhash.xxh3_128_digest(values) == digest else None
