"""A recording as the audits see it."""

import glob
import json
from typing import NamedTuple

from playmill.quality.finding import Finding, Kind
from playmill.quality.profile import Profile
from playmill.settings import Timing


class Audited(NamedTuple):
    path: str
    profile: Profile
    timing: Timing

    def finding(
        self, kind: Kind, evidence: str, remedy: str, setting: str | None = None, rows: tuple[int, int] | None = None
    ) -> Finding:
        """By default it is about every row, and leaving the recording out removes it."""
        start, stop = rows or (0, self.profile.rows)
        return Finding(
            kind=kind,
            recording=self.path,
            start=start,
            stop=stop,
            evidence=evidence,
            remedy=remedy,
            setting=setting or excluding(self.path),
            rows=stop - start,
        )


def excluding(path: str) -> str:
    """A glob with no slash would also name files of that name in every folder."""
    return f"exclude = {json.dumps([glob.escape(path if '/' in path else f'./{path}')], ensure_ascii=False)}"
