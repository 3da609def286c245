"""Draws the pictures that the assets show in Dagster, and the previews of the command line."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from playmill.config.settings import Settings
from playmill.formats.tedd_classes import CLASS_NAMES, KEYS
from playmill.model.names import INDEX, SOURCE
from playmill.publishing.plan import Plan
from playmill.review import drawing
from playmill.review.drawing import Picture
from playmill.review.footage import Footage, bin_edges, lines_of
from playmill.sessions.selection import Verdict
from playmill.sessions.session import Session, find_session
from playmill.storage.store import Store
from playmill.tables.columns import Array

_MOST_RECORDINGS, _FRAMES_EACH, _TILE_WIDTH = 6, 5, 144
_MOST_CLASSES = 20
MOST_FRAMES = 300
_GIF_WIDTH = 480
_USUAL_RATE = 10
_MOST_LANES, _PLOT_BINS = 8, 270


def contact_sheet(verdicts: Sequence[Verdict], store: Store, settings: Settings) -> Picture | None:
    """Draws a strip of frames for each of up to six evenly spaced recordings, or a plot if they have no images.

    Returns None if no recording could be read.
    """
    readable = [(verdict.path, verdict.session) for verdict in verdicts if verdict.session]
    rows, width = [], _FRAMES_EACH * _TILE_WIDTH
    for path, session in readable[:: -(-len(readable) // _MOST_RECORDINGS) or 1]:
        footage = Footage(session, store.sessions / session.name, settings)
        if footage.schema.images:
            shown = footage.spread(_FRAMES_EACH)
            strip = [_with_action(footage, row, footage.frame(row, _TILE_WIDTH)) for row in shown]
        else:
            strip = [drawing.plot(_lines(footage, range(session.rows)), range(session.rows), "row", width)]
        rows += [[drawing.heading(path, width)], strip]
    return drawing.grid(rows) if rows else None


def class_chart(classes: Mapping[str, Mapping[str, int]]) -> Picture | None:
    """Draws each split's shares of the commonest classes, and of all other classes together."""
    if not classes:
        return None
    commonest = sorted(classes["train"], key=lambda name: -classes["train"][name])[:_MOST_CLASSES]
    shares = {}
    for split, counts in classes.items():
        if total := sum(counts.values()):
            shares[split] = {name: count / total for name, count in counts.items() if name in commonest}
            if len(counts) > len(commonest):
                shares[split]["others"] = max(0, 1 - sum(shares[split].values()))
    return drawing.bars(shares)


def before_and_after(plan: Plan, settings: Settings) -> Picture | None:
    """Draws the first sample's newest frame of each image, before and after the recipe."""
    samples, width = plan.merged.samples, 2 * _TILE_WIDTH
    session = find_session(plan.store, plan.merged.summary.sources[samples[SOURCE][0]].session)
    if not plan.schema.images or not isinstance(session, Session):
        return None
    footage, row = Footage(session, plan.store.sessions / session.name, settings), int(samples[INDEX][0])
    rows = []
    for image in plan.schema.images:
        (stored,) = footage.observations(image, slice(row, row + 1))
        result = plan.transforms[image.name].one(stored)
        after = f"after: {'x'.join(map(str, result.shape))}, from {result.min():.3g} to {result.max():.3g}"
        before = drawing.captioned(drawing.fitted(footage.image(image, row), width), f"{image.name}, before")
        rows.append([before, drawing.captioned(drawing.of_tensor(result, image.name, width), after)])
    return drawing.grid(rows)


def save_stretch(footage: Footage, rows: range, file: Path) -> None:
    """Saves a recording's `rows` as an animated GIF, with the actions. At most 300 evenly spaced rows are shown.

    A screen recording has its controls drawn over it, and plays at its real speed, so that its clock can be judged.
    """
    rate = footage.steps_a_second() if footage.overlay else None
    lines = [] if footage.schema.images else _lines(footage, rows)

    def shown(row: int) -> Picture:
        if lines:
            return drawing.plot(lines, rows, "row", _GIF_WIDTH, row)
        frame, name = footage.frame(row, _GIF_WIDTH), footage.action(row)
        if footage.overlay and not footage.missing[row]:
            return drawing.with_overlay(frame, footage.overlay, footage.controls[0].read(slice(row, row + 1))[0])
        has_keys = footage.schema.class_names == CLASS_NAMES and name in CLASS_NAMES
        return drawing.with_keys(frame, {key: key in name for key in KEYS}) if has_keys else frame

    frames = [_with_action(footage, row, shown(row)) for row in rows[:: -(-len(rows) // MOST_FRAMES)]]
    height = max(each.height for each in frames)
    first, *rest = (drawing.padded(each, height) for each in frames)
    # A GIF counts in hundredths of a second, and browsers slow down a frame that lasts less than two.
    ends = [10 * round(number * max(2, 100 / (rate or _USUAL_RATE))) for number in range(len(frames) + 1)]
    durations = [stop - start for start, stop in pairwise(ends)]
    first.save(file, "gif", save_all=True, append_images=rest, duration=durations, loop=0)


def _with_action(footage: Footage, row: int, picture: Picture) -> Picture:
    return drawing.captioned(picture, f"{row}: {footage.action(row)}")


def _lines(footage: Footage, rows: range) -> list[tuple[str, Array, Array]]:
    """Returns a plot line for each of the first few controls and variables. The review page shows them all."""
    edges, lines = bin_edges(rows, _PLOT_BINS), []
    for numbers in (footage.controls, footage.variables):
        lines += [(each.name, each.low, each.high) for each in lines_of(numbers, edges)][:_MOST_LANES]
    return lines
