"""Checks the `windows` argument, and finds the steps that a window shows before and after a sample."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from playmill.model.errors import PlaymillError, suggestion
from playmill.model.names import EPISODE_ROW, INDEX, POSITION, SAMPLE_ID, TASK, TERMINATED, TIME, TRUNCATED, is_pad_of
from playmill.model.own_columns import TEXT
from playmill.model.schema import Schema, Tensor
from playmill.scores.names import SCORE
from playmill.tables.columns import Array
from playmill.versions.manifest import Manifest
from playmill.versions.splits import Splits

Pad = Literal["repeat", "zeros"]
Offsets = Mapping[str, Iterable[int]]
"""The `windows` argument: for each tensor's name, the steps to give, as offsets from a sample's own step."""
_ON_REQUEST = {TERMINATED: "bool", TRUNCATED: "bool", SAMPLE_ID: "int64", TIME: "float64", TASK: TEXT, SCORE: "float32"}
"""The types of the label table's columns that a batch has if `windows` or `only` names them."""
_FARTHEST = 1 << 31
_NONE = -1


class Windows:
    """The checked `windows`, `pad` and `only` arguments, and the tensors that a sample has with them."""

    def __init__(self, given: Offsets | None, pad: Pad, manifest: Manifest, only: Iterable[str] | None = None) -> None:
        if pad not in get_args(Pad):
            raise ValueError(f'pad must be "repeat" or "zeros", not {pad!r}.')
        if given is not None and not isinstance(given, Mapping):
            raise TypeError(f'windows takes offsets by tensor, as in {{"frames": [-2, -1, 0]}}, not {given!r}.')
        schema = manifest.sample_schema
        if given and not schema.timeline:
            raise PlaymillError(
                f"Windows need a timeline of single steps, and these recordings ({schema}) have none: "
                "leave out windows=."
            )
        if not isinstance(only, Iterable | None):
            raise TypeError(f'only takes a list of names, as in ["frames", "action"], not {only!r}.')
        self.only = None if only is None else (only,) if isinstance(only, str) else tuple(only)
        usual = [*manifest.tensors, *manifest.columns]
        known = [*usual, *(Tensor(name=name, shape=(), dtype=dtype) for name, dtype in _ON_REQUEST.items())]
        for argument, names in (("windows", given), ("only", self.only)):
            _require_known(argument, names or (), [each.name for each in known], schema)
        self.offsets = {name: _whole_numbers(name, offsets) for name, offsets in (given or {}).items()}
        self.pad = pad
        unwindowed = {each.name for each in usual} if self.only is None else set(self.only) - {SAMPLE_ID}
        if not (wanted := [each for each in known if each.name in unwindowed or each.name in self.offsets]):
            raise ValueError(f"only must name a tensor, such as {usual[0].name!r}.")
        self.of_labels = [each for each in wanted if each not in manifest.tensors]
        """The wanted tensors that are columns of the label table, and not in the shards. Each has one step's shape."""
        self.tensors: list[Tensor] = []
        for tensor in wanted:
            if tensor.name not in self.offsets:
                self.tensors.append(tensor)
                continue
            length = len(self.offsets[tensor.name])
            step = tensor.shape[1:] if schema.input(tensor.name) else tensor.shape
            self.tensors.append(tensor.model_copy(update={"shape": (length, *step)}))
            self.tensors.append(Tensor(name=is_pad_of(tensor.name), shape=(length,), dtype="bool"))


def _require_known(argument: str, names: Iterable[str], known: list[str], schema: Schema) -> None:
    for name in (each for each in names if each not in known):
        holder = next((each.input for each in schema.sensors if each.name == name), None)
        advice = f"It is in {holder}. " if holder else suggestion(str(name), known)
        raise ValueError(f"{argument} names {name!r}, which is no tensor. {advice}Choose from {', '.join(known)}.")


def _whole_numbers(name: str, given: Iterable[int]) -> tuple[int, ...]:
    try:
        offsets = () if isinstance(given, set) else tuple(map(operator.index, given))
    except TypeError:
        offsets = ()
    if not offsets or max(map(abs, offsets)) > _FARTHEST:
        raise ValueError(
            f"The window of {name} must be a list of whole steps from the sample's own, "
            f"such as [-2, -1, 0] or range(8), not {given!r}."
        )
    return offsets


class Timeline:
    """Puts a split's shuffled samples back in recorded order, to find the steps before and after a sample.

    A stretch is a run of consecutive steps: an episode, or a part of one between gaps.
    """

    def __init__(self, version: Path, manifest: Manifest, split: str) -> None:
        stored = Splits.named(version, manifest, split)
        steps, lasts = stored.timeline()
        self._positions = steps[POSITION].astype(np.min_scalar_type(-stored.samples))
        self.places = np.empty_like(self._positions)
        """The place of each of the split's samples in recorded order."""
        self.places[self._positions] = np.arange(stored.samples)

        # `next_sample_id` would not do: T.E.D.D.'s rows have none, and `evaluate` still needs their order.
        ends_episode = np.diff(steps[EPISODE_ROW], append=_NONE) != 0
        self._stops = 1 + np.flatnonzero(ends_episode | (np.diff(steps[INDEX], append=0) != 1))
        self._starts = np.append(0, self._stops[:-1])
        self._episodes = steps[EPISODE_ROW][self._stops - 1]
        own_lasts = lasts[self._episodes]
        self._lasts = np.where(ends_episode[self._stops - 1] & (own_lasts != _NONE), stored.samples + own_lasts, _NONE)

    def stretches(self) -> list[tuple[Array, int | None]]:
        """Returns each run of consecutive steps as its samples' positions in the split, in recorded order.

        With each comes the position of the observation that followed its last action, or None.
        """
        lasts = (None if last == _NONE else last for last in self._lasts.tolist())
        return list(zip(np.split(self._positions.astype(np.int64), self._starts[1:]), lasts, strict=True))

    def positions_in(self, episode_row: int) -> Array:
        """Returns the positions of the samples of this row of the table of episodes, in recorded order."""
        own = np.flatnonzero(self._episodes == episode_row)
        start, stop = (self._starts[own[0]], self._stops[own[-1]]) if len(own) else (0, 0)
        return self._positions[start:stop].astype(np.int64)

    def stretch_of(self, places: Array) -> Array:
        """Returns the number of the run of consecutive steps that has each of these `places`."""
        return np.searchsorted(self._stops, places, side="right")

    def reach(self, positions: Array, offsets: Sequence[int], *, is_input: bool = False) -> tuple[Array, Array]:
        """Returns two arrays of (samples, offsets): the position of the step at each offset, and whether it is padding.

        An offset that leaves the sample's run of consecutive steps is padding, and gives the nearest step in the run.
        With `is_input`, the run includes the observation after the episode's last action.
        """
        places = self.places[positions, None].astype(np.int64)
        stretches = self.stretch_of(places)
        stops, lasts = self._stops[stretches], self._lasts[stretches]
        wanted = places + offsets
        nearest = np.clip(wanted, self._starts[stretches], stops - 1 + ((lasts != _NONE) & is_input))
        found = np.where(nearest == stops, lasts, self._positions[np.minimum(nearest, stops - 1)])
        return found, nearest != wanted
