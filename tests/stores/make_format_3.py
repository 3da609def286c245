"""Writes format-3/. Once format 3 is released that folder is frozen: a new format gets a folder of its own.

PYTHONPATH=tests python tests/stores/make_format_3.py
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from compact.pictures import filmed
from playmill.storage.store import Store
from playmill.versions.manifest import read_manifest
from playmill.versions.tags import set_tag
from support.editing import table, write_edits
from support.project import Project

STEPS = 5
SPLIT_OF = {"a.npz": "train", "b.npz": "test", "c.npz": "test", "d.npz": "dev"}
SETTINGS = {"keep_missing": True, "dtype": "uint8"}


def recorded(path: str) -> dict[str, np.ndarray]:
    return {"observations": filmed(list(SPLIT_OF).index(path), STEPS, (6, 8)), "actions": np.arange(STEPS)}


def make(project: Project, out: Path) -> None:
    # Pins that are then taken away leave splits that only the store and the splits file know.
    for path, split in SPLIT_OF.items():
        project.record_arrays(f"{split}/{path}", **recorded(path))
    project.build(keep=1, **SETTINGS)
    for file in list(project.captures.glob("*/*.npz")):
        file.rename(project.captures / file.name)
    write_edits(project, table(recording="b.npz", rows=[1, 3], note="a note"))
    store = Store(project.store)
    for storage in ("normalized", "raw"):
        version = project.build(storage=storage, keep=1, **SETTINGS)
        with store.writing(None):
            set_tag(store, storage, version)
    (project.captures / "a.npz").unlink()
    archived = read_manifest(project.build(storage="compact", **SETTINGS)).sources[0].session

    shutil.rmtree(out, ignore_errors=True)
    for folder in (project.captures, store.datasets, store.splits, store.sessions / archived):
        shutil.copytree(folder, out / folder.relative_to(project.folder), ignore=shutil.ignore_patterns("profile-*"))
    own = [project.folder / "edits.toml", project.folder / "playmill-splits.txt"]
    for file in (*own, store.tags, store.days, store.archive, store.history, store.edited_steps):
        shutil.copyfile(file, out / file.relative_to(project.folder))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        make(Project(Path(temporary)), Path(__file__).parent / "format-3")
