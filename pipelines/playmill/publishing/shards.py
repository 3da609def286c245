"""Finds each shard of a plan in the store, and writes those that do not exist yet."""

import os
import threading
import time
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playmill.config.settings import usable_cores
from playmill.config.stages import DeviceSettings, ShardSettings
from playmill.model.errors import DamagedFileError
from playmill.model.names import ACTION, FRAME_FILE, SAMPLE_ID, SESSION, SESSION_ID, SOURCE, SPLIT, frame_numbers_of
from playmill.model.schema import Schema, Tensor
from playmill.normalize.program import Program
from playmill.publishing.devices import ChosenBackend
from playmill.publishing.observations import Observations, check_sessions
from playmill.publishing.plan import Plan, PlannedShard, samples_at
from playmill.publishing.room import make_room
from playmill.recipes.actions import scaled
from playmill.recipes.bins import with_bins
from playmill.recipes.choose import ChosenRecipe
from playmill.recipes.transforms import Transform
from playmill.runtime.progress import SILENT, Advance, Progress
from playmill.runtime.threads import results_of, run_tasks
from playmill.runtime.workers import LocalPool, Workers, run_on
from playmill.storage import page_cache
from playmill.storage.files import Hasher, put_in_place, read_json
from playmill.storage.forms import as_stored
from playmill.storage.store import Store
from playmill.tables.columns import Array, Columns, take
from playmill.tables.npy import ColumnFiles
from playmill.versions import tensor_file
from playmill.versions.checksums import check_file, vouched_for
from playmill.versions.manifest import Manifest, Shard, latest_version, versions

_OPENING = threading.Lock()
_WORTH_RELEASING_BYTES = 16 << 20
_WORTH_THREADS_BYTES = 8 << 10
"""Shards are written on a single thread if they hold fewer bytes than this for each recording."""
_MOST_CHECKING_TASKS = 256


class LocatedShard(NamedTuple):
    """A finished shard, and where its file is now: in a version, or among the store's unpublished shards."""

    shard: Shard
    location: Path
    block_checksums: bytes
    warning: str | None = None


@dataclass(frozen=True)
class ShardSet:
    """The finished file of every shard of a plan, in the plan's order."""

    files: list[LocatedShard]
    written: list[Shard]
    """The shards that had to be made. The rest already existed."""
    seconds: float
    vouched: dict[str, bytes]
    """The block checksums of the current version's files, by each file's checksum: see `vouched_for`."""

    @property
    def shards(self) -> list[Shard]:
        return [file.shard for file in self.files]


def make_shards(plan: Plan, workers: Workers, device: DeviceSettings, progress: Progress) -> ShardSet:
    """Returns every shard of the plan, and writes those that the store lacks.

    Before writing, it deletes the unpublished shards of other plans, and old versions if it needs their room.
    """
    store, started = plan.store, time.perf_counter()
    vouched = vouched_for(latest_version(store))
    known = _existing_shards(plan, vouched, progress)
    missing = list({planned.name: planned for planned in plan.shards if planned.name not in known}.values())
    written = []
    if missing:
        wanted = {shard.name for shard in plan.shards}
        for path in store.unpublished_shards.glob("*"):
            if path.stem not in wanted:  # It was for another plan, and would take this one's room.
                path.unlink()
        reused = [file.location for file in known.values()]
        make_room(plan, sum(map(len, missing)) * tensor_file.sample_bytes(plan.stored_tensors), reused, progress)
        written = write_planned_shards(plan, missing, workers, device, progress)
    known |= {file.shard.name: file for file in written}
    files = [
        known[each.name]._replace(shard=known[each.name].shard.model_copy(update={"file": each.file}))
        for each in plan.shards
    ]
    return ShardSet(files, [file.shard for file in written], time.perf_counter() - started, vouched)


def write_planned_shards(
    plan: Plan, shards: list[PlannedShard], workers: Workers, device: DeviceSettings, progress: Progress
) -> list[LocatedShard]:
    total = sum(map(len, shards)) * tensor_file.sample_bytes(plan.stored_tensors)
    if not workers.are_remote and total < _WORTH_THREADS_BYTES * len(plan.merged.summary.sources):
        workers = LocalPool(1)  # The work is then opening files, and threads would only contend for the GIL.
    _check_sources(plan, shards, workers, progress)
    has_kernel = bool(_programs_of(plan.transforms, plan.stored_tensors))
    on_gpu = has_kernel and (device.device == "cuda" or (device.device == "auto" and workers.has_gpu()))
    writer = ShardWriter(
        store=plan.store,
        samples=plan.merged.samples,
        last_observations=plan.merged.last_observations,
        sources=plan.merged.sources,
        recorded=plan.merged.summary.sample_schema,
        recipe=plan.chosen,
        stored_tensors=plan.stored_tensors,
        settings=plan.settings,
        device=device if on_gpu else device.model_copy(update={"device": "cpu"}),
        callers=workers.callers,
    )
    warn_once = cache(progress.note)
    with (
        progress.task(f"Writing shards ({'cuda' if on_gpu else 'cpu'})", total) as advance,
        workers.start(writer.write_shard, shards, advance, on_gpu=on_gpu) as futures,
    ):
        return results_of(futures, lambda file: warn_once(file.warning) if file.warning else None)


def _check_sources(plan: Plan, shards: list[PlannedShard], workers: Workers, progress: Progress) -> None:
    """Raises unless the sessions' files that these shards will be filled from match their checksums.

    Frame files that the shards only point into are not checked here.
    """
    stored = {each.name for each in plan.stored_tensors}
    if not (copied := [stream for stream in plan.schema.inputs if stream.name in stored]):
        return
    merged = plan.merged
    is_used = np.zeros(len(merged.summary.sources), bool)
    for shard in shards:
        table = merged.last_observations if shard.of_last_observations else merged.samples
        is_used[take({SOURCE: table[SOURCE]}, shard.rows)[SOURCE]] = True
    names = merged.sources[SESSION][is_used].tolist()
    groups = [names[start::_MOST_CHECKING_TASKS] for start in range(min(len(names), _MOST_CHECKING_TASKS))]
    check = partial(check_sessions, plan.store, merged.summary.sample_schema, copied)
    run_on(workers, check, groups, progress.task("Checking sessions", len(names)))


def clear_published(store: Store, published: Manifest) -> None:
    """Deletes the store's folder of unpublished shards, now that the version `published` holds its own.

    The folder stays if it has only other shards, since a later run may be about to publish those.
    """
    waiting = {path.stem for path in store.unpublished_shards.glob("*")}
    if store.unpublished_shards.exists() and (not waiting or waiting & {each.name for each in published.all_shards}):
        store.discard(store.unpublished_shards)


def _existing_shards(plan: Plan, vouched: dict[str, bytes], progress: Progress) -> dict[str, LocatedShard]:
    """Returns, by name, the plan's shards that a version or an unfinished build already has.

    Each is checked against its checksum and skipped if damaged, unless that checksum is in `vouched`.
    """
    store, wanted = plan.store, {shard.name for shard in plan.shards}
    offers = []
    for record in store.unpublished_shards.glob("*.json"):
        with suppress(DamagedFileError):
            offers.append((read_json(record, Shard), record.with_suffix(".safetensors")))
    # The last to offer a shard is taken, and that should be a version that stays.
    for folder, manifest in reversed(versions(store)):
        offers += [(shard, folder / shard.file) for shard in manifest.all_shards]
    found = {
        shard.name: (shard, path)
        for shard, path in offers
        if shard.name in wanted and path.exists() and path.stat().st_size == shard.bytes
    }

    def if_sound(offer: tuple[Shard, Path], advance: Advance) -> LocatedShard | None:
        shard, path = offer
        with suppress(DamagedFileError):  # It is then written again.
            return LocatedShard(shard, path, vouched.get(shard.xxh3_128) or check_file(path, shard.xxh3_128, advance))
        return None

    unread = sum(shard.bytes for shard, _ in found.values() if shard.xxh3_128 not in vouched)
    with (progress if unread else SILENT).task("Checking shards", unread) as advance:
        checked = run_tasks(if_sound, list(found.values()), usable_cores(), advance)
    return {each.shard.name: each for each in checked if each}


@dataclass(frozen=True)
class ShardWriter:
    """Writes shards among the store's unpublished ones. It can be pickled, so a cluster's worker can run it."""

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
        with _OPENING:  # Threads share the open sessions and the back ends, and so one share of the GPU's memory.
            observations, backends = self._observations, self._backends.values()
        table, tensors = self.samples, self.stored_tensors
        if planned.of_last_observations:
            table, tensors = self.last_observations, self.schema.without_targets(tensors)
        names = {SAMPLE_ID, SPLIT, SOURCE, ACTION, *(each.name for each in (*self.schema.inputs, *tensors))}
        samples = samples_at({name: table[name] for name in names if name in table}, planned.rows, self.settings)
        samples = with_bins(samples, self.recorded, self.recipe.record.bins)
        location = self.store.unpublished_shards / f"{planned.name}.safetensors"
        with self.store.staging() as folder:
            staged = folder / location.name
            with staged.open("wb") as file, closing(self._chunks(tensors, samples, observations)) as chunks:
                hasher = Hasher(file, in_blocks=True, stays_cached=False)  # The sessions need the page cache more.
                hasher.write(tensor_file.header(tensors, len(planned)))
                for chunk in chunks:
                    hasher.write(chunk.data)
                    advance(chunk.nbytes)
                if hasher.size >= _WORTH_RELEASING_BYTES:
                    file.flush()
                    os.fsync(file.fileno())
                    page_cache.release(file, 0, hasher.size)
            put_in_place(staged, location)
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
    def _transforms(self) -> dict[str, Transform]:
        return self.recipe.fit(self.schema)

    @cached_property
    def _observations(self) -> Observations:
        return Observations(self.store, self.sources, self.recorded, self.settings)

    @cached_property
    def _backends(self) -> dict[str, ChosenBackend]:
        """The back end of each input that a kernel normalises."""
        programs = _programs_of(self._transforms, self.stored_tensors)
        return {name: ChosenBackend(each, self.device, self.callers, len(programs)) for name, each in programs.items()}

    def _chunks(
        self, tensors: list[Tensor], samples: Columns, observations: Observations
    ) -> Generator[Array, None, None]:
        """Yields the shard's bytes after its header, tensor by tensor."""
        images = {frame_numbers_of(stream.name): stream.name for stream in self.schema.images}
        for name in (tensor.name for tensor in tensors):
            if stream := self.schema.input(name):
                picks = observations.in_order(stream, samples)
                if name in self._backends:
                    yield from self._backends[name].stream(picks)
                else:
                    yield from self._transforms[name].by_function(picks)
            elif name == ACTION:
                yield scaled(samples[ACTION], self.recipe.record)
            elif name == FRAME_FILE:
                yield self.sources[SESSION_ID][samples[SOURCE]]
            else:
                yield np.ascontiguousarray(samples[images.get(name, name)])


def _programs_of(transforms: dict[str, Transform], stored: list[Tensor]) -> dict[str, Program]:
    """Returns the kernel programs that writing these tensors runs, by input."""
    hows = {each.name: transforms[each.name].how for each in stored if each.name in transforms}
    return {name: how for name, how in hows.items() if isinstance(how, Program)}
