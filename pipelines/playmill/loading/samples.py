"""Fills a batch from a version, whichever its storage."""

from functools import cached_property
from pathlib import Path

import numpy as np

from playmill.loading.buffers import BufferPool
from playmill.loading.shard_reader import ShardReader, reading, shared_maps
from playmill.model.errors import PlaymillError
from playmill.model.names import FRAME_FILE, FRAMES, MAP_HIDDEN, frame_numbers_of
from playmill.model.schema import Stream
from playmill.normalize.picks import FrameStore, Picks
from playmill.recipes.function import Functions
from playmill.recipes.resolve import restore_recipe
from playmill.recipes.transforms import Normalizer
from playmill.storage import page_cache
from playmill.storage.frames import frames_in
from playmill.tables.columns import Array, Columns
from playmill.versions.manifest import Manifest

_SOON_CACHED_BYTES = 4 << 30


class SampleReader:
    def __init__(self, version: Path, manifest: Manifest, split: str, functions: Functions | None) -> None:
        self.manifest, self._functions = manifest, functions
        self._shards = ShardReader(version, manifest.splits[split].shards, manifest.stored_tensors)
        self.is_raw = bool(manifest.frame_files)
        images = manifest.sample_schema.images
        self._images = images if self.is_raw else images[:1]  # Otherwise a recipe only serves to hide the map.
        self._frame_files = [_FrameFiles(version, manifest, image) for image in images if self.is_raw]
        self._pools: tuple[int, dict[str, BufferPool]] = 0, {}
        if self.is_raw:
            _ = self.normalizers  # A missing function is told on opening, and Numba loads on one thread.

    @cached_property
    def normalizers(self) -> dict[str, Normalizer]:
        manifest = self.manifest
        recipe = restore_recipe(
            manifest.recipe, manifest.sample_schema, manifest.tensors, self._functions, self._images
        )
        return {image.name: Normalizer(image, recipe.transforms[image.name]) for image in self._images}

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
        _ = self.normalizers

    def fill(self, positions: Array, hidden: Array, out: Columns) -> None:
        if self.is_raw:
            for name, picks in self.fill_all_but_images(positions, hidden, out).items():
                self.normalizers[name].fill(picks, out[name])
            return
        self._shards.read(positions, out)
        for place in np.flatnonzero(hidden).tolist():
            part = self.normalizers[FRAMES].transform.hidden_part
            out[FRAMES][place][part] = self._blank[part]

    def fill_all_but_images(self, positions: Array, hidden: Array, out: Columns) -> dict[str, Picks]:
        """Under raw storage. The picks say which frames of each image the samples show."""
        stored = {
            each.name: out[each.name] if each.name in out else np.empty((len(positions), *each.shape), each.dtype)
            for each in self.manifest.stored_tensors
        }
        self._shards.read(positions, stored)
        return {files.image.name: files.picks(stored, stored[MAP_HIDDEN] | hidden) for files in self._frame_files}

    @cached_property
    def _blank(self) -> Array:
        return self.normalizers[FRAMES].blank()


class _FrameFiles:
    """A raw version's frame stores of one image."""

    def __init__(self, version: Path, manifest: Manifest, image: Stream) -> None:
        self.image = image
        self._files = sorted(
            (each for each in manifest.frame_files if each.tensor == image.name), key=lambda each: each.id
        )
        self._ids = np.array([file.id for file in self._files], np.int64)
        self._paths = [version / file.file for file in self._files]
        self._asks_ahead = sum(file.bytes for file in manifest.frame_files) > _SOON_CACHED_BYTES
        self._mapped = shared_maps()

    def picks(self, stored: Columns, hidden: Array) -> Picks:
        slots = stored[frame_numbers_of(self.image.name)]
        files, steps = np.searchsorted(self._ids, stored[FRAME_FILE]).astype(np.int32), slots.shape[1]
        if self._asks_ahead:
            for number, own in zip(files.tolist(), slots, strict=True):
                with reading(self._paths[number]):
                    page_cache.ask_ahead(self._paths[number], own, self.image.bytes)
        return Picks(self._open, files.repeat(steps), slots.ravel(), hidden.repeat(steps))

    def _open(self, number: int) -> FrameStore:
        with reading(self._paths[number]):
            return frames_in(self._mapped(self._paths[number], self._files[number].bytes), self.image)
