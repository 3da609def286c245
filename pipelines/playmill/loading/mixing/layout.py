"""Joins the controls and classes of several datasets by name, and refuses datasets that one batch cannot hold."""

from collections.abc import Mapping
from itertools import chain

import numpy as np

from playmill.loading.batches import Batch
from playmill.loading.dataset import Dataset
from playmill.model.errors import PlaymillError, listed
from playmill.model.names import ACTION, BRANCHES, LABEL, NO_CLASS, OBS, REWARD, SAMPLE_ID, is_pad_of
from playmill.model.schema import Tensor
from playmill.tables.columns import Array, mask_at

DATASET = "dataset"
"""The tensor that says which dataset each sample came from, as an index into the mix's names."""
_TARGETS = (LABEL, ACTION, BRANCHES)
_MAY_BE_LACKING = {name for each in (*_TARGETS, REWARD) for name in (each, is_pad_of(each))}
Datasets = Mapping[str, Dataset]


def mask_of(target: str) -> str:
    return f"{target}_mask"


class Layout:
    """The tensors of a mix's samples, and where each dataset's controls and classes lie in them."""

    def __init__(self, datasets: Datasets) -> None:
        """Raises a `PlaymillError` that names two of the datasets, if they cannot be mixed."""
        self._datasets = list(datasets.values())
        own_names = {label: _names_by_target(data) for label, data in datasets.items()}
        _require_same_tensors(datasets)
        _require_same_meanings(datasets, own_names)
        every = {target: [own.get(target, ()) for own in own_names.values()] for target in _TARGETS}
        self.names = {target: tuple(dict.fromkeys(chain(*lists))) for target, lists in every.items() if any(lists)}
        """The joined classes of `label`, and the joined controls of `action` and `branches`, as they are first met."""
        numbers = {target: {name: at for at, name in enumerate(names)} for target, names in self.names.items()}
        self._places = [
            {target: np.array([numbers[target][name] for name in names]) for target, names in own.items()}
            for own in own_names.values()
        ]

        tensors = {SAMPLE_ID: Tensor(name=SAMPLE_ID, shape=(), dtype="int64")}
        tensors |= {each.name: each for data in self._datasets for each in data._reader.tensors}
        for target in self.names.keys() & {ACTION, BRANCHES}:
            shape = (*tensors[target].shape[:-1], len(self.names[target]))
            tensors[target] = tensors[target].model_copy(update={"shape": shape})
        added = [Tensor(name=mask_of(target), shape=(len(each),), dtype="bool") for target, each in self.names.items()]
        added.append(Tensor(name=DATASET, shape=(), dtype="int64"))
        if taken := [each.name for each in added if each.name in tensors]:
            raise PlaymillError(
                f"A mix adds {taken[0]} to its batches: rename your column, or leave it out with only=."
            )
        self.tensors = [*tensors.values(), *added]

        self.bins = {name: values for data in reversed(self._datasets) for name, values in data.bins.items()}
        zero_bins = {name: each.zero for data in self._datasets for name, each in data._manifest.recipe.bins.items()}
        at_rest = np.array([zero_bins.get(name, 0) for name in self.names.get(BRANCHES, ())])
        blanks = {LABEL: NO_CLASS, ACTION: 0, BRANCHES: at_rest, REWARD: np.nan}
        blanks |= dict.fromkeys(map(is_pad_of, blanks), True)
        self._blanks = {name: blank for name, blank in blanks.items() if name in tensors}
        """What a sample has where its dataset has nothing."""

    def place(self, number: int, part: Batch, batch: Batch, rows: Array) -> None:
        """Copies `part`, a batch of the dataset with this number, into these `rows` of the mix's `batch`."""
        places = self._places[number]
        batch[DATASET][rows] = number
        for target, names in self.names.items():
            batch[mask_of(target)][rows] = mask_at(len(names), places[target]) if target in places else False
        for name in self._blanks.keys() - part.keys():
            batch[name][rows] = self._blanks[name]
        for name, values in part.items():
            batch[name][rows] = self._joined(number, name, part) if name in places else values

    def _joined(self, number: int, target: str, part: Batch) -> Array:
        places, values = self._places[number][target], part[target]
        if target == LABEL:
            labels = places[values]
            if self._datasets[number]._reader.windows.pad == "zeros" and is_pad_of(LABEL) in part:
                labels[part[is_pad_of(LABEL)]] = 0
            return np.asarray(labels)
        joined = np.full((*values.shape[:-1], len(self.names[target])), self._blanks[target], values.dtype)
        joined[..., places] = values
        return joined

    def has(self, number: int, target: str) -> bool:
        return target in self._places[number]

    def in_own_terms(self, number: int, target: str, joined: Array) -> Array:
        """Converts a target from the mix's controls or classes to those of one dataset.

        Any class that the dataset lacks becomes the number after its last.
        """
        places = self._places[number][target]
        if target != LABEL:
            return joined[..., places]
        own = np.full(len(self.names[LABEL]) + 1, len(places))
        own[places] = np.arange(len(places))
        return np.asarray(own[np.minimum(joined, len(own) - 1).astype(np.int64)])


def _names_by_target(data: Dataset) -> dict[str, tuple[str, ...]]:
    """Returns the names of the classes or controls of each target that the dataset's batches have."""
    every = {LABEL: data.class_names, **data._manifest.sample_schema.controls}
    return {each.name: tuple(every[each.name]) for each in data._reader.tensors if every.get(each.name)}


def _require_same_tensors(datasets: Datasets) -> None:
    tensors = {label: {each.name: str(each) for each in data._reader.tensors} for label, data in datasets.items()}
    for name in dict.fromkeys(chain(*tensors.values())):
        having = {label: data for label, data in datasets.items() if name in tensors[label]}
        windows = {label: data._reader.windows for label, data in having.items()}
        _require_alike(
            f"the window of {name}",
            {label: each.offsets.get(name, "none") for label, each in windows.items()},
            "Open them with the same windows=.",
        )
        pads = {label: each.pad for label, each in windows.items() if name in each.offsets}
        _require_alike("pad", pads, "Open them with the same pad=.")
        if name not in (ACTION, BRANCHES):
            _require_alike(
                name,
                {label: tensors[label].get(name, "none") for label in (having if name in _MAY_BE_LACKING else tensors)},
                "Build them alike, as with the same recipe.resize, dtype and stack, or leave it out with only=.",
            )
    states = {label: _state_names(data) for label, data in datasets.items() if OBS in tensors[label]}
    _require_alike(
        f"the entries of {OBS}",
        {label: names for label, names in states.items() if names},
        "Choose the same ones with arrays.observations, or leave it out with only=.",
    )


def _state_names(data: Dataset) -> tuple[str, ...]:
    """Returns the names of the entries of `obs`, or none if it is one vector whose entries have no names."""
    schema = data._manifest.sample_schema
    state = schema.input(OBS)
    is_named = state and (state.names or sum(each.input == OBS for each in schema.sensors) > 1)
    return tuple(schema.state_names) if is_named else ()


def _require_same_meanings(datasets: Datasets, names: Mapping[str, Mapping[str, tuple[str, ...]]]) -> None:
    """Raises if a number in the joined targets would stand for one thing in one dataset, and another in the next."""
    for target in _TARGETS:
        counts = {label: count for label, data in datasets.items() if (count := _unnamed(data, target))}
        remedy = "Unnamed ones are joined by position. Name them with arrays.action_names."
        _require_alike(f"the number of unnamed {'classes' if target == LABEL else 'controls'}", counts, remedy)

    ways: dict[str, dict[str, str]] = {}
    sizes: dict[str, dict[str, int]] = {}
    for label, own in names.items():
        recipe, stated = datasets[label]._manifest.recipe, datasets[label]._manifest.sample_schema.branch_sizes
        for name in own.get(ACTION, ()):
            ways.setdefault(name, {})[label] = f"a float with action_scale={recipe.action_scale or 'none'}"
        for name in own.get(BRANCHES, ()):
            bins = recipe.bins.get(name)
            ways.setdefault(name, {})[label] = f"bins with the edges {list(bins.edges)}" if bins else "a choice"
        for name, size in zip(own.get(BRANCHES, ()), stated, strict=False):
            sizes.setdefault(name, {})[label] = size
    for name, own_ways in ways.items():
        remedy = "Build them with the same action_scale, arrays.action_kind, and edges in action_bins."
        _require_alike(f"the control {name}", own_ways, remedy)
    for name, own_sizes in sizes.items():
        _require_alike(f"the number of choices of {name}", own_sizes, "Rename one with arrays.action_names.")


def _unnamed(data: Dataset, target: str) -> int:
    """Counts a recorded target's classes or controls if they are known only by position, as `0` or `action_0` is."""
    names = data.class_names if target == LABEL else data._manifest.recorded_schema.controls.get(target, [])
    by_position = [str(at) if target == LABEL else f"{target}_{at}" for at in range(len(names))]
    is_in_batches = {*names} & {*chain(*_names_by_target(data).values())}  # `action_bins` may have moved them.
    return len(names) if is_in_batches and list(names) == by_position else 0


def _require_alike(what: str, values: Mapping[str, object], remedy: str) -> None:
    """Raises unless the datasets, which are the keys of `values`, all have the same value."""
    first = next(iter(values), "")
    for other in (label for label, value in values.items() if value != values[first]):
        one, another = (listed(each) if isinstance(each, tuple) else each for each in (values[first], values[other]))
        raise PlaymillError(
            f"{first} and {other} cannot be mixed, since they differ in {what}: {first} has {one}, and {other} has "
            f"{another}. {remedy}"
        )
