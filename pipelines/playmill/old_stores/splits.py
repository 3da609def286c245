"""Starts the ledger of splits from what a store held before it had one.

Format 1 remembered each episode's split by its position in its file, in one JSON file for each choice of the split
settings. The current version's manifest says which splits were published.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np

from playmill.config.settings import SplitSettings
from playmill.config.stages import MergeSettings
from playmill.merge.ledger import LEDGER, EpisodeSteps, Ledger, commit_ledger
from playmill.merge.summary import SourceRecording
from playmill.model.errors import PlaymillError
from playmill.model.names import DEV, EPISODE, HAS_TARGET, SPLITS, STEP_HASH, TEST, TRAIN, UNPLACED
from playmill.model.records import Record, content_name
from playmill.sessions.session import Session, find_session, read_rows
from playmill.storage.files import read_json
from playmill.storage.store import Store
from playmill.tables.columns import starts_of
from playmill.tables.hashing import draw

Published = Sequence[tuple[MergeSettings, Sequence[SourceRecording]]]
"""The settings and the recordings of each version, the current one first."""


class _SplitMemory(Record):
    splits_by_content: dict[str, list[int]] = {}
    content_by_path: dict[str, str] = {}


def inherit_splits(store: Store, settings: SplitSettings, published: Callable[[], Published]) -> None:
    """Imports a format 1 store's splits into its ledger on disk, unless the ledger already has this seed's splits.

    `published` lists the store's versions, and is called only if needed. No old file is changed.
    """
    if {file.name for file in store.splits.glob("*.json")} == {LEDGER}:
        return
    ledger = Ledger.load(store)
    if settings.seed not in ledger.deals and _inherit(store, ledger, settings, published()):
        with store.staging() as staged:
            ledger.write_changes(staged / "splits")
            commit_ledger(store, staged / "splits")


def _inherit(store: Store, ledger: Ledger, settings: SplitSettings, versions: Published) -> bool:
    """Adds the splits from format 1's files and the current version to `ledger` in memory. False if there are none."""
    candidates = [settings, *(merging.split for merging, _ in versions if merging.split.seed == settings.seed)]
    dealt_with = next((each for each in candidates if _memory_file(store, each).exists()), None)
    memory = read_json(_memory_file(store, dealt_with), _SplitMemory) if dealt_with else _SplitMemory()
    latest = {each.content: each for each in versions[0][1]} if versions and not len(ledger.ids) else {}
    counts = {content: 1 + max(chain([0], *each.episodes.values())) for content, each in latest.items()}
    remembered = {content: len(splits) for content, splits in memory.splits_by_content.items()}
    counts = remembered | {content: count for content, count in counts.items() if content not in remembered}
    if not counts:
        return False

    sessions = _sessions_by_content(store, [source.session for _, sources in versions for source in sources])
    parts = [_episodes_of(store, content, count, sessions.get(content)) for content, count in counts.items()]
    found = np.split(ledger.enrol(EpisodeSteps.joined(parts)), starts_of([len(each.ids) for each in parts])[1:-1])
    entries = dict(zip(counts, found, strict=True))
    ledger.by_content |= {
        content: each.tolist() for content, each in entries.items() if content not in ledger.by_content
    }
    at_paths = {
        path: entries[content].tolist() for path, content in memory.content_by_path.items() if content in entries
    }
    ledger.by_path = at_paths | ledger.by_path

    if dealt_with:
        # Where copies had leaked into two splits, the current version's count, and of those the most held out.
        deal = ledger.deal(dealt_with.model_copy(update={"by": None}))
        for contents in (memory.splits_by_content.keys(), memory.splits_by_content.keys() & latest):
            placed = np.full(len(ledger.ids), UNPLACED)
            for content in contents:
                np.maximum.at(placed, entries[content][: counts[content]], memory.splits_by_content[content])
            deal.splits = np.where(placed >= 0, placed, deal.splits)
    for split in (TEST, DEV, TRAIN):  # Train last, so that a leak's end is announced.
        for content, source in latest.items():
            ledger.published[entries[content][source.episodes.get(SPLITS[split], [])]] = split
    if latest:
        ledger.in_latest = np.flatnonzero(ledger.published >= 0)
    return True


def _memory_file(store: Store, settings: SplitSettings) -> Path:
    return store.splits / f"{content_name(settings.dev, settings.test, settings.seed)}.json"


def _sessions_by_content(store: Store, preferred: list[str]) -> dict[str, Session]:
    sessions: dict[str, Session] = {}
    for name in dict.fromkeys([*preferred, *sorted(folder.name for folder in store.sessions.glob("*/"))]):
        with suppress(PlaymillError):  # The episodes of a damaged session are still known by their positions.
            if isinstance(session := find_session(store, name), Session):
                sessions.setdefault(session.content, session)
    return sessions


def _episodes_of(store: Store, content: str, count: int, session: Session | None) -> EpisodeSteps:
    """Returns the steps and ids of at least `count` episodes of the recording with the hash `content`.

    An episode that cannot be read from `session` gets no steps, and an id made from its position.
    """
    known = []
    if session:
        with suppress(FileNotFoundError, PlaymillError):
            rows = read_rows([session], [store.sessions / session.name])
            starts = np.searchsorted(rows[EPISODE], np.arange(session.episodes + 1))
            known.append(EpisodeSteps.of(rows[STEP_HASH], rows[HAS_TARGET], starts))
    others = np.arange(len(known[0].ids) if known else 0, count)
    ids = (draw(others, "position", content) >> np.uint64(1)).astype(np.int64)
    return EpisodeSteps.joined([*known, EpisodeSteps(np.zeros(0, np.uint64), np.zeros(len(ids), np.int64), ids)])
