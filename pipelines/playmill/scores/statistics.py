"""Describes each episode's actions: how often there is no input, how often the action changes, and its entropy."""

import numpy as np

from playmill.model.names import ACTION, LABEL
from playmill.model.schema import Schema
from playmill.quality.idle import is_at_rest, rest_classes
from playmill.scores.names import ACTION_CHANGES, ACTION_ENTROPY, IDLE_SHARE
from playmill.scores.targets import RANKS, Controls, count_actions
from playmill.tables.columns import Array, Columns

_THIRD = 2 * RANKS // 3 + 1
_BUTTON_CHOICES = 2


class ActionStatistics:
    def __init__(self, schema: Schema, usual: Controls) -> None:
        """`usual` is a sample of the dataset's actions, which shows how far each continuous control trembles."""
        named = zip(schema.controls.get(ACTION, []), usual.amounts.T, strict=False)
        resting = [np.append(values[is_at_rest(name, values)], np.float32(0)) for name, values in named]
        self._rests = [(each.min(), each.max()) for each in resting]
        self._has_timeline, self._has_label = schema.timeline, any(each.name == LABEL for each in schema.targets)
        self._rest_classes = rest_classes(schema) if schema.class_names else []
        has_only_buttons = max(schema.branch_sizes, default=0) <= _BUTTON_CHOICES
        self._is_rest_known = has_only_buttons and bool(self._rest_classes or not self._has_label)

    def of(self, controls: Controls, rows: Array, starts: Array) -> Columns:
        """Returns the statistics of some whole episodes, from their samples' rows and where each episode starts."""
        counts, unknown = np.diff(starts, append=len(rows)), np.full(len(starts), np.nan)
        return {
            IDLE_SHARE: np.add.reduceat(self._is_idle(controls), starts) / counts if self._is_rest_known else unknown,
            ACTION_CHANGES: _changes(controls, rows, starts) if self._has_timeline else unknown,
            ACTION_ENTROPY: _entropies(controls, counts),
        }

    def _is_idle(self, controls: Controls) -> Array:
        is_idle = np.ones(len(controls.choices), bool)
        for place, choices in enumerate(controls.choices.T):
            is_idle &= np.isin(choices, self._rest_classes) if self._has_label and not place else choices == 0
        for amounts, (lowest, highest) in zip(controls.amounts.T, self._rests, strict=False):
            is_idle &= (lowest <= amounts) & (amounts <= highest)
        return is_idle


def _changes(controls: Controls, rows: Array, starts: Array) -> Array:
    """Returns the share of changed actions, among each episode's samples that directly follow another."""
    follows, differs = np.append(False, np.diff(rows) == 1), np.zeros(len(rows), bool)
    follows[starts] = False
    for control in (*controls.choices.T, *controls.amounts.T):
        differs[1:] |= control[1:] != control[:-1]
    with np.errstate(invalid="ignore"):
        return np.asarray(np.add.reduceat(differs & follows, starts) / np.add.reduceat(follows, starts))


def _entropies(controls: Controls, counts: Array) -> Array:
    """Returns the entropy in bits of whole actions, with each continuous control taken as low, middle or high."""
    episodes, uses = count_actions([*controls.choices.T, *controls.ranks.T // _THIRD], counts)
    return np.bincount(episodes, uses / counts[episodes] * np.log2(counts[episodes] / uses))
