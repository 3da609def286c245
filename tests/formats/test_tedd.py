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


@pytest.mark.parametrize(
    "spell",
    [
        pytest.param(lambda keys: keys.tolist(), id="list"),
        pytest.param(lambda keys: tuple(keys.tolist()), id="tuple"),
        pytest.param(lambda keys: keys.astype(bool).tolist(), id="bools"),
        pytest.param(lambda keys: keys.astype(float).tolist(), id="floats"),
        pytest.param(list, id="numpy scalars"),
        pytest.param(lambda keys: list(keys.astype(bool)), id="numpy bools"),
        pytest.param(lambda keys: keys.astype(bool), id="bool array"),
        pytest.param(lambda keys: keys.astype(np.float32), id="float array"),
        pytest.param(lambda keys: keys.astype(">i4"), id="big-endian array"),
        pytest.param(lambda keys: keys.astype(object), id="object array"),
    ],
)
def test_keys_are_read_however_they_are_spelt(project, ordered, spell):
    rows = [[*row[:5], spell(row[5])] for row in tedd_rows(0, count=9)]
    save_rows(project.captures / "a.npz", rows)
    assert_read_as(ordered(), rows)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize(
    "lay_out",
    [
        pytest.param(np.ascontiguousarray, id="C"),
        pytest.param(np.asfortranarray, id="Fortran"),
        pytest.param(lambda frame: frame.transpose(2, 0, 1).copy().transpose(1, 2, 0), id="planes"),
        pytest.param(lambda frame: frame[..., ::-1], id="reversed view"),
    ],
)
def test_frames_are_read_in_every_protocol_and_memory_order(project, ordered, protocol, lay_out):
    rows = [[*map(lay_out, row[:5]), row[5]] for row in tedd_rows(0)]
    (project.captures / "a.npz").write_bytes(zip_bytes({"arr_0.npy": pickled_npy(object_table(rows), protocol)}))
    assert_read_as(ordered(), rows)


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
    assert (verdict.samples, verdict.warnings) == (4, ("dropped 2 of 6 rows, whose keys match no class.",))
    assert [sample["index"] for sample in samples] == [0, 2, 3, 5]
    assert_read_as(samples, [opposite_keys[index] for index in (0, 2, 3, 5)])


@pytest.mark.usefixtures("opposite_keys")
def test_the_legacy_recipe_gives_opposite_keys_label_0(project, ordered):
    verdict = project.verdicts(recipe="tedd-legacy")["a.npz"]
    assert (verdict.samples, verdict.warnings) == (6, ())
    assert [sample["label"] for sample in ordered(recipe="tedd-legacy")] == [0, 0, 2, 3, 0, 5]


@pytest.mark.parametrize(
    ("keys", "recipe", "reason"),
    [
        (["0000"] * 3, "tedd", "no key was pressed in 3 samples. Run the recorder as administrator, or set min_cl"),
        (["1000", "0010", "0010"], "tedd", "its 3 samples have 2 of the 3 classes needed (A, W)"),
        (["1000", "0010", "1100"], "tedd-legacy", "its 2 samples have 2 of the 3 classes needed (A, W)"),
        (["1100", "0011", "1111"], "tedd", "none of its 3 rows has keys that match a class"),
    ],
)
def test_fewer_than_three_classes_reject_a_recording(project, rejection, keys, recipe, reason):
    rows = [[*row[:5], list(map(int, held))] for row, held in zip(tedd_rows(0, count=3), keys, strict=True)]
    save_rows(project.captures / "a.npz", rows)
    assert reason in rejection(recipe=recipe)


@pytest.mark.parametrize(
    ("classes", "settings", "status"),
    [(3, {}, "valid"), (2, {"min_classes": 2}, "valid"), (3, {"min_classes": 4}, "rejected")],
)
def test_min_classes_moves_the_bar(project, classes, settings, status):
    project.record("a.npz", seed=0, count=classes)
    assert project.verdicts(**settings)["a.npz"].status == status


@pytest.mark.parametrize(
    ("column", "cell", "reason"),
    [
        (4, np.zeros((8, 6, 3), np.uint8), "the frames change from 6×8×3 uint8 to 8×6×3 uint8 at row 3. Keep the"),
        (0, np.zeros((6, 8, 3), np.float32), "row 3 holds 6×8×3 float32 where a uint8 frame belongs"),
        (2, None, "row 3 holds something else where a uint8 frame belongs"),
        (5, [1, 0, 0], "row 3 has 3 keys, but row 0 has 4"),
        (5, [2, 0, 0, 0], "row 3 does not end in a list of keys that are 0 or 1"),
        (5, [np.nan, 0, 0, 0], "row 3 does not end in a list of keys that are 0 or 1"),
        (5, "W", "row 3 does not end in a list of keys that are 0 or 1"),
    ],
)
def test_a_wrong_cell_is_named_with_its_row(project, rejection, column, cell, reason):
    rows = tedd_rows(0)
    rows[3][column] = cell
    save_rows(project.captures / "a.npz", rows)
    assert reason in rejection()


@pytest.mark.parametrize(("shape", "found"), [((6, 8), "6×8×1"), ((6, 8, 4), "6×8×4")])
def test_frames_need_three_channels(project, rejection, shape, found):
    project.record("a.npz", seed=0, shape=shape)
    assert f"frames {found} uint8 and 4 keys, but T.E.D.D. records three channels" in rejection()
