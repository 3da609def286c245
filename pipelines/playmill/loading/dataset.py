"""One split of a version, as a sequence of samples."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from playmill.config.settings import usable_cores
from playmill.loading.batches import Batches, HostMaker, Maker, Request
from playmill.loading.epoch import Epoch
from playmill.loading.samples import SampleReader
from playmill.loading.shard_reader import reading
from playmill.model.errors import PlaymillError, SettingsError
from playmill.model.names import LABEL, SAMPLE_ID
from playmill.normalize.backend import why_no_gpu
from playmill.recipes.function import Functions
from playmill.tables.columns import Array, read_columns
from playmill.versions.manifest import read_manifest
from playmill.versions.retention import hold_open
from playmill.versions.tags import find_version

if TYPE_CHECKING:
    import pandas as pd

_MOST_DEFAULT_WORKERS = 8


def open_dataset(
    path: str | os.PathLike[str], split: str = "train", *, version: str | None = None, recipe: Functions | None = None
) -> "Dataset":
    """Open a split of a store's current version, or of a version folder.

    `version` is a tag or a version's name in a store. While the result is kept, no build removes its version.
    `recipe` is needed only for raw storage with a Python recipe, which a version names but never imports.
    Where inputs have different functions, it is a dict by input.
    """
    return Dataset(find_version(path, version), split, recipe, rows=None)


class Dataset:
    """Samples, each a dict of NumPy arrays. Get one from `open_dataset`."""

    def __init__(self, version: Path, split: str, recipe: Functions | None, rows: Array | None) -> None:
        """Internal. `rows` are those of a subset."""
        self._lock = hold_open(version)
        manifest = self._manifest = read_manifest(version)
        if split not in manifest.splits:
            raise SettingsError(f"There is no split {split!r}: choose from {', '.join(manifest.splits)}.")
        if not manifest.splits[split].samples:
            raise PlaymillError(
                f"The {split} split of {version} is empty: record more episodes, "
                f"or put a recording in a folder named {split}."
            )
        self.path = version
        self.split = split
        self._recipe, self._rows = recipe, rows
        self._labels_file = version / manifest.splits[split].labels.file
        self._reader = SampleReader(version, manifest, split, recipe)

    def __repr__(self) -> str:
        tensors = ", ".join(map(str, self._manifest.tensors))
        return f"<playmill.Dataset {self.path.name} {self.split}: {len(self)} samples of {tensors}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.path, self.split, self._recipe, self._rows)

    def __len__(self) -> int:
        return self._manifest.splits[self.split].samples if self._rows is None else len(self._rows)

    def __getitem__(self, index: int | slice | Sequence[int] | Array) -> dict[str, Any]:
        """One sample for an integer. A batch for a slice, a list of positions or a mask."""
        positions = self._positions(index)
        request = self._request(positions.ravel(), Epoch())
        batch, jobs = HostMaker(self._reader, None)(request)
        for job in jobs:
            job()
        return {name: values[0] for name, values in batch.items()} if positions.ndim == 0 else batch

    @cached_property
    def labels(self) -> "pd.DataFrame":
        """The label table: row i describes `self[i]`."""
        import pandas as pd

        with reading(self._labels_file):
            table = pd.read_parquet(self._labels_file)
        return table if self._rows is None else table.iloc[self._rows].reset_index(drop=True)

    @property
    def class_names(self) -> tuple[str, ...]:
        """The name of each label from 0, over all the splits. Empty where there are no labels."""
        schema = self._manifest.sample_schema
        seen = [name for split in self._manifest.splits.values() for name in split.classes]
        if schema.class_names or not seen:
            return schema.class_names
        return tuple(map(str, range(max([*schema.branch_sizes, *(int(name) + 1 for name in seen)]))))

    def subset(self, mask: ArrayLike) -> "Dataset":
        """The samples where a mask over `labels` is true, as in `data.subset(data.labels.motion > 1000)`."""
        chosen = np.asarray(mask)
        if chosen.dtype != bool or chosen.shape != (len(self),):
            raise ValueError(
                f"subset takes {len(self)} booleans, one for each row of labels, not {chosen.shape} {chosen.dtype}."
            )
        if not chosen.any():
            raise PlaymillError("The mask is false for every sample, so the subset would be empty.")
        part = Dataset(self.path, self.split, self._recipe, self._in_split(np.flatnonzero(chosen)))
        part._reader = self._reader  # So that many subsets hold no more files open than one.
        return part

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
        hide_map_prob: float = 0,
        device: Literal["cpu", "cuda"] = "cpu",
        workers: int | None = None,
    ) -> Batches:
        """One shuffled epoch, read ahead on threads. A batch that you keep is never overwritten.

        Args:
            size: Samples in a batch, on each rank. The last batch may be smaller.
            seed: With `epoch`, decides the order and the hidden maps.
            rank: With `world_size`, this process's share. Fewer than `world_size` samples are dropped.
            start: How many samples all the ranks together have already had in this epoch.
            balance: Draw as many samples, with replacement, so that every class is as likely.
            hide_map_prob: The chance that a sample's minimap is hidden in this epoch.
            device: "cuda" gives CuPy arrays.
            workers: Reading threads. Default: the usable cores, up to 8.
        """
        chosen = Epoch(
            seed=seed,
            epoch=epoch,
            rank=rank,
            world_size=world_size,
            start=start,
            balance=balance,
            hide_map_prob=hide_map_prob,
        )
        return read_epoch(self, size, chosen, device=device, workers=workers)

    def _request(self, positions: Array, epoch: Epoch) -> Request:
        ids = self._ids[positions]
        return Request(self._in_split(positions), ids, epoch.hidden(ids))

    def _in_split(self, positions: Array) -> Array:
        return positions if self._rows is None else self._rows[positions]

    @cached_property
    def _ids(self) -> Array:
        return self._column(SAMPLE_ID)

    def _column(self, name: str) -> Array:
        with reading(self._labels_file):
            column = read_columns(self._labels_file, [name])[name]
        return column if self._rows is None else column[self._rows]

    def _positions(self, index: int | slice | Sequence[int] | Array) -> Array:
        if isinstance(index, slice):
            return np.arange(*index.indices(len(self)))
        positions = np.asarray(index)
        if positions.dtype == bool and positions.shape == (len(self),):
            return np.flatnonzero(positions)
        # To NumPy, data[0, 1] names two axes, and not two samples.
        if isinstance(index, tuple) or positions.ndim > 1 or (positions.size and positions.dtype.kind not in "iu"):
            raise TypeError(
                f"Index with an integer, a slice, a list of integers or a mask, as in data[0], not {index!r}."
            )
        if positions.size and not -len(self) <= positions.min() <= positions.max() < len(self):
            raise IndexError(f"The {self.split} split has {len(self)} samples, so {index} is out of range.")
        return np.asarray(positions.astype(np.int64) % len(self))


def read_epoch(
    data: Dataset,
    size: int,
    epoch: Epoch,
    *,
    device: str = "cpu",
    workers: int | None = None,
    share: slice = slice(None),
) -> Batches:
    """`Dataset.batches`, with what users are not offered: `share` picks the batches of one worker process."""
    require_batch_size(size)
    if workers is not None and workers < 1:
        raise ValueError(f"workers must be at least 1, not {workers}.")
    if epoch.balance and not data.class_names:
        raise PlaymillError("balance=True needs a label for each sample, and this dataset has none.")
    if epoch.hide_map_prob:
        data._reader.require_hiding()
    order = epoch.order(data._ids, data._column(LABEL) if epoch.balance else None)
    starts = range(0, len(order), size)[share]
    requests = (data._request(order[start : start + size], epoch) for start in starts)
    workers = workers or min(usable_cores(), _MOST_DEFAULT_WORKERS)
    return Batches(requests, len(starts), _maker(data._reader, min(size, len(data)), device, workers), workers)


def require_batch_size(size: int) -> None:
    if size < 1:
        raise ValueError(f"A batch's size must be at least 1, not {size}.")


def _maker(reader: SampleReader, size: int, device: str, workers: int) -> Maker:
    if device == "cpu":
        return HostMaker(reader, size)
    if device != "cuda":
        raise ValueError(f'device must be "cpu" or "cuda", not {device!r}. CuPy\'s current device picks the card.')
    if missing := why_no_gpu():
        raise PlaymillError(f'device="cuda" needs a GPU, but {missing}.')
    from playmill.loading.cuda_batches import CudaMaker

    return CudaMaker(reader, size, workers)
