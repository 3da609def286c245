"""Measures how well predicted actions agree with those taken, beyond what chance would give.

A step's *error* is the squared distance between its action and the prediction. An episode's *chance* is the mean error
that it would have if its own actions were shuffled in time. A step's score is (chance - error) / chance, and the mean
of that is Lin's concordance coefficient. It is 0 for a player who ignores what is seen, however predictable that is.

Scores are then drawn towards 0 in an episode that is short, or nearly always has the same action, so that a few good
steps cannot make it score high.
"""

import numpy as np

from playmill.scores.forest import SCALE
from playmill.scores.targets import count_actions
from playmill.tables.columns import Array

FEWEST_SAMPLES = 5
_FLOOR = 0.01  # Of the dataset's variance. A constant player that is predicted exactly would divide 0 by 0.
_PRIOR_SAMPLES = 10
_FULL_ACTIVITY = 0.5  # Of the dataset's activity.


class Agreement:
    def __init__(self, usual: Array, *, has_timeline: bool) -> None:
        """`usual` is a sample of the dataset's targets."""
        scaled = usual * np.int32(SCALE)
        self._mean, self._square = scaled.sum(axis=0) / len(usual), _squares(scaled).sum() / len(usual)
        self._variance = self._square - (self._mean**2).sum()
        self._has_timeline, (self._activity,) = has_timeline, _activities(usual, np.array([len(usual)]))
        self.has_variety = self._activity > 0
        """Whether the dataset has more than one action, without which there is nothing to predict."""

    def step_scores(self, targets: Array, predicted: Array, starts: Array) -> Array:
        """Returns a score for each sample of some whole episodes, which begin at `starts`. NaN if one is too short."""
        taken, counts = targets * np.int32(SCALE), np.diff(starts, append=len(targets))

        def means(values: Array) -> Array:
            return np.asarray((np.add.reduceat(values, starts, dtype=np.int64).T / counts).T)

        mean, square = means(taken), means(_squares(taken))
        activity = np.minimum(1, _activities(targets, counts) / (_FULL_ACTIVITY * self._activity))
        # A constant episode keeps a little weight, so that its surprising steps can still be told from the rest.
        trust = np.maximum(activity, _FLOOR) * counts / (counts + _PRIOR_SAMPLES)
        # Pictures in no order may each be an episode. Chance is then to take any of the dataset's actions.
        is_short = counts < FEWEST_SAMPLES
        mean[is_short], square[is_short] = self._mean, self._square
        trust[is_short] = np.nan if self._has_timeline else 1
        chance = square + means(_squares(predicted)) - 2 * (mean * means(predicted)).sum(axis=1)
        weights = trust / (chance + _FLOOR * self._variance)
        return np.asarray((chance.repeat(counts) - _squares(taken - predicted)) * weights.repeat(counts))


def _activities(targets: Array, counts: Array) -> Array:
    """Returns each episode's share of samples that do not have its commonest action."""
    episodes, uses = count_actions(targets.T, counts)
    return np.asarray(1 - np.maximum.reduceat(uses, np.searchsorted(episodes, np.arange(len(counts)))) / counts)


def _squares(rows: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", rows, rows, dtype=np.int64))
