"""Files as people have them give the same samples as clean ones."""

import pickle

import numpy as np
import pytest

from formats.handmade import npz_bytes, object_npy, steps, zip_bytes
from support import reference
from support.recordings import object_table, tedd_rows

ROWS = [[*row[:5], list(row[5])] for row in tedd_rows(0)]


def assert_read_as_recorded(found):
    assert found["label"].tolist() == list(map(reference.label, ROWS))
    reference.assert_same_bits(found["frames"], [list(map(reference.tedd, row[:5])) for row in ROWS])


@pytest.mark.parametrize(
    "name", ["DATA1.NPZ", "my laps/run (2) [final].Npz", "заезд/運転 🚗.npz", "قيادة/e\u0301 #1 100%.npz", "-{a}'&.npz"]
)
def test_a_name_may_have_any_case_brackets_and_script(project, columns, name):
    (project.captures / name).parent.mkdir(exist_ok=True)
    (project.captures / name).write_bytes(npz_bytes({"arr_0": object_table(ROWS)}))
    found = columns()
    assert set(found["recording"]) == {name}
    assert_read_as_recorded(found)


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("core", [b"numpy.core.", b"numpy._core."], ids=["NumPy 1", "NumPy 2"])
def test_pickles_from_either_numpy_are_read(project, columns, protocol, core):
    pickled = pickle.dumps(object_table(ROWS), protocol).replace(b"numpy._core.", b"numpy.core.")
    pickled = pickled.replace(b"numpy.core.", core)
    assert pickled.count(core) == 2
    (project.captures / "a.npz").write_bytes(zip_bytes({"arr_0.npy": object_npy((6, 6), pickled)}))
    assert_read_as_recorded(columns())


def test_members_may_be_named_in_any_script(project, columns):
    seen, done = steps().values()
    project.record_arrays("a.npz", 画面=seen, кнопки=done)
    np.testing.assert_array_equal(columns(arrays={"observations": "画面", "actions": "кнопки"})["action"], done)


def test_arrays_of_unequal_length_are_both_named(project, rejection):
    project.record_arrays("a.npz", observations=np.ones((8, 2)), actions=np.ones(6))
    rejection("unequal_lengths", "actions (6,) float64", "observations (8, 2) float64")
