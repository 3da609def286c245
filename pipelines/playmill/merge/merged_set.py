"""The merged set: every sample of every valid recording, split and shuffled, as an index."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from playmill.columns import Array, Columns, read_columns, take, write_columns
from playmill.errors import PlaymillError, SettingsError
from playmill.formats.reader import EPISODE
from playmill.merge.draws import draw
from playmill.merge.gathering import gather
from playmill.merge.leaks import leaking_samples
from playmill.merge.samples import SAMPLE_ID, SOURCE, SPLIT
from playmill.merge.selection import Selection
from playmill.merge.splits import SPLITS, Episodes, SplitMemory, assign_splits
from playmill.merge.summary import MergeSummary, merge_rules, reported, summarise
from playmill.quality.audit import audit
from playmill.quality.audited import Audited
from playmill.quality.finding import Finding
from playmill.quality.repeats import Repeats
from playmill.records import content_name
from playmill.schema import Schema
from playmill.sessions.session import Session, read_profile
from playmill.settings import Settings
from playmill.store import Store, publish

_SUMMARY = "summary.json"
_INDEX = "index.parquet"


@dataclass(frozen=True)
class MergedSet:
    folder: Path
    summary: MergeSummary

    @cached_property
    def samples(self) -> Columns:
        """Train, then dev, then test, each shuffled. An input's column holds slots in its source's session."""
        return read_columns(self.folder / _INDEX)

    def split(self, name: str) -> Columns:
        start = sum(self.summary.samples[earlier] for earlier in SPLITS[: SPLITS.index(name)])
        return take(self.samples, slice(start, start + self.summary.samples[name]))


def find_merged(store: Store, selection: Selection, settings: Settings) -> MergedSet | None:
    folder = _folder(store, selection, settings, SplitMemory.load(store, settings.split))
    if not folder.exists():
        return None
    return MergedSet(folder, MergeSummary.model_validate_json((folder / _SUMMARY).read_bytes()))


def merge(store: Store, selection: Selection, schema: Schema, settings: Settings) -> MergedSet:
    _require_timeline(schema, settings)
    valid = selection.valid()
    folders = [store.sessions / session.name for _, session in valid]
    sessions = [session for _, session in valid]
    parts, repeats, dropped = gather(sessions, folders, settings)
    episodes = [
        Episodes(verdict.path, session.content, np.bincount(part[EPISODE], minlength=session.episodes))
        for (verdict, session), part in zip(valid, parts, strict=True)
    ]
    if not any(each.samples.any() for each in episodes):
        raise PlaymillError(f"drop={list(settings.drop)} takes out every sample, so nothing was published.")
    splits, memory = assign_splits(episodes, SplitMemory.load(store, settings.split), settings.split)

    samples = _in_order(parts, splits, folders, schema, settings)
    findings = _findings([verdict.path for verdict, _ in valid], sessions, folders, repeats, splits, settings)
    summary = summarise(samples, selection, splits, settings, dropped, findings)

    memory.save(store, settings.split)
    shutil.rmtree(store.merged, ignore_errors=True)  # Quick to make again, so only the latest is kept.
    destination = _folder(store, selection, settings, memory)
    with store.staging() as staged:
        write_columns(staged / _INDEX, samples)
        (staged / _SUMMARY).write_bytes(summary.model_dump_json().encode())
        publish(staged, destination)
    return MergedSet(destination, summary)


def merge_again(
    store: Store, summary: MergeSummary, sessions: list[Session], settings: Settings, folder: Path
) -> MergedSet:
    """The merged set behind a version, with the splits that it recorded, whatever is remembered now."""
    folders = [store.sessions / session.name for session in sessions]
    (parts, repeats, _), splits = gather(sessions, folders, settings), []
    for source, session in zip(summary.sources, sessions, strict=True):
        splits.append(np.zeros(session.episodes, np.int8))
        for name, episodes in source.episodes.items():
            splits[-1][episodes] = SPLITS.index(name)
    write_columns(folder / _INDEX, _in_order(parts, splits, folders, summary.sample_schema, settings))
    found = _findings([source.path for source in summary.sources], sessions, folders, repeats, splits, settings)
    return MergedSet(folder, summary.model_copy(update={"findings": reported(found, summary.classes, settings)}))


def _findings(
    paths: list[str],
    sessions: list[Session],
    folders: list[Path],
    repeats: Repeats,
    splits: list[Array],
    settings: Settings,
) -> list[Finding]:
    audited = [
        Audited(path, read_profile(folder), session.timing(settings))
        for path, session, folder in zip(paths, sessions, folders, strict=True)
    ]
    return audit(audited, timeline=sessions[0].sample_schema.timeline) + repeats.findings(audited, splits)


def _in_order(
    parts: list[Columns], splits: list[Array], folders: list[Path], schema: Schema, settings: Settings
) -> Columns:
    samples = _joined(parts, splits)
    _require_distinct_ids(samples[SAMPLE_ID])
    kept = np.flatnonzero(~leaking_samples(samples, folders)) if schema.window > 1 else slice(None)
    return _shuffled(take(samples, kept), settings.seed)


def _folder(store: Store, selection: Selection, settings: Settings, memory: SplitMemory) -> Path:
    sources = [(each.path, each.day, session.name, session.timing(settings)) for each, session in selection.valid()]
    # A timing that these recordings cannot have must miss the cache, so that `merge` refuses it.
    return store.merged / content_name(sources, merge_rules(settings), settings.action_timing, memory)


def _require_timeline(schema: Schema, settings: Settings) -> None:
    if not schema.timeline and (settings.stack > 1 or settings.action_timing == "previous"):
        setting = f"stack={settings.stack}" if settings.stack > 1 else "action_timing=previous"
        raise SettingsError(
            f"{setting} needs a timeline of single steps, and these recordings ({schema}) have none: "
            "remove the setting."
        )


def _joined(parts: list[Columns], episode_splits: list[Array]) -> Columns:
    for source, (part, splits) in enumerate(zip(parts, episode_splits, strict=True)):
        part[SOURCE] = np.full(len(part[EPISODE]), source, np.int32)
        part[SPLIT] = splits[part[EPISODE]]
    return {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}


def _require_distinct_ids(ids: Array) -> None:
    ordered = np.sort(ids)
    if (clashes := ordered[1:][ordered[1:] == ordered[:-1]]).size:
        raise PlaymillError(
            f"Two samples have the id {clashes[0]}, by a rare chance: save the newest recording again, "
            "compressed if it was not, to give its samples new ids."
        )


def _shuffled(samples: Columns, seed: int) -> Columns:
    return take(samples, np.lexsort((draw(samples[SAMPLE_ID], "order", seed), samples[SPLIT])))
