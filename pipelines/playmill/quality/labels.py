"""Finds recordings whose labels have another range or meaning than those of the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

import numpy as np

from playmill.quality.controls import THE_LABEL
from playmill.quality.cross_correlation import Remapped
from playmill.quality.finding import Finding, excluding
from playmill.quality.peers import FEWEST_TO_COMPARE, far_from_the_rest
from playmill.quality.profile import Profile
from playmill.tables.columns import Array

_FEWEST_ROWS = 60
_PAST_THE_STOPS, _FAR_WIDER, _SPREADS = np.log(1.2), np.log(1.7), 4
_OFTEN_AT_REST = 0.95
_KINDS = ("label_range", "label_meaning")
_REMEDY = "Give it the same controls as the rest, or exclude it."


def meaning_finding(remapped: Remapped) -> Finding:
    recording, control, acts_as = remapped
    elsewhere = f"what {acts_as} does" if acts_as else "the opposite of what it does"
    return recording.finding("label_meaning", f"{control} does here {elsewhere} elsewhere.", _REMEDY)


def numbering_findings(scene: Sequence[Profile]) -> Iterator[Finding]:
    """Finds recordings whose class numbers are shifted or spread out. One rare class more or less does not count."""
    having, ends = _ranges(scene).get(THE_LABEL, ([], np.empty((0, 2))))
    if not having:
        return
    usual = np.median(ends, axis=0)
    is_spread = np.array([each.label_step > 1 for each in having]) & (ends[:, 1] >= 2 * usual[1]) & usual.any()
    for number in np.flatnonzero(((ends - usual).prod(axis=1) > 0) | is_spread).tolist():
        yield _range_finding(having[number], THE_LABEL, usual)


def span_findings(peers: Sequence[Profile]) -> Iterator[Finding]:
    """Finds recordings in which a continuous control has another span. Each recording gets one finding at most."""
    found: dict[str, Finding] = {}
    for name, (having, ends) in _ranges(peers).items():
        if name == THE_LABEL:
            continue
        usual, widths = np.median(ends, axis=0), np.log(ends[:, 1] - ends[:, 0])
        wider = widths - np.median(widths)
        at_stops = np.isclose(ends, usual, rtol=0.01)
        # A stick that most recordings push to both of its stops can go no further.
        least = _PAST_THE_STOPS if at_stops.all(axis=1).mean() > 0.5 else _FAR_WIDER
        is_far = far_from_the_rest(widths, least, _SPREADS)
        # A player may steer only one way, but then still reaches one stop, and comes back to rest at zero.
        is_narrow = wider < -_FAR_WIDER
        shares = np.array([each.shares.get(name, 1) for each in having])
        never_rests = (shares == 1) & (np.median(shares) < _OFTEN_AT_REST)
        differs = is_far & (wider > 0) | is_narrow & (never_rests | is_far & ~at_stops.any(axis=1))
        for number in np.flatnonzero(differs).tolist():
            found.setdefault(having[number].path, _range_finding(having[number], name, usual))
    yield from found.values()


def with_whole_folders(findings: list[Finding], recordings: Sequence[Profile]) -> list[Finding]:
    """Changes the findings' setting to exclude a whole folder, where every recording in it has other labels."""
    paths = {each.recording for each in findings if each.kind in _KINDS}
    if not paths:
        return findings
    folders = Counter(each.path.rpartition("/")[0] for each in recordings)
    above_others = {"", *(str(parent) for folder in folders for parent in PurePosixPath(folder).parents)}
    faulty = Counter((path or "").rpartition("/")[0] for path in paths)
    whole = {folder for folder, count in faulty.items() if count == folders[folder] and folder not in above_others}
    return [
        each.model_copy(update={"setting": excluding(folder)})
        if each.kind in _KINDS and (folder := (each.recording or "").rpartition("/")[0]) in whole
        else each
        for each in findings
    ]


def _ranges(recordings: Sequence[Profile]) -> dict[str, tuple[list[Profile], Array]]:
    """Returns, for each control that enough recordings use, those recordings and their least and greatest values."""
    having = defaultdict(list)
    for each in recordings:
        for name, (low, high) in each.ranges.items():
            if each.rows >= _FEWEST_ROWS and (low < high or name == THE_LABEL):
                having[name].append(each)
    return {
        name: (some, np.array([each.ranges[name] for each in some]))
        for name, some in having.items()
        if len(some) >= FEWEST_TO_COMPARE
    }


def _range_finding(recording: Profile, name: str, usual: Array) -> Finding:
    low, high = recording.ranges[name]
    evidence = f"{name} runs from {low:.3g} to {high:.3g} here, and from {usual[0]:.3g} to {usual[1]:.3g} elsewhere."
    return recording.finding("label_range", evidence, _REMEDY)
