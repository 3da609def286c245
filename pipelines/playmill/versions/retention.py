"""Which versions may go: never the current one, a tagged one, an open one, or one that holds the user's files."""

import os
import weakref
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from playmill.model.records import content_name
from playmill.storage import locks
from playmill.storage.store import Store
from playmill.versions.manifest import CARD, MANIFEST, Manifest, versions
from playmill.versions.tags import read_tags

_NOT_THE_USERS = {".DS_Store", "Thumbs.db", "desktop.ini"}
_held: weakref.WeakValueDictionary[Path, locks.Hold] = weakref.WeakValueDictionary()


def hold_open(version: Path) -> object:
    """The version stays for as long as the result is kept. A copy, or a read-only store, needs no lock."""
    version = version.resolve()
    store, held = Store(version.parent.parent), _held.get(version)
    if held is None and version.parent == store.datasets and store.latest_pointer.exists():
        with suppress(OSError):
            held = _held[version] = locks.Hold(store.readers, f"{version.name}-")
    return held


def removable(store: Store) -> list[Path]:
    """Oldest first."""
    latest, published = store.latest(), _published(store)
    if latest not in published:  # Any of the others may be the last good one.
        return []
    held = locks.held_names(store.readers) if store.readers.exists() else ()
    kept = {*read_tags(store).values(), *(name.partition("-")[0] for name in held)}
    return [
        folder
        for folder, manifest in reversed(published.items())
        if folder != latest and folder.name not in kept and not users_files(folder, manifest)
    ]


def users_files(version: Path, manifest: Manifest) -> list[Path]:
    """Such as a checkpoint that was saved beside its data."""
    own = {os.path.normpath(f"{version}/{file}") for file in (MANIFEST, CARD, *(each.file for each in manifest.files))}
    found = (f"{folder}{os.sep}{name}" for folder, _, names in os.walk(version) for name in set(names) - _NOT_THE_USERS)
    return sorted(Path(file) for file in found if file not in own)


def _published(store: Store) -> dict[Path, Manifest]:
    """Without the copies and links that the user has put among them."""
    return {path: each for path, each in versions(store).items() if path.name == each.version and not path.is_symlink()}


def expired(store: Store, keep: int) -> list[Path]:
    """Those beyond the newest `keep` untagged versions of their settings. The current one counts as the newest."""
    latest, tagged, seen, beyond = store.latest(), read_tags(store).values(), Counter[str](), set()
    for folder, manifest in sorted(_published(store).items(), key=lambda version: version[0] != latest):
        if folder.name not in tagged:
            stages = manifest.merge_settings, manifest.shard_settings, manifest.publish_settings
            settings = content_name(stages, manifest.recipe.without_statistics())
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
    statuses = [path.lstat() for folder in folders for path in (folder, *folder.rglob("*")) if path.is_file()]
    links = Counter(status.st_ino for status in statuses)
    return sum({each.st_ino: each.st_size for each in statuses if links[each.st_ino] >= each.st_nlink}.values())
