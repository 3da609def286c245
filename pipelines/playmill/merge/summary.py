"""What a merged set holds, in numbers: for the manifest, the UI and the command line."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import xxhash

from playmill.config.settings import Timing
from playmill.config.stages import MergeSettings
from playmill.edits.placed import Edits, PlacedEdit
from playmill.merge.samples import LOST_ENDING, Gathered
from playmill.merge.split_warnings import name_episode
from playmill.merge.splits import Assignment, shares
from playmill.model.errors import counted
from playmill.model.names import (
    DEV,
    EPISODE,
    EPISODE_ROW,
    INDEX,
    LABEL,
    RECORDED_RETURN,
    RETURN,
    SOURCE,
    SPLIT,
    SPLITS,
    STEPS,
    TASK,
    UNCUT_STEPS,
)
from playmill.model.records import Record, content_name
from playmill.model.schema import ChannelOrder, Schema
from playmill.quality.audit import AUDIT_REVISION
from playmill.quality.balance import steps_and_repeats
from playmill.quality.finding import Finding
from playmill.sessions.selection import Selected
from playmill.tables.columns import Array, Columns, pieces
from playmill.tables.npy import ColumnFiles

_MOST_TASKS_NAMED = 5


@dataclass(slots=True)
class SourceRecording:
    """Not a `Record`, whose overhead would count with 20,000 of them."""

    path: str
    day: str
    content: str
    format: str
    session: str
    action_timing: Timing
    channel_order: ChannelOrder
    """As the recorder gave the frames."""
    samples: int
    episodes: dict[str, list[int]]
    """By split."""
    precedence: int = 0
    """Of rows that repeat, the original is in the recording with the highest, or else in the first."""


class MergeSummary(Record):
    name: str
    settings: MergeSettings
    sample_schema: Schema
    tasks: list[str]
    sources: list[SourceRecording]
    samples: dict[str, int]
    """By split."""
    classes: dict[str, dict[str, int]]
    """Samples of each class, by split. Empty where there are no labels."""
    dropped: dict[str, int]
    warnings: list[str]
    moves: list[str]
    """Warnings that compare the splits with those of the version before."""
    copycat: dict[str, float | None] = {}
    """By split, the accuracy of repeating the last action."""
    repeats: list[Finding] = []
    """A finding for each recording that repeats rows of another, or of itself."""
    edits: list[PlacedEdit] = []
    members: dict[str, str | None] = {}
    """As in the manifest."""


def session_ids(names: Iterable[str]) -> Array:
    return np.array([xxhash.xxh3_64_intdigest(name.encode()) >> 1 for name in names], np.int64)


def summarise(
    selected: Sequence[Selected],
    gathered: Gathered,
    sample_splits: Array,
    settings: MergeSettings,
    edits: Edits,
    assignment: Assignment,
) -> MergeSummary:
    """Without the findings. `gathered.episodes` has its splits by now."""
    episodes, schema = gathered.episodes, selected[0].session.sample_schema
    sources = _sources(selected, episodes, gathered.repeats.precedence, settings)
    counts = {name: int(episodes[STEPS][episodes[SPLIT] == split].sum()) for split, name in enumerate(SPLITS)}
    tallies = [each.session.tallies[source.action_timing] for each, source in zip(selected, sources, strict=True)]
    warnings = [
        *assignment.warnings,
        *_empty_split_warnings(counts, selected, sources, episodes, settings),
        *_task_warnings(episodes, gathered.tasks, counts, settings),
        *(_drop_warnings(selected, episodes, settings, edits) if schema.timeline else ()),
    ]
    if len({each.session.has_reward for each in selected}) > 1:
        warnings.append("Only some recordings have rewards, so the dataset has none. Exclude the others to keep them.")
    return MergeSummary(
        name=content_name(sources, settings, AUDIT_REVISION, *edits.placed),
        edits=edits.placed,
        settings=settings,
        sample_schema=schema,
        tasks=gathered.tasks,
        members=_members(selected, schema),
        sources=sources,
        samples=counts,
        classes=class_counts(gathered.samples, sample_splits, schema) if LABEL in gathered.samples else {},
        dropped={
            "no_class": 0 if settings.keeps_rows_without_class else sum(each.without_class for each in tallies),
            "shared_frame": len(sample_splits) - sum(counts.values()),
            **gathered.dropped,
        },
        warnings=warnings,
        moves=assignment.moves,
        copycat=copycat_scores(gathered.samples, sample_splits) if LABEL in gathered.samples else {},
    )


def _sources(
    selected: Sequence[Selected], episodes: Columns, precedence: Sequence[int], settings: MergeSettings
) -> list[SourceRecording]:
    numbers: list[dict[str, list[int]]] = [{} for _ in selected]
    for split, name in enumerate(SPLITS):
        inside = episodes[SPLIT] == split
        for source, number in zip(episodes[SOURCE][inside].tolist(), episodes[EPISODE][inside].tolist(), strict=True):
            numbers[source].setdefault(name, []).append(number)
    samples = np.bincount(episodes[SOURCE], episodes[STEPS]).astype(np.int64).tolist()
    return [
        SourceRecording(
            path=path,
            day=day,
            content=session.content,
            format=session.format,
            session=session.name,
            action_timing=session.timing(settings.action_timing),
            channel_order=session.conventions.channel_order,
            samples=count,
            episodes=by_split,
            precedence=rank,
        )
        for (path, day, session), count, by_split, rank in zip(selected, samples, numbers, precedence, strict=True)
    ]


def _members(selected: Sequence[Selected], schema: Schema) -> dict[str, str | None]:
    """Recordings with one observation may each have their own name for it."""
    readings = dict.fromkeys(
        (each.session.conventions.observations, each.session.conventions.unread) for each in selected
    )
    became = [each.name for each in schema.sensors or schema.inputs]
    read = {member: name for members, _ in readings for member, name in zip(members, became, strict=False)}
    return read | {member: None for _, unread in readings for member in unread if member not in read}


def _task_warnings(
    episodes: Columns, tasks: list[str], counts: dict[str, int], settings: MergeSettings
) -> Iterator[str]:
    present = set(episodes[TASK][episodes[STEPS] > 0].tolist())
    for split, name in list(enumerate(SPLITS))[DEV:]:
        held = set(episodes[TASK][(episodes[STEPS] > 0) & (episodes[SPLIT] == split)].tolist())
        if (lacking := sorted(present - held)) and counts[name] and shares(settings.split)[split]:
            named = ", ".join(json.dumps(tasks[task], ensure_ascii=False) for task in lacking[:_MOST_TASKS_NAMED])
            more = f" and {len(lacking) - _MOST_TASKS_NAMED:,} more" * (len(lacking) > _MOST_TASKS_NAMED)
            remedy = "Record more of it" if settings.split.by else "Set split.by=task"
            yield (
                f"The {name} split has no episode of the task {named}{more}. "
                f"{remedy}: a task with three episodes or more then gets its share of each split."
            )


def _drop_warnings(
    selected: Sequence[Selected], episodes: Columns, settings: MergeSettings, edits: Edits
) -> Iterator[str]:
    remains = episodes[STEPS] > 0
    cause = "drop" if not edits.has_cuts else "drop or a cut" if settings.drop else "A cut"
    if (cut := remains & episodes[LOST_ENDING]).any():
        yield (
            f"{cause} took out the ending of {counted(int(cut.sum()), 'episode')}, such as "
            f"{name_episode(selected, episodes, int(cut.argmax()))}. What is left counts as truncated, not terminated."
        )
    if RETURN in episodes and (changed := remains & (episodes[RETURN] != episodes[RECORDED_RETURN])).any():
        row = int(changed.argmax())
        yield (
            f"Dropped rows changed the return of {counted(int(changed.sum()), 'episode')}, such as "
            f"{name_episode(selected, episodes, row)}, from {episodes[RECORDED_RETURN][row]:g} to "
            f"{episodes[RETURN][row]:g}. episodes.parquet has both, as recorded_return and return."
        )


def _empty_split_warnings(
    counts: dict[str, int],
    selected: Sequence[Selected],
    sources: list[SourceRecording],
    episodes: Columns,
    settings: MergeSettings,
) -> list[str]:
    def cause(split: str) -> str:
        if any(split in source.episodes for source in sources):
            return "Each of its samples shares a frame with another split, and was dropped"
        if ((episodes[STEPS] == 0) & (episodes[UNCUT_STEPS] > 0)).any():
            return "No episode moves to take the place of one that is cut"
        if all(min(each.pins) >= 0 for each in selected):
            return "Every episode is pinned, by its folder or by its own file"
        return "Splits take whole episodes, from three up, and keep copies together"

    return [
        f"The {name} split is empty. {cause(name)}: record more, or put a recording in a folder named {name}."
        for name, share in zip(SPLITS, shares(settings.split), strict=True)
        if share and not counts[name]
    ]


def class_counts(samples: ColumnFiles, splits: Array, schema: Schema) -> dict[str, dict[str, int]]:
    """Every split lists every class of the dataset."""
    counts = {name: Counter[int]() for name in SPLITS}
    for piece in pieces(len(splits)):
        labels = samples[LABEL][piece]
        for split, name in enumerate(SPLITS):
            found, times = np.unique(labels[splits[piece] == split], return_counts=True)
            counts[name].update(dict(zip(found.tolist(), times.tolist(), strict=True)))
    classes = sorted(set().union(*counts.values()))
    return {name: {schema.class_name(label): found[label] for label in classes} for name, found in counts.items()}


def copycat_scores(samples: ColumnFiles, splits: Array) -> dict[str, float | None]:
    """By split, the accuracy of repeating the last action."""
    steps, right = np.zeros((2, len(SPLITS)), np.int64)
    for piece in pieces(len(splits)):
        rows = slice(piece.start, piece.stop + 1)
        follows, repeats = steps_and_repeats(*(samples[name][rows] for name in (LABEL, EPISODE_ROW, INDEX)))
        for split in range(len(SPLITS)):
            both_inside = (splits[rows][1:] == split) & (splits[rows][:-1] == split)
            steps[split] += np.count_nonzero(follows & both_inside)
            right[split] += np.count_nonzero(repeats & both_inside)
    return {name: float(right[split] / steps[split]) if steps[split] else None for split, name in enumerate(SPLITS)}
