"""What `gc` removes. Only folders with playmill's own names and contents are ever listed."""

from pathlib import Path
from typing import NamedTuple

from playmill.captures.scan import scan
from playmill.formats.registry import wanted_names
from playmill.model.errors import PlaymillError
from playmill.pipeline import Pipeline
from playmill.sessions.archive import Archive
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


def find_garbage(pipeline: Pipeline, *, every_old_version: bool) -> Garbage:
    store = pipeline.store
    if not scan(pipeline.settings, wanted_names(), may_be_empty=True):
        raise PlaymillError(
            f"{pipeline.settings.captures} holds no recording and may be an unplugged drive, so nothing was removed."
        )
    old = retention.removable(store) if every_old_version else retention.expired(store, pipeline.settings.keep)
    leftovers = [store.unpublished_shards] if store.unpublished_shards.exists() else []
    return Garbage(old, _unneeded_sessions(pipeline, old), leftovers)


def collect(pipeline: Pipeline, garbage: Garbage) -> Garbage:
    """Returns what really went: a version may have been opened since it was listed."""
    store = pipeline.store
    removed = [folder for folder in garbage.versions if retention.remove(store, folder)]
    sessions = _unneeded_sessions(pipeline, [])
    for folder in sessions + garbage.leftovers:
        store.discard(folder)
    archive = Archive.load(store)
    wanted = archive.without(pipeline.settings.exclude).by_content
    left = {key: each for key, each in archive.by_content.items() if (store.sessions / each.session).exists()}
    if wanted | left != archive.by_content:
        Archive(by_content=wanted | left).save(store)
    return Garbage(removed, sessions, garbage.leftovers)


def _unneeded_sessions(pipeline: Pipeline, going: list[Path]) -> list[Path]:
    store, intake = pipeline.store, pipeline.intake
    # A file that has not been read as it now is may only have moved, and so may have a session already.
    if any(verdict.status == "waiting" for verdict in intake.verdicts()):
        return []
    if set(named_folders(store.datasets)) - versions(store).keys():  # Nothing says what a damaged version needs.
        return []
    needed = intake.sessions_of_present_files()
    needed |= {
        source.session for folder, each in versions(store).items() if folder not in going for source in each.sources
    }
    needed |= {each.session for each in intake.archive.without(pipeline.settings.exclude).by_content.values()}
    return [each for each in named_folders(store.sessions) if each.name not in needed and (each / SUMMARY).exists()]
