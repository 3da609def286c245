"""Recordings are joined by the names of their controls, classes, state entries and cameras."""

import json
import shutil
import zlib

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import playmill
from playmill.versions.manifest import read_manifest
from support.editing import labels_of, table, write_edits
from support.project import Project, codes, read_samples
from upkeep.tools import contents, flip_a_byte

STEPS = 6
ALL_TRAIN = {"dev": 0, "test": 0}
LEVELS = {"top": 60, "wrist": 140, "rear": 220}
AS_RECORDED = {"recipe": {"scale": 1}, "dtype": "float32"}


def value(recording, name, step):
    """What a control or state entry holds. No two are alike, and none is zero."""
    return zlib.crc32(f"{recording} {name}".encode()) % 64 + step + 1.5


def column(recording, name, steps=STEPS):
    return np.float32([value(recording, name, step) for step in range(steps)])


def record(project, path, controls=("x", "y"), members=("top", "speed"), size=16, steps=STEPS, **more):
    """Cameras are plain pictures whose level tells the camera and the step. Other members are numbers."""
    seen = {
        f"observations/{name}": np.full(
            (steps, size, size, 3), LEVELS[name] + np.arange(steps)[:, None, None, None], "u1"
        )
        if name in LEVELS
        else column(path, name, steps)
        for name in members
    }
    actions = np.column_stack([column(path, name, steps) for name in controls])
    project.record_arrays(path, **seen, **{"actions": actions, "action_names": np.array(controls)} | more)


def record_words(project, path, words, first=0):
    project.record_arrays(path, observations=np.arange(first, first + len(words)) + 0.5, actions=np.array(words))


def expected(sample, names, own):
    return [value(sample["recording"], name, sample["index"]) if name in own else 0 for name in names]


def schema_of(version):
    return read_manifest(version).sample_schema


def warned(project, **settings):
    return {path: codes(each.warnings) for path, each in project.verdicts(**settings).items() if each.warnings}


def test_controls_join_by_name_and_one_that_is_lacking_is_zeros_with_a_warning(project):
    own = {"a.npz": ("x", "y", "z"), "b.npz": ("z", "x", "y"), "c.npz": ("grip", "y", "x", "z")}
    for path, controls in own.items():
        record(project, path, controls)
    version = project.build()
    assert read_manifest(version).controls == {"action": ["x", "y", "z", "grip"]}
    samples = read_samples(version)
    assert len(samples) == 3 * STEPS
    for each in samples:
        assert each["action"].tolist() == expected(each, ["x", "y", "z", "grip"], own[each["recording"]])
    assert warned(project) == {"a.npz": ["filled_with_zeros"], "b.npz": ["filled_with_zeros"]}
    assert "grip" in project.verdicts()["a.npz"].warnings[0].text


def test_buttons_and_classes_join_by_name_with_no_warning(tmp_path):
    buttons, classes = Project(tmp_path / "buttons"), Project(tmp_path / "classes")
    own = {"a.npz": ["up", "fire"], "b.npz": ["left", "fire", "up"]}
    for path, names in own.items():
        choices = np.arange(STEPS) % len(names)
        record(classes, path, names, actions=choices)
        record(buttons, path, names, actions=np.arange(len(names)) <= choices[:, None])
    for each in classes.samples():
        name = own[each["recording"]][each["index"] % len(own[each["recording"]])]
        assert (each["label_name"], each["label"]) == (name, ["up", "fire", "left"].index(name))
    for each in buttons.samples():
        down = own[each["recording"]][: each["index"] % len(own[each["recording"]]) + 1]
        assert each["branches"].tolist() == [name in down for name in ("up", "fire", "left")]
    assert warned(classes) == warned(buttons) == {}


def test_the_state_joins_by_name_for_samples_statistics_and_the_preprocessor(project):
    own = {"a.npz": ("speed", "fuel"), "b.npz": ("ammo", "fuel", "speed"), "c.npz": ("fuel",)}
    for path, members in own.items():
        record(project, path, members=members)
    names = ["speed", "fuel", "ammo"]
    samples = project.samples(split=ALL_TRAIN, stack=2, dtype="float32")
    assert len(samples) == 3 * STEPS
    for each in samples:
        before = expected(each | {"index": each["index"] - 1}, names, own[each["recording"]] * bool(each["index"]))
        assert each["obs"].tolist() == [before, expected(each, names, own[each["recording"]])]
    assert warned(project).keys() == {"a.npz", "c.npz"}

    version = project.build(split=ALL_TRAIN, dtype="float32", recipe={"mean": "train", "std": "train"})
    joined = np.array([each["obs"][-1] for each in samples])
    pushed = playmill.Preprocessor.from_dataset(version).push({"ammo": 3, "speed": 1, "fuel": 2})
    np.testing.assert_allclose(pushed[0], ([1, 2, 3] - joined.mean(axis=0)) / joined.std(axis=0), rtol=1e-4)


CAMERAS = {"a.npz": ("top", "wrist"), "b.npz": ("wrist", "top", "rear"), "c.npz": ("wrist",)}
INPUTS = {"top": "frames", "wrist": "frames.wrist", "rear": "frames.rear"}


def assert_cameras_are_joined(samples, count=3 * STEPS):
    assert len(samples) == count
    for each in samples:
        for camera, name in INPUTS.items():
            level = LEVELS[camera] + each["index"] if camera in CAMERAS[each["recording"]] else 0
            assert abs(each[name] - level).max() <= (10 if level else 0)  # Video is lossy.


@pytest.mark.parametrize("storage", ["normalized", "raw", "compact", "video"])
def test_cameras_join_by_name_and_one_that_is_lacking_is_black_with_a_warning(project, storage):
    for path, members in CAMERAS.items():
        record(project, path, members=members)
    assert_cameras_are_joined(project.samples(storage=storage, drop=["black"], **AS_RECORDED))
    assert warned(project, storage=storage) == {"a.npz": ["filled_with_zeros"], "c.npz": ["filled_with_zeros"]}


def test_joined_cameras_survive_a_conversion_a_cut_a_repair_and_a_push(project, cli, tmp_path):
    for path, members in CAMERAS.items():
        record(project, path, members=members)
    project.build(storage="raw", **AS_RECORDED)
    write_edits(project, table(recording="b.npz", rows=[0, 2]))
    version = project.build(storage="compact", **AS_RECORDED)
    assert_cameras_are_joined(read_samples(version), 3 * STEPS - 2)

    before = contents(version)
    for file in [*version.glob("frames/*"), *version.glob("shards/*"), *version.glob("labels/*")]:
        file.unlink()
    assert cli("verify", "--repair").exit_code == 0
    assert contents(version) == before

    assert cli("push", (tmp_path / "shared").as_uri()).exit_code == 0
    pushed = playmill.open_dataset((tmp_path / "shared").as_uri())
    for name in INPUTS.values():
        assert np.array_equal(pushed[:][name], playmill.open_dataset(version)[:][name])


def test_a_repair_keeps_the_order_that_the_version_has(project, cli):
    record(project, "b.npz", ("y", "x"), ("wrist", "top", "fuel", "speed"))
    project.build()
    record(project, "a.npz", ("x", "y"), ("top", "wrist", "speed", "fuel"))
    before = contents(version := project.build())
    for file in version.glob("shards/*"):
        flip_a_byte(file)
    assert cli("verify", "--repair").exit_code == 0
    assert contents(version) == before


@pytest.mark.parametrize("mode", ["full", "append"])
def test_a_recording_that_arrives_changes_no_order_bits_ids_or_splits(project, mode):
    for number in range(6):
        record(project, f"m{number}.npz", ("y", "x"), ("wrist", "top", "fuel", "speed"))
    before = {each["sample_id"]: each for each in project.samples(mode=mode)}
    for number in range(7):  # They come first, and are more.
        record(project, f"a{number}.npz", ("x", "y"), ("top", "wrist", "speed", "fuel"))
    after = {each["sample_id"]: each for each in project.samples(mode=mode)}
    assert len(after) == 13 * STEPS
    assert {each["split"] for each in before.values()} == {"train", "dev", "test"}
    for sample_id, each in before.items():
        for name in ("split", "episode_id", "action", "obs", "frames", "frames.top"):
            assert np.array_equal(after[sample_id][name], each[name])


def test_schema_from_chooses_the_order_and_no_shard_of_the_other_order_is_reused(project):
    record(project, "a.npz", members=("speed", "fuel"))
    record(project, "b.npz", members=("fuel", "speed"))
    for leader, names in {"a.npz": ["speed", "fuel"], "b.npz": ["fuel", "speed"]}.items():
        for each in project.samples(schema_from=leader, dtype="float32"):
            assert each["obs"][0].tolist() == expected(each, names, names)


def test_a_lone_camera_stays_the_main_one_when_another_is_added(project):
    record(project, "b.npz", members=("wrist",))
    project.build()
    record(project, "a.npz", members=("top", "wrist"))
    assert [each.name for each in schema_of(project.build()).inputs] == ["frames", "frames.top"]


def test_recordings_join_through_the_names_that_a_third_one_has(project):
    for path, controls in {"a.npz": ("a", "b"), "b.npz": ("c", "d"), "c.npz": ("b", "c")}.items():
        record(project, path, controls)
    assert read_manifest(project.build()).controls == {"action": ["a", "b", "c", "d"]}


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        ({}, {"controls": ("pan", "lift")}),
        ({}, {"members": ("wrist", "speed")}),
        ({}, {"members": ("top", "fuel")}),
        ({}, {"members": ("top",)}),
        ({}, {"members": ("top", "wrist", "speed"), "size": 18}),
        ({}, {"actions": np.ones((STEPS, 2), int)}),
        ({"controls": ("action_0", "action_1")}, {"controls": ("action_0", "action_1", "action_2")}),
        ({"controls": ("joint_0", "grip")}, {"controls": ("joint_0", "joint_1", "grip")}),
        ({"controls": ("action_0", "jump")}, {"controls": ("action_0", "grip")}),
        ({"observations/pose": np.ones((STEPS, 3))}, {"observations/pose": np.ones((STEPS, 4))}),
    ],
)
def test_another_game_or_robot_is_still_rejected(project, usual, odd):
    record(project, "a.npz", **odd)
    record(project, "b.npz", **usual)
    record(project, "c.npz", **usual)
    found = {path: each.code for path, each in project.verdicts().items()}
    assert found == {"a.npz": "other_schema", "b.npz": None, "c.npz": None}
    assert warned(project) == {}
    assert {each["recording"] for each in labels_of(project.build(schema_from="a.npz"))} == {"a.npz"}


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_names_keeps_each_value_under_its_name(project, seed):
    random, own = np.random.default_rng(seed), {}

    def some(common, *others):
        return tuple(random.permutation([common, *(each for each in others if random.random() < 0.5)]).tolist())

    for path in (f"{number}.npz" for number in range(6)):
        members = tuple(random.permutation([*some("top", "wrist", "rear"), "fuel", *some("speed", "ammo")]).tolist())
        own[path] = members + (controls := some("x", "y", "z", "grip"))
        record(project, path, controls, members)
    version = project.build(**AS_RECORDED)
    schema, samples = schema_of(version), read_samples(version)
    assert len(samples) == 6 * STEPS
    for each in samples:
        names = own[each["recording"]]
        assert each["action"].tolist() == expected(each, schema.controls["action"], names)
        assert each["obs"][0].tolist() == expected(each, schema.state_names, names)
        for camera in (sensor for sensor in schema.sensors if sensor.name in LEVELS):
            assert (each[camera.input] == (LEVELS[camera.name] + each["index"]) * (camera.name in names)).all()


def test_a_last_observation_is_kept_where_the_main_camera_is_lacking(project):
    for path, cameras in {"a.npz": ("top", "wrist"), "b.npz": ("wrist",)}.items():
        seen = {
            name: np.full((3, 16, 16, 3), LEVELS[name] + np.arange(3)[:, None, None, None], "u1") for name in cameras
        }
        arrays = {f"observations/{name}": each[:-1] for name, each in seen.items()}
        arrays |= {f"next_observations/{name}": each[1:] for name, each in seen.items()}
        project.record_arrays(path, **arrays, actions=np.arange(2), terminals=np.arange(2) == 1)
    version = project.build(split=ALL_TRAIN, storage="raw", **AS_RECORDED)
    data = playmill.open_dataset(version, windows={"frames": [1], "frames.wrist": [1]})
    for at, row in enumerate(data.labels.to_dict("records")):
        assert (data[at]["frames.wrist"] == LEVELS["wrist"] + row["index"] + 1).all()
        assert (data[at]["frames"] == (LEVELS["top"] + row["index"] + 1) * (row["recording"] == "a.npz")).all()


def test_the_same_controls_under_other_names_join_once_they_are_named_as_the_rejection_advises(project):
    record(project, "a.npz", ("x", "y"))
    record(project, "b.npz", ("pan", "lift"))
    assert "arrays.action_names" in project.verdicts()["b.npz"].reason
    for each in project.samples(arrays={"action_names": ["x", "y"]}):
        own = ("x", "y") if each["recording"] == "a.npz" else ("pan", "lift")
        assert each["action"].tolist() == expected(each, own, own)


def test_a_control_that_is_a_button_in_one_table_only_is_not_made_two(project):
    for name, gas in {"a": [0.5, 1.0], "b": [0, 1]}.items():
        columns = {"state": [1.5, 2.5], "action/turn": [0.5, 0.25], "action/gas": gas, "action/horn": [0, 1]}
        pd.DataFrame(columns).to_parquet(project.captures / f"{name}.parquet")
    assert project.verdicts()["b.parquet"].code == "other_schema"
    assert project.verdicts(arrays={"action_kind": "continuous"})["b.parquet"].status == "valid"


def test_words_join_in_sorted_order_with_none_in_common(project):
    own = {"a.npz": ["run", "stop", "run"], "b.npz": ["jump", "duck", "jump"]}
    for path, words in own.items():
        record_words(project, path, words)
        project.build()
    samples = project.samples()
    assert len(samples) == 6
    for each in samples:
        assert each["label"] == ["duck", "jump", "run", "stop"].index(own[each["recording"]][each["index"]])


def test_single_words_join_several_at_once_as_buttons(project):
    own = {"a.npz": ["w", "d", "w"], "b.npz": ["w+a", "a", ""], "c.npz": ["s", "s", "s"]}
    for path, words in own.items():
        record_words(project, path, words)
    samples = project.samples()
    assert len(samples) == 9
    for each in samples:
        assert each["branches"].tolist() == [key in own[each["recording"]][each["index"]] for key in "adsw"]


@pytest.mark.parametrize("opening", ["a", "a+w"])
def test_a_trimmed_copy_that_lacks_a_word_shares_its_split(project, opening):
    words = [opening, *np.random.default_rng(0).choice(["s", "w"], 30)]
    record_words(project, "test/whole.npz", words)
    record_words(project, "trimmed.npz", words[1:], first=1)
    assert {each["split"] for each in labels_of(project.build(split=ALL_TRAIN))} == {"test"}


def test_no_episode_changes_its_split_when_its_words_are_no_longer_listed(project):
    for number in range(12):
        record_words(project, f"{number}.npz", ["w", "a", "s"][number % 2 :] * 2, first=10 * number)

    def splits(**settings):
        return {each["sample_id"]: each["split"] for each in labels_of(project.build(**settings))}

    before = splits(arrays={"action_names": ["w", "s", "a"], "action_kind": "label"})
    assert set(before.values()) == {"train", "dev", "test"}
    assert splits() == before


def test_bins_and_mirrors_see_the_joined_controls(project):
    record(project, "a.npz", ("x", "y"))
    record(project, "b.npz", ("y", "x"))
    for each in project.samples(split=ALL_TRAIN, action_bins={"x": [20, 40]}):
        x, y = expected(each, "xy", "xy")
        assert (each["action"].tolist(), each["recorded_action"].tolist()) == ([y], [x, y])
    data = playmill.open_dataset(project.build(split=ALL_TRAIN, storage="raw"))
    rows = data.labels.set_index("sample_id")
    for batch in data.batches(2 * STEPS, augment=playmill.Augment(flip=1, negate=["x"])):
        for sample_id, action in zip(batch["sample_id"], batch["action"], strict=True):
            x, y = expected(rows.loc[sample_id], "xy", "xy")
            assert action.tolist() == [-x, y]


def test_an_export_has_the_joined_values_and_names(project, cli):
    record(project, "a.npz", ("x", "y"), ("speed", "fuel"))
    record(project, "b.npz", ("y", "x"), ("fuel", "speed"))
    project.build(split=ALL_TRAIN, dtype="float32")
    assert cli("export", "lerobot", "out").exit_code == 0
    steps = pq.read_table(next(project.folder.glob("out/**/data/*/*.parquet"))).to_pydict()
    features = json.loads(next(project.folder.glob("out/**/info.json")).read_text())["features"]
    samples = [{"recording": path, "index": step} for path in ("a.npz", "b.npz") for step in range(STEPS)]
    for key, names in {"action": ["x", "y"], "observation.state": ["speed", "fuel"]}.items():
        assert (features[key]["names"], steps[key]) == (names, [expected(each, names, names) for each in samples])


def test_the_audits_look_at_the_same_camera_in_every_recording(project):
    random = np.random.default_rng(0)
    for number in range(5):
        cameras = {name: random.integers(0, 100, (40, 16, 16, 3), np.uint8) for name in ("top", "wrist")}
        cameras["top"][10:35] = 0 if number == 4 else cameras["top"][10:35]
        order = ["top", "wrist"][:: -1 if number > 2 else 1]
        seen = {f"observations/{name}": cameras[name] for name in order}
        project.record_arrays(f"{number}.npz", **seen, actions=random.normal(size=(40, 2)))
    assert [(each.kind, each.recording, each.start, each.stop) for each in project.merge()[1].open] == [
        ("black", "4.npz", 10, 35)
    ]


@pytest.fixture
def robots(project, public_data):
    def copy(name):
        shutil.copytree(public_data / "misread" / name / "captures", project.captures, dirs_exist_ok=True)
        return json.loads((public_data / "misread" / name / "expected.json").read_text())

    return copy


def test_two_lerobot_sets_with_their_joints_in_another_order_are_not_mixed(project, robots):
    right = robots("lerobot-joint-order")
    version = project.build(dtype="float32")
    samples = sorted(read_samples(version), key=lambda each: (each["recording"], each["index"]))
    assert [each["action"].tolist() for each in samples] == right["all_actions"]
    assert schema_of(version).input("obs").names == ("pan", "lift", "grip")
    tables = [pq.read_table(file) for file in sorted(project.captures.glob("sim/data/*/*.parquet"))]
    states = [[pan, lift, grip] for each in tables for grip, pan, lift in each["observation.state"].to_pylist()]
    assert [each["obs"][0].tolist() for each in samples if each["recording"].startswith("sim")] == states


@pytest.mark.parametrize(
    ("names", "joined", "code"),
    [
        (None, ("pan", "lift", "grip"), "state_joined_by_position"),
        (["wrist", "pan", "lift"], ("pan", "lift", "grip", "wrist"), "filled_with_zeros"),
    ],
)
def test_a_state_with_other_names_or_none_joins_with_a_warning(project, robots, names, joined, code):
    robots("lerobot-joint-order")
    file = project.captures / "sim/meta/info.json"
    info = json.loads(file.read_text())
    info["features"]["observation.state"]["names"] = names
    file.chmod(0o644)
    file.write_text(json.dumps(info))
    assert schema_of(project.build()).input("obs").names == joined
    assert warned(project)["sim/episode-0"] == [code]


def test_two_lerobot_sets_with_their_cameras_in_another_order_show_the_same_in_frames(project, robots):
    right = robots("lerobot-camera-order")
    samples = project.samples(**AS_RECORDED)
    assert len(samples) == right["samples"]
    assert max(abs(np.median(each["frames"][0], axis=(1, 2)) - right["colour"]).max() for each in samples) < 10
