"""Opens one split of a version, or all of them, as a sequence of samples, and reads it in shuffled batches."""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import ArrayLike

from playmill.config.settings import Settings, usable_cores
from playmill.config.stages import RecipeSettings
from playmill.loading.arguments import (
    made_by,
    quoted,
    require_functions,
    require_place,
    require_split_argument,
    require_whole,
    unlike_a_data_loader,
)
from playmill.loading.augment import Augment, Mirror, draw_changes, require_augmentable
from playmill.loading.batches import Batches, Unfilled
from playmill.loading.episodes import positions_of_episode
from playmill.loading.order import Walk, epoch_key, shuffled, shuffled_by_clip, walk
from playmill.loading.samples import Request, SampleReader
from playmill.loading.shard_reader import read_every_split
from playmill.loading.windows import Offsets, Pad, Windows
from playmill.merge.weights import ClassWeights
from playmill.model.errors import PlaymillError, counted, listed, suggestion
from playmill.model.names import BRANCHES, EPISODE, EPISODE_ID, LABEL, RECORDING, SPLIT, SPLITS
from playmill.model.summary import Summary
from playmill.normalize.backend import why_no_gpu
from playmill.recipes.actions import ControlRange, range_of
from playmill.recipes.choose import recorded_recipe
from playmill.recipes.function import Functions
from playmill.recipes.minimap import draw_hidden
from playmill.tables.columns import Array
from playmill.versions.cache import fetch_labels, find_or_fetch, origin_of
from playmill.versions.manifest import read_manifest
from playmill.versions.retention import hold_open
from playmill.versions.splits import ALL

if TYPE_CHECKING:
    import pandas as pd
    from PIL import Image

_MOST_DEFAULT_WORKERS = 8
USUAL_BUFFER_MB = 1024


def open_dataset(
    path: str | os.PathLike[str],
    split: str = "train",
    *,
    version: str | None = None,
    recipe: Functions | None = None,
    windows: Offsets | None = None,
    pad: Pad = "repeat",
    only: Iterable[str] | None = None,
) -> "Dataset":
    """Opens a split of a dataset, for reading samples and batches.

    No build removes a version while it is open. A URL's files are fetched into a cache first, except for clips of
    video, which are fetched as they are needed.

    Args:
        path: A store, whose current version is opened. Or the result of `build`, a version's folder, or a URL that a
            version was pushed to.
        split: "train", "dev" or "test". "all" gives the three end to end, and `labels.split` tells them apart.
        version: A tag or a version's name, to open in place of the store's current version.
        recipe: The function, if the version was built with a Python recipe, or a dict of them by input.
            With normalized storage, only `pad="zeros"` needs it.
        windows: The steps to give of a tensor, as offsets from the sample's own step: `{"frames": [-2, -1, 0]}`.
            Your own columns may be named too, and `sample_id`, `time`, `task`, `score`, `terminated` and `truncated`.
        pad: What a window has outside its episode: the nearest step, or "zeros". `<name>_is_pad` says where.
        only: What samples are to have besides `sample_id` and the windows, as in `["embedding", "label"]`. It takes the
            same names as `windows`. Frames that are left out are never read.

    Raises:
        PlaymillError: If `path` holds no dataset, or the split is unknown or empty.

    Example:
        ```python
        data = playmill.open_dataset("store", "train", windows={"frames": [-3, -2, -1, 0]})
        for batch in data.batches(64, epoch=0):
            frames, actions = batch["frames"], batch["action"]
        ```
    """
    require_place("open_dataset", path, version)
    require_split_argument(split)
    require_functions(recipe)
    folder = find_or_fetch(path, version, split)
    return Dataset(folder, origin_of(folder), split, recipe, windows, pad, only)


def open_with_recipe(version: Path, split: str, settings: Settings) -> "Dataset":
    """Opens a split as `open_dataset` does, loading from `settings` any Python recipe that its frames need."""
    manifest = read_manifest(version)
    schema = manifest.stored_schema
    images = schema.images if manifest.frame_files else ()
    chosen = recorded_recipe(manifest.recipe, schema, images, RecipeSettings.of(settings))
    return open_dataset(version, split, recipe=chosen.load_functions(images, schema) or None)


class Dataset:
    """A split of a version, as a sequence of samples. Get one from `open_dataset`.

    A sample is a dict of NumPy arrays. `data[i]` gives one sample, and a slice, a list of positions or a mask gives a
    batch. A dataset can be pickled, for worker processes.

    Example:
        ```python
        data = playmill.open_dataset("store")
        print(len(data), data[0]["frames"].shape, data[:8]["frames"].shape)
        ```
    """

    @made_by('playmill.open_dataset("store")')
    def __init__(
        self,
        version: Path,
        url: str | None,
        split: str,
        recipe: Functions | None,
        windows: Offsets | None,
        pad: Pad,
        only: Iterable[str] | None,
        rows: Array | None = None,
        episode_id: int | None = None,
        reader: SampleReader | None = None,
    ) -> None:
        # A subset or an episode has `rows`, its samples' positions in the split, and shares the whole split's `reader`.
        self._lock = hold_open(version)
        manifest = self._manifest = read_manifest(version)
        self.path = version
        """The version's folder."""
        self.split = split
        """The split's name: "train", "dev", "test" or "all"."""
        self._rows, self._episode_id, self._url = rows, episode_id, url
        self._reader = reader or SampleReader(
            version, manifest, split, recipe, Windows(windows, pad, manifest, only), url
        )
        self._length = self._reader.splits.samples if rows is None else len(rows)
        self._opened_with = version, url, split, recipe, self._reader.windows.offsets, pad, self._reader.windows.only

    def __repr__(self) -> str:
        return f"<playmill.Dataset {self._title} of {', '.join(map(str, self._reader.tensors))}>"

    def _repr_html_(self) -> str:
        reader, rows = self._reader, [("version", str(self.path))]
        names = {LABEL: self.class_names, **self._manifest.sample_schema.controls}
        for tensor in reader.tensors:
            named = f": {listed(names[tensor.name], 40)}" if names.get(tensor.name) else ""
            offsets = reader.windows.offsets.get(tensor.name)
            steps = f", at the steps {listed(offsets, 16)}" if offsets else ""
            rows.append((tensor.name, str(tensor).removeprefix(f"{tensor.name} ") + steps + named))
        return Summary(f"Dataset {self._title}", rows).as_html()

    @property
    def _title(self) -> str:
        part = "" if self._rows is None else ", a subset"
        part = part if self._episode_id is None else f", episode {self._episode_id}"
        return f"{self.path.name} {self.split}{part}: {counted(len(self), 'sample')}"

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (*self._opened_with, self._rows, self._episode_id)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int | slice | Sequence[int] | Array) -> dict[str, Any]:
        """Returns one sample for an integer, and a batch for a slice, a list of positions or a mask."""
        positions = self._positions(index)
        rows = positions.ravel()
        batch, jobs = self._reader.unfilled(Request(self._in_split(rows), self._ids[rows], np.zeros(len(rows), bool)))
        for job in jobs:
            job()
        return {name: values[0] for name, values in batch.items()} if positions.ndim == 0 else batch

    @cached_property
    def labels(self) -> "pd.DataFrame":
        """The label table, as a DataFrame. Row i describes `data[i]`: its recording, its action and more."""
        table = self._reader.read_labels() if self._episode_id is None else self._reader.kept_labels
        return table if self._rows is None else table.iloc[self._rows].reset_index(drop=True)

    @cached_property
    def episodes(self) -> "pd.DataFrame":
        """A DataFrame of the episodes that have a sample here. `steps` and `return` always count the whole episode."""
        table: pd.DataFrame = self._reader.episodes.to_pandas()
        table = table[table[SPLIT].isin(self._reader.splits.names)].reset_index(drop=True)
        if self._rows is None:
            return table
        keys = [name for name in (RECORDING, EPISODE, EPISODE_ID) if name in table and name in self.labels]
        return table.merge(self.labels[keys].drop_duplicates())

    @property
    def controls(self) -> dict[str, dict[str, str]]:
        """The controls in `action` and `branches`, each with its kind: "button", "continuous" or "choice"."""
        return {target: {name: each.kind for name, each in own.items()} for target, own in self._ranges.items()}

    @cached_property
    def _ranges(self) -> dict[str, dict[str, ControlRange]]:
        """Each control's kind and least and greatest value, by target. They are measured over all the splits."""
        fetch_labels(self.path, self._url)
        ranges = {}
        for target, names in self._manifest.sample_schema.controls.items():
            values = read_every_split(self.path, self._manifest, target)
            ranges[target] = {name: range_of(name, control) for name, control in zip(names, values.T, strict=True)}
        for name, bins in self._manifest.recipe.bins.items():
            ranges[BRANCHES][name] = ControlRange("choice", 0, len(bins.values) - 1)
        return ranges

    @property
    def bins(self) -> dict[str, tuple[float, ...]]:
        """The value that stands for each bin of each control in `action_bins`. These are the last of `branches`."""
        return {name: each.values for name, each in self._manifest.recipe.bins.items()}

    @property
    def branch_sizes(self) -> tuple[int, ...]:
        """How many choices each control in `branches` has. Empty if the dataset has no branches."""
        branches = self._ranges.get(BRANCHES, {}).values()
        stated = self._manifest.sample_schema.branch_sizes if branches else ()
        return stated or tuple(max(2, int(each.highest) + 1) for each in branches)

    @property
    def class_names(self) -> tuple[str, ...]:
        """The classes' names, indexed by label, and the same in every split. Empty if the dataset has no labels."""
        return self._manifest.class_names

    def subset(self, mask: ArrayLike) -> "Dataset":
        """Returns a dataset of the samples where a mask is true. Its windows still show the steps that it leaves out.

        Args:
            mask: A boolean for each row of `labels`. A pandas column that was sorted is matched by its index.

        Example:
            ```python
            first_minute = data.subset(data.labels.time < 60)
            ```
        """
        chosen = _by_row(mask)
        if chosen.dtype != bool or chosen.shape != (len(self),):
            raise ValueError(
                f"subset takes {len(self)} booleans, one for each row of labels, not {chosen.shape} {chosen.dtype}. "
                "Give a condition, such as data.labels.time < 60, or data.labels.index.isin(positions)."
            )
        if not chosen.any():
            raise PlaymillError("The mask is false for every sample, so the subset would be empty.")
        return Dataset(*self._opened_with, self._in_split(np.flatnonzero(chosen)), self._episode_id, self._reader)

    def episode(self, episode_id: int) -> "Dataset":
        """Returns a dataset of one episode's samples, in the order of play.

        Nothing is read until you index the result, so a long episode costs no memory. Steps that were cut or dropped,
        or that a subset leaves out, are skipped: `labels["index"]` has each step's row in the recording. Copies of an
        episode share one id, and the first of them is given. `batches` shuffles the steps, as it does for any dataset.

        Args:
            episode_id: An id from `episodes` or `labels`.

        Raises:
            PlaymillError: If the episode has no sample in this dataset.

        Example:
            ```python
            episode = data.episode(data.episodes.episode_id.iloc[0])
            frames, times = episode[:100]["frames"], episode.labels.time[:100]
            ```
        """
        rows = positions_of_episode(self._reader, episode_id, self._rows)
        return Dataset(*self._opened_with, rows, int(episode_id), self._reader)

    def show(self, index: int | slice | Sequence[int] | Array = 0) -> "Image.Image":
        """Draws a sample, with its recording, its row and its action. A notebook displays the result.

        The frames are those that a model gets, with the recipe's crop, masks and size, but in their true colours. Each
        camera is drawn, with up to 16 steps of a stack or a window. The action is in its recorded units, and controls
        that are 0 are left out. A state vector and your own columns are written as text.

        Args:
            index: A sample's position. A slice, a list or a mask draws up to 48 samples, each with one frame a camera.

        Returns:
            A Pillow image. `info["Description"]` has its text.

        Example:
            ```python
            data.show(0)
            data.show(range(8)).save("samples.png")
            ```
        """
        from playmill.loading.showing import MOST_SAMPLES, draw

        positions = self._positions(index)
        if not len(shown := positions.ravel()[:MOST_SAMPLES]):
            raise ValueError("There is no sample to show: give at least one position, as in data.show(0).")
        return draw(self._reader, self[shown], self._in_split(shown), len(positions) if positions.ndim else None)

    def similar(self, sample_id: int, count: int = 20, by: str | None = None) -> "pd.DataFrame":
        """Returns a table of up to `count` moments like a sample, from other episodes, nearest first.

        It has the rows of `labels`, with their index, and `distance`. So `data[found.index]` gives the samples.

        Args:
            sample_id: A sample of any split of this version. The results are all from this dataset.
            count: The most moments to return.
            by: A column of vectors or numbers, or one input. By default, a descriptor of all the inputs is used,
                which takes one pass over the frames to make and is then cached.

        Example:
            ```python
            found = data.similar(data.labels.sample_id[0], count=8)
            data.show(found.index)
            ```
        """
        from playmill.loading.search.version_search import open_search

        self._search = open_search(self.path, self._url)  # It keeps what it has read for as long as it is held.
        return self._search.like_sample(sample_id, count, by, self._reader.splits.names, self._rows)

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
        weights: ArrayLike | None = None,
        hide_map_prob: float = 0,
        augment: Augment | None = None,
        device: Literal["cpu", "cuda"] = "cpu",
        workers: int | None = None,
        buffer_mb: float = USUAL_BUFFER_MB,
        consecutive: int = 0,
    ) -> Batches:
        """Returns one shuffled epoch, read ahead on threads.

        A batch that you keep, or a view of it, is never overwritten. The result can be iterated only once.
        In a forked child, it goes on from the batch that it had reached.

        Args:
            size: Samples in a batch, on each rank. The last batch may be smaller.
            seed: With `epoch`, decides the order, the hidden maps and the augmentation.
            epoch: The number of this pass. Give a new one each time, for a new order.
            rank: Which of `world_size` processes this is.
            world_size: How many processes share the epoch. Each gets an equal share, and the remainder is dropped.
            start: How many samples all the ranks together have already had in this epoch.
            balance: Draw `len(self)` samples with replacement, so that every class is equally likely. A subset uses
                its own counts.
            weights: Draw with replacement, in proportion to a number for each row of `labels`. A pandas column that
                was sorted is matched to the rows by its index.
            hide_map_prob: The chance that a sample's minimap is hidden in this epoch.
            augment: How to vary the images. Normalized storage does not allow it.
            device: "cuda" gives CuPy arrays.
            workers: Reading threads. Default: the usable cores, or with video storage twice as many, up to 8.
            buffer_mb: With video storage, how much decoded video to mix samples from. It decides the order too.
            consecutive: For a model with memory. Each row of a batch is then this many steps (True is 1) after the
                same row of the batch before, except where the batch's `is_first` is true.

        Returns:
            An iterator with a `len`. Each batch is a dict of arrays, with the samples on the first axis.

        Example:
            ```python
            for epoch in range(2):
                for batch in data.batches(64, epoch=epoch):
                    frames = torch.from_numpy(batch["frames"])
            ```
        """
        require_options(size, balance, weights, hide_map_prob, buffer_mb, consecutive)
        own = share_of_epoch(len(self), start, rank, world_size)
        reader, key = self._reader, epoch_key(seed, epoch)
        workers, mirror = reading_threads(workers, bool(reader.clipped)), self._prepare(hide_map_prob, augment)
        if consecutive:
            epoch_order = self._walk(key, int(consecutive), size * world_size, size, buffer_mb)
        else:
            epoch_order = Walk(
                shuffle := self._shuffled(key, self._weights(balance, weights), buffer_mb, size * world_size),
                None,
                shuffle,
            )
        order, leaders = epoch_order.order[own], epoch_order.leaders[own]
        is_first = None if epoch_order.is_first is None else epoch_order.is_first[own]
        ahead = reader.jobs_ahead(size, workers)
        make = _maker(reader, min(size, len(self)), device, workers, ahead)

        def batch_at(first: int) -> Unfilled:
            part = slice(first, first + size)
            positions, drawn_for = order[part], self._ids[leaders[part]]
            changes = draw_changes(augment, drawn_for, key) if augment else None
            hidden, firsts = draw_hidden(drawn_for, hide_map_prob, key), None if is_first is None else is_first[part]
            return make(Request(self._in_split(positions), self._ids[positions], hidden, changes, mirror, firsts))

        return Batches(range(0, len(order), size), batch_at, workers, jobs_ahead=ahead)

    def _prepare(self, hide_map_prob: float, augment: Augment | None) -> Mirror | None:
        """Gets ready for an epoch, or raises if the version forbids these options. Returns its mirror, if any."""
        self._reader.shards.files.forget_changed_files()
        if hide_map_prob:
            self._reader.prepare_hiding()
        if augment is not None:
            require_augmentable(augment, self._manifest, self._reader.raw_images)
        if not (augment and augment.flip):
            return None
        wanted = self._reader.windows.of_labels
        if made := [each.name for each in self._manifest.columns if each.is_from_a_function and each in wanted]:
            raise PlaymillError(
                f"flip mirrors the frames and the actions, and cannot mirror {listed(made)}, which a function made "
                "from them: leave that out with only=, or do without flip."
            )
        return Mirror(augment, self._manifest, self._ranges)

    def _shuffled(
        self, key: str, weights: Array | None = None, buffer_mb: float = USUAL_BUFFER_MB, at_once: int = 1
    ) -> Array:
        """Returns an epoch's order, and gives the reader the room for decoded video that this order needs.

        It warns if the `at_once` samples of one step of training cannot all come from different clips.
        """
        if not (needs := self._reader.prepare_clips(buffer_bytes := buffer_mb * 1e6)):
            return shuffled(self._ids, key, weights)
        clips = self._own(self._reader.clips)
        if (lanes := needs.lanes(buffer_bytes)) < at_once and not needs.all_fit(clips, buffer_bytes):
            enough_mb = math.ceil(1.5 * at_once * needs.lane_bytes / 1e6)  # `lanes` rounds down by up to a third.
            warnings.warn(
                f"buffer_mb={buffer_mb:g} mixes samples from {counted(lanes, 'clip')} at a time, and a step of "
                f"training has {at_once}. Raise it to {enough_mb}, or build with a smaller video.size.",
                stacklevel=4,
            )
        return shuffled_by_clip(self._ids, clips, key, weights, needs, buffer_bytes)

    def _walk(self, key: str, stride: int, lanes: int, size: int, buffer_mb: float) -> Walk:
        if not self._manifest.sample_schema.timeline:
            raise PlaymillError("consecutive needs a timeline of single steps, and these recordings have none.")
        needs = self._reader.prepare_clips(buffer_mb * 1e6)
        if needs and (least_mb := min(size, len(self)) * needs.lane_bytes / 1e6) > buffer_mb:
            raise ValueError(
                f"Following {size} places in the video at once needs buffer_mb={math.ceil(least_mb)} or more."
            )
        places = self._own(self._reader.timeline.places)
        return walk(places, self._reader.timeline.stretch_of(places), stride, lanes, key)

    def _weights(self, balance: bool, given: ArrayLike | None) -> Array | None:
        if balance:
            if not self.class_names:
                raise PlaymillError("balance=True needs a label for each sample, and this dataset has none.")
            return ClassWeights([labels := self._own(self._reader.column(LABEL))]).of(labels)
        if given is None:
            return None
        weights = _by_row(given)
        if weights.shape != (len(self),) or weights.dtype.kind not in "biuf":
            raise ValueError(
                f"weights takes {len(self)} numbers, one for each row of labels, not {weights.shape} {weights.dtype}."
            )
        if (wrong := ~(np.isfinite(weights) & (weights >= 0))).any():
            cause = ", as from a mapping that lacks one of its keys" if np.isnan(weights[wrong.argmax()]) else ""
            raise ValueError(
                f"weights must be 0 or more, and row {wrong.argmax()} has {weights[wrong.argmax()]}{cause}."
            )
        if not weights.any():
            raise ValueError("Every weight is 0, so there is nothing to draw.")
        return np.asarray(weights / np.float64(weights.max()))

    def _in_split(self, positions: Array) -> Array:
        return positions if self._rows is None else self._rows[positions]

    @cached_property
    def _ids(self) -> Array:
        return self._own(self._reader.ids)

    def _own(self, column: Array) -> Array:
        """Returns the part of a column of the whole split that is about this dataset's samples."""
        return column if self._rows is None else column[self._rows]

    def _positions(self, index: int | slice | Sequence[int] | Array) -> Array:
        if isinstance(index, slice):
            return np.arange(*index.indices(len(self)))
        if isinstance(index, str):
            raise TypeError(f"Index a dataset by position, as in data[0]. {self._where_to_find(index)}")
        positions = np.asarray(index)
        if positions.dtype == bool and positions.shape == (len(self),):
            return np.flatnonzero(_by_row(index))
        if positions.dtype == bool and positions.ndim == 1:
            raise TypeError(
                f"A mask needs {len(self)} booleans, one for each row of labels, not {len(positions)}. "
                "Or index by position, as in data[0]."
            )
        # To NumPy, data[0, 1] names two axes, and not two samples.
        if isinstance(index, tuple) or positions.ndim > 1 or (positions.size and positions.dtype.kind not in "iu"):
            raise TypeError(
                f"Index with an integer, a slice, a list of integers or a mask, as in data[0], not {quoted(index)}."
                + " For the samples in a table of labels, give its index." * hasattr(index, "columns")
            )
        if positions.size and not -len(self) <= positions.min() <= positions.max() < len(self):
            wrong = positions.max() if positions.max() >= len(self) else positions.min()
            by_id = " To find a sample by its id, use data[data.labels.sample_id == sample_id]." * bool(wrong >> 32 > 0)
            raise IndexError(f"This dataset has {counted(len(self), 'sample')}, so {wrong} is out of range.{by_id}")
        return np.asarray(positions.astype(np.int64) % len(self))

    def _where_to_find(self, name: str) -> str:
        if name in (*SPLITS, ALL):
            return f"For that split, call open_dataset(data.path, {name!r})."
        if name in (tensors := [each.name for each in self._reader.tensors]):
            return f"Use data[0][{name!r}] for one sample's, or data[:100][{name!r}] for those of many."
        if name in pq.read_schema(self._reader.label_files()[0]).names:
            return f"For that column, use data.labels[{name!r}]."
        advice = suggestion(name, tensors)
        return f"{advice}data[0] is a dict of {listed(tensors)}, and data.labels is a table with a row for each sample."


def require_options(
    size: int, balance: bool, weights: object, hide_map_prob: float, buffer_mb: float, consecutive: int
) -> None:
    """Raises a ValueError for arguments of `Dataset.batches` that are wrong whatever the dataset is."""
    require_whole(size=size)
    if size < 1:
        raise ValueError(f"A batch's size must be at least 1, not {size}.")
    if not (isinstance(hide_map_prob, Real) and 0 <= hide_map_prob <= 1):
        raise ValueError(f"hide_map_prob must be from 0 to 1, not {hide_map_prob}.")
    if balance and weights is not None:
        raise ValueError("Give balance or weights. For both, multiply your weights by data.labels.weight.")
    if not (isinstance(buffer_mb, Real) and 0 < buffer_mb < math.inf):
        raise ValueError(f"buffer_mb must be a finite number above 0, not {buffer_mb!r}.")
    if not isinstance(consecutive, int | np.integer) or consecutive < 0:
        raise ValueError(f"consecutive takes True, or the whole number of steps to move on by, not {consecutive!r}.")
    if consecutive and (balance or weights is not None):
        raise ValueError("consecutive gives every step once, so it cannot go with balance or weights.")


def require_rank(rank: int, world_size: int) -> None:
    require_whole(rank=rank, world_size=world_size)
    if not 0 <= rank < world_size:
        raise ValueError(f"rank must be from 0 to world_size - 1, not {rank} of {world_size}.")


def share_of_epoch(samples: int, start: int, rank: int, world_size: int) -> slice:
    """Returns the places in an epoch's order that are this rank's, after `start`. The remainder is dropped."""
    require_rank(rank, world_size)
    require_whole(start=start)
    if not 0 <= start <= samples:
        raise ValueError(f"start counts the samples done, from 0 to {samples}, not {start}.")
    return slice(start + rank, samples - (samples - start) % world_size, world_size)


def reading_threads(workers: int | None, has_clips: bool) -> int:
    require_whole(workers=workers or 0)
    if workers is not None and workers < 1:
        raise ValueError(f"workers must be at least 1, not {workers}.")
    # With clips, a thread often waits for one that another is decoding, or that is on its way from a bucket.
    return workers or min(usable_cores() * (2 if has_clips else 1), _MOST_DEFAULT_WORKERS)


def _by_row(values: Any) -> Array:
    """Converts one value for each sample to an array. A pandas column that was sorted is put back in index order."""
    is_reordered = hasattr(values, "sort_index") and np.array_equal(np.sort(values.index), np.arange(len(values)))
    return np.asarray(values.sort_index() if is_reordered else values)


def _maker(
    reader: SampleReader, size: int, device: str, workers: int, jobs_ahead: int
) -> Callable[[Request], Unfilled]:
    if device == "cpu":
        return partial(reader.unfilled, pools=reader.pools(size, jobs_ahead))
    if device != "cuda":
        raise ValueError(f'device must be "cpu" or "cuda", not {device!r}. CuPy\'s current device picks the card.')
    if missing := why_no_gpu():
        raise PlaymillError(f'device="cuda" needs a GPU, but {missing}.')
    from playmill.loading.cuda_batches import CudaMaker

    return CudaMaker(reader, workers)
