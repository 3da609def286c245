"""Reads every file of every version and session, and compares it with its checksum."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import xxhash

from playmill.merge.ledger import LEDGER, Ledger
from playmill.model.errors import DamagedFileError, PlaymillError
from playmill.runtime.progress import Advance, Progress
from playmill.runtime.threads import run_tasks
from playmill.sessions.archive import Archive
from playmill.sessions.session import SUMMARY, Session, find_session
from playmill.storage.files import read_json
from playmill.storage.store import Store
from playmill.versions.checksums import check_file
from playmill.versions.manifest import MANIFEST, last_published, read_manifest, versions
from playmill.versions.tags import read_tags

CONTENT_NAME = re.compile(r"[0-9a-f]{20}")
_BLOCK_BYTES = 4 << 20


class Verified(NamedTuple):
    checksums: dict[Path, str]
    damaged: list[Path]


def named_folders(folder: Path) -> list[Path]:
    """Those that playmill could have made."""
    return sorted(path for path in folder.glob("*") if CONTENT_NAME.fullmatch(path.name) and path.is_dir())


def verify(store: Store, workers: int, progress: Progress) -> Verified:
    expected, damaged = _checksums(store)
    statuses = {path: path.stat() for path in expected if path.is_file()}
    distinct = {status.st_ino or path: path for path, status in statuses.items()}  # A hard link is read once.
    with progress.task("Checking", sum(statuses[path].st_size for path in distinct.values())) as advance:
        found = dict(zip(distinct, run_tasks(_checksum, list(distinct.values()), workers, advance), strict=True))
    damaged += [
        path
        for path, wanted in expected.items()
        if path not in statuses or found[statuses[path].st_ino or path] != wanted
    ]
    if damaged:  # A build or `gc` may have removed them meanwhile.
        still_expected, still_unreadable = _checksums(store)
        damaged = [path for path in damaged if path in still_expected or path in still_unreadable]
    return Verified(expected, sorted(damaged))


def require_sound(version: Path, split: str, workers: int, progress: Progress) -> None:
    """Checks all that a split needs before an export, whose files have no checksums to show the damage later."""
    files = read_manifest(version).files_of(split)
    with progress.task("Checking", sum(file.bytes for file in files)) as advance:
        run_tasks(lambda file, report: check_file(version / file.file, file.xxh3_128, report), files, workers, advance)


def _checksums(store: Store) -> tuple[dict[Path, str], list[Path]]:
    """What each file should hash to, and the lists of checksums that cannot be read."""
    if records := [file for file in [*store.records, *store.splits.glob("*.json")] if not _is_sound_json(file)]:
        with suppress(DamagedFileError):  # The rest can be listed unless the damaged file is needed for that.
            expected, unreadable = _listed_files(store)
            return expected, list({*records, *unreadable})
        return {}, records
    return _listed_files(store)


def _is_sound_json(file: Path) -> bool:
    try:
        read_json(file, dict[str, object])
    except DamagedFileError:
        return False
    return True


def _listed_files(store: Store) -> tuple[dict[Path, str], list[Path]]:
    published, latest = versions(store), store.latest()
    expected = {folder / file.file: file.xxh3_128 for folder, manifest in published.items() for file in manifest.files}
    promised = {latest, *named_folders(store.datasets), *(store.datasets / name for name in read_tags(store).values())}
    unreadable = [folder / MANIFEST for folder in promised - published.keys() if folder]
    if latest and not latest.exists() and (last := last_published(store)) and last != latest and last in published:
        unreadable[unreadable.index(latest / MANIFEST)] = store.latest_pointer
    for folder in named_folders(store.sessions):
        try:
            session = find_session(store, folder.name)
        except PlaymillError:
            session = None
        if session is None:
            unreadable.append(folder / SUMMARY)
        elif isinstance(session, Session):
            expected |= {folder / name: checksum for name, checksum in session.checksums.items()}
    try:
        expected |= {
            store.splits / name: checksum
            for name, checksum in read_json(store.splits / LEDGER, Ledger).step_files.items()
        }
    except PlaymillError:
        unreadable.append(store.splits / LEDGER)
    archived = {store.sessions / each.session for each in Archive.load(store).by_content.values()}
    return expected, unreadable + [folder / SUMMARY for folder in archived if not folder.exists()]


def _checksum(path: Path, advance: Advance) -> str | None:
    checksum = xxhash.xxh3_128()
    try:
        with path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                checksum.update(block)
                advance(len(block))
    except OSError:  # A bad sector is damage too.
        return None
    return checksum.hexdigest()
