"""Finds and deletes what `gc` removes. Only folders with playmill's own names and contents are ever listed."""

from pathlib import Path
from typing import NamedTuple

from playmill.model.errors import PlaymillError
from playmill.sessions.archive import Archive
from playmill.sessions.ingest import Postponed
from playmill.sessions.intake import Sessions
from playmill.sessions.session import SUMMARY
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
    """Lists the versions beyond `keep`, or without it all unprotected ones, and the files that nothing then needs."""
    store = sessions.store
    if not sessions.inventory.captures:
        raise PlaymillError(
            f"{sessions.inventory.settings.captures} holds no recording and may be an unplugged drive, "
            "so nothing was removed."
        )
    archive = sessions.archive.without(sessions.inventory.settings.exclude)
    old = retention.expired(store, keep, archive) if keep else retention.removable(store, archive)
    leftovers = [store.unpublished_shards] if store.unpublished_shards.exists() else []
    return Garbage(old, _unneeded_sessions(sessions, old), leftovers)


def collect(sessions: Sessions, garbage: Garbage) -> Garbage:
    """Deletes the garbage, and returns what really went: a version stays if it was opened after it was listed."""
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


def _unneeded_sessions(sessions: Sessions, going: list[Path]) -> list[Path]:
    store, inventory, published = sessions.store, sessions.inventory, versions(sessions.store)
    # An unread recording may be a moved one that has a session, and a damaged manifest may name any session.
    if sessions.unread(inventory.captures) or set(named_folders(store.datasets)) - published.keys():
        return []
    needed = {
        outcome.name for outcome in map(sessions.outcome, inventory.captures) if not isinstance(outcome, Postponed)
    }
    needed |= {source.session for folder, each in published.items() if folder not in going for source in each.sources}
    needed |= {each.session for each in sessions.archive.without(inventory.settings.exclude).by_content.values()}
    return [each for each in named_folders(store.sessions) if each.name not in needed and (each / SUMMARY).exists()]
