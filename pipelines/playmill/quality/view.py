"""Gives the audits a small view of a session: thumbnails of its first image, or else numbers from its first input."""

from pathlib import Path

import numpy as np

from playmill.sessions.session import THUMBNAILS, Session, read_frame_hashes, require_sound
from playmill.sessions.thumbnails import read_thumbnails
from playmill.storage.forms import PLAIN
from playmill.tables.columns import Array, Columns
from playmill.tables.hashing import row_hashes

_BLOCK_NUMBERS = 1 << 17
_MOST_ENTRIES = 64
_LOOK_ROWS = 200
_LOOK_COLUMNS = 4
_ABOVE_GRAIN = 8
INVISIBLE = 0.25 / 255


class View:
    def __init__(self, rows: Columns, session: Session, folder: Path) -> None:
        stream = session.sample_schema.main_input
        self.is_image, self._slots = stream.is_image, rows[stream.name][:, -1]
        require_sound(folder, session, THUMBNAILS if self.is_image else PLAIN.file_name(stream.name))
        if self.is_image:
            self._small, self._hashes = read_thumbnails(folder, stream), read_frame_hashes(folder, session)
        else:
            blocks = PLAIN.blocks(folder / PLAIN.file_name(stream.name), stream)
            parts = [(_entries(block), row_hashes(block)) for block in blocks]
            self._small, self._hashes = map(np.concatenate, zip(*parts, strict=True))
        self._block_rows = _BLOCK_NUMBERS // self._small[0].size
        some = self._small[:: max(1, len(self._small) // 10_000)]
        spread = np.ones(1) if self.is_image else some.std(axis=0, dtype=np.float64)
        self._scale = np.where(spread == 0, 1, spread).astype(np.float32)

    def seen(self, rows: Array | slice) -> Array:
        """Returns the thumbnail of each row's newest frame, or up to 64 of its numbers, in standard deviations."""
        small = self._small.take(self._slots[rows], axis=0).astype(np.float32)
        return small if self.is_image else np.asarray(small / self._scale)

    def change_and_contrast(self) -> tuple[Array, Array | None]:
        """Returns each row's change since the row before, and for pictures each row's contrast.

        The change is that of the pixel that changes most, so that a small ball counts as motion and grain does not.
        """
        count = len(self._slots)
        change, contrast = np.zeros(count, np.float32), np.zeros(count, np.float32)
        for start in range(0, count, self._block_rows):
            first, stop = max(start - 1, 0), start + self._block_rows
            seen = self.seen(slice(first, stop))
            change[first + 1 : stop] = _largest(np.diff(seen, axis=0))
            if self.is_image:
                pixels = np.ascontiguousarray(seen.reshape(len(seen), -1, seen.shape[-1]).swapaxes(1, 2))
                contrast[first:stop] = np.ptp(pixels, axis=2).max(axis=1)
        change[0] = change[min(1, count - 1)]
        return change, contrast if self.is_image and self._small[0, ..., 0].size > 1 else None

    def distance(self, rows: Array, others: Array) -> Array:
        return np.concatenate([_largest(self.seen(rows[at]) - self.seen(others[at])) for at in self.blocks(len(rows))])

    def is_only_grain(self, rows: Array, others: Array) -> Array:
        """Says whether the pictures at `rows[i]` and `others[i]` differ only by noise, with no spot that stands out."""
        answers = []
        for at in self.blocks(len(rows)):
            sizes = abs(self.seen(rows[at]) - self.seen(others[at])).reshape(-1, self._small[0].size)
            grain = np.quantile(sizes, 0.75, axis=1, method="lower")
            answers.append(sizes.max(axis=1) <= np.maximum(_ABOVE_GRAIN * grain, INVISIBLE))
        return np.concatenate(answers)

    def blocks(self, count: int) -> list[slice]:
        """Cuts `count` rows into slices that are small enough to hold in memory."""
        return [slice(start, start + self._block_rows) for start in range(0, count or 1, self._block_rows)]

    def same_as_before(self) -> Array:
        hashes = self._hashes[self._slots]
        return np.append(False, hashes[1:] == hashes[:-1])

    def look(self, sound: Array) -> Array | None:
        """Returns a tiny mean picture of the rows in the mask `sound`, or None if the mask is empty.

        For vectors it returns each entry's mean and standard deviation. It samples 200 rows at most.
        """
        rows = np.flatnonzero(sound)
        if not len(rows):
            return None
        some = self._small[self._slots[rows[:: -(-len(rows) // _LOOK_ROWS)]]].astype(np.float64)
        mean = some.mean(axis=0)
        if not self.is_image:
            return np.nan_to_num(np.stack([mean, some.std(axis=0)]).astype(np.float32))
        bands = np.array_split(mean, min(_LOOK_COLUMNS, mean.shape[1]), axis=1)
        return np.stack([band.mean(axis=1) for band in bands], axis=1).round(4)


def _largest(differences: Array) -> Array:
    sizes = abs(differences).reshape(len(differences), np.prod(differences.shape[1:]))
    # NumPy is slow along a short last axis.
    return np.asarray(sizes.T.copy().max(axis=0) if sizes.shape[1] < 32 else sizes.max(axis=1))


def _entries(vectors: Array) -> Array:
    """Returns up to 64 of each vector's numbers, evenly spaced."""
    flat = vectors.reshape(len(vectors), -1)
    return flat[:, :: -(-flat.shape[1] // _MOST_ENTRIES)].astype(np.float32)
