"""The whole flow, for one look at the capture folder and one set of settings.

Each stage asks for the one before, which is found by name or made. So any stage can run alone, and none
reads stale work.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path

from playmill.build.devices import require_local_device
from playmill.build.plan import Plan, can_append_to
from playmill.build.publish import is_whole, publish_version
from playmill.build.room import bytes_to_write
from playmill.build.shards import ShardSet, make_shards
from playmill.captures.paths import natural_order
from playmill.config.settings import Settings
from playmill.merge.merged_set import MergedSet, find_merged, merge
from playmill.merge.selection import Selection, select
from playmill.model.errors import DamagedVersionError, PlaymillError, SettingsError
from playmill.model.records import content_name
from playmill.model.schema import Schema
from playmill.recipes.choose import choose_recipe, fit_recipe, recipe_hints
from playmill.recipes.function import source_file
from playmill.runtime.progress import SILENT, Progress
from playmill.runtime.workers import LocalPool, Workers
from playmill.sessions.intake import Intake
from playmill.sessions.verdict import count_statuses
from playmill.storage.store import Store, file_hash
from playmill.versions.manifest import Manifest, Version, read_manifest
from playmill.versions.retention import prune


class Pipeline:
    """On its own this only looks. The stages that write need `Pipeline.writing`."""

    def __init__(
        self,
        settings: Settings,
        progress: Progress = SILENT,
        workers: Workers | None = None,
        *,
        leave_young: bool = False,
    ) -> None:
        self.settings = settings
        self.store = Store(settings.store)
        self.workers = workers or LocalPool(settings.worker_count)
        self._progress = progress
        self._leave_young = leave_young
        self._is_writer = False
        self._read_manifest = cache(read_manifest)

    @classmethod
    @contextmanager
    def writing(
        cls,
        settings: Settings,
        progress: Progress = SILENT,
        *,
        leave_young: bool = False,
        doing: str = "another playmill run",
    ) -> Iterator["Pipeline"]:
        require_local_device(settings)
        with Store(settings.store).writing(progress.note, doing), _open_workers(settings, progress) as workers:
            pipeline = cls(settings, progress, workers, leave_young=leave_young)
            pipeline._is_writer = True
            try:
                yield pipeline
            finally:
                pipeline._is_writer = False

    @cached_property
    def intake(self) -> Intake:
        return Intake(self.store, self.settings, self._progress, self.workers, leave_young=self._leave_young)

    def latest_manifest(self) -> Manifest | None:
        latest = self.store.latest()
        try:
            return self._read_manifest(latest) if latest else None
        except DamagedVersionError:  # The next build replaces it.
            return None

    def selection_so_far(self) -> Selection:
        """The verdict on every recording, without reading any."""
        latest = self.latest_manifest()
        verdicts = sorted(self.intake.verdicts(), key=lambda verdict: natural_order(verdict.path))
        return select(verdicts, self.settings.schema_from, latest.sample_schema if latest else None)

    def latest_has_these_recordings(self) -> bool:
        """Whatever settings the current version was built with."""
        if (latest := self.latest_manifest()) is None:
            return False
        # A tick cannot open thousands of sessions, and those that the version lacks nearly always settle it.
        built = {(source.path, source.session) for source in latest.sources}
        others = self.intake.verdicts_beside(built)
        contents = {source.content for source in latest.sources}
        new = [each.session for each in others if each.status == "valid" and each.session]
        if any(each.status == "waiting" for each in others) or any(
            each.sample_schema == latest.sample_schema and each.content not in contents for each in new
        ):
            return False
        if not new and len(self.intake.catalog.captures) - len(others) == len(built) and not self.settings.keep_missing:
            return True
        selection = self.selection_so_far()
        valid = [(verdict.path, session.content) for verdict, session in selection.valid()]
        return [(source.path, source.content) for source in latest.sources] == valid

    @property
    def settings_name(self) -> str:
        """Changes with whatever the user can edit to get another dataset from the same recordings."""
        function = self.settings.recipe_function
        return content_name(self.settings.deciding_the_dataset(), function and file_hash(source_file(function)))

    def warnings(self, selection: Selection, merged: MergedSet) -> list[str]:
        """Those about the dataset as a whole."""
        summary = merged.summary
        warnings = selection.warnings + summary.warnings + recipe_hints(summary.sample_schema, self.settings)
        if not self.settings.keep_missing and (archived := len(self.intake.archive.by_content)):
            warnings.append(f"This version leaves out the archived recordings ({archived:,}): set keep_missing=true.")
        return warnings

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
        return not selection.has_waiting and self.current_plan(selection) is not None

    def note_departures(self) -> None:
        """Before a new file takes the name of one that `keep_missing` should keep. A busy store's writer does it."""
        with suppress(TimeoutError), self.store.writing(on_wait=None):
            Pipeline(self.settings).intake.read([], "")

    def bytes_to_write(self) -> int:
        base = self._append_base()
        return bytes_to_write(self.selection_so_far(), base.manifest if base else None, self.settings)

    @cached_property
    def selection(self) -> Selection:
        assert self._is_writer, "this stage, and each after it, needs Pipeline.writing"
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
        self.require_fitting_recipe(selection.schema)
        found = find_merged(self.store, selection, self.settings)
        return found or merge(self.store, selection, selection.schema, self.settings)

    @cached_property
    def plan(self) -> Plan:
        return self._plan(self.merged)

    @cached_property
    def shards(self) -> ShardSet:
        return make_shards(self.plan, self.workers)

    def publish(self) -> Path:
        version = publish_version(self.store, self.plan, self.shards)
        self.tidy()
        return version

    def tidy(self) -> None:
        """What follows publishing. A run that died in between has left it to the next."""
        if self.store.unpublished_shards.exists():
            self.store.discard(self.store.unpublished_shards)
        # A file that is only locked for now is missing from this version, and the older ones still have it.
        for removed in [] if self.selection.has_waiting else prune(self.store, self.settings.keep):
            self._progress.note(f"Removed the version {removed.name}, since keep={self.settings.keep}.")

    def require_fitting_recipe(self, schema: Schema) -> None:
        fit_recipe(choose_recipe(schema, self.settings), schema, self.settings)

    def _plan(self, merged: MergedSet) -> Plan:
        schema, base = merged.summary.sample_schema, self._append_base()
        chosen = choose_recipe(schema, self.settings)
        if base and not can_append_to(base.manifest, schema, chosen, self.settings):
            base = None
        return Plan(self.store, merged, self.settings, chosen, base, self._progress)

    def _append_base(self) -> Version | None:
        folder, latest = self.store.latest(), self.latest_manifest() if self.settings.mode == "append" else None
        return Version(folder, latest) if folder and latest and is_whole(folder) else None


def _open_workers(settings: Settings, progress: Progress) -> AbstractContextManager[Workers]:
    if not settings.cluster.address:
        return nullcontext(LocalPool(settings.worker_count))
    if not find_spec("distributed"):
        raise SettingsError(
            'cluster.address needs Dask: run `pip install ".[dask]"` in the clone, or remove the setting.'
        )
    from playmill.runtime.cluster.connection import connect

    return connect(settings, progress)
