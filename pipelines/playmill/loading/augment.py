"""Draws seeded shifts, colour changes and mirroring for images, and changes a mirrored sample's targets to match."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import chain
from numbers import Integral, Real

import numpy as np

from playmill.formats.mirrors import Mirrored, known_mirror
from playmill.model.errors import PlaymillError, listed, suggestion
from playmill.model.names import ACTION, BRANCHES, LABEL
from playmill.model.schema import Schema
from playmill.normalize.picks import changes_of
from playmill.recipes.actions import ControlRange, scaled, unscaled
from playmill.recipes.bins import Bins
from playmill.recipes.transforms import Transform
from playmill.tables.columns import Array, Columns
from playmill.tables.hashing import uniform
from playmill.versions.manifest import Manifest
from playmill.versions.masks import masked_pixels

_COLOUR_CHANGES = ("brightness", "contrast", "saturation")
_LONGEST_SHIFT = 1 << 16
_IMAGES = "images"
_MOST_CHOICES = 1000
Places = Mapping[str, Mapping[str, int]]
"""Maps each kind of name that can be swapped, such as classes or images, to the position of each name."""


@dataclass(frozen=True, repr=False)
class Augment:
    """Says how `batches` should vary the images of a raw, compact or video version.

    All frames of a sample change alike, by a draw from the seed, the epoch and the sample's id.

    Colour changes touch uint8 colour frames alone, and are rounded once. Masked pixels change as black ones do, and
    frames of zeros that pad stay zeros.

    Args:
        shift: Moves the image by up to this many output pixels along each axis, with the edge repeated.
        brightness: Colours are multiplied by a random factor that is within this much of 1.
        contrast: Each colour's distance from mid-grey is multiplied by such a factor.
        saturation: Each colour's distance from its pixel's luma is multiplied by such a factor.
        flip: The chance of a mirror image, from left to right.
        negate: The continuous or binned controls whose sign a mirror changes, in their own units.
        swap: Pairs of classes, controls or images that a mirror exchanges, or of a branch's choices, as in
            `("turn=1", "turn=2")`. `negate` and `swap` add to the rules that the recordings' format has built in.

    Example:
        ```python
        augment = playmill.Augment(shift=4, brightness=0.2, flip=0.5, negate=["mouse_dx"], swap=[("a", "d")])
        batches = data.batches(64, epoch=0, augment=augment)
        ```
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

    def __repr__(self) -> str:
        given = (each.name for each in fields(self) if getattr(self, each.name) != each.default)
        return f"Augment({', '.join(f'{name}={getattr(self, name)!r}' for name in given)})"


def require_augmentable(augment: Augment, manifest: Manifest, images: Mapping[str, Transform]) -> None:
    """Raises unless `augment` can be applied to this version's images.

    `images` has the transform of each image that is normalised as it is read, so it is empty for `normalized` storage.
    """
    if not isinstance(augment, Augment):
        raise TypeError(f"augment takes a playmill.Augment, not {augment!r}.")
    if not manifest.sample_schema.images:
        raise PlaymillError("augment changes images, and this dataset has none.")
    if manifest.frame_files and not images:
        raise PlaymillError("augment changes images, and only= leaves them out.")
    if not images:
        raise PlaymillError(
            "augment works on the recorded frames: build the dataset with storage=raw, compact or video."
        )
    if name := next((name for name, each in images.items() if not each.area_axes), None):
        raise PlaymillError(f"augment cannot see into the Python recipe of {name}: write that as a [recipe] table.")
    asked = [name for name in _COLOUR_CHANGES if getattr(augment, name)]
    if asked and not any(each.has_colours for each in images.values()):
        streams = manifest.sample_schema.images
        if any(each.dtype == "uint8" and each.shape[2] == 3 for each in streams):
            raise PlaymillError(f"{asked[0]} would hide the exact colours that this recipe looks for: leave it out.")
        raise PlaymillError(f"{asked[0]} needs uint8 colour frames, and this dataset has {listed(streams)}.")


def draw_changes(augment: Augment, ids: Array, key: str) -> Array:
    """Draws each sample's random shift, flip and colour change, and returns them as the rows that `changes_of` makes.

    The draws depend only on the sample's id and on `key`, which is the epoch's seed.
    """
    down, right = (
        np.floor(uniform(ids, axis, key) * (2 * augment.shift + 1)) - augment.shift for axis in ("down", "right")
    )
    factors = (1 + getattr(augment, name) * (2 * uniform(ids, name, key) - 1) for name in _COLOUR_CHANGES)
    return changes_of(down, right, uniform(ids, "flip", key) < augment.flip, *factors)


class Mirror:
    """Knows what else changes when a sample's images are flipped left to right: which controls, classes and cameras.

    It joins `augment.negate` and `augment.swap` with the rules of the recordings' format, and raises if there are none
    or if they do not fit the dataset.
    """

    def __init__(self, augment: Augment, manifest: Manifest, ranges: Mapping[str, Mapping[str, ControlRange]]) -> None:
        negate, swap = augment.negate, augment.swap
        schema, class_names = manifest.sample_schema, manifest.class_names
        self._record = manifest.recipe
        known = known_mirror({source.format for source in manifest.sources}, manifest.recorded_schema)
        if not known and negate is None and swap is None:
            raise PlaymillError(
                f"flip needs to know what a mirror changes among {listed(chain(class_names, *ranges.values()))}: "
                'give negate=["name"] or swap=[("left", "right")], or swap=[] if it changes nothing.'
            )
        pairs, known = [(str(one), str(other)) for one, other in swap or ()], known or Mirrored()
        controls, self._branches = ranges.get(ACTION, {}), ranges.get(BRANCHES, {})
        bins, negated = self._record.bins, {*(negate or ()), *known.negate}
        _require_kinds(negate or (), pairs, {**controls, **{name: self._branches[name] for name in bins}})
        _require_mirrored_bins(negated, pairs, bins, self._branches)
        self._signs = np.array([-1 if name in negated else 1 for name in controls])
        self._orders = _orders([*pairs, *known.swap], _places(schema, class_names, self._branches))
        for name in negated & bins.keys():
            self._orders[_choices_of(name)] = self._orders[_choices_of(name)][::-1]
        partners = {one: schema.images[at] for one, at in zip(schema.images, self._orders[_IMAGES], strict=True)}
        masks = masked_pixels(manifest)
        for one, other in partners.items():
            if (one.shape, one.dtype) != (other.shape, other.dtype):
                raise ValueError(f"swap needs images that were recorded alike, and not {one} and {other}.")
            if not np.array_equal(masks.get(one.name, False), masks.get(other.name, False)):
                raise ValueError(f"swap would show what a mask hides: give {one.name} and {other.name} the same mask.")
        self.partners = {one.name: other.name for one, other in partners.items()}
        """Maps each image to the image whose frames it shows in a mirrored sample."""

    def change_targets(self, batch: Columns, which: Array) -> None:
        """Changes `batch`'s labels and actions in place to suit flipped images, where the mask `which` is true."""
        if LABEL in batch:
            batch[LABEL][which] = self._orders[LABEL][batch[LABEL][which]]
        if BRANCHES in batch:
            choices = batch[BRANCHES][which]
            for place, (name, branch) in enumerate(self._branches.items()):
                if (order := self._orders.get(_choices_of(name))) is not None:
                    choices[..., place] = order[choices[..., place] - int(branch.lowest)] + int(branch.lowest)
            batch[BRANCHES][which] = choices[..., self._orders[BRANCHES]]
        if ACTION in batch:
            order, before = self._orders[ACTION], batch[ACTION][which]
            # Adding zero keeps a control at rest from becoming -0.
            after = scaled(unscaled(before, self._record)[..., order] * self._signs + 0.0, self._record)
            batch[ACTION][which] = np.where((order == np.arange(len(order))) & (self._signs == 1), before, after)


def _places(schema: Schema, class_names: Sequence[str], branches: Mapping[str, ControlRange]) -> Places:
    names = schema.controls | ({LABEL: list(class_names)} if class_names else {})
    for name, (_, lowest, highest) in branches.items():
        if highest - lowest < _MOST_CHOICES:
            names[_choices_of(name)] = [f"{name}={choice}" for choice in range(int(lowest), int(highest) + 1)]
    members = {each.input: each.name for each in schema.sensors}
    images = {
        name: at for at, each in enumerate(schema.images) for name in (each.name, members.get(each.name, each.name))
    }
    return {kind: {name: at for at, name in enumerate(each)} for kind, each in names.items()} | {_IMAGES: images}


def _choices_of(branch: str) -> str:
    return f"choices of {branch}"


def _orders(pairs: Sequence[tuple[str, ...]], places: Places) -> dict[str, Array]:
    """Returns, for each kind of name in `places`, the permutation of its positions that swaps each of `pairs`.

    A pair applies to every kind that has both names. Raises if no kind has, or if a name is in two different pairs.
    """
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


def _require_mirrored_bins(
    negated: Collection[str], pairs: Sequence[tuple[str, str]], bins: Mapping[str, Bins], branches: Collection[str]
) -> None:
    """Raises if a binned control is negated or swapped, and its bins have no exact counterparts."""
    if wrong := [name for name, each in bins.items() if name in negated and not each.is_symmetric]:
        raise ValueError(
            f"A mirror negates {wrong[0]}, whose bins differ on the two sides of zero. "
            "In action_bins, give it a count, or edges such as [-20, -5, 5, 20]."
        )
    for pair in (pair for pair in pairs if all(name in branches for name in pair)):
        if len({bins[name].edges if name in bins else None for name in pair}) > 1:
            raise ValueError(f"swap has {pair}, whose bins differ. In action_bins, give both the same list of edges.")


def _require_kinds(
    negated: Sequence[str], pairs: Sequence[tuple[str, str]], controls: Mapping[str, ControlRange]
) -> None:
    """Raises if `negated` names anything but a continuous control, or if a pair swaps such a control with a button.

    A control that is always 0 counts as either kind.
    """
    kinds = {name: each.kind for name, each in controls.items() if each.lowest or each.highest}
    continuous = [name for name in controls if kinds.get(name) != "button"]
    if wrong := [name for name in negated if name not in continuous]:
        raise ValueError(
            f"negate has {wrong[0]!r}, which is not among the continuous controls ({listed(continuous) or 'none'}). "
            f"{suggestion(str(wrong[0]), continuous)}Buttons and classes take swap, as do choices: "
            '("turn=1", "turn=2").'
        )
    for pair in pairs:
        if len({kinds[name] for name in pair if name in kinds}) > 1:
            raise ValueError(f"swap has {pair}, of which only one is a button.")
