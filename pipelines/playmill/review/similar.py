"""Answers "More like this" on the review page, by searching the current version."""

import threading
from pathlib import Path
from typing import Any

from playmill.loading.search.version_search import Search, open_search
from playmill.model.errors import PlaymillError, SettingsError
from playmill.model.names import INDEX, RECORDING
from playmill.review.overview import Overview
from playmill.runtime.progress import Progress
from playmill.sessions.session import Session
from playmill.versions.manifest import read_manifest


class Similar:
    """Keeps the search of one version, which holds its vectors in memory, for as long as that version is current."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._opening = threading.Lock()
        self._opened: tuple[Path, Search, dict[str, str]] | None = None

    def columns(self, overview: Overview) -> list[str]:
        """Returns the names of the vectors that a search may compare by."""
        return list(self._open(overview)[0].columns())

    def find(self, overview: Overview, session: Session, row: int, count: int, by: str | None) -> list[dict[str, Any]]:
        """Returns the JSON of the moments that are most like a recording's row, nearest first.

        Recordings are matched with the version's by content, since they may have been renamed or replaced since.
        """
        search, contents = self._open(overview)
        if not (path := next((path for path, each in contents.items() if each == session.content), None)):
            raise PlaymillError("The current version does not have this recording yet: run `playmill run`.")
        try:
            table = search.like_row(path, row, count=count, by=by, progress=self._progress)
        except ValueError as error:
            raise SettingsError(str(error)) from None
        paths_now = {each.session.content: each.path for each in overview.selection.recordings}
        return [
            {"recording": paths_now[contents[then]], "row": index, "distance": distance}
            for then, index, distance in zip(
                *(table[each].tolist() for each in (RECORDING, INDEX, "distance")), strict=True
            )
            if contents[then] in paths_now
        ]

    def release_unless(self, version: Path | None) -> None:
        """Lets go of any other version than this, since no build can remove one that is open."""
        if (opened := self._opened) and opened[0] != version:
            self._opened = None

    def _open(self, overview: Overview) -> tuple[Search, dict[str, str]]:
        """Returns the current version's search, and the content hash of each of its recordings by path."""
        if not (version := overview.store.latest()):
            raise PlaymillError("There is no version to search yet: run `playmill run`.")
        with self._opening:
            if not (opened := self._opened) or opened[0] != version:
                contents = {each.path: each.content for each in read_manifest(version).sources}
                opened = self._opened = version, open_search(version), contents
            return opened[1:]
