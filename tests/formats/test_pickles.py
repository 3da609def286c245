"""Nothing in a recording's pickle runs."""

import os
import pickle
import sys

import numpy as np
import pytest

from formats.handmade import object_npy, pickled_npy
from support.recordings import object_table, tedd_rows


class Canary:
    """Makes a folder when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("width", [6, 3], ids=["a known layout", "an unknown layout"])
def test_a_pickle_that_names_a_function_is_refused_by_name_and_not_run(project, rejection, tmp_path, protocol, width):
    canary, path = tmp_path / "canary", project.captures / "a.npy"
    table = object_table(tedd_rows(0))[:, :width]
    table[4, 2] = Canary(canary)
    path.write_bytes(pickled_npy(table, protocol))

    rejection("unsafe_pickle", f"{os.name}.mkdir")
    assert not canary.exists()
    np.load(path, allow_pickle=True)
    assert canary.exists(), "the canary does sing for an ordinary reader"


@pytest.mark.parametrize("instruction", [pickle.GLOBAL, pickle.MARK + pickle.INST])
def test_a_module_that_a_pickle_names_is_not_imported(project, rejection, tmp_path, monkeypatch, instruction):
    (tmp_path / "canary_module.py").write_text("Thing = dict\n")
    monkeypatch.syspath_prepend(tmp_path)
    (project.captures / "a.npy").write_bytes(object_npy((1, 6), instruction + b"canary_module\nThing\n."))
    rejection("unsafe_pickle", "canary_module.Thing")
    assert "canary_module" not in sys.modules


@pytest.mark.parametrize(
    ("cell", "named"),
    [
        (np.load, "numpy.load"),
        ({"W"}, "EMPTY_SET"),
        (np.array([1j]), "c16"),
    ],
)
def test_only_what_recorders_write_is_let_through(project, rejection, cell, named):
    table = object_table(tedd_rows(0))
    table[0, 5] = cell
    (project.captures / "a.npy").write_bytes(pickled_npy(table, 4))
    rejection("unsafe_pickle", named)


@pytest.mark.parametrize(
    ("pickled", "fault"),
    [
        (pickle.dumps(object_table(tedd_rows(0)))[:-100], ("cut_short",)),
        (pickle.BINBYTES8 + (1 << 60).to_bytes(8, "little"), ("past_limit", "limits.frame_mb=128")),
        (pickle.dumps(object_table(tedd_rows(0, count=5))), ("damaged", "header")),
        (pickle.dumps(7), ("damaged", "header")),
    ],
    ids=["cut short", "an impossible length", "too few rows", "no array"],
)
def test_a_pickle_that_belies_its_header_is_rejected(project, rejection, pickled, fault):
    (project.captures / "a.npy").write_bytes(object_npy((6, 6), pickled))
    rejection(*fault)
