"""The work that no pipeline can skip: inflate each file once, and write the output's bytes, on every core.

python -m benchmarks.floor CAPTURES OUT. It parses nothing and does no arithmetic.
"""

import os
import struct
import sys
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import deflate


def inflate_and_write(path: Path, out: Path) -> None:
    (member,) = zipfile.ZipFile(path).infolist()
    raw = memoryview(path.read_bytes())
    start = 30 + sum(struct.unpack("<HH", raw[26:30]))
    plain = deflate.deflate_decompress(raw[start : start + member.compress_size], member.file_size)
    with out.open("wb") as file:
        file.writelines([plain, plain])  # float16 takes two bytes for each uint8.
        file.flush()
        os.fsync(file.fileno())


def main(captures: Path, out: Path) -> None:
    out.mkdir(parents=True)
    paths = sorted(captures.rglob("*.npz"))
    with ProcessPoolExecutor() as pool:
        list(pool.map(inflate_and_write, paths, [out / f"{number}.bin" for number in range(len(paths))]))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
