"""Hides T.E.D.D.'s minimap in a random share of the samples, so that a model cannot learn to rely on it.

The recipe holds the minimap's box, and a draw from each sample's id sets the flag `Picks.hidden` of its frames.
The kernels and transforms then set the box to zero in the flagged frames.
"""

import numpy as np

from playmill.config.stages import RecipeSettings, ShardSettings
from playmill.model.errors import SettingsError
from playmill.model.names import SAMPLE_ID, SPLIT, TRAIN
from playmill.model.schema import Tensor
from playmill.normalize.program import Box
from playmill.recipes.resolve import box_within
from playmill.tables.columns import Array, Columns
from playmill.tables.hashing import uniform

TEDD_SIZE, TEDD_MINIMAP = (270, 480), Box(215, 270, 0, 80)


def minimap_box(frames: Tensor, settings: RecipeSettings) -> Box | None:
    """Returns the minimap's box: the setting `hide_map_box`, or else T.E.D.D.'s for 270×480 frames, or else None.

    Raises if `hide_map_prob` is set and no box is known. A build records the box even if it hides no map, since the
    loader may hide it later.
    """
    height, width, _ = frames.shape
    if settings.hide_map_box:
        return box_within(frames, "hide_map_box", settings.hide_map_box)
    if (height, width) == TEDD_SIZE:
        return TEDD_MINIMAP
    if settings.hide_map_prob:
        raise SettingsError(
            f"hide_map_prob knows the minimap of 270×480 frames only, and these are {height}×{width}: "
            "set hide_map_box=[top,bottom,left,right]."
        )
    return None


def draw_hidden(ids: Array, probability: float, seed: int | str) -> Array:
    """Returns a mask of the samples whose minimap is hidden, each with this probability, by a hash of id and seed."""
    return uniform(ids, "hide", seed) < probability if probability else np.zeros(len(ids), bool)


def hidden_in_version(samples: Columns, settings: ShardSettings) -> Array:
    """Returns the column `map_hidden` for some samples of a merged set. A build hides maps only in train."""
    return np.asarray(
        draw_hidden(samples[SAMPLE_ID], settings.hide_map_prob, settings.seed) & (samples[SPLIT] == TRAIN)
    )
