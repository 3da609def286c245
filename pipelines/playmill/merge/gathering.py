"""The samples of all the sessions in recorded order, less the rows that `drop` takes out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playmill.config.settings import Settings
from playmill.formats.reader import EPISODE
from playmill.merge.samples import SOURCE, samples_of, usable_pairs
from playmill.quality import stretches
from playmill.quality.profile import FAULT
from playmill.quality.repeats import Repeats, SeenRows
from playmill.runtime.threads import made_ahead
from playmill.sessions.session import Session, read_index
from playmill.storage.store import Store
from playmill.tables.columns import Array, Columns
from playmill.tables.npy import ColumnFiles, ColumnWriter

_BATCH_ROWS = 1 << 17


class Gathered(NamedTuple):
    sessions: list[Session]
    folders: list[Path]
    samples: ColumnFiles
    episode_samples: list[Array]
    """For each session, how many samples each episode has."""
    repeats: Repeats
    dropped: dict[str, int]
    """Samples, by kind."""


class _Part(NamedTuple):
    samples: Columns
    episode_samples: Array
    dropped: dict[str, int]


def gather(store: Store, sessions: list[Session], settings: Settings, scratch: Path) -> Gathered:
    """Only a few indexes are in memory at a time. The samples go to `scratch`."""
    folders = [store.sessions / session.name for session in sessions]
    samples, seen = ColumnFiles(scratch), SeenRows([session.rows for session in sessions])
    with_reward = all(session.has_reward for session in sessions)

    def read(source: int, repeated: Sequence[Array]) -> _Part:
        seen.add(source, rows := read_index(folders[source]))
        to_drop: Columns = {
            kind: rows[FAULT] == n for n, kind in enumerate(stretches.KINDS, 1) if kind in settings.drop
        }
        to_drop |= {"repeats": repeated[source]} if repeated else {}
        return _part(source, sessions[source], rows, to_drop, settings, with_reward=with_reward)

    def write_samples(repeated: Sequence[Array]) -> tuple[list[Array], dict[str, int]]:
        episode_samples, dropped = [], Counter[str](dict.fromkeys(settings.drop, 0))
        with ColumnWriter(samples) as writer:
            for parts in made_ahead(lambda batch: [read(each, repeated) for each in batch], _batches(seen), threads=1):
                writer.append({name: np.concatenate([p.samples[name] for p in parts]) for name in parts[0].samples})
                for part in parts:
                    episode_samples.append(part.episode_samples)
                    dropped.update(part.dropped)
        return episode_samples, dict(dropped)

    episode_samples, dropped = write_samples(repeated=())
    repeats = Repeats(seen, settings.worker_count, timeline=sessions[0].sample_schema.timeline)
    if "repeats" in settings.drop and any(mask.any() for mask in repeats.masks):  # Only now are they known.
        episode_samples, dropped = write_samples(repeats.masks)
    return Gathered(sessions, folders, samples, episode_samples, repeats, dropped)


def _batches(seen: SeenRows) -> Iterator[list[int]]:
    """Sessions that are written together, so that the reading thread is seldom interrupted."""
    batch_of = (seen.starts[:-1] // _BATCH_ROWS).tolist()
    return (list(batch) for _, batch in groupby(range(len(batch_of)), batch_of.__getitem__))


def _part(
    source: int, session: Session, rows: Columns, to_drop: Columns, settings: Settings, *, with_reward: bool
) -> _Part:
    """`to_drop` has a mask of the rows for each kind."""
    pairs = usable_pairs(rows, session, settings)
    dropped = reduce(np.logical_or, to_drop.values(), np.zeros(session.rows, bool))
    samples = samples_of(session, rows, pairs, dropped, settings.stack, with_reward=with_reward)
    return _Part(
        samples | {SOURCE: np.full(len(samples[EPISODE]), source, np.int32)},
        np.bincount(samples[EPISODE], minlength=session.episodes),
        {kind: int(mask[pairs.observed].sum()) for kind, mask in to_drop.items()},
    )
