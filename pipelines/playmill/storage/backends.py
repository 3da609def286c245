"""How each kind of object store makes a file appear whole, and how it creates one without replacing another."""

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
"""For each path in the store, its bytes or the local file that holds them."""

_SFTP_PATIENCE_SECONDS = 120
_MOST_TRIES = 8


class Bucket:
    """S3 and its like, where an object appears whole by itself and there are no folders to make."""

    reads_at_once = writes_at_once = 8
    files_per_write = 1

    def __init__(self, files: Any) -> None:
        self.files = files

    def write(self, contents: Contents) -> None:
        for path, content in contents.items():
            self._put(path, content)

    def create(self, path: str, content: bytes) -> None:
        """Writes a file that was not there a moment ago. Raises, or does nothing, if another has come since."""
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


class FolderTree(Bucket):
    """A store with real folders, where a file is written under a hidden name and then renamed.

    Clients such as those of SFTP and FTP hold one connection, which hangs if two threads use it.
    """

    reads_at_once = writes_at_once = 1

    def write(self, contents: Contents) -> None:
        for path, content in contents.items():
            self._stage(path, content, self.files.mv)

    def create(self, path: str, content: bytes) -> None:
        self._stage(path, content, self._rename_unless_taken)

    def _rename_unless_taken(self, staged: str, path: str) -> None:
        """fsspec has no such call for every protocol, so here a rival can still slip in between the two."""
        if self.files.exists(path):
            raise FileExistsError(path)
        self.files.mv(staged, path)

    def _stage(self, path: str, content: bytes | Path, rename: Callable[[str, str], None]) -> None:
        self._make_folder(folder := path.rpartition("/")[0])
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
            with suppress(OSError):  # Over SFTP it fails if another pusher has just made one of the parents.
                self.files.makedirs(folder, exist_ok=True)
                return
        self.files.makedirs(folder, exist_ok=True)


class LocalFolder(FolderTree):
    reads_at_once = writes_at_once = Bucket.writes_at_once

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
        files.ftp.get_channel().settimeout(_SFTP_PATIENCE_SECONDS)  # A silent server would be waited for for ever.
        weakref.finalize(self, files.client.close)

    def _rename_unless_taken(self, staged: str, path: str) -> None:
        """SFTP's own rename refuses a path that is taken. fsspec's `mv` uses an extension that replaces it."""
        self.files.ftp.rename(staged, path)


class HubRepository(Bucket):
    """A Hugging Face repository, where each write is a commit. The Hub limits how often those may come."""

    writes_at_once, files_per_write = 1, 100

    def __init__(self, files: Any) -> None:
        from huggingface_hub import HfApi

        super().__init__(files)
        self._hub = HfApi(endpoint=files.endpoint, token=files.token)

    def write(self, contents: Contents) -> None:
        self._commit(contents, parent=None)

    def create(self, path: str, content: bytes) -> None:
        """The Hub refuses a commit whose parent is no longer the newest, so nothing can follow the check unseen."""
        from huggingface_hub.errors import HfHubHTTPError

        repository = self._repository_of(path)
        for tries_left in reversed(range(_MOST_TRIES)):
            newest = self._hub.repo_info(**repository).sha
            if self._hub.get_paths_info(paths=self._within(path), **repository):
                return
            try:
                self._commit({path: content}, parent=newest)
                return
            except HfHubHTTPError as error:
                if error.response.status_code != HTTPStatus.PRECONDITION_FAILED or not tries_left:
                    raise

    def _commit(self, contents: Contents, parent: str | None) -> None:
        from huggingface_hub import CommitOperationAdd

        repository = self._repository_of(next(iter(contents)))
        additions = [CommitOperationAdd(self._within(path), content) for path, content in contents.items()]
        self._hub.create_commit(
            operations=additions, commit_message="playmill push", parent_commit=parent, **repository
        )

    def _repository_of(self, path: str) -> dict[str, Any]:
        try:
            found = self.files.resolve_path(path)
        except FileNotFoundError:
            raise SettingsError("The Hub shows no such repository: create it, or run `hf auth login`.") from None
        return {"repo_id": found.repo_id, "repo_type": found.repo_type, "revision": found.revision}

    def _within(self, path: str) -> str:
        return str(self.files.resolve_path(path).path_in_repo)


def backend_for(protocol: str, files: Any, root: str) -> Bucket:
    """`files` is the fsspec file system of that protocol, and `root` the store's path in it."""
    if protocol == "hf":
        return Bucket(files) if root.startswith("buckets/") else HubRepository(files)
    known = {"file": LocalFolder, "local": LocalFolder, "sftp": SftpFolder, "ssh": SftpFolder}
    return known.get(protocol, Bucket if files.async_impl else FolderTree)(files)
