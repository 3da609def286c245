"""Finds the recorded frames that the samples of a raw or compact version show."""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

import numpy as np

from playmill.loading.augment import Augmented
from playmill.loading.checks import check_samples
from playmill.loading.shard_reader import ShardReader, reading, shared_maps
from playmill.model.names import FRAME_FILE, frame_numbers_of
from playmill.model.schema import Stream
from playmill.normalize.picks import BLANK, Picks
from playmill.storage.frames import Form, OpenFrames
from playmill.tables.columns import Array, Columns
from playmill.versions.manifest import Manifest

_SOON_CACHED_BYTES = 4 << 30


class RawFrames:
    """Reads a version's frame files, of which each image has one for each recording, all in one form.

    A file's number is its place in `ShardReader.files`.
    """

    def __init__(self, version: Path, manifest: Manifest, shards: ShardReader) -> None:
        self._shards, self._files = shards, shards.files
        self._images = {image.name: image for image in manifest.stored_schema.images}
        self._stacks = {each.name: each.shape[0] for each in manifest.tensors if each.name in self._images}
        self._ids = np.unique(np.array([file.id for file in manifest.frame_files], np.int64))
        first = len(self._files) - len(manifest.frame_files)
        self._firsts = {name: first + place * len(self._ids) for place, name in enumerate(sorted(self._images))}
        self.forms = {name: file.form for name, file in {each.tensor: each for each in manifest.frame_files}.items()}
        self._openers = {name: _opener(self.forms[name], image) for name, image in self._images.items()}
        self._asks_ahead = sum(file.bytes for file in manifest.frame_files) > _SOON_CACHED_BYTES
        self._mapped = shared_maps()
        self._is_checked = shards.checks.new_sample_marks(len(shards))

    def picks(
        self, image: str, positions: Array, stack: int, augmented: Augmented | None = None, blank: Array | None = None
    ) -> Picks:
        """Picks the newest `stack` frames of an image at each of `positions`, which has a row for each sample.

        `augmented` says how each sample is changed, and `blank` marks the positions that give zeros.
        """
        check_samples(self._is_checked, positions, self._check)
        partner = augmented.mirror.partners[image] if augmented and augmented.mirror else image
        recordings, by_image = self._slots_at(positions.ravel(), [(image, stack), (partner, stack)])
        slots, files = by_image[image], recordings + self._firsts[image]
        if augmented and partner != image:
            swapped = augmented.is_mirrored.repeat(positions.shape[1])
            slots[swapped] = by_image[partner][swapped]
            files[swapped] += self._firsts[partner] - self._firsts[image]
        if blank is not None:
            slots[blank.ravel()] = BLANK
        form, stream = self.forms[image], self._images[image]
        for number in np.unique(files).tolist() if self._asks_ahead else []:
            with reading(path := self._shards.paths[number]):
                form.prefetch(path, stream, slots[files == number])
        changes = augmented.changes.repeat(positions.shape[1] * stack, axis=0) if augmented else None
        picks = Picks(self._open_as(image), files.astype(np.int32).repeat(stack), slots.ravel(), changes=changes)
        return form.in_one_batch(picks, stream)

    def _slots_at(self, positions: Array, stacks: Iterable[tuple[str, int]]) -> tuple[Array, Columns]:
        """Reads from the shards which recording each sample is from, and its newest slots of some images."""
        slots = {image: np.empty((len(positions), stack), np.int32) for image, stack in stacks}
        ids = np.empty(len(positions), np.int64)
        self._shards.read(positions, {frame_numbers_of(image): own for image, own in slots.items()} | {FRAME_FILE: ids})
        return np.searchsorted(self._ids, ids), slots

    def _check(self, positions: Array) -> None:
        """Checks every frame of every image of those samples."""
        recordings, by_image = self._slots_at(positions, self._stacks.items())
        for image, slots in by_image.items():
            self._check_image(image, recordings + self._firsts[image], slots)

    def _check_image(self, image: str, files: Array, slots: Array) -> None:
        checks, opened = self._shards.checks, self._open_as(image)
        unchecked = (slots != BLANK) & ~checks.is_file_sound[files, None]
        files, slots = files[np.nonzero(unchecked)[0]], slots[unchecked]
        for ranges in self.forms[image].ranges_of(self._images[image], files, slots, opened):
            checks.require_sound(ranges, lambda number: opened(number).content)

    def _open_as(self, image: str) -> Callable[[int], OpenFrames]:
        """Returns a function that opens a file of this image, or of its mirror partner, by its number."""
        paths, files, opener = self._shards.paths, self._files, self._openers[image]
        return lambda number: self._mapped(paths[number], files[number].bytes, opener)


@cache
def _opener(form: Form, image: Stream) -> Callable[[Path, int], OpenFrames]:
    """Returns the same function for equal arguments, so that the datasets of a version share their open files."""
    return lambda path, size: form.open(path, image, size)
