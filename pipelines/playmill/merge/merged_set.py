"""The merged set: every sample of every valid recording, split and shuffled, as an index."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import xxhash

from playmill.config.settings import Settings
from playmill.merge.gathering import Gathered, gather
from playmill.merge.leaks import leaking_samples
from playmill.merge.selection import Selection
from playmill.merge.shuffle import write_shuffled
from playmill.merge.splits import SPLITS, UNPLACED, Episodes, SplitMemory, assign_splits
from playmill.merge.summary import MergeSummary, merge_rules, summarise
from playmill.model.errors import PlaymillError, SettingsError
from playmill.model.records import content_name
from playmill.model.schema import Schema
from playmill.quality.audit import audit, worst_first
from playmill.quality.balance import missing_classes
from playmill.quality.finding import Audited, Finding
from playmill.sessions.session import Session, read_profile
from playmill.storage.store import Store, put_in_place
from playmill.tables.columns import Array
from playmill.tables.npy import ColumnFiles, ColumnWriter

SESSION = "session"
SESSION_ID = "session_id"
_LAYOUT_REVISION = 1
_SUMMARY = "summary.json"


@dataclass(frozen=True)
class MergedSet:
    folder: Path
    summary: MergeSummary

    @property
    def samples(self) -> ColumnFiles:
        """Train, then dev, then test, each shuffled. An input's column holds slots in its source's session."""
        return ColumnFiles(self.folder / "samples")

    @property
    def sources(self) -> ColumnFiles:
        """Each recording's session: its name, and a number that is the same in every version."""
        return ColumnFiles(self.folder / "sources")

    def rows_of(self, split: str) -> range:
        start = sum(self.summary.samples[earlier] for earlier in SPLITS[: SPLITS.index(split)])
        return range(start, start + self.summary.samples[split])


def find_merged(store: Store, selection: Selection, settings: Settings) -> MergedSet | None:
    folder = _folder(store, selection, settings, SplitMemory.load(store, settings.split))
    if not folder.exists():
        return None
    return MergedSet(folder, MergeSummary.model_validate_json((folder / _SUMMARY).read_bytes()))


def merge(store: Store, selection: Selection, schema: Schema, settings: Settings) -> MergedSet:
    _require_timeline(schema, settings)
    paths = [verdict.path for verdict, _ in selection.valid()]
    sessions = [session for _, session in selection.valid()]
    with store.staging() as scratch, store.staging() as staged:
        gathered = gather(store, sessions, settings, scratch)
        if not any(samples.any() for samples in gathered.episode_samples):
            raise PlaymillError(f"drop={list(settings.drop)} takes out every sample, so nothing was published.")
        episodes = list(map(Episodes, paths, [each.content for each in sessions], gathered.episode_samples))
        splits, memory = assign_splits(episodes, SplitMemory.load(store, settings.split), settings.split)
        summary = _shuffle_and_audit(
            staged, gathered, paths, splits, settings, partial(summarise, gathered, selection, splits, settings)
        )
        memory.save(store, settings.split)
        if store.merged.exists():  # Quick to make again, so only the latest is kept.
            store.discard(store.merged)
        destination = _folder(store, selection, settings, memory)
        put_in_place(staged, destination)
    return MergedSet(destination, summary)


def merge_again(
    store: Store, summary: MergeSummary, sessions: list[Session], settings: Settings, folder: Path
) -> MergedSet:
    """The merged set behind a version, with the splits that it recorded, whatever is remembered now."""
    splits = [np.zeros(session.episodes, np.int8) for session in sessions]
    for source, placed in zip(summary.sources, splits, strict=True):
        for name, episodes in source.episodes.items():
            placed[episodes] = SPLITS.index(name)
    with store.staging() as scratch:
        gathered = gather(store, sessions, settings, scratch)
        paths = [source.path for source in summary.sources]
        return MergedSet(folder, _shuffle_and_audit(folder, gathered, paths, splits, settings, lambda _: summary))


def _shuffle_and_audit(
    folder: Path,
    gathered: Gathered,
    paths: list[str],
    episode_splits: list[Array],
    settings: Settings,
    summary_of: Callable[[Array], MergeSummary],
) -> MergeSummary:
    """The audits run beside the shuffle, which seldom holds the GIL."""
    sample_splits = _sample_splits(gathered, episode_splits, settings)
    merged = MergedSet(folder, summary_of(sample_splits))
    with ThreadPoolExecutor(1) as aside:
        auditing = aside.submit(_findings, gathered, paths, episode_splits, settings)
        write_shuffled(gathered.samples, sample_splits, merged.samples, settings.seed, settings.worker_count)
    names = [session.name for session in gathered.sessions]
    numbers = [xxhash.xxh3_64_intdigest(name.encode()) >> 1 for name in names]
    with ColumnWriter(merged.sources) as writer:
        writer.append({SESSION: np.array(names), SESSION_ID: np.array(numbers, np.int64)})
    found = [*auditing.result(), *missing_classes(merged.summary.classes)]
    reported = worst_first(each for each in found if each.kind not in settings.drop)
    summary = merged.summary.model_copy(update={"findings": reported})
    (folder / _SUMMARY).write_bytes(summary.model_dump_json().encode())
    return summary


def _findings(gathered: Gathered, paths: list[str], episode_splits: list[Array], settings: Settings) -> list[Finding]:
    audited = [
        Audited(path, read_profile(folder), session.timing(settings))
        for path, session, folder in zip(paths, gathered.sessions, gathered.folders, strict=True)
    ]
    timeline = gathered.sessions[0].sample_schema.timeline
    return audit(audited, timeline=timeline) + gathered.repeats.findings(audited, episode_splits)


def _sample_splits(gathered: Gathered, episode_splits: list[Array], settings: Settings) -> Array:
    """A sample that would leak is left with none."""
    splits = np.repeat(np.concatenate(episode_splits), np.concatenate(gathered.episode_samples))
    if gathered.sessions[0].sample_schema.window > 1:
        splits[leaking_samples(gathered.samples, splits, gathered.folders, settings.worker_count)] = UNPLACED
    return splits


def _folder(store: Store, selection: Selection, settings: Settings, memory: SplitMemory) -> Path:
    sources = [(each.path, each.day, session.name, session.timing(settings)) for each, session in selection.valid()]
    # A timing that these recordings cannot have must miss the cache, so that `merge` refuses it.
    return store.merged / content_name(_LAYOUT_REVISION, sources, merge_rules(settings), settings.action_timing, memory)


def _require_timeline(schema: Schema, settings: Settings) -> None:
    if not schema.timeline and (settings.stack > 1 or settings.action_timing == "previous"):
        setting = f"stack={settings.stack}" if settings.stack > 1 else "action_timing=previous"
        raise SettingsError(
            f"{setting} needs a timeline of single steps, and these recordings ({schema}) have none: "
            "remove the setting."
        )
