"""Versions in an object store: pushing one there, and fetching one into this machine's cache. Both are laid out so:

objects/<checksum>               every file but the manifests, so that versions share what is equal
versions/<name>/manifest.json    in the store with its checksum beside it, and in the cache with links to its files
tags/<tag>, LATEST               each holds a version's name
"""

import os
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import filelock
import xxhash

from playmill.model.errors import PlaymillError, SettingsError
from playmill.model.records import content_name
from playmill.runtime.progress import Advance, Progress
from playmill.runtime.threads import run_tasks
from playmill.storage.object_store import ObjectStore, UnreachableError, is_url
from playmill.storage.store import file_hash, link_or_copy, put_in_place
from playmill.versions.manifest import MANIFEST, StoredFile, read_manifest, require_split
from playmill.versions.retention import hold_open
from playmill.versions.tags import TAG, find_version
from playmill.versions.verify import CONTENT_NAME, require_checksum

_LATEST, _MANIFEST_CHECKSUM = "LATEST", "manifest.xxh3_128"
_CHECKSUM, _FILE_OF_A_VERSION = re.compile(r"[0-9a-f]{32}"), re.compile(r"(\w+/)?\w[^\\:/]*")
_AT_ONCE = 8


def push(version: Path, tags: Sequence[str], remote: ObjectStore, progress: Progress) -> list[StoredFile]:
    """Returns the files that it had to send. Nothing names a file before that is there."""
    _held, manifest = hold_open(version), read_manifest(version)
    there = remote.sizes("objects")
    missing = list({each.xxh3_128: each for each in manifest.files if there.get(each.xxh3_128) != each.bytes}.values())

    def send(file: StoredFile, advance: Advance) -> None:
        require_checksum(version, file, lambda _: advance(0))
        remote.write(f"objects/{file.xxh3_128}", version / file.file)
        advance(file.bytes)

    with progress.task("Sending", sum(each.bytes for each in missing)) as advance:
        run_tasks(send, missing, _AT_ONCE, advance)
    content, name = (version / MANIFEST).read_bytes(), manifest.version.encode()
    remote.write(f"versions/{manifest.version}/{_MANIFEST_CHECKSUM}", xxhash.xxh3_128_hexdigest(content).encode())
    remote.write(f"versions/{manifest.version}/{MANIFEST}", content)
    for tag in tags:
        if remote.read(f"tags/{tag}") in (None, name):
            remote.write(f"tags/{tag}", name)
        else:
            progress.note(f"The tag {tag} names another version there, and stays so: a tag never moves.")
    remote.write(_LATEST, name)
    return missing


def find_or_fetch(place: str | os.PathLike[str], version: str | None, split: str | None) -> Path:
    """A version's folder. From a URL, it has what that split needs, or with no split only the manifest."""
    return _Cache(ObjectStore(str(place))).fetch(version, split) if is_url(place) else find_version(place, version)


class _Cache:
    """Files are checked as they arrive, and appear whole, so one that is here is sound."""

    def __init__(self, remote: ObjectStore) -> None:
        usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "playmill")
        root = Path(os.environ.get("PLAYMILL_CACHE") or usual).expanduser().absolute()
        self._remote, self._root = remote, root / content_name(str(remote))
        self._lock = filelock.FileLock(self._root / "fetching.lock")

    def fetch(self, version: str | None, split: str | None) -> Path:
        pointer = self._pointer(version)
        name = self._follow(pointer) if pointer else str(version)
        folder = self._root / "versions" / name
        if not (folder / MANIFEST).exists():
            self._keep(self._manifest(name), folder / MANIFEST)
        if split is not None:
            require_split(folder, manifest := read_manifest(folder), split)
            self._fetch_files(folder, manifest.files_of(split))
        # Only now, so that work offline goes on with the last version that came whole.
        if pointer and self._remembered(pointer) != name:
            self._keep(name.encode(), self._root / pointer)
        return folder

    def _pointer(self, version: str | None) -> str | None:
        if version in (None, _LATEST):
            return _LATEST
        if not TAG.fullmatch(version):
            raise SettingsError(f"{version!r} is neither a tag nor a version's name.")
        return None if CONTENT_NAME.fullmatch(version) else f"tags/{version}"

    def _follow(self, pointer: str) -> str:
        remembered = self._remembered(pointer)
        if remembered and pointer != _LATEST:
            return remembered
        try:
            found = self._remote.read(pointer)
        except UnreachableError as error:
            if not remembered:
                raise
            warnings.warn(f"Opening {remembered} from the cache, which may be old. {error}", stacklevel=5)
            return remembered
        if found is None:
            raise PlaymillError(f"{self._remote} has no {pointer}: `playmill push` it, or give a version's whole name.")
        if not CONTENT_NAME.fullmatch(name := found.decode(errors="replace").strip()):
            raise PlaymillError(f"{self._remote}/{pointer} is damaged: push the version again.")
        return name

    def _remembered(self, pointer: str) -> str | None:
        with suppress(FileNotFoundError):
            return (self._root / pointer).read_text(encoding="utf-8")
        return None

    def _manifest(self, name: str) -> bytes:
        if (content := self._remote.read(f"versions/{name}/{MANIFEST}")) is None:
            raise PlaymillError(f"{self._remote} has no version {name}: `playmill push` it.")
        if self._remote.read(f"versions/{name}/{_MANIFEST_CHECKSUM}") != xxhash.xxh3_128_hexdigest(content).encode():
            raise PlaymillError(f"{self._remote}/versions/{name}/{MANIFEST} is damaged: push that version again.")
        return content

    def _keep(self, content: bytes, destination: Path) -> None:
        with self._lock:
            (staged := self._root / "staged.txt").write_bytes(content)
            put_in_place(staged, destination)

    def _fetch_files(self, version: Path, files: Sequence[StoredFile]) -> None:
        """Of the processes that open it at once, the first fetches, and the others find that done."""
        if not all(_FILE_OF_A_VERSION.fullmatch(each.file) and _CHECKSUM.fullmatch(each.xxh3_128) for each in files):
            raise PlaymillError(f"The manifest of {version.name} at {self._remote} names files outside its version.")
        if not (missing := [each for each in files if not _has_size(version / each.file, each.bytes)]):
            return
        with self._lock:
            (objects := self._root / "objects").mkdir(exist_ok=True)
            run_tasks(
                self._download, list({each.xxh3_128: each for each in missing}.values()), _AT_ONCE, lambda _: None
            )
            for file in (each for each in missing if not _has_size(version / each.file, each.bytes)):
                (staged := self._root / "staged").unlink(missing_ok=True)
                link_or_copy(objects / file.xxh3_128, staged)
                put_in_place(staged, version / file.file)

    def _download(self, file: StoredFile, _: Advance) -> None:
        name = f"objects/{file.xxh3_128}"
        if _has_size(kept := self._root / name, file.bytes):
            return
        if not self._remote.download(name, staged := kept.with_suffix(".unfinished")):
            raise PlaymillError(f"{self._remote}/{name}, which is {file.file}, is missing: push the version again.")
        if file_hash(staged) != file.xxh3_128:
            staged.unlink()
            raise PlaymillError(
                f"{self._remote}/{name}, which is {file.file}, is damaged: delete it there, and push the version again."
            )
        put_in_place(staged, kept)


def _has_size(path: Path, size: int) -> bool:
    return path.is_file() and path.stat().st_size == size
