"""Streams each file through ISA-L on every core, and keeps nothing: python -m benchmarks.inflating CAPTURES

libdeflate and zlib-ng are a quarter slower than ISA-L on the standard work.
"""

import os
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from isal import igzip_lib

_BLOCK_BYTES = 1 << 18


def inflate(path: Path) -> None:
    """Its first member, which is all that a T.E.D.D. file has."""
    inflater = igzip_lib.IgzipDecompressor()
    with path.open("rb") as file:
        file.seek(30 + sum(struct.unpack("<26xHH", file.read(30))))
        while not inflater.eof:
            inflater.decompress(file.read(_BLOCK_BYTES))


if __name__ == "__main__":
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(inflate, sorted(Path(sys.argv[1]).rglob("*.npz"))))
