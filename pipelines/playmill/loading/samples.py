"""Fills a batch from a version, whichever its storage."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playmill.loading.augment import Augmented
from playmill.loading.buffers import BufferPool
from playmill.loading.raw_frames import RawFrames
from playmill.loading.shard_reader import ShardReader, read_table
from playmill.loading.timeline import Timeline
from playmill.loading.windows import ENDINGS, Windows
from playmill.model.errors import PlaymillError
from playmill.model.names import FRAMES, MAP_HIDDEN, SPLITS, TRAIN, is_pad_of
from playmill.model.schema import Stream
from playmill.normalize.picks import Picks
from playmill.recipes.function import Functions
from playmill.recipes.resolve import restore_recipe
from playmill.recipes.transforms import Normalizer
from playmill.tables.columns import Array, Columns
from playmill.versions.manifest import Manifest


class Request(NamedTuple):
    positions: Array
    """In the split."""
    ids: Array
    hidden: Array
    augmented: Augmented | None

    def part(self, part: slice) -> "Request":
        augmented = self.augmented.part(part) if self.augmented else None
        return Request(self.positions[part], self.ids[part], self.hidden[part], augmented)


class SampleReader:
    """All that `fill` needs is made beforehand, so that a fault is told at once and its threads take no lock."""

    def __init__(
        self, version: Path, manifest: Manifest, split: str, functions: Functions | None, windows: Windows
    ) -> None:
        self.manifest, self.windows, self.tensors = manifest, windows, windows.tensors(manifest)
        self._version, self._split, self._functions = version, split, functions
        schema, stored = manifest.stored_schema, manifest.splits[split]
        self._shards = ShardReader(version, stored, manifest)
        self.raw_images = self._normalizers(schema.images if manifest.frame_files else ())
        """Those that are normalised as they are read."""
        self._raw_frames = RawFrames(version, manifest, self._shards) if self.raw_images else None
        self._as_stored = [
            each.name for each in manifest.tensors if each.name not in {*windows.offsets, *self.raw_images}
        ]
        self._pools: tuple[tuple[int, int], dict[str, BufferPool]] = (0, 0), {}
        self._hidden_map: tuple[tuple[slice, ...], Array] | None = None

        hides_some = split == SPLITS[TRAIN] and 0 < manifest.shard_settings.hide_map_prob < 1
        if FRAMES in windows.offsets and hides_some and not self.raw_images:
            raise PlaymillError(
                "This version hides the map in only some steps, so a window of frames would show it in the others: "
                "build with storage=raw or compact, or with hide_map_prob=0 and pass that to batches."
            )
        zeroed = [name for name in windows.offsets if windows.pad == "zeros" and name not in self.raw_images]
        inputs = self._normalizers([each for each in schema.inputs if each.name in zeroed])
        self._blanks = {name: inputs[name].blank() if name in inputs else 0 for name in zeroed}
        endings = [name for name in ENDINGS if name in windows.offsets]
        self._endings = read_table(version, stored.labels, endings) if endings else {}
        if windows.offsets:
            _ = self.timeline

    @property
    def decoded_bytes(self) -> int:
        """Of the frames that are decoded for one sample."""
        if not (self._raw_frames and self._raw_frames.are_packed):
            return 0
        return sum(
            each.shape[0] * self.raw_images[each.name].tensor.bytes
            for each in self.tensors
            if each.name in self.raw_images
        )

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self._version, self.manifest, self._split)

    def pools(self, size: int, in_use: int) -> dict[str, BufferPool]:
        """For that many batches at once. They are kept from one epoch to the next."""
        if (size, in_use) != self._pools[0]:
            self._pools = (size, in_use), {tensor.name: BufferPool(tensor, size, in_use) for tensor in self.tensors}
        return self._pools[1]

    def forget_changed_files(self) -> None:
        self._shards.checks.forget_changed_files()
        if self._raw_frames:
            self._raw_frames.checks.forget_changed_files()

    def prepare_hiding(self) -> None:
        record = self.manifest.recipe
        if not record.hide_map_box:
            raise PlaymillError("hide_map_prob needs the minimap's box: build the dataset with hide_map_box set.")
        if self.raw_images or self._hidden_map:
            return
        frames = None if record.source_hash else self._normalizers(self.manifest.stored_schema.images[:1])[FRAMES]
        if not (frames and (part := frames.transform.hidden_part)):
            cause = "resizing" if frames else "a Python recipe"
            raise PlaymillError(f"The map cannot be found again after {cause}: build with storage=raw or compact.")
        self._hidden_map = part, frames.blank()[part]

    def fill(self, request: Request, out: Columns) -> None:
        for name, picks in self.fill_all_but_raw_images(request, out).items():
            self.raw_images[name].fill(picks, out[name])

    def fill_all_but_raw_images(self, request: Request, out: Columns) -> dict[str, Picks]:
        """The picks say which frames of each raw image the samples show."""
        stored = {name: out[name] for name in self._as_stored}
        if self.raw_images:
            stored[MAP_HIDDEN] = np.empty(len(request.ids), bool)
        self._shards.read(request.positions, stored)
        reached = {}
        for name, offsets in self.windows.offsets.items():
            is_input = bool(self.manifest.sample_schema.input(name))
            reached[name], out[is_pad_of(name)][:] = self.timeline.reach(request.positions, offsets, is_input=is_input)
            if name in self._endings:
                out[name][:] = self._endings[name][reached[name]]
            elif name not in self.raw_images:
                self._shards.read(reached[name].ravel(), {name: out[name].reshape(-1, *out[name].shape[2:])})
        if request.augmented and request.augmented.mirror:
            request.augmented.mirror.change_targets(out, request.augmented.is_mirrored)
        for name, blank in self._blanks.items():
            out[name][out[is_pad_of(name)]] = blank
        if self._hidden_map:
            part, blank = self._hidden_map
            for place in np.flatnonzero(request.hidden).tolist():
                out[FRAMES][place][part] = blank
        hidden = request.hidden | stored.get(MAP_HIDDEN, False)
        return {name: self._picks(name, request, hidden, reached.get(name), out) for name in self.raw_images}

    def _picks(self, image: str, request: Request, hidden: Array, window: Array | None, out: Columns) -> Picks:
        assert self._raw_frames
        if window is None:
            stack = next(each.shape[0] for each in self.tensors if each.name == image)
            return self._raw_frames.picks(image, request.positions[:, None], stack, hidden, request.augmented, None)
        blank = out[is_pad_of(image)] if self.windows.pad == "zeros" else None
        return self._raw_frames.picks(image, window, 1, hidden, request.augmented, blank)

    def _normalizers(self, inputs: Sequence[Stream]) -> dict[str, Normalizer]:
        if not inputs:
            return {}
        manifest = self.manifest
        recipe = restore_recipe(manifest.recipe, manifest.stored_schema, manifest.tensors, self._functions, inputs)
        return {each.name: Normalizer(each, recipe.transforms[each.name]) for each in inputs}
