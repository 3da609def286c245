"""Memory does not depend on a file's size."""

import tracemalloc
from zipfile import ZIP_DEFLATED, ZIP_STORED

import numpy as np
import pytest

from formats.handmade import npz_bytes, pickled_npy, steps, zip_bytes
from support.project import Project
from support.recordings import object_table, tedd_rows

FRAME = (135, 240, 3)


def tedd(protocol):
    return lambda frames: zip_bytes(
        {"arr_0.npy": pickled_npy(object_table(tedd_rows(0, frames // 5, FRAME)), protocol)}
    )


def arrays(compression, mask):
    def make(frames):
        recording = steps(frames, FRAME)
        recording["observations"] &= mask
        return npz_bytes(recording, compression)

    return make


def peak_while_reading(folder, content):
    project = Project(folder)
    (project.captures / "a.npz").write_bytes(content)
    tracemalloc.start()
    try:
        assert project.verdicts()["a.npz"].status == "valid"
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        *(pytest.param(tedd(protocol), id=f"tedd, protocol {protocol}") for protocol in (2, 3, 4, 5)),
        pytest.param(arrays(ZIP_STORED, 255), id="arrays, stored"),
        pytest.param(arrays(ZIP_DEFLATED, 0), id="arrays, deflated a thousandfold"),
    ],
)
def test_frames_leave_memory_as_they_arrive(tmp_path, make):
    peak_while_reading(tmp_path / "imports", make(15))
    small, large = (peak_while_reading(tmp_path / str(frames), make(frames)) for frames in (40, 200))
    assert large - small < 16 * np.prod(FRAME)  # A tenth of the frames that were added.


@pytest.mark.slow
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_pickles_memo_keeps_little_for_each_row(tmp_path, protocol):
    def make(rows):
        return zip_bytes({"arr_0.npy": pickled_npy(object_table(tedd_rows(0, rows)), protocol)})

    peak_while_reading(tmp_path / "imports", make(5))
    small, large = (peak_while_reading(tmp_path / str(rows), make(rows)) for rows in (100, 400))
    assert (large - small) / 300 < 3500  # A memo that keeps every tuple takes over 8,000.
