"""Finds the pixels that a version's recipe hides with a `mask`, so that pushes and exports can leave them out."""

import numpy as np

from playmill.model.schema import Schema, Stream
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
    schema = manifest.stored_schema
    masks = {image.name: pixels_masked_in(manifest.recipe, image, schema) for image in schema.images}
    return {name: mask for name, mask in masks.items() if mask is not None}


def pixels_masked_in(recipe: RecipeRecord, image: Stream, schema: Schema) -> Array | None:
    """Returns one image's array of `masked_pixels`, or None if the recipe masks none of it."""
    record = recipe.of(image, schema)
    if not (boxes := masked_boxes(record, image)):
        return None
    mask = np.zeros(image.shape[:2], bool)
    for top, bottom, left, right in map(stored_frames(record, image, schema).stored_box, boxes):
        mask[top:bottom, left:right] = True
    return mask


def masked_boxes(record: RecipeRecord, image: Stream) -> tuple[Box, ...]:
    """Returns the boxes of the upright frame that an image's own recipe masks."""
    if record.own:
        return for_images(record.own, image, None).masks
    return RECIPES[record.name].masks if record.name in RECIPES else ()
