"""Brings a store of format 1 or 2 up to date, once. A run that dies here loses nothing, and the next goes on."""

from collections.abc import Mapping
from pathlib import Path

from playmill.old_stores.seals import seal_old_files
from playmill.old_stores.sessions import upgrade_sessions
from playmill.runtime.progress import Progress
from playmill.runtime.workers import Workers
from playmill.storage.store import Store

_MARKER = ".playmill-upgraded-3"
_FORMAT_1_INVENTORIES = "inventories"


def is_upgraded(store: Store) -> bool:
    return (store.root / _MARKER).exists()


def upgrade_store(store: Store, formats: Mapping[Path, int], workers: Workers, progress: Progress) -> None:
    """`formats` gives the format of each version. The caller must be the store's writer."""
    upgrade_sessions(store, workers, progress)
    seal_old_files(store, formats)
    if 1 in formats.values() and (store.root / _FORMAT_1_INVENTORIES).exists():
        store.discard(store.root / _FORMAT_1_INVENTORIES)
    (store.root / _MARKER).touch()
