"""However a dataset is built, the graph describes the one that LATEST names."""

import json
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from faults.running import flags, invoke
from playmill.storage.store import Store
from playmill.versions.manifest import read_manifest
from support.graph import CHECKS, FLOW, last_check, last_record, rows, shown, unsynced
from support.recordings import save_rows, tedd_rows

FIRST, SECOND, THIRD = "2020-04-03", "2020-04-04", "2020-04-05"
OVERRIDE = {"exclude": [f"{SECOND}/b.npz"]}


def command(deployment, name, **settings):
    result = invoke(name, "--json", *flags(deployment.project.captures, deployment.project.store, **settings))
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def at_night(deployment):
    (_,) = deployment.night().run_requests
    deployment.run("build")


def all_assets(deployment):
    for day in sorted(folder.name for folder in deployment.project.captures.iterdir()):
        deployment.run("ingest", day)
    deployment.run("build", only=FLOW[2:])


WAYS = {
    "sensor": lambda deployment: deployment.settle(),
    "schedule": at_night,
    "command": lambda deployment: command(deployment, "run"),
    "one asset": lambda deployment: deployment.run("build", only=["label_tables"]),
    "all assets": all_assets,
}


def assert_graph_agrees(deployment, **settings):
    instance, status = deployment.instance, command(deployment, "status", mode="append", **settings)
    recordings = [(each["path"], each["status"], each["samples"]) for each in status["recordings"]]
    manifest = json.loads(Path(status["dataset"], "manifest.json").read_text())

    def listed(table):
        return sorted((row["recording"], row["status"], row["samples"]) for row in rows(table))

    assert status["current"]
    assert deployment.days() == [each["day"] for each in status["days"]]
    assert {last_record(instance, asset).partition_key for asset in FLOW[:2]} <= set(deployment.days())
    for each in status["days"]:
        files, sessions = (shown(instance, asset, each["day"]) for asset in FLOW[:2])
        assert (files["recordings"], sessions["samples"]) == (each["recordings"], each["samples"])
        assert listed(sessions["verdicts"]) == [row for row in recordings if row[0].startswith(each["day"])]
    merged, shards, labels = (shown(instance, asset) for asset in FLOW[2:])
    assert listed(merged["verdicts"]) == recordings
    for name, split in manifest["splits"].items():
        assert merged[f"{name} samples"] == labels[f"{name} samples"] == split["samples"]
    assert shards["bytes"] == sum(file.stat().st_size for file in Path(status["dataset"]).glob("shards/*"))
    assert labels["dataset"] == status["dataset"]

    checks = {name: last_check(instance, name) for name in CHECKS}
    rejected = checks["recordings_are_valid"].metadata.get("rejected")
    assert (listed(rejected.value) if rejected else []) == [row for row in recordings if row[1] == "rejected"]
    assert {name: check.passed for name, check in checks.items()} == {
        "recordings_are_valid": all(row[1] != "rejected" for row in recordings),
        "splits_are_disjoint": True,
        "recordings_look_right": not command(deployment, "report", **settings)["findings"],
        "shards_match_labels": True,
    }
    for name, asset in CHECKS.items():  # The UI hides a check of an older materialisation.
        assert checks[name].target_materialization_data.storage_id == last_record(instance, asset).storage_id
    assert not unsynced(instance, deployment.defs())


@pytest.fixture
def two_days(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    for seed, path in enumerate([f"{SECOND}/a.npz", f"{SECOND}/b.npz", f"{THIRD}/c.npz"]):
        project.record(path, seed)


pytestmark = [pytest.mark.graph, pytest.mark.usefixtures("two_days")]


@pytest.mark.parametrize("way", WAYS)
def test_after_any_way_of_building_the_graph_agrees_with_status(deployment, project, way):
    project.record(f"{FIRST}/small.npz", seed=3, shape=(4, 5, 3))  # It is valid until the other days are read.
    WAYS[way](deployment)
    assert_graph_agrees(deployment)
    reason = last_check(deployment.instance, "recordings_are_valid").description
    assert all(part in reason for part in ("1 of 4", f"{FIRST}/small.npz", "4×5×3", "6×8×3"))

    shutil.copy(project.captures / THIRD / "c.npz", project.captures / SECOND / "copy.npz")
    still = np.full((6, 8, 3), 90, np.uint8)
    save_rows(project.captures / SECOND / "frozen.npz", [[still] * 5 + row[5:] for row in tedd_rows(4, 60)])
    WAYS[way](deployment)
    assert_graph_agrees(deployment)
    assert not last_check(deployment.instance, "recordings_look_right").passed

    shutil.rmtree(project.captures / FIRST)  # This changes no sample.
    WAYS[way](deployment)
    assert_graph_agrees(deployment)


@pytest.mark.parametrize("way", ["sensor", "command"])
def test_the_verdicts_follow_a_damaged_file_that_comes_and_goes(deployment, project, way):
    WAYS[way](deployment)
    version, damaged = Store(project.store).latest(), project.captures / SECOND / "damaged.npz"
    for change in (lambda: damaged.write_bytes(b"PK\3\4 and no more"), damaged.unlink):
        change()
        WAYS[way](deployment)
        assert_graph_agrees(deployment)
    assert Store(project.store).latest() == version


def test_an_override_shows_upstream_and_stays_until_the_folder_changes(deployment, project):
    deployment.settle()
    assert deployment.run("build", launchpad=OVERRIDE, only=["label_tables"]).success
    assert deployment.settle() == []
    assert_graph_agrees(deployment, exclude=OVERRIDE["exclude"][0])
    status = invoke("status", *flags(project.captures, project.store)).stdout
    assert f'The last build ran with exclude=["{SECOND}/b.npz"].' in status

    assert deployment.run("build", only=["merged_set"]).success  # With the plain settings, and publishing nothing.
    deployment.settle()
    assert_graph_agrees(deployment, exclude=OVERRIDE["exclude"][0])

    project.record(f"{FIRST}/d.npz", seed=5)
    deployment.settle()
    assert_graph_agrees(deployment)


def test_an_edit_is_told_from_an_override_whenever_the_sensor_first_looks(deployment, project):
    def latest_seed():
        return read_manifest(Store(project.store).latest()).settings["seed"]

    command(deployment, "run")
    (project.folder / "playmill.toml").write_text("seed = 1")
    deployment.settle()
    assert latest_seed() == 1

    (project.folder / "playmill.toml").write_text("seed = 2")
    command(deployment, "run", seed=3)
    assert deployment.settle() == deployment.settle(workers=1) == []
    assert latest_seed() == 3
    assert deployment.instance.get_runs(limit=1)[0].run_config["resources"]["pipeline"]["config"]["seed"] == 3

    (project.folder / "playmill.toml").write_text("seed = 4")
    deployment.settle()
    assert latest_seed() == 4


def test_an_override_that_publishes_nothing_gives_way_to_latest_and_keeps_its_shards(deployment):
    deployment.settle()
    deployment.run("build", launchpad=OVERRIDE | {"dtype": "float32"}, only=["tensor_shards"])
    assert unsynced(deployment.instance, deployment.defs()) == {"label_tables"}
    deployment.settle()
    assert_graph_agrees(deployment)
    assert list(Store(deployment.project.store).unpublished_shards.glob("*.safetensors"))


def test_a_failed_check_of_the_shards_fails_each_run_until_they_are_repaired(deployment, project):
    command(deployment, "run")
    version, given = Store(project.store).latest(), flags(project.captures, project.store)
    (shard,), labels = version.glob("shards/train-*"), pd.read_parquet(version / "labels/train.parquet")["label"].values
    shard.write_bytes(shard.read_bytes().replace(labels.tobytes(), (labels + 1).tobytes()))
    assert not deployment.run("build", only=["label_tables"]).success
    assert invoke("run", *given).exit_code == 1
    assert invoke("verify", "--repair", *given).exit_code == 0
    deployment.settle()
    assert_graph_agrees(deployment)


@pytest.mark.parametrize("way", ["sensor", "schedule"])
def test_a_wrong_override_leaves_no_failure_on_the_graph(deployment, project, way):
    WAYS[way](deployment)
    version = Store(project.store).latest()
    for job, day, only in (("build", None, None), ("build", None, ["tensor_shards"]), ("ingest", SECOND, None)):
        assert deployment.settle() == []
        failed = deployment.run(job, day, {"split": {"dev": 2.0}}, only=only)
        assert not failed.success
        failed_at = time.time()
        WAYS[way](deployment)
        assert_graph_agrees(deployment)
        for asset in only or (FLOW[:2] if day else FLOW[2:]):
            assert last_record(deployment.instance, asset, day).timestamp > failed_at
    assert Store(project.store).latest() == version


def test_a_recording_that_leaves_under_keep_missing_shows_as_archived(deployment, project):
    deployment.settle(keep_missing=True)
    (project.captures / SECOND / "b.npz").unlink()
    deployment.settle(keep_missing=True)
    files, sessions = (shown(deployment.instance, asset, SECOND) for asset in FLOW[:2])
    assert files["recordings"] == 1
    assert "has left the folder" in rows(sessions["verdicts"])[1]["why"]


def test_one_asset_takes_one_run_and_what_it_reports_goes_stale_only_with_its_inputs(deployment, project):
    assert deployment.run("build", only=["label_tables"]).success
    assert len(deployment.instance.get_runs()) == 1
    deployment.run("ingest", SECOND, only=["raw_recordings"])
    deployment.run("ingest", THIRD)
    assert not unsynced(deployment.instance, deployment.defs())

    project.record(f"{SECOND}/d.npz", seed=5)
    deployment.run("ingest", SECOND, only=["raw_recordings"])
    assert unsynced(deployment.instance, deployment.defs()) == {"validated_sessions"}
    deployment.run("ingest", SECOND)
    assert unsynced(deployment.instance, deployment.defs()) == {"merged_set"}


def test_a_days_sessions_alone_also_show_its_files(deployment):
    assert deployment.run("ingest", SECOND, only=["validated_sessions"]).success
    assert shown(deployment.instance, "raw_recordings", SECOND)["recordings"] == 2


def test_a_selection_with_a_gap_is_refused_since_nothing_would_order_its_steps(deployment, project):
    result = deployment.run("build", only=["merged_set", "label_tables"])
    assert "select it too" in result.get_step_failure_events()[0].step_failure_data.error.message
    assert Store(project.store).latest() is None


def test_schema_from_may_name_a_recording_of_a_later_day(deployment, project):
    project.record("2020-04-06/small.npz", seed=3, shape=(4, 5, 3))
    deployment.settle(schema_from="2020-04-06/small.npz")
    assert_graph_agrees(deployment, schema_from="2020-04-06/small.npz")
