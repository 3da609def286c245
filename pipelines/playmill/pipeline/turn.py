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
    """One writer's hold on the store's lock, with the settings, workers and progress display that the stages use."""

    settings: Settings
    workers: Workers
    progress: Progress
    previous: str | None
    """The id of the previous writer's turn. None if there was none, it died, or the store was just upgraded."""

    def look(self, earlier: Snapshot | None = None) -> Snapshot:
        """Takes a snapshot, or returns the `earlier` one if nobody has written to the store since it was taken."""
        if earlier and self.previous and earlier.last_turn == self.previous:
            return earlier
        return Snapshot.take(self.settings)


@contextmanager
def take_turn(settings: Settings, progress: Progress = SILENT, doing: str = "another playmill run") -> Iterator[Turn]:
    """Waits for the store's lock, starts the workers, upgrades an old store, and yields the `Turn`.

    `doing` describes this run in the message that other runs show while they wait for it.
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
    """Raises if the settings name a Dask cluster that cannot be reached or has no worker. It takes no lock."""
    if settings.cluster.address:
        _require_dask()
        from playmill.cluster.connection import require_workers

        require_workers(settings.cluster.address)


def _require_dask() -> None:
    if not find_spec("distributed"):
        raise SettingsError(
            'cluster.address needs Dask: run `pip install ".[dask]"` in the clone, or remove the setting.'
        )
