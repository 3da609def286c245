from itertools import product

import numpy as np
import pytest

from formats.handmade import pickled_npy, zip_bytes
from support import reference
from support.recordings import object_table, save_arrays, save_rows, tedd_rows


def assert_read_as(samples, rows):
    assert [sample["label"] for sample in samples] == [reference.label(row) for row in rows]
    for sample, row in zip(samples, rows, strict=True):
        reference.assert_same_bits(sample["frames"], [reference.tedd(frame) for frame in row[:5]])


@pytest.mark.parametrize("shape", [(270, 480, 3), (7, 5, 3), (3, 9, 3), (1, 1, 3)])
def test_each_row_is_a_sample_at_the_size_recorded(project, ordered, shape):
    rows = project.record("a.npz", seed=0, count=3, shape=shape)
    assert_read_as(ordered(), rows)


def test_the_nine_key_combinations_have_their_labels_and_names(project, ordered):
    project.record("a.npz", seed=0, count=9)
    found = [(sample["label"], sample["label_name"]) for sample in ordered()]
    assert found == list(enumerate(["none", "A", "D", "W", "S", "AW", "AS", "DW", "DS"]))


def assert_each_read_as(samples, rows_by_file):
    for name, rows in rows_by_file.items():
        assert_read_as([sample for sample in samples if sample["recording"] == name], rows)


SPELLINGS = {
    "list": lambda keys: keys.tolist(),
    "tuple": lambda keys: tuple(keys.tolist()),
    "bools": lambda keys: keys.astype(bool).tolist(),
    "floats": lambda keys: keys.astype(float).tolist(),
    "numpy scalars": list,
    "numpy bools": lambda keys: list(keys.astype(bool)),
    "bool array": lambda keys: keys.astype(bool),
    "float array": lambda keys: keys.astype(np.float32),
    "big-endian array": lambda keys: keys.astype(">i4"),
    "object array": lambda keys: keys.astype(object),
}
MEMORY_ORDERS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "planes": lambda frame: frame.transpose(2, 0, 1).copy().transpose(1, 2, 0),
    "reversed view": lambda frame: frame[..., ::-1],
}


def test_keys_are_read_however_they_are_spelt(project, ordered):
    saved = {}
    for seed, (kind, spell) in enumerate(SPELLINGS.items()):
        saved[f"{kind}.npz"] = rows = [[*row[:5], spell(row[5])] for row in tedd_rows(seed, count=9)]
        save_rows(project.captures / f"{kind}.npz", rows)
    assert_each_read_as(ordered(), saved)


def test_frames_are_read_in_every_protocol_and_memory_order(project, ordered):
    saved = {}
    for seed, (protocol, order) in enumerate(product([2, 3, 4, 5], MEMORY_ORDERS)):
        name = f"{order} {protocol}.npz"
        saved[name] = rows = [[*map(MEMORY_ORDERS[order], row[:5]), row[5]] for row in tedd_rows(seed)]
        (project.captures / name).write_bytes(zip_bytes({"arr_0.npy": pickled_npy(object_table(rows), protocol)}))
    assert_each_read_as(ordered(), saved)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_one_object_can_fill_many_cells(project, ordered, protocol):
    source = tedd_rows(0, count=60)  # Enough objects for the memo's long references.
    frames, keys = [row[0] for row in source], [source[0][5], source[1][5], source[2][5].tolist()]
    rows = [[*frames[start : start + 5], keys[start % 3]] for start in range(56)]
    (project.captures / "a.npy").write_bytes(pickled_npy(object_table(rows), protocol))
    assert_read_as(ordered(), rows)


def test_a_table_in_fortran_order_keeps_its_rows(project, ordered):
    rows = tedd_rows(0, count=7)
    save_arrays(project.captures / "a.npz", arr_0=np.asfortranarray(object_table(rows)))
    assert_read_as(ordered(), rows)


@pytest.fixture
def opposite_keys(project):
    rows = tedd_rows(0)
    rows[1][5], rows[4][5] = [1, 1, 0, 0], [1, 0, 1, 1]
    save_rows(project.captures / "a.npz", rows)
    return rows


def test_rows_with_opposite_keys_are_dropped_and_counted(project, ordered, opposite_keys):
    verdict, samples = project.verdicts()["a.npz"], ordered()
    (warning,) = verdict.warnings
    assert (verdict.samples, warning.code, "2 of 6" in warning.text) == (4, "rows_without_class", True)
    assert [sample["index"] for sample in samples] == [0, 2, 3, 5]
    assert_read_as(samples, [opposite_keys[index] for index in (0, 2, 3, 5)])


@pytest.mark.usefixtures("opposite_keys")
def test_the_legacy_recipe_gives_opposite_keys_label_0(project, ordered):
    verdict = project.verdicts(recipe="tedd-legacy")["a.npz"]
    assert (verdict.samples, verdict.warnings) == (6, ())
    assert [sample["label"] for sample in ordered(recipe="tedd-legacy")] == [0, 0, 2, 3, 0, 5]


@pytest.mark.parametrize(
    ("keys", "recipe", "fault"),
    [
        (["0000"] * 3, "tedd", ("too_few_classes", "3 samples", "administrator", "min_classes=1")),
        (["1000", "0010", "0010"], "tedd", ("too_few_classes", "3 samples", "2 of the 3", "(A, W)")),
        (["1000", "0010", "1100"], "tedd-legacy", ("too_few_classes", "2 samples", "2 of the 3", "(A, W)")),
        (["1100", "0011", "1111"], "tedd", ("no_samples", "3 rows", "keys")),
    ],
)
def test_fewer_than_three_classes_reject_a_recording(project, rejection, keys, recipe, fault):
    rows = [[*row[:5], list(map(int, held))] for row, held in zip(tedd_rows(0, count=3), keys, strict=True)]
    save_rows(project.captures / "a.npz", rows)
    rejection(*fault, recipe=recipe)


@pytest.mark.parametrize(
    ("classes", "settings", "status"),
    [(3, {}, "valid"), (2, {"min_classes": 2}, "valid"), (3, {"min_classes": 4}, "rejected")],
)
def test_min_classes_moves_the_bar(project, classes, settings, status):
    project.record("a.npz", seed=0, count=classes)
    assert project.verdicts(**settings)["a.npz"].status == status


@pytest.mark.parametrize(
    ("column", "cell", "fault"),
    [
        (4, np.zeros((8, 6, 3), np.uint8), ("shape_changes", "6×8×3 uint8", "8×6×3 uint8")),
        (0, np.zeros((6, 8, 3), np.float32), ("bad_frame", "6×8×3 float32")),
        (2, None, ("bad_frame",)),
        (5, [1, 0, 0], ("bad_keys", "3 keys", "4")),
        (5, [2, 0, 0, 0], ("bad_keys", "0 or 1")),
        (5, [np.nan, 0, 0, 0], ("bad_keys", "0 or 1")),
        (5, "W", ("bad_keys", "0 or 1")),
    ],
)
def test_a_wrong_cell_is_named_with_its_row(project, rejection, column, cell, fault):
    rows = tedd_rows(0)
    rows[3][column] = cell
    save_rows(project.captures / "a.npz", rows)
    rejection(*fault, "row 3")


@pytest.mark.parametrize(("shape", "found"), [((6, 8), "6×8×1"), ((6, 8, 4), "6×8×4")])
def test_frames_need_three_channels(project, rejection, shape, found):
    project.record("a.npz", seed=0, shape=shape)
    rejection("not_tedd_rows", f"{found} uint8", "4 keys")
