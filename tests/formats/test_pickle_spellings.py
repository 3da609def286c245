"""Checks that a pickle reads alike under each name that a version of NumPy has given to its own functions."""

import pickle
import re

import numpy as np
import pytest

SEEN = np.arange(12, dtype=np.float32).reshape(4, 3)


def save(project, module, function=rb"\2"):
    """Saves arrays and scalars with protocol 2, which has each name as a line of text."""
    written = pickle.dumps({"obs": SEEN, "actions": list(np.int64([2, 0, 1, 1]))}, 2)
    renamed, count = re.subn(rb"(numpy\._?core\.multiarray)\n(\w+)", module.encode() + b"\n" + function, written)
    assert count == 2
    (project.captures / "a.pkl").write_bytes(renamed)


@pytest.mark.parametrize("package", ["numpy.core", "numpy._core"])
@pytest.mark.parametrize("module", ["multiarray", "_multiarray_umath"])
def test_arrays_and_scalars_are_read_under_every_name(project, columns, package, module):
    save(project, f"{package}.{module}")
    found = columns()
    assert (found["obs"][:, 0].tolist(), found["label"].tolist()) == (SEEN.tolist(), [2, 0, 1, 1])


def test_numpys_other_functions_are_still_refused(project, rejection):
    save(project, "numpy.core._multiarray_umath", b"fromfile")
    rejection("unsafe_pickle", "fromfile")
