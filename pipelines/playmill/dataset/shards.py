"""Writes the shards that do not exist yet."""

import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from playmill.columns import Array, Columns
from playmill.dataset import tensor_file
from playmill.dataset.devices import open_backend
from playmill.dataset.manifest import MAP_HIDDEN, Shard, versions
from playmill.dataset.observations import Observations
from playmill.dataset.plan import Plan, PlannedShard
from playmill.dataset.shard_file import write_shard_file
from playmill.normalize.backend import Backend, Device
from playmill.normalize.program import Program
from playmill.progress import Advance, Progress
from playmill.store import Store, publish
from playmill.workers import run_tasks, usable_cores


@dataclass(frozen=True)
class ShardFile:
    shard: Shard
    location: Path


@dataclass(frozen=True)
class ShardSet:
    files: list[ShardFile]
    written: list[Shard]
    """Those that had to be made. The rest already existed."""
    seconds: float

    @property
    def shards(self) -> list[Shard]:
        return [file.shard for file in self.files]


def make_shards(store: Store, plan: Plan, progress: Progress) -> ShardSet:
    started = time.perf_counter()
    known = _existing_shards(store)
    missing = list({planned.name: planned for planned in plan.shards if planned.name not in known}.values())
    written = []
    if missing:
        workers = plan.settings.workers or usable_cores()
        writer = _ShardWriter(store, plan, workers)
        total = sum(map(len, missing)) * tensor_file.sample_bytes(plan.stored_tensors)
        with progress.task(f"Writing shards ({writer.device})", total) as advance:
            written = run_tasks(writer.write, missing, workers, advance)
    known |= {file.shard.name: file for file in written}
    files = [
        ShardFile(known[each.name].shard.model_copy(update={"file": each.file}), known[each.name].location)
        for each in plan.shards
    ]
    return ShardSet(files, [file.shard for file in written], time.perf_counter() - started)


def _existing_shards(store: Store) -> dict[str, ShardFile]:
    """A shard lives in its versions only, so that deleting those frees its space."""
    files = [
        ShardFile(Shard.model_validate_json(record.read_bytes()), record.with_suffix(".safetensors"))
        for record in store.unpublished_shards.glob("*.json")
    ]
    for folder, manifest in versions(store).items():
        files += [ShardFile(shard, folder / shard.file) for shard in manifest.shards]
    return {
        file.shard.name: file
        for file in files
        if file.location.exists() and file.location.stat().st_size == file.shard.bytes
    }


class _ShardWriter:
    def __init__(self, store: Store, plan: Plan, workers: int) -> None:
        self._store, self._plan = store, plan
        self._inputs = {tensor.name: tensor for tensor in plan.merged.summary.sample_schema.inputs}
        self._observations = Observations(store, plan.merged)
        self._backend: Backend | None = None
        self.device: Device = "cpu"
        if (program := plan.recipe.program) and not plan.links_frames:
            self._backend, self.device = open_backend(program, plan.settings, workers)

    def write(self, planned: PlannedShard, advance: Advance) -> ShardFile:
        location = self._store.unpublished_shards / f"{planned.name}.safetensors"
        header = tensor_file.header(self._plan.stored_tensors, len(planned))
        with self._store.staging() as folder:
            with closing(self._chunks(planned.samples)) as chunks:
                size, checksum = write_shard_file(folder / location.name, header, chunks, advance)
            publish(folder / location.name, location)
        shard = Shard(
            file=planned.file,
            bytes=size,
            xxh3_128=checksum,
            name=planned.name,
            samples=len(planned),
            device=self.device,
        )
        self._store.write_text(location.with_suffix(".json"), shard.model_dump_json())
        return ShardFile(shard, location)

    def _chunks(self, samples: Columns) -> Generator[Array, None, None]:
        for tensor in self._plan.stored_tensors:
            yield from self._chunks_of(tensor.name, samples)

    def _chunks_of(self, name: str, samples: Columns) -> Generator[Array, None, None]:
        if name not in self._inputs:
            yield np.ascontiguousarray(samples[name])
            return
        tensor, how = self._inputs[name], self._plan.recipe.transforms[name].how
        picks = self._observations.in_order(tensor, samples, samples[MAP_HIDDEN])
        if isinstance(how, Program):
            assert self._backend
            yield from self._backend.stream(picks)
        else:
            yield from (how(block, hidden) for block, hidden in picks.blocks(tensor.shape, tensor.dtype))
