"""Writes format-2/. Once format 2 is released that folder is frozen: a new format gets a folder of its own.

PYTHONPATH=tests python tests/stores/make_format_2.py
"""

import datetime
import os
import shutil
import tempfile
from pathlib import Path

from playmill.storage.store import Store
from playmill.versions.manifest import read_manifest
from playmill.versions.tags import set_tag
from support.project import Project
from support.streams import STREAMS, record_streams


def make(project: Project, out: Path) -> None:
    # Pins that are then taken away, and an old file time, leave splits and a day that only the store knows.
    morning = datetime.datetime(2020, 4, 3, 9).timestamp()
    for seed, path in enumerate(["train/a.npz", "test/b.npz", "test/c.npz", "dev/d.npz"]):
        record_streams(project, path, seed)
        os.utime(project.captures / path, (morning, morning))
    project.build(keep_missing=True, **STREAMS)
    (project.captures / "maze").mkdir()
    for file in list(project.captures.glob("*/*.npz")):
        file.rename(project.captures / "maze" / file.name)
    normalised, store = project.build(keep_missing=True, keep=1, **STREAMS), Store(project.store)
    with store.writing(None):
        set_tag(store, "first", normalised)
    (project.captures / "maze/a.npz").unlink()
    archived = read_manifest(project.build(keep_missing=True, storage="raw", **STREAMS)).sources[0].session

    shutil.rmtree(out, ignore_errors=True)
    shutil.copytree(project.captures, out / "captures")
    for folder in (store.datasets, store.splits, store.sessions / archived):
        shutil.copytree(folder, out / folder.relative_to(project.folder), ignore=shutil.ignore_patterns("profile-*"))
    for file in (store.tags, store.days, store.archive, store.history):
        shutil.copyfile(file, out / file.relative_to(project.folder))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        make(Project(Path(temporary)), Path(__file__).parent / "format-2")
