"""Finds the pixels that a version's recipe hides with a `mask`, so that pushes and exports can leave them out."""

import numpy as np

from playmill.model.schema import Stream
from playmill.normalize.program import Box
from playmill.recipes.builtin import RECIPES
from playmill.recipes.record import RecipeRecord
from playmill.recipes.resolve import for_images, stored_frames
from playmill.tables.columns import Array
from playmill.versions.manifest import Manifest


def masked_pixels(manifest: Manifest) -> dict[str, Array]:
    """Returns a (height, width) bool array for each image input that has a mask, true where the mask covers it.

    The arrays match the frames as they are stored: after `compact.size`, and before `flip_vertical`.
    """
    schema, found = manifest.stored_schema, {}
    for image in schema.images:
        record = manifest.recipe.of(image, schema)
        if boxes := _upright_boxes(record, image):
            found[image.name] = np.zeros(image.shape[:2], bool)
            for top, bottom, left, right in map(stored_frames(record, image, schema).stored_box, boxes):
                found[image.name][top:bottom, left:right] = True
    return found


def _upright_boxes(record: RecipeRecord, image: Stream) -> tuple[Box, ...]:
    if record.own:
        return for_images(record.own, image, None).masks
    return RECIPES[record.name].masks if record.name in RECIPES else ()
