"""Recordings that have left the capture folder, and that `keep_missing` keeps. Their sessions are the user's data."""

from collections.abc import Collection

from playmill.captures.inventory import Inventory
from playmill.captures.paths import matches, pinned_split
from playmill.model.errors import PlaymillError
from playmill.model.records import Record
from playmill.sessions.session import Refusal, Session, SessionNames, find_session
from playmill.storage.files import read_json
from playmill.storage.store import Store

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
        return read_json(store.archive, cls)

    def save(self, store: Store) -> None:
        store.write_json(store.archive, self.model_dump_json())

    def following(self, inventory: Inventory, names: SessionNames) -> "Archive":
        """The archive after this scan: adds the recordings that left the folder, and drops those that came back."""
        entries, store, absent = dict(self.by_content), inventory.store, inventory.absent()
        # Later entries win: of several copies the most held out, and of its sessions the one that these settings use.
        for path in sorted(sorted(absent, reverse=True), key=pinned_split):
            known = absent[path]
            for session in (known.session, *reversed(names.to_look_for(known.fingerprint))):
                entry = Archived(path=path, day=inventory.day_of_absent(path, known), session=session)
                outcome = entry.outcome(store)
                if isinstance(outcome, Session) or (outcome is _LOST and (store.sessions / session).exists()):
                    entries[known.fingerprint.content] = entry
        reachable = (capture for capture in inventory.captures if not capture.unreachable)
        present = {found.content for found in map(inventory.fingerprint, reachable) if found}
        return Archive(by_content={content: each for content, each in entries.items() if content not in present})

    def paths(self) -> list[str]:
        """Every path under which one may be shown."""
        return [path for content, each in self.by_content.items() for path in (each.path, each.second_path(content))]

    def without(self, exclude: Collection[str]) -> "Archive":
        return Archive(
            by_content={
                content: each
                for content, each in self.by_content.items()
                if not (matches(each.path, exclude) or matches(each.second_path(content), exclude))
            }
        )
