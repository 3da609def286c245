"""Gives the audits a small view of a session: thumbnails of its first image, or else numbers from its first input.

Thumbnails would take more room than clips do. So a session with clips keeps only how its recorded thumbnails changed,
and any others are made from the clips.
"""

from abc import ABC, abstractmethod
from functools import lru_cache
from pathlib import Path

import numpy as np

from playmill.model.schema import Stream
from playmill.normalize.picks import equal_stretches, read_frames
from playmill.sessions.frame_files import frame_files, require_checksum, require_first_of
from playmill.sessions.session import CHANGES, THUMBNAILS, Session, read_checked, read_frame_hashes, require_sound
from playmill.sessions.thumbnails import read_thumbnails, thumbnails
from playmill.storage.clips import CLIP_FRAMES
from playmill.storage.forms import EXACT, PLAIN
from playmill.tables.columns import Array, Columns
from playmill.tables.hashing import row_hashes
from playmill.timed.thumbnail_motion import motion_between

SHORTEST_STRETCH = 20
"""A fault that lasts for fewer rows than this is not reported."""
INVISIBLE = 0.25 / 255
CHANGE = np.dtype([("change", "<f4"), ("contrast", "<f4"), ("drift", "<f4"), ("is_only_grain", "?")])
"""What the `View` methods of those names give for one row."""

_BLOCK_NUMBERS = 1 << 17
_CLIPS_KEPT = 128
_MOST_ENTRIES = 64
_BACKGROUND_ROWS = 50
_LOOK_ROWS = 200
_LOOK_COLUMNS = 4
_ABOVE_GRAIN = 8


def view_of(rows: Columns, session: Session, folder: Path) -> "View":
    main = session.sample_schema.main_input
    if main.is_image and session.recorded_input(main) not in (None, session.recorded_schema.main_input):
        return _OtherCameraView(rows, session, folder)
    return (_ClipView if CHANGES in session.checksums else ThumbnailView)(rows, session, folder)


def shown_input(session: Session) -> Stream:
    """Returns the dataset's main input, or the recording's own main camera if it lacks that and would show black."""
    main, schema = session.sample_schema.main_input, session.sample_schema
    own_main = (each for each in schema.images if session.recorded_input(each) == session.recorded_schema.main_input)
    return main if session.recorded_input(main) else next(own_main)


class View(ABC):
    def __init__(self, rows: Columns, session: Session, folder: Path) -> None:
        shown = shown_input(session)
        self.is_main = shown is session.sample_schema.main_input
        """Whether this shows the dataset's main input, so that it can be compared with other recordings' views."""
        self._stream, self._folder = session.recorded_input(shown) or shown, folder
        self.is_image, self._slots = shown.is_image, rows[shown.name][:, -1]
        self._hashes = self._open(session)
        self._block_rows = _BLOCK_NUMBERS // self._small(self._slots[:1]).size

    @abstractmethod
    def _open(self, session: Session) -> Array:
        """Checks the files that the view needs, and returns the hash of each slot."""

    @abstractmethod
    def _small(self, slots: Array) -> Array:
        """Returns the thumbnail in each slot, or up to 64 of its numbers."""

    @abstractmethod
    def change_and_contrast(self) -> tuple[Array, Array | None]:
        """Returns each row's change since the row before, and for pictures each row's contrast.

        The change is that of the pixel that changes most, so that a small ball counts as motion and grain does not.
        """

    @abstractmethod
    def drift(self, firsts: Array) -> Array:
        """Returns how much each row in `firsts` differs from the last of the `SHORTEST_STRETCH` rows from it on."""

    @abstractmethod
    def is_only_grain(self, firsts: Array) -> Array:
        """Says whether each such change is only noise, with no spot that stands out."""

    def seen(self, rows: Array | slice) -> Array:
        """Returns the thumbnail of each row's newest frame, or up to 64 of its numbers, in standard deviations."""
        return self._small(self._slots[rows]).astype(np.float32)

    def motion_after(self, rows: Array) -> Array:
        """Returns features of the change from each of these rows to the next. A vector's are its entries' changes."""
        if not self.is_image:
            change = self._small(self._slots[rows + 1]) - self._small(self._slots[rows])
            return np.asarray(np.nan_to_num(change).clip(-1e15, 1e15))
        background = np.median(self.seen(rows[:: -(-len(rows) // _BACKGROUND_ROWS)]), axis=0)
        pairs = ((self.seen(rows[at]), self.seen(rows[at] + 1)) for at in self.blocks(len(rows)))
        return np.vstack([motion_between(*each, background) for each in pairs])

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
        some = self._small(self._slots[rows[:: -(-len(rows) // _LOOK_ROWS)]]).astype(np.float64)
        mean = some.mean(axis=0)
        if not self.is_image:
            return np.nan_to_num(np.stack([mean, some.std(axis=0)]).astype(np.float32))
        bands = np.array_split(mean, min(_LOOK_COLUMNS, mean.shape[1]), axis=1)
        return np.stack([band.mean(axis=1) for band in bands], axis=1).round(4)


class ThumbnailView(View):
    """The view of a session that has its thumbnails, or whose first input is no image."""

    def _open(self, session: Session) -> Array:
        stream, folder = self._stream, self._folder
        require_sound(folder, session, THUMBNAILS if self.is_image else PLAIN.file_name(stream.name))
        if self.is_image:
            return read_frame_hashes(folder, session)
        blocks = PLAIN.blocks(folder / PLAIN.file_name(stream.name), stream)
        blocks = map(session.fit.vectors, blocks) if session.fit and session.fit.entries else blocks
        parts = [(_entries(block), row_hashes(block)) for block in blocks]
        self._numbers, hashes = map(np.concatenate, zip(*parts, strict=True))
        spread = self._numbers[:: max(1, len(self._numbers) // 10_000)].std(axis=0, dtype=np.float64)
        self._scale = np.where(spread == 0, 1, spread).astype(np.float32)
        return np.asarray(hashes)

    def _small(self, slots: Array) -> Array:
        # The file is mapped anew each time, so that the pages of a long one do not pile up in memory.
        return (read_thumbnails(self._folder, self._stream) if self.is_image else self._numbers).take(slots, axis=0)

    def seen(self, rows: Array | slice) -> Array:
        return super().seen(rows) if self.is_image else np.asarray(super().seen(rows) / self._scale)

    def change_and_contrast(self) -> tuple[Array, Array | None]:
        count, has_contrast = len(self._slots), False
        change, contrast = np.zeros(count, np.float32), np.zeros(count, np.float32)
        for start in range(0, count, self._block_rows):
            first, stop = max(start - 1, 0), start + self._block_rows
            seen = self.seen(slice(first, stop))
            change[first + 1 : stop] = _largest(np.diff(seen, axis=0))
            if has_contrast := self.is_image and seen[0, ..., 0].size > 1:
                pixels = np.ascontiguousarray(seen.reshape(len(seen), -1, seen.shape[-1]).swapaxes(1, 2))
                contrast[first:stop] = np.ptp(pixels, axis=2).max(axis=1)
        change[0] = change[min(1, count - 1)]
        return change, contrast if has_contrast else None

    def drift(self, firsts: Array) -> Array:
        return np.concatenate([_largest(self._across(firsts[at])) for at in self.blocks(len(firsts))])

    def is_only_grain(self, firsts: Array) -> Array:
        answers = []
        for at in self.blocks(len(firsts)):
            sizes = _sizes(self._across(firsts[at]))
            grain = np.quantile(sizes, 0.75, axis=1, method="lower")
            answers.append(sizes.max(axis=1) <= np.maximum(_ABOVE_GRAIN * grain, INVISIBLE))
        return np.concatenate(answers)

    def changes(self) -> Array:
        """Returns a `CHANGE` for each row."""
        table, firsts = np.zeros(len(self._slots), CHANGE), np.arange(len(self._slots) - SHORTEST_STRETCH + 1)
        table["change"], table["contrast"] = self.change_and_contrast()
        table["drift"][firsts], table["is_only_grain"][firsts] = self.drift(firsts), self.is_only_grain(firsts)
        return table

    def _across(self, firsts: Array) -> Array:
        return np.asarray(self.seen(firsts) - self.seen(firsts + SHORTEST_STRETCH - 1))


class _OtherCameraView(ThumbnailView):
    """The view of a session whose thumbnails show another camera than the dataset's main one. It makes its own."""

    def _open(self, session: Session) -> Array:
        held = frame_files(self._folder, self._stream, session.checksums)
        file = require_first_of(held, (*EXACT, *held), self._folder)
        require_checksum(file.path, file.checksum)
        parts = [(thumbnails(block), row_hashes(block)) for block in file.form.blocks(file.path, self._stream)]
        self._thumbnails, hashes = map(np.concatenate, zip(*parts, strict=True))
        return np.asarray(hashes)

    def _small(self, slots: Array) -> Array:
        return self._thumbnails.take(slots, axis=0)


class _ClipView(View):
    """The view of a session that has `CHANGES` in place of thumbnails."""

    def _open(self, session: Session) -> Array:
        self._changes = np.frombuffer(read_checked(self._folder, session, CHANGES), CHANGE)
        held = frame_files(self._folder, self._stream, session.checksums)
        self._file = require_first_of(held, held, self._folder)  # Each clip is checked as it is read.
        self._of_clip = lru_cache(_CLIPS_KEPT)(self._thumbnails_of)
        return read_frame_hashes(self._folder, session)

    def _small(self, slots: Array) -> Array:
        clips, places = np.divmod(slots, CLIP_FRAMES)
        return np.concatenate([self._of_clip(clip)[places[run]] for clip, run in equal_stretches(clips)])

    def _thumbnails_of(self, clip: int) -> Array:
        frames = self._file.form.open(self._file.path, self._stream)
        return thumbnails(
            read_frames(frames, np.arange(clip * CLIP_FRAMES, min((clip + 1) * CLIP_FRAMES, len(frames))))
        )

    def change_and_contrast(self) -> tuple[Array, Array]:
        return self._changes["change"].copy(), self._changes["contrast"].copy()

    def drift(self, firsts: Array) -> Array:
        return np.asarray(self._changes["drift"][firsts])

    def is_only_grain(self, firsts: Array) -> Array:
        return np.asarray(self._changes["is_only_grain"][firsts])


def _sizes(differences: Array) -> Array:
    return np.asarray(abs(differences).reshape(len(differences), np.prod(differences.shape[1:])))


def _largest(differences: Array) -> Array:
    sizes = _sizes(differences)
    # NumPy is slow along a short last axis.
    return np.asarray(sizes.T.copy().max(axis=0) if sizes.shape[1] < 32 else sizes.max(axis=1))


def _entries(vectors: Array) -> Array:
    """Returns up to 64 of each vector's numbers, evenly spaced."""
    flat = vectors.reshape(len(vectors), -1)
    return flat[:, :: -(-flat.shape[1] // _MOST_ENTRIES)].astype(np.float32)
