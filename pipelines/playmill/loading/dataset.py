"""One split of a version, as a sequence of samples."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from playmill.columns import Array, Columns, read_columns
from playmill.dataset.manifest import MANIFEST, read_manifest
from playmill.dataset.tensor_file import map_tensors
from playmill.errors import PlaymillError
from playmill.merge.samples import SAMPLE_ID
from playmill.store import Store

if TYPE_CHECKING:
    import pandas as pd

_MOST_OPEN_SHARDS = 64
Content = TypeVar("Content")


def open_dataset(path: str | os.PathLike[str], split: str = "train") -> "Dataset":
    """Open a split of a store's current version, or of a version folder."""
    folder = Path(path).expanduser().absolute()
    version = folder if (folder / MANIFEST).exists() else Store(folder).latest()
    if version is None or not version.exists():
        raise PlaymillError(
            f"{folder} holds no dataset: give a store that `playmill run` has built, or a version folder."
        )
    return Dataset(version, split)


class Dataset:
    """Samples, each a dict of NumPy arrays. Get one from `open_dataset`."""

    def __init__(self, version: Path, split: str) -> None:
        manifest = read_manifest(version)
        if split not in manifest.splits:
            raise PlaymillError(f"There is no split {split!r}: choose from {', '.join(manifest.splits)}.")
        if not manifest.splits[split].samples:
            raise PlaymillError(
                f"The {split} split of {version} is empty: record more episodes, "
                f"or put a recording in a folder named {split}."
            )
        self.path = version
        self.split = split
        self._tensors = manifest.tensors
        self._labels_file = version / manifest.splits[split].labels.file
        shards = manifest.splits[split].shards
        self._starts = np.cumsum([0, *(shard.samples for shard in shards)])
        self._shard = lru_cache(_MOST_OPEN_SHARDS)(lambda number: _read(map_tensors, version / shards[number].file))

    def __repr__(self) -> str:
        tensors = ", ".join(map(str, self._tensors))
        return f"<playmill.Dataset {self.path.name} {self.split}: {len(self)} samples of {tensors}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.path, self.split)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, index: int | slice | Sequence[int] | Array) -> dict[str, Any]:
        """One sample for an integer. A batch for a slice, a list of positions or a mask."""
        positions = self._positions(index)
        batch = self._gather(positions.ravel())
        return {name: values[0] for name, values in batch.items()} if positions.ndim == 0 else batch

    @cached_property
    def labels(self) -> "pd.DataFrame":
        """The label table: row i describes `self[i]`."""
        import pandas as pd

        return _read(pd.read_parquet, self._labels_file)

    @cached_property
    def _sample_ids(self) -> Array:
        return _read(lambda path: read_columns(path, [SAMPLE_ID]), self._labels_file)[SAMPLE_ID]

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

    def _gather(self, positions: Array) -> Columns:
        batch = {each.name: np.empty((len(positions), *each.shape), each.dtype) for each in self._tensors}
        shards = np.searchsorted(self._starts, positions, side="right") - 1
        for shard in np.unique(shards).tolist():
            wanted = shards == shard
            for name, stored in self._shard(shard).items():
                batch[name][wanted] = stored[positions[wanted] - self._starts[shard]]
        return batch | {SAMPLE_ID: self._sample_ids[positions]}


def _read(reader: Callable[[Path], Content], path: Path) -> Content:
    try:
        return reader(path)
    except (FileNotFoundError, ValueError):
        raise PlaymillError(f"{path} is missing or cut short: copy the version again, or run playmill again.") from None
