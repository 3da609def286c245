"""What users run today: five files at a time, shuffled, normalised frame by frame on one core, and saved.

python -m benchmarks.baseline CAPTURES OUT. It unpickles without restriction, so give it only files you made.
"""

import sys
from pathlib import Path

import numpy as np

from playmill.tables.columns import Array

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
KEYS = ["0000", "1000", "0100", "0010", "0001", "1010", "1001", "0110", "0101"]


def load_rows(path: Path) -> Array:
    return np.load(path, allow_pickle=True)["arr_0"]


def label(row: Array) -> int:
    return KEYS.index("".join(str(int(key)) for key in row[5]))


def normalized(frame: Array) -> Array:
    shift = np.array(MEAN, np.float16) / np.array(STD, np.float16)
    return (np.array(frame).astype(np.float16) / np.float16(255) - shift).transpose(2, 0, 1)


def main(captures: Path, out: Path) -> None:
    out.mkdir(parents=True)
    paths = sorted(captures.rglob("*.npz"))
    for start in range(0, len(paths), 5):
        rows = np.concatenate([load_rows(path) for path in paths[start : start + 5]])
        np.random.default_rng(0).shuffle(rows)
        frames = np.empty((len(rows), 5, 3, *rows[0, 0].shape[:2]), np.float16)
        for sample, step in np.ndindex(len(rows), 5):
            frames[sample, step] = normalized(rows[sample, step])
        np.save(out / f"frames-{start}.npy", frames)
        np.save(out / f"labels-{start}.npy", [label(row) for row in rows])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
