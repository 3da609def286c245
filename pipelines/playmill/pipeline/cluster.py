"""Opens a build's workers: local threads, or a Dask cluster whose machines are checked first."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from playmill.config.settings import Settings
from playmill.model.errors import SettingsError
from playmill.runtime.progress import Progress
from playmill.runtime.workers import LocalPool, Workers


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
