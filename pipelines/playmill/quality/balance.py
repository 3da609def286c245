"""What the labels alone say: classes that cannot be scored, and what a model must beat."""

from collections.abc import Iterator, Mapping

import numpy as np

from playmill.quality.finding import Finding
from playmill.tables.columns import Array


def missing_classes(classes: Mapping[str, Mapping[str, int]]) -> Iterator[Finding]:
    for split, counts in classes.items():
        missing = [name for name, count in counts.items() if not count and classes["train"][name]]
        if missing and any(counts.values()):
            names = ", ".join(missing[:10]) + " and more" * (len(missing) > 10)
            yield Finding(
                kind="missing_class",
                recording=None,
                start=0,
                stop=0,
                evidence=f"The {split} split has no sample of class {names}.",
                remedy=f"To score those classes, record more, or put a recording with them in a folder named {split}.",
                setting=None,
                rows=0,
            )


def steps_and_repeats(labels: Array, episodes: Array, rows: Array) -> tuple[Array, Array]:
    """For each pair of neighbours in recorded order: whether it is one step, and whether that keeps the label."""
    steps = (np.diff(episodes) == 0) & (np.diff(rows) == 1)
    return steps, steps & (labels[1:] == labels[:-1])
