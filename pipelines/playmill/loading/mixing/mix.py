"""Reads several datasets as one, in batches that have a set share of each."""

import math
import os
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, NoReturn, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from playmill.loading.arguments import made_by, quoted, unlike_a_data_loader
from playmill.loading.augment import Augment, draw_changes
from playmill.loading.batches import BATCHES_AHEAD, Batch, Batches, BufferPool, Unfilled
from playmill.loading.dataset import USUAL_BUFFER_MB, Dataset, reading_threads, require_options, share_of_epoch
from playmill.loading.mixing.layout import Layout
from playmill.loading.mixing.order import draws, quotas, woven
from playmill.loading.order import epoch_key
from playmill.loading.samples import Request
from playmill.model.errors import listed, suggestion
from playmill.model.names import BRANCHES, LABEL
from playmill.model.summary import Summary
from playmill.recipes.minimap import draw_hidden
from playmill.tables.columns import Array, numbered

Value = TypeVar("Value")


def mix(datasets: Mapping[str, tuple[Dataset, float]]) -> "Mix":
    """Joins several datasets into one source of batches, in which each has a set share.

    Controls and classes are joined by name.

    Args:
        datasets: A dataset and its weight, by name. With the weights 3 and 1, three of four samples come from the
            first dataset, whatever the two sizes are.

    Raises:
        PlaymillError: If one batch cannot hold them all, as when their frames differ in size.

    Example:
        ```python
        doom, quake = playmill.open_dataset("doom/store"), playmill.open_dataset("quake/store")
        both = playmill.mix({"doom": (doom, 3), "quake": (quake, 1)})
        ```
    """
    example = 'as in {"doom": (doom, 3), "quake": (quake, 1)}'
    if not isinstance(datasets, Mapping) or not datasets:
        raise TypeError(f"mix takes a dataset and its weight by name, {example}, not {quoted(datasets)}.")
    for name, pair in datasets.items():
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], Dataset)
        if not (isinstance(name, str) and is_pair):
            raise TypeError(f"mix takes a dataset and its weight by name, {example}, not {name!r}: {pair!r}.")
        if not (isinstance(pair[1], Real) and 0 < pair[1] < math.inf):
            raise ValueError(f"The weight of {name} must be a finite number above 0, not {pair[1]!r}.")
    return Mix({name: pair[0] for name, pair in datasets.items()}, [pair[1] for pair in datasets.values()])


def require_data(call: str, data: object) -> None:
    """Raises a TypeError that says what to do, unless `data` is a `Dataset` or a `Mix`."""
    if isinstance(data, Dataset | Mix):
        return
    advice = "Give what playmill.open_dataset returns."
    if isinstance(data, str | os.PathLike):
        advice = "Open it first, with playmill.open_dataset."
    elif isinstance(data, Batches):
        advice = "Give data in place of data.batches(...)."
    elif isinstance(data, list | tuple):
        advice = "Join several with playmill.mix."
    raise TypeError(f"{call} takes a playmill dataset, not a {type(data).__name__}. {advice}")


class Mix:
    """Several datasets that are read as one. Get one from `mix`.

    `len(both)` is the samples of an epoch, which are as many as the datasets have together. A mix can be pickled.

    Example:
        ```python
        both = playmill.mix({"doom": (doom, 3), "quake": (quake, 1)})
        print(len(both), both.shares)
        ```
    """

    @made_by('playmill.mix({"doom": (doom, 3), "quake": (quake, 1)})')
    def __init__(self, datasets: dict[str, Dataset], weights: list[float]) -> None:
        self._datasets, self._layout = datasets, Layout(datasets)
        self._quotas = quotas(weights, len(self))
        if not self._quotas.all():
            raise ValueError(
                f"The weight of {self.names[self._quotas.argmin()]} gives it no sample among the {len(self):,} of an "
                "epoch: raise it, or leave that dataset out."
            )

    def __repr__(self) -> str:
        shares = ", ".join(f"{share:.0%} {name}" for name, share in self.shares.items())
        return f"<playmill.Mix: {len(self):,} samples an epoch, {shares}>"

    def _repr_html_(self) -> str:
        rows = [(name, f"{self.shares[name]:.0%} from {data._title}") for name, data in self._datasets.items()]
        rows += [("tensors", ", ".join(map(str, self._layout.tensors)))]
        return Summary(f"Mix of {len(self):,} samples an epoch", rows).as_html()

    if not TYPE_CHECKING:  # A type checker then still reports that a mix cannot be indexed.

        def __getitem__(self, _: object) -> NoReturn:
            raise TypeError("A mix draws by weights, and has no sample i: read it with batches(size).")

    def __len__(self) -> int:
        return sum(map(len, self._datasets.values()))

    @property
    def names(self) -> tuple[str, ...]:
        """The datasets' names, indexed by a batch's `dataset`."""
        return tuple(self._datasets)

    @property
    def shares(self) -> dict[str, float]:
        """Each dataset's share of an epoch's samples, by name."""
        return dict(zip(self.names, (self._quotas / len(self)).tolist(), strict=True))

    @property
    def class_names(self) -> tuple[str, ...]:
        """The names of all the datasets' classes, indexed by label."""
        return self._layout.names.get(LABEL, ())

    @property
    def controls(self) -> dict[str, dict[str, str]]:
        """The joined controls in `action` and `branches`, each with its kind. A button is one in every dataset."""
        joined = {
            target: dict.fromkeys(each, "button") for target, each in self._layout.names.items() if target != LABEL
        }
        for number, data in enumerate(self._datasets.values()):
            for target in (each for each in joined if self._layout.has(number, each)):
                joined[target] |= {name: kind for name, kind in data.controls[target].items() if kind != "button"}
        return joined

    @property
    def branch_sizes(self) -> tuple[int, ...]:
        """How many choices each control in `branches` has."""
        sizes = dict.fromkeys(self._layout.names.get(BRANCHES, ()), 0)
        for number, data in enumerate(self._datasets.values()):
            if self._layout.has(number, BRANCHES):
                own = zip(data.controls[BRANCHES], data.branch_sizes, strict=True)
                sizes |= {name: max(size, sizes[name]) for name, size in own}
        return tuple(sizes.values())

    @unlike_a_data_loader
    def batches(
        self,
        size: int,
        *,
        seed: int = 0,
        epoch: int = 0,
        rank: int = 0,
        world_size: int = 1,
        start: int = 0,
        balance: bool = False,
        weights: Mapping[str, ArrayLike] | None = None,
        hide_map_prob: float = 0,
        augment: Augment | Mapping[str, Augment] | None = None,
        workers: int | None = None,
        buffer_mb: float = USUAL_BUFFER_MB,
    ) -> Batches:
        """Returns one epoch, read ahead on threads. `Dataset.batches` explains the arguments.

        A batch also has `dataset`, an index into `names`, and for each target a mask, such as `action_mask`, which is
        true for the controls or classes that the sample's dataset has.

        Args:
            balance: Make the classes of each dataset equally likely. The datasets keep their shares.
            weights: For any of the datasets, by name, a number for each of its rows. The datasets keep their shares.
            augment: One for all the datasets, or one for any of them, by name.
            buffer_mb: The datasets with video storage divide it by their shares.

        Example:
            ```python
            for batch in both.batches(64, epoch=0):
                is_from_doom = batch["dataset"] == both.names.index("doom")
            ```
        """
        require_options(size, balance, weights, hide_map_prob, buffer_mb, consecutive=0)
        share = share_of_epoch(len(self), start, rank, world_size)
        datasets, key = list(self._datasets.values()), epoch_key(seed, epoch)
        augments = [augment] * len(datasets) if isinstance(augment, Augment) else self._by_name("augment", augment)
        mirrors = [data._prepare(hide_map_prob, each) for data, each in zip(datasets, augments, strict=True)]
        chances = [
            data._weights(balance, each) for data, each in zip(datasets, self._by_name("weights", weights), strict=True)
        ]
        positions = self._draws(seed, int(epoch), chances, buffer_mb, size * world_size)
        sources = numbered(self._quotas)[0]
        order = woven(self._quotas, key)[share]

        workers = reading_threads(workers, any(data._reader.clipped for data in datasets))
        ahead, most = max(data._reader.jobs_ahead(size, workers) for data in datasets), min(size, len(self))
        own_pools = [data._reader.pools(most, ahead) for data in datasets]
        pools = {each.name: BufferPool(each, most, max(BATCHES_AHEAD, ahead) + 2) for each in self._layout.tensors}

        def job_for(number: int, drawn: Array, batch: Batch, rows: Array) -> Callable[[], None]:
            data, own, augment = datasets[number], positions[drawn], augments[number]
            # These go by the draw, and not by the sample, so that a sample that comes twice is changed afresh.
            hidden = draw_hidden(drawn, hide_map_prob, key)
            changes = draw_changes(augment, drawn, key) if augment else None
            request = Request(data._in_split(own), data._ids[own], hidden, changes, mirrors[number])
            return partial(self._fill, number, data._reader.unfilled(request, own_pools[number]), batch, rows)

        def batch_at(first: int) -> Unfilled:
            drawn = order[first : first + size]
            batch = {name: pool.take(len(drawn)) for name, pool in pools.items()}
            rows = {number: np.flatnonzero(sources[drawn] == number) for number in np.unique(sources[drawn]).tolist()}
            return batch, [job_for(number, drawn[own], batch, own) for number, own in rows.items()]

        return Batches(range(0, len(order), size), batch_at, workers, jobs_ahead=ahead)

    def _fill(self, number: int, unfilled: Unfilled, batch: Batch, rows: Array) -> None:
        part, jobs = unfilled
        for job in jobs:
            job()
        self._layout.place(number, part, batch, rows)

    def _by_name(self, argument: str, given: Mapping[str, Value] | None) -> list[Value | None]:
        """Returns an argument's value for each dataset, or None where it has none."""
        if given is not None and not isinstance(given, Mapping):
            raise TypeError(f"In a mix, {argument} takes a dict with some of the keys {listed(self.names)}.")
        for name in (each for each in given or () if each not in self._datasets):
            advice = suggestion(str(name), self.names)
            raise ValueError(
                f"{argument} names {name!r}, which is no dataset. {advice}Choose from {listed(self.names)}."
            )
        return [(given or {}).get(name) for name in self.names]

    def _draws(self, seed: int, epoch: int, chances: list[Array | None], buffer_mb: float, at_once: int) -> Array:
        """Returns the positions that each dataset gives in an epoch, joined, and gives the readers room for video.

        It warns if the `at_once` samples of one step of training cannot all come from different clips.
        """
        shares = self.shares
        of_video = sum(shares[name] for name, data in self._datasets.items() if data._reader.clipped) or 1
        parts, room, enough_mb = [], Counter[int](), 0.0
        for (name, data), quota, weights in zip(self._datasets.items(), self._quotas.tolist(), chances, strict=True):
            part = shares[name] / of_video
            order_of_pass = partial(_order_of_pass, data, f"{seed}:{name}", weights, part * buffer_mb)
            parts.append(draws(order_of_pass, len(data), quota, epoch))
            enough_mb = max(enough_mb, _needed_mb(data, part * buffer_mb, round(shares[name] * at_once)) / part)
            room[id(data._reader)] += int(part * buffer_mb * 1e6)  # The subsets of one dataset share its buffer.
            data._reader.prepare_clips(room[id(data._reader)])
        if enough_mb:
            warnings.warn(
                f"buffer_mb={buffer_mb:g} holds too few clips for the {at_once} samples of a step of training to come "
                f"from different ones. Raise it to {math.ceil(enough_mb)}, or build with a smaller video.size.",
                stacklevel=4,
            )
        return np.concatenate(parts)


def _needed_mb(data: Dataset, buffer_mb: float, at_once: int) -> float:
    """Returns the buffer in which `at_once` samples come from different clips, or 0 if `buffer_mb` is enough."""
    needs = data._reader.prepare_clips(buffer_bytes := buffer_mb * 1e6)
    if not needs or needs.lanes(buffer_bytes) >= at_once or needs.all_fit(data._own(data._reader.clips), buffer_bytes):
        return 0
    return 1.5 * at_once * needs.lane_bytes / 1e6  # `lanes` rounds down by up to a third.


def _order_of_pass(data: Dataset, seed: str, weights: Array | None, buffer_mb: float, number: int) -> Array:
    return data._shuffled(f"{seed}:{number}", weights, buffer_mb)
