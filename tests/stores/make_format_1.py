"""Writes format-1/. Once format 1 is released that folder is frozen: a new format gets a folder of its own.

PYTHONPATH=tests python tests/stores/make_format_1.py
"""

import datetime
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

from playmill.storage.store import Store
from playmill.versions.manifest import read_manifest
from playmill.versions.tags import set_tag
from support.project import Project
from support.recordings import save_rows
from support.reference import KEYS


def make(project: Project, out: Path) -> None:
    # Pins that are then taken away, and an old file time, leave splits and a day that only the store knows.
    morning = datetime.datetime(2020, 4, 3, 9).timestamp()
    for seed, path in enumerate(["train/a.npz", "test/b.npz", "test/c.npz", "dev/d.npz"]):
        frames = np.random.RandomState(seed).randint(0, 256, (7, 4, 5, 3), np.uint8)
        save_rows(project.captures / path, [[*frames[row : row + 5], np.array(KEYS[row])] for row in range(3)])
        os.utime(project.captures / path, (morning, morning))
    project.build(keep_missing=True)
    for folder in list(project.captures.iterdir()):
        for file in list(folder.iterdir()):
            file.rename(project.captures / file.name)
        folder.rmdir()
    normalised, store = project.build(keep_missing=True, keep=1), Store(project.store)
    with store.writing(None):
        set_tag(store, "first", normalised)
    (project.captures / "a.npz").unlink()
    archived = read_manifest(project.build(keep_missing=True, storage="raw")).sources[0].session

    shutil.rmtree(out, ignore_errors=True)
    shutil.copytree(project.captures, out / "captures")
    for folder in (store.datasets, store.splits, store.sessions / archived):
        shutil.copytree(folder, out / folder.relative_to(project.folder))
    for file in (store.tags, store.days, store.archive):
        shutil.copyfile(file, out / file.relative_to(project.folder))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        make(Project(Path(temporary)), Path(__file__).parent / "format-1")
