"""Seeded changes to a sample's images, and what a mirror then does to its controls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np

from playmill.formats.mirrors import known_mirror
from playmill.model.errors import PlaymillError, listed, suggestion
from playmill.model.names import ACTION, BRANCHES, LABEL
from playmill.normalize.changes import changes_of
from playmill.recipes.actions import scaled, unscaled
from playmill.recipes.transforms import Transform
from playmill.tables.columns import Array, Columns
from playmill.tables.hashing import uniform
from playmill.versions.manifest import Manifest

_COLOUR_CHANGES = ("brightness", "contrast", "saturation")
_LONGEST_SHIFT = 1 << 16
_IMAGES = "images"


@dataclass(frozen=True)
class Augment:
    """For `batches` on raw storage. One draw from the seed, the epoch and a sample's id serves all its frames.

    Args:
        shift: Up to this many output pixels along each axis, with the edge repeated.
        brightness: A factor within this much of 1, about black.
        contrast: The same, about mid-grey.
        saturation: The same, about each pixel's luma.
        flip: The chance of a mirror image, from left to right.
        negate: The continuous controls whose sign a mirror changes.
        swap: Pairs of classes, controls or images that a mirror exchanges. Both add to what the format knows.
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
        if any(isinstance(pair, str) or not isinstance(pair, Sequence) or len(pair) != 2 for pair in self.swap or ()):
            raise ValueError(f'swap takes a list of pairs, as in [("left", "right")], not {self.swap!r}.')
        if (self.negate or self.swap) and not self.flip:
            raise ValueError("negate and swap say what a mirror changes, so they need flip, such as flip=0.5.")


class Mirror:
    """Of one version's targets and images."""

    def __init__(self, augment: Augment, manifest: Manifest, class_names: Sequence[str]) -> None:
        schema, self._record = manifest.sample_schema, manifest.recipe
        known = known_mirror({source.format for source in manifest.sources}, schema)
        members = {each.input: each.name for each in schema.sensors}
        names = schema.controls | ({LABEL: list(class_names)} if class_names else {})
        places = {kind: {name: place for place, name in enumerate(each)} for kind, each in names.items()}
        places[_IMAGES] = {
            name: place
            for place, image in enumerate(schema.images)
            for name in (image.name, members.get(image.name, image.name))
        }
        if not known and augment.negate is None and augment.swap is None:
            raise PlaymillError(
                f"flip needs to know what a mirror changes among {listed(chain(*names.values()))}: "
                'give negate=["name"] or swap=[("left", "right")], or swap=[] if it changes nothing.'
            )
        pairs = [*(augment.swap or ()), *(known.swap if known else ())]
        self._orders = _orders([(str(one), str(other)) for one, other in pairs], places)
        self._signs = _signs([*(augment.negate or ()), *(known.negate if known else ())], names.get(ACTION, []))
        images = schema.images
        self.partners = {one.name: images[other].name for one, other in zip(images, self._orders[_IMAGES], strict=True)}
        """By image, the one whose frames it shows in a mirrored sample."""
        for one, other in zip(images, map(images.__getitem__, self._orders[_IMAGES]), strict=True):
            if (one.shape, one.dtype) != (other.shape, other.dtype):
                raise ValueError(f"swap needs images that were recorded alike, and not {one} and {other}.")

    def change_targets(self, batch: Columns, which: Array) -> None:
        if LABEL in batch:
            batch[LABEL][which] = self._orders[LABEL][batch[LABEL][which]]
        if BRANCHES in batch:
            batch[BRANCHES][which] = batch[BRANCHES][which][..., self._orders[BRANCHES]]
        if ACTION in batch:
            order, before = self._orders[ACTION], batch[ACTION][which]
            # Adding zero keeps a control at rest from becoming -0.
            after = scaled(unscaled(before, self._record)[..., order] * self._signs + 0.0, self._record)
            batch[ACTION][which] = np.where((order == np.arange(len(order))) & (self._signs == 1), before, after)


def _orders(pairs: Sequence[tuple[str, str]], places: Mapping[str, Mapping[str, int]]) -> dict[str, Array]:
    """For each kind of name, what comes to each place. A pair such as left and right may be of several kinds."""
    orders = {kind: np.arange(max(each.values(), default=-1) + 1) for kind, each in places.items()}
    for pair in pairs:
        if not (kinds := [kind for kind, each in places.items() if each.keys() >= set(pair)]):
            choices = "; ".join(f"{kind}: {listed(each)}" for kind, each in places.items())
            raise ValueError(f"swap has {pair}, which are not two names of one kind. Choose from {choices}.")
        for kind in kinds:
            both = [places[kind][name] for name in pair]
            if set(orders[kind][both]) != set(both):
                raise ValueError(f"swap has {pair}, and one of them is in another pair too.")
            orders[kind][both] = both[::-1]
    return orders


def _signs(negated: Sequence[str], controls: Sequence[str]) -> Array:
    for name in (each for each in negated if each not in controls):
        raise ValueError(
            f"negate has {name!r}, which is no control in action. {suggestion(str(name), controls)}"
            f"Choose from {listed(controls) or 'none'}. Classes and branches take swap."
        )
    return np.array([-1 if name in negated else 1 for name in controls])


class Augmented(NamedTuple):
    """Of some samples."""

    changes: Array
    is_mirrored: Array
    mirror: Mirror | None

    def part(self, part: slice) -> "Augmented":
        return Augmented(self.changes[part], self.is_mirrored[part], self.mirror)


class Augmenter:
    """An `Augment` that has been found to suit a version."""

    def __init__(
        self, augment: Augment, manifest: Manifest, images: Mapping[str, Transform], class_names: Sequence[str]
    ) -> None:
        """`images` has the transform of each image that is normalised as it is read."""
        if not isinstance(augment, Augment):
            raise TypeError(f"augment takes a playmill.Augment, not {augment!r}.")
        if not manifest.sample_schema.images:
            raise PlaymillError("augment changes images, and this dataset has none.")
        if not images:
            raise PlaymillError("augment works on the recorded frames: build the dataset with storage=raw.")
        for name in (name for name, each in images.items() if not each.area_axes):
            raise PlaymillError(f"augment cannot see into the Python recipe of {name}: write that as a [recipe] table.")
        asked = [name for name in _COLOUR_CHANGES if getattr(augment, name)]
        if asked and not any(each.has_colours for each in images.values()):
            raise PlaymillError(
                f"{asked[0]} needs uint8 colour frames, under a recipe that matches no exact colours as pong and snake "
                f"do. This dataset has {listed(manifest.sample_schema.images)}."
            )
        self._augment, self._mirror = augment, Mirror(augment, manifest, class_names) if augment.flip else None

    def draw(self, ids: Array, key: str) -> Augmented:
        augment = self._augment
        down, right = (
            np.floor(uniform(ids, axis, key) * (2 * augment.shift + 1)) - augment.shift for axis in ("down", "right")
        )
        factors = (1 + getattr(augment, name) * (2 * uniform(ids, name, key) - 1) for name in _COLOUR_CHANGES)
        is_mirrored = uniform(ids, "flip", key) < augment.flip
        return Augmented(changes_of(down, right, is_mirrored, *factors), is_mirrored, self._mirror)
