"""Reads and writes a folder at a URL through fsspec, and keeps credentials out of every name and error message."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from playmill.model.errors import DISK_FULL, MissingPackageError, PlaymillError, SettingsError
from playmill.storage.backends import Backend, backend_for

_CREDENTIALS = re.compile(r"(?<=://)(.*\?.*@.*|.*@)|\?.*", re.DOTALL)
"""Matches a URL's user, password and query. If a ? comes before an @, either may be in a secret, so all is hidden."""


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

    def __str__(self) -> str:
        return self._url.rstrip("/") if self.folder else _CREDENTIALS.sub("", self._url.rstrip("/"))

    @property
    def fingerprint(self) -> str:
        """A hash of the URL, to name its cache. It covers the user too, since two accounts may have the same paths."""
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

    def download(self, name: str, destination: Path) -> bool:
        """Copies an object to a local file. Returns False if there is no such object."""
        with self._asking(name) as (files, path), suppress(FileNotFoundError):
            files.get_file(path, str(destination))
            return True
        return False

    def sizes(self, folder: str) -> dict[str, int]:
        """Returns the size of each entry of a folder ("" is the top), except hidden ones, which may be unfinished."""
        with self._asking(folder) as (files, path), suppress(FileNotFoundError):
            files.invalidate_cache()
            found = {each["name"].rpartition("/")[2]: each["size"] for each in files.ls(path, detail=True)}
            return {name: size for name, size in found.items() if name and not name.startswith(".")}
        return {}

    def write(self, contents: Mapping[str, bytes | Path]) -> None:
        """Writes bytes or local files under these names. Each appears whole, and no sooner than those before it."""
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
        return backend_for(self._protocol, files, root), root.rstrip("/")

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


def _remedy(error: Exception) -> str:
    if getattr(error, "errno", None) in DISK_FULL:
        return "free some space"
    kind = type(error).__name__
    is_refusal = isinstance(error, PermissionError) or "Credentials" in kind or "Authentication" in kind
    return "check your credentials" if is_refusal else "check the URL and the network"
