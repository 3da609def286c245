"""Small recordings of random pixels, saved as recorders save them."""

import numpy as np

from support.reference import KEYS


def tedd_rows(seed, count=6, shape=(6, 8, 3)):
    """A window of five frames that slides by one a row, and labels that count 0, 1, 2 and so on."""
    frames = np.random.default_rng(seed).integers(0, 256, (count + 4, *shape), np.uint8)
    return [[*frames[row : row + 5].copy(), np.array(KEYS[row % len(KEYS)])] for row in range(count)]


def object_table(rows):
    table = np.empty((len(rows), len(rows[0])), object)
    for row, column in np.ndindex(table.shape):
        table[row, column] = rows[row][column]
    return table


def save_rows(path, rows, *, compress=True):
    return save_arrays(path, compress=compress, arr_0=object_table(rows))


def save_arrays(path, *, compress=True, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        (np.savez_compressed if compress else np.savez)(file, **arrays)
    return path
