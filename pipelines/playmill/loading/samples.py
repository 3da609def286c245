"""Fills a batch from a version, whichever its storage."""

from functools import cached_property
from pathlib import Path

import numpy as np

from playmill.loading.buffers import BufferPool
from playmill.loading.shard_reader import ShardReader, reading, shared_maps
from playmill.model.errors import PlaymillError
from playmill.model.schema import FRAMES, Tensor
from playmill.normalize.picks import Picks
from playmill.recipes.function import Function
from playmill.recipes.resolve import restore_recipe
from playmill.recipes.transforms import Normalizer
from playmill.storage import page_cache
from playmill.tables.columns import Array, Columns
from playmill.versions.manifest import FRAME_FILE, FRAME_NUMBERS, MAP_HIDDEN, Manifest
from playmill.versions.tensor_file import sample_bytes

_SOON_CACHED_BYTES = 4 << 30


class SampleReader:
    def __init__(self, version: Path, manifest: Manifest, split: str, function: Function | None) -> None:
        self._version, self.manifest, self._function = version, manifest, function
        self._shards = ShardReader(version, manifest.splits[split].shards, manifest.stored_tensors)
        self.is_raw = bool(manifest.frame_files)
        self._frame_files = sorted(manifest.frame_files, key=lambda file: file.id)
        self._frame_file_ids = np.array([file.id for file in self._frame_files], np.int64)
        self._frame_paths = [version / file.file for file in self._frame_files]
        self._asks_ahead = sum(file.bytes for file in self._frame_files) > _SOON_CACHED_BYTES
        self._mapped = shared_maps()
        self._pools: tuple[int, dict[str, BufferPool]] = 0, {}
        if self.is_raw:
            _ = self.normalizer  # A missing function is told on opening, and Numba loads on one thread.

    @cached_property
    def normalizer(self) -> Normalizer:
        recipe = restore_recipe(
            self.manifest.recipe, self.manifest.sample_schema, self.manifest.tensors, self._function
        )
        return Normalizer(self._recorded_frame, recipe.transforms[FRAMES])

    def pools(self, size: int) -> dict[str, BufferPool]:
        """Kept from one epoch to the next."""
        if size != self._pools[0]:
            self._pools = size, {tensor.name: BufferPool(tensor, size) for tensor in self.manifest.tensors}
        return self._pools[1]

    def require_hiding(self) -> None:
        if not self.manifest.recipe.hide_map_box:
            raise PlaymillError("hide_map_prob needs the minimap's box: build the dataset with hide_map_box set.")
        if self.manifest.recipe.source_hash and not self.is_raw:
            raise PlaymillError("The map cannot be found again after a Python recipe: build with storage=raw.")
        _ = self.normalizer

    def fill(self, positions: Array, hidden: Array, out: Columns) -> None:
        if self.is_raw:
            self.normalizer.fill(self.fill_all_but_frames(positions, hidden, out), out[FRAMES])
            return
        self._shards.read(positions, out)
        for place in np.flatnonzero(hidden).tolist():
            part = self.normalizer.transform.hidden_part
            out[FRAMES][place][part] = self._blank[part]

    def fill_all_but_frames(self, positions: Array, hidden: Array, out: Columns) -> Picks:
        """Under raw storage. The picks say which frames the samples show."""
        stored = {
            each.name: out[each.name] if each.name in out else np.empty((len(positions), *each.shape), each.dtype)
            for each in self.manifest.stored_tensors
        }
        self._shards.read(positions, stored)
        slots = stored[FRAME_NUMBERS]
        files = np.searchsorted(self._frame_file_ids, stored[FRAME_FILE]).astype(np.int32)
        steps = slots.shape[1]
        if self._asks_ahead:
            for number, own in zip(files.tolist(), slots, strict=True):
                with reading(self._frame_paths[number]):
                    page_cache.ask_ahead(self._frame_paths[number], own, sample_bytes([self._recorded_frame]))
        return Picks(self._frames, files.repeat(steps), slots.ravel(), (stored[MAP_HIDDEN] | hidden).repeat(steps))

    @cached_property
    def _blank(self) -> Array:
        return self.normalizer.blank()

    @property
    def _recorded_frame(self) -> Tensor:
        frame = self.manifest.sample_schema.input(FRAMES)
        assert frame
        return frame

    def _frames(self, number: int) -> Array:
        frame, file = self._recorded_frame, self._frame_files[number]
        with reading(self._frame_paths[number]):
            return self._mapped(self._frame_paths[number], file.bytes).view(frame.dtype).reshape(-1, *frame.shape)
