"""Recordings whose every value says which row it is, and functions that note each call."""

import numpy as np
import pandas as pd

import playmill
from playmill.versions.manifest import read_manifest

ALL_IN_TRAIN = {"split": {"dev": 0, "test": 0}}
FUNCTIONS = """\
from pathlib import Path
import numpy as np

def _note(batch):
    with Path(__file__).with_name("calls.txt").open("a") as calls:
        print(*batch["obs"][:, 0].astype(int), file=calls)

def vector(batch):
    _note(batch)
    return batch["obs"][:, :1] * np.float32([1, 2, 3])

def caption(batch):
    return [f"row {int(each)}" for each in batch["obs"][:, 0]]

def odd(batch):
    return batch["obs"][:, 0] % 2 == 1
"""


def record(project, path, first, lengths=(5, 4), classes=3, **more):
    """Saves episodes in which the observation of a row is `first` plus its number, and returns those."""
    numbers = first + np.arange(sum(lengths))
    ends = np.isin(np.arange(len(numbers)), np.cumsum(lengths) - 1)
    arrays = {"obs": np.float32(np.c_[numbers, -numbers]), "actions": numbers % classes, "terminated": ends}
    project.record_arrays(path, **arrays | more)
    return numbers


def write_functions(project, text=FUNCTIONS):
    (project.folder / "own.py").write_text(text)


def take_calls(project):
    """Returns the rows that `vector` was called on since the last time."""
    file = project.folder / "calls.txt"
    rows = sorted(map(int, file.read_text().split())) if file.exists() else []
    file.unlink(missing_ok=True)
    return rows


def labels_of(version):
    """Returns the label tables of all splits in the order of recording."""
    splits = [name for name, count in read_manifest(version).samples.items() if count]
    table = pd.concat(playmill.open_dataset(version, split).labels for split in splits)
    return table.sort_values(["recording", "index"], ignore_index=True)
