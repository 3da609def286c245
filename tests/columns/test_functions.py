import numpy as np
import pytest

import playmill
from playmill.columns.definitions import code_hash
from playmill.model.errors import PlaymillError, SettingsError
from support.columns import ALL_IN_TRAIN, FUNCTIONS, labels_of, record, take_calls, write_functions
from support.editing import table, write_edits

VECTOR = {"columns": {"vector": "own.py:vector"}}


@pytest.fixture(autouse=True)
def _functions(project):
    write_functions(project)


def test_numbers_vectors_and_text_reach_the_tables_and_the_batches(project):
    numbers = np.r_[record(project, "a.npz", 100), record(project, "b.npz", 200)]
    version = project.build(columns={name: f"own.py:{name}" for name in ("vector", "caption", "odd")})
    labels = labels_of(version)
    assert np.array_equal(np.stack(labels.vector), numbers[:, None] * [1, 2, 3])
    assert labels.caption.tolist() == [f"row {each}" for each in numbers]
    assert labels.odd.tolist() == [each % 2 == 1 for each in numbers]
    data = playmill.open_dataset(version)
    for batch in data.batches(4):
        own = labels.set_index("sample_id").loc[batch["sample_id"]]
        assert np.array_equal(batch["vector"], np.stack(own.vector))
        assert (batch["caption"].tolist(), batch["odd"].tolist()) == (own.caption.tolist(), own.odd.tolist())
    assert data[0]["caption"] == data.labels.caption[0]
    assert str(project.folder) not in (version / "manifest.json").read_text()


def test_a_new_day_runs_the_function_on_that_day_alone_even_if_it_brings_a_new_class(project):
    first = record(project, "2026-01-01/a.npz", 100, action_names=["up", "down", "left"])
    project.build(**VECTOR)
    assert take_calls(project) == first.tolist()
    second = record(project, "2026-01-02/b.npz", 200, classes=4, action_names=["fire", "up", "down", "left"])
    labels = labels_of(project.build(**VECTOR))
    assert take_calls(project) == second.tolist()
    assert np.stack(labels.vector)[:, 0].tolist() == [*first, *second]


def test_a_function_of_the_actions_follows_their_numbering(project):
    write_functions(project, "def copy(batch):\n    return batch['label']\n")
    record(project, "b.npz", 100, action_names=["up", "down", "left"])
    project.build(columns={"copy": "own.py:copy"})
    for name, first in (("a", 200), ("c", 300)):
        record(project, f"{name}.npz", first, classes=4, action_names=["fire", "left", "up", "down"])
    labels = labels_of(project.build(columns={"copy": "own.py:copy"}))
    assert labels["copy"].tolist() == labels.label.tolist()


def test_cuts_splits_comments_and_other_functions_do_not_run_it_again(project):
    record(project, "a.npz", 100)
    project.build(**VECTOR)
    take_calls(project)
    write_functions(project, "# A comment.\n" + FUNCTIONS.replace("% 2", "% 3"))
    assert project.work_left(**VECTOR).build == "nothing"
    write_edits(project, table(recording="a.npz", rows=[1, 3]))
    labels = labels_of(project.build(seed=3, stack=2, **VECTOR))
    assert take_calls(project) == []
    assert np.stack(labels.vector)[:, 0].tolist() == (100 + labels["index"]).tolist()


@pytest.mark.parametrize("edited", ["own.py", "helper.py"])
def test_an_edit_that_it_can_reach_runs_it_again(project, edited):
    numbers = record(project, "a.npz", 100)
    write_functions(
        project,
        "from helper import more\ndef less():\n    return 1\n" + "def f(b):\n    return b['obs'][:, 0] + more - less()",
    )
    (project.folder / "helper.py").write_text("more = 1")
    assert labels_of(project.build(columns={"f": "own.py:f"})).f.tolist() == numbers.tolist()
    (file := project.folder / edited).write_text(file.read_text().replace(" 1", " 5"))
    assert project.work_left(columns={"f": "own.py:f"}).build == "reshuffle"
    wanted = numbers + (4 if edited == "helper.py" else -4)
    assert labels_of(project.build(columns={"f": "own.py:f"})).f.tolist() == wanted.tolist()
    assert len(list(project.store.glob("sessions/*/column-*"))) == 1


@pytest.mark.parametrize(
    "fault", ["1 / 0", "exit(0)", "np.zeros(2)", "np.zeros((len(b['obs']), 2, 2))", "None", "b['frames']", "[None] * 9"]
)
def test_a_function_that_fails_names_the_recording_and_loses_nothing(project, fault):
    record(project, "a.npz", 100)
    write_functions(project, f"{FUNCTIONS}\ndef f(b):\n    return vector(b) if b['obs'][0, 0] < 300 else {fault}")
    settings = {"columns": {"f": "own.py:f"}, "workers": 1}
    before = project.build(**settings)
    record(project, "b.npz", 200), record(project, "c.npz", 300)
    with pytest.raises(PlaymillError, match=r"columns.f failed on c\.npz"):
        project.build(**settings)
    assert playmill.open_dataset(project.store).path == before
    take_calls(project)
    assert len(labels_of(project.build(exclude=["c.npz"], **settings))) == 18
    assert take_calls(project) == []


@pytest.mark.parametrize("storage", ["normalized", "compact"])
def test_it_sees_upright_rgb_frames_with_the_mask_and_what_each_action_led_to(project, storage):
    frames = np.random.default_rng(0).integers(1, 256, (71, 6, 8, 3), np.uint8)
    project.record_arrays("a.npz", frames=frames[:, ::-1, :, ::-1], actions=np.arange(70) % 3)
    write_functions(
        project,
        "import numpy\ndef f(b):\n    return numpy.c_[b['frames'], b['next_frames']].reshape(len(b['index']), -1)",
    )
    settings = {"channel_order": "bgr", "flip_vertical": True, "recipe": {"mask": [0, 2, 0, 3]}, "storage": storage}
    seen = np.stack(labels_of(project.build(columns={"f": "own.py:f"}, **settings)).f).reshape(70, 6, 8, 6)
    frames[:, :2, :3] = 0
    assert np.array_equal(seen, np.c_[frames[:-1], frames[1:]])


def test_an_action_that_is_saved_a_row_late_is_paired_as_in_the_samples(project):
    record(project, "a.npz", 100)
    write_functions(project, "def f(batch):\n    return batch['label']\n")
    labels = labels_of(project.build(columns={"f": "own.py:f"}, action_timing="previous"))
    assert labels.f.tolist() == ((101 + labels["index"]) % 3).tolist()


def test_damaged_results_are_made_again_and_a_damaged_table_is_repaired(project, cli):
    numbers = record(project, "a.npz", 100)
    (project.folder / "playmill.toml").write_text('columns.vector = "own.py:vector"')
    version = project.build(**ALL_IN_TRAIN)
    for file in (*project.store.glob("sessions/*/column-*"), version / "labels/train.parquet"):
        file.write_bytes(file.read_bytes().replace(np.float32(103).tobytes(), b"rot!") + b" ")
    assert cli("verify", "--repair").exit_code == 0
    assert np.stack(labels_of(version).vector)[:, 0].tolist() == numbers.tolist()


def test_gc_removes_the_results_of_a_column_that_no_version_has(project, cli):
    record(project, "a.npz", 100)
    project.build(columns={"vector": "own.py:vector", "odd": "own.py:odd"})
    project.build(**VECTOR)
    take_calls(project)
    assert cli("gc", "--all").exit_code == 0
    assert len(list(project.store.glob("sessions/*/column-*"))) == 1
    project.build(seed=1, **VECTOR)
    assert take_calls(project) == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("label", "own.py:odd"),
        ("a b", "own.py:odd"),
        ("f", "none.py:f"),
        ("f", "own.py:f"),
        ("f", "none.csv"),
        ("f", "hp"),
    ],
)
def test_a_wrong_setting_is_refused(project, name, value):
    record(project, "a.npz", 100)
    with pytest.raises(SettingsError, match=f"columns.{name}"):
        project.build(columns={name: value})


def test_a_function_that_is_edited_during_the_build_keeps_no_results(project):
    record(project, "a.npz", 100)
    write_functions(project, "import pathlib\npathlib.Path(__file__).write_text('f = 1')\n" + FUNCTIONS)
    with pytest.raises(PlaymillError, match="edited"):
        project.build(**VECTOR)
    assert take_calls(project) == []


def test_a_helper_in_the_functions_package_counts_as_its_code(project):
    (package := project.folder / "mine").mkdir()
    for name, text in {"__init__": "", "main": "from mine.more import K\ndef f(b): ...", "more": "K = 1"}.items():
        (package / f"{name}.py").write_text(text)
    before = code_hash("f", f"{package}/main.py:f")
    (package / "more.py").write_text("K = 2")
    assert code_hash("f", f"{package}/main.py:f") != before


def test_new_weights_run_the_function_again(project):
    record(project, "a.npz", 100)
    code = (
        'import pathlib, numpy\nk = numpy.load(pathlib.Path(__file__).parent / "k.npy")\nf = lambda b: k * b["index"]'
    )
    write_functions(project, code)
    for factor in (2, 3):
        np.save(project.folder / "k.npy", factor)
        labels = labels_of(project.build(columns={"f": "own.py:f"}, **ALL_IN_TRAIN))
        assert list(labels["f"]) == list(factor * labels["index"])


@pytest.mark.parametrize(
    ("code", "file", "counts"),
    [
        ('load("models/best.pt")', "models/best.pt", True),
        ('load(Path("models") / "names.json")', "models/names.json", True),
        ('load(os.path.join("models", "first", "best.pt"))', "models/first/best.pt", True),
        ('from_pretrained("./models")', "models/model.safetensors", True),
        ('from_pretrained("./models")', "models/recording.npz", False),
        ('open("models/log.txt", "a")', "models/log.txt", False),
    ],
)
def test_weights_and_data_that_a_function_names_count_as_its_code(project, code, file, counts):
    (project.folder / "models/first").mkdir(parents=True)
    (project.folder / "own.py").write_text(f"def f(b): '{'long ' * 2000}'; return {code}")
    before = code_hash("f", f"{project.folder}/own.py:f")
    (project.folder / file).write_text("new")
    assert (code_hash("f", f"{project.folder}/own.py:f") != before) == counts


def test_weights_that_a_function_in_a_subfolder_names_from_the_projects_folder_count(project):
    (project.folder / "code").mkdir()
    (project.folder / "playmill.toml").touch()
    (project.folder / "code/own.py").write_text("def f(b): return load('best.pt')")
    before = code_hash("f", f"{project.folder}/code/own.py:f")
    (project.folder / "best.pt").write_text("new")
    assert code_hash("f", f"{project.folder}/code/own.py:f") != before


def test_a_functions_file_may_not_start_a_build_which_would_wait_for_this_one(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr("playmill.building.process._start", pytest.fail)  # The test would otherwise hang.
    record(project, "a.npz", 100)
    write_functions(project, "import playmill\nplaymill.build()\nf = lambda batch: batch['index']")
    with pytest.raises(PlaymillError, match="__main__"):
        project.build(columns={"f": "own.py:f"})


def test_diff_shows_a_new_column_and_an_edited_function(project, cli):
    record(project, "a.npz", 100)
    first = project.build(**VECTOR)
    write_functions(project, FUNCTIONS.replace("[1, 2, 3]", "[1, 2, 4]"))
    second = project.build(columns={"vector": "own.py:vector", "odd": "own.py:odd"})
    assert cli("diff", first.name, second.name, "--json").answer["settings"].keys() == {"columns.vector", "columns.odd"}
