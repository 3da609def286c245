"""Finishes a session whose frames are clips, by taking out what would take more room than those do."""

from pathlib import Path

import numpy as np

from playmill.model.names import FRAMES, MISSING
from playmill.sessions.session import CHANGES, THUMBNAILS, Session
from playmill.sessions.sketches import sketch_name, sketches_of
from playmill.sessions.view import ThumbnailView
from playmill.storage.clips import copy_with_zeros
from playmill.storage.files import file_hash
from playmill.storage.forms import Clipped
from playmill.tables.columns import Columns, mask_at


def slim(session: Session, rows: Columns, folder: Path, form: Clipped) -> Session:
    """Changes the files in a new session's staged `folder`, and returns its summary with their checksums.

    The thumbnails give way to a few numbers for each row. A screen recording also loses the frames that are not play.
    No version may hold those, so each would otherwise need its own copy of the file.
    """
    ThumbnailView(rows, session, folder).changes().tofile(folder / CHANGES)
    sketches_of(session, folder)  # Later they would cost decoding every clip, and would depend on the storage.
    (folder / THUMBNAILS).unlink()
    changed = [CHANGES, sketch_name(session)]
    if session.conventions.is_from_events and MISSING in rows:
        changed.append(name := form.file_name(FRAMES))
        is_play = mask_at(session.kept[FRAMES], np.ravel(rows[FRAMES][~rows[MISSING]]))
        with (staged := folder / "without_missing").open("wb") as file:
            copy_with_zeros(
                form.open(folder / name, session.sample_schema.main_input), ~is_play, None, form.quality, file.write
            )
        staged.replace(folder / name)
    checksums = {name: each for name, each in session.checksums.items() if name != THUMBNAILS}
    return session.model_copy(update={"checksums": checksums | {name: file_hash(folder / name) for name in changed}})
