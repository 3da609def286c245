"""Decides what is out of date. The commands, the sensor and the schedule all go by `work_left`.

Each artefact has a name that changes with anything that it holds or shows, and that name is also its asset's data
version in Dagster. An artefact is behind if the store lacks it, or if it was last shown under another name.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from playmill.config.source import Origin, SettingsSource
from playmill.config.stages import RecipeSettings, StageSettings
from playmill.merge.ledger import ledger_name
from playmill.merge.merged_set import MergedSet
from playmill.merge.splits_file import name_of, read_splits
from playmill.model.errors import DamagedFileError, PlaymillError, SettingsError
from playmill.model.records import Record, content_name
from playmill.pipeline.snapshot import Snapshot
from playmill.recipes.function import load_function
from playmill.sessions.selection import Verdict
from playmill.storage.files import read_json
from playmill.storage.store import Store
from playmill.versions.manifest import is_whole


class ArtefactNames(NamedTuple):
    """The data versions of Dagster's assets: each day's verdicts, the merged set and the dataset. None if absent."""

    days: Mapping[str, str]
    merged: str | None
    dataset: str | None


class WorkLeft(NamedTuple):
    days: list[str]
    """The days that have an unread recording, or whose verdicts in Dagster are out of date."""
    build: Literal["nothing", "append", "reshuffle"]
    recordings_changed: bool
    """Whether the current version has other recordings than the folder, whatever settings it was built with."""
    chores: bool
    """Whether a run has to update the archive of `keep_missing`, or clear up after a run that died."""
    touched: bool
    """Whether Dagster's assets or the splits file may need refreshing, even if the current version is up to date."""

    @property
    def needs_build(self) -> bool:
        return self.build != "nothing" or self.touched


class LastBuild(Record):
    """What the last finished build saw: hashes of the capture folder's listing and the settings, and its turn's id."""

    folder: str = ""
    settings: str = ""
    turn: str | None = None
    origin: Origin = Origin()


def work_left(snapshot: Snapshot, shown: ArtefactNames | None = None) -> WorkLeft:
    """Returns what a run would have to do to bring the store and Dagster's assets up to date.

    `shown` has the assets' present data versions. A command leaves it out, to avoid importing Dagster. The assets then
    count as up to date only if nothing has changed since the last build.
    """
    store, latest, sessions = snapshot.store, snapshot.latest, snapshot.sessions
    days = [day for day, captures in snapshot.inventory.by_day.items() if sessions.unread(captures)]
    built = [(source.path, source.content) for source in latest.manifest.sources] if latest else None
    changed = bool(days) or built != [(each.path, each.session.content) for each in snapshot.selection.recordings]
    current = None if changed else _merged_set_of_latest(snapshot)
    if shown is None:
        last = last_build(store)
        touched = last != _seen_by(snapshot, snapshot.last_turn, last.origin) or bool(current and not current.is_shared)
    else:
        expected = _expected_names(snapshot, current)
        days = [day for day, name in expected.days.items() if day in days or shown.days.get(day) != name]
        touched = (shown.merged, shown.dataset) != (expected.merged, expected.dataset)
    chores = sessions.has_departures or store.was_interrupted()
    return WorkLeft(days, "nothing" if current else _kind_of_next_build(snapshot), changed, chores, touched)


def verdicts_name(verdicts: Sequence[Verdict]) -> str:
    """Returns a hash of some verdicts. The reason why a file is waiting is left out, since only one run knows it."""
    return content_name(
        [
            (
                each.path,
                each.status,
                each.samples,
                None if each.status == "waiting" else each.reason,
                each.warnings,
                each.session and each.session.name,
            )
            for each in verdicts
        ]
    )


def merged_name(snapshot: Snapshot, merged: MergedSet) -> str:
    """Returns the data version of the asset `merged_set`: a hash of the set, the verdicts and the review page's URL."""
    verdicts = verdicts_name(snapshot.selection.verdicts)
    return content_name(verdicts, merged.summary.name, snapshot.settings.ui.review_url)


def dataset_name(name_of_merged: str, version: str) -> str:
    """Returns the data version of the assets for shards and label tables. It starts with `version`, to be readable."""
    return f"{version}-{name_of_merged[:8]}"


def settings_name(snapshot: Snapshot) -> str:
    """Returns a hash of everything that the user can edit to get another dataset from the same recordings."""
    settings = snapshot.settings
    stages = [stage.of(settings) for stage in StageSettings.__subclasses__()]
    functions = map(load_function, RecipeSettings.of(settings).functions)
    code = [(each.source_hash, each.helpers_hash) for each in functions]
    return content_name(stages, code, snapshot.columns, snapshot.edits, name_of(read_splits(settings)))


def standing_overrides(source: SettingsSource, snapshot: Snapshot) -> dict[str, Any]:
    """Returns the one-off settings of the last build, if they alone make it differ from the present settings.

    The result is empty if the capture folder, the settings file or the edits have changed since that build.
    """
    last, latest = last_build(snapshot.store), snapshot.store.latest()
    is_unchanged = (last.folder, last.origin.file) == (snapshot.inventory.name, source.file_content)
    if not (is_unchanged and latest and latest.exists()) or last.settings == settings_name(snapshot):
        return {}
    with suppress(PlaymillError):  # The overrides may name a recipe that has gone.
        if settings_name(Snapshot.take(source.load(last.origin.overrides))) == last.settings:
            return last.origin.overrides
    return {}


def last_build(store: Store) -> LastBuild:
    with suppress(DamagedFileError):  # Then everything counts as touched, and the next build writes the file again.
        return read_json(store.last_build, LastBuild)
    return LastBuild()


def note_build(snapshot: Snapshot, origin: Origin) -> None:
    store = snapshot.store
    store.write_json(store.last_build, _seen_by(snapshot, store.turn(), origin).model_dump_json())


def _merged_set_of_latest(snapshot: Snapshot) -> MergedSet | None:
    """Returns the snapshot's merged set if the current version is whole, and is what a build would make from it."""
    latest, merged = snapshot.latest, snapshot.merged
    if not (latest and merged and snapshot.findings):
        return None
    is_remembered = ledger_name(merged.ledger_changes) == ledger_name(snapshot.store.splits)
    is_published = is_remembered and snapshot.plan_of(merged).version == latest.folder.name
    return merged if is_published and is_whole(latest.folder) else None


def _kind_of_next_build(snapshot: Snapshot) -> Literal["append", "reshuffle"]:
    with suppress(SettingsError):  # The recipe may be for streams that have not been read yet.
        if snapshot.latest and snapshot.append_base(snapshot.latest.manifest.recorded_schema):
            return "append"
    return "reshuffle"


def _expected_names(snapshot: Snapshot, current: MergedSet | None) -> ArtefactNames:
    days = {day: verdicts_name(verdicts) for day, verdicts in snapshot.selection.by_day.items()}
    if not (current and snapshot.latest):
        return ArtefactNames(days, None, None)
    merged = merged_name(snapshot, current)
    return ArtefactNames(days, merged, dataset_name(merged, snapshot.latest.folder.name))


def _seen_by(snapshot: Snapshot, turn: str | None, origin: Origin) -> LastBuild:
    return LastBuild(folder=snapshot.inventory.name, settings=settings_name(snapshot), turn=turn, origin=origin)
