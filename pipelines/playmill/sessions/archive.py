"""Lists the recordings that `keep_missing` keeps after they leave the folder. Their sessions are the only copies."""

from collections.abc import Collection

from playmill.captures.inventory import Inventory
from playmill.captures.paths import matches, pinned_split
from playmill.config.stages import Encoding
from playmill.model.errors import PlaymillError
from playmill.model.records import Record
from playmill.sessions.session import Refusal, Session, SessionNames, find_session
from playmill.storage.files import read_json
from playmill.storage.store import Store

_LOST = Refusal(
    code="archive_lost",
    reason="it left the folder, and its session is gone or damaged. Bring it back, or add it to exclude.",
    broken=False,
)


class Archived(Record):
    path: str
    day: str
    session: str
    is_exact: bool = False
    """Whether the session had its frames without loss when the recording left. It must then always have them so."""

    def second_path(self, content: str) -> str:
        """Returns `path~<hash>`, the path under which this recording is shown if a new file has taken its own."""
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
        """Returns a new archive that adds the recordings which have left the folder, and drops those that are back."""
        entries, store, absent = dict(self.by_content), inventory.store, inventory.absent()
        # A later entry replaces an earlier one. So the copy that is kept is the one in the most held-out folder,
        # and its session is the one that these settings would use.
        for path in sorted(sorted(absent, reverse=True), key=pinned_split):
            last = absent[path]
            for session in (last.session, *reversed(names.to_look_for(last.fingerprint))):
                entry = Archived(path=path, day=inventory.day_of(path, last.fingerprint, last.stamp), session=session)
                outcome, folder = entry.outcome(store), store.sessions / session
                if isinstance(outcome, Session):
                    is_exact = outcome.can_give(folder, Encoding())
                    entries[last.fingerprint.content] = entry.model_copy(update={"is_exact": is_exact})
                elif outcome is _LOST and folder.exists():
                    entries[last.fingerprint.content] = entry
        reachable = (capture for capture in inventory.captures if not capture.unreachable)
        present = {found.content for found in map(inventory.fingerprint, reachable) if found}
        return Archive(by_content={content: each for content, each in entries.items() if content not in present})

    def paths(self) -> list[str]:
        """Returns every path under which an archived recording may be shown."""
        return [path for content, each in self.by_content.items() for path in (each.path, each.second_path(content))]

    def without(self, exclude: Collection[str]) -> "Archive":
        return Archive(
            by_content={
                content: each
                for content, each in self.by_content.items()
                if not (matches(each.path, exclude) or matches(each.second_path(content), exclude))
            }
        )
