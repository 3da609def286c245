"""Which versions may go: never the current one, a tagged one, or one that a process has open."""

import os
import weakref
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from playmill import locks
from playmill.dataset.manifest import versions
from playmill.dataset.tags import read_tags
from playmill.records import content_name
from playmill.store import Store

_held: weakref.WeakValueDictionary[tuple[Path, int], object] = weakref.WeakValueDictionary()


def hold_open(version: Path) -> object:
    """The version stays for as long as the result is kept. A copy, or a read-only store, needs no lock."""
    version = version.resolve()
    store, key = Store(version.parent.parent), (version, os.getpid())
    held = _held.get(key)
    if held is None and version.parent == store.datasets and store.latest_pointer.exists():
        with suppress(OSError):
            held = _held[key] = locks.hold(store.readers, f"{version.name}-")
    return held


def removable(store: Store) -> list[Path]:
    """Oldest first."""
    latest = store.latest()
    if latest is None:  # With the pointer lost, any of them may be the current one.
        return []
    kept = {
        latest.name,
        *read_tags(store).values(),
        *(name.partition("-")[0] for name in locks.held_names(store.readers)),
    }
    return [folder for folder in reversed(versions(store)) if folder.name not in kept]


def expired(store: Store, keep: int) -> list[Path]:
    """Those beyond the newest `keep` untagged versions of their settings. The current one counts as the newest."""
    latest, tagged, seen, beyond = store.latest(), read_tags(store).values(), Counter[str](), set()
    for folder, manifest in sorted(versions(store).items(), key=lambda version: version[0] != latest):
        if folder.name not in tagged:
            settings = content_name(manifest.settings, manifest.recipe.model_copy(update={"statistics": {}}))
            seen[settings] += 1
            if seen[settings] > keep:
                beyond.add(folder)
    return [folder for folder in removable(store) if folder in beyond] if beyond else []


def prune(store: Store, keep: int) -> list[Path]:
    return [folder for folder in expired(store, keep) if remove(store, folder)]


def remove(store: Store, version: Path) -> bool:
    """False if a process has opened it meanwhile."""
    with locks.none_new(store.readers) as held:
        if any(name.startswith(f"{version.name}-") for name in held):
            return False
        try:
            moved = store.set_aside(version)
        except PermissionError:  # On Windows, a program other than playmill has one of its files open.
            return False
    store.discard(moved)
    return True


def bytes_freed_by(folders: Iterable[Path]) -> int:
    """A file that is also linked from elsewhere frees nothing."""
    statuses = [path.lstat() for folder in folders for path in folder.rglob("*") if path.is_file()]
    links = Counter(status.st_ino for status in statuses)
    return sum({each.st_ino: each.st_size for each in statuses if links[each.st_ino] >= each.st_nlink}.values())
