"""Writes format-4/, whose frames are clips. Once format 4 is released that folder is frozen.

PYTHONPATH=tests python tests/stores/make_format_4.py
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from faults.screen import record_screen
from formats.writers import numbered
from support.editing import table, write_edits
from support.project import Project

STEPS, CUT = 36, range(3, 6)
SETTINGS = {"storage": "video", "keep_missing": True, "dtype": "uint8", "split": {"dev": 0, "test": 0}}
WITH_DEPTH = SETTINGS | {
    "arrays": {"observations": ["screen", "depth"]},
    "recipes": {"frames.depth": {"scale": 1}},
    "dtype": "float32",
    "recipe": {"scale": 1},
}


def recorded() -> dict[str, np.ndarray]:
    step, y, x = np.ogrid[:STEPS, :4, :5]
    screen = numbered(np.arange(STEPS)) // 2 + np.uint8([20, 60, 100])
    return {"screen": screen, "depth": np.uint16(1000 * step + 10 * y + x), "actions": np.arange(STEPS) % 3}


def make(folder: Path, out: Path) -> None:
    """Leaves two projects, since steps and a screen recording cannot share a version. The steps are archived."""
    steps, screen = Project(folder / "steps"), Project(folder / "screen")
    steps.record_arrays("a.npz", **recorded())
    write_edits(steps, table(recording="a.npz", rows=[CUT.start, CUT.stop]))
    steps.build(**WITH_DEPTH)
    (steps.captures / "a.npz").unlink()
    steps.build(**WITH_DEPTH)
    record_screen(screen, STEPS)
    screen.build(**SETTINGS)
    shutil.rmtree(out, ignore_errors=True)
    caches = shutil.ignore_patterns("profile-*", ".playmill-*", "*.lock")
    shutil.copytree(folder, out, ignore=caches)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        make(Path(temporary), Path(__file__).parent / "format-4")
