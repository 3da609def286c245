"""Starts the ledger from what a store held before it had one: format 1's splits by position, and the manifests."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playmill.config.settings import SplitSettings
from playmill.merge.episodes import EpisodeSteps
from playmill.merge.ledger import Ledger
from playmill.merge.summary import SourceRecording
from playmill.model.errors import PlaymillError
from playmill.model.names import DEV, EPISODE, EPISODE_ROW, SPLITS, TEST, TRAIN, UNPLACED
from playmill.model.records import Record, content_name
from playmill.sessions.format_1 import upgrade_session
from playmill.sessions.session import Session, find_session, read_rows
from playmill.storage.files import read_json
from playmill.storage.store import Store
from playmill.tables.columns import starts_of
from playmill.tables.hashing import draw


class Published(NamedTuple):
    """What one version's manifest says of its splits."""

    settings: SplitSettings
    sources: Sequence[SourceRecording]


class _SplitMemory(Record):
    splits_by_content: dict[str, list[int]] = {}
    content_by_path: dict[str, str] = {}


def inherit_splits(store: Store, ledger: Ledger, settings: SplitSettings, versions: Sequence[Published]) -> None:
    """For a seed that the ledger has not met. `versions` has the current one first. No old file is changed."""
    candidates = [settings, *(each.settings for each in versions if each.settings.seed == settings.seed)]
    dealt_with = next((each for each in candidates if _memory_file(store, each).exists()), None)
    memory = read_json(_memory_file(store, dealt_with), _SplitMemory) if dealt_with else _SplitMemory()
    latest = {each.content: each for each in versions[0].sources} if versions and not len(ledger.ids) else {}
    counts = {content: 1 + max(chain([0], *each.episodes.values())) for content, each in latest.items()}
    remembered = {content: len(splits) for content, splits in memory.splits_by_content.items()}
    counts = remembered | {content: count for content, count in counts.items() if content not in remembered}
    if not counts:
        return

    sessions = _sessions_by_content(store, [source.session for each in versions for source in each.sources])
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


def _memory_file(store: Store, settings: SplitSettings) -> Path:
    return store.splits / f"{content_name(settings.dev, settings.test, settings.seed)}.json"


def _sessions_by_content(store: Store, preferred: list[str]) -> dict[str, Session]:
    sessions: dict[str, Session] = {}
    for name in dict.fromkeys([*preferred, *sorted(folder.name for folder in store.sessions.glob("*/"))]):
        with suppress(PlaymillError):  # A damaged one only costs knowing its episodes by their steps.
            if isinstance(session := find_session(store, name), Session):
                first = sessions.setdefault(session.content, session)
                # A newer reading of the same episodes spares upgrading the old one.
                if session.layout > first.layout and (session.rows, session.episodes) == (first.rows, first.episodes):
                    sessions[session.content] = session
    return sessions


def _episodes_of(store: Store, content: str, count: int, session: Session | None) -> EpisodeSteps:
    """At least `count`. Those that no session shows are known by their position alone."""
    known = []
    if session:
        with suppress(FileNotFoundError, PlaymillError):
            session = upgrade_session(store, session, lambda _: None)
            rows = read_rows([session], [store.sessions / session.name])
            known.append(EpisodeSteps.of(rows | {EPISODE_ROW: rows[EPISODE]}))
    others = np.arange(len(known[0].ids) if known else 0, count)
    ids = (draw(others, "position", content) >> np.uint64(1)).astype(np.int64)
    return EpisodeSteps.joined([*known, EpisodeSteps(np.zeros(0, np.uint64), np.zeros(len(ids), np.int64), ids)])
