"""Recordings that have left the capture folder, and that `keep_missing` keeps. Their sessions are the user's data."""

from playmill.records import Record
from playmill.store import Store


class Archived(Record):
    path: str
    day: str
    session: str


class Archive(Record):
    by_content: dict[str, Archived] = {}

    @classmethod
    def load(cls, store: Store) -> "Archive":
        return cls.model_validate_json(store.archive.read_bytes()) if store.archive.exists() else cls()

    def save(self, store: Store) -> None:
        store.write_text(store.archive, self.model_dump_json())
