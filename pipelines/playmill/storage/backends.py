"""Writes to each kind of object store so that a file appears whole, and so that a tag never replaces another."""

import errno
import os
import uuid
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from playmill.model.errors import SettingsError

Contents = Mapping[str, bytes | Path]
"""Maps each path in the store to its bytes, or to the local file that holds them."""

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
    """Writes each file under a hidden name and then renames it, for stores that have real folders.

    Clients such as those of SFTP and FTP hold one connection, which hangs if two threads use it.
    """

    reads_at_once = writes_at_once = 1

    def write(self, contents: Contents) -> None:
        for path, content in contents.items():
            self._stage(path, content, self.files.mv)

    def create(self, path: str, content: bytes) -> None:
        self._stage(path, content, self._rename_unless_taken)

    def _rename_unless_taken(self, staged: str, path: str) -> None:
        """Checks and then renames, which is not atomic. fsspec has no better call that works for every protocol."""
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
        """Commits on top of the commit that was seen to lack the file. The Hub refuses that if another came between."""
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


def backend_for(protocol: str, files: Any, root: str) -> Backend:
    """Chooses the backend for `files`, the protocol's fsspec file system, in which the store lies at `root`."""
    if protocol == "hf":
        return Backend(files) if root.startswith("buckets/") else HubRepository(files)
    known = {"file": LocalFolder, "local": LocalFolder, "sftp": SftpFolder, "ssh": SftpFolder}
    return known.get(protocol, Backend if files.async_impl else FolderTree)(files)
