"""Writes format-5/, which has scores, labels and columns. Once format 5 is released that folder is frozen.

PYTHONPATH=tests python tests/stores/make_format_5.py
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from support.columns import record
from support.project import Project

SETTINGS = """\
keep_missing = true
split = { dev = 0, test = 0 }
columns = { hp = "health", place = "place" }
"""
EDITS = '[[label]]\nrecording = "a.npz"\nrows = [2, 4]\ntask = "climb"\nwho = "first"\n'
LENGTHS = (60, 70, 80)
ROWS = np.arange(sum(LENGTHS))


def make(folder: Path, out: Path) -> None:
    """Leaves a project whose one recording is archived, so that its unread members are in the session alone."""
    project = Project(folder)
    (folder / "playmill.toml").write_text(SETTINGS)
    (folder / "edits.toml").write_text(EDITS)
    record(project, "a.npz", 0, LENGTHS, health=ROWS % 7, place=np.float32(np.c_[ROWS, ROWS / 2]), gold=ROWS // 9)
    project.build()
    (project.captures / "a.npz").unlink()
    project.build()
    shutil.rmtree(out, ignore_errors=True)
    shutil.copytree(folder, out, ignore=shutil.ignore_patterns("profile-*", ".playmill-*", "*.lock", "*.cache"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        make(Path(temporary), Path(__file__).parent / "format-5")
