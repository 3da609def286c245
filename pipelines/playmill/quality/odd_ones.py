"""Recordings that look unlike the rest, and folders whose labels mean something else."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

import numpy as np

from playmill.columns import Array
from playmill.quality.audited import Audited
from playmill.quality.finding import Finding

_FEWEST_TO_COMPARE = 3
_MUCH_CLOSER = 0.5
_VISIBLE = 0.02
_FAR_BRIGHTER = 1.4
_DEVIATIONS = 6
_FAR_WIDER = 1.8
_AGREES, _DISAGREES = 0.7, 0.2


def look_findings(recordings: Sequence[Audited]) -> Iterator[Finding]:
    seen = [each for each in recordings if each.profile.look]
    if len(seen) < _FEWEST_TO_COMPARE:
        return
    looks = np.array([each.profile.look for each in seen])
    usual = np.median(looks, axis=0)
    brightness = np.log(np.maximum(looks.mean(axis=(1, 2, 3)), 1e-4))
    gains = brightness - np.median(brightness)
    far = max(np.log(_FAR_BRIGHTER), _DEVIATIONS * float(np.median(abs(gains))))
    for recording, look, gain in zip(seen, looks, gains, strict=True):
        apart = _distance(look, usual)
        visible = apart > _VISIBLE * abs(usual).mean()
        if visible and look.shape[2] == 3 and _distance(look[..., ::-1], usual) < _MUCH_CLOSER * apart:
            evidence = "it looks like the other recordings only with red and blue swapped."
            yield recording.finding("swapped_channels", evidence, "Mend the recorder's channel order, and exclude it.")
        elif visible and _distance(look[::-1], usual) < _MUCH_CLOSER * apart:
            evidence = "it looks like the other recordings only upside down."
            yield recording.finding("upside_down", evidence, "Exclude it, or build it apart with flip_vertical=true.")
        elif abs(gain) > far:
            evidence = f"it is {np.exp(gain):.2g} times as bright as the other recordings."
            remedy = "Check the game's brightness and HDR, and exclude it unless you meant this."
            yield recording.finding("brighter" if gain > 0 else "darker", evidence, remedy)


def label_findings(recordings: Sequence[Audited]) -> Iterator[Finding]:
    """Each folder is compared with the rest, or each recording where all are in one folder."""
    folders = defaultdict(list)
    for each in recordings:
        folders[str(PurePosixPath(each.path).parent)].append(each)
    groups = dict(folders) if len(folders) > 1 else {each.path: [each] for each in recordings}
    ranges = [_ranges(group) for group in groups.values()]
    effects = [_effects(group) for group in groups.values()]
    total, rows = _summed(effects), sum(each.profile.rows for each in recordings)
    usual = _usual_ranges(ranges)
    for (name, group), own_ranges, own_effects in zip(groups.items(), ranges, effects, strict=True):
        if 2 * sum(each.profile.rows for each in group) >= rows:
            continue
        others = {control: effect - own_effects.get(control, 0) for control, effect in total.items()}
        setting = f"exclude = {json.dumps([name if name != '.' else group[0].path], ensure_ascii=False)}"
        remedy = "Give these recordings the same controls as the rest, or exclude them."
        if evidence := _other_range(own_ranges, usual):
            yield from (each.finding("label_range", evidence, remedy, setting) for each in group)
        elif evidence := _other_meaning(own_effects, others):
            yield from (each.finding("label_meaning", evidence, remedy, setting) for each in group)


def _distance(look: Array, usual: Array) -> float:
    return float(np.sqrt(((look - usual) ** 2).mean()))


def _ranges(group: list[Audited]) -> dict[str, Array]:
    ends: dict[str, list[float]] = defaultdict(list)
    for each in group:
        for name, (low, high) in each.profile.ranges.items():
            ends[name] += [low, high]
    return {name: np.array([min(values), max(values)]) for name, values in ends.items()}


def _usual_ranges(ranges: list[dict[str, Array]]) -> dict[str, Array]:
    names = {name for each in ranges for name in each} if len(ranges) >= _FEWEST_TO_COMPARE else set()
    return {name: np.median([each[name] for each in ranges if name in each], axis=0) for name in sorted(names)}


def _other_range(own: dict[str, Array], usual: dict[str, Array]) -> str | None:
    for name in sorted(own.keys() & usual.keys()):
        (low, high), (usual_low, usual_high) = own[name], usual[name]
        width, usual_width = high - low, usual_high - usual_low
        if name == "the label":  # A rare class that a short recording lacks is no sign of anything.
            differs = (low > usual_low and high > usual_high) or high >= _FAR_WIDER * (usual_high + 1)
        else:
            differs = min(width, usual_width) > 0 and max(width / usual_width, usual_width / width) > _FAR_WIDER
        if differs:
            return f"{name} runs from {low:.3g} to {high:.3g} here, and from {usual_low:.3g} to {usual_high:.3g} elsewhere."
    return None


def _effects(group: list[Audited]) -> dict[str, Array]:
    return _summed(
        [
            {
                name: np.array(effect) * each.profile.rows
                for name, effect in each.profile.effects[each.timing == "previous"].items()
            }
            for each in group
            if each.profile.effects
        ]
    )


def _summed(effects: list[dict[str, Array]]) -> dict[str, Array]:
    total: dict[str, Array] = {}
    for each in effects:
        total |= {name: total.get(name, 0) + effect for name, effect in each.items()}
    return total


def _other_meaning(own: dict[str, Array], others: dict[str, Array]) -> str | None:
    for name, effect in own.items():
        likeness = {other: _cosine(effect, theirs) for other, theirs in others.items()}
        best = max(likeness, key=likeness.__getitem__)
        if likeness[name] < _DISAGREES and likeness[best] > _AGREES:
            return f"{name} does here what {best} does elsewhere."
        if likeness[name] < -_AGREES:
            return f"{name} does here the opposite of what it does elsewhere."
    return None


def _cosine(a: Array, b: Array) -> float:
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) or 1))
