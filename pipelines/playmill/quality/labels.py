"""Folders whose labels have another range or meaning."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import PurePosixPath

import numpy as np

from playmill.quality.controls import THE_LABEL
from playmill.quality.cross_correlation import CrossCorrelations
from playmill.quality.finding import Audited, Finding, excluding
from playmill.quality.looks import FEWEST_TO_COMPARE
from playmill.quality.profile import unpacked
from playmill.tables.columns import Columns

_FEWEST_ROWS = 60
_FAR_WIDER = 1.7
_CHANCE, _LEAST_EFFECT = 20, 10  # Correlations, in percent.
_AGREES, _DISAGREES = 0.7, 0.2
_OPPOSITE = "{} does here the opposite of what it does elsewhere."


def label_findings(recordings: Sequence[Audited], correlations: CrossCorrelations) -> Iterator[Finding]:
    """Each folder is compared with the rest, or each recording where all are in one folder."""
    recordings = [each for each in recordings if each.profile.rows >= _FEWEST_ROWS]
    if len(recordings) < FEWEST_TO_COMPARE:
        return
    folders = defaultdict(list)
    for each in recordings:
        folders[each.path.rpartition("/")[0] or "."].append(each)
    groups = dict(folders) if len(folders) > 1 else {each.path: [each] for each in recordings}
    above_others = {".", *(str(parent) for folder in folders for parent in PurePosixPath(folder).parents)}
    usual, (total, count) = _ranges(recordings), _effects(recordings)
    for name, group in groups.items():
        if 2 * len(group) >= len(recordings):
            continue
        own, own_count = _effects(group)
        others = {control: effect - own.get(control, 0) for control, effect in total.items()}
        setting = None if name in above_others else excluding(name)
        remedy = "Give these recordings the same controls as the rest, or exclude them."
        if evidence := _other_range(_ranges(group), usual):
            yield from (each.finding("label_range", evidence, remedy, setting) for each in group)
        elif evidence := _other_meaning(_clear(own, own_count), _clear(others, count - own_count)):
            yield from (each.finding("label_meaning", evidence, remedy, setting) for each in group)
        elif control := correlations.reversed_control(group):
            yield from (each.finding("label_meaning", _OPPOSITE.format(control), remedy, setting) for each in group)


def _ranges(group: Sequence[Audited]) -> Columns:
    ends = defaultdict(list)
    for each in group:
        for name, span in each.profile.ranges.items():
            ends[name].append(span)
    return {name: np.median(spans, axis=0) for name, spans in ends.items()}


def _other_range(own: Columns, usual: Columns) -> str | None:
    for name, (low, high) in own.items():
        usual_low, usual_high = usual[name]
        width, usual_width = high - low, usual_high - usual_low
        if name == THE_LABEL:  # A rare class that a recording lacks is no sign of anything.
            differs = (low - usual_low) * (high - usual_high) > 0 or high >= 2 * usual_high > 0
        else:
            differs = min(width, usual_width) > 0 and max(width / usual_width, usual_width / width) > _FAR_WIDER
        if differs:
            elsewhere = f"from {usual_low:.3g} to {usual_high:.3g} elsewhere"
            return f"{name} runs from {low:.3g} to {high:.3g} here, and {elsewhere}."
    return None


def _effects(group: Sequence[Audited]) -> tuple[Columns, int]:
    """The sum of the recordings' correlations in percent, and how many have any."""
    effects = [each.profile.effects[each.timing == "previous"] for each in group if each.profile.effects]
    by_control = defaultdict(list)
    for name, effect in chain.from_iterable(each.items() for each in effects):
        by_control[name].append(effect)
    return {name: unpacked(some).sum(axis=0) for name, some in by_control.items()}, len(effects)


def _clear(effects: Columns, count: int) -> Columns:
    """The direction of each control's effect, less what chance would give. Controls with none are left out."""
    clear = {name: np.sign(sums) * np.maximum(abs(sums) - _CHANCE * count, 0) for name, sums in effects.items()}
    sizes = {name: np.linalg.norm(effect) for name, effect in clear.items()}
    return {name: clear[name] / size for name, size in sizes.items() if size > _LEAST_EFFECT * count}


def _other_meaning(own: Columns, others: Columns) -> str | None:
    for name in (name for name in own if name in others):
        # Weighted by the effect elsewhere, so that what is peculiar to this scenery does not count.
        weights, theirs = abs(others[name]), np.array(list(others.values()))
        sizes = np.sqrt((theirs**2 @ weights) * (own[name] ** 2 @ weights)) + 1e-9
        likeness = dict(zip(others, (theirs @ (own[name] * weights) / sizes).tolist(), strict=True))
        best = max(likeness, key=likeness.__getitem__)
        if likeness[name] < _DISAGREES and likeness[best] > _AGREES:
            return f"{name} does here what {best} does elsewhere."
        if likeness[name] < -_AGREES:
            return _OPPOSITE.format(name)
    return None
