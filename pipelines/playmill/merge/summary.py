"""What a merged set holds, in numbers: for the manifest, the UI and the command line."""

import numpy as np

from playmill.column_files import ColumnFiles
from playmill.columns import Array
from playmill.formats.reader import EPISODE
from playmill.merge.gathering import Gathered
from playmill.merge.samples import INDEX, SOURCE
from playmill.merge.selection import Selection
from playmill.merge.splits import SPLITS, UNPLACED, shares
from playmill.quality.audit import worst_first
from playmill.quality.balance import copycat, missing_classes
from playmill.quality.finding import Finding
from playmill.records import Record, content_name
from playmill.schema import LABEL, ChannelOrder, Schema
from playmill.settings import Settings, Timing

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
    sample_splits: Array,
    selection: Selection,
    episode_splits: list[Array],
    settings: Settings,
    findings: list[Finding],
) -> MergeSummary:
    valid, samples, dropped = selection.valid(), gathered.samples, gathered.dropped
    inside = {name: sample_splits == split for split, name in enumerate(SPLITS)}
    schema = valid[0][1].sample_schema
    classes = _class_counts(samples[LABEL], inside, schema) if LABEL in samples else {}
    by_source = np.bincount(samples[SOURCE][sample_splits != UNPLACED], minlength=len(valid))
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
        for (verdict, session), placed, count in zip(valid, episode_splits, by_source, strict=True)
    ]
    counts = {name: int(np.count_nonzero(mask)) for name, mask in inside.items()}
    without_class = sum(session.tallies[session.timing(settings)].without_class for _, session in valid)
    warnings = _empty_split_warnings(counts, sources, settings)
    if len({session.has_reward for _, session in valid}) > 1:
        warnings.append("Only some recordings have rewards, so the dataset has none. Exclude the others to keep them.")
    return MergeSummary(
        name=content_name(sources, merge_rules(settings)),
        sample_schema=schema,
        sources=sources,
        samples=counts,
        classes=classes,
        dropped={
            "no_class": 0 if settings.keeps_rows_without_class else without_class,
            "shared_frame": sum(verdict.samples for verdict, _ in valid) - sum(counts.values()) - sum(dropped.values()),
            **dropped,
        },
        warnings=warnings,
        copycat={name: _copycat(samples, mask) for name, mask in inside.items() if classes},
        findings=reported(findings, classes, settings),
    )


def reported(findings: list[Finding], classes: dict[str, dict[str, int]], settings: Settings) -> list[Finding]:
    return worst_first(each for each in (*findings, *missing_classes(classes)) if each.kind not in settings.drop)


def _copycat(samples: ColumnFiles, inside: Array) -> float | None:
    return copycat(*(samples[name][inside] for name in (LABEL, SOURCE, EPISODE, INDEX)))


def _class_counts(labels: Array, inside: dict[str, Array], schema: Schema) -> dict[str, dict[str, int]]:
    """Every split lists every class of the dataset."""
    counts = {}
    for split, mask in inside.items():
        found, times = np.unique(labels[mask], return_counts=True)
        counts[split] = dict(zip(found.tolist(), times.tolist(), strict=True))
    classes = sorted(set().union(*counts.values()))
    return {
        split: {schema.class_name(label): found.get(label, 0) for label in classes} for split, found in counts.items()
    }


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
