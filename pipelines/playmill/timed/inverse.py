"""The inverse model, which tells from the picture's motion what the controls did.

It is fitted on the recording itself. Everything here takes arrays with a row for each step.
"""

from typing import NamedTuple

import numpy as np

from playmill.tables.columns import Array

_MEMORY = 6
"""How many earlier steps a value is predicted from."""
FADE = 0.6
"""The share of a surprise that lingers into the next step. The jitter of single frames would hide most effects."""
_ALIKE = (1 + FADE**2) / (1 - FADE**2)
"""How many steps in a row count as one, since surprises linger."""
_MISSES = 0.8
"""How far a fit is judged by its misses. Judged by those alone, one perfect coincidence would prove it."""
_MOST_FEATURES = 24
_FOLDS, _FOLD_STEPS = 6, 25


class Surprise(NamedTuple):
    """A filter that keeps, of each column, only what its own past does not predict.

    Slow signals match at many lags by chance, and their surprises do not. The filter looks only backwards, so an
    effect never seems to come before its cause. A column that holds still gives zeros.
    """

    weights: Array
    scale: Array

    @classmethod
    def fit(cls, values: Array) -> "Surprise":
        from playmill.timed.signal_kernels import correlate_changes  # Numba takes half a second to import.

        correlate_changes(values, by_lag := np.zeros((_MEMORY + 1, values.shape[1])))
        lags, moments = np.arange(_MEMORY + 1), by_lag.T
        matrix = moments[:, np.abs(lags[1:, None] - lags[1:])] + np.eye(_MEMORY) * (0.02 * moments[:, :1, None] + 1e-9)
        weights = np.linalg.solve(matrix, moments[:, 1:, None])[..., 0].T.astype(np.float32)
        weights = _faded(np.vstack([np.ones_like(weights[:1]), -weights, np.zeros_like(weights[:4])]))
        filtered = _filtered(values, weights)
        spread = np.sqrt(np.mean(np.square(filtered, out=filtered), 0))
        return cls(weights, 1 / np.maximum(spread, np.float32(0.05)))

    def of(self, values: Array) -> Array:
        """Returns the surprises, with a spread of about 1. Outliers are tamed."""
        return np.asarray(2 * np.tanh(_filtered(values, self.weights) * (self.scale / 2)))


def _filtered(values: Array, weights: Array) -> Array:
    from playmill.timed.signal_kernels import filter_changes  # Numba takes half a second to import.

    filter_changes(values, np.ascontiguousarray(weights), out := np.zeros_like(values))
    return out


def _faded(weights: Array) -> Array:
    for lag in range(1, len(weights)):
        weights[lag] += FADE * weights[lag - 1]
    return weights


def sharpened(surprises: Array) -> Array:
    """Returns surprises, or predictions of them, without what lingers from step to step."""
    sharp = np.zeros_like(surprises)
    np.multiply(surprises[:-1], FADE, out=sharp[1:])
    return np.asarray(np.subtract(surprises, sharp, out=sharp))


def z_score(sums: Array, squares: Array) -> Array:
    """Returns the evidence in sums of products of surprises, given the sums of those products' squares.

    So n coincidences score less than √n, however large they are.
    """
    return np.asarray(sums / np.sqrt(squares * _ALIKE + 1e-9))


def links(features: Array, controls: Array) -> Array:
    """Returns the z-score of the slope of each control on each feature, as a (features, controls) array."""
    powers = features**2
    sums, squares = features.T @ controls, powers.T @ controls**2
    slopes = sums / (powers.sum(0) + 1)[:, None]
    misses = squares - 2 * slopes * ((powers * features).T @ controls) + slopes**2 * (powers**2).sum(0)[:, None]
    return z_score(sums, _MISSES * misses + (1 - _MISSES) * squares + 1)


def accuracy(predicted: Array, controls: Array) -> float:
    """Returns the z-score of the agreement between predictions and the controls."""
    products, misses = (np.einsum("tc,tc->t", predicted, each) for each in (controls, controls - predicted))
    return float(z_score(products.sum(), _MISSES * misses @ misses + (1 - _MISSES) * products @ products))


def fit(features: Array, controls: Array) -> Array:
    """Returns the weights by which `features @ weights` predicts the controls.

    It is a ridge regression for each control, on the features that have most evidence, and the weaker of those
    are shrunk more. So a control that moves nothing is predicted as about zero.
    """
    return _solved(len(features), *(each.sum(0) for each in _sums_by_fold(features, controls)))


def predict_unseen(features: Array, controls: Array) -> Array:
    """Predicts each step's controls by a model that was fitted without that step and its neighbours.

    Each control is fitted by itself, so one call with many sets of controls side by side only saves time.
    """
    by_fold, predicted = _sums_by_fold(features, controls), np.zeros_like(controls)
    totals = [each.sum(0) for each in by_fold]
    for fold, unseen in enumerate(_folds(len(features))):
        seen = (total - each[fold] for total, each in zip(totals, by_fold, strict=True))
        predicted[unseen] = features[unseen] @ _solved(len(features) - len(unseen), *seen)
    return predicted


def _folds(steps: int) -> list[Array]:
    """Returns the numbers of the steps in each fold of a cross-validation."""
    folds = np.arange(steps) // _FOLD_STEPS % _FOLDS
    return [np.flatnonzero(folds == fold) for fold in range(_FOLDS)]


def _sums_by_fold(features: Array, controls: Array) -> list[Array]:
    """Returns the three sums that `_solved` takes, each with a layer for each fold."""
    parts = ((features[steps], controls[steps]) for steps in _folds(len(features)))
    sums = [(own.T @ own, own.T @ wanted, (own**2).T @ wanted**2) for own, wanted in parts]
    return [np.stack(each) for each in zip(*sums, strict=True)]


def _solved(steps: int, gram: Array, products: Array, squares: Array) -> Array:
    """Returns the weights of `fit`.

    It takes sums over the steps: of features times features, of features times controls, and of the latter's squares.
    """
    scores, controls = np.abs(z_score(products, np.maximum(squares, 0) + 1)).T, np.arange(products.shape[1])[:, None]
    best = np.argsort(-scores, kind="stable")[:, :_MOST_FEATURES]
    penalties = max(1, steps) * (0.05 + (2.7 / np.maximum(scores[controls, best], 0.5)) ** 6)
    matrices = gram[best[:, :, None], best[:, None]] + penalties[:, None] * np.eye(best.shape[1])
    weights = np.zeros(products.shape, np.float32)
    weights[best, controls] = np.linalg.solve(matrices, products[best, controls, None])[..., 0]
    return weights
