"""Takes a writer's turn at a store, and opens its workers: local threads, or a Dask cluster that is checked first.

A store has one writer at a time, and every stage that writes needs that writer's turn.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec

from playmill.config.settings import Settings
from playmill.config.stages import DeviceSettings
from playmill.model.errors import SettingsError
from playmill.old_stores.upgrade import is_upgraded, upgrade_store
from playmill.pipeline.snapshot import Snapshot
from playmill.publishing.devices import require_local_device
from playmill.runtime.progress import SILENT, Progress
from playmill.runtime.workers import LocalPool, Workers
from playmill.storage.store import Store
from playmill.versions.manifest import versions


@dataclass(frozen=True)
class Turn:
    """Stands for the store's lock, and holds what the stages work with."""

    settings: Settings
    workers: Workers
    progress: Progress
    previous: str | None
    """Names the turn before this one. None if it is not known what that turn left in the store."""

    def look(self, earlier: Snapshot | None = None) -> Snapshot:
        """Takes a snapshot, or returns the `earlier` one if nobody has written to the store since it was taken."""
        if earlier and self.previous and earlier.last_turn == self.previous:
            return earlier
        return Snapshot.take(self.settings)


@contextmanager
def take_turn(settings: Settings, progress: Progress = SILENT, doing: str = "another playmill run") -> Iterator[Turn]:
    """Waits for the store's lock, starts the workers, and upgrades a store that an earlier release wrote.

    `doing` is what other runs say that they are waiting for.
    """
    require_local_device(DeviceSettings.of(settings))
    store = Store(settings.store)
    with store.writing(progress.note, doing) as previous, open_workers(settings, progress) as workers:
        if not is_upgraded(store):
            upgrade_store(store, {folder: each.format for folder, each in versions(store)}, workers, progress)
            previous = None
        yield Turn(settings, workers, progress, previous)


@contextmanager
def open_workers(settings: Settings, progress: Progress) -> Iterator[Workers]:
    """Yields the workers that the settings ask for. The caller must hold the store's lock."""
    if not settings.cluster.address:
        yield LocalPool(settings.worker_count)
        return
    _require_dask()
    from playmill.cluster.connection import connect

    with connect(settings, progress) as workers:
        yield workers


def require_cluster(settings: Settings) -> None:
    """Raises during an outage of the cluster that the settings name, if any. It needs no lock."""
    if settings.cluster.address:
        _require_dask()
        from playmill.cluster.connection import require_workers

        require_workers(settings.cluster.address)


def _require_dask() -> None:
    if not find_spec("distributed"):
        raise SettingsError(
            'cluster.address needs Dask: run `pip install ".[dask]"` in the clone, or remove the setting.'
        )
