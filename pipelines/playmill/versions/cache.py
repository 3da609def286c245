"""Downloads a pushed version into a local cache, from which it opens like any other version's folder.

A video version starts sooner: `remote_clips.py` reads its clips a piece at a time, and its label tables wait for
`fetch_labels`.
"""

import os
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import filelock
import zstandard

from playmill.model.errors import PlaymillError, SettingsError
from playmill.model.names import SPLITS
from playmill.old_stores.upgrade import with_seal
from playmill.runtime.progress import Advance
from playmill.runtime.threads import run_tasks
from playmill.storage.files import file_hash, link_or_copy, put_in_place
from playmill.storage.object_store import ObjectStore, UnreachableError, is_url
from playmill.storage.store import CONTENT_NAME, LATEST
from playmill.versions.manifest import MANIFEST, Manifest, StoredFile, read_manifest
from playmill.versions.push import CHECKSUM, COMPRESSED, goes_compressed, object_of, voucher_of
from playmill.versions.splits import ALL, Splits
from playmill.versions.tags import TAG, find_version

_FILE_OF_A_VERSION = re.compile(r"(\w+/)?\w[^\\:/]*")
_ORIGIN = "origin.txt"
_CHECKED = 10**9
"""The fixed modification time that a cached file is given once it matches its checksum. Any later write changes it."""
_whole_urls: dict[Path, str] = {}
"""The URL from which this process opened each cached version. It may have credentials, so it is never written."""


def find_or_fetch(place: str | os.PathLike[str], version: str | None, split: str | None) -> Path:
    """Returns the local folder of a version at `place`, which is a store, a version's folder or the URL of a push.

    `version` is a tag or a name, or None for the current one. From a URL, it first downloads the manifest into the
    cache, and the files of `split` if that is given.
    """
    if not is_url(place):
        return find_version(place, version)
    folder = _Cache(ObjectStore(str(place))).fetch(version, split)
    _whole_urls[folder] = str(place)
    return folder


def fetch_labels(version: Path, url: str | None) -> None:
    """Downloads any label tables that a video version lacks, if it is cached from `url`."""
    if url and (manifest := read_manifest(version)).has_clips:
        tables = [each.labels for each in manifest.splits.values()]
        _Cache(ObjectStore(url), version.parents[1]).fetch_files(version, manifest, tables)


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "playmill")
    return Path(os.environ.get("PLAYMILL_CACHE") or usual).expanduser().absolute()


def origin_of(version: Path) -> str | None:
    """Returns the URL that has the clips of a cached version, or None for any other version.

    It has its credentials only in a process that has opened that URL.
    """
    if not (version / _ORIGIN).exists():
        return None
    return _whole_urls.get(version) or (version / _ORIGIN).read_text(encoding="utf-8")


class _Cache:
    """The local cache of the versions that were pushed to one URL. All of a user's processes share it."""

    def __init__(self, remote: ObjectStore, root: Path | None = None) -> None:
        self._remote, self._root = remote, root or cache_folder() / remote.fingerprint
        self._lock = filelock.FileLock(self._root / "fetching.lock")

    def fetch(self, version: str | None, split: str | None) -> Path:
        pointer = _pointer_to(version)
        name = self._follow(pointer, split) if pointer else str(version)
        folder = self._root / "versions" / name
        if not (folder / MANIFEST).exists():
            self._keep(self._manifest(name), folder / MANIFEST)
        fetched = [split]
        if split is not None:
            manifest = read_manifest(folder)
            fetched += (names := Splits.named(folder, manifest, split).names)
            later = {each.labels.file for each in manifest.splits.values() if manifest.has_clips}
            later |= {each.file for each in manifest.frame_files if each.index}
            wanted = {each.file: each for one in names for each in manifest.files_of(one) if each.file not in later}
            self.fetch_files(folder, manifest, list(wanted.values()))
            if manifest.has_clips and not origin_of(folder):
                self._keep(str(self._remote).encode(), folder / _ORIGIN)
        # The pointer is noted last, and for these splits only, so that offline it leads to a complete download.
        for each in fetched:
            if pointer and self._last_opened(pointer, [each]) != name:
                self._keep(name.encode(), self._note_of(pointer, each))
        return folder

    def _follow(self, pointer: str, split: str | None) -> str:
        """Returns the name of the version in `pointer`, which is the remote file LATEST or a tag's file.

        If that cannot be read, it warns and returns the version last opened that way, or raises if there is none.
        """
        try:
            if (found := self._remote.read(pointer)) is None:  # As on a shared drive that is not mounted.
                raise UnreachableError(f"{self._remote} has no {pointer}: push it, or give a version's whole name.")
        except UnreachableError as error:
            if not (name := self._last_opened(pointer, [split] if split else [*SPLITS, None])):
                raise
            warnings.warn(f"Opening {name} from the cache, which may be old. {error}", stacklevel=5)
            return name
        if not CONTENT_NAME.fullmatch(name := found.decode(errors="replace").strip()):
            raise PlaymillError(f"{self._remote}/{pointer} is damaged: delete it there, and push the version again.")
        return name

    def _note_of(self, pointer: str, split: str | None) -> Path:
        return self._root / "opened" / (split if split in (*SPLITS, ALL) else "manifest") / pointer

    def _last_opened(self, pointer: str, splits: Sequence[str | None]) -> str | None:
        notes = (self._note_of(pointer, split) for split in splits)
        return next((note.read_text(encoding="utf-8") for note in notes if note.exists()), None)

    def _manifest(self, name: str) -> bytes:
        if (content := self._remote.read(f"versions/{name}/{MANIFEST}")) is None:
            raise PlaymillError(f"{self._remote} has no version {name}: `playmill push` it.")
        if self._remote.read(voucher_of(name, content)) is None:
            raise PlaymillError(f"{self._remote}/versions/{name}/{MANIFEST} is damaged: push that version again.")
        return with_seal(content)

    def _keep(self, content: bytes, destination: Path) -> None:
        with self._lock:
            (staged := self._root / "staged.txt").write_bytes(content)
            put_in_place(staged, destination)

    def fetch_files(self, version: Path, manifest: Manifest, files: Sequence[StoredFile]) -> None:
        """Downloads the missing or damaged files. A lock makes one process do it while the others wait."""
        named = [*files, *manifest.frame_files]
        if not all(_FILE_OF_A_VERSION.fullmatch(each.file) and CHECKSUM.fullmatch(each.xxh3_128) for each in named):
            raise PlaymillError(f"The manifest of {version.name} at {self._remote} names files outside its version.")
        if not (missing := [each for each in files if not _is_sound(version / each.file, each)]):
            return
        with self._lock:
            (self._root / "objects").mkdir(exist_ok=True)
            distinct = list({each.xxh3_128: each for each in missing}.values())
            run_tasks(partial(self._download, manifest), distinct, self._remote.backend.reads_at_once, lambda _: None)
            for file in (each for each in missing if not _is_sound(version / each.file, each)):
                (staged := self._root / "staged").unlink(missing_ok=True)
                link_or_copy(self._root / object_of(file), staged)
                put_in_place(staged, version / file.file)

    def _download(self, manifest: Manifest, file: StoredFile, _: Advance) -> None:
        if _is_sound(kept := self._root / object_of(file), file):
            return
        name = object_of(file) + COMPRESSED * goes_compressed(file, manifest)
        named = f"{self._remote}/{name}, which is {file.file},"
        if not self._remote.download(name, staged := kept.with_suffix(".unfinished")):
            raise PlaymillError(f"{named} is missing: push the version again.")
        if goes_compressed(file, manifest):
            with (
                suppress(zstandard.ZstdError),
                zstandard.ZstdDecompressor().stream_reader(staged.read_bytes()) as plain,
            ):
                staged.write_bytes(plain.read(file.bytes))
        if not _is_sound(staged, file):
            staged.unlink()
            raise PlaymillError(f"{named} is damaged: delete it there, and push the version again.")
        put_in_place(staged, kept)


def _pointer_to(version: str | None) -> str | None:
    """Returns the remote file that holds the version's name, LATEST or `tags/<tag>`, or None if given a whole name."""
    if version in (None, LATEST):
        return LATEST
    if not TAG.fullmatch(version):
        raise SettingsError(f"{version!r} is neither a tag nor a version's name.")
    return None if CONTENT_NAME.fullmatch(version) else f"tags/{version}"


def _is_sound(path: Path, file: StoredFile) -> bool:
    """Tells whether a cached file has the right size and checksum.

    A file that passes gets the modification time `_CHECKED`, and is not hashed again while it keeps that.
    """
    if not path.is_file() or (status := path.stat()).st_size != file.bytes:
        return False
    if status.st_mtime != _CHECKED:
        if file_hash(path) != file.xxh3_128:
            return False
        with suppress(OSError):  # A read-only cache is checked each time.
            os.utime(path, (status.st_atime, _CHECKED))
    return True
