"""Searches the splits of one version for moments like a sample."""

import operator
import sys
import threading
import weakref
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from playmill.loading.search.moments import Moments
from playmill.loading.search.nearest import evening_weights, nearest_moments
from playmill.model.errors import PlaymillError
from playmill.runtime.progress import LoggedProgress, Progress
from playmill.tables.columns import Array, mask_at, starts_of
from playmill.versions.cache import fetch_labels
from playmill.versions.manifest import read_manifest
from playmill.versions.retention import hold_open

if TYPE_CHECKING:
    import pandas as pd

DISTANCE = "distance"
_ON_STDERR = LoggedProgress(lambda line: print(line, file=sys.stderr))
_open: "weakref.WeakValueDictionary[Path, Search]" = weakref.WeakValueDictionary()


def open_search(version: Path, url: str | None = None) -> "Search":
    """Returns the search of the version in this folder. All who hold it at once share what it has read.

    `url` is where the version was pushed, if its clips are to be read from there.
    """
    return _open.get(version) or _open.setdefault(version, Search(version, url))


class Search:
    """Finds moments like a sample in other episodes. It keeps in memory what it has read, and any thread may ask it."""

    def __init__(self, version: Path, url: str | None) -> None:
        self._held, self._lock = hold_open(version), threading.Lock()
        self._version, self._manifest = version, read_manifest(version)
        fetch_labels(version, url)
        splits = [split for split, count in self._manifest.samples.items() if count]
        self._splits = {split: Moments(version, self._manifest, split, url) for split in splits}
        self._weights: dict[tuple[str, ...], Array] = {}

    def columns(self) -> list[str]:
        """Lists the inputs and the user's vector columns, which are the usual values of `by`."""
        inputs = [each.name for each in self._manifest.sample_schema.inputs]
        with self._lock:
            return [*inputs, *next(iter(self._splits.values())).vector_columns]

    def like_sample(
        self, sample_id: int, count: int, by: str | None, splits: Sequence[str], rows: Array | None
    ) -> "pd.DataFrame":
        """Searches `splits` for a sample of any split. For a subset, `rows` has its positions, counting through them.

        The table's index has each result's position in those splits, or in the subset.
        """
        try:
            sample_id = operator.index(sample_id)
        except TypeError:
            raise TypeError(
                f"similar takes one whole sample_id, as in data.labels.sample_id[0], not {sample_id!r}."
            ) from None
        searched = [self._splits[split] for split in splits]
        with self._lock:
            for home in (*searched, *self._splits.values()) if 0 <= sample_id < 2**63 else ():
                if (position := home.position_of(sample_id)) is not None:
                    table = self._like(home, position, searched, count, by, _ON_STDERR, rows)
                    if rows is None:
                        return table
                    rising = np.argsort(rows, kind="stable")
                    return table.set_axis(rising[np.searchsorted(rows, table.index, sorter=rising)])
        raise PlaymillError(
            f"Version {self._version.name} has no sample {sample_id}: take the id from a batch, or from "
            "data.labels.sample_id."
        )

    def like_row(
        self, recording: str, row: int, count: int = 20, by: str | None = None, progress: Progress = _ON_STDERR
    ) -> "pd.DataFrame":
        """Searches all the splits for the sample whose newest observation is this row of this recording."""
        splits = list(self._splits.values())
        with self._lock:
            for home in splits if 0 <= row < 2**63 else ():
                if (position := home.position_at(recording, row)) is not None:
                    return self._like(home, position, splits, count, by, progress).reset_index(drop=True)
        raise PlaymillError(
            f"Row {row} of {recording} is no sample of version {self._version.name}. It was cut or dropped, has no "
            "action, or came after the last build. Choose another step."
        )

    def _like(
        self,
        home: Moments,
        position: int,
        searched: Sequence[Moments],
        count: int,
        by: str | None,
        progress: Progress,
        rows: Array | None = None,
    ) -> "pd.DataFrame":
        """Returns the label rows of the moments in `searched` that are nearest to the sample at `position` of `home`.

        The index has their positions, counting through those splits. `rows` limits the search to such positions.
        """
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"count must be a whole number from 1, not {count!r}.")
        if not isinstance(by, str | None):
            raise TypeError(f'by takes the name of one column or input, as in by="embedding", not {by!r}.')
        names = [each.name for each in self._manifest.sample_schema.inputs] if by is None else [by]
        squares = map(partial(self._squared_distances, home, position, searched, progress), names)
        distances = np.sqrt(sum(squares) / len(names))

        query = home.labels.slice(position, 1).to_pylist()[0]
        is_allowed = ~np.concatenate([each.is_same_play(query) for each in searched])
        if rows is not None:
            is_allowed &= mask_at(len(is_allowed), rows)
        # A split has fewer episodes than samples, so one offset keeps both kinds of number apart.
        starts = starts_of([len(each.labels) for each in searched])
        in_order, episodes = np.hstack([np.add(each.timeline, starts[at]) for at, each in enumerate(searched)])
        found = in_order[nearest_moments(distances[in_order], episodes, is_allowed[in_order], count)]

        labels = pa.concat_tables([each.labels for each in searched])
        # `take` would first join the table's chunks, which copies all of it.
        chosen = pa.concat_tables([labels[:0], *(labels.slice(each, 1) for each in found)])
        plain = [each.with_type(pa.string()) if pa.types.is_dictionary(each.type) else each for each in chosen.schema]
        table: pd.DataFrame = chosen.cast(pa.schema(plain)).to_pandas()
        return table.set_axis(found).assign(**{DISTANCE: distances[found].astype(np.float64)})

    def _squared_distances(
        self, home: Moments, position: int, searched: Sequence[Moments], progress: Progress, name: str
    ) -> Array:
        query = home.vectors(name, progress).of(position)
        if not np.isfinite(query).all():
            raise PlaymillError(f"This sample's {name} is unknown or not finite. Choose another sample or column.")
        vectors = [each.vectors(name, progress) for each in searched]
        if (key := (name, *(each.split for each in searched))) not in self._weights:
            stream = self._manifest.sample_schema.input(name)
            self._weights[key] = (
                evening_weights(vectors, each_alone=not stream.is_image) if stream else np.ones(len(query))
            )
        return np.concatenate([each.squared_distances(query, self._weights[key]) for each in vectors])
