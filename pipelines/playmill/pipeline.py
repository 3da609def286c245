"""The whole flow, for one look at the capture folder and one set of settings.

Each stage asks for the one before, which is found by name or made. So any stage can run alone, and none
reads stale work.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from playmill.dataset.devices import require_device
from playmill.dataset.manifest import MANIFEST, Manifest, read_manifest
from playmill.dataset.plan import Plan
from playmill.dataset.publish import is_whole, publish_version
from playmill.dataset.shards import ShardSet, make_shards
from playmill.errors import PlaymillError
from playmill.merge.merged_set import MergedSet, find_merged, merge
from playmill.merge.selection import Selection, select
from playmill.progress import SILENT, Progress
from playmill.recipes.resolve import resolve_recipe
from playmill.sessions.intake import Intake
from playmill.sessions.verdict import count_statuses
from playmill.settings import Settings
from playmill.store import Store


class Pipeline:
    """On its own this only looks. The stages that write need `Pipeline.writing`."""

    def __init__(self, settings: Settings, progress: Progress = SILENT, *, leave_young: bool = False) -> None:
        self.settings = settings
        self.store = Store(settings.store)
        self._progress = progress
        self._leave_young = leave_young

    @classmethod
    @contextmanager
    def writing(
        cls, settings: Settings, progress: Progress = SILENT, *, leave_young: bool = False
    ) -> Iterator["Pipeline"]:
        require_device(settings)
        with Store(settings.store).writing(on_wait=progress.note):
            yield cls(settings, progress, leave_young=leave_young)

    @cached_property
    def intake(self) -> Intake:
        return Intake(self.store, self.settings, self._progress, leave_young=self._leave_young)

    def latest_manifest(self) -> Manifest | None:
        latest = self.store.latest()
        return read_manifest(latest) if latest and (latest / MANIFEST).exists() else None

    def selection_so_far(self) -> Selection:
        """The verdict on every recording, without reading any."""
        latest = self.latest_manifest()
        return select(self.intake.verdicts(), self.settings.schema_from, latest.sample_schema if latest else None)

    def latest_has_these_recordings(self) -> bool:
        """Whatever settings the current version was built with."""
        latest = self.latest_manifest()
        valid = [(verdict.path, session.content) for verdict, session in self.selection_so_far().valid()]
        return latest is not None and [(source.path, source.content) for source in latest.sources] == valid

    def current_plan(self, selection: Selection) -> Plan | None:
        """The plan of the current version, if a build of `selection` would change nothing."""
        merged = find_merged(self.store, selection, self.settings)
        if merged is None:
            return None
        plan = self._plan(merged)
        version = self.store.datasets / plan.version
        return plan if self.store.latest() == version and is_whole(version) else None

    def is_current(self) -> bool:
        selection = self.selection_so_far()
        return all(each.status != "waiting" for each in selection.verdicts) and bool(self.current_plan(selection))

    @cached_property
    def selection(self) -> Selection:
        self.intake.read(self.intake.catalog.captures, "Reading recordings")
        return self.selection_so_far()

    @cached_property
    def merged(self) -> MergedSet:
        selection = self.selection
        if selection.schema is None:
            raise PlaymillError(
                f"No recording in {self.settings.captures} is valid ({count_statuses(selection.verdicts)}), "
                "so nothing was published."
            )
        resolve_recipe(selection.schema, self.settings)  # Refuse a recipe that does not fit before any work.
        found = find_merged(self.store, selection, self.settings)
        return found or merge(self.store, selection, selection.schema, self.settings)

    @cached_property
    def plan(self) -> Plan:
        return self._plan(self.merged)

    @cached_property
    def shards(self) -> ShardSet:
        return make_shards(self.store, self.plan, self._progress)

    def publish(self) -> Path:
        return publish_version(self.store, self.plan, self.shards)

    def _plan(self, merged: MergedSet) -> Plan:
        return Plan(merged, resolve_recipe(merged.summary.sample_schema, self.settings), self.settings)
