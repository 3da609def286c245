"""Fills a batch from a version, whichever its storage."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from playmill.loading.augment import Mirror
from playmill.loading.batches import BATCHES_AHEAD, Batch, BufferPool, Unfilled
from playmill.loading.order import ClipNeeds
from playmill.loading.shard_reader import RawFrames, ShardReader
from playmill.loading.table_columns import read_table_columns
from playmill.loading.windows import Timeline, Windows
from playmill.merge.samples import sample_ids
from playmill.model.errors import PlaymillError
from playmill.model.names import (
    BRANCHES,
    CLIP,
    EPISODE_ROW,
    FRAMES,
    INDEX,
    IS_FIRST,
    MAP_HIDDEN,
    RECORDING,
    SAMPLE_ID,
    SPLITS,
    TRAIN,
    is_pad_of,
)
from playmill.model.own_columns import TEXT
from playmill.model.schema import Stream
from playmill.normalize.picks import MIRRORED, Picks, planar_bytes
from playmill.recipes.function import Functions
from playmill.recipes.resolve import restore_recipe
from playmill.recipes.transforms import Transform
from playmill.tables.columns import Array, Columns, take
from playmill.versions.cache import fetch_labels
from playmill.versions.manifest import Manifest, Version
from playmill.versions.splits import Splits
from playmill.versions.tables import read_episodes
from playmill.versions.tensor_file import sample_bytes

if TYPE_CHECKING:
    import pandas as pd

_PIECE_BYTES = 60 << 20  # Large, since the Python around each piece holds the GIL.
_QUEUED_BYTES, _JOBS_FOR_A_DECODING_THREAD = 128 << 20, 4


class Request(NamedTuple):
    """Says which samples make up one batch, which of them have the minimap hidden, and how they are augmented."""

    positions: Array
    """Where the samples are in the split."""
    ids: Array
    hidden: Array
    changes: Array | None = None
    """A row of shift, flip and colour changes for each sample, from `draw_changes`. None without augmentation."""
    mirror: Mirror | None = None
    is_first: Array | None = None
    """Whether each sample starts its row anew, if the batches are consecutive."""

    def part(self, part: slice) -> "Request":
        changes = None if self.changes is None else self.changes[part]
        return Request(self.positions[part], self.ids[part], self.hidden[part], changes, self.mirror)

    @property
    def is_mirrored(self) -> Array:
        assert self.changes is not None
        return self.changes[:, MIRRORED].astype(bool)


class SampleReader:
    """Fills batches with the samples of one split, or of all, from any thread.

    The constructor prepares the recipes and windows, so a mistake in them raises at once and filling needs no lock.
    """

    def __init__(
        self,
        version: Path,
        manifest: Manifest,
        split: str,
        functions: Functions | None,
        windows: Windows,
        url: str | None = None,
    ) -> None:
        self.manifest, self.windows, self.tensors = manifest, windows, windows.tensors
        self._version, self._split, self._functions, self._url = version, split, functions, url
        schema = manifest.stored_schema
        stored = self.splits = Splits.named(version, manifest, split)
        wanted = {each.name for each in self.tensors}
        self.shards = ShardReader(version, stored, manifest, {each.name for each in manifest.tensors} - wanted)
        self.raw_images = self._transforms(
            [each for each in schema.images if manifest.frame_files and each.name in wanted]
        )
        """The transform of each image that is stored as recorded, and so is normalised as it is read."""
        self._raw_frames = RawFrames(manifest, self.shards, url) if self.raw_images else None
        self._steps = {each.name: each.shape[0] for each in self.tensors if each.name in self.raw_images}
        forms = self._raw_frames.forms if self._raw_frames else {}
        self.clipped = [name for name in self.raw_images if self._raw_frames and name in self._raw_frames.clipped]
        """The images that are stored as clips of video."""
        decoded = sum(
            self._steps[name] * self.raw_images[name].stored.bytes for name in self._steps if forms[name].is_compressed
        )
        self._sample_bytes = max(sample_bytes(self.tensors), decoded)
        self._as_stored = [
            each.name for each in manifest.tensors if each.name in wanted - {*windows.offsets, *self.raw_images}
        ]
        self._pools: tuple[tuple[int, int], dict[str, BufferPool]] = (0, 0), {}
        self._map: tuple[tuple[Any, ...], Array] | None = None
        """How to hide the minimap in normalised frames: the slices that select it, and what black becomes there.

        None until `prepare_hiding` sets it, and always for frames that get their recipe as they are loaded.
        """

        hides_some_maps = SPLITS[TRAIN] in stored.names and 0 < manifest.shard_settings.hide_map_prob < 1
        if hides_some_maps and FRAMES in windows.offsets and not self.raw_images:
            raise PlaymillError(
                "This version hides the map in only some steps, so a window of frames would show it in the others: "
                "build with storage=raw or compact, or with hide_map_prob=0 and pass that to batches."
            )
        zeroed = [name for name in windows.offsets if windows.pad == "zeros" and name not in self.raw_images]
        inputs = self._transforms([each for each in schema.inputs if each.name in zeroed])
        self._blanks: dict[str, Any] = {name: inputs[name].blank() if name in inputs else 0 for name in zeroed}
        if BRANCHES in zeroed:  # Bin 0 is a control's most negative, so padding takes the bin that holds zero.
            bins = manifest.recipe.bins
            self._blanks[BRANCHES] = np.array(
                [bins[each].zero if each in bins else 0 for each in schema.controls[BRANCHES]]
            )
        self._blanks |= {each.name: "" for each in windows.of_labels if each.name in zeroed and each.dtype == TEXT}
        of_labels = windows.of_labels
        self._of_labels = read_table_columns(self.label_files(), stored.samples, of_labels) if of_labels else {}
        if windows.offsets:
            _ = self.timeline

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self._version, self.manifest, self._split)

    @cached_property
    def clips(self) -> Array:
        """The number of each sample's clip, counted in the order of play. Only a version with clips has these."""
        return np.asarray(self.splits.in_order_of_play(CLIP).astype(np.int32)[self.timeline.places])

    @cached_property
    def ids(self) -> Array:
        """Each sample's id. With clips it is worked out from the timeline, so reading needs no label table."""
        if not self.clipped:
            return self.column(SAMPLE_ID)
        sources, in_order_of_play = self.manifest.sources, self.splits.in_order_of_play
        numbers = {each.path: number for number, each in enumerate(sources)}
        recordings = np.array([numbers[path] for path in self.episodes[RECORDING].to_pylist()])
        contents, rows = [each.content for each in sources], in_order_of_play(INDEX)
        return np.asarray(sample_ids(contents, recordings[in_order_of_play(EPISODE_ROW)], rows)[self.timeline.places])

    @cached_property
    def episodes(self) -> pa.Table:
        """The table of the episodes of every split."""
        return read_episodes(Version(self._version, self.manifest))

    def label_files(self) -> list[Path]:
        fetch_labels(self._version, self._url)
        return self.splits.label_files()

    def column(self, name: str) -> Array:
        """Reads one column of the label table."""
        fetch_labels(self._version, self._url)
        return self.splits.column(name)

    def read_labels(self) -> "pd.DataFrame":
        import pandas as pd

        with ExitStack() as stack:
            files = [stack.enter_context(pq.ParquetFile(path, pre_buffer=False)) for path in self.label_files()]
            # Converting a column at a time takes less time and memory than converting the whole table.
            columns = {
                name: pa.concat_tables(file.read([name]) for file in files).to_pandas()[name]
                for name in files[0].schema_arrow.names
            }
        return pd.DataFrame(columns, copy=False)

    @cached_property
    def kept_labels(self) -> "pd.DataFrame":
        """The label table, kept so that a loop over the episodes reads it only once. No user gets this copy."""
        return self.read_labels()

    def prepare_clips(self, buffer_bytes: float) -> ClipNeeds | None:
        """Sets how much decoded video may be kept. Returns what a clip's samples need, or None without clips."""
        if not (self._raw_frames and self.clipped):
            return None
        self._raw_frames.buffer.most_bytes = buffer_bytes
        sizes = {name: planar_bytes(*self.raw_images[name].stored.shape[:2]) for name in self.clipped}
        return ClipNeeds.of(
            [(size, self.windows.offsets.get(name, range(1 - self._steps[name], 1))) for name, size in sizes.items()]
        )

    def jobs_ahead(self, size: int, workers: int) -> int:
        """Returns how many jobs to have started, so that this many threads never wait for one."""
        # One batch may have several clips to decode and the next none, so more are queued if they are small.
        fitting = _QUEUED_BYTES // (size * self._sample_bytes) if self.clipped else 0
        return max(workers, min(_JOBS_FOR_A_DECODING_THREAD * workers, fitting))

    def pools(self, size: int, workers: int = 1) -> dict[str, BufferPool]:
        """Returns each tensor's pool of memory for batches of this size. Later epochs reuse the pools."""
        in_use = max(BATCHES_AHEAD, workers) + 2  # The caller holds two more.
        if (size, in_use) != self._pools[0]:
            self._pools = (size, in_use), {tensor.name: BufferPool(tensor, size, in_use) for tensor in self.tensors}
        return self._pools[1]

    def prepare_hiding(self) -> None:
        """Gets ready to hide minimaps as batches are read, or raises if this version does not allow that."""
        record = self.manifest.recipe
        if not record.hide_map_box:
            raise PlaymillError("hide_map_prob needs the minimap's box: build the dataset with hide_map_box set.")
        if self.raw_images or self._map or all(each.name != FRAMES for each in self.tensors):
            return
        frames = None if record.source_hash else self._transforms(self.manifest.stored_schema.images[:1])[FRAMES]
        if not (frames and (part := frames.hidden_part)):
            cause = "resizing" if frames else "a Python recipe"
            raise PlaymillError(f"The map cannot be found again after {cause}: build with storage=raw or compact.")
        self._map = part, frames.blank()[part]

    def unfilled(self, request: Request, pools: dict[str, BufferPool] | None = None) -> Unfilled:
        """Allocates an empty batch for the request, and returns it with the jobs that fill it, not yet run.

        Its arrays come from `pools`, or else are new.
        """
        count = len(request.ids)
        if pools is None:
            batch: Batch = {each.name: np.empty((count, *each.shape), each.dtype) for each in self.tensors}
        else:
            batch = {name: pool.take(count) for name, pool in pools.items()}
        jobs: list[Callable[[], None]] = [
            partial(self._fill, request.part(piece), take(batch, piece)) for piece in self.pieces(count)
        ]
        return batch | self.marks(request), jobs

    def pieces(self, samples: int) -> list[slice]:
        """Divides a batch into pieces that threads can fill side by side."""
        step = math.ceil(_PIECE_BYTES / self._sample_bytes)
        return [slice(start, start + step) for start in range(0, samples, step)]

    def marks(self, request: Request) -> Columns:
        """Returns what a batch has besides its tensors: the ids, unless those have a window, and any `is_first`."""
        ids = {} if SAMPLE_ID in self.windows.offsets else {SAMPLE_ID: request.ids}
        return ids if request.is_first is None else ids | {IS_FIRST: request.is_first.copy()}

    def _fill(self, request: Request, out: Columns) -> None:
        for name, picks in self.fill_all_but_raw_images(request, out).items():
            self.raw_images[name].fill(picks, out[name])

    def fill_all_but_raw_images(self, request: Request, out: Columns) -> dict[str, Picks]:
        """Fills `out` with every tensor of the batch except the images that are normalised as they are read.

        Returns, for each of those images, the `Picks` that say which stored frames the caller must normalise.
        """
        stored = {name: out[name] for name in self._as_stored}
        if self.raw_images:
            stored[MAP_HIDDEN] = np.empty(len(request.ids), bool)
        self.shards.read(request.positions, stored)
        for name in self._of_labels.keys() - self.windows.offsets.keys():
            out[name][:] = self._of_labels[name][request.positions]
        reached = {}
        for name, offsets in self.windows.offsets.items():
            is_input = bool(self.manifest.sample_schema.input(name))
            reached[name], out[is_pad_of(name)][:] = self.timeline.reach(request.positions, offsets, is_input=is_input)
            if name in self._of_labels:
                out[name][:] = self._of_labels[name][reached[name]]
            elif name not in self.raw_images:
                self.shards.read(reached[name].ravel(), {name: out[name].reshape(-1, *out[name].shape[2:])})
        if request.mirror:
            request.mirror.change_targets(out, request.is_mirrored)
        for name, blank in self._blanks.items():
            out[name][out[is_pad_of(name)]] = blank
        if self._map:
            part, zeros = self._map
            for place in np.flatnonzero(request.hidden).tolist():
                out[FRAMES][place][part] = zeros
        hidden = request.hidden | stored.get(MAP_HIDDEN, False)
        return {name: self._picks(name, request, hidden, reached.get(name), out) for name in self.raw_images}

    def _picks(self, image: str, request: Request, hidden: Array, window: Array | None, out: Columns) -> Picks:
        assert self._raw_frames
        steps = self._steps[image]
        swap = (request.mirror.partners[image], request.is_mirrored) if request.mirror else None
        if window is None:
            picks = self._raw_frames.picks(image, request.positions[:, None], steps, swap)
        else:
            blank = out[is_pad_of(image)] if self.windows.pad == "zeros" else None
            picks = self._raw_frames.picks(image, window, 1, swap, blank)
        changes = None if request.changes is None else request.changes.repeat(steps, axis=0)
        return replace(picks, hidden=hidden.repeat(steps), changes=changes)

    def _transforms(self, inputs: Sequence[Stream]) -> dict[str, Transform]:
        if not inputs:
            return {}
        manifest = self.manifest
        return restore_recipe(manifest.recipe, manifest.stored_schema, manifest.tensors, self._functions, inputs)
