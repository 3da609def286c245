"""Writes format-2-packs/, which has every codec. Once format 2 is released that folder is frozen.

PYTHONPATH=tests python tests/stores/make_format_2_packs.py
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from compact.pictures import as_jpeg, filmed, paletted, tiled
from compact.playing import compact
from formats.writers import write
from support.project import Project

SHAPE = (40, 56)


def drawn():
    """A recording for each lossless codec."""
    return filmed(0, 2, SHAPE), paletted(0, 2, SHAPE), tiled(0, 2, SHAPE)


def make(folder: Path, out: Path) -> None:
    arrays, strips = Project(folder / "arrays"), Project(folder / "strips")
    for number, frames in enumerate(drawn()):
        arrays.record_arrays(f"{number}.npz", observations=frames, actions=np.arange(len(frames)))
    for number in range(3):
        write(strips.captures / f"drive/{number}_{number}.jpeg", as_jpeg(np.hstack(filmed(number, 5, (8, 16)))))
    shutil.rmtree(out, ignore_errors=True)
    shutil.copytree(arrays.build(**compact()), out / "lossless")
    shutil.copytree(arrays.build(**compact(quality=90, size=[20, 28])), out / "lossy")
    shutil.copytree(strips.build(**compact()), out / "strips")
    shutil.copytree(strips.captures, out / "captures")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        make(Path(temporary), Path(__file__).parent / "format-2-packs")
