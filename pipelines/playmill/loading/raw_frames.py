"""Finds the recorded frames that the samples of a raw or compact version show."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from playmill.loading.augment import Augmented
from playmill.loading.checks import Checks
from playmill.loading.shard_reader import ShardReader, reading, shared_maps
from playmill.model.names import FRAME_FILE, frame_numbers_of
from playmill.model.schema import Stream
from playmill.normalize.picks import BLANK, ArrayFrames, Picks
from playmill.storage.forms import is_pack
from playmill.storage.frames import ask_ahead, plain_frames
from playmill.storage.packs import Pack, decoding_together
from playmill.tables.columns import Array, Columns
from playmill.versions.manifest import Manifest

_SOON_CACHED_BYTES = 4 << 30


class RawFrames:
    """Every image has a file for each recording. They are numbered image by image, and then by their ids."""

    def __init__(self, version: Path, manifest: Manifest, shards: ShardReader) -> None:
        self._shards, self._images = shards, {image.name: image for image in manifest.stored_schema.images}
        self._files = sorted(manifest.frame_files, key=lambda each: (each.tensor, each.id))
        self._ids = np.array([each.id for each in self._files[: len(self._files) // len(self._images)]], np.int64)
        self._firsts = {name: place * len(self._ids) for place, name in enumerate(sorted(self._images))}
        self._paths = [version / file.file for file in self._files]
        self._asks_ahead = sum(file.bytes for file in self._files) > _SOON_CACHED_BYTES
        self._mapped, self._as_plain = shared_maps(), {name: _as_plain(each) for name, each in self._images.items()}
        self.are_packed = is_pack(self._paths[0])
        self._stacks = {each.name: each.shape[0] for each in manifest.tensors if each.name in self._images}
        self.checks = Checks(version, manifest, self._files, len(shards.checks.is_checked), self._mapped.cache_clear)

    def picks(
        self, image: str, positions: Array, stack: int, hidden: Array, augmented: Augmented | None, blank: Array | None
    ) -> Picks:
        """The newest `stack` frames at each of `positions`, which like the last three has a row for each sample."""
        self.checks.check_samples(positions, self._check)
        partner = augmented.mirror.partners[image] if augmented and augmented.mirror else image
        stored: Columns = {
            frame_numbers_of(name): np.empty((positions.size, stack), np.int32) for name in (image, partner)
        }
        stored[FRAME_FILE] = np.empty(positions.size, np.int64)
        self._shards.read(positions.ravel(), stored)
        slots, files = stored[frame_numbers_of(image)], np.searchsorted(self._ids, stored[FRAME_FILE])
        files += self._firsts[image]
        if augmented and partner != image:
            swapped = augmented.is_mirrored.repeat(positions.shape[1])
            slots[swapped] = stored[frame_numbers_of(partner)][swapped]
            files[swapped] += self._firsts[partner] - self._firsts[image]
        if blank is not None:
            slots[blank.ravel()] = BLANK
        for number in np.unique(files).tolist() if self._asks_ahead else []:
            with reading(self._paths[number]):
                ask_ahead(self._paths[number], self._images[image], slots[files == number])
        picks = Picks(
            self._open,
            files.astype(np.int32).repeat(stack),
            slots.ravel(),
            hidden.repeat(positions.shape[1] * stack),
            augmented.changes.repeat(positions.shape[1] * stack, axis=0) if augmented else None,
        )
        stream = self._images[image]
        return decoding_together(picks, self._pack, stream.shape, stream.dtype) if self.are_packed else picks

    def _check(self, positions: Array) -> None:
        """Checks every frame of every image of those samples."""
        stored: Columns = {
            frame_numbers_of(image): np.empty((len(positions), stack), np.int32)
            for image, stack in self._stacks.items()
        }
        stored[FRAME_FILE] = np.empty(len(positions), np.int64)
        self._shards.read(positions, stored)
        for name, image in self._images.items():
            slots = stored[frame_numbers_of(name)]
            files = (np.searchsorted(self._ids, stored[FRAME_FILE]) + self._firsts[name])[np.nonzero(slots != BLANK)[0]]
            slots = slots[slots != BLANK].astype(np.int64)
            if self.are_packed:
                self._check_packed(files, slots)
            else:
                self.checks.require_sound(files, slots * image.bytes, np.full(len(slots), image.bytes), self._content)

    def _check_packed(self, files: Array, slots: Array) -> None:
        """A pack's entries are checked first, since they say where its frames are."""
        for number in (each for each in set(files.tolist()) if not self.checks.is_whole_file_sound(each)):
            pack = self._pack(number)
            index = np.array([[number], [pack.index_start], [len(pack.content) - pack.index_start]])
            self.checks.require_sound(index[0], index[1], index[2], self._content)
            entries = pack.entries[slots[files == number]]
            starts = np.append(entries["start"].astype(np.int64), 0)
            sizes = np.append(entries["size"], entries["head"].max()).astype(np.int64)
            self.checks.require_sound(np.full(len(starts), number), starts, sizes, self._content)

    def _content(self, number: int) -> Array:
        """The very bytes that frames are then served from."""
        return self._pack(number).content if self.are_packed else self._open(number).frames.reshape(-1).view(np.uint8)

    def _open(self, number: int) -> ArrayFrames:
        file = self._files[number]
        return self._mapped(self._paths[number], file.bytes, self._as_plain[file.tensor])

    def _pack(self, number: int) -> Pack:
        return self._mapped(self._paths[number], self._files[number].bytes, Pack)


@cache
def _as_plain(image: Stream) -> Callable[[Array, Path], ArrayFrames]:
    """One function for each shape, so that the datasets of a version share their maps."""
    return lambda content, _: plain_frames(content, image)
