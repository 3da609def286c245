"""Averages a model's scores for each episode and each task, for `evaluate`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from playmill.loading.dataset import Dataset
from playmill.model.names import EPISODE, EPISODE_ID, RECORDING, TASK
from playmill.tables.columns import Array

if TYPE_CHECKING:
    import pandas as pd

Scores = Mapping[str, tuple[Array, Array]]
"""For each score's name, two arrays with an entry for each scored step: its sample's position, and its score."""


def by_episode_and_task(data: Dataset, scores: Scores) -> tuple["pd.DataFrame", "pd.DataFrame"]:
    """Returns a table of the mean scores of each episode, and one of each task. A mean of no steps is NaN."""
    # Not `data.labels`, which would also load any columns of vectors.
    files = data._reader.label_files()
    held = pq.read_schema(files[0]).names
    keys = [name for name in (RECORDING, EPISODE, EPISODE_ID) if name in held]
    tables = [pq.ParquetFile(file).read([*keys, *{TASK} & {*held}]) for file in files]
    labels: pd.DataFrame = pa.concat_tables(tables).to_pandas()
    if TASK not in labels:  # A version of format 1.
        labels[TASK] = ""
    own = data._in_split(np.arange(len(data)))
    return _means(labels, keys, own, scores), _means(labels, [TASK], own, scores)


def _means(labels: "pd.DataFrame", keys: list[str], own: Array, scores: Scores) -> "pd.DataFrame":
    """Groups the rows of `labels` at the positions `own` by `keys`, and returns each group's size and mean scores."""
    groups = labels.iloc[own].groupby(keys, dropna=False)
    table = groups.size().reset_index(name="samples")
    numbers = np.zeros(len(labels), np.int64)
    numbers[own] = groups.ngroup()
    for name, (samples, values) in scores.items():
        counts, sums = (np.bincount(numbers[samples], each, len(table)) for each in (None, values))
        table[name] = sums / np.where(counts, counts, np.nan)
    return table
