"""Reduces each picture of a session to a *sketch*: 64 numbers, from which the scores predict actions.

A sketch says where things are. It has the brightness of 16 bands of rows, and of 16 bands of columns in the upper half
and in the lower, and then red minus blue in a grid of 4 × 4. Sketches are made from the thumbnails when first needed,
and kept in the session's folder. A session with clips loses its thumbnails, so it gets its sketches as it is read.
"""

from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from playmill.model.names import as_file_name
from playmill.model.schema import Stream
from playmill.sessions.frame_files import damaged_session
from playmill.sessions.session import Session
from playmill.sessions.view import shown_input, view_of
from playmill.storage.caches import read_array_cache, write_array_cache
from playmill.tables.columns import Array

_BANDS, _CELLS = 16, 4
SKETCH_NUMBERS = 3 * _BANDS + _CELLS**2
_REVISION = 2


def sketches_of(session: Session, folder: Path | str) -> Array:
    """Returns a float16 sketch for each slot of the session's `shown_input`, after making them if they are not kept."""
    file = sketch_file(session, folder)
    if (kept := read_array_cache(file, np.float16, mapped=True)) is not None:
        return kept.reshape(-1, SKETCH_NUMBERS)
    if sketch_name(session) in session.checksums:  # Clips would give other sketches, and so other scores.
        raise damaged_session(folder)
    count = session.kept[_recorded_image(session).name]
    view = view_of({shown_input(session).name: np.arange(count)[:, None]}, session, Path(folder))
    sketches = np.empty((count, SKETCH_NUMBERS), np.float16)
    for block in view.blocks(count):
        sketches[block] = sketch(view.seen(block))
    with suppress(PermissionError):  # The store may be read-only.
        write_array_cache(file, sketches)
    return sketches


def sketch_file(session: Session, folder: Path | str) -> str:
    return f"{folder}/{sketch_name(session)}"


def sketch_name(session: Session) -> str:
    return f"sketches-{_REVISION}-{as_file_name(_recorded_image(session).name)}.cache"


def sketch(thumbnails: Array) -> Array:
    """Returns the sketch of each (height, width, colours) thumbnail."""
    signs, counts = _weights(*thumbnails.shape[1:])
    # Thumbnails are float16, so their sums are exact in float64, in whichever order a machine adds them.
    return np.asarray(thumbnails.reshape(len(thumbnails), -1).astype(np.float64) @ signs / counts, np.float16)


def _recorded_image(session: Session) -> Stream:
    shown = shown_input(session)
    return session.recorded_input(shown) or shown


@cache
def _weights(height: int, width: int, depth: int) -> tuple[Array, Array]:
    """Returns the sign with which each value of a thumbnail enters each number of its sketch, and the divisors."""
    row, column, colour = np.indices((height, width, depth)).reshape(3, -1)
    values, signs = np.arange(len(row)), np.zeros((len(row), SKETCH_NUMBERS))
    signs[values, row * _BANDS // height] = 1
    signs[values, (1 + row * 2 // height) * _BANDS + column * _BANDS // width] = 1
    cell = row * _CELLS // height * _CELLS + column * _CELLS // width
    signs[values, 3 * _BANDS + cell] = np.array([1, 0, -1])[colour]  # A grey picture gives its brightness.
    return signs, np.maximum(abs(signs).sum(axis=0), 1)
