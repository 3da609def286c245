import re
import socket
import subprocess
import sys
import tomllib

import pytest

import playmill
from playmill.config.settings import OwnRecipe, setting_fields
from playmill.config.source import SettingsSource
from support.editing import labels_of


def test_init_writes_what_was_given_and_each_offered_line_is_valid_once_uncommented(cli, project):
    flags = "--set", "split.dev=0.2", "--set", "action_bins.wheel=3", "--set", "recipe.stride=2"
    assert cli("init", "--captures", "my recordings", *flags).exit_code == 0
    text = (file := project.folder / "playmill.toml").read_text(encoding="utf-8")
    given = {"captures": "my recordings", "split": {"dev": 0.2}, "action_bins": {"wheel": 3}, "recipe": {"stride": 2}}
    assert (tomllib.loads(text), len(text.splitlines()) < 20) == (given, True)

    file.write_text(re.sub(r"(?m)^# ([a-z_.]+ = )", r"\1", text), encoding="utf-8")
    settings = SettingsSource(project.folder).load()
    assert (settings.captures, settings.split.dev) == (project.folder / "my recordings", 0.2)
    assert settings.drop == ("frozen", "idle")


def test_init_in_another_folder_keeps_odd_text_and_the_files_that_columns_name(cli, project):
    flags = "--set=columns.f=own.py:f", "--set=columns.t=t.csv", "--set=columns.r=reward", r'--set=exclude=["\"\u007f"]'
    assert cli("init", "other", *flags).exit_code == 0
    settings = SettingsSource(project.folder / "other").load()
    assert settings.columns == {
        "f": f"{project.folder / 'own.py'}:f",
        "t": str(project.folder / "t.csv"),
        "r": "reward",
    }
    assert list(settings.exclude) == ['"\x7f']


def test_settings_lists_every_setting_as_a_valid_line(cli, project):
    lines = cli("settings").stdout.splitlines()
    assert [line.partition(" ")[0] for line in lines if line[:1].isalpha()] == list(setting_fields())
    for without, recipe in (("recipe.", "tedd"), ("recipe =", OwnRecipe)):
        kept = "\n".join(line for line in lines if not line.startswith(without))
        (project.folder / "playmill.toml").write_text(kept, encoding="utf-8")
        loaded = SettingsSource(project.folder).load().recipe
        assert recipe in (loaded, type(loaded))
    found = cli("settings", "SPLIT.DEV", "--json").answer["settings"]
    assert ([(each["name"], each["default"]) for each in found], cli("settings", "zzz").exit_code) == (
        [("split.dev", 0.1)],
        2,
    )


def test_init_does_not_take_a_folder_of_recordings_for_the_project(cli, project):
    project.record("2020-04-03/a.npz", seed=0)
    (project.folder / "empty").mkdir()
    assert (cli("init", "captures").exit_code, cli("init", "empty").exit_code) == (2, 0)
    assert list(project.folder.rglob("playmill.toml")) == [project.folder / "empty/playmill.toml"]


def test_trace_gives_the_row_of_the_recording_and_no_other_row(cli, project):
    project.record("a.npz", seed=0, count=20)
    sample = next(each for each in labels_of(project.build()) if each["row"] != each["index"])
    assert re.findall(r"\brow +(\d+)", cli("trace", sample["sample_id"]).stdout) == [str(sample["index"])]


def test_status_imports_neither_pandas_nor_dagster(project):
    project.record("a.npz", seed=0)
    project.build()
    command = [sys.executable, "-X", "importtime", "-m", "playmill_cli", "status"]
    log = subprocess.run(command, cwd=project.folder, capture_output=True, text=True, check=True).stderr
    assert set(re.findall(r"(?m)\| +(numpy|pandas|dagster|numba)$", log)) == {"numpy"}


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
    program = (
        "import sys, typer; before = set(sys.modules); import playmill_cli.main; "  # An old Typer imports Rich itself.
        "print(sorted({'dagster', 'numpy', 'pydantic', 'rich'} & sys.modules.keys() - before))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_help_shows_no_value_beside_a_flag(cli):
    assert re.search(r"--dry-run +Only show", cli("gc", "--help").stdout)


def test_help_cuts_no_summary_short(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")  # In a process, since the test runner's help is wider than a terminal's.
    printed = subprocess.check_output([sys.executable, "-m", "playmill_cli", "--help"], text=True)
    summaries = printed.partition("Commands:")[2]
    assert "doctor" in summaries
    assert "..." not in summaries


def test_a_file_name_cannot_turn_the_line_around(cli, project):
    project.record("a\u202eé.npz", seed=0)
    assert "a\\u202eé.npz" in cli("status").stdout
