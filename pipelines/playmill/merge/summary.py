"""What a merged set holds, in numbers: for the manifest, the UI and the command line."""

from collections import Counter

import numpy as np

from playmill.config.settings import Settings, Timing
from playmill.formats.reader import EPISODE
from playmill.merge.gathering import Gathered
from playmill.merge.samples import INDEX, SOURCE
from playmill.merge.selection import Selection
from playmill.merge.splits import SPLITS, shares
from playmill.model.records import Record, content_name
from playmill.model.schema import LABEL, ChannelOrder, Schema
from playmill.quality.balance import steps_and_repeats
from playmill.quality.finding import Finding
from playmill.tables.columns import Array, pieces
from playmill.tables.npy import ColumnFiles

_REVISION = 4


class SourceRecording(Record):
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


class MergeSummary(Record):
    name: str
    sample_schema: Schema
    sources: list[SourceRecording]
    samples: dict[str, int]
    """By split."""
    classes: dict[str, dict[str, int]]
    """Samples of each class, by split. Empty where there are no labels."""
    dropped: dict[str, int]
    warnings: list[str]
    copycat: dict[str, float | None] = {}
    """By split, the accuracy of repeating the last action."""
    findings: list[Finding] = []
    """Worst first, without those that `drop` has dealt with."""


def merge_rules(settings: Settings) -> list[object]:
    """All that decides a merged set, beside its recordings and their splits."""
    return [_REVISION, settings.stack, settings.seed, settings.split, settings.keeps_rows_without_class, settings.drop]


def summarise(
    gathered: Gathered,
    selection: Selection,
    episode_splits: list[Array],
    settings: Settings,
    sample_splits: Array,
) -> MergeSummary:
    """Without the findings."""
    valid, dropped = selection.valid(), gathered.dropped
    schema = valid[0][1].sample_schema
    counted = count_samples(gathered.samples, sample_splits, len(valid))
    sources = [
        SourceRecording(
            path=verdict.path,
            day=verdict.day,
            content=session.content,
            format=session.format,
            session=session.name,
            action_timing=session.timing(settings),
            channel_order=session.conventions.channel_order,
            samples=int(count),
            episodes={
                name: np.flatnonzero(placed == split).tolist() for split, name in enumerate(SPLITS) if split in placed
            },
        )
        for (verdict, session), placed, count in zip(valid, episode_splits, counted.sum(axis=1), strict=True)
    ]
    counts = dict(zip(SPLITS, counted.sum(axis=0).tolist(), strict=True))
    without_class = sum(session.tallies[session.timing(settings)].without_class for _, session in valid)
    warnings = _empty_split_warnings(counts, sources, settings)
    if len({session.has_reward for _, session in valid}) > 1:
        warnings.append("Only some recordings have rewards, so the dataset has none. Exclude the others to keep them.")
    return MergeSummary(
        name=content_name(sources, merge_rules(settings)),
        sample_schema=schema,
        sources=sources,
        samples=counts,
        classes=class_counts(gathered.samples, sample_splits, schema) if LABEL in gathered.samples else {},
        dropped={
            "no_class": 0 if settings.keeps_rows_without_class else without_class,
            "shared_frame": sum(verdict.samples for verdict, _ in valid) - sum(counts.values()) - sum(dropped.values()),
            **dropped,
        },
        warnings=warnings,
        copycat=copycat_scores(gathered.samples, sample_splits) if LABEL in gathered.samples else {},
    )


def _empty_split_warnings(counts: dict[str, int], sources: list[SourceRecording], settings: Settings) -> list[str]:
    def cause(split: str) -> str:
        if any(split in source.episodes for source in sources):
            return "Each of its samples shares a frame with another split, and was dropped"
        return "Splits take whole episodes, from three up"

    return [
        f"The {name} split is empty. {cause(name)}: record more, or put a recording in a folder named {name}."
        for name, share in zip(SPLITS, shares(settings.split), strict=True)
        if share and not counts[name]
    ]


def count_samples(samples: ColumnFiles, splits: Array, sources: int) -> Array:
    """By source and split."""
    counts = np.zeros(sources * len(SPLITS), np.int64)
    for piece in pieces(len(splits)):
        cells = samples[SOURCE][piece] * len(SPLITS) + splits[piece]
        counts += np.bincount(cells[splits[piece] >= 0], minlength=len(counts))
    return counts.reshape(sources, len(SPLITS))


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
        follows, repeats = steps_and_repeats(*(samples[name][rows] for name in (LABEL, SOURCE, EPISODE, INDEX)))
        for split in range(len(SPLITS)):
            both_inside = (splits[rows][1:] == split) & (splits[rows][:-1] == split)
            steps[split] += np.count_nonzero(follows & both_inside)
            right[split] += np.count_nonzero(repeats & both_inside)
    return {name: float(right[split] / steps[split]) if steps[split] else None for split, name in enumerate(SPLITS)}
