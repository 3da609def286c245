import re
import socket
import subprocess
import sys

import pytest

import playmill
from playmill.config.settings import OwnRecipe, setting_fields
from playmill.config.source import SettingsSource


def test_init_writes_every_setting_and_each_line_is_valid_once_uncommented(cli, project):
    assert cli("init", "--captures", "my recordings", "--set", "split.dev=0.2").exit_code == 0
    file = project.folder / "playmill.toml"
    settings = SettingsSource(project.folder).load()
    assert (settings.captures, settings.split.dev) == (project.folder / "my recordings", 0.2)

    file.write_text(re.sub(r"(?m)^# ([a-z_.]+ = )", r"\1", file.read_text(encoding="utf-8")), encoding="utf-8")
    assert re.findall(r"(?m)^([a-z_.]+) = ", file.read_text(encoding="utf-8")) == list(setting_fields())
    lines = file.read_text(encoding="utf-8").splitlines()
    for without, recipe in (("recipe.", "tedd"), ("recipe =", OwnRecipe)):
        file.write_text("\n".join(line for line in lines if not line.startswith(without)), encoding="utf-8")
        loaded = SettingsSource(project.folder).load().recipe
        assert recipe in (loaded, type(loaded))


def test_init_writes_nothing_into_the_captures(cli, project):
    assert cli("init", "--captures", ".").exit_code == 2
    assert not (project.folder / "playmill.toml").exists()


def test_init_keeps_an_existing_file(cli, project):
    (project.folder / "playmill.toml").write_text("seed = 3")
    assert cli("init").exit_code == 2
    assert (project.folder / "playmill.toml").read_text() == "seed = 3"


def test_status_follows_the_folder_and_the_store(cli, project):
    project.record("2020-04-03/a.npz", seed=0)
    before = cli("status", "--json").answer
    assert (before["current"], before["recordings"][0]["status"], before["versions"]) == (False, "waiting", [])

    version = cli("run", "--json").answer["dataset"]
    after = cli("status", "--json").answer
    assert (after["current"], after["dataset"]) == (True, version)
    assert after["days"] == [{"day": "2020-04-03", "recordings": 1, "samples": 6}]
    assert after["disk_bytes"]["datasets"] > 6 * 5 * 6 * 8 * 3 * 2
    assert "2020-04-03/a.npz  valid  6 samples." in cli("status").stdout


def test_inspect_needs_no_store(cli, project):
    project.record("a.npz", seed=0, count=4)
    found = cli("inspect", "captures/a.npz", "--json").answer
    assert (found["status"], found["format"], found["distinct_frames"]) == ("valid", "tedd", 8)
    assert found["classes"] == {"none": 1, "A": 1, "D": 1, "W": 1}
    assert cli("inspect", "captures/a.npz", "--set", "min_classes=5").exit_code == 1
    assert not project.store.exists()


def test_trace_leads_back_to_the_row(cli, project):
    project.record("2020-04-03/a.npz", seed=0)
    project.build(seed=4)
    sample = playmill.open_dataset(project.store)[2]
    found = cli("trace", sample["sample_id"], "--json").answer
    assert (found["recording"], found["day"], found["row"]) == ("2020-04-03/a.npz", "2020-04-03", 2)
    assert (found["index"], found["settings"]["seed"]) == (sample["label"], 4)  # Row n has label n.
    assert cli("trace", 1).exit_code == 1


@pytest.mark.slow
def test_the_demo_builds_three_days_with_one_bad_file(cli):
    answer = cli("demo", "--no-ui", "--json").answer
    assert sorted(each["status"] for each in answer["recordings"]) == ["rejected", *["valid"] * 9]
    assert len({each["day"] for each in answer["recordings"]}) == 3
    assert all(answer["samples"].values())


def test_the_demo_keeps_out_of_a_folder_in_use(cli, project):
    assert cli("demo", project.folder, "--no-ui").exit_code == 2


def test_ui_refuses_a_port_in_use(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in cli("ui", "--port", taken.getsockname()[1]).stderr


def test_help_imports_nothing_heavy():
    program = "import sys, playmill_cli.main; print(sorted({'dagster', 'numpy', 'pydantic'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_help_shows_no_value_beside_a_flag(cli):
    assert re.search(r"--dry-run +Only show", cli("gc", "--help").stdout)


def test_help_cuts_no_summary_short(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")  # In a process, since the test runner's help is wider than a terminal's.
    printed = subprocess.check_output([sys.executable, "-m", "playmill_cli", "--help"], text=True)
    summaries = printed.partition("Commands:")[2]
    assert "Bring the dataset up to date." in summaries
    assert "..." not in summaries


def test_a_file_name_cannot_turn_the_line_around(cli, project):
    project.record("a\u202eé.npz", seed=0)
    assert "a\\u202eé.npz" in cli("status").stdout
