"""Reads and writes a folder at a URL through fsspec, and keeps credentials out of every name and error message.

Each kind of store has a `Backend`, which makes a file appear whole, and never lets one tag replace another.
"""

import errno
import hashlib
import os
import re
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Any

from playmill.model.errors import DISK_FULL, MissingPackageError, PlaymillError, SettingsError

_CREDENTIALS = re.compile(r"(?<=://)(.*\?.*@.*|.*@)|\?.*", re.DOTALL)
"""Matches the parts of a URL that may be secret: its user, password and query. If a ? precedes an @, all after ://."""
Contents = Mapping[str, bytes | Path]
"""Maps each path to write in an object store to its bytes, or to the local file that holds them."""

_SFTP_PATIENCE_SECONDS = 120
_MOST_TRIES = 8


class Backend:
    """Writes through an fsspec file system. This base class suits S3 and its like, where objects appear whole."""

    reads_at_once = writes_at_once = 8
    files_per_write = 1

    def __init__(self, files: Any) -> None:
        self.files = files

    def write(self, contents: Contents) -> None:
        """Writes the files in order, replacing any that exist."""
        for path, content in contents.items():
            self._put(path, content)

    def create(self, path: str, content: bytes) -> None:
        """Writes a new file. If another writer has just created it, this raises or does nothing."""
        try:
            self.files.pipe_file(path, content, mode="create")
        except OSError as error:
            if error.errno != errno.ENOSYS:
                raise
            self._put(path, content)  # Some S3 servers answer a conditional write with NotImplemented.

    def _put(self, path: str, content: bytes | Path) -> None:
        if isinstance(content, Path):
            self.files.put_file(str(content), path)
        else:
            self.files.pipe_file(path, content)


class FolderTree(Backend):
    """A backend for file systems with real folders. It writes each file under a hidden name, and then renames it.

    Clients such as those of SFTP and FTP hold one connection, which hangs if two threads use it.
    """

    reads_at_once = writes_at_once = 1

    def write(self, contents: Contents) -> None:
        for path, content in contents.items():
            self._stage(path, content, self.files.mv)

    def create(self, path: str, content: bytes) -> None:
        self._stage(path, content, self._rename_unless_taken)

    def _rename_unless_taken(self, staged: str, path: str) -> None:
        """Renames `staged` to `path`, or raises FileExistsError. This is not atomic: fsspec has no general way."""
        if self.files.exists(path):
            raise FileExistsError(path)
        self.files.mv(staged, path)

    def _stage(self, path: str, content: bytes | Path, rename: Callable[[str, str], None]) -> None:
        folder = path.rpartition("/")[0]
        self._make_folder(folder)
        staged = f"{folder}/.{uuid.uuid4().hex}"
        try:
            self._put(staged, content)
            rename(staged, path)
        except BaseException:
            with suppress(Exception):  # The connection may be what failed.
                self.files.rm_file(staged)
            raise

    def _make_folder(self, folder: str) -> None:
        for _ in range(_MOST_TRIES - 1):
            with suppress(OSError):  # Over SFTP this fails if another pusher has just made one of the parents.
                self.files.makedirs(folder, exist_ok=True)
                return
        self.files.makedirs(folder, exist_ok=True)


class LocalFolder(FolderTree):
    reads_at_once = writes_at_once = Backend.writes_at_once

    def _rename_unless_taken(self, staged: str, path: str) -> None:
        try:
            os.link(staged, path)
        except OSError:  # exFAT and some network drives have no hard links. Both ways refuse a path that is taken.
            with Path(path).open("xb") as file:
                file.write(Path(staged).read_bytes())
        Path(staged).unlink()


class SftpFolder(FolderTree):
    def __init__(self, files: Any) -> None:
        super().__init__(files)
        files.ftp.get_channel().settimeout(_SFTP_PATIENCE_SECONDS)  # The default is to wait for ever.
        weakref.finalize(self, files.client.close)

    def _rename_unless_taken(self, staged: str, path: str) -> None:
        """Uses SFTP's own rename, which refuses a path that exists. fsspec's `mv` would replace the file."""
        self.files.ftp.rename(staged, path)


class HubRepository(Backend):
    """Writes many files in each commit to a Hugging Face repository, since the Hub limits the rate of commits."""

    writes_at_once, files_per_write = 1, 100

    def __init__(self, files: Any) -> None:
        from huggingface_hub import HfApi

        super().__init__(files)
        self._hub = HfApi(endpoint=files.endpoint, token=files.token)

    def write(self, contents: Contents, parent: str | None = None) -> None:
        from huggingface_hub import CommitOperationAdd

        repository = self._repository_of(next(iter(contents)))
        additions = [CommitOperationAdd(self._within(path), content) for path, content in contents.items()]
        self._hub.create_commit(
            operations=additions, commit_message="playmill push", parent_commit=parent, **repository
        )

    def create(self, path: str, content: bytes) -> None:
        """Commits a new file, or does nothing if it exists. It checks again if another commit comes in between."""
        from huggingface_hub.errors import HfHubHTTPError

        repository = self._repository_of(path)
        for tries_left in reversed(range(_MOST_TRIES)):
            newest = self._hub.repo_info(**repository).sha
            if self._hub.get_paths_info(paths=self._within(path), **repository):
                return
            try:
                self.write({path: content}, parent=newest)
                return
            except HfHubHTTPError as error:
                if error.response.status_code != HTTPStatus.PRECONDITION_FAILED or not tries_left:
                    raise

    def _repository_of(self, path: str) -> dict[str, Any]:
        try:
            found = self.files.resolve_path(path)
        except FileNotFoundError:
            raise SettingsError("The Hub shows no such repository: create it, or run `hf auth login`.") from None
        return {"repo_id": found.repo_id, "repo_type": found.repo_type, "revision": found.revision}

    def _within(self, path: str) -> str:
        return str(self.files.resolve_path(path).path_in_repo)


def _backend_for(protocol: str, files: Any, root: str) -> Backend:
    """Chooses the backend for `files`, the protocol's fsspec file system, in which the store lies at `root`."""
    if protocol == "hf":
        return Backend(files) if root.startswith("buckets/") else HubRepository(files)
    known = {"file": LocalFolder, "local": LocalFolder, "sftp": SftpFolder, "ssh": SftpFolder}
    return known.get(protocol, Backend if files.async_impl else FolderTree)(files)


class UnreachableError(PlaymillError):
    """An object store did not answer, or refused a request."""


def is_url(place: object) -> bool:
    return isinstance(place, str) and "://" in place


class ObjectStore:
    """The folder at a URL. Its `str` is the URL without credentials, and it connects only when first used."""

    def __init__(self, url: str) -> None:
        if not is_url(url):
            raise SettingsError("Give a URL, such as s3://bucket/name, or file:// and a folder.")
        self._url, self._protocol = url, url.partition(":")[0]
        self._one_at_a_time = threading.Lock()

    def __str__(self) -> str:
        return self._url.rstrip("/") if self.folder else _CREDENTIALS.sub("", self._url.rstrip("/"))

    @property
    def fingerprint(self) -> str:
        """A hash of the URL, to name its local cache. It covers the credentials, so two accounts share no cache."""
        return hashlib.sha256(self._url.rstrip("/").encode()).hexdigest()[:20]

    @property
    def folder(self) -> Path | None:
        """The local folder that a file:// URL names, or None for any other URL."""
        return Path(self._opened[1]) if self._protocol in ("file", "local") else None

    @property
    def backend(self) -> Backend:
        """The backend, which says how many transfers may run at once, and how many files suit one `write`."""
        with self._asking(""):
            return self._opened[0]

    def read(self, name: str) -> bytes | None:
        """Returns an object's bytes, or None if there is no such object."""
        with self._asking(name) as (files, path), suppress(FileNotFoundError):
            files.invalidate_cache()  # Some clients would trust an old listing, and miss what another pusher wrote.
            return bytes(files.cat_file(path))
        return None

    def read_ranges(self, ranges: Sequence[tuple[str, int, int]]) -> list[bytes]:
        """Returns the bytes from a start to a stop of each named object, asking for all at once where that is safe.

        A range that lies past its object's end gives no bytes.
        """
        names, starts, stops = map(list, zip(*ranges, strict=True))
        with (
            self._asking(names[0]) as (files, _),
            self._one_at_a_time if self.backend.reads_at_once == 1 else nullcontext(),
        ):
            found = files.cat_ranges(list(map(self._path_of, names)), starts, stops, on_error="return")
            for name, each in zip(names, found, strict=True):
                if isinstance(each, FileNotFoundError):
                    raise PlaymillError(f"{self}/{name} is missing: push the version again.")
                if isinstance(each, Exception) and not _is_past_the_end(each):
                    with self._asking(name):
                        raise each
            return [b"" if isinstance(each, Exception) else bytes(each) for each in found]

    def download(self, name: str, destination: Path) -> bool:
        """Copies an object to a local file. Returns False if there is no such object."""
        with self._asking(name) as (files, path), suppress(FileNotFoundError):
            files.get_file(path, str(destination))
            return True
        return False

    def sizes(self, folder: str) -> dict[str, int]:
        """Maps each name in a folder ("" is the top) to its size. Hidden files may be unfinished, and are skipped."""
        with self._asking(folder) as (files, path), suppress(FileNotFoundError):
            files.invalidate_cache()
            found = {each["name"].rpartition("/")[2]: each["size"] for each in files.ls(path, detail=True)}
            return {name: size for name, size in found.items() if name and not name.startswith(".")}
        return {}

    def write(self, contents: Mapping[str, bytes | Path]) -> None:
        """Writes bytes or local files under these names, in order, replacing any that exist. Each appears whole."""
        with self._asking(next(iter(contents))):
            self.backend.write({self._path_of(name): content for name, content in contents.items()})

    def write_once(self, name: str, content: bytes) -> bytes | None:
        """Writes an object unless it exists, and returns what it then holds. If several write at once, one wins."""
        if (found := self.read(name)) is not None:
            return found
        try:
            with self._asking(name) as (_, path):
                self.backend.create(path, content)
        except UnreachableError:  # Each store has its own error for a name that is taken.
            if self.read(name) is None:
                raise
        return self.read(name)

    def _path_of(self, name: str) -> str:
        return f"{self._opened[1]}/{name}"

    @cached_property
    def _opened(self) -> tuple[Backend, str]:
        import fsspec

        if self._protocol not in fsspec.available_protocols():
            raise SettingsError(f"fsspec knows no {self._protocol}:// URLs: give one such as s3://bucket/name.")
        try:
            kind = fsspec.get_filesystem_class(self._protocol)
        except ImportError as error:
            remedy = "pip install 'playmill[s3]'" if self._protocol == "s3" else error
            raise MissingPackageError(f"{self._protocol}:// URLs need another package: {remedy}") from None
        # A client with one connection is never taken from fsspec's cache, where the server may have hung up on it.
        files, root = fsspec.url_to_fs(self._url, skip_instance_cache=not kind.async_impl)
        return _backend_for(self._protocol, files, root), root.rstrip("/")

    @contextmanager
    def _asking(self, name: str) -> Iterator[tuple[Any, str]]:
        """Yields the file system and an object's path in it, and turns the client's errors into `UnreachableError`.

        Only an error's type is passed on, since its text may quote a key or a signed URL.
        """
        try:
            yield self._opened[0].files, self._path_of(name)
        except PlaymillError:
            raise
        except Exception as error:
            raise UnreachableError(
                f"{self} failed at {name or 'its top folder'} ({type(error).__name__}): {_remedy(error)}, "
                "and try again to go on from here."
            ) from None


def _is_past_the_end(error: Exception) -> bool:
    """Tells whether S3 refused a range for starting past the object's end. s3fs keeps its answer as the cause."""
    answer = getattr(error.__cause__, "response", None)
    return isinstance(answer, dict) and answer.get("Error", {}).get("Code") == "InvalidRange"


def _remedy(error: Exception) -> str:
    if getattr(error, "errno", None) in DISK_FULL:
        return "free some space"
    kind = type(error).__name__
    is_refusal = isinstance(error, PermissionError) or "Credentials" in kind or "Authentication" in kind
    return "check your credentials" if is_refusal else "check the URL and the network"
