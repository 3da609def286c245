"""Defines `Snapshot`, a read-only view of the settings, the capture folder and the store, which the stages consult."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from playmill.captures.inventory import Inventory, take_inventory
from playmill.columns.definitions import Definition, define_columns
from playmill.config.settings import Settings
from playmill.config.stages import (
    ColumnSettings,
    MergeSettings,
    PublishSettings,
    ReadSettings,
    RecipeSettings,
    ScanSettings,
    SelectSettings,
    ShardSettings,
)
from playmill.edits.file import Edit, read_edits, without_notes
from playmill.edits.placing import Placement
from playmill.edits.recordings import Recordings
from playmill.merge.findings import Findings, load_findings
from playmill.merge.merged_set import MergedSet, find_merged
from playmill.merge.splits_file import read_splits
from playmill.model.schema import Schema
from playmill.old_stores.upgrade import is_upgraded
from playmill.publishing.plan import Plan, can_append_to
from playmill.recipes.choose import ChosenRecipe, choose_recipe
from playmill.sessions.intake import Sessions
from playmill.sessions.selection import Selection, select
from playmill.storage.forms import as_stored
from playmill.storage.store import Store
from playmill.versions.manifest import Version, is_whole, latest_version


@dataclass(frozen=True)
class Snapshot:
    """One look at the settings, the capture folder and the store.

    Each answer is worked out when it is first asked for, and never changes. To see what a stage has made, use the
    value that the stage returns, or take a new snapshot.
    """

    settings: Settings
    last_turn: str | None
    """The id of the store's last writer at the time of the snapshot. None if it was at work, died, or is unknown."""
    latest: Version | None
    """The version that was current when the snapshot was taken, if any."""
    sessions: Sessions

    @classmethod
    def take(cls, settings: Settings) -> Self:
        """Takes a snapshot, by listing the capture folder. Raises `EmptyFolderError` if that holds no recording."""
        store = Store(settings.store)
        last_turn, latest = store.last_turn(), latest_version(store)
        inventory = take_inventory(store, ScanSettings.of(settings), settings.watch.settle_seconds)
        return cls(settings, last_turn, latest, Sessions(inventory, ReadSettings.of(settings)))

    @property
    def store(self) -> Store:
        return self.sessions.store

    @property
    def inventory(self) -> Inventory:
        return self.sessions.inventory

    @cached_property
    def selection(self) -> Selection:
        """The verdict on each recording. A recording that has not been read yet is `waiting`."""
        current_schema = self.latest.manifest.recorded_schema if self.latest else None
        return select(self.sessions, SelectSettings.of(self.settings), current_schema)

    @cached_property
    def edits_and_notes(self) -> list[Edit]:
        return read_edits(self.settings.edits)

    @property
    def edits(self) -> list[Edit]:
        """The user's edits without their notes, so that changing a note starts no build."""
        return without_notes(self.edits_and_notes)

    @cached_property
    def hashed_recordings(self) -> Recordings:
        """The selected recordings with the hashes of their steps, which are searched to find the rows of an edit."""
        return Recordings(self.store, self.selection.recordings, self.selection.verdicts)

    @cached_property
    def placement(self) -> Placement:
        """The rows that each edit covers in the selected recordings."""
        return self.place(self.edits_and_notes, self.latest)

    def place(self, edits: Sequence[Edit], latest: Version | None) -> Placement:
        """Finds the rows that `edits` cover in the selected recordings, starting from where `latest` had them.

        Both are arguments because the review page has newer ones than this snapshot.
        """
        if latest is None:
            return Placement(self.hashed_recordings, edits, [], {})
        sources = {each.path: (each.content, each.session) for each in latest.manifest.sources}
        return Placement(self.hashed_recordings, edits, latest.manifest.edits, sources)

    @cached_property
    def merged(self) -> MergedSet | None:
        """The merged set of the selected recordings, if the store already has it."""
        if not is_upgraded(self.store):
            return None
        merging, edits = MergeSettings.of(self.settings), self.placement.edits
        return find_merged(self.store, self.selection.recordings, merging, edits, read_splits(self.settings))

    @cached_property
    def findings(self) -> Findings | None:
        """What the audits found in the merged set, or None if the store lacks either."""
        return load_findings(self.merged) if self.merged else None

    @cached_property
    def columns(self) -> list[Definition]:
        """How the columns that the settings name are made."""
        return define_columns(ColumnSettings.of(self.settings))

    def recipe_for(self, schema: Schema) -> ChosenRecipe:
        """Returns the recipe that the settings choose for recordings of this schema."""
        return choose_recipe(as_stored(schema, ShardSettings.of(self.settings)), RecipeSettings.of(self.settings))

    def append_base(self, schema: Schema) -> Version | None:
        """Returns the current version if `mode=append` and the next build can keep its shards, or else None."""
        latest, settings = self.latest, self.settings
        if settings.mode != "append" or latest is None:
            return None
        merging, sharding = MergeSettings.of(settings), ShardSettings.of(settings)
        fits = can_append_to(latest.manifest, schema, self.recipe_for(schema), merging, sharding, self.edits)
        return latest if fits and is_whole(latest.folder) else None

    def plan_of(self, merged: MergedSet) -> Plan:
        """Returns the plan of the version that these settings make from a merged set."""
        schema = merged.summary.sample_schema
        sharding, publishing = ShardSettings.of(self.settings), PublishSettings.of(self.settings)
        chosen, base = self.recipe_for(schema), self.append_base(schema)
        sessions = [each.session for each in self.selection.recordings]
        return Plan(self.store, merged, chosen, sharding, publishing, base, sessions, self.columns)
