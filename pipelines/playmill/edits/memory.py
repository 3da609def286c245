"""What a store remembers of the edits from one build to the next. It holds hashes of steps, and no text of a note."""

from typing import Self

import pydantic

from playmill.edits.tracks import Track
from playmill.model.records import Record
from playmill.storage.files import read_json
from playmill.storage.store import Store


class FirstPlace(Record):
    """Where an edit was first found, and what later builds have to know about its recording."""

    file: str
    """The content of its recording at that time."""
    start: int
    stop: int
    """The rows that it had there, which may be fewer than it names."""
    earlier_file: str | None = None
    """For a hand-written edit, other content that the version before had at its path. It may be about that."""
    file_rows: int | None = None
    """For a hand-written edit of content that no version had yet, the rows of that file. It may lack its start."""
    whole: tuple[str, str] | None = None
    """For an edit of a whole recording, the path and the content that the recording had last."""
    duplicate: str | None = None
    """The content of the file that the edit names, if the last build used an equal file instead."""
    is_partly_lost: bool = False
    """Whether other steps have taken the place of one of its episodes."""


class EditedSteps(Record):
    """The content of `edited-steps.json`."""

    model_config = pydantic.ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    recordings: str = ""
    """Names the recordings in which the tracks were last looked for."""
    first_places: dict[str, FirstPlace] = {}
    """By the name of each edit that has ever matched."""
    tracks: list[Track] = []

    @classmethod
    def load(cls, store: Store) -> Self:
        return read_json(store.edited_steps, cls)

    def save(self, store: Store) -> None:
        if self.first_places:
            store.write_json(store.edited_steps, self.model_dump_json())
        else:
            store.edited_steps.unlink(missing_ok=True)
