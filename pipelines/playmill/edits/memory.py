"""What a store remembers of the edits from one build to the next. It holds hashes of steps, and no text of a note."""

from typing import Self

import pydantic

from playmill.edits.tracks import Track
from playmill.model.records import Record
from playmill.storage.files import read_json
from playmill.storage.store import Store


class Aim(Record):
    """What an edit was made on."""

    file: str
    """The content of its recording at that time."""
    start: int
    stop: int
    """The rows that it had there, which may be fewer than it names."""
    whole: tuple[str, str] | None = None
    """For an edit of a whole recording, the path and the content that the recording had last."""


class Memory(Record):
    model_config = pydantic.ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    recordings: str = ""
    """Names the recordings in which the tracks were last looked for."""
    aims: dict[str, Aim] = {}
    """By the name of each edit that has ever matched."""
    tracks: list[Track] = []

    @classmethod
    def load(cls, store: Store) -> Self:
        return read_json(store.edited_steps, cls)

    def save(self, store: Store) -> None:
        if self.aims:
            store.write_json(store.edited_steps, self.model_dump_json())
        else:
            store.edited_steps.unlink(missing_ok=True)
