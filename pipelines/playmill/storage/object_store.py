"""A folder at a URL, through fsspec. No credential gets out of here, in a name or in an error."""

import hashlib
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from playmill.model.errors import DISK_FULL, MissingPackageError, PlaymillError, SettingsError

_CREDENTIALS = re.compile(r"(?<=://)(.*\?.*@.*|.*@)|\?.*", re.DOTALL)
"""Where a ? comes before an @, either may be part of a secret, so all of it goes."""


class UnreachableError(PlaymillError):
    """An object store gave no answer, or refused."""


def is_url(place: object) -> bool:
    return isinstance(place, str) and "://" in place


class ObjectStore:
    def __init__(self, url: str) -> None:
        if not is_url(url):
            raise SettingsError("Give a URL, such as s3://bucket/name, or file:// and a folder.")
        self._url, self._protocol = url, url.partition(":")[0]

    def __str__(self) -> str:
        return self._url.rstrip("/") if self.folder else _CREDENTIALS.sub("", self._url.rstrip("/"))

    @property
    def fingerprint(self) -> str:
        """Of the whole URL, since what looks like a user may be an account that tells two apart."""
        return hashlib.sha256(self._url.rstrip("/").encode()).hexdigest()[:20]

    @property
    def folder(self) -> Path | None:
        """Where it is, if that is on this machine."""
        return Path(self._opened[1]) if self._protocol in ("file", "local") else None

    def read(self, name: str) -> bytes | None:
        with self._asking(name) as (files, path), suppress(FileNotFoundError):
            return bytes(files.cat_file(path))
        return None

    def download(self, name: str, destination: Path) -> bool:
        """False if there is no such object."""
        with self._asking(name) as (files, path), suppress(FileNotFoundError):
            files.get_file(path, str(destination))
            return True
        return False

    def sizes(self, folder: str) -> dict[str, int]:
        with self._asking(folder) as (files, path), suppress(FileNotFoundError):
            files.invalidate_cache()
            return {each["name"].rpartition("/")[2]: each["size"] for each in files.ls(path, detail=True)}
        return {}

    def write(self, name: str, content: bytes | Path) -> None:
        """It appears whole. Object stores, which are fsspec's async ones, see to that, and have no folders to make."""
        with self._asking(name) as (files, path):
            folder = path.rpartition("/")[0]
            staged = path if files.async_impl else f"{folder}/.{uuid.uuid4().hex}"
            if staged != path:
                files.makedirs(folder, exist_ok=True)
            if isinstance(content, Path):
                files.put_file(str(content), staged)
            else:
                files.pipe_file(staged, content)
            if staged != path:
                files.mv(staged, path)

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        import fsspec

        if self._protocol not in fsspec.available_protocols():
            raise SettingsError(f"fsspec knows no {self._protocol}:// URLs: give one such as s3://bucket/name.")
        try:
            fsspec.get_filesystem_class(self._protocol)
        except ImportError as error:
            remedy = "pip install 'playmill[s3]'" if self._protocol == "s3" else error
            raise MissingPackageError(f"{self._protocol}:// URLs need another package: {remedy}") from None
        files, root = fsspec.url_to_fs(self._url)
        return files, root.rstrip("/")

    @contextmanager
    def _asking(self, name: str) -> Iterator[tuple[Any, str]]:
        """Only the kind of a library's error is passed on, since its text may quote a key or a signed URL."""
        try:
            yield self._opened[0], f"{self._opened[1]}/{name}"
        except PlaymillError:
            raise
        except Exception as error:
            raise UnreachableError(
                f"{self} failed at {name} ({type(error).__name__}): {_remedy(error)}, and try again to go on from here."
            ) from None


def _remedy(error: Exception) -> str:
    if getattr(error, "errno", None) in DISK_FULL:
        return "free some space"
    is_refusal = isinstance(error, PermissionError) or "Credentials" in type(error).__name__
    return "check your credentials" if is_refusal else "check the URL and the network"
