"""Removes old versions, but never the current one, a tagged one, an open one, or one that holds the user's files."""

import os
import weakref
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from playmill.model.records import content_name
from playmill.sessions.archive import Archive
from playmill.sessions.session import Session
from playmill.storage import locks
from playmill.storage.store import Store
from playmill.versions.manifest import CARD, MANIFEST, Manifest, versions
from playmill.versions.tags import read_tags

_NOT_THE_USERS = {".DS_Store", "Thumbs.db", "desktop.ini"}
_held: weakref.WeakValueDictionary[Path, locks.Hold] = weakref.WeakValueDictionary()


def hold_open(version: Path) -> object:
    """Protects a version from removal while the caller keeps the result. Does nothing outside a writable store."""
    version = version.resolve()
    store, held = Store(version.parent.parent), _held.get(version)
    if held is None and version.parent == store.datasets and store.latest_pointer.exists():
        with suppress(OSError):
            held = _held[version] = locks.Hold(store.readers, f"{version.name}-")
    return held


def lost_recordings(store: Store, archive: Archive) -> list[str]:
    """Returns the paths of the archived recordings whose sessions are gone or damaged."""
    return [each.path for each in archive.by_content.values() if not isinstance(each.outcome(store), Session)]


def removable(store: Store, archive: Archive) -> list[Path]:
    """Lists the versions that may be removed, oldest first. `archive` has the recordings that the user still wants."""
    latest, published = store.latest(), _published(store)
    # If the current version or an archived recording is lost, any old version may have the last copy of some samples.
    if latest not in published or lost_recordings(store, archive):
        return []
    held = locks.held_names(store.readers) if store.readers.exists() else ()
    kept = {*read_tags(store).values(), *(name.partition("-")[0] for name in held)}
    return [
        folder
        for folder, manifest in reversed(published.items())
        if folder != latest and folder.name not in kept and not users_files(folder, manifest)
    ]


def users_files(version: Path, manifest: Manifest) -> list[Path]:
    """Lists the files in a version's folder that playmill did not write, such as a model's checkpoint."""
    own = {os.path.normpath(f"{version}/{file}") for file in (MANIFEST, CARD, *(each.file for each in manifest.files))}
    found = (f"{folder}{os.sep}{name}" for folder, _, names in os.walk(version) for name in set(names) - _NOT_THE_USERS)
    return sorted(Path(file) for file in found if file not in own)


def _published(store: Store) -> dict[Path, Manifest]:
    """Returns the store's versions, without any copies or links that the user has put among them."""
    return {path: each for path, each in versions(store).items() if path.name == each.version and not path.is_symlink()}


def expired(store: Store, keep: int, archive: Archive) -> list[Path]:
    """Lists the removable versions beyond the newest `keep` untagged ones of each set of settings.

    The current version counts as the newest.
    """
    latest, tagged = store.latest(), read_tags(store).values()
    seen, beyond = Counter[str](), set()
    for folder, manifest in sorted(_published(store).items(), key=lambda version: version[0] != latest):
        if folder.name not in tagged:
            stages = manifest.merge_settings, manifest.shard_settings, manifest.publish_settings
            settings = content_name(stages, manifest.recipe.without_statistics())
            seen[settings] += 1
            if seen[settings] > keep:
                beyond.add(folder)
    return [folder for folder in removable(store, archive) if folder in beyond] if beyond else []


def prune(store: Store, keep: int, exclude: Collection[str] = ()) -> list[Path]:
    """Removes the expired versions, and returns their folders."""
    return [folder for folder in expired(store, keep, Archive.load(store).without(exclude)) if remove(store, folder)]


def remove(store: Store, version: Path) -> bool:
    """Removes a version, unless a process has it open. Returns whether it was removed."""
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
    """Adds up the bytes that removing these folders would free. A file with a hard link elsewhere frees none."""
    statuses = [path.lstat() for folder in folders for path in (folder, *folder.rglob("*")) if path.is_file()]
    links = Counter(status.st_ino for status in statuses)
    return sum({each.st_ino: each.st_size for each in statuses if links[each.st_ino] >= each.st_nlink}.values())
