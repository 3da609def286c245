"""The stages of a build, in order. Start reading at `build`.

Each stage is a function that makes one artefact from those before it. An artefact is named by a hash of its inputs
and settings, and a stage whose artefact is in the store already just returns it. That gives caching and resuming.
"""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from playmill.captures.scan import Capture
from playmill.columns.values import ColumnValues
from playmill.config.settings import Settings
from playmill.config.source import Origin
from playmill.config.stages import AuditSettings, DeviceSettings, MergeSettings, ShardSettings
from playmill.edits.news import require_cuts_in_place
from playmill.edits.placed import Edits
from playmill.merge.findings import Findings, find_faults, load_findings, save_findings
from playmill.merge.merged_set import MergedSet, merge, overlaps, share_splits, write_merged
from playmill.merge.parts import published_copies, published_gaps, published_splits
from playmill.merge.samples import gather
from playmill.merge.splits import Assignment
from playmill.merge.splits_file import read_splits
from playmill.merge.summary import SourceRecording, session_ids
from playmill.model.errors import NoSamplesError, PlaymillError
from playmill.model.names import SESSION_ID
from playmill.old_stores.splits import inherit_splits
from playmill.pipeline.snapshot import Snapshot
from playmill.pipeline.staleness import note_build
from playmill.pipeline.turn import Turn
from playmill.publishing.frames import require_fit
from playmill.publishing.observations import with_statistics
from playmill.publishing.plan import Plan
from playmill.publishing.publish import publish_version
from playmill.publishing.room import prepare_frames
from playmill.publishing.shards import ShardSet, clear_published, make_shards
from playmill.quality.audit import audit
from playmill.runtime.progress import SILENT, Progress
from playmill.runtime.workers import LocalPool, Workers
from playmill.sessions.intake import start_reading
from playmill.sessions.selection import Selected, count_statuses
from playmill.storage.store import Store
from playmill.versions.manifest import Manifest, latest_version, versions
from playmill.versions.retention import prune


class Built(NamedTuple):
    """The artefacts of a finished build."""

    snapshot: Snapshot
    """The project after its recordings were read, and before the version was published."""
    merged: MergedSet
    findings: Findings
    shards: ShardSet
    version: Path


def build(turn: Turn, snapshot: Snapshot) -> Built:
    """Runs every stage. Dagster's assets call the same functions, one or two in each step."""
    snapshot = read_recordings(turn, snapshot)
    merged, findings = merge_and_audit(turn, snapshot)
    if any((shared := overlaps(snapshot.store, merged, turn.settings.worker_count)).values()):
        raise PlaymillError(f"The splits are not disjoint ({shared}), so nothing was published.")
    plan = plan_version(turn, snapshot, merged)
    columns = make_columns(turn, plan)
    shards = write_shards(turn, plan)
    version = publish(turn, plan, findings, shards, columns)
    tidy(turn, snapshot, merged, Origin())
    return Built(snapshot, merged, findings, shards, version)


def read_recordings(turn: Turn, snapshot: Snapshot, captures: Sequence[Capture] | None = None) -> Snapshot:
    """Reads each new recording, or each new one of `captures`, into a session. Returns the updated snapshot."""
    with reading_recordings(turn, snapshot, captures) as finish:
        return finish()


@contextmanager
def reading_recordings(
    turn: Turn, snapshot: Snapshot, captures: Sequence[Capture] | None = None
) -> Iterator[Callable[[], Snapshot]]:
    """Does `read_recordings` in the background, and yields a function that waits for its result."""
    wanted = snapshot.inventory.captures if captures is None else captures
    with start_reading(snapshot.sessions, wanted, turn.workers, turn.progress) as finish_reading:

        def finish() -> Snapshot:
            sessions = finish_reading()
            return snapshot if sessions is snapshot.sessions else replace(snapshot, sessions=sessions)

        yield finish


def merge_and_audit(turn: Turn, snapshot: Snapshot) -> tuple[MergedSet, Findings]:
    """Merges the valid recordings into one split and shuffled set of samples, and looks for faults in it.

    It reuses a merged set that the store has already. Raises `NoSamplesError` if no sample is left.
    """
    settings, selection, store = snapshot.settings, snapshot.selection, snapshot.store
    if selection.schema is None:
        raise NoSamplesError(
            f"No recording in {settings.captures} is valid ({count_statuses(selection.verdicts)}), "
            "so nothing was published."
        )
    _require_published_recordings(snapshot)
    require_fit(selection.schema, snapshot.recipe_for, ShardSettings.of(settings))
    merged = snapshot.merged if snapshot.merged and snapshot.merged.is_sound() else None
    if merged and (findings := load_findings(merged)):
        return merged, findings
    inherit_splits(store, settings.split, lambda: _published_sources(store))
    return _merge_and_audit(store, snapshot, merged, turn.workers, turn.progress)


def _require_published_recordings(snapshot: Snapshot) -> None:
    """Raises if a recording of the current version would be rejected, only because it is now read in another shape.

    That happens when the settings or a reader change, and some recordings are archived and cannot be read again.
    """
    if not snapshot.latest or snapshot.settings.schema_from:
        return
    published = {source.content for source in snapshot.latest.manifest.sources}
    for verdict in snapshot.selection.verdicts:
        if verdict.code == "other_schema" and verdict.session and verdict.session.content in published:
            raise PlaymillError(
                f"{verdict.path} is in the current version, but is now read in another shape than "
                f"{snapshot.selection.recordings[0].path}, so nothing was published. To keep both, name the arrays "
                "to read in arrays.observations, or bring back any recording that has left the folder. To keep only "
                "those like one of them, set schema_from to its path."
            )


def merge_aside(snapshot: Snapshot, scratch: Path) -> tuple[MergedSet, Findings]:
    """Does `merge_and_audit` in a scratch folder, for the review page to show while another run has the store."""
    if not snapshot.selection.recordings:
        raise NoSamplesError("No recording is valid so far. Look again when the other run has finished.")
    workers = LocalPool(snapshot.settings.worker_count)
    return _merge_and_audit(snapshot.store.merging_in(scratch), snapshot, None, workers, SILENT)


def _merge_and_audit(
    store: Store, snapshot: Snapshot, merged: MergedSet | None, workers: Workers, progress: Progress
) -> tuple[MergedSet, Findings]:
    """Makes the findings, and first the merged set unless it is given. Both go by the same profiles."""
    settings, selected, edits = snapshot.settings, snapshot.selection.recordings, snapshot.placement.edits
    profiles = audit(store, selected, AuditSettings.of(settings), workers, progress)
    merging, shared_splits = MergeSettings.of(settings), read_splits(settings)
    merged = merged or merge(store, selected, profiles, merging, edits, shared_splits, settings.worker_count)
    findings = find_faults(merged, profiles, edits)
    save_findings(store, merged, findings)
    return merged, findings


def merge_again(
    folder: Path,
    store: Store,
    manifest: Manifest,
    selected: Sequence[Selected],
    workers: Workers,
    progress: Progress,
    threads: int,
) -> tuple[MergedSet, Findings]:
    """Makes a published version's merged set again in `folder`, with the edits and splits that its manifest records.

    `selected` has a session for each of the manifest's sources. The ledger and the splits file play no part.
    """
    settings, sources, edits = manifest.merge_settings, manifest.sources, Edits(manifest.edits)
    precedence, gaps = [source.precedence for source in sources], published_gaps(selected, sources)
    auditing = AuditSettings(action_timing=settings.action_timing, idle_seconds=settings.idle_seconds)
    profiles = audit(store, selected, auditing, workers, progress)
    with store.staging() as scratch:
        gathered = gather(store, selected, profiles, settings, edits, precedence, scratch, threads, gaps)
        assignment = Assignment(published_splits(gathered, sources), [], [], published_copies(sources))
        merged = write_merged(folder, store, gathered, assignment, threads)
    # A recording that was read again may have a new session, and the version's shards refer to the old one.
    merged.sources.write([{SESSION_ID: session_ids(source.session for source in sources)}])
    return merged, find_faults(merged, profiles, edits)


def plan_version(turn: Turn, snapshot: Snapshot, merged: MergedSet) -> Plan:
    """Returns the plan of the next version, with any statistics that its recipe needs measured.

    It first converts the sessions' frames to the form that `storage` asks for, and may delete old versions for room.
    """
    require_cuts_in_place(snapshot.placement, snapshot.settings)
    plan, selected = snapshot.plan_of(merged), snapshot.selection.recordings
    only_copies = snapshot.sessions.out_of_reach(each.path for each in selected)
    prepare_frames(plan, selected, only_copies, turn.workers, turn.settings.worker_count, turn.progress)
    return with_statistics(plan, turn.progress)


def make_columns(turn: Turn, plan: Plan, names: Container[str] | None = None) -> dict[str, ColumnValues]:
    """Returns the user's own columns, or those of them in `names`. A function runs only on new sessions."""
    maker = plan.column_maker(turn.settings.limits)
    return {
        name: maker.make(name, turn.workers, turn.progress) for name in maker.names if names is None or name in names
    }


def write_shards(turn: Turn, plan: Plan) -> ShardSet:
    """Writes the plan's shards that the store lacks, and returns all of them. It may delete old versions for room."""
    return make_shards(plan, turn.workers, DeviceSettings.of(turn.settings), turn.progress)


def publish(turn: Turn, plan: Plan, findings: Findings, shards: ShardSet, columns: Mapping[str, ColumnValues]) -> Path:
    """Writes the tables and the manifest, makes the version the current one, and returns its folder."""
    return publish_version(plan, findings, shards, columns, turn.settings.worker_count, turn.progress)


def tidy(turn: Turn, snapshot: Snapshot, merged: MergedSet, origin: Origin) -> None:
    """Finishes a build: updates the splits file, saves where the cuts lie, and deletes the versions beyond `keep`.

    It also clears unfinished work, and records the build with `origin`, which says where its settings came from.
    If a run dies before this stage, the next run does it.
    """
    settings, store = snapshot.settings, snapshot.store
    share_splits(merged, settings, turn.progress.note)
    if latest := latest_version(store):
        clear_published(store, latest.manifest)
    snapshot.placement.remember()
    # A file that is only locked for now is missing from this version, and the older versions still have it.
    if not snapshot.selection.has_waiting:
        if store.partly_read.exists():
            store.discard(store.partly_read)
        for removed in prune(store, settings.keep, settings.exclude):
            turn.progress.note(f"Removed the version {removed.name}, since keep={settings.keep}.")
    note_build(snapshot, origin)


def note_departures(settings: Settings) -> None:
    """Saves which recordings have left the folder, so that `keep_missing` has them before a new file takes their path.

    It does nothing while another run has the store, since that run records them itself.
    """
    with suppress(TimeoutError), Store(settings.store).writing(on_wait=None):
        Snapshot.take(settings).sessions.record({})


def _published_sources(store: Store) -> list[tuple[MergeSettings, list[SourceRecording]]]:
    return [(manifest.merge_settings, manifest.sources) for _, manifest in versions(store)]
