"""Turns some rows of a recording into lines to draw. A long stretch is cut into bins that each sum up many rows."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from playmill.review.footage import NO_ACTION, Footage, Numbers
from playmill.tables.columns import Array

_BLOCK_BYTES = 16 << 20


class Line(NamedTuple):
    """One control or variable over time. Each array has a value for each bin, or NaN where the rows have none."""

    group: str
    name: str
    low: Array
    mean: Array
    high: Array
    is_button: bool

    @property
    def span(self) -> tuple[float, float]:
        if self.is_button or np.isnan(self.low).all():
            return 0, 1
        return 0 if self.group == "measured" else float(np.nanmin(self.low)), float(np.nanmax(self.high))


def bin_edges(rows: range, bins: int) -> Array:
    bins = min(bins, len(rows))
    return rows.start + np.arange(bins + 1) * len(rows) // bins


def lines_of(numbers: Iterable[Numbers], edges: Array) -> Iterator[Line]:
    for each in numbers:
        size = int(edges[-1] - edges[0]) * max(each.row_bytes, 8 * len(each.names))
        step = max(1, (len(edges) - 1) * _BLOCK_BYTES // size)
        blocks = [_summed_up(each, edges[first : first + step + 1]) for first in range(0, len(edges) - 1, step)]
        low, mean, high, is_binary = map(np.concatenate, zip(*blocks, strict=True))
        for n, name in enumerate(each.names):
            is_button = each.group == "controls" and bool(is_binary[:, n].all())
            yield Line(each.group, name, low[:, n], mean[:, n], high[:, n], is_button)


def _summed_up(numbers: Numbers, edges: Array) -> tuple[Array, Array, Array, Array]:
    values, starts = numbers.read(slice(edges[0], edges[-1])).astype(np.float64), edges[:-1] - edges[0]
    known = np.isfinite(values)
    values[~known] = np.nan
    with np.errstate(all="ignore"):
        mean = np.add.reduceat(np.where(known, values, 0), starts) / np.add.reduceat(known, starts, dtype=np.int64)
    is_binary = np.logical_and.reduceat((values == 0) | (values == 1) | ~known, starts)
    return np.fmin.reduceat(values, starts), mean, np.fmax.reduceat(values, starts), is_binary


def timeline(footage: Footage, rows: range, bins: int, numbers: Iterable[Numbers]) -> dict[str, Any]:
    """Returns the JSON from which the review page draws the timeline of those rows."""
    edges = bin_edges(rows, bins)
    tracks = [
        {"group": track.group, "name": track.name, "button": track.is_button, "span": track.span}
        | {"mean": _as_json(track.mean)}
        | ({} if len(rows) <= bins or track.is_button else {"low": _as_json(track.low), "high": _as_json(track.high)})
        for track in lines_of(numbers, edges)
    ]
    return {"start": rows.start, "stop": rows.stop, "classes": _classes(footage, edges), "tracks": tracks}


def _classes(footage: Footage, edges: Array) -> dict[str, Any] | None:
    """Returns, for each bin, the labels of its rows, each with its share of those rows."""
    if (labels := footage.labels(slice(edges[0], edges[-1]))) is None:
        return None
    bins = []
    for start, stop in pairwise((edges - edges[0]).tolist()):
        found, counts = np.unique(labels[start:stop], return_counts=True)
        shares = zip(found.tolist(), (counts / (stop - start)).round(3).tolist(), strict=True)
        bins.append([each for each in shares if each[0] != NO_ACTION])
    present = [label for label in np.unique(labels).tolist() if label != NO_ACTION]
    return {"names": [(label, footage.class_name(label)) for label in present], "bins": bins}


def _as_json(values: Array) -> list[float | None]:
    """Rounds values to a thousandth of their spread, which keeps the JSON small and is finer than a screen shows."""
    known = values[np.isfinite(values)]
    digits = 3 - int(np.floor(np.log10(np.ptp(known)))) if len(known) and 0 < np.ptp(known) < np.inf else 12
    return [round(each, digits) if np.isfinite(each) else None for each in values.tolist()]
