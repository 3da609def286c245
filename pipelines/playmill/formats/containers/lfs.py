"""The small text that a clone without Git LFS has in place of each large file."""

from pathlib import Path

from playmill.model.errors import RecordingError

LFS_POINTER = "version https://git-lfs"


def refuse_lfs_pointer(file: Path) -> None:
    with file.open("rb") as stream:
        if stream.read(len(LFS_POINTER)) == LFS_POINTER.encode():
            raise RecordingError(f"{file.name} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
