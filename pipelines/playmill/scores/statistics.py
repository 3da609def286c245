"""Describes each episode's actions: how often there is no input, how often the action changes, and its entropy."""

import numpy as np

from playmill.model.names import ACTION, BRANCHES, LABEL
from playmill.model.schema import Schema
from playmill.quality.idle import is_at_rest, rest_classes
from playmill.scores.names import ACTION_CHANGES, ACTION_ENTROPY, IDLE_SHARE
from playmill.scores.play import Samples
from playmill.scores.targets import RANKS, Targets, amounts_in, choices_in
from playmill.tables.columns import Array, Columns
from playmill.tables.hashing import scramble

_THIRD = 2 * RANKS // 3 + 1
_EPISODE_BITS = 24  # A batch has fewer episodes than these can number.


class ActionStatistics:
    def __init__(self, schema: Schema, targets: Targets, usual: Columns) -> None:
        """`usual` is a sample of the dataset's actions, which shows how far each continuous control trembles."""
        self._schema, self._targets = schema, targets
        named = zip(schema.controls.get(ACTION, []), amounts_in(usual), strict=False)
        resting = [np.append(values[is_at_rest(name, values)], 0) for name, values in named]
        self._rests = [(each.min(), each.max()) for each in resting]

    def of(self, samples: Samples, starts: Array) -> Columns:
        """Returns the statistics of some whole episodes. `starts` has the position of each one's first sample."""
        counts = np.diff(starts, append=len(samples.rows))
        return {
            IDLE_SHARE: np.add.reduceat(self._is_idle(samples), starts) / counts,
            ACTION_CHANGES: _changes(samples, starts) if self._schema.timeline else np.full(len(starts), np.nan),
            ACTION_ENTROPY: self._entropies(samples.actions, counts),
        }

    def _is_idle(self, samples: Samples) -> Array:
        """Returns 1 for each sample with no input and 0 for the others, or NaN if the recordings do not say."""
        actions, schema, is_idle = samples.actions, self._schema, np.ones(len(samples.rows))
        if LABEL in actions:
            rests = rest_classes(schema) if schema.class_names else []
            is_idle *= np.isin(actions[LABEL], rests) if rests else np.nan
        if BRANCHES in actions:
            is_idle *= ~actions[BRANCHES].any(axis=1) if set(schema.branch_sizes) <= {1, 2} else np.nan
        for values, (lowest, highest) in zip(amounts_in(actions), self._rests, strict=False):
            is_idle *= (lowest <= values) & (values <= highest)
        return is_idle

    def _entropies(self, actions: Columns, counts: Array) -> Array:
        """Returns the entropy in bits of whole actions, with each continuous control taken as low, middle or high."""
        levels = (self._targets.rank(place, each) // _THIRD for place, each in enumerate(amounts_in(actions)))
        hashes = np.zeros(counts.sum(), np.uint64)
        for control in (*choices_in(actions), *levels):
            hashes = scramble(hashes ^ control.astype(np.uint64))
        episodes = np.arange(len(counts), dtype=np.uint64).repeat(counts)
        keys, uses = np.unique(episodes << (64 - _EPISODE_BITS) | hashes >> _EPISODE_BITS, return_counts=True)
        owners = (keys >> (64 - _EPISODE_BITS)).astype(np.intp)
        return np.bincount(owners, uses / counts[owners] * np.log2(counts[owners] / uses))


def _changes(samples: Samples, starts: Array) -> Array:
    """Returns the share of changed actions, among each episode's samples that directly follow another."""
    follows = np.append(False, np.diff(samples.rows) == 1)
    follows[starts] = False
    differs = np.zeros(len(follows), bool)
    for control in (*choices_in(samples.actions), *amounts_in(samples.actions)):
        differs[1:] |= control[1:] != control[:-1]
    with np.errstate(invalid="ignore"):
        return np.asarray(np.add.reduceat(differs & follows, starts) / np.add.reduceat(follows, starts))
