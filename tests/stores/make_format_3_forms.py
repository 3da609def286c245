"""Writes format-3-forms/, whose sessions have been converted. Once format 3 is released that folder is frozen.

PYTHONPATH=tests python tests/stores/make_format_3_forms.py
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from compact.pictures import filmed
from support.project import Project

STEPS = 3
EXACT = {"keep_missing": True, "dtype": "uint8", "split": {"dev": 0, "test": 0}}
LOSSY = EXACT | {"storage": "compact", "compact": {"quality": 80, "size": [8, 12]}}


def frames() -> np.ndarray:
    return filmed(0, STEPS, (16, 24))


def make(project: Project, out: Path) -> None:
    """Leaves one archived session that has two forms, of which reading wrote neither, and only a lossy version."""
    project.record_arrays("a.npz", observations=frames(), actions=np.arange(STEPS))
    raw = project.build(storage="raw", **EXACT)
    (project.captures / "a.npz").unlink()
    project.build(**LOSSY)
    shutil.rmtree(raw)
    shutil.rmtree(out, ignore_errors=True)
    caches = shutil.ignore_patterns("profile-*", ".playmill-*", "*.lock")
    shutil.copytree(project.store, out / "store", ignore=caches)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        make(Project(Path(temporary)), Path(__file__).parent / "format-3-forms")
