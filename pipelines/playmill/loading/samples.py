"""Fills a batch from a version, whichever its storage."""

from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from playmill.columns import Array, Columns
from playmill.dataset.manifest import FRAME_FILE, FRAME_NUMBERS, MAP_HIDDEN, Manifest
from playmill.errors import PlaymillError
from playmill.loading.shard_reader import ShardReader, reading
from playmill.normalize.picks import Picks
from playmill.recipes.function import Function
from playmill.recipes.normalizer import Normalizer
from playmill.recipes.resolve import restore_recipe
from playmill.schema import FRAMES, Tensor
from playmill.sessions.session import map_rows

_MOST_OPEN_FRAME_FILES = 96


class SampleReader:
    def __init__(self, version: Path, manifest: Manifest, split: str, function: Function | None) -> None:
        self._version, self.manifest, self._function = version, manifest, function
        self._shards = ShardReader(version, manifest.splits[split].shards, manifest.stored_tensors)
        self.is_raw = bool(manifest.frame_files)
        self._frame_files = sorted(manifest.frame_files, key=lambda file: file.id)
        self._frame_file_ids = np.array([file.id for file in self._frame_files], np.int64)
        self._open_frames = lru_cache(_MOST_OPEN_FRAME_FILES)(self._map_frames)
        if self.is_raw:
            _ = self.normalizer  # A missing function is told on opening, and Numba loads on one thread.

    @cached_property
    def normalizer(self) -> Normalizer:
        recipe = restore_recipe(self.manifest.recipe, self.manifest.sample_schema, self._function)
        transform = recipe.transforms[FRAMES]
        built = next(tensor.shape[1:] for tensor in self.manifest.tensors if tensor.name == FRAMES)
        if transform.shape != built:
            raise PlaymillError(
                f"recipe= gives shape {transform.shape}, but this version has {built}: pass {recipe.record.name}."
            )
        return Normalizer(self._recorded_frame, transform)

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
        return Picks(self._open_frames, files.repeat(steps), slots.ravel(), (stored[MAP_HIDDEN] | hidden).repeat(steps))

    @cached_property
    def _blank(self) -> Array:
        return self.normalizer.blank()

    @property
    def _recorded_frame(self) -> Tensor:
        frame = self.manifest.sample_schema.input(FRAMES)
        assert frame
        return frame

    def _map_frames(self, number: int) -> Array:
        file = self._frame_files[number]
        with reading(self._version / file.file):
            frames = map_rows(self._version / file.file, self._recorded_frame)
            if frames.nbytes != file.bytes:
                raise EOFError
        return frames
