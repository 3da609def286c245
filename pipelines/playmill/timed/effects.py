"""Learns what a game's controls do to its picture, and weighs how well some logged actions fit that.

The inverse model reduces the motion to a few *signals*, such as how far the player went left. A short filter then
predicts each signal from the latest controls, so that a game's own delay and inertia are learnt. Its errors give the
likelihood of the actions as logged, and of the same actions shifted or exchanged. All arrays have a row for each step.
"""

from typing import NamedTuple, Self

import numpy as np

from playmill.tables.columns import Array
from playmill.timed import inverse

LAGS = range(-3, 4)
_DELAYS = range(-1, 6)
"""How many steps before a signal the controls lie that predict it."""
_SIGNALS, _MOST_FEATURES, _TELLING_FEATURES = 3, 40, 12
_OUTLIER = 4
_PRESS_STEPS, _LONGEST_PRESS = 10, 6


class Evidence(NamedTuple):
    """How much better one account of the actions explains the motion than another."""

    odds: float
    """The logarithm of the likelihood ratio."""
    z: float
    """The z-score of that, which is low if it rests on a few steps."""

    def reaches(self, bar: Self) -> bool:
        return self.odds > bar.odds and self.z > bar.z

    def against(self) -> "Evidence":
        return Evidence(-self.odds, -self.z)


class Scale(NamedTuple):
    """Brings motion to a mean of 0 and a spread of about 1. A lost life would drown the rest, so outliers are tamed."""

    unit: Array
    mean: Array
    spread: Array

    @classmethod
    def fit(cls, motion: Array) -> Self:
        some = motion[:: len(motion) // 2000 + 1]
        tamed = np.arcsinh(some / (unit := abs(some).mean(axis=0) + np.float32(1e-5)))
        return cls(unit, tamed.mean(axis=0), tamed.std(axis=0) + np.float32(0.05))

    def of(self, motion: Array) -> Array:
        return np.asarray(2 * np.tanh((np.arcsinh(motion / self.unit) - self.mean) / (2 * self.spread)))


class Effects(NamedTuple):
    """A fitted model. Its methods take motion that has been through a `Scale`, and controls as they were logged."""

    weights: Array
    """The inverse model: `motion @ weights` gives the signals."""
    units: Array
    """The usual size of each control while it is in use."""
    pushes: Array
    """How much each control, after `_tamed`, pushes each signal."""
    filters: Array
    """For each signal, the weights of its push at each of `_DELAYS`, of its last two values, and of a constant."""
    mean_push: Array
    noise: Array
    variance: Array
    """The variance of each column of `seen`, if the controls are not known."""
    presses: Array
    """For each control, the chance that it is pressed in a step if it is up, and the steps that a press lasts."""
    is_signed: Array

    @classmethod
    def fit(cls, motion: Array, controls: Array) -> Self:
        is_used = controls != 0
        units = (abs(controls).sum(axis=0) + np.float32(1e-20)) / is_used.sum(axis=0).clip(1).astype(np.float32)
        tamed = _tamed(controls, units)
        mean, spread = tamed.mean(axis=0), np.maximum(tamed.std(axis=0), 0.15 * np.ptp(tamed, axis=0)) + 1e-6
        weights, causes = _inverse_model(motion, (tamed - mean) / spread)
        signals = motion @ weights
        pushes = _ridge(causes, signals, 20)
        pushes /= (np.linalg.norm(pushes, axis=0) + 1e-9) * spread[:, None]
        inputs = np.concatenate([_taps((tamed - mean) @ pushes), _past(signals)], axis=2)
        filters = np.stack([_ridge(each, signal, 10) for each, signal in zip(inputs, signals.T, strict=True)])
        noise = np.sqrt(((signals - _filtered(inputs, filters)) ** 2).mean(axis=0) + 0.01)
        variance = 1 + (_filtered(inputs[..., : len(_DELAYS)], filters[:, : len(_DELAYS)]) / noise).var(axis=0)
        counts, used = (is_used & ~delayed(is_used, 1)).sum(axis=0), is_used.sum(axis=0)
        presses = np.stack([(counts / (len(controls) - used + 1)).clip(max=0.3), used / counts.clip(1)], axis=1)
        return cls(weights, units, pushes, filters, mean @ pushes, noise, variance, presses, controls.min(axis=0) < 0)

    def seen(self, motion: Array) -> Array:
        """Returns what is new in each step's signals, in units of their noise."""
        signals = motion @ self.weights
        return np.asarray((signals - _filtered(_past(signals), self.filters[:, len(_DELAYS) :])) / self.noise)

    def expected(self, controls: Array) -> Array:
        """Returns what `seen` should be, given the controls."""
        taps = _taps(_tamed(controls, self.units) @ self.pushes - self.mean_push)
        return np.asarray(_filtered(taps, self.filters[:, : len(_DELAYS)]) / self.noise)

    def likeliest_change(self, seen: Array, controls: Array) -> tuple[Array, tuple[int, int]]:
        """Finds the two controls to exchange, or the one to reverse, so that they best explain `seen`.

        Returns the controls after that change, and the two columns, which are the same one for a reversal.
        """
        filters = self.filters[:, : len(_DELAYS)] / self.noise[:, None]
        alone = np.einsum("ctd,kd->kct", _taps(_tamed(controls, self.units)), filters, optimize=True)
        fits, overlaps = np.einsum("kct,tk->kc", alone, seen - self.expected(controls)), alone @ alone.swapaxes(1, 2)
        # Each change adds a multiple of one or two rows of `alone` to what is expected, so its odds are quadratic.
        pushes, powers = self.pushes.T, np.diagonal(overlaps, axis1=1, axis2=2)
        gaps, distances = pushes[:, :, None] - pushes[:, None], powers[:, :, None] + powers[:, None] - 2 * overlaps
        odds = np.triu((gaps * (fits[:, None] - fits[:, :, None]) - gaps**2 * distances / 2).sum(axis=0))
        reversals = (-2 * pushes * fits - 2 * pushes**2 * powers).sum(axis=0)
        odds[np.tril_indices_from(odds)] = -np.inf
        np.fill_diagonal(odds, np.where(self.is_signed | (len(odds) == 1), reversals, -np.inf))
        first, second = map(int, np.unravel_index(odds.argmax(), odds.shape))
        changed = controls.copy()
        changed[:, [first, second]] = (controls / self.units)[:, [second, first]] * self.units[[first, second]]
        changed[:, first] *= -1 if first == second else 1
        return changed, (first, second)

    def unlogged_odds(self, seen: Array, expected: Array, unit: Array, key: int | None) -> float:
        """Returns the log odds that some steps show input which the log lacks: presses of `key`, or else any change.

        `unit` is the size of this recording's errors, which may be larger than those that the model was fitted to.
        """
        if len(seen) < _PRESS_STEPS:
            return 0
        errors = (seen - expected) / unit
        if key is None:
            varied = (errors - errors.mean(axis=0)).clip(-_OUTLIER, _OUTLIER) ** 2 * (1 - 1 / self.variance)
            # A key that is held against a wall has no effect either, so the lack of one counts for little.
            lacking = np.clip(gain(seen, np.zeros_like(seen), expected).odds, -_OUTLIER, _OUTLIER)
            return float((varied - np.log(self.variance)).sum() / 2 + lacking) / 3  # Steps in a row err alike.
        rate, steps = self.presses[key, 0], int(np.clip(self.presses[key, 1], 1, _LONGEST_PRESS))
        press = np.zeros((2, 2 * _PRESS_STEPS, len(self.units)), np.float32)
        press[1, :steps, key] = self.units[key]
        effect = (self.expected(press[1]) - self.expected(press[0]))[:_PRESS_STEPS] / unit
        windows = np.lib.stride_tricks.sliding_window_view(errors.clip(-6, 6), _PRESS_STEPS, axis=0)
        matches = np.einsum("nkt,tk->n", windows, effect)
        # An axis may have been pushed either way.
        ways = np.stack([matches, -matches] if self.is_signed[key] else [matches])
        ratios = np.exp(((ways - (effect**2).sum() / 2) / 2).clip(max=8)).mean(axis=0)
        return float(np.log1p(rate * (ratios - 1)).sum()) / min(steps, 2)


def gain(seen: Array, expected: Array, instead_of: Array | float) -> Evidence:
    """Returns the evidence that `expected` explains `seen` better than `instead_of` does."""
    by_step = _log_likelihood(seen - expected) - _log_likelihood(seen - instead_of)
    return Evidence(float(by_step.sum()), float(by_step.sum() / np.sqrt(by_step @ by_step + 1e-9)))


def agreement(seen: Array, expected: Array) -> float:
    """Returns the z-score of the agreement between what is seen and what was expected, whatever their sizes."""
    products = (seen * expected).sum(axis=1)
    return float(products.sum() / np.sqrt(products @ products + 1e-9))


def reflected(seen: Array, expected: Array) -> Array:
    """Returns `expected`, reversed in the direction in which it disagrees most with `seen`.

    That is what exchanging left with right does, in however many classes such as "up and left" they occur.
    """
    products = expected.T @ seen
    direction = np.linalg.eigh(products + products.T)[1][:, :1]
    return np.asarray(expected - 2 * expected @ direction @ direction.T)


def explained_by_lag(motion: Array, controls: Array) -> Array:
    """Returns, for each of `LAGS`, the share of the controls' variance that the inverse model explains on unseen steps.

    Controls that are explained far worse than the best one, as fire often is, would only blur it, and are left out.
    """
    centred = controls - controls.mean(axis=0)
    centred /= centred.std(axis=0) + 1e-20
    moved = np.hstack([delayed(centred, -lag) for lag in LAGS])
    links = abs(motion.T @ moved).reshape(motion.shape[1], len(LAGS), -1).max(axis=1)
    telling = np.argsort(-links.max(axis=0), kind="stable")[:_SIGNALS]
    best = motion[:, np.argsort(-links[:, telling].max(axis=1), kind="stable")[:_MOST_FEATURES]]
    moved = moved.reshape(len(moved), len(LAGS), -1)[..., telling].reshape(len(moved), -1)
    errors = moved - inverse.predict_unseen(best - best.mean(axis=0), moved)
    shares = (moved**2 - errors**2).mean(axis=0).reshape(len(LAGS), -1)
    return np.asarray(shares[:, shares.max(axis=0) >= min(shares.max(), shares.max() / 2)].mean(axis=1))


def delayed(values: Array, steps: int) -> Array:
    """Returns the rows moved later by some steps. Those that fall off one end come in at the other."""
    return np.concatenate([values[-steps:], values[:-steps]])


def _inverse_model(motion: Array, controls: Array) -> tuple[Array, Array]:
    """Returns the weights that make the signals, and the standardised controls at the delay at which they show best."""
    # An effect is often spread over two steps, and may begin late.
    spans = [0.6 * (delayed(controls, delay) + delayed(controls, delay + 1)) for delay in range(3)]
    scores = inverse.z_score(motion.T @ np.hstack(spans), (motion**2).T @ np.hstack(spans) ** 2 + 1)
    strengths = (scores**2).reshape(len(scores), len(spans), -1).sum(axis=2)
    span = np.sort(strengths, axis=0)[-_TELLING_FEATURES:].sum(axis=0).argmax()
    # Classes such as "left" and "left and fire" share an effect, so it is their best-shown mixtures that are fitted.
    best, causes = motion[:, np.argsort(-strengths[:, span], kind="stable")[:_MOST_FEATURES]], spans[span]
    products = best.T @ causes
    shown = products.T @ _ridge(best, causes, 0.3 * len(best))
    mixtures = causes @ np.linalg.eigh(shown)[1][:, ::-1][:, :_SIGNALS]
    useful = np.unique(np.argsort(-abs(motion.T @ mixtures), axis=0, kind="stable")[:_MOST_FEATURES])
    weights = np.zeros((motion.shape[1], mixtures.shape[1]), np.float32)
    weights[useful] = inverse.fit(motion[:, useful], mixtures)
    # The signals are made independent, so that no evidence counts twice.
    signals = motion @ weights
    sizes = np.sqrt((signals**2).mean(axis=0)) + 1e-9
    overlap = (signals / sizes).T @ (signals / sizes) / len(signals) + 0.01 * np.eye(len(sizes))
    return (weights / sizes @ np.linalg.inv(np.linalg.cholesky(overlap)).T).astype(np.float32), causes


def _tamed(controls: Array, units: Array) -> Array:
    """Returns controls in their units, with a mouse's rare wide flicks shrunk."""
    return np.asarray(np.arcsinh((controls / units).clip(-1e6, 1e6)))


def _log_likelihood(errors: Array) -> Array:
    """Returns each step's log likelihood under Student's t, which forgives a rare large error."""
    return np.asarray(np.log1p(errors**2 / (2 * _OUTLIER**2)) @ np.full(errors.shape[1], -float(_OUTLIER**2)))


def _taps(pushes: Array) -> Array:
    return np.stack([delayed(pushes, delay).T for delay in _DELAYS], axis=2)


def _past(signals: Array) -> Array:
    return np.stack([delayed(signals, 1).T, delayed(signals, 2).T, np.ones_like(signals).T], axis=2)


def _filtered(inputs: Array, filters: Array) -> Array:
    """Returns a column for each signal, from (signals, steps, taps) inputs and (signals, taps) filters."""
    return np.asarray((inputs @ filters[..., None])[..., 0].T)


def _ridge(inputs: Array, targets: Array, penalty: float) -> Array:
    return np.linalg.solve(inputs.T @ inputs + penalty * np.eye(inputs.shape[1], dtype=np.float32), inputs.T @ targets)
