"""Finds the forms in which a session holds its frames. The files in its folder are the only record of that.

A session's summary never changes, and has the checksums of the files that reading the recording wrote. A form that is
added later has its checksum in its name, as in `frames.pack-q90@0123…cdef`. So a form appears by one rename and goes
by one deletion, and a kill can leave no state in between.
"""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from playmill.model.errors import PlaymillError
from playmill.model.names import as_file_name
from playmill.model.schema import Stream
from playmill.storage.files import file_hash
from playmill.storage.forms import PLAIN, form_with_suffix
from playmill.storage.frames import Form

_CHECKSUM_DIGITS = 32


class SessionFile(NamedTuple):
    """The path and checksum of the file in which a session holds one stream's observations in one form."""

    form: Form
    path: str
    checksum: str | None


def frame_files(folder: Path | str, stream: Stream, checksums: Mapping[str, str]) -> dict[Form, SessionFile]:
    """Returns the stream's file in each form that the session has. `checksums` are those in its summary."""
    if not stream.is_image:  # Only images are ever converted.
        name = PLAIN.file_name(stream.name)
        return {PLAIN: SessionFile(PLAIN, f"{folder}/{name}", checksums.get(name))}
    wanted, found = as_file_name(stream.name), {}
    with suppress(FileNotFoundError):
        for name in os.listdir(folder):  # noqa: PTH208  Paths would take longer than the call, for 20,000 sessions.
            stem, _, ending = name.rpartition(".")
            if stem == wanted:
                suffix, _, checksum = ending.partition("@")
                if (form := form_with_suffix(suffix)) and len(checksum) in (0, _CHECKSUM_DIGITS):
                    found[form] = SessionFile(form, f"{folder}/{name}", checksum or checksums.get(name))
    return found


def first_of(files: Mapping[Form, SessionFile], forms: Iterable[Form]) -> SessionFile | None:
    """Returns the file of the first of `forms` that `files` has, or None."""
    return next((files[form] for form in forms if form in files), None)


def require_first_of(files: Mapping[Form, SessionFile], forms: Iterable[Form], folder: Path | str) -> SessionFile:
    """Returns the file of the first of `forms` that `files` has, or raises that the session in `folder` is damaged."""
    if not (file := first_of(files, forms)):
        raise damaged_session(folder)
    return file


def added_path(folder: Path, image: Stream, form: Form, checksum: str | None) -> Path:
    """Returns the path for a form that is added to a session after the recording was read."""
    return folder / f"{form.file_name(image.name)}@{checksum}"


def require_checksum(path: str, checksum: str | None) -> None:
    """Raises that the session is damaged, unless its file at `path` exists and has this checksum."""
    with suppress(FileNotFoundError):
        if file_hash(Path(path)) == checksum:
            return
    raise damaged_session(Path(path).parent)


def damaged_session(folder: Path | str) -> PlaymillError:
    return PlaymillError(f"The session {folder} is damaged: run `playmill verify --repair`.")
