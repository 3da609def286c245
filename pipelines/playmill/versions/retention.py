"""Removes old versions, and for `gc` also the sessions and leftovers that nothing needs.

The current version stays, as does a tagged one, an open one, and one that holds the user's files. Only folders with
playmill's own names and contents are ever listed.
"""

import os
import weakref
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from playmill.model.errors import PlaymillError
from playmill.model.records import content_name
from playmill.sessions.archive import Archive, Archived
from playmill.sessions.ingest import Postponed
from playmill.sessions.intake import Sessions
from playmill.sessions.session import SUMMARY, require_session
from playmill.storage import locks
from playmill.storage.files import file_hash
from playmill.storage.store import Store, column_cache, named_folders
from playmill.versions.manifest import CARD, MANIFEST, Manifest, versions
from playmill.versions.tags import read_tags
from playmill.versions.verify import lost_files, session_checksums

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


def lost_recordings(store: Store, archive: Archive, *, hashing: bool = True) -> list[str]:
    """Returns the paths of the archived recordings whose sessions lack a file or, with `hashing`, are damaged."""

    def is_lost(archived: Archived) -> bool:
        if lost_files(store, archived):
            return True
        files = session_checksums(store.sessions / archived.session, require_session(store, archived.session))
        return hashing and any(file_hash(path) != checksum for path, checksum in files.items())

    return [each.path for each in archive.by_content.values() if is_lost(each)]


def removable(store: Store, archive: Archive, *, hashing: bool = True) -> list[Path]:
    """Lists the versions that may be removed, oldest first. `archive` has the recordings that the user still wants.

    With `hashing`, it reads all of those recordings' sessions to see that they are sound.
    """
    latest, published = store.latest(), _published(store)
    # If the current version or an archived recording is lost, any old version may have the last copy of some samples.
    if latest not in published or lost_recordings(store, archive, hashing=hashing):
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
    return {path: each for path, each in versions(store) if path.name == each.version and not path.is_symlink()}


def expired(store: Store, keep: int, archive: Archive) -> list[Path]:
    """Lists the removable versions that are older than the newest `keep` untagged ones with the same settings."""
    tagged, seen, beyond = read_tags(store).values(), Counter[str](), set()
    for folder, manifest in _published(store).items():
        if folder.name not in tagged:
            stages = manifest.merge_settings, manifest.shard_settings, manifest.publish_settings
            settings = content_name(stages, manifest.recipe.without_statistics())
            seen[settings] += 1
            if seen[settings] > keep:
                beyond.add(folder)
    # A newer version with the same settings stays, so a build need not hash the whole archive.
    return [folder for folder in removable(store, archive, hashing=False) if folder in beyond] if beyond else []


def prune(store: Store, keep: int, exclude: Collection[str]) -> list[Path]:
    """Deletes the versions that `expired` lists for `keep`, and returns their folders.

    `exclude` is the setting: the archived recordings that it matches are no longer wanted, and protect no version.
    """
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


class Garbage(NamedTuple):
    versions: list[Path]
    sessions: list[Path]
    leftovers: list[Path]

    @property
    def bytes(self) -> int:
        return bytes_freed_by(self.versions + self.sessions + self.leftovers)


def find_garbage(sessions: Sessions, keep: int | None) -> Garbage:
    """Lists what `gc` would delete: old versions, the sessions that nothing then needs, and unfinished work.

    The newest `keep` versions of each set of settings stay. Without `keep`, every removable version is listed. Raises
    if the capture folder holds no recording, since its drive may be unplugged.
    """
    store = sessions.store
    if not sessions.inventory.captures:
        raise PlaymillError(
            f"{sessions.inventory.settings.captures} holds no recording and may be an unplugged drive, "
            "so nothing was removed."
        )
    archive = sessions.archive.without(sessions.inventory.settings.exclude)
    old = expired(store, keep, archive) if keep else removable(store, archive)
    leftovers = [each for each in (store.unpublished_shards, store.partly_read) if each.exists()]
    unneeded = _unneeded_sessions(sessions, old)
    leftovers += [file for file in _unused_columns(store, old) if file.parent not in unneeded]
    return Garbage(old, unneeded, leftovers)


def _unused_columns(store: Store, going: Collection[Path]) -> list[Path]:
    """Lists the sessions' results of functions whose columns no version that stays has."""
    names = {each.name for folder, manifest in versions(store) if folder not in going for each in manifest.columns}
    kept = [column_cache(Path(), name, "*").name for name in names]
    return [
        file for file in store.sessions.glob(str(column_cache(Path("*"), "*", "*"))) if not any(map(file.match, kept))
    ]


def collect(sessions: Sessions, garbage: Garbage) -> Garbage:
    """Deletes the garbage, and returns what really went. A version stays if it was opened after it was listed.

    The unneeded sessions are worked out afresh, and excluded recordings whose sessions went leave the archive.
    """
    store = sessions.store
    removed = [folder for folder in garbage.versions if remove(store, folder)]
    unneeded = _unneeded_sessions(sessions, [])
    for folder in garbage.leftovers + unneeded:
        store.discard(folder)
    archive = Archive.load(store)
    wanted = archive.without(sessions.inventory.settings.exclude).by_content
    left = {key: each for key, each in archive.by_content.items() if (store.sessions / each.session).exists()}
    if wanted | left != archive.by_content:
        Archive(by_content=wanted | left).save(store)
    return Garbage(removed, unneeded, garbage.leftovers)


def _unneeded_sessions(sessions: Sessions, going: list[Path]) -> list[Path]:
    store, inventory, published = sessions.store, sessions.inventory, dict(versions(sessions.store))
    # An unread recording may be a moved one that has a session, and a damaged manifest may name any session.
    if sessions.unread(inventory.captures) or set(named_folders(store.datasets)) - published.keys():
        return []
    needed = {
        outcome.name for outcome in map(sessions.outcome, inventory.captures) if not isinstance(outcome, Postponed)
    }
    needed |= {source.session for folder, each in published.items() if folder not in going for source in each.sources}
    needed |= {each.session for each in sessions.archive.without(inventory.settings.exclude).by_content.values()}
    return [each for each in named_folders(store.sessions) if each.name not in needed and (each / SUMMARY).exists()]
