"""The task that writes one shard. It holds paths and settings only, so that it can go to another machine."""

import os
import threading
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from playmill.build.devices import ChosenBackend
from playmill.build.layout import samples_at
from playmill.build.observations import Observations
from playmill.build.plan import PlannedShard
from playmill.config.settings import Settings
from playmill.merge.merged_set import SESSION_ID
from playmill.merge.samples import SAMPLE_ID, SOURCE, SPLIT
from playmill.model.errors import PlaymillError, SettingsError
from playmill.model.schema import FRAMES, Schema, Tensor
from playmill.normalize.program import Program
from playmill.recipes.choose import fit_recipe, function_of
from playmill.recipes.record import RecipeRecord
from playmill.recipes.resolve import Recipe
from playmill.runtime.progress import Advance
from playmill.storage import page_cache
from playmill.storage.store import Store, put_in_place
from playmill.tables.columns import Array, Columns
from playmill.tables.npy import ColumnFiles
from playmill.versions import tensor_file
from playmill.versions.manifest import FRAME_FILE, FRAME_NUMBERS, MAP_HIDDEN, Shard

_OPENING = threading.Lock()
_RELEASE_EVERY_BYTES = 16 << 20


class LocatedShard(NamedTuple):
    shard: Shard
    location: Path
    warning: str | None = None


class _Tools(NamedTuple):
    recipe: Recipe
    observations: Observations
    backend: ChosenBackend | None


@dataclass(frozen=True)
class ShardWriter:
    store: Store
    samples: ColumnFiles
    sources: ColumnFiles
    schema: Schema
    recipe: RecipeRecord
    stored_tensors: list[Tensor]
    settings: Settings
    callers: int

    def write_shard(self, planned: PlannedShard, advance: Advance) -> LocatedShard:
        with _OPENING:  # Threads share one back end, and so one share of the GPU's memory.
            backend = self._tools.backend
        location = self.store.unpublished_shards / f"{planned.name}.safetensors"
        header = tensor_file.header(self.stored_tensors, len(planned))
        with self.store.staging() as folder:
            with closing(self._chunks(self._samples_of(planned))) as chunks:
                size, checksum = write_shard_file(folder / location.name, header, chunks, advance)
            put_in_place(folder / location.name, location)
        shard = Shard(
            file=planned.file,
            bytes=size,
            xxh3_128=checksum,
            name=planned.name,
            samples=len(planned),
            device=backend.device if backend else "cpu",
        )
        self.store.write_text(location.with_suffix(".json"), shard.model_dump_json())
        return LocatedShard(shard, location, backend.warning if backend else None)

    @cached_property
    def _tools(self) -> _Tools:
        try:
            function_of(self.recipe, self.settings)
        except SettingsError:
            raise PlaymillError(f"The recipe {self.recipe.name} was changed during the build: run again.") from None
        recipe = fit_recipe(self.recipe, self.schema, self.settings)
        program = recipe.program if any(each.name == FRAMES for each in self.stored_tensors) else None
        backend = ChosenBackend(program, self.settings, self.callers) if program else None
        return _Tools(recipe, Observations(self.store, self.sources), backend)

    def _samples_of(self, planned: PlannedShard) -> Columns:
        tensors = {each.name for each in (*self.schema.inputs, *self.stored_tensors) if each.name in self.samples}
        columns = {name: self.samples[name] for name in (SAMPLE_ID, SPLIT, SOURCE, *tensors)}
        return samples_at(columns, planned.rows, self.settings)

    def _chunks(self, samples: Columns) -> Generator[Array, None, None]:
        for name in (tensor.name for tensor in self.stored_tensors):
            if tensor := self.schema.input(name):
                yield from self._normalised(tensor, samples)
            elif name == FRAME_FILE:
                yield self.sources[SESSION_ID][samples[SOURCE]]
            else:
                yield np.ascontiguousarray(samples[FRAMES if name == FRAME_NUMBERS else name])

    def _normalised(self, tensor: Tensor, samples: Columns) -> Generator[Array, None, None]:
        recipe, observations, backend = self._tools
        how, picks = recipe.transforms[tensor.name].how, observations.in_order(tensor, samples, samples[MAP_HIDDEN])
        if isinstance(how, Program):
            assert backend
            yield from backend.stream(picks)
        else:
            yield from (how(block, hidden) for block, hidden in picks.blocks(tensor.shape, tensor.dtype))


def write_shard_file(path: Path, header: bytes, chunks: Iterable[Array], advance: Advance) -> tuple[int, str]:
    """Returns the size and the checksum."""
    checksum, released = xxhash.xxh3_128(header), 0
    with path.open("wb") as file:
        file.write(header)
        for chunk in chunks:
            checksum.update(chunk.data)
            file.write(chunk.data)
            advance(chunk.nbytes)
            # The disk then works while the kernel does, and the same few pages are used again and again.
            if file.tell() - released >= _RELEASE_EVERY_BYTES:
                page_cache.release(file)
                released = file.tell()
        if released:
            file.flush()
            os.fsync(file.fileno())
            page_cache.release(file)
        return file.tell(), checksum.hexdigest()
