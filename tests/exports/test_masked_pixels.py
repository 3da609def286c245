"""The pixels that pushes and exports blank are those that the recipe masks."""

import numpy as np
import pytest

from playmill.versions.manifest import read_manifest
from playmill.versions.masks import masked_pixels

BOXES = [[0, 2, 1, 4], [3, 4, 0, 1]]


def covered(size, boxes):
    rows, columns = np.indices(size)
    return np.any([(t <= rows) & (rows < b) & (left <= columns) & (columns < r) for t, b, left, r in boxes], axis=0)


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("size", [None, (6, 8)])
def test_masks_are_in_the_orientation_and_size_of_the_stored_frames(project, flip, size):
    pictures = np.random.default_rng(0).integers(0, 256, (3, 5, 12, 16, 3), np.uint8)
    cameras = dict(zip(("screen", "rear", "side"), pictures, strict=True))
    project.record_arrays("a.npz", **cameras, actions=np.arange(5) % 2)
    version = project.build(
        storage="compact",
        compact={"size": size} if size else {},
        flip_vertical=flip,
        arrays={"observations": list(cameras)},
        recipe={"mask": BOXES},
        recipes={"frames.rear": {"mask": BOXES[0]}, "frames.side": "unit"},
    )
    masks = {"frames": BOXES, "frames.rear": BOXES[:1]}
    upright = {name: covered(size or (12, 16), boxes) for name, boxes in masks.items()}
    found = {name: mask.tolist() for name, mask in masked_pixels(read_manifest(version)).items()}
    assert found == {name: (mask[::-1] if flip else mask).tolist() for name, mask in upright.items()}
