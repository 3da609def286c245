"""How what is seen answers to the controls."""

import numpy as np

from playmill.model.names import EPISODE
from playmill.model.schema import Schema
from playmill.quality import controls, cross_correlation, lag
from playmill.quality.profile import packed_percents
from playmill.quality.view import View
from playmill.tables.columns import Array, Columns

_SEARCHED_ROWS = 10 * lag.MOST_ROWS
_OUTLIER = 3


def responses(
    rows: Columns, schema: Schema, view: View, sound: Array
) -> tuple[list[float], list[dict[str, str]], dict[str, str]]:
    """What the actions explain at each shift, and the effect and the cross-correlation of each control."""
    episodes, shifts = rows[EPISODE][:_SEARCHED_ROWS], np.array(lag.SHIFTS)
    steps = np.arange(-shifts[0], len(episodes) - shifts[-1])
    around = steps[:, None] + shifts
    steps = steps[((episodes[around] == episodes[steps, None]) & sound[around]).all(axis=1)][: lag.MOST_ROWS]
    if not len(steps):
        return [], [], {}
    keys = controls.keys_of(
        {each.name: rows[each.name][: steps[-1] + shifts[-1] + 1] for each in schema.targets}, schema
    )
    if not keys:
        return [], [], {}
    columns = np.stack(list(keys.values()), axis=1).astype(np.float64)
    actions = columns[steps[:, None] + shifts]
    # A lost life or a new level changes everything at once, and would drown the rest.
    features = np.concatenate([_features(view, steps[block], schema.timeline) for block in view.blocks(len(steps))])
    features = _standard(_standard(features).clip(-_OUTLIER, _OUTLIER))
    correlations = dict(zip(keys, _correlations(features, columns, steps), strict=False))
    if not (explained := lag.explained_by_shift(features, actions)):
        return [], [], correlations
    effects = (100 * _standard(actions[:, lag.SHIFTS.index(shift)]).T @ features / len(steps) for shift in (0, 1))
    return (
        explained,
        [dict(zip(keys, map(packed_percents, each), strict=True)) for each in effects],
        correlations,
    )


def _correlations(features: Array, columns: Array, steps: Array) -> list[str]:
    if len(steps) < lag.FEWEST_ROWS:
        return []
    around = (steps[:, None] + np.array(cross_correlation.SHIFTS)).clip(0, len(columns) - 1)
    products = _standard(columns)[around].reshape(len(steps), -1).T @ features
    percents = 100 / len(steps) * products.reshape(len(cross_correlation.SHIFTS), columns.shape[1], -1)
    return [packed_percents(each) for each in percents.swapaxes(0, 1)]


def _features(view: View, steps: Array, timeline: bool) -> Array:
    """What follows each row's action. A window has no next step, so its newest frame stands in."""
    if not view.is_image:
        return view.seen(steps + 1) - view.seen(steps) if timeline else view.seen(steps)
    now = _grey(view.seen(steps))
    change = _grey(view.seen(steps + 1)) - now if timeline else now
    parts = []
    # Sums along each row and column of the thumbnail, so that a paddle counts the same wherever it is.
    for axis in (1, 2):
        places = np.linspace(-1, 1, now.shape[axis], dtype=np.float32)
        parts.append((change * np.expand_dims(places, 2 - axis)).sum(axis=axis))
        slope = np.gradient(now + change / 2, axis=axis) if timeline and len(places) > 1 else 1
        parts.append((change * slope).sum(axis=axis))
    return np.hstack(parts)


def _grey(thumbnails: Array) -> Array:
    return np.asarray(np.einsum("nrcd->nrc", thumbnails))


def _standard(columns: Array) -> Array:
    centred = np.nan_to_num(columns, posinf=0, neginf=0).astype(np.float64)
    centred -= centred.mean(axis=0)
    return np.asarray(centred / (centred.std(axis=0) + 1e-9))
