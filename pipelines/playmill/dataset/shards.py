"""Writes the shards that do not exist yet."""

import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from playmill.columns import Array, Columns
from playmill.dataset import tensor_file
from playmill.dataset.devices import ChosenBackend
from playmill.dataset.manifest import MAP_HIDDEN, Shard, versions
from playmill.dataset.observations import Observations
from playmill.dataset.plan import Plan, PlannedShard
from playmill.dataset.room import make_room
from playmill.dataset.shard_file import write_shard_file
from playmill.normalize.backend import Device
from playmill.normalize.program import Program
from playmill.progress import Advance
from playmill.store import Store, file_hash, publish
from playmill.workers import run_tasks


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


def make_shards(plan: Plan) -> ShardSet:
    store, started = plan.store, time.perf_counter()
    known = _existing_shards(store, {shard.name for shard in plan.shards})
    missing = list({planned.name: planned for planned in plan.shards if planned.name not in known}.values())
    written = []
    if missing:
        _clear_unwanted(store, plan)
        make_room(
            plan, sum(map(len, missing)), [known[each.name].location for each in plan.shards if each.name in known]
        )
        written = write_shards(plan, missing)
    known |= {file.shard.name: file for file in written}
    files = [
        ShardFile(known[each.name].shard.model_copy(update={"file": each.file}), known[each.name].location)
        for each in plan.shards
    ]
    return ShardSet(files, [file.shard for file in written], time.perf_counter() - started)


def write_shards(plan: Plan, shards: list[PlannedShard]) -> list[ShardFile]:
    workers = plan.settings.worker_count
    writer = _ShardWriter(plan.store, plan, workers)
    total = sum(map(len, shards)) * tensor_file.sample_bytes(plan.stored_tensors)
    with plan.progress.task(f"Writing shards ({writer.device})", total) as advance:
        return run_tasks(writer.write, shards, workers, advance)


def _clear_unwanted(store: Store, plan: Plan) -> None:
    """What a build of something else left unfinished would take this one's room."""
    wanted = {shard.name for shard in plan.shards}
    for path in store.unpublished_shards.glob("*"):
        if path.stem not in wanted:
            path.unlink()


def _existing_shards(store: Store, wanted: set[str]) -> dict[str, ShardFile]:
    """A shard lives in its versions only, so that deleting those frees its space."""
    files = [
        ShardFile(Shard.model_validate_json(record.read_bytes()), record.with_suffix(".safetensors"))
        for record in store.unpublished_shards.glob("*.json")
    ]
    latest = store.latest()  # The last to offer a shard is taken, and that should be a version that stays.
    for folder, manifest in sorted(versions(store).items(), key=lambda each: (each[0] == latest, each[1].created)):
        files += [ShardFile(shard, folder / shard.file) for shard in manifest.shards]
    found = {
        file.shard.name: file
        for file in files
        if file.shard.name in wanted and file.location.exists() and file.location.stat().st_size == file.shard.bytes
    }
    # A shard that the current version lists but lacks was deleted, perhaps for damage that its links share.
    lost = {
        each.shard.name
        for each in files
        if each.location.parent.parent == latest and found.get(each.shard.name) != each
    }
    return {
        name: file
        for name, file in found.items()
        if name not in lost or file_hash(file.location) == file.shard.xxh3_128
    }


class _ShardWriter:
    def __init__(self, store: Store, plan: Plan, workers: int) -> None:
        self._store, self._plan = store, plan
        self._inputs = {tensor.name: tensor for tensor in plan.merged.summary.sample_schema.inputs}
        self._observations = Observations(store, plan.merged)
        program = None if plan.links_frames else plan.recipe.program
        self._backend = ChosenBackend(program, plan.settings, workers, plan.progress.note) if program else None

    @property
    def device(self) -> Device:
        return self._backend.device if self._backend else "cpu"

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
