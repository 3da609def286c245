"""Counts over samples in recorded order, a piece at a time. One whose split is `UNPLACED` is in none."""

from collections import Counter

import numpy as np

from playmill.column_files import ColumnFiles
from playmill.columns import Array, pieces
from playmill.formats.reader import EPISODE
from playmill.merge.samples import INDEX, SOURCE
from playmill.merge.splits import SPLITS
from playmill.quality.balance import steps_and_repeats
from playmill.schema import LABEL, Schema


def count_samples(samples: ColumnFiles, splits: Array, sources: int) -> Array:
    """By source and split."""
    counts = np.zeros(sources * len(SPLITS), np.int64)
    for piece in pieces(len(splits)):
        cells = samples[SOURCE][piece] * len(SPLITS) + splits[piece]
        counts += np.bincount(cells[splits[piece] >= 0], minlength=len(counts))
    return counts.reshape(sources, len(SPLITS))


def class_counts(samples: ColumnFiles, splits: Array, schema: Schema) -> dict[str, dict[str, int]]:
    """Every split lists every class of the dataset."""
    counts = {name: Counter[int]() for name in SPLITS}
    for piece in pieces(len(splits)):
        labels = samples[LABEL][piece]
        for split, name in enumerate(SPLITS):
            found, times = np.unique(labels[splits[piece] == split], return_counts=True)
            counts[name].update(dict(zip(found.tolist(), times.tolist(), strict=True)))
    classes = sorted(set().union(*counts.values()))
    return {name: {schema.class_name(label): found[label] for label in classes} for name, found in counts.items()}


def copycat_scores(samples: ColumnFiles, splits: Array) -> dict[str, float | None]:
    """By split, the accuracy of repeating the last action."""
    steps, right = np.zeros((2, len(SPLITS)), np.int64)
    for piece in pieces(len(splits)):
        rows = slice(piece.start, piece.stop + 1)
        follows, repeats = steps_and_repeats(*(samples[name][rows] for name in (LABEL, SOURCE, EPISODE, INDEX)))
        for split in range(len(SPLITS)):
            both_inside = (splits[rows][1:] == split) & (splits[rows][:-1] == split)
            steps[split] += np.count_nonzero(follows & both_inside)
            right[split] += np.count_nonzero(repeats & both_inside)
    return {name: float(right[split] / steps[split]) if steps[split] else None for split, name in enumerate(SPLITS)}
