"""A reward that was not recorded is unknown and never 0, and each sample has its own step's task."""

import json
import tarfile

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest

from playmill.review.overview import Overview
from playmill.runtime.progress import SILENT
from support.editing import labels_of, table, write_edits
from support.project import Project, codes, read_samples

ALL_TRAIN = {"dev": 0, "test": 0}
TASKS = ["reach", "reach", "grasp", "lift"]


def strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.fixture
def built(project):
    """Two recordings of four steps. The first has no rewards, and the second has a task for each step."""
    steps = np.arange(4)
    project.record_arrays("plain/a.npz", observations=steps + 0.5, actions=steps)
    project.record_arrays(
        "rich/b.npz", observations=steps + 9.5, actions=steps, rewards=steps + 1, task=np.array(TASKS)
    )
    return project.build_and_warn(split=ALL_TRAIN)


def test_unknown_rewards_are_nan_in_tensors_and_null_in_tables_with_a_warning(built):
    version, warnings = built
    samples = sorted(read_samples(version), key=lambda each: (each["recording"], each["index"]))
    np.testing.assert_array_equal([each["reward"] for each in samples], [np.nan] * 4 + [1, 2, 3, 4])
    assert pq.read_table(version / "labels/train.parquet")["reward"].null_count == 4
    episodes = pq.read_table(version / "episodes.parquet").to_pydict()
    assert episodes["return"] == episodes["recorded_return"] == [None, 10]
    assert codes(warnings) == ["rewards_unknown"]
    assert "plain/a.npz" in warnings[0].text


def test_a_cut_changes_no_unknown_return(project, built):
    write_edits(project, table(recording="plain/a.npz", rows=[0, 1]))
    assert codes(project.build_and_warn(split=ALL_TRAIN)[1]) == ["rewards_unknown"]


def test_status_verify_and_the_review_page_cope_with_unknown_rewards(project, built, cli):
    tasks = strict_json(cli("status", "--json").stdout)["tasks"]
    assert [each["returns"] for each in tasks] == [None, {"mean": 10, "min": 10, "max": 10}]
    unrewarded = next(each["sample_id"] for each in labels_of(built[0]) if each["task"] == "plain")
    assert strict_json(cli("trace", unrewarded, "--json").stdout)["reward"] is None
    assert (cli("status").exit_code, cli("verify").exit_code) == (0, 0)
    page = Overview.take(project.settings(split=ALL_TRAIN), SILENT, "review").as_json()
    assert [each["return"] for each in strict_json(json.dumps(page))["episodes"]] == [None, 10]


def test_each_sample_has_the_task_of_its_step_and_an_episode_its_first(built):
    version, _ = built
    rows = sorted(labels_of(version), key=lambda each: (each["recording"], each["index"]))
    assert [each["task"] for each in rows] == ["plain"] * 4 + TASKS
    assert pq.read_table(version / "episodes.parquet")["task"].to_pylist() == ["plain", "reach"]


def test_a_lerobot_export_has_each_steps_task_and_reward(project, built, cli):
    assert cli("export", "lerobot", "out").exit_code == 0
    (info,) = project.folder.glob("out/**/meta/info.json")
    steps = pq.read_table(next(info.parent.parent.glob("data/*/*.parquet"))).to_pydict()
    tasks = pq.read_table(info.with_name("tasks.parquet"))["task"].to_pylist()
    assert [tasks[each] for each in steps["task_index"]] == ["plain"] * 4 + TASKS
    episodes = pq.read_table(next(info.parent.glob("episodes/*/*.parquet")))
    assert episodes["tasks"].to_pylist() == [["plain"], ["reach", "grasp", "lift"]]
    np.testing.assert_array_equal(steps["next.reward"], [np.nan] * 4 + [1, 2, 3, 4])
    assert "action" in strict_json(info.with_name("stats.json").read_text())


def test_the_other_exports_mark_unknown_rewards(project, built, cli):
    assert cli("export", "minari", "minari").exit_code == 0
    with h5py.File(next(project.folder.glob("minari/**/main_data.hdf5"))) as file:
        rewards = [file[f"episode_{number}/rewards"][:] for number in range(2)]
    np.testing.assert_array_equal(rewards, [[np.nan] * 4, [1, 2, 3, 4]])
    assert cli("export", "webdataset", "tars").exit_code == 0
    with tarfile.open(next(project.folder.glob("tars/**/*.tar"))) as archive:
        rows = [strict_json(archive.extractfile(each).read()) for each in archive if each.name.endswith(".json")]
    assert {(each["task"], each["reward"]) for each in rows} == {("plain", None), *zip(TASKS, range(1, 5), strict=True)}


@pytest.mark.parametrize("layout", ["lerobot", "minari"])
def test_each_steps_task_is_read_back_from_an_export(project, built, cli, layout):
    project.record_arrays("plain/a.npz", observations=np.arange(4) + 0.5, actions=np.arange(4), rewards=np.ones(4))
    project.build(split=ALL_TRAIN)
    back = Project(project.folder / "back")
    assert cli("export", layout, back.captures / "out").exit_code == 0
    rows = sorted(
        labels_of(back.build(split=ALL_TRAIN)), key=lambda each: (each["recording"], each["episode"], each["index"])
    )
    assert [each["task"] for each in rows] == ["plain"] * 4 + TASKS
