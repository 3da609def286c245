"""Fills a batch from a version, whichever its storage."""

from collections.abc import Sequence
from dataclasses import replace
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
from playmill.recipes.minimap import NormalizedMap, require_alike_in_windows
from playmill.recipes.resolve import restore_recipe
from playmill.recipes.transforms import Normalizer
from playmill.tables.columns import Array, Columns
from playmill.versions.manifest import Manifest


class Request(NamedTuple):
    """The samples of one batch, and how each is to be changed."""

    positions: Array
    """Where the samples are in the split."""
    ids: Array
    hidden: Array
    augmented: Augmented | None

    def part(self, part: slice) -> "Request":
        augmented = self.augmented.part(part) if self.augmented else None
        return Request(self.positions[part], self.ids[part], self.hidden[part], augmented)


class SampleReader:
    """Reads the samples of one split. All is prepared here, so a fault is raised at once and `fill` needs no lock."""

    def __init__(
        self, version: Path, manifest: Manifest, split: str, functions: Functions | None, windows: Windows
    ) -> None:
        self.manifest, self.windows, self.tensors = manifest, windows, windows.tensors(manifest)
        self._version, self._split, self._functions = version, split, functions
        schema, stored = manifest.stored_schema, manifest.splits[split]
        self._shards = ShardReader(version, stored, manifest)
        self.raw_images = self._normalizers(schema.images if manifest.frame_files else ())
        """A normaliser for each image that is stored as recorded, and so is normalised as it is read."""
        self._raw_frames = RawFrames(version, manifest, self._shards) if self.raw_images else None
        self._as_stored = [
            each.name for each in manifest.tensors if each.name not in {*windows.offsets, *self.raw_images}
        ]
        self._pools: tuple[tuple[int, int], dict[str, BufferPool]] = (0, 0), {}
        self._map: NormalizedMap | None = None

        if FRAMES in windows.offsets and split == SPLITS[TRAIN] and not self.raw_images:
            require_alike_in_windows(manifest.shard_settings)
        zeroed = [name for name in windows.offsets if windows.pad == "zeros" and name not in self.raw_images]
        inputs = self._normalizers([each for each in schema.inputs if each.name in zeroed])
        self._blanks = {name: inputs[name].blank() if name in inputs else 0 for name in zeroed}
        endings = [name for name in ENDINGS if name in windows.offsets]
        self._endings = read_table(version, stored.labels, endings) if endings else {}
        if windows.offsets:
            _ = self.timeline

    @property
    def decoded_bytes(self) -> int:
        """The size of the frames that have to be decompressed for one sample."""
        forms = self._raw_frames.forms if self._raw_frames else {}
        compressed = [each for each in self.tensors if each.name in forms and forms[each.name].is_compressed]
        return sum(each.shape[0] * self.raw_images[each.name].tensor.bytes for each in compressed)

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self._version, self.manifest, self._split)

    def pools(self, size: int, in_use: int) -> dict[str, BufferPool]:
        """Returns each tensor's pool, with memory for `in_use` batches of this size. Later epochs reuse the pools."""
        if (size, in_use) != self._pools[0]:
            self._pools = (size, in_use), {tensor.name: BufferPool(tensor, size, in_use) for tensor in self.tensors}
        return self._pools[1]

    def forget_changed_files(self) -> None:
        self._shards.checks.forget_changed_files()

    def prepare_hiding(self) -> None:
        """Gets ready to hide minimaps as batches are read, or raises if this version does not allow that."""
        record = self.manifest.recipe
        if not record.hide_map_box:
            raise PlaymillError("hide_map_prob needs the minimap's box: build the dataset with hide_map_box set.")
        if not (self.raw_images or self._map):
            main = self.manifest.stored_schema.images[:1]
            self._map = NormalizedMap.of(None if record.source_hash else self._normalizers(main)[FRAMES])

    def fill(self, request: Request, out: Columns) -> None:
        for name, picks in self.fill_all_but_raw_images(request, out).items():
            self.raw_images[name].fill(picks, out[name])

    def fill_all_but_raw_images(self, request: Request, out: Columns) -> dict[str, Picks]:
        """Fills every tensor that needs no normalising. Returns the frames that the samples show, by raw image."""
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
        if self._map:
            self._map.hide(out[FRAMES], request.hidden)
        hidden = request.hidden | stored.get(MAP_HIDDEN, False)
        return {name: self._picks(name, request, hidden, reached.get(name), out) for name in self.raw_images}

    def _picks(self, image: str, request: Request, hidden: Array, window: Array | None, out: Columns) -> Picks:
        assert self._raw_frames
        steps = next(each.shape[0] for each in self.tensors if each.name == image)
        if window is None:
            picks = self._raw_frames.picks(image, request.positions[:, None], steps, request.augmented)
        else:
            blank = out[is_pad_of(image)] if self.windows.pad == "zeros" else None
            picks = self._raw_frames.picks(image, window, 1, request.augmented, blank)
        return replace(picks, hidden=hidden.repeat(steps))

    def _normalizers(self, inputs: Sequence[Stream]) -> dict[str, Normalizer]:
        if not inputs:
            return {}
        manifest = self.manifest
        recipe = restore_recipe(manifest.recipe, manifest.stored_schema, manifest.tensors, self._functions, inputs)
        return {each.name: Normalizer(each, recipe.transforms[each.name]) for each in inputs}
