"""Finds recordings that are unlike the rest as a whole: in how they look, or in the range of their labels."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

import numpy as np

from playmill.quality.finding import MEND_THE_CONTROLS, Finding, excluding
from playmill.quality.peers import FEWEST_TO_COMPARE, far_from_the_rest, looks_of
from playmill.quality.profile import THE_LABEL, Profile
from playmill.tables.columns import Array

_CLOSE = 0.6
_VISIBLE = 0.001
_FAR_BRIGHTER = np.log(1.12)
_DIM, _BRIGHT, _STEADY = 0.08, 0.7, 0.3

_FEWEST_ROWS = 60
_PAST_THE_STOPS, _FAR_WIDER = np.log(1.2), np.log(1.7)
_OFTEN_AT_REST = 0.95
_LABEL_KINDS = ("label_range", "label_meaning")


def reversal_findings(scene: Sequence[Profile]) -> Iterator[Finding]:
    if not (seen := _with_pictures(scene)):
        return
    looks = looks_of(seen)
    grey = looks.mean(axis=3)
    turned = _reversed(grey - grey[:, ::-1])
    swapped = _reversed(looks[..., 0] - looks[..., -1]) & (looks.shape[3] == 3)
    for number in np.flatnonzero(turned | swapped).tolist():
        if turned[number]:
            remedy = "Exclude it, or build it apart with flip_vertical=true."
            yield seen[number].finding("upside_down", "it looks like the other recordings only upside down.", remedy)
        else:
            evidence = "it looks like the other recordings only with red and blue swapped."
            remedy = "Mend the recorder's channel order, and exclude it."
            yield seen[number].finding("swapped_channels", evidence, remedy)


def brightness_findings(peers: Sequence[Profile]) -> Iterator[Finding]:
    """Compares the light in the parts of the picture that the recordings show most alike, such as a HUD or a floor.

    A game's own flashes and dark places change the rest, whereas a recorder's setting changes those parts too.
    """
    if not (seen := _with_pictures(peers)):
        return
    cells = looks_of(seen).reshape(len(seen), -1)
    usual = np.median(cells, axis=0)
    ratios = np.log(cells.clip(min=1e-4) / usual.clip(min=1e-4))
    # Nothing makes black darker, or white brighter.
    is_grey = (usual > _DIM * usual.max()) & ((usual < _BRIGHT) | (usual.min() >= _BRIGHT))
    unsteadiness = np.sort(abs(ratios), axis=0)[(2 * len(seen) - 1) // 3] + ~is_grey * 10
    steady = np.argsort(unsteadiness, kind="stable")[: max(1, round(_STEADY * is_grey.sum()))]
    low, brightness, high = np.quantile(ratios[:, steady], [0.15, 0.5, 0.85], axis=1)
    gains, is_throughout = np.exp(brightness), np.maximum(low, -high) > _FAR_BRIGHTER / 3
    for number in np.flatnonzero(far_from_the_rest(brightness, _FAR_BRIGHTER) & is_throughout).tolist():
        evidence = f"it is {gains[number]:.2g} times as bright as the other recordings."
        remedy = "Check the game's brightness and HDR, and exclude it unless you meant this."
        yield seen[number].finding("brighter" if gains[number] > 1 else "darker", evidence, remedy)


def _with_pictures(recordings: Sequence[Profile]) -> list[Profile]:
    """Returns the recordings that have a mean picture, or an empty list if they are too few to compare."""
    seen = [each for each in recordings if each.is_image and each.look]
    return seen if len(seen) >= FEWEST_TO_COMPARE else []


def _reversed(parts: Array) -> Array:
    """Says which recordings have about the negative of a pattern that most share. `parts` has a 2D pattern for each.

    A pattern is something that the fault would negate, such as red minus blue.
    """
    usual = np.median(parts, axis=0)
    size = _size(usual)
    shared = size > _VISIBLE and np.median(_size(parts - usual)) < _CLOSE * size
    return np.asarray((_size(parts + usual) < _CLOSE * np.maximum(size, _size(parts))) & shared)


def _size(parts: Array) -> Array:
    return np.asarray(np.sqrt((parts**2).mean(axis=(-2, -1))))


def numbering_findings(scene: Sequence[Profile]) -> Iterator[Finding]:
    """Finds recordings whose range of class numbers is shifted or stretched, compared with the others'.

    A shift must move both ends of the range, so one rare class more or less does not count.
    """
    having, ends = _ranges(scene).get(THE_LABEL, ([], np.empty((0, 2))))
    if not having:
        return
    usual = np.median(ends, axis=0)
    is_spread = np.array([each.label_step > 1 for each in having]) & (ends[:, 1] >= 2 * usual[1]) & usual.any()
    for number in np.flatnonzero(((ends - usual).prod(axis=1) > 0) | is_spread).tolist():
        yield _range_finding(having[number], THE_LABEL, usual)


def span_findings(peers: Sequence[Profile]) -> Iterator[Finding]:
    """Yields one finding for each recording in which a continuous control's range is unusually wide or narrow."""
    found: dict[str, Finding] = {}
    for name, (having, ends) in _ranges(peers).items():
        if name == THE_LABEL:
            continue
        usual, widths = np.median(ends, axis=0), np.log(ends[:, 1] - ends[:, 0])
        wider = widths - np.median(widths)
        at_stops = np.isclose(ends, usual, rtol=0.01)
        # A stick that most recordings push to both of its stops can go no further.
        least = _PAST_THE_STOPS if at_stops.all(axis=1).mean() > 0.5 else _FAR_WIDER
        is_far = far_from_the_rest(widths, least)
        # A player may steer only one way, but then still reaches one stop, and comes back to rest at zero.
        is_narrow = wider < -_FAR_WIDER
        shares = np.array([each.shares.get(name, 1) for each in having])
        never_rests = (shares == 1) & (np.median(shares) < _OFTEN_AT_REST)
        differs = is_far & (wider > 0) | is_narrow & (never_rests | is_far & ~at_stops.any(axis=1))
        for number in np.flatnonzero(differs).tolist():
            found.setdefault(having[number].path, _range_finding(having[number], name, usual))
    yield from found.values()


def with_whole_folders(findings: list[Finding], recordings: Sequence[Profile]) -> list[Finding]:
    """Returns the findings, with those about labels advising to exclude a folder if all its recordings have one.

    That is never the capture folder itself, nor a folder with recordings in subfolders.
    """
    paths = {each.recording for each in findings if each.kind in _LABEL_KINDS}
    if not paths:
        return findings
    folders = Counter(each.path.rpartition("/")[0] for each in recordings)
    above_others = {"", *(str(parent) for folder in folders for parent in PurePosixPath(folder).parents)}
    faulty = Counter((path or "").rpartition("/")[0] for path in paths)
    whole = {folder for folder, count in faulty.items() if count == folders[folder] and folder not in above_others}
    return [
        each.model_copy(update={"setting": excluding(folder)})
        if each.kind in _LABEL_KINDS and (folder := (each.recording or "").rpartition("/")[0]) in whole
        else each
        for each in findings
    ]


def _ranges(recordings: Sequence[Profile]) -> dict[str, tuple[list[Profile], Array]]:
    """Returns, by control, the recordings that use it and an array of their (least, greatest) values.

    Short recordings are left out, and so is a control that fewer than three use.
    """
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
    return recording.finding("label_range", evidence, MEND_THE_CONTROLS)
