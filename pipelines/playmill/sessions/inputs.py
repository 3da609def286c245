"""Opens a session's stored observations as the inputs of the dataset's schema, which may be joined by name."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from playmill.model.schema import Stream
from playmill.normalize.picks import ArrayFrames, FrameStore, decode_distinct, read_frames
from playmill.sessions.fit import Fit
from playmill.sessions.frame_files import frame_files, require_first_of
from playmill.sessions.session import Session
from playmill.storage.frames import Form
from playmill.tables.columns import Array


def open_input(
    session: Session, folder: Path | str, stream: Stream, forms: Callable[[Stream], Iterable[Form]]
) -> FrameStore:
    """Opens the observations of `stream`, an input of the session's `sample_schema`, by the slots of `read_rows`.

    `forms` gives the acceptable forms of a recorded input, best first. A lacking camera has one black frame, at the
    size of the best form.
    """
    if not (recorded := session.recorded_input(stream)):
        size = next(iter(forms(stream))).size or stream.shape[:2]
        return ArrayFrames(np.zeros((1, *size, stream.shape[2]), stream.dtype))
    file = require_first_of(frame_files(folder, recorded, session.checksums), forms(recorded), folder)
    stored = file.form.open(file.path, recorded)
    return (
        _JoinedVectors(stored, stream, session.fit)
        if session.fit and session.fit.entries and not stream.is_image
        else stored
    )


@dataclass(frozen=True)
class _JoinedVectors:
    """A frame store that serves a recording's `obs` with the joined entries."""

    recorded: FrameStore
    stream: Stream
    fit: Fit

    def __len__(self) -> int:
        return len(self.recorded)

    def read(self, slots: Array, out: Array) -> None:
        out[:] = self.fit.vectors(read_frames(self.recorded, slots))

    def locate(self, slots: Array) -> tuple[Array, Array]:
        return decode_distinct(self, slots, self.stream.shape, self.stream.dtype)
