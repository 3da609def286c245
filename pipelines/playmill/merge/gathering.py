"""The samples of all the sessions, less the rows that `drop` takes out."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playmill.columns import Columns
from playmill.merge.samples import samples_of, usable_pairs
from playmill.quality import stretches
from playmill.quality.profile import FAULT
from playmill.quality.repeats import Repeats
from playmill.sessions.session import Session, read_index
from playmill.settings import Settings


class Gathered(NamedTuple):
    parts: list[Columns]
    repeats: Repeats
    dropped: dict[str, int]
    """Samples, by kind."""


def gather(sessions: Sequence[Session], folders: Sequence[Path], settings: Settings) -> Gathered:
    indexes = [read_index(folder) for folder in folders]
    repeats = Repeats(indexes, timeline=sessions[0].sample_schema.timeline)
    with_reward = all(session.has_reward for session in sessions)
    parts, counts = [], Counter[str]()
    for session, repeated in zip(sessions, repeats.masks, strict=True):
        rows, dropped = indexes.pop(0), np.zeros(len(repeated), bool)
        for kind in settings.drop:
            mask = repeated if kind == "repeats" else rows[FAULT] == stretches.KINDS.index(kind) + 1
            counts[kind] += int(mask[usable_pairs(rows, session, settings).observed].sum())
            dropped |= mask
        parts.append(samples_of(session, rows, dropped, settings, with_reward=with_reward))
    return Gathered(parts, repeats, dict(counts))
