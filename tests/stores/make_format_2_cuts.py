"""Wrote format-2-cuts/, whose versions hold cut frames and a note. It needs release 2, and the folder is frozen.

PYTHONPATH=tests python tests/stores/make_format_2_cuts.py
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from compact.pictures import filmed
from playmill.storage.store import Store
from playmill.versions.tags import set_tag
from support.editing import table, write_edits
from support.project import Project

STORAGES = {
    "raw": {"storage": "raw"},
    "compact": {"storage": "compact"},
    "lossy": {"storage": "compact", "compact": {"quality": 90}},
}


def make(project: Project, out: Path) -> None:
    for seed in range(2):
        project.record_arrays(f"{seed}.npz", observations=filmed(seed, 4 - 2 * seed), actions=np.arange(4 - 2 * seed))
    cuts = table(recording="0.npz", rows=[1, 3], note="my mail"), table(recording="1.npz")
    write_edits(project, *cuts, table("note", recording="0.npz", note="my mail is in this one"))
    store = Store(project.store)
    for name, storage in STORAGES.items():
        version = project.build(dtype="uint8", split={"dev": 0, "test": 0}, **storage)
        with store.writing(None):
            set_tag(store, name, version)
    shutil.copytree(store.datasets, out / "datasets")
    shutil.copyfile(store.tags, out / "tags.json")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        make(Project(Path(temporary)), Path(__file__).parent / "format-2-cuts")
