"""Counts what a merged set holds, and warns of what it lacks, for the manifest, the UI and the command line."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
import xxhash

from playmill.config.settings import Timing
from playmill.config.stages import MergeSettings
from playmill.edits.placed import PlacedEdit
from playmill.merge.copies import Copies, by_source
from playmill.merge.samples import LOST_ENDING, Gathered
from playmill.merge.splits import Assignment, shares
from playmill.model.errors import listed
from playmill.model.messages import Message
from playmill.model.names import (
    DEV,
    EPISODE,
    FIRST_ROW,
    FOLLOWS,
    LABEL,
    RECORDED_RETURN,
    RETURN,
    SOURCE,
    SPLIT,
    SPLITS,
    STEPS,
    TASK,
    TRAIN,
    UNCUT_STEPS,
)
from playmill.model.records import Record, content_name
from playmill.model.schema import ChannelOrder, Schema
from playmill.quality.audit import AUDIT_REVISION
from playmill.quality.finding import Finding
from playmill.sessions.selection import Selected
from playmill.tables.columns import Array, pieces, starts_of
from playmill.tables.npy import ColumnFiles

_MOST_TASKS_NAMED = 5


class Part(NamedTuple):
    """The rows of a recording that a version lists as one episode."""

    start: int
    stop: int
    split: str
    """The name of its split, or "" if it has no sample."""


@dataclass(slots=True)
class SourceRecording:
    """A recording as a manifest lists it. It is not a `Record`, which would be slow with 20,000 of them."""

    path: str
    day: str
    content: str
    format: str
    session: str
    action_timing: Timing
    channel_order: ChannelOrder
    """The order of the colours as the recorder gave them."""
    samples: int
    episodes: dict[str, list[int]]
    """The numbers of the recording's episodes in each split, by the split's name."""
    precedence: int = 0
    """The recording's rank for repeats. Of equal rows, the original is in the highest-ranked, or else the first."""
    parts: tuple[Part, ...] = ()
    """Every episode or part of one, if some episode lies in several splits. The rows between parts are the gaps."""
    copies: Copies = ()
    """Each episode that is not the first of its family, with that first one, as rows of the table of episodes."""
    action_lag: int = 0
    """How many steps late the edits file said that the actions were. The samples have them moved back by that."""


class MergeSummary(Record):
    name: str
    settings: MergeSettings
    sample_schema: Schema
    tasks: list[str]
    sources: list[SourceRecording]
    samples: dict[str, int]
    """The number of samples in each split."""
    classes: dict[str, dict[str, int]]
    """Samples of each class, by split. Empty where there are no labels."""
    dropped: dict[str, int]
    warnings: list[Message]
    moves: list[Message]
    """Warnings that compare the splits with those of the version before."""
    copycat: dict[str, float | None] = {}
    """The accuracy, in each split, of always repeating the last action."""
    repeats: list[Finding] = []
    """A finding for each recording that repeats rows of another, or of itself."""
    edits: list[PlacedEdit] = []
    members: dict[str, str | None] = {}
    """The input that each named array of the recordings became, or None for an array that was not read."""


def session_ids(names: Iterable[str]) -> Array:
    return np.array([xxhash.xxh3_64_intdigest(name.encode()) >> 1 for name in names], np.int64)


def summarise(gathered: Gathered, sample_splits: Array, assignment: Assignment) -> MergeSummary:
    """Returns a merged set's counts, warnings and list of recordings. `sample_splits` has each sample's split, or -1.

    `gathered.episodes` must have its column of splits by now.
    """
    selected, settings, episodes = gathered.selected, gathered.settings, gathered.episodes
    schema, sources = selected[0].session.sample_schema, _sources(gathered, by_source(assignment.copies, episodes))
    counts = {name: int(episodes[STEPS][episodes[SPLIT] == split].sum()) for split, name in enumerate(SPLITS)}
    tallies = [each.session.tallies[source.action_timing] for each, source in zip(selected, sources, strict=True)]
    warnings = [
        *assignment.warnings,
        *_empty_split_warnings(gathered, counts),
        *_task_warnings(gathered, counts),
        *(_drop_warnings(gathered) if schema.timeline else ()),
    ]
    if 0 < len(unrewarded := [each.path for each in selected if not each.session.has_reward]) < len(selected):
        text = (
            f"There are no rewards in {listed(unrewarded, 3)}, though other recordings have them. Those rewards are "
            "NaN in samples, and null in the tables and returns. Mask them in training, or exclude those recordings."
        )
        warnings.append(Message("rewards_unknown", text))
    has_last_action = LABEL in gathered.samples and schema.is_in_order
    named_by = [list(map(_as_named, sources)), settings, AUDIT_REVISION, *joined_schemas(selected)]
    return MergeSummary(
        name=content_name(*named_by, *gathered.edits.placed),
        edits=gathered.edits.placed,
        settings=settings,
        sample_schema=schema,
        tasks=gathered.tasks,
        members=_members(selected),
        sources=sources,
        samples=counts,
        classes=_class_counts(gathered.samples, sample_splits, schema) if LABEL in gathered.samples else {},
        dropped={
            "no_class": 0 if settings.keeps_rows_without_class else sum(each.without_class for each in tallies),
            "shared_frame": len(sample_splits) - sum(counts.values()),
            **gathered.dropped,
        },
        warnings=warnings,
        moves=assignment.moves,
        repeats=gathered.repeats.findings(episodes[SPLIT]),
        copycat=_copycat_scores(gathered.samples, sample_splits) if has_last_action else {},
    )


def joined_schemas(selected: Sequence[Selected]) -> list[Schema]:
    """Returns the dataset's schema if it was joined by name, or else nothing, as a further part of a content name.

    The recordings alone do not decide it, since a dataset keeps the order that it has had.
    """
    return [selected[0].session.sample_schema] if any(each.session.fit for each in selected) else []


def _as_named(source: SourceRecording) -> dict[str, object]:
    """Returns the fields that name a version. Some are left out while they are unused, to rename none."""
    named = {each.name: getattr(source, each.name) for each in fields(source)}
    return {name: value for name, value in named.items() if value or name not in ("parts", "copies", "action_lag")}


def _parts(gathered: Gathered) -> dict[int, tuple[Part, ...]]:
    """Returns the parts of each recording that has a gap, by the recording's number."""
    episodes, first_episodes = gathered.episodes, gathered.first_episodes
    offsets = starts_of([each.session.rows for each in gathered.selected])
    starts, stops = episodes[FIRST_ROW].copy(), np.append(episodes[FIRST_ROW][1:], offsets[-1])
    after_gaps = np.searchsorted(starts, gathered.gaps[:, 0])
    starts[after_gaps] = gathered.gaps[:, 1]
    names = np.array([*SPLITS, ""])[episodes[SPLIT]]
    return {
        source: tuple(
            Part(int(starts[row] - offsets[source]), int(stops[row] - offsets[source]), str(names[row]))
            for row in range(*first_episodes[source : source + 2])
        )
        for source in set(episodes[SOURCE][after_gaps].tolist())
    }


def _sources(gathered: Gathered, copies: dict[int, Copies]) -> list[SourceRecording]:
    selected, episodes, precedence = gathered.selected, gathered.episodes, gathered.repeats.precedence
    numbers: list[dict[str, list[int]]] = [{} for _ in selected]
    for split, name in enumerate(SPLITS):
        inside = episodes[SPLIT] == split
        for source, number in zip(episodes[SOURCE][inside].tolist(), episodes[EPISODE][inside].tolist(), strict=True):
            if (own := numbers[source].setdefault(name, []))[-1:] != [number]:
                own.append(number)
    parts = _parts(gathered)
    samples = np.bincount(episodes[SOURCE], episodes[STEPS]).astype(np.int64).tolist()
    return [
        SourceRecording(
            path=path,
            day=day,
            content=session.content,
            format=session.format,
            session=session.name,
            action_timing=session.timing(gathered.settings.action_timing),
            channel_order=session.conventions.channel_order,
            samples=samples[source],
            episodes=numbers[source],
            precedence=precedence[source],
            parts=parts.get(source, ()),
            copies=copies.get(source, ()),
            action_lag=session.action_lag,
        )
        for source, (path, day, session) in enumerate(selected)
    ]


def _members(selected: Sequence[Selected]) -> dict[str, str | None]:
    """Maps the name of each array in the recordings to the input that it became, or to None if it was not read."""
    sessions = (each.session for each in selected)
    readings = {(each.conventions.observations, each.conventions.unread): each for each in sessions}
    read = {member: name for session in readings.values() for member, name in session.members.items()}
    return read | {member: None for _, unread in readings for member in unread if member not in read}


def _task_warnings(gathered: Gathered, counts: dict[str, int]) -> Iterator[Message]:
    episodes, tasks, settings = gathered.episodes, gathered.tasks, gathered.settings
    present = set(episodes[TASK][episodes[STEPS] > 0].tolist())
    for split, name in list(enumerate(SPLITS))[DEV:]:
        held = set(episodes[TASK][(episodes[STEPS] > 0) & (episodes[SPLIT] == split)].tolist())
        if (lacking := sorted(present - held)) and counts[name] and shares(settings.split)[split]:
            named = listed((json.dumps(tasks[task], ensure_ascii=False) for task in lacking), _MOST_TASKS_NAMED)
            remedy = "Record more of it" if settings.split.by else "Set split.by=task"
            yield Message(
                "task_too_small" if settings.split.by else "task_missing_from_split",
                f"The {name} split has no episode of the task {named}. "
                f"{remedy}: a task with three episodes or more then gets its share of each split. "
                "A recording that names no task takes its folder's name as its task. If the folder is only another "
                "sitting, ignore this warning, or name the folder by its date, such as 2026-12-21.",
            )


def _drop_warnings(gathered: Gathered) -> Iterator[Message]:
    episodes = gathered.episodes
    remains = episodes[STEPS] > 0
    cause = "drop" if not gathered.edits.has_cuts else "drop or a cut" if gathered.settings.drop else "A cut"
    if gathered.dropped.get("action_lag"):
        cause = "action_lag, drop or a cut" if gathered.edits.has_cuts or gathered.settings.drop else "action_lag"
    if (cut := remains & episodes[LOST_ENDING]).any():
        count, example = gathered.describe(cut)
        yield Message(
            "episode_ending_left_out",
            f"{cause} took out the ending of {count}, such as {example}. "
            "What is left counts as truncated, not terminated.",
        )
    # An unknown return is NaN, which would count as unequal to itself.
    if RETURN in episodes and (changed := remains & (abs(episodes[RETURN] - episodes[RECORDED_RETURN]) > 0)).any():
        count, example = gathered.describe(changed)
        recorded, now = episodes[RECORDED_RETURN][changed][0], episodes[RETURN][changed][0]
        yield Message(
            "episode_return_changed",
            f"Dropped rows changed the return of {count}, such as {example}, from {recorded:g} to {now:g}. "
            "episodes.parquet has both, as recorded_return and return.",
        )


def _empty_split_warnings(gathered: Gathered, counts: dict[str, int]) -> list[Message]:
    episodes = gathered.episodes

    def cause(split: str) -> str:
        if SPLITS.index(split) in episodes[SPLIT]:
            return "Each of its samples shares a frame with another split, and was dropped"
        if ((episodes[STEPS] == 0) & (episodes[UNCUT_STEPS] > 0)).any():
            return "No episode moves to take the place of one that is cut"
        if all(min(each.pins) >= 0 for each in gathered.selected):
            return "Every episode is pinned, by its folder or by its own file"
        return "An episode and its copies go to one split, and there are too few different episodes to fill each split"

    can_divide = not gathered.settings.split.block_seconds and any(
        each.session.has_time and each.session.sample_schema.timeline and min(each.pins) < 0
        for each in gathered.selected
    )
    or_divide = " You can also divide long episodes into blocks, with a setting such as split.block_seconds = 12."

    return [
        Message(
            "empty_split",
            f"The {name} split is empty. {cause(name)}. Record more, or put a recording in a folder named {name}."
            + or_divide * (can_divide and not (episodes[SPLIT] > TRAIN).any()),
        )
        for name, share in zip(SPLITS, shares(gathered.settings.split), strict=True)
        if share and not counts[name]
    ]


def _class_counts(samples: ColumnFiles, splits: Array, schema: Schema) -> dict[str, dict[str, int]]:
    """Counts the samples of each class in each split. Every split lists every class of the dataset."""
    counts = {name: Counter[int]() for name in SPLITS}
    for piece in pieces(len(splits)):
        labels = samples[LABEL][piece]
        for split, name in enumerate(SPLITS):
            found, times = np.unique(labels[splits[piece] == split], return_counts=True)
            counts[name].update(dict(zip(found.tolist(), times.tolist(), strict=True)))
    classes = sorted(set().union(*counts.values()))
    return {name: {schema.class_name(label): found[label] for label in classes} for name, found in counts.items()}


def _copycat_scores(samples: ColumnFiles, splits: Array) -> dict[str, float | None]:
    """Returns the accuracy, in each split, of predicting that each step repeats the label of the step before it."""
    steps, right = np.zeros((2, len(SPLITS)), np.int64)
    for piece in pieces(len(splits)):
        rows = slice(piece.start, piece.stop + 1)
        labels, follows = samples[LABEL][rows], samples[FOLLOWS][rows][1:]
        repeats = follows & (labels[1:] == labels[:-1])
        for split in range(len(SPLITS)):
            both_inside = (splits[rows][1:] == split) & (splits[rows][:-1] == split)
            steps[split] += np.count_nonzero(follows & both_inside)
            right[split] += np.count_nonzero(repeats & both_inside)
    return {name: float(right[split] / steps[split]) if steps[split] else None for split, name in enumerate(SPLITS)}
