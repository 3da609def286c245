"""`inspect` and `init` say what was understood, and a refusal gives the lines that settle it."""

import json
import tomllib

import numpy as np
import pytest

import playmill
from formats.writers import write, write_lerobot, write_tub

BUTTONS = ["ATTACK", "MOVE_FORWARD", "TURN"]


def record_doom(project):
    """As the ViZDoom recorder saves an episode."""
    random = np.random.default_rng(0)
    for task, number in ((task, number) for task in ("defend", "gather") for number in range(3)):
        project.record_arrays(
            f"2026-12-21/{task}/ep_{number:03d}.npz",
            screen=random.integers(0, 256, (10, 6, 8, 3), np.uint8),
            depth=random.integers(0, 256, (10, 6, 8), np.uint8),
            game_variables=random.normal(size=(10, 5)).astype(np.float32),
            timestamp=np.arange(10) / 17.5,
            action=random.normal(size=(10, 3)).astype(np.float32),
            reward=np.ones(10, np.float32),
            done=np.arange(10) == 9,
            button_names=np.array(BUTTONS),
        )


def test_init_and_run_give_the_screen_the_variables_named_controls_and_both_tasks(project, cli):
    record_doom(project)
    assert "left unread" in cli("init").stdout
    written = tomllib.loads((project.folder / "playmill.toml").read_text())
    assert written == {
        "arrays": {"observations": ["screen", "game_variables"], "actions": ["action"], "action_kind": "continuous"},
        "split": {"by": "task"},
    }
    data = playmill.open_dataset(cli("run", "--json", "--set", "device=cpu").answer["dataset"], "test")
    assert (data[0]["frames"].shape, data[0]["obs"].shape, set(data.labels.task)) == (
        (1, 3, 6, 8),
        (1, 5),
        {"defend", "gather"},
    )
    assert json.loads((data.path / "manifest.json").read_text())["controls"] == {"action": BUTTONS}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["autorccar", "xy-pair", "robosuite", "pusht-zarr", "lerobot-v3", "minari-hdf5", "udacity"]
)
def test_what_init_writes_changes_no_reading(cli, public_data, name):
    before = cli("inspect", public_data / "wild" / name, "--json").answer
    assert cli("init", "--captures", public_data / "wild" / name).exit_code == 0
    after = cli("inspect", public_data / "wild" / name, "--json").answer
    assert (after["streams"], after["samples"]) == (before["streams"], before["samples"])


def test_inspect_gives_each_stream_its_role_and_the_evidence(project, cli):
    record_doom(project)
    found = cli("inspect", "captures", "--json").answer
    assert (found["status"], found["samples"], found["episodes"], found["unread"]) == ("valid", 60, 6, ["depth"])
    assert [(each["name"], each["role"], each["from"]) for each in found["streams"]] == [
        ("frames", "observation", ["screen"]),
        ("obs", "observation", ["game_variables"]),
        ("action", "action", ["action"]),
    ]
    assert found["evidence"]["episodes"] == "from the flag done"
    assert found["evidence"]["timing"].startswith("same, since")


def test_inspect_takes_a_dataset_one_of_its_files_or_a_path_that_status_shows(project, cli):
    write_lerobot(project.captures / "robot", [7, 9], "v2.1")
    write_tub(project.captures / "tub", [4, 5])
    paths = [
        "captures",
        "captures/robot",
        "captures/robot/data/chunk-000/episode_000001.parquet",
        "robot/episode-0",
        "captures/tub/manifest.json",
    ]
    assert [cli("inspect", path, "--json").answer["samples"] for path in paths] == [25, 16, 9, 7, 9]


def test_twenty_files_with_one_cause_get_one_message_whose_lines_can_be_pasted(project, cli):
    for number in range(20):
        project.record_arrays(
            f"{number}.npz", front=np.full((5 + number, 6, 8, 3), number, np.uint8), wheel=np.arange(5.0 + number)
        )
    said = cli("init").stderr
    assert said.count("no known layout") == 1
    refused = cli("inspect", "captures")
    assert (refused.exit_code, refused.stderr.count("no known layout"), "0.npz (and 19 more)" in refused.stderr) == (
        1,
        1,
        True,
    )
    with (project.folder / "playmill.toml").open("a") as file:
        file.writelines(line for line in refused.stderr.splitlines(keepends=True) if line.startswith("  arrays."))
    assert cli("inspect", "captures", "--json").answer["samples"] == sum(range(5, 25))


def test_a_folder_with_no_recording_says_what_it_holds_and_advises_no_deleting(project, cli):
    for name in ("images/0_cam_image_array_.jpg", "images/1_cam_image_array_.jpg", "notes.csv"):
        write(project.captures / name, "a")
    said = cli("run").stderr
    assert "holds no recording, only 2 .jpg files, 1 .csv file" in said
    assert "delete" not in said.lower()


def test_inspect_and_status_give_the_returns(project, cli):
    for number, (path, rewards) in enumerate(
        {"maze/a.npz": [1, 2], "maze/b.npz": [4, 5], "race/c.npz": [-3, 0]}.items()
    ):
        project.record_arrays(path, observations=np.full((2, 3), number), actions=np.arange(2), rewards=rewards)
    assert cli("inspect", "captures", "--json").answer["returns"] == {"mean": 3, "min": -3, "max": 9}
    assert "6 on average, from 3 to 9" in cli("inspect", "captures/maze").stdout
    project.build()
    assert cli("status", "--json").answer["tasks"] == [
        {"task": "maze", "episodes": 2, "samples": 4, "returns": {"mean": 6, "min": 3, "max": 9}},
        {"task": "race", "episodes": 1, "samples": 2, "returns": {"mean": -3, "min": -3, "max": -3}},
    ]
    assert "return 6 on average, from 3 to 9" in cli("status").stdout


def test_init_shows_the_columns_of_a_table_that_it_cannot_read_and_reports_no_success(project, cli):
    write(
        project.captures / "games.csv",
        "px,py,turn_to\n" + "".join(f"{at * 7 % 5}.5,{at % 3}.5,{at % 4}\n" for at in range(30)),
    )
    refused = cli("init")
    assert (refused.exit_code, "px (30,)" in refused.stderr, "builds the dataset" in refused.output) == (1, True, False)
    with (project.folder / "playmill.toml").open("a") as file:
        file.writelines(f"{line}\n" for line in refused.stderr.split("`")[1::2])
    assert cli("inspect", "captures", "--json").answer["samples"] == 30
