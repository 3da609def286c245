"""Recordings that have left the capture folder, and that `keep_missing` keeps. Their sessions are the user's data."""

from collections.abc import Callable, Collection

from playmill.captures.catalog import Catalog, Fingerprint
from playmill.captures.paths import copy_precedence, matches
from playmill.model.errors import PlaymillError
from playmill.model.records import Record
from playmill.sessions.session import Refusal, Session, find_session
from playmill.storage.store import Store, remembered

_LOST = Refusal(
    reason="it left the folder, and its session is gone or damaged. Bring it back, or add it to exclude.", broken=False
)


class Archived(Record):
    path: str
    day: str
    session: str

    def second_path(self, content: str) -> str:
        """For when its own is taken: a recorder starts its numbers again in a folder that was emptied."""
        return f"{self.path}~{content[:8]}"

    def outcome(self, store: Store) -> Session | Refusal:
        try:
            return find_session(store, self.session) or _LOST
        except PlaymillError:
            return _LOST


class Archive(Record):
    by_content: dict[str, Archived] = {}

    @classmethod
    def load(cls, store: Store) -> "Archive":
        return remembered(store.archive, cls)

    def save(self, store: Store) -> None:
        store.write_text(store.archive, self.model_dump_json())

    def following(self, catalog: Catalog, store: Store, session_of: Callable[[Fingerprint], str]) -> "Archive":
        """With the files that have left. Without those that are back or only moved, which may yet be changed."""
        entries = dict(self.by_content)
        for path in sorted(catalog.departed, key=lambda path: (copy_precedence(path), path), reverse=True):
            known = catalog.departed[path]
            for session in (known.session, session_of(known.fingerprint)):  # These settings' own wins.
                entry = Archived(path=path, day=catalog.day_of_departed(path), session=session)
                outcome = entry.outcome(store)
                if isinstance(outcome, Session) or (outcome is _LOST and (store.sessions / session).exists()):
                    entries[known.fingerprint.content] = entry
        present = {found.content for found in map(catalog.fingerprint, catalog.captures) if found}
        return Archive(by_content={content: each for content, each in entries.items() if content not in present})

    def without(self, exclude: Collection[str]) -> "Archive":
        return Archive(
            by_content={
                content: each
                for content, each in self.by_content.items()
                if not (matches(each.path, exclude) or matches(each.second_path(content), exclude))
            }
        )
