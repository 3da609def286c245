"""Mends damaged files. A file is replaced only by one with the right checksum."""

import shutil
from pathlib import Path

from playmill.dataset.manifest import MANIFEST, Version, versions
from playmill.errors import PlaymillError
from playmill.merge.summary import SourceRecording
from playmill.progress import Progress
from playmill.schema import FRAMES
from playmill.sessions.session import Session, find_session
from playmill.sessions.sink import observations_file
from playmill.settings import Settings
from playmill.store import Store, file_hash, link_or_copy, put_in_place
from playmill.upkeep.remaking import remake
from playmill.upkeep.rereading import read_again
from playmill.upkeep.verify import Verified


class Repair:
    """Needs the store's writer lock. What cannot be mended is left as it is, with a note of why."""

    def __init__(self, store: Store, settings: Settings, found: Verified, progress: Progress) -> None:
        self._store, self._settings, self._progress = store, settings, progress
        self._checksums, self._damaged = found.checksums, set(found.damaged)
        self._sound = {checksum: path for path, checksum in found.checksums.items() if path not in self._damaged}

    def run(self) -> None:
        self._copy_from_twins()
        self._mend_sessions()
        for folder, manifest in reversed(versions(self._store).items()):  # A base is mended before its appends.
            try:
                self._mend_version(Version(folder, manifest))
            except PlaymillError as error:
                self._progress.note(f"The version {folder.name} cannot be repaired. {error}")
        for path in sorted(self._damaged):
            if path.name == MANIFEST:
                self._progress.note(f"The version {path.parent.name} cannot be repaired without its manifest.")
            elif path.parent.parent == self._store.sessions:
                self._progress.note(f"{path} cannot be repaired: bring back the recording that it was read from.")

    def _copy_from_twins(self) -> None:
        """This needs no recording, and what was linked before is linked again."""
        for path in sorted(self._damaged):
            if twin := self._sound.get(self._checksums.get(path, "")):
                self._replace(path, twin)

    def _mend_sessions(self) -> None:
        store = self._store
        names = {path.parent.name for path in self._damaged if path.parent.parent == store.sessions}
        for folder, manifest in versions(store).items():
            if self._is_damaged(folder):
                names |= {each.session for each in manifest.sources if not (store.sessions / each.session).exists()}
        made = {store.sessions / name for name in read_again(store, self._settings, names, self._progress)}
        self._damaged = {path for path in self._damaged if path.parent not in made}
        self._sound |= {file_hash(path): path for each in made if (path := observations_file(each, FRAMES)).exists()}

    def _mend_version(self, version: Version) -> None:
        self._copy_from_twins()
        if not self._is_damaged(version.folder):
            return
        sessions = list(map(self._session, version.manifest.sources))
        for path, made in remake(self._store, self._settings, version, sessions, self._damaged, self._progress):
            self._replace(path, made)
        shutil.rmtree(self._store.unpublished_shards, ignore_errors=True)

    def _session(self, source: SourceRecording) -> Session:
        damaged = self._is_damaged(self._store.sessions / source.session)
        session = None if damaged else find_session(self._store, source.session)
        if not isinstance(session, Session):
            raise PlaymillError(
                f"It needs {source.path} as it then was: bring it back, with the settings that read it."
            )
        return session

    def _is_damaged(self, folder: Path) -> bool:
        return any(path.is_relative_to(folder) for path in self._damaged)

    def _replace(self, path: Path, made: Path) -> None:
        if file_hash(made) != self._checksums[path]:
            self._progress.note(f"{path} cannot be repaired: it came out different when it was made again.")
            return
        with self._store.staging() as folder:
            link_or_copy(made, folder / made.name)
            put_in_place(folder / made.name, path)
        self._damaged.remove(path)
        self._sound[self._checksums[path]] = path
