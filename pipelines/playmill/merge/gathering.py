"""The samples of all the sessions in recorded order, less the rows that `drop` takes out."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playmill.column_files import ColumnFiles, ColumnWriter
from playmill.columns import Array
from playmill.formats.reader import EPISODE
from playmill.merge.samples import SOURCE, samples_of, usable_pairs
from playmill.quality import stretches
from playmill.quality.profile import FAULT
from playmill.quality.repeats import Repeats
from playmill.sessions.session import Session, read_index
from playmill.settings import Settings


class Gathered(NamedTuple):
    samples: ColumnFiles
    episode_samples: list[Array]
    """For each session, how many samples each episode has."""
    repeats: Repeats
    dropped: dict[str, int]
    """Samples, by kind."""


def gather(sessions: Sequence[Session], folders: Sequence[Path], settings: Settings, scratch: Path) -> Gathered:
    """One index is in memory at a time. The samples go to `scratch`."""
    repeats = Repeats(
        (read_index(folder, Repeats.COLUMNS) for folder in folders),
        [session.rows for session in sessions],
        timeline=sessions[0].sample_schema.timeline,
    )
    with_reward = all(session.has_reward for session in sessions)
    samples, episode_samples, counts = ColumnFiles(scratch), [], Counter[str]()
    with ColumnWriter(samples) as writer:
        for source, (session, folder, repeated) in enumerate(zip(sessions, folders, repeats.masks, strict=True)):
            rows, dropped = read_index(folder), np.zeros(len(repeated), bool)
            for kind in settings.drop:
                mask = repeated if kind == "repeats" else rows[FAULT] == stretches.KINDS.index(kind) + 1
                counts[kind] += int(mask[usable_pairs(rows, session, settings).observed].sum())
                dropped |= mask
            part = samples_of(session, rows, dropped, settings, with_reward=with_reward)
            writer.append(part | {SOURCE: np.full(len(part[EPISODE]), source, np.int32)})
            episode_samples.append(np.bincount(part[EPISODE], minlength=session.episodes))
    return Gathered(samples, episode_samples, repeats, dict(counts))
