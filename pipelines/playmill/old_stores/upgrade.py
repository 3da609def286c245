"""Brings a store of format 1 or 2 up to date, once. A run that dies here loses nothing, and the next goes on.

Sessions of format 1 lack the rows, the frame hashes and the thumbnails. Those of format 2 may have frames with no
checksum, which a killed conversion left behind. Neither format sealed its JSON files, so each is trusted as first seen.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from playmill.model.errors import PlaymillError
from playmill.model.names import FRAMES
from playmill.model.schema import Stream
from playmill.runtime.progress import Advance, Progress
from playmill.runtime.workers import Workers, run_on
from playmill.sessions.frame_files import frame_files
from playmill.sessions.session import ROWS, SUMMARY, THUMBNAILS, Session, require_session, require_sound, write_rows
from playmill.sessions.thumbnails import thumbnails
from playmill.storage.files import file_hash, put_in_place, read_json
from playmill.storage.forms import PLAIN
from playmill.storage.seals import is_sealed, seal
from playmill.storage.store import Store
from playmill.tables.columns import Array, read_columns
from playmill.tables.hashing import row_hashes

_MARKER = ".playmill-upgraded-3"
_FORMAT_1_INVENTORIES = "inventories"
_INDEX = "index.parquet"
_FIRST_SEALED_FORMAT = 3


def is_upgraded(store: Store) -> bool:
    return (store.root / _MARKER).exists()


def upgrade_store(store: Store, formats: Mapping[Path, int], workers: Workers, progress: Progress) -> None:
    """Upgrades an old store in place: completes its sessions, adds checksums to its JSON files, and notes it as done.

    It deletes format 1's `inventories` folder, and frame files that a killed conversion left. `formats` has the format
    number of each version's folder. The caller must hold the store's lock.
    """
    upgrade_sessions(store, workers, progress)
    _seal_old_files(store, formats)
    if 1 in formats.values() and (store.root / _FORMAT_1_INVENTORIES).exists():
        store.discard(store.root / _FORMAT_1_INVENTORIES)
    (store.root / _MARKER).touch()


def upgrade_sessions(store: Store, workers: Workers, progress: Progress) -> None:
    for summary in store.sessions.glob(f"*/{SUMMARY}"):
        with suppress(PlaymillError):  # It is a refusal, or `verify` names it as damaged.
            _delete_unlisted_frames(require_session(store, summary.parent.name), summary.parent)
    names = [index.parent.name for index in store.sessions.glob(f"*/{_INDEX}")]
    if names:
        run_on(workers, partial(_upgrade, store), names, progress.task("Upgrading sessions", len(names)))


def _delete_unlisted_frames(session: Session, folder: Path) -> None:
    for image in session.sample_schema.images:
        files = frame_files(folder, image, session.checksums).values()
        if any(file.checksum for file in files):
            for unlisted in (file for file in files if not file.checksum):
                with suppress(PermissionError):  # Windows keeps a file that a trainer has mapped.
                    Path(unlisted.path).unlink()


def _upgrade(store: Store, name: str, advance: Advance) -> None:
    """Adds the files that the format 1 session `name` lacks. It skips a session that is damaged or up to date."""
    with suppress(PlaymillError):  # `verify` names a damaged session, and its repair upgrades it.
        session, folder = require_session(store, name), store.sessions / name
        if ROWS not in session.checksums:
            _add_files(store, session, folder, advance)
    advance(1)


def _add_files(store: Store, session: Session, folder: Path, advance: Advance) -> None:
    for name in session.checksums:
        require_sound(folder, session, name)
    with store.staging() as staged:
        hashes = {stream.name: _digest(folder, stream, staged, advance) for stream in session.sample_schema.inputs}
        checksums = write_rows(staged, session, read_columns(folder / _INDEX), hashes)
        if session.sample_schema.images:
            checksums[THUMBNAILS] = file_hash(staged / THUMBNAILS)
        for name in checksums:
            put_in_place(staged / name, folder / name)
    added = {"checksums": session.checksums | checksums, "peaks": {"rows": float(session.rows)}}
    store.write_json(folder / SUMMARY, session.model_copy(update=added).model_dump_json())


def _digest(folder: Path, stream: Stream, staged: Path, advance: Advance) -> Array:
    """Returns the hash of each of a stream's observations. For `frames`, it also writes thumbnails into `staged`."""
    hashes = []
    for block in PLAIN.blocks(folder / PLAIN.file_name(stream.name), stream):
        advance(0)  # This is how a task hears that it should stop.
        hashes.append(row_hashes(block))
        if stream.name == FRAMES:
            with (staged / THUMBNAILS).open("ab") as file:
                file.write(thumbnails(block).tobytes())
    return np.concatenate(hashes)


def _seal_old_files(store: Store, formats: Mapping[Path, int]) -> None:
    """Adds a checksum to each of the store's JSON files, once, if the store has a version of format 1 or 2.

    A version never changes, so the checksums of those versions' manifests go into a separate file of the store.
    """
    old = [folder for folder, number in formats.items() if number < _FIRST_SEALED_FORMAT]
    if not old or store.old_manifests.exists():
        return
    for file in [*store.records, *store.splits.glob("*.json"), *store.sessions.glob(f"*/{SUMMARY}")]:
        with suppress(FileNotFoundError, ValueError):  # A file that is not JSON stays as it is, for `verify` to name.
            content = file.read_bytes().strip()
            if not is_sealed(content) and isinstance(json.loads(content), dict):
                store.write_json(file, content)
    checksums = {folder.name: file_hash(folder / "manifest.json") for folder in old}
    store.write_json(store.old_manifests, json.dumps(checksums))


def require_unchanged(version: Path, format_number: int, checksum: str) -> None:
    """Checks a manifest that has no embedded checksum, by comparing its hash `checksum` with that noted at the upgrade.

    Raises ValueError if they differ, or if a manifest of this format should embed one. It passes if none was noted.
    """
    noted = read_json(Store(version.parent.parent).old_manifests, dict[str, str])
    if format_number >= _FIRST_SEALED_FORMAT or noted.get(version.name) not in (None, checksum):
        raise ValueError("the manifest has changed")


def with_seal(manifest: bytes) -> bytes:
    """Embeds a checksum in a manifest that has none, so that damage to a downloaded copy is noticed."""
    return manifest if is_sealed(manifest) else seal(manifest)
