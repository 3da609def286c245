"""Measures how well predicted actions agree with those taken, beyond what chance would give.

A step's *error* is the squared distance between its action and the prediction. An episode's *chance* is the mean error
that it would have if its own actions were shuffled in time. A step's score is (chance - error) / chance, and the mean
of that is Lin's concordance coefficient. It is 0 for a player who ignores what is seen, however predictable it is.
"""

import numpy as np

from playmill.tables.columns import Array

FEWEST_SAMPLES = 5
# The divisor is enlarged, so that an episode that is short or hardly varies cannot score high by a few lucky steps.
_FLOOR = 0.25
_PRIOR_SAMPLES = 10


class Agreement:
    def __init__(self, usual: Array, *, has_timeline: bool) -> None:
        """`usual` is a sample of the dataset's targets, in the units of the predictions."""
        self._mean, self._square = usual.mean(axis=0), _squares(usual).mean()
        self.variance = max(0.0, float(self._square - (self._mean**2).sum()))
        self._has_timeline = has_timeline

    def step_scores(self, taken: Array, predicted: Array, starts: Array) -> Array:
        """Returns a score for each row of int32 targets, or NaN in a short episode. `starts` begins each episode."""
        counts = np.diff(starts, append=len(taken))

        def means(values: Array) -> Array:
            return np.asarray((np.add.reduceat(values, starts, dtype=np.int64).T / counts).T)

        mean, square, floor = means(taken), means(_squares(taken)), _FLOOR + _PRIOR_SAMPLES / counts
        is_short = counts < FEWEST_SAMPLES
        # Pictures in no order may each be an episode. Chance is then to take any of the dataset's actions.
        mean[is_short], square[is_short], floor[is_short] = self._mean, self._square, _FLOOR
        chance = square + means(_squares(predicted)) - 2 * (mean * means(predicted)).sum(axis=1)
        divisor = np.where(is_short & self._has_timeline, np.nan, chance + floor * self.variance)
        return np.asarray((chance.repeat(counts) - _squares(taken - predicted)) / divisor.repeat(counts))


def _squares(rows: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", rows, rows, dtype=np.int64))
