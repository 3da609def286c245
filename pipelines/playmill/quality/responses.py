"""Measures how a recording's observations respond to its controls, for the audits of lag and of meaning."""

from typing import NamedTuple

import numpy as np

from playmill.model.names import EPISODE
from playmill.model.schema import Schema
from playmill.quality import controls, cross_correlation, lag
from playmill.quality.profile import packed_percents
from playmill.quality.view import View
from playmill.tables.columns import Array, Columns

_SEARCHED_ROWS = 10 * lag.MOST_ROWS
_OUTLIER = 3
_BACKGROUND_ROWS = 100


class Responses(NamedTuple):
    explained_by_shift: list[float]
    correlations: dict[str, str]
    sideways_features: int


def responses(rows: Columns, schema: Schema, view: View, sound: Array) -> Responses:
    episodes, shifts = rows[EPISODE][:_SEARCHED_ROWS], np.array(lag.SHIFTS)
    steps = np.arange(-shifts[0], len(episodes) - shifts[-1])
    around = steps[:, None] + shifts
    steps = steps[((episodes[around] == episodes[steps, None]) & sound[around]).all(axis=1)][: lag.MOST_ROWS]
    if not len(steps):
        return Responses([], {}, 0)
    keys = controls.keys_of(
        {each.name: rows[each.name][: steps[-1] + shifts[-1] + 1] for each in schema.targets}, schema
    )
    if not keys:
        return Responses([], {}, 0)
    columns = np.stack(list(keys.values()), axis=1).astype(np.float64)
    actions = columns[steps[:, None] + shifts]
    background = np.median(view.seen(steps[:: -(-len(steps) // _BACKGROUND_ROWS)]), axis=0)
    blocks = [_features(view, steps[block], background, schema.timeline) for block in view.blocks(len(steps))]
    # A lost life or a new level changes everything at once, and would drown the rest.
    features = _standard(_standard(np.concatenate([np.hstack(each) for each in blocks])).clip(-_OUTLIER, _OUTLIER))
    correlations = dict(zip(keys, _correlations(features, columns, steps), strict=False))
    return Responses(lag.explained_by_shift(features, actions), correlations, blocks[0][0].shape[1])


def _correlations(features: Array, columns: Array, steps: Array) -> list[str]:
    if len(steps) < lag.FEWEST_ROWS:
        return []
    around = (steps[:, None] + np.array(cross_correlation.SHIFTS)).clip(0, len(columns) - 1)
    products = _standard(columns)[around].reshape(len(steps), -1).T @ features
    percents = 100 / len(steps) * products.reshape(len(cross_correlation.SHIFTS), columns.shape[1], -1)
    return [packed_percents(each) for each in percents.swapaxes(0, 1)]


def _features(view: View, steps: Array, background: Array, timeline: bool) -> list[Array]:
    """Returns features of the change after each step, sideways motion first. With no timeline, the frame stands in."""
    now = view.seen(steps)
    change = view.seen(steps + 1) - now if timeline else now
    if not view.is_image:
        return [change]
    # Without the background, the edges that are left are those of what moves.
    foreground, grey = now + change / 2 - background, np.einsum("nrcd->nrc", change)
    sizes = np.einsum("nrcd->nrc", abs(change))
    motions, amounts = [], []
    # Sums along each row and column of the thumbnail, so that a paddle counts the same wherever it is.
    for axis, kept in ((2, "nr"), (1, "nc")):
        places = np.linspace(-1, 1, now.shape[axis], dtype=np.float32)
        lines = [(grey * np.expand_dims(places, 2 - axis)).sum(axis=axis)]
        if timeline and len(places) > 1:
            lines.append(np.einsum(f"nrcd,nrcd->{kept}", change, np.gradient(foreground, axis=axis)))
        motions.append(np.hstack([*lines, *(each.sum(axis=1, keepdims=True) for each in lines)]))
        amounts.append(np.add.reduceat(sizes.sum(axis=axis), np.arange(0, now.shape[3 - axis], 2), axis=1))
    return motions + amounts


def _standard(columns: Array) -> Array:
    centred = np.nan_to_num(columns, posinf=0, neginf=0).astype(np.float64)
    centred -= centred.mean(axis=0)
    return np.asarray(centred / (centred.std(axis=0) + 1e-9))
