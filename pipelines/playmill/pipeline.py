"""The stages in order: inventory, sessions, merged set, shards, version. Start reading here.

Each stage is a function of the artefact before it and of its own settings. A `Pipeline` is one look at the capture
folder: asking it for an artefact finds that by name, or else makes it and whatever it needs.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

from playmill.captures.inventory import Inventory, take_inventory
from playmill.captures.scan import Capture
from playmill.config.settings import Settings
from playmill.config.source import Origin
from playmill.config.stages import (
    AuditSettings,
    DeviceSettings,
    MergeSettings,
    PublishSettings,
    ReadSettings,
    RecipeSettings,
    ScanSettings,
    SelectSettings,
    ShardSettings,
    StageSettings,
)
from playmill.edits.file import Edit, read_edits, without_notes
from playmill.edits.news import missing_edits, news_of
from playmill.edits.placed import Edits
from playmill.edits.placing import Earlier, Placement, Placer
from playmill.formats.registry import wanted_names
from playmill.merge.format_1 import Published
from playmill.merge.ledger import ledger_name
from playmill.merge.merged_set import MergedSet, find_merged, merge, share_splits
from playmill.merge.splits_file import name_of, read_splits
from playmill.model.errors import DamagedFileError, NoSamplesError, SettingsError
from playmill.model.records import Record, content_name
from playmill.model.schema import Schema
from playmill.publishing.cluster import open_workers
from playmill.publishing.devices import require_local_device
from playmill.publishing.frames import (
    bytes_for,
    compact_hints,
    conversions_for,
    convert_sessions,
    require_exact_colours,
)
from playmill.publishing.plan import Plan, can_append_to
from playmill.publishing.publish import publish_version
from playmill.publishing.room import bytes_to_copy, bytes_to_write, make_room
from playmill.publishing.shards import ShardSet, clear_published, make_shards
from playmill.quality.audit import audit
from playmill.recipes.choose import ChosenRecipe, choose_recipe, recipe_hints
from playmill.recipes.function import load_function
from playmill.runtime.progress import SILENT, Progress
from playmill.runtime.workers import LocalPool, Workers
from playmill.sessions.conversion import Conversion
from playmill.sessions.intake import Sessions, read_recordings, reading_ahead
from playmill.sessions.selection import Selected, Selection, count_statuses, select, upgraded
from playmill.sessions.session import LAYOUT
from playmill.storage.files import read_json
from playmill.storage.forms import as_stored
from playmill.storage.store import Store
from playmill.versions.manifest import Version, is_whole, latest_version, versions
from playmill.versions.retention import prune


class WorkLeft(NamedTuple):
    days: list[str]
    """Those with a recording that has not been read as it and the settings now are."""
    build: Literal["nothing", "append", "reshuffle"]
    recordings_changed: bool
    """Whether the current version has other recordings than these, whatever settings it was built with."""
    chores: bool
    """Whether a run has to take note of recordings that left, or clear up after one that died."""
    touched: bool
    """Whether the folder, the settings or the store changed after the last build, even to no effect on the dataset."""


class LastBuild(Record):
    """Names what the last finished build went by."""

    folder: str = ""
    settings: str = ""
    turn: str | None = None
    origin: Origin = Origin()


class Pipeline:
    """On its own this only looks. The stages that write need `Pipeline.writing`."""

    def __init__(self, settings: Settings, progress: Progress = SILENT) -> None:
        self.settings, self.store, self._progress = settings, Store(settings.store), progress
        self.workers: Workers = LocalPool(settings.worker_count)
        self._looked_after, self._is_writer = self.store.last_turn(), False
        self._selection: Selection | None = None
        self._merged: MergedSet | None = None
        self._placement: Placement | None = None
        self._edit_warnings: list[str] = []
        self._has_new_splits = False
        self.origin = Origin()

    @classmethod
    @contextmanager
    def writing(
        cls,
        settings: Settings,
        progress: Progress = SILENT,
        *,
        leave_young: bool = False,
        doing: str = "another playmill run",
        looked: "Pipeline | None" = None,
        origin: Origin | None = None,
    ) -> Iterator["Pipeline"]:
        """Goes on from what `looked` has seen, unless another run has written to the store since."""
        require_local_device(DeviceSettings.of(settings))
        with (
            Store(settings.store).writing(progress.note, doing) as previous,
            open_workers(settings, progress) as workers,
        ):
            pipeline = looked if looked and previous and previous == looked._looked_after else cls(settings)
            pipeline._progress, pipeline.workers, pipeline._is_writer = progress, workers, True
            pipeline.origin = origin or Origin()
            if leave_young:
                pipeline.sessions.leave_young()
            try:
                yield pipeline
            finally:
                pipeline._is_writer = False

    # The stages.

    @cached_property
    def inventory(self) -> Inventory:
        return take_inventory(
            self.store, ScanSettings.of(self.settings), wanted_names(), self.settings.watch.settle_seconds
        )

    @cached_property
    def sessions(self) -> Sessions:
        return Sessions(self.inventory, ReadSettings.of(self.settings))

    @cached_property
    def edits(self) -> list[Edit]:
        """The edits that shape a version, so changing a note starts no build."""
        return without_notes(self._edits_and_notes)

    @cached_property
    def _edits_and_notes(self) -> list[Edit]:
        return read_edits(self.settings.edits)

    @cached_property
    def selection(self) -> Selection:
        self._read(self.inventory.captures, "Reading recordings")
        return self.selection_so_far()

    @cached_property
    def merged(self) -> MergedSet:
        selection, settings = self.selection, self.settings
        if selection.schema is None:
            raise NoSamplesError(
                f"No recording in {settings.captures} is valid ({count_statuses(selection.verdicts)}), "
                "so nothing was published."
            )
        self._require_fit(selection.schema)
        if not ((found := self.merged_so_far()) and found.is_sound()):
            self._merged = self._merge(
                self.store, upgraded(self.store, selection.recordings, self.workers, self._progress)
            )
        assert self._merged
        latest = self.latest()
        self._has_new_splits = not latest or latest.manifest.sources != self._merged.summary.sources
        return self._merged

    @cached_property
    def plan(self) -> Plan:
        """Made only once the sessions have their frames in its form, since the recipe's statistics are of those."""
        plan = self._plan_of(self.merged)
        if conversions := self._conversions():
            twins = [file for each in conversions for file, _ in each.twins.values()]
            make_room(plan, bytes_for(self.store, conversions, self.settings.worker_count).at_most, twins)
            convert_sessions(plan, conversions, self.workers)
        return plan

    @cached_property
    def shards(self) -> ShardSet:
        return make_shards(self.plan, self.workers, DeviceSettings.of(self.settings))

    def publish(self) -> Path:
        version = publish_version(self.plan, self.shards, self.settings.worker_count)
        self.tidy()
        return version

    def tidy(self) -> None:
        """What follows publishing. A run that died in between has left it to the next."""
        if merged := self.merged_so_far():
            share_splits(merged, self.settings, self._progress.note)
        if latest := self.latest():
            clear_published(self.store, latest.manifest)
        self._place(self.selection.recordings).remember()
        # A file that is only locked for now is missing from this version, and the older ones still have it.
        for removed in [] if self.selection.has_waiting else prune(self.store, self.settings.keep):
            self._progress.note(f"Removed the version {removed.name}, since keep={self.settings.keep}.")
        self.store.write_json(self.store.last_build, self._this_build(self.store.turn(), self.origin).model_dump_json())

    # Reading a day at a time, as the partitioned assets do.

    def reading_ahead(self) -> AbstractContextManager[None]:
        """Starts on every new recording, so that neither a small day nor Dagster's bookkeeping idles a core."""
        days = self.inventory.by_day().values()
        return reading_ahead(self.sessions, list(chain(*days)), self.workers, self._progress, "Reading recordings")

    def read_day(self, day: str, beside: Collection[str] = ()) -> dict[Capture, float]:
        """Reads the new recordings of the day, and of those `beside` it, and says how many seconds each took."""
        others = sorted(set(beside) - {day})
        captures = [capture for each in (day, *others) for capture in self.inventory.by_day().get(each, [])]
        return self._read(captures, f"Reading {day}{f' and {len(others):,} more days' if others else ''}")

    def note_departures(self) -> None:
        """Before a new file takes the name of one that `keep_missing` should keep. A busy store's writer does it."""
        with suppress(TimeoutError), self.store.writing(on_wait=None):
            Pipeline(self.settings).sessions.learn({})

    # Questions, which read no recording and write nothing.

    def work_left(self) -> WorkLeft:
        """The one answer that `run`, `status`, the sensor and the schedule all go by."""
        days = [day for day, captures in self.inventory.by_day().items() if self.sessions.unread(captures)]
        chores = self.sessions.has_departures or (self.store.was_interrupted() and not self._is_writer)
        touched = (last := self.last_build()) != self._this_build(self._looked_after, last.origin)
        latest = self.latest()
        built = [(source.path, source.content) for source in latest.manifest.sources] if latest else None
        changed = bool(days) or built != [(path, each.content) for path, _, each in self.selection_so_far().recordings]
        if latest and not changed and (merged := self.merged_so_far()):
            is_remembered = ledger_name(merged.ledger_changes) == ledger_name(self.store.splits)
            if is_remembered and self._plan_of(merged).version == latest.folder.name and is_whole(latest.folder):
                return WorkLeft(days, "nothing", changed, chores, touched or not merged.is_shared)
        appends = None
        with suppress(SettingsError):  # The recipe may be for streams that have not been read yet.
            appends = latest and self._append_base(latest.manifest.sample_schema)
        return WorkLeft(days, "append" if appends else "reshuffle", changed, chores, touched)

    def last_build(self) -> LastBuild:
        with suppress(DamagedFileError):  # Then everything counts as touched, and the next build writes it again.
            return read_json(self.store.last_build, LastBuild)
        return LastBuild()

    def latest(self) -> Version | None:
        return latest_version(self.store)

    def earlier(self) -> Earlier:
        if not (latest := self.latest()):
            return Earlier()
        return Earlier(
            latest.manifest.edits, {each.path: (each.content, each.session) for each in latest.manifest.sources}
        )

    def selection_so_far(self) -> Selection:
        if self._selection is None:
            current = latest.manifest.sample_schema if (latest := self.latest()) else None
            self._selection = select(self.sessions, SelectSettings.of(self.settings), current)
        return self._selection

    def merged_so_far(self) -> MergedSet | None:
        """The merged set of `selection_so_far`, if it has been made."""
        selected = self.selection_so_far().recordings
        # Edits are placed by the hashes of steps, which a session of format 1 gets only with its first merge.
        if not self._merged and not (self._edits_and_notes and any(each.session.layout < LAYOUT for each in selected)):
            self._merged = find_merged(
                self.store,
                selected,
                MergeSettings.of(self.settings),
                self._placed_edits(selected),
                read_splits(self.settings),
            )
        return self._merged

    def merged_aside(self, scratch: Path) -> MergedSet:
        """The merged set that a build would make of what has been read, while another run has the store."""
        selected = self.selection_so_far().recordings
        if not selected or any(each.session.layout < LAYOUT for each in selected):
            raise NoSamplesError("Another run is reading the recordings. Look again when it has done.")
        self._merged = self._merge(self.store.merging_in(scratch), selected)
        return self._merged

    def selection_with_warnings(self, *, with_old_moves: bool = False) -> Selection:
        """Returns the selection with the audits' findings, and the warnings of the merge and the recipe.

        Split changes are reported only in the build that makes them, unless `with_old_moves` asks for them.
        """
        selection = self.selection_so_far()
        if not (merged := self.merged_so_far()):
            return selection
        hints = recipe_hints(self._as_stored(merged.summary.sample_schema), RecipeSettings.of(self.settings))
        hints += compact_hints(merged.summary.sample_schema, self.settings)
        hints += self._edit_warnings
        findings = [(finding.recording, str(finding)) for finding in merged.summary.findings]
        moves = merged.summary.moves if self._has_new_splits or with_old_moves else []
        return selection.with_warnings([*findings, *((None, each) for each in moves + merged.summary.warnings + hints)])

    def settings_name(self) -> str:
        """Changes with whatever the user can edit to get another dataset from the same recordings."""
        stages = [stage.of(self.settings) for stage in StageSettings.__subclasses__()]
        functions = map(load_function, RecipeSettings.of(self.settings).functions)
        splits = [name_of(lines)] if (lines := read_splits(self.settings)) else []
        return content_name(stages, [(each.source_hash, each.helpers_hash) for each in functions], *self.edits, *splits)

    def bytes_to_write(self) -> int:
        selection = self.selection_so_far()
        if selection.schema is None:
            return 0
        chosen, base = self._recipe_for(selection.schema), self._append_base(selection.schema)
        merging, sharding = MergeSettings.of(self.settings), ShardSettings.of(self.settings)
        shards = bytes_to_write(selection.recordings, chosen, base.manifest if base else None, merging, sharding)
        copies = bytes_to_copy(self.store, selection.recordings, self.edits, merging, sharding)
        return shards + copies + bytes_for(self.store, self._conversions(), self.settings.worker_count).written

    def _read(self, captures: list[Capture], description: str) -> dict[Capture, float]:
        assert self._is_writer, "this stage, and each after it, needs Pipeline.writing"
        if self.sessions.unread(captures):
            self._selection = self._merged = self._placement = None
        return read_recordings(self.sessions, captures, self.workers, self._progress, description)

    def _merge(self, store: Store, selected: Sequence[Selected]) -> MergedSet:
        settings, edits = self.settings, self._placed_edits(selected)
        audited = audit(store, selected, AuditSettings.of(settings), self.workers, self._progress)
        merging, lines = MergeSettings.of(settings), read_splits(settings)
        return merge(store, selected, audited, merging, edits, lines, settings.worker_count, self._published)

    def _placed_edits(self, selected: Sequence[Selected]) -> Edits:
        return Edits(self._place(selected).placed)

    def _place(self, selected: Sequence[Selected]) -> Placement:
        """Places the edits once, with their warnings, since publishing changes what the store remembers of them."""
        if self._placement is None:
            earlier, file = self.earlier(), self.settings.edits
            verdicts = self.selection_so_far().verdicts
            placer = Placer(self.store, selected if self._edits_and_notes else (), verdicts)
            placement = placer.place(self._edits_and_notes, earlier)
            warnings = [*news_of(placement, verdicts, file), *missing_edits(placement, earlier, file)]
            self._placement, self._edit_warnings = placement, warnings
        return self._placement

    def _this_build(self, turn: str | None, origin: Origin) -> LastBuild:
        return LastBuild(folder=self.inventory.name, settings=self.settings_name(), turn=turn, origin=origin)

    def _recipe_for(self, schema: Schema) -> ChosenRecipe:
        return choose_recipe(self._as_stored(schema), RecipeSettings.of(self.settings))

    def _as_stored(self, schema: Schema) -> Schema:
        return as_stored(schema, ShardSettings.of(self.settings))

    def _require_fit(self, schema: Schema) -> None:
        """Raises early if the recipe does not fit the schema."""
        try:
            (chosen := self._recipe_for(schema)).fit(self._as_stored(schema))
        except SettingsError as error:
            if self._as_stored(schema) == schema:
                raise
            raise SettingsError(f"{error} That size is compact.size's, which comes before the recipe.") from None
        require_exact_colours(schema, chosen.record, ShardSettings.of(self.settings))

    def _conversions(self) -> list[Conversion]:
        selected = self.selection_so_far().recordings
        readable = {capture.path for capture in self.inventory.captures if not capture.unreachable}
        only_copies = {each.path for each in selected} - readable
        return conversions_for(self.store, selected, ShardSettings.of(self.settings), only_copies)

    def _plan_of(self, merged: MergedSet) -> Plan:
        schema, settings = merged.summary.sample_schema, self.settings
        chosen, base = self._recipe_for(schema), self._append_base(schema)
        return Plan(
            self.store, merged, chosen, ShardSettings.of(settings), PublishSettings.of(settings), base, self._progress
        )

    def _append_base(self, schema: Schema) -> Version | None:
        latest, settings = self.latest(), self.settings
        if settings.mode != "append" or latest is None:
            return None
        merging, sharding = MergeSettings.of(settings), ShardSettings.of(settings)
        fits = can_append_to(latest.manifest, schema, self._recipe_for(schema), merging, sharding, self.edits)
        return latest if fits and is_whole(latest.folder) else None

    def _published(self) -> list[Published]:
        latest = self.store.latest()
        manifests = sorted(versions(self.store).items(), key=lambda version: version[0] != latest)
        return [Published(manifest.merge_settings.split, manifest.sources) for _, manifest in manifests]
