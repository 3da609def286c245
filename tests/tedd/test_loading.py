"""The loading and reshaping functions of playmill.tedd, against the plain formula."""

import numpy as np
import pytest

import playmill
from normalize.fake_card import FakeCard
from playmill import tedd
from support import reference
from support.recordings import object_table, save_arrays, save_rows, tedd_rows
from support.reference import assert_same_bits

ROWS = tedd_rows(0, 9)
DATA = object_table(ROWS)
WITH_A_MAP = (217, 82, 3)


def legacy(rows, dtype=np.float16, change=lambda frame: frame):
    return np.stack([reference.tedd_legacy(change(frame), dtype) for row in rows for frame in row[:5]])


def assert_holds(found, rows, dtype=np.float16):
    assert_same_bits(found[0], legacy(rows, dtype))
    assert_same_bits(found[1], np.int16([reference.label(row) for row in rows]))


def with_keys(*keys):
    return [[*row[:5], list(each)] for row, each in zip(ROWS, keys, strict=False)]


@pytest.fixture
def file(tmp_path):
    return save_rows(tmp_path / "training_data9.npz", ROWS)


@pytest.fixture
def bad_files(tmp_path, file):
    folder = tmp_path / "bad"
    save_rows(folder / "two_classes.npz", with_keys((0, 0, 0, 0), (1, 0, 0, 0), (1, 1, 0, 0)))
    save_arrays(folder / "no_rows.npz", arr_0=np.array([]))
    save_arrays(folder / "another_format.npz", obs=np.eye(3), actions=np.arange(3))
    (folder / "cut.npz").write_bytes(file.read_bytes()[:-99])
    (folder / "no_bytes.npz").touch()
    (folder / "a_folder.npz").mkdir()
    return [*folder.iterdir(), folder / "absent.npz"]


@pytest.mark.parametrize("fp", [16, 32, 64])
def test_every_function_gives_the_legacy_values_in_each_precision(file, fp):
    dtype = np.dtype(f"float{fp}").type
    assert_holds(tedd.load_file(str(file), fp), ROWS, dtype)
    assert_holds(tedd.load_dataset(str(file.parent), fp), ROWS, dtype)
    assert_holds((tedd.reshape_x(DATA, fp), tedd.reshape_y(DATA)), ROWS, dtype)
    assert_same_bits(tedd.reshape_x_numpy(DATA, dtype), legacy(ROWS, dtype))
    assert tedd.load_and_shuffle_datasets([file], 0, fp)[0].dtype == dtype


def test_a_file_saved_by_the_numpy_of_2020_is_loaded(public_data):
    path = public_data / "tedd-2020/training_data0.npz"
    assert_holds(tedd.load_file(path), reference.load_rows(path))


def test_a_bad_file_logs_a_warning_and_gives_two_empty_arrays(bad_files, caplog):
    for path in bad_files:
        caplog.clear()
        assert [array.shape for array in tedd.load_file(path)] == [(0,), (0,)]
        assert [(each.levelname, path.name in each.getMessage()) for each in caplog.records] == [("WARNING", True)]


def test_a_folder_is_loaded_in_the_order_of_its_numbers_without_its_bad_files(file):
    later = tedd_rows(1, 60)  # More frames than the kernel is given at once.
    save_rows(file.with_name("training_data10.npz"), later)
    save_rows(file.parent / "deeper/training_data0.npz", ROWS)
    file.with_name("training_data11.npz").write_bytes(b"PK")
    assert_holds(tedd.load_dataset(file.parent), ROWS + later)


def test_with_no_valid_file_a_folder_raises_and_a_shuffle_is_empty(bad_files):
    with pytest.raises(ValueError, match="no folder with a valid"):
        tedd.load_dataset(bad_files[0].parent)
    assert [array.shape for array in tedd.load_and_shuffle_datasets(bad_files, 0)] == [(0,), (0,)]


@pytest.mark.parametrize("seed", [0, 1])
def test_samples_are_shuffled_whole_across_files_by_numpys_seed(file, bad_files, seed):
    more = tedd_rows(1, 7)
    paths = [file, *bad_files, save_rows(file.with_name("more.npz"), more)]
    np.random.seed(seed)
    found = tedd.load_and_shuffle_datasets(paths, 0)
    assert_holds(found, [(ROWS + more)[row] for row in np.random.RandomState(seed).permutation(16)])


def test_opposite_keys_get_label_0_but_do_not_count_as_a_class(tmp_path):
    rows = with_keys((1, 1, 0, 0), (1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0))
    assert [tedd.check_valid_y(object_table(rows)[:count]) for count in (0, 3, 4)] == [False, False, True]
    assert tedd.reshape_y(object_table(rows)).tolist() == [0, 1, 2, 3]
    assert tedd.load_file(save_rows(tmp_path / "a.npz", rows))[1].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("shape", [WITH_A_MAP, (6, 8, 3)])
def test_the_minimap_is_hidden_where_the_frame_reaches_it_and_the_input_is_not_changed(tmp_path, shape):
    rows = tedd_rows(0, 3, shape)
    path, expected = save_rows(tmp_path / "a.npz", rows), legacy(rows, change=reference.without_map)
    assert_same_bits(tedd.load_file(path, hide_map_prob=1)[0], expected)
    assert_same_bits(tedd.reshape_x(object_table(rows), hide_map_prob=1), expected)
    assert_same_bits(legacy(rows), legacy(tedd_rows(0, 3, shape)))


def test_a_map_is_hidden_in_all_five_frames_or_none_as_often_as_asked(tmp_path):
    white = [np.full(WITH_A_MAP, 255, np.uint8)] * 5
    path = save_rows(tmp_path / "a.npz", [[*white, reference.KEYS[row % 9]] for row in range(100)])
    np.random.seed(0)
    frames, _ = tedd.load_and_shuffle_datasets([path], 0.25)
    hidden_frames = (frames[:, 0, -1, 0] != frames[:, 0, 0, 0]).reshape(100, 5).sum(axis=1)
    assert set(hidden_frames) == {0, 5}
    assert 12 < np.count_nonzero(hidden_frames) < 38


@pytest.mark.parametrize(
    ("wrong", "error"),
    [({"fp": 8}, ValueError), ({"hide_map_prob": -0.1}, AssertionError), ({"hide_map_prob": 1.1}, AssertionError)],
)
def test_a_wrong_argument_raises_what_the_scripts_expect_even_with_nothing_to_load(tmp_path, wrong, error):
    calls = {tedd.load_file: tmp_path / "absent.npz", tedd.load_and_shuffle_datasets: [], tedd.reshape_x: DATA}
    for function, source in calls.items():
        with pytest.raises(error, match=next(iter(wrong))):
            function(source, **{"hide_map_prob": 0} | wrong)


def test_a_type_that_is_no_float_is_named():
    with pytest.raises(ValueError, match="not int16"):
        tedd.reshape_x_numpy(DATA, np.int16)


def test_files_of_different_sizes_are_refused(file):
    save_rows(file.with_name("other.npz"), tedd_rows(0, shape=(4, 8, 3)))
    with pytest.raises(AssertionError, match="different shapes"):
        tedd.load_dataset(file.parent)


def test_a_plain_array_of_frames_is_reshaped_if_it_holds_whole_pixels():
    window = np.array([ROWS[0][:5]], np.float32)
    assert_same_bits(tedd.reshape_x(window), legacy(ROWS[:1]))
    with pytest.raises(ValueError, match="whole numbers from 0 to 255"):
        tedd.reshape_x(window / 255)


def test_asking_for_cupy_without_a_gpu_says_what_is_missing():
    with pytest.raises(playmill.PlaymillError, match="needs a GPU, but CuPy is not installed"):
        tedd.reshape_x_cupy(DATA)


@pytest.fixture
def card(host_compiler, monkeypatch):
    card = FakeCard(host_compiler)
    card.install(monkeypatch)
    return card


@pytest.mark.parametrize("fault", [{"flips_a_bit": True}, {"fails_after_launches": 1}, {"free_bytes": 0}])
def test_the_cpu_takes_over_from_a_faulty_gpu(card, caplog, fault):
    vars(card).update(fault)
    rows = tedd_rows(0)
    assert_same_bits(tedd.reshape_x(object_table(rows)), legacy(rows))
    assert "so the CPU takes over" in caplog.text
    with pytest.raises(playmill.PlaymillError, match="The GPU failed"):
        tedd.reshape_x_cupy(object_table(rows))


def test_the_callers_card_is_used_from_every_thread_with_the_memory_that_it_has(card, caplog):
    card.free_bytes, rows = 20_000_000, tedd_rows(0, 120)
    with card.device(1):
        assert_same_bits(tedd.reshape_x(object_table(rows)), legacy(rows))
    assert (card.devices_used, caplog.text) == ({1}, "")


def test_a_gpu_is_taken_where_there_is_one_and_gives_the_same_bits(tmp_path, card):
    rows = tedd_rows(0, 60)
    data, path = object_table(rows), save_rows(tmp_path / "a.npz", rows)
    for call, on_card in [
        (lambda: tedd.load_file(path)[0], True),
        (lambda: tedd.reshape_x(data), True),
        (lambda: tedd.reshape_x_cupy(data), True),
        (lambda: tedd.reshape_x_numpy(data), False),
        (lambda: tedd.load_file(path, device="cpu")[0], False),
        (lambda: tedd.load_dataset(tmp_path, device="cpu")[0], False),
        (lambda: tedd.reshape_x(data, device="cpu"), False),
    ]:
        card.launches = 0
        assert_same_bits(call(), legacy(rows))
        assert bool(card.launches) == on_card


def test_a_dataset_with_the_legacy_recipe_holds_the_same_samples(project):
    project.record("drive.npz", seed=0)
    samples = sorted(project.samples(recipe="tedd-legacy"), key=lambda sample: sample["index"])
    frames, labels = tedd.load_dataset(project.captures)
    assert_same_bits(frames, np.concatenate([sample["frames"] for sample in samples]))
    assert labels.tolist() == [sample["label"] for sample in samples]
