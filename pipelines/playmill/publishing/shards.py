"""Writes the shards of a plan that do not exist yet."""

import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from playmill.config.settings import usable_cores
from playmill.config.stages import DeviceSettings
from playmill.model.errors import DamagedFileError
from playmill.model.names import SESSION, SOURCE
from playmill.publishing.observations import check_sessions
from playmill.publishing.plan import Plan, PlannedShard
from playmill.publishing.room import make_room
from playmill.publishing.shard_writer import LocatedShard, ShardWriter, programs_of
from playmill.runtime.progress import SILENT, Advance, Progress
from playmill.runtime.threads import results_of, run_tasks
from playmill.runtime.workers import LocalPool, Workers
from playmill.storage.files import read_json
from playmill.storage.store import Store
from playmill.tables.columns import take
from playmill.versions import tensor_file
from playmill.versions.checksums import check_file, vouched_for
from playmill.versions.manifest import Manifest, Shard, latest_version, versions

_WORTH_THREADS_BYTES = 8 << 10
"""Threads pay only if the shards hold at least this much for each recording."""
_MOST_CHECKING_TASKS = 256


@dataclass(frozen=True)
class ShardSet:
    """Every shard of a plan, in the plan's order."""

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
    """Finds each shard of the plan in the store, or else writes it."""
    store, started = plan.store, time.perf_counter()
    vouched = vouched_for(latest_version(store))
    known = _existing_shards(plan, vouched, progress)
    missing = list({planned.name: planned for planned in plan.shards if planned.name not in known}.values())
    written = []
    if missing:
        _clear_unwanted(store, plan)
        reused = [known[each.name].location for each in plan.shards if each.name in known]
        make_room(plan, sum(map(len, missing)) * tensor_file.sample_bytes(plan.stored_tensors), reused, progress)
        written = write_shards(plan, missing, workers, device, progress)
    known |= {file.shard.name: file for file in written}
    files = [
        known[each.name]._replace(shard=known[each.name].shard.model_copy(update={"file": each.file}))
        for each in plan.shards
    ]
    return ShardSet(files, [file.shard for file in written], time.perf_counter() - started, vouched)


def write_shards(
    plan: Plan, shards: list[PlannedShard], workers: Workers, device: DeviceSettings, progress: Progress
) -> list[LocatedShard]:
    total = sum(map(len, shards)) * tensor_file.sample_bytes(plan.stored_tensors)
    if not workers.are_remote and total < _WORTH_THREADS_BYTES * len(plan.merged.summary.sources):
        workers = LocalPool(1)  # The work is then opening files, and threads would only contend for the GIL.
    _check_sources(plan, shards, workers, progress)
    has_kernel = bool(programs_of(plan.recipe, plan.stored_tensors))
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
    """Checks the sessions' files that these shards copy from. A file that is only linked keeps its own checksum."""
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
    with (
        progress.task("Checking sessions", len(names)) as advance,
        workers.start(partial(check_sessions, plan.store, copied), groups, advance) as futures,
    ):
        results_of(futures)


def clear_published(store: Store, published: Manifest) -> None:
    """Deletes the unpublished shards, unless all are for another version, which a later run may be about to publish."""
    waiting = {path.stem for path in store.unpublished_shards.glob("*")}
    if store.unpublished_shards.exists() and (not waiting or waiting & {each.name for each in published.all_shards}):
        store.discard(store.unpublished_shards)


def _clear_unwanted(store: Store, plan: Plan) -> None:
    """Deletes the unpublished shards that this plan does not need, since they would take its room."""
    wanted = {shard.name for shard in plan.shards}
    for path in store.unpublished_shards.glob("*"):
        if path.stem not in wanted:
            path.unlink()


def _existing_shards(plan: Plan, vouched: dict[str, bytes], progress: Progress) -> dict[str, LocatedShard]:
    """Finds the plan's shards that need no writing. A shard lives in its versions only, so deleting those frees it."""
    store, latest, wanted = plan.store, latest_version(plan.store), {shard.name for shard in plan.shards}
    offers = []
    for record in store.unpublished_shards.glob("*.json"):
        with suppress(DamagedFileError):
            offers.append((read_json(record, Shard), record.with_suffix(".safetensors")))
    # The last to offer a shard is taken, and that should be a version that stays.
    for folder, manifest in [*reversed(versions(store).items()), *filter(None, [latest])]:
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
