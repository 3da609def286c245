"""Reads what a version stores of its samples: label tables, rows of shards, and the frames that those rows point to.

Any thread may read, and few files are open at once.
"""

from collections.abc import Collection, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

from playmill.loading.clip_reader import ClipBuffer, LocalClips
from playmill.loading.files import Opener, VersionFiles, check_samples, reading
from playmill.model.names import FRAME_FILE, frame_numbers_of
from playmill.model.schema import Stream
from playmill.normalize.picks import BLANK, Picks
from playmill.storage.forms import Clipped
from playmill.storage.frames import ByteRanges, Form, map_file, most_maps
from playmill.tables.columns import Array, Columns, read_columns
from playmill.versions.checksums import checked_path
from playmill.versions.manifest import FrameFile, Manifest, Split, StoredFile
from playmill.versions.remote_clips import RemoteClips
from playmill.versions.splits import Splits
from playmill.versions.tensor_file import offsets

_LARGE_SAMPLE_BYTES = 128 << 10
_SOON_CACHED_BYTES = 4 << 30


def read_table(version: Path, table: StoredFile, names: Sequence[str]) -> Columns:
    return read_columns(checked_path(version, table), names)


def read_every_split(version: Path, manifest: Manifest, column: str) -> Array:
    tables = [split.labels for split in manifest.splits.values() if split.samples]
    return np.concatenate([read_table(version, table, [column])[column] for table in tables])


class ShardReader:
    """Reads rows from the shards of one split, by their position in the split.

    The positions after the last sample are those of the observations that followed each episode's last action.
    """

    def __init__(self, version: Path, split: Split | Splits, manifest: Manifest, without: Collection[str] = ()) -> None:
        """`without` names tensors that will never be read, and so need not be checked."""
        self._shards = [*split.shards, *split.last_observations]
        self._starts = np.cumsum([0, *(shard.samples for shard in self._shards)])
        tensors = manifest.stored_tensors
        inputs = manifest.sample_schema.without_targets(tensors)
        self._offsets = [offsets(tensors, each.samples, each.bytes) for each in split.shards]
        self._offsets += [offsets(inputs, each.samples, each.bytes) for each in split.last_observations]
        self._row_bytes = {each.name: each.bytes for each in tensors if each.name not in without}
        self._tensor_starts = np.array(
            [[own.get(name, 0) for name in self._row_bytes] for own in self._offsets], np.int64
        )
        """Where each tensor starts in each shard. It is 0 for the targets, which last observations lack."""
        # A memory map is quicker than reads for a cached file, but holds it open and reads a cold file page by page.
        self._uses_maps = len(self._shards) <= most_maps() // 2
        frame_files = sorted(manifest.frame_files, key=lambda each: (each.tensor, each.id))
        self.files = VersionFiles(version, manifest, [*self._shards, *frame_files])
        self._is_checked = self.files.new_sample_marks(len(self))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, positions: Array, out: Columns) -> None:
        """Copies the samples at `positions` into `out`, which has a C-contiguous array for each tensor that is wanted.

        An array with room for fewer steps than the stored stack gets the newest. Raises if the bytes are damaged.
        """
        check_samples(self._is_checked, positions, self._check)
        shards = np.searchsorted(self._starts, positions, side="right") - 1
        for number in sorted(set(shards.tolist())) if out else []:
            places = np.flatnonzero(shards == number)
            rows = positions[places] - self._starts[number]
            with reading(self.files.paths[number]):
                (self._copy if self._uses_maps else self._read)(number, rows, places, out)

    def _check(self, positions: Array) -> None:
        """Raises unless the bytes of every tensor of the samples at `positions` match their checksums."""
        shards = np.searchsorted(self._starts, positions, side="right") - 1
        tensor_starts, row_bytes = self._tensor_starts[shards], np.array(list(self._row_bytes.values()), np.int64)
        starts = tensor_starts + (positions - self._starts[shards])[:, None] * row_bytes
        samples, tensors = np.nonzero(tensor_starts)
        ranges = ByteRanges(shards[samples], starts[samples, tensors], row_bytes[tensors])
        self.files.require_sound(ranges, self._content)
        for number in set(shards.tolist()):  # Small samples share blocks, so most need no check of their own.
            if self.files.is_file_sound[number]:
                self._is_checked[self._starts[number] : self._starts[number + 1]] = True

    def _content(self, number: int) -> Array:
        content: Array = self.files.open(number, map_file)
        return content

    def _copy(self, number: int, rows: Array, places: Array, out: Columns) -> None:
        shard, content = self._shards[number], self._content(number)
        for name, column in out.items():
            start, strides = self._start(number, name, column), (self._row_bytes[name], *column.strides[1:])
            stored = np.ndarray((shard.samples, *column.shape[1:]), column.dtype, content, start, strides)
            if column[0].nbytes < _LARGE_SAMPLE_BYTES:
                column[places] = stored[rows]
                continue
            for row, place in zip(rows.tolist(), places.tolist(), strict=True):  # Gathering would copy twice.
                column[place] = stored[row]

    def _read(self, number: int, rows: Array, places: Array, out: Columns) -> None:
        with open(self.files.paths[number], "rb") as file:  # noqa: PTH123  A Path would be made for each batch.
            for name, column in out.items():
                for row, place in zip(rows.tolist(), places.tolist(), strict=True):
                    target = column[place : place + 1]
                    file.seek(self._start(number, name, column) + row * self._row_bytes[name])
                    if file.readinto(target.data) < target.nbytes:
                        raise EOFError

    def _start(self, number: int, name: str, column: Array) -> int:
        return int(self._offsets[number][name] + self._row_bytes[name] - column[0].nbytes)


class RawFrames:
    """Finds the recorded frames that a version's samples show, unless its shards hold them normalised.

    Each image has one frame file for each recording, all in one form. In `ShardReader.files` they follow the shards,
    sorted by image and then by id.
    """

    def __init__(self, manifest: Manifest, shards: ShardReader, url: str | None = None) -> None:
        """`url` is where the version was pushed, if its clips are to be read from there."""
        self._shards, self._files = shards, shards.files
        self._images = {image.name: image for image in manifest.stored_schema.images}
        self._stacks = {each.name: each.shape[0] for each in manifest.tensors if each.name in self._images}
        self._ids = np.unique(np.array([file.id for file in manifest.frame_files], np.int64))
        first = len(self._files.paths) - len(manifest.frame_files)
        self._firsts = {name: first + place * len(self._ids) for place, name in enumerate(sorted(self._images))}
        self.forms = {name: file.form for name, file in {each.tensor: each for each in manifest.frame_files}.items()}
        self._open = {
            name: partial(self._files.open, opener=_opener(self.forms[name], image))
            for name, image in self._images.items()
        }
        self._asks_ahead = sum(file.bytes for file in manifest.frame_files) > _SOON_CACHED_BYTES
        self._is_checked = self._files.new_sample_marks(len(shards))
        self.clipped = [name for name in self._images if isinstance(self.forms[name], Clipped)]
        """The images that are stored as clips. Each clip is checked as it is decoded."""
        clip_files = {
            number: each for number, each in enumerate(self._files.listed) if isinstance(each, FrameFile) and each.index
        }
        self.buffer = ClipBuffer(RemoteClips(url, clip_files) if url else LocalClips(self._files.paths, clip_files))

    def picks(
        self,
        image: str,
        positions: Array,
        stack: int,
        swap: tuple[str, Array] | None = None,
        blank: Array | None = None,
    ) -> Picks:
        """Returns the `Picks` that locate the newest `stack` frames of `image` at each of `positions`.

        `positions` has a row for each sample. `swap` is another image's name, with a mask of the samples that show that
        image instead. `blank` is a mask of the positions that give frames of zeros. Raises if a frame is damaged.
        """
        if len(self.clipped) < len(self._images):
            check_samples(self._is_checked, positions, self._check)
        partner = swap[0] if swap else image
        recordings, by_image = self._slots_at(positions.ravel(), {image: stack, partner: stack})
        slots, files = by_image[image], recordings + self._firsts[image]
        if swap and partner != image:
            swapped = swap[1].repeat(positions.shape[1])
            slots[swapped] = by_image[partner][swapped]
            files[swapped] += self._firsts[partner] - self._firsts[image]
        if blank is not None:
            slots[blank.ravel()] = BLANK
        form, stream = self.forms[image], self._images[image]
        if image in self.clipped:
            return self.buffer.picks(files.repeat(stack), slots.ravel(), stream.shape)
        for number in np.unique(files).tolist() if self._asks_ahead else []:
            with reading(path := self._files.paths[number]):
                form.prefetch(path, stream, slots[files == number])
        return form.in_one_batch(Picks(self._open[image], files.astype(np.int32).repeat(stack), slots.ravel()), stream)

    def _slots_at(self, positions: Array, stacks: dict[str, int]) -> tuple[Array, Columns]:
        """Returns, for the samples at `positions`, each one's recording number and the slots of its frames by image.

        `stacks` says how many of the newest frames are wanted of each image.
        """
        slots = {image: np.empty((len(positions), stack), np.int32) for image, stack in stacks.items()}
        ids = np.empty(len(positions), np.int64)
        self._shards.read(positions, {frame_numbers_of(image): own for image, own in slots.items()} | {FRAME_FILE: ids})
        return np.searchsorted(self._ids, ids), slots

    def _check(self, positions: Array) -> None:
        """Raises unless every stored frame of the samples at `positions` matches its checksum."""
        recordings, by_image = self._slots_at(
            positions, {name: stack for name, stack in self._stacks.items() if name not in self.clipped}
        )
        for image, slots in by_image.items():
            self._check_image(image, recordings + self._firsts[image], slots)

    def _check_image(self, image: str, files: Array, slots: Array) -> None:
        opened = self._open[image]
        unchecked = (slots != BLANK) & ~self._files.is_file_sound[files, None]
        files, slots = files[np.nonzero(unchecked)[0]], slots[unchecked]
        for ranges in self.forms[image].ranges_of(self._images[image], files, slots, opened):
            self._files.require_sound(ranges, lambda number: opened(number).content)


@cache
def _opener(form: Form, image: Stream) -> Opener:
    """Returns a function that opens an image's frame files in this form.

    Equal arguments give the same function, which is part of the cache's key, so datasets share their open files.
    """
    return lambda path, size: form.open(path, image, size)
