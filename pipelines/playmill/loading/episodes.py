"""Finds the samples of an episode by its id, for `Dataset.episode`."""

import operator
from typing import SupportsIndex

import numpy as np

from playmill.loading.arguments import quoted
from playmill.loading.samples import SampleReader
from playmill.model.errors import PlaymillError
from playmill.model.names import EPISODE_ID, SPLIT
from playmill.tables.columns import Array, to_numpy

_EXAMPLE = "data.episode(data.episodes.episode_id.iloc[0])"


def positions_of_episode(reader: SampleReader, episode_id: SupportsIndex, among: Array | None) -> Array:
    """Returns the positions in the split of an episode's samples, in the order of play.

    `among` has a subset's positions. Copies of an episode share its id, and the first with a sample here is taken.
    """
    try:
        wanted = operator.index(episode_id)
    except TypeError:
        rounded = " A float has lost some of the id's digits." * isinstance(episode_id, float | np.floating)
        raise TypeError(
            f"episode takes one whole episode_id, as in {_EXAMPLE}, not {quoted(episode_id)}.{rounded}"
        ) from None
    table = reader.episodes
    if EPISODE_ID not in table.column_names:
        raise PlaymillError("This version has format 1, whose episodes have no ids: build the store again.")
    rows = np.flatnonzero(to_numpy(table[EPISODE_ID]) == wanted).tolist()
    for row in rows:
        positions = reader.timeline.positions_in(row)
        if len(positions := positions if among is None else positions[np.isin(positions, among)]):
            return positions
    if not rows:
        raise PlaymillError(f"This version has no episode with the id {wanted}. Take an id from its table: {_EXAMPLE}.")
    if (split := table[SPLIT][rows[0]].as_py()) not in reader.splits.names:
        raise PlaymillError(f'The episode {wanted} is in the {split} split: open split="{split}" or split="all".')
    raise PlaymillError(f"This subset has no sample of the episode {wanted}: ask the whole dataset for it.")
