"""Writes one shard, as a task that holds only paths and settings, so that it can go to another machine."""

import os
import threading
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playmill.config.stages import DeviceSettings, ShardSettings
from playmill.model.names import (
    ACTION,
    FRAME_FILE,
    SAMPLE_ID,
    SESSION_ID,
    SOURCE,
    SPLIT,
    frame_numbers_of,
)
from playmill.model.schema import Schema, Stream, Tensor
from playmill.normalize.program import Program
from playmill.publishing.devices import ChosenBackend
from playmill.publishing.layout import samples_at
from playmill.publishing.observations import Observations
from playmill.publishing.plan import PlannedShard
from playmill.recipes.actions import scaled
from playmill.recipes.choose import ChosenRecipe
from playmill.recipes.resolve import Recipe
from playmill.runtime.progress import Advance
from playmill.storage import page_cache
from playmill.storage.files import put_in_place
from playmill.storage.forms import as_stored
from playmill.storage.hasher import Hasher
from playmill.storage.store import Store
from playmill.tables.columns import Array, Columns
from playmill.tables.npy import ColumnFiles
from playmill.versions import tensor_file
from playmill.versions.manifest import Shard

_OPENING = threading.Lock()
_RELEASE_EVERY_BYTES = 16 << 20


class LocatedShard(NamedTuple):
    """A finished shard, and the file that has it now: in a version, or among the unpublished shards."""

    shard: Shard
    location: Path
    block_checksums: bytes
    warning: str | None = None


class _Tools(NamedTuple):
    recipe: Recipe
    observations: Observations
    backends: dict[str, ChosenBackend]
    """The back end of each input that a kernel normalises."""


@dataclass(frozen=True)
class ShardWriter:
    store: Store
    samples: ColumnFiles
    last_observations: ColumnFiles
    sources: ColumnFiles
    recorded: Schema
    recipe: ChosenRecipe
    stored_tensors: list[Tensor]
    settings: ShardSettings
    device: DeviceSettings
    callers: int

    def write_shard(self, planned: PlannedShard, advance: Advance) -> LocatedShard:
        with _OPENING:  # Threads share the back ends, and so one share of the GPU's memory.
            backends = self._tools.backends.values()
        table, tensors = self.samples, self.stored_tensors
        if planned.of_last_observations:
            table, tensors = self.last_observations, self.schema.without_targets(tensors)
        names = {
            SAMPLE_ID,
            SPLIT,
            SOURCE,
            *(each.name for each in (*self.schema.inputs, *tensors) if each.name in table),
        }
        samples = samples_at({name: table[name] for name in names}, planned.rows, self.settings)
        location = self.store.unpublished_shards / f"{planned.name}.safetensors"
        with self.store.staging() as folder:
            with closing(self._chunks(tensors, samples)) as chunks:
                header = tensor_file.header(tensors, len(planned))
                hasher = _write_file(folder / location.name, header, chunks, advance)
            put_in_place(folder / location.name, location)
        shard = Shard(
            file=planned.file,
            bytes=hasher.size,
            xxh3_128=hasher.checksum,
            name=planned.name,
            samples=len(planned),
            device="cuda" if any(backend.device == "cuda" for backend in backends) else "cpu",
        )
        self.store.write_json(location.with_suffix(".json"), shard.model_dump_json())
        warning = next((backend.warning for backend in backends if backend.warning), None)
        return LocatedShard(shard, location, hasher.block_checksums, warning)

    @cached_property
    def schema(self) -> Schema:
        return as_stored(self.recorded, self.settings)

    @cached_property
    def _tools(self) -> _Tools:
        recipe = self.recipe.fit(self.schema)
        programs = programs_of(recipe, self.stored_tensors)
        backends = {
            name: ChosenBackend(program, self.device, self.callers, len(programs)) for name, program in programs.items()
        }
        return _Tools(recipe, Observations(self.store, self.sources, self.recorded, self.settings), backends)

    def _chunks(self, tensors: list[Tensor], samples: Columns) -> Generator[Array, None, None]:
        """Yields the shard's bytes after its header, tensor by tensor."""
        images = {frame_numbers_of(stream.name): stream.name for stream in self.schema.images}
        for name in (tensor.name for tensor in tensors):
            if stream := self.schema.input(name):
                yield from self._normalised(stream, samples)
            elif name == ACTION:
                yield scaled(samples[ACTION], self.recipe.record)
            elif name == FRAME_FILE:
                yield self.sources[SESSION_ID][samples[SOURCE]]
            else:
                yield np.ascontiguousarray(samples[images.get(name, name)])

    def _normalised(self, stream: Stream, samples: Columns) -> Generator[Array, None, None]:
        recipe, observations, backends = self._tools
        picks = observations.in_order(stream, samples)
        if stream.name in backends:
            yield from backends[stream.name].stream(picks)
        else:
            yield from recipe.transforms[stream.name].by_function(picks, stream)


def programs_of(recipe: Recipe, stored: list[Tensor]) -> dict[str, Program]:
    """Returns the kernel programs that writing these tensors runs, by input."""
    transforms = {each.name: recipe.transforms[each.name] for each in stored if each.name in recipe.transforms}
    return {name: transform.how for name, transform in transforms.items() if isinstance(transform.how, Program)}


def _write_file(path: Path, header: bytes, chunks: Iterable[Array], advance: Advance) -> Hasher:
    """Writes a shard without pushing the sessions out of the page cache, and returns its checksums."""
    hasher, released = Hasher(in_blocks=True), 0
    hasher.write(header)
    with path.open("wb") as file:
        file.write(header)
        for chunk in chunks:
            hasher.write(chunk.data)
            file.write(chunk.data)
            advance(chunk.nbytes)
            # The disk then writes while the next frames are normalised, and the same few pages are reused.
            if file.tell() - released >= _RELEASE_EVERY_BYTES:
                page_cache.release(file)
                released = file.tell()
        if released:
            file.flush()
            os.fsync(file.fileno())
            page_cache.release(file)
        return hasher
