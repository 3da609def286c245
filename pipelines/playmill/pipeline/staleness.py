"""Decides what a build has left to do. The commands, the sensor and the schedule all go by this answer."""

from contextlib import suppress
from typing import Literal, NamedTuple

from playmill.config.source import Origin
from playmill.config.stages import RecipeSettings, StageSettings
from playmill.merge.ledger import ledger_name
from playmill.merge.splits_file import name_of, read_splits
from playmill.model.errors import DamagedFileError, SettingsError
from playmill.model.records import Record, content_name
from playmill.pipeline.snapshot import Snapshot
from playmill.recipes.function import load_function
from playmill.storage.files import read_json
from playmill.storage.store import Store
from playmill.versions.manifest import is_whole


class WorkLeft(NamedTuple):
    days: list[str]
    """The days with a recording that has not been read with these settings."""
    build: Literal["nothing", "append", "reshuffle"]
    recordings_changed: bool
    """Whether the current version has other recordings than the folder, whatever settings it was built with."""
    chores: bool
    """Whether a run has to take note of recordings that left, or clear up after a run that died."""
    touched: bool
    """Whether the folder, the settings or the store changed after the last build, even to no effect on the dataset."""


class LastBuild(Record):
    """Names the folder and the settings that the last finished build saw."""

    folder: str = ""
    settings: str = ""
    turn: str | None = None
    origin: Origin = Origin()


def work_left(snapshot: Snapshot) -> WorkLeft:
    store, latest, sessions = snapshot.store, snapshot.latest, snapshot.sessions
    days = [day for day, captures in snapshot.inventory.by_day.items() if sessions.unread(captures)]
    chores = sessions.has_departures or store.was_interrupted()
    last = last_build(store)
    touched = last != _seen_by(snapshot, snapshot.last_turn, last.origin)
    built = [(source.path, source.content) for source in latest.manifest.sources] if latest else None
    changed = bool(days) or built != [(each.path, each.session.content) for each in snapshot.selection.recordings]
    if latest and not changed and (merged := snapshot.merged) and snapshot.findings:
        is_remembered = ledger_name(merged.ledger_changes) == ledger_name(store.splits)
        if is_remembered and snapshot.plan_of(merged).version == latest.folder.name and is_whole(latest.folder):
            return WorkLeft(days, "nothing", changed, chores, touched or not merged.is_shared)
    appends = None
    with suppress(SettingsError):  # The recipe may be for streams that have not been read yet.
        appends = latest and snapshot.append_base(latest.manifest.sample_schema)
    return WorkLeft(days, "append" if appends else "reshuffle", changed, chores, touched)


def last_build(store: Store) -> LastBuild:
    with suppress(DamagedFileError):  # Then everything counts as touched, and the next build writes it again.
        return read_json(store.last_build, LastBuild)
    return LastBuild()


def note_build(snapshot: Snapshot, origin: Origin) -> None:
    store = snapshot.store
    store.write_json(store.last_build, _seen_by(snapshot, store.turn(), origin).model_dump_json())


def settings_name(snapshot: Snapshot) -> str:
    """Returns a hash of everything that the user can edit to get another dataset from the same recordings."""
    settings = snapshot.settings
    stages = [stage.of(settings) for stage in StageSettings.__subclasses__()]
    functions = map(load_function, RecipeSettings.of(settings).functions)
    code = [(each.source_hash, each.helpers_hash) for each in functions]
    return content_name(stages, code, snapshot.edits, name_of(read_splits(settings)))


def _seen_by(snapshot: Snapshot, turn: str | None, origin: Origin) -> LastBuild:
    return LastBuild(folder=snapshot.inventory.name, settings=settings_name(snapshot), turn=turn, origin=origin)
