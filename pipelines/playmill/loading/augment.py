"""Draws the seeded shifts, colour changes and mirroring that `batches` can apply to each sample's images."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np

from playmill.loading.mirror import Mirror
from playmill.model.errors import PlaymillError, listed
from playmill.normalize.changes import changes_of
from playmill.recipes.transforms import Transform
from playmill.tables.columns import Array
from playmill.tables.hashing import uniform
from playmill.versions.manifest import Manifest

_COLOUR_CHANGES = ("brightness", "contrast", "saturation")
_LONGEST_SHIFT = 1 << 16


@dataclass(frozen=True)
class Augment:
    """Says how `batches` should vary the images of a raw or compact version, as in `Augment(shift=4, flip=0.5)`.

    All frames of a sample change alike, by a draw from the seed, the epoch and the sample's id.

    Colour changes touch uint8 colour frames alone, and are rounded once. Masked pixels change as black ones do, and
    frames of zeros that pad stay zeros.

    Args:
        shift: Up to this many output pixels along each axis, with the edge repeated.
        brightness: A factor within this much of 1, about black.
        contrast: The same, about mid-grey.
        saturation: The same, about each pixel's luma.
        flip: The chance of a mirror image, from left to right.
        negate: The continuous controls whose sign a mirror changes, in their own units.
        swap: Pairs of classes, controls or images that a mirror exchanges, or of a branch's choices, as in
            `("turn=1", "turn=2")`. Both add to what the format knows.
    """

    shift: int = 0
    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    flip: float = 0
    negate: Sequence[str] | None = None
    swap: Sequence[Sequence[str]] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.shift, Integral) and 0 <= self.shift <= _LONGEST_SHIFT):
            raise ValueError(f"shift must be a whole number of pixels from 0, not {self.shift!r}.")
        for name in (*_COLOUR_CHANGES, "flip"):
            value = getattr(self, name)
            if value is True or not (isinstance(value, Real) and 0 <= float(value) <= 1):
                raise ValueError(f"{name} must be a number from 0 to 1, such as 0.5, not {value!r}.")
        if isinstance(self.negate, str):
            raise ValueError(f"negate takes a list of names, as in [{self.negate!r}].")
        for name in (name for name in ("negate", "swap") if getattr(self, name) is not None):
            object.__setattr__(self, name, tuple(getattr(self, name)))  # An iterator would serve only once.
        if any(not isinstance(pair, tuple | list) or len(pair) != 2 for pair in self.swap or ()):
            raise ValueError(f'swap takes a list of pairs, as in [("left", "right")], not {self.swap!r}.')
        if (self.negate or self.swap) and not self.flip:
            raise ValueError("negate and swap say what a mirror changes, so they need flip, such as flip=0.5.")


class Augmented(NamedTuple):
    """The augmentation that was drawn for some samples."""

    changes: Array
    """A row for each sample, as `normalize/changes.py` lays it out."""
    is_mirrored: Array
    mirror: Mirror | None

    def part(self, part: slice) -> "Augmented":
        return Augmented(self.changes[part], self.is_mirrored[part], self.mirror)


class Augmenter:
    """Checks that an `Augment` suits a version, and then draws the changes for its samples."""

    def __init__(
        self, augment: Augment, manifest: Manifest, images: Mapping[str, Transform], mirror: Callable[[], Mirror]
    ) -> None:
        """`images` has the transform of each image that is normalised as it is read."""
        if not isinstance(augment, Augment):
            raise TypeError(f"augment takes a playmill.Augment, not {augment!r}.")
        if not manifest.sample_schema.images:
            raise PlaymillError("augment changes images, and this dataset has none.")
        if not images:
            raise PlaymillError("augment works on the recorded frames: build the dataset with storage=raw or compact.")
        if name := next((name for name, each in images.items() if not each.area_axes), None):
            raise PlaymillError(f"augment cannot see into the Python recipe of {name}: write that as a [recipe] table.")
        asked = [name for name in _COLOUR_CHANGES if getattr(augment, name)]
        if asked and not any(each.has_colours for each in images.values()):
            streams = manifest.sample_schema.images
            if any(each.dtype == "uint8" and each.shape[2] == 3 for each in streams):
                raise PlaymillError(
                    f"{asked[0]} would hide the exact colours that this recipe looks for: leave it out."
                )
            raise PlaymillError(f"{asked[0]} needs uint8 colour frames, and this dataset has {listed(streams)}.")
        self._augment = augment
        self._mirror = mirror() if augment.flip else None

    def draw(self, ids: Array, key: str) -> Augmented:
        augment = self._augment
        down, right = (
            np.floor(uniform(ids, axis, key) * (2 * augment.shift + 1)) - augment.shift for axis in ("down", "right")
        )
        factors = (1 + getattr(augment, name) * (2 * uniform(ids, name, key) - 1) for name in _COLOUR_CHANGES)
        is_mirrored = uniform(ids, "flip", key) < augment.flip
        return Augmented(changes_of(down, right, is_mirrored, *factors), is_mirrored, self._mirror)
