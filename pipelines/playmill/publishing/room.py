"""Works out the disk that a build needs, and makes room for it or refuses it with the settings that would fit."""

import shutil
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from rich.filesize import decimal

from playmill.captures.paths import pinned_split
from playmill.config.settings import usable_cores
from playmill.config.stages import Encoding, MergeSettings
from playmill.edits.file import Edit
from playmill.model.errors import PlaymillError
from playmill.model.names import SPLITS
from playmill.publishing.frames import bytes_for, conversions_for
from playmill.publishing.plan import Plan, can_append_to, stored_tensors, tensors_of
from playmill.recipes.choose import ChosenRecipe
from playmill.runtime.threads import results_of
from playmill.runtime.workers import Workers
from playmill.sessions.conversion import convert
from playmill.sessions.selection import Selected
from playmill.sessions.session import Session, find_session
from playmill.storage.forms import EXACT, as_stored, forms_for
from playmill.storage.store import Store
from playmill.versions import retention
from playmill.versions.manifest import Manifest, Version, latest_version, versions
from playmill.versions.tensor_file import sample_bytes

_LABEL_ROW_BYTES = 72
_SPARE_BYTES = 1 << 20
_BY_SIZE = ("normalized", "raw", "compact")


def prepare_frames(
    plan: Plan, selected: Sequence[Selected], only_copies: Collection[str], workers: Workers, at_once: int
) -> None:
    """Gives each session its frames in the form that the plan wants."""
    if not (conversions := conversions_for(plan.store, selected, plan.settings, only_copies)):
        return
    twins = [file for each in conversions for file, _ in each.twins.values()]
    make_room(plan, bytes_for(plan.store, conversions, at_once).at_most, twins)
    with (
        plan.progress.task(f"Converting frames ({plan.settings.storage})", sum(c.work for c in conversions)) as advance,
        workers.start(partial(convert, plan.store, plan.settings), conversions, advance) as futures,
    ):
        results_of(futures)


def make_room(plan: Plan, new_bytes: int, reused: Collection[Path]) -> None:
    """Old versions go, oldest first, but only if that is enough. Those with `reused` files are spared."""
    store, total = plan.store, sum(plan.merged.summary.samples.values())
    overhead = total * _LABEL_ROW_BYTES + _SPARE_BYTES
    needed, free = new_bytes + overhead, shutil.disk_usage(store.root).free
    if needed <= free:
        return
    needed_versions = {path.parent.parent for path in reused}
    old = [folder for folder in retention.removable(store) if folder not in needed_versions]
    if needed > free + retention.bytes_freed_by(old):
        raise PlaymillError(
            f"The build needs {decimal(needed)}, and the disk of {store.root} has {decimal(free)}: "
            f"{'; '.join(_ways_out(plan, total, overhead, old))}."
        )
    for folder in old:
        if shutil.disk_usage(store.root).free < needed and retention.remove(store, folder):
            plan.progress.note(f"Removed the version {folder.name} to make room.")


def _ways_out(plan: Plan, total: int, overhead: int, old: list[Path]) -> list[str]:
    ways = list(_smaller_storages(plan, total, overhead))
    latest, summary = versions(plan.store).get(plan.store.latest() or Path()), plan.merged.summary
    edits = [each.as_written for each in summary.edits]
    if (
        latest
        and not plan.base
        and can_append_to(latest, summary.sample_schema, plan.chosen, summary.settings, plan.settings, edits)
    ):
        appended = replace(plan, base=Version(plan.store.datasets / latest.version, latest))
        kept = {shard.name for shard in latest.all_shards}
        samples = sum(len(shard) for shard in appended.shards if shard.name not in kept)
        if samples < total and not plan.links_frames:
            ways.append(f"mode=append needs {decimal(samples * sample_bytes(plan.stored_tensors) + overhead)}")
    if freed := retention.bytes_freed_by(old):
        ways.append(f"`playmill gc --all` frees {decimal(freed)} of old versions")
    return [*ways, f"{'or ' if ways else ''}free some space, or move the store"]


def _smaller_storages(plan: Plan, total: int, overhead: int) -> Iterator[str]:
    """Each with what it adds to the disk: its shards, and the sessions' frames in its own form."""
    if not plan.schema.images:
        return
    found = [(each, find_session(plan.store, each.session)) for each in plan.merged.summary.sources]
    exact = [
        (each, session) for each, session in found if isinstance(session, Session) and session.can_give(Encoding())
    ]
    selected = [Selected(each.path, each.day, session) for each, session in exact]
    shards = total * sample_bytes(stored_tensors(plan.tensors, plan.schema, "raw")) + overhead
    for storage in _BY_SIZE[_BY_SIZE.index(plan.settings.storage) + 1 :]:
        conversions = conversions_for(plan.store, selected, Encoding(storage=storage))
        yield f"storage={storage} needs {decimal(shards + bytes_for(plan.store, conversions, usable_cores()).at_most)}"


def bytes_to_write(
    selected: Sequence[Selected],
    chosen: ChosenRecipe,
    base: Manifest | None,
    merging: MergeSettings,
    encoding: Encoding,
) -> int:
    """Of shards, from the sessions' counts alone. `base` is a version that can be appended to."""
    schema = as_stored(selected[0].session.sample_schema, encoding)
    with_reward = all(each.session.has_reward for each in selected)
    tensors = tensors_of(schema, chosen.fit(schema), merging.stack, with_reward=with_reward)
    pins = {each.session.name: pinned_split(each.path) for each in selected}
    tallies = [each.session.tallies[each.session.timing(merging.action_timing)] for each in selected]
    count = sum(each.samples + each.without_class * merging.keeps_rows_without_class for each in tallies)
    if base and base.tensors == tensors:
        stay = [each for each in base.sources if each.session in pins]
        kept = sum(
            each.samples for each in stay if (pin := pins[each.session]) < 0 or each.episodes.keys() <= {SPLITS[pin]}
        )
        shard_samples = [shard.samples for shard in base.shards]
        # At worst, every sample that has gone was in a shard of its own, and that is written again.
        rewritten = sum(sorted(shard_samples, reverse=True)[: sum(shard_samples) - kept])
        count -= max(0, kept - rewritten)
    return count * sample_bytes(stored_tensors(tensors, schema, encoding.storage))


def bytes_to_copy(
    store: Store, selected: Sequence[Selected], edits: Sequence[Edit], merging: MergeSettings, encoding: Encoding
) -> int:
    """Returns the size of the frame files that a raw or compact build may copy, to leave some of their frames out."""
    if encoding.storage == "normalized":
        return 0
    cuts, latest = {edit for edit in edits if edit.decision == "cut"}, latest_version(store)
    settled = set()
    if latest and latest.manifest.block_checksums and latest.manifest.merge_settings == merging:
        changed = {cut.recording for cut in cuts ^ {e.as_written for e in latest.manifest.edits if e.decision == "cut"}}
        is_same_form = latest.manifest.shard_settings.storage == encoding.storage
        settled = {each.session for each in latest.manifest.sources if is_same_form and each.path not in changed}
    with_cuts = {cut.recording for cut in cuts}
    files = [
        store.sessions / session.name / name
        for path, _, session in selected
        if session.name not in settled
        and (merging.drop or path in with_cuts or session.tallies[session.timing(merging.action_timing)].without_class)
        for image in session.sample_schema.images
        if (name := session.file_in(image, (*forms_for(image, encoding), *EXACT)))
    ]
    return sum(file.stat().st_size for file in files if file.exists())
