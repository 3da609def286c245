"""What `gc` removes. Only folders with playmill's own names and contents are ever listed."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from playmill.model.errors import PlaymillError
from playmill.sessions.archive import Archive
from playmill.sessions.ingest import Postponed
from playmill.sessions.intake import Sessions
from playmill.sessions.session import SUMMARY, Session, find_session
from playmill.storage.forms import is_file_of
from playmill.storage.store import Store
from playmill.versions import retention
from playmill.versions.manifest import versions
from playmill.versions.verify import named_folders


class Garbage(NamedTuple):
    versions: list[Path]
    sessions: list[Path]
    leftovers: list[Path]

    @property
    def bytes(self) -> int:
        return retention.bytes_freed_by(self.versions + self.sessions + self.leftovers)


def find_garbage(sessions: Sessions, keep: int | None) -> Garbage:
    """Without `keep`, every version that nothing protects."""
    store = sessions.store
    if not sessions.inventory.captures:
        raise PlaymillError(
            f"{sessions.inventory.settings.captures} holds no recording and may be an unplugged drive, "
            "so nothing was removed."
        )
    old = retention.expired(store, keep) if keep else retention.removable(store)
    leftovers = [store.unpublished_shards] if store.unpublished_shards.exists() else []
    unneeded = _unneeded_sessions(sessions, old)
    leftovers += [
        file for each in sorted(set(named_folders(store.sessions)) - set(unneeded)) for file in _unlisted(store, each)
    ]
    return Garbage(old, unneeded, leftovers)


def collect(sessions: Sessions, garbage: Garbage) -> Garbage:
    """Returns what really went: a version may have been opened since it was listed."""
    store = sessions.store
    removed = [folder for folder in garbage.versions if retention.remove(store, folder)]
    unneeded = _unneeded_sessions(sessions, [])
    for folder in garbage.leftovers + unneeded:
        store.discard(folder)
    archive = Archive.load(store)
    wanted = archive.without(sessions.inventory.settings.exclude).by_content
    left = {key: each for key, each in archive.by_content.items() if (store.sessions / each.session).exists()}
    if wanted | left != archive.by_content:
        Archive(by_content=wanted | left).save(store)
    return Garbage(removed, unneeded, garbage.leftovers)


def _unlisted(store: Store, folder: Path) -> list[Path]:
    """Frames that a conversion made before it was killed, or gave up and could not delete."""
    with suppress(PlaymillError):  # `verify` tells of a damaged session.
        if isinstance(session := find_session(store, folder.name), Session):
            images = [image.name for image in session.sample_schema.images]
            files = (file for file in folder.iterdir() if file.name not in session.checksums)
            return [file for file in files if any(is_file_of(file.name, image) for image in images)]
    return []


def _unneeded_sessions(sessions: Sessions, going: list[Path]) -> list[Path]:
    store, inventory, published = sessions.store, sessions.inventory, versions(sessions.store)
    # An unread recording may only have moved, and have a session already. Nothing says what a damaged version needs.
    if sessions.unread(inventory.captures) or set(named_folders(store.datasets)) - published.keys():
        return []
    needed = {
        outcome.name for outcome in map(sessions.outcome, inventory.captures) if not isinstance(outcome, Postponed)
    }
    needed |= {source.session for folder, each in published.items() if folder not in going for source in each.sources}
    needed |= {each.session for each in sessions.archive.without(inventory.settings.exclude).by_content.values()}
    return [each for each in named_folders(store.sessions) if each.name not in needed and (each / SUMMARY).exists()]
