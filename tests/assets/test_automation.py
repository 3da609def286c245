import os
import subprocess
import sys
import time

import dagster as dg
import pytest
from dagster._core.test_utils import create_run_for_test

import playmill
from playmill.model.errors import SettingsError
from playmill.storage.store import Store
from playmill_assets.instance import open_instance
from playmill_assets.jobs import ingest
from playmill_assets.runs import claim_run, process_tags
from playmill_assets.server import FailureWatch
from support.servers import free_port

pytestmark = pytest.mark.graph


def asked(requests):
    return [request.partition_key or request.job_name for request in requests]


def recordings(project):
    return set(playmill.open_dataset(project.store).labels["recording"])


def test_the_sensor_and_the_schedule_are_on_by_default(deployment):
    defs = deployment.defs(nightly={"cron": "30 3 * * *", "timezone": "Europe/Madrid"})
    schedule = defs.resolve_schedule_def("nightly")
    assert defs.resolve_sensor_def("capture_folder").default_status == dg.DefaultSensorStatus.RUNNING
    assert schedule.default_status == dg.DefaultScheduleStatus.RUNNING
    assert (schedule.cron_schedule, schedule.execution_timezone) == ("30 3 * * *", "Europe/Madrid")


def test_the_sensor_ingests_only_changed_days_and_then_builds(deployment, project):
    project.record("2020-04-04/b.npz", seed=1)
    project.record("2020-04-03/a.npz", seed=0)
    assert asked(deployment.settle()) == ["2020-04-03", "2020-04-04", "build"]
    assert deployment.instance.get_dynamic_partitions("recording_day") == ["2020-04-03", "2020-04-04"]

    project.record("2020-04-04/b.npz", seed=2)
    assert asked(deployment.settle()) == ["2020-04-04", "build"]

    (project.captures / "2020-04-03/a.npz").unlink()
    assert asked(deployment.settle()) == ["build"]
    assert recordings(project) == {"2020-04-04/b.npz"}
    assert deployment.instance.get_dynamic_partitions("recording_day") == ["2020-04-04"]


def test_an_edit_makes_the_sensor_build_once_the_edits_have_paused(deployment, project):
    project.record("2020-04-03/a.npz", seed=0)
    deployment.settle()
    (project.folder / "edits.toml").write_text('[[cut]]\nrecording = "2020-04-03/a.npz"\nrows = [1, 3]')
    assert "Building in" in deployment.tick(**{"watch.build_after_seconds": 600}).skip_message
    assert asked(deployment.settle()) == ["build"]
    assert sorted(playmill.open_dataset(project.store).labels["index"]) == [0, 3, 4, 5]


def test_a_folder_that_returns_to_an_earlier_state_gets_new_run_keys(deployment, project):
    project.record("2020-04-03/a.npz", seed=0)
    first = deployment.settle()
    project.record("2020-04-03/b.npz", seed=1)
    second = deployment.settle()
    (project.captures / "2020-04-03/b.npz").unlink()
    third = deployment.settle()
    assert len({request.run_key for request in first + second + third}) == 6
    assert recordings(project) == {"2020-04-03/a.npz"}


def test_the_sensor_waits_for_a_file_that_is_being_written(deployment, project):
    project.record("2020-04-03/a.npz", seed=0)
    patient = {"watch.settle_seconds": 600}
    assert "Waiting for 2020-04-03/a.npz" in deployment.tick(**patient).skip_message

    os.utime(project.captures / "2020-04-03/a.npz", (time.time() - 700,) * 2)
    assert asked(deployment.settle(**patient)) == ["2020-04-03", "build"]


def test_the_sensor_builds_only_once_the_folder_is_quiet(deployment, project):
    project.record("2020-04-03/a.npz", seed=0)
    patient = {"watch.build_after_seconds": 600}
    assert asked(deployment.settle(**patient)) == ["2020-04-03"]
    assert deployment.tick(**patient).skip_message.startswith("Building in")


def test_runs_that_were_lost_are_asked_for_again(deployment, project):
    project.record("2020-04-03/a.npz", seed=0)
    assert asked(deployment.tick().run_requests) == ["2020-04-03"]
    deployment.run("ingest", asked(deployment.tick().run_requests)[0])
    assert asked(deployment.tick().run_requests) == ["build"]
    assert asked(deployment.settle()) == ["build"]
    assert recordings(project) == {"2020-04-03/a.npz"}


def test_a_build_that_keeps_failing_is_given_up(deployment, project):
    project.record("2020-04-03/a.npz", seed=0)
    deployment.run("ingest", "2020-04-03")
    assert asked(deployment.settle(failing=True, stack=2)) == ["build"] * 3
    assert "3 builds failed" in deployment.tick(stack=2).skip_message


def test_any_edited_setting_gives_new_tries(deployment, project):
    project.record("2020-04-03/a.npz", seed=0)
    tries = [asked(deployment.tick(workers=1).run_requests) for _ in range(7)]  # No run starts, so each is lost.
    assert tries == [["2020-04-03"]] * 3 + [["build"]] * 3 + [[]]
    assert asked(deployment.settle()) == ["2020-04-03", "build"]


@pytest.mark.parametrize("change", ["a file", "a setting", "an hour", "a run"])
def test_a_terminated_run_is_not_started_again_until_something_changes(deployment, project, monkeypatch, change):
    project.record("2020-04-03/a.npz", seed=0)
    project.record("2020-04-04/c.npz", seed=2)
    assert asked(deployment.tick().run_requests) == ["2020-04-03", "2020-04-04"]
    queued = create_run_for_test(deployment.instance, tags=ingest.run_tags)
    time.sleep(1)  # Dagster keeps a run's creation to the second.
    deployment.instance.report_run_canceled(create_run_for_test(deployment.instance, tags=ingest.run_tags))
    deployment.instance.report_run_failed(queued)
    assert "was terminated" in deployment.tick().skip_message
    if change == "a file":
        project.record("2020-04-03/b.npz", seed=1)
    elif change == "a run":
        assert deployment.run("ingest", "2020-04-03").success
    elif change == "an hour":
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3601)
    assert deployment.tick(seed=int(change == "a setting")).run_requests


def test_a_day_that_leaves_and_comes_back_is_taken_again(deployment, project):
    project.record("2020-04-03/a.npz", seed=0)
    project.record("2020-04-04/b.npz", seed=1)
    deployment.settle()
    (project.captures / "2020-04-04").rename(project.folder / "away")
    project.record("2020-04-03/a.npz", seed=2)
    deployment.settle()
    (project.folder / "away").rename(project.captures / "2020-04-04")
    deployment.settle()
    assert recordings(project) == {"2020-04-03/a.npz", "2020-04-04/b.npz"}


def test_an_excluded_file_that_is_being_written_holds_nothing_up(deployment, project):
    project.record("2020-04-03/a.npz", seed=0)
    os.utime(project.captures / "2020-04-03/a.npz", (time.time() - 700,) * 2)
    project.record("2020-04-03/scratch.npz", seed=1)
    assert "build" in asked(deployment.settle(exclude="scratch*", **{"watch.settle_seconds": 600}))


def test_the_sensor_explains_an_empty_folder(deployment):
    assert "holds no recording" in deployment.tick().skip_message


def test_the_nightly_build_is_skipped_when_the_dataset_is_current(deployment, project):
    project.record("2020-04-03/a.npz", seed=0)
    assert len(deployment.night().run_requests) == 1
    deployment.run("build")
    assert deployment.night().skip_message == "The dataset is current."


START_AND_DIE = """
import os, sys, pathlib
from dagster._core.test_utils import create_run_for_test
import dagster as dg
from playmill.storage.store import Store
from playmill_assets.instance import open_instance
from playmill_assets.runs import claim_run
instance = open_instance(Store(pathlib.Path(sys.argv[1])))
run = create_run_for_test(instance, job_name="dead", status=dg.DagsterRunStatus.STARTED)
claim_run(instance, run.run_id)
os._exit(0)
"""


def test_runs_of_a_dead_process_are_failed_and_living_ones_left(project):
    with open_instance(Store(project.store)) as instance:
        claim_run(instance, create_run_for_test(instance, job_name="alive", status=dg.DagsterRunStatus.STARTED).run_id)
    subprocess.run([sys.executable, "-c", START_AND_DIE, project.store], check=True)
    with open_instance(Store(project.store)) as instance:
        assert {run.job_name: run.status.value for run in instance.get_runs()} == {
            "alive": "STARTED",
            "dead": "FAILURE",
        }


def test_the_sensor_appends_and_the_night_then_shuffles_everything_once(deployment, project):
    def night():
        return deployment.night().run_requests

    def train_shards():
        return len(list(Store(project.store).latest().glob("shards/train-*")))

    for seed in range(2):
        project.record(f"2020-04-03/{seed}.npz", seed)
        deployment.settle()
    assert (train_shards(), len(night())) == (2, 1)
    deployment.run("build")
    assert (train_shards(), night(), deployment.settle()) == (1, [], [])


def test_a_large_build_waits_for_the_night_and_says_so(deployment, project):
    project.record("2020-04-03/a.npz", seed=0)
    needed_gb = 6 * (5 * 6 * 8 * 3 * 2 + 8) / 1e9
    assert asked(deployment.settle(**{"watch.max_build_gb": needed_gb * 0.99})) == ["2020-04-03"]
    assert "waits for the nightly" in deployment.tick(**{"watch.max_build_gb": needed_gb * 0.99}).skip_message
    assert asked(deployment.settle(**{"watch.max_build_gb": needed_gb * 1.01})) == ["build"]

    project.record("2020-04-03/b.npz", seed=1)  # Only what is appended counts.
    assert "build" in asked(deployment.settle(**{"watch.max_build_gb": needed_gb * 1.01}))


def test_only_the_sensors_runs_lower_their_priority(deployment, project, monkeypatch):
    lowered = []
    monkeypatch.setattr("playmill_assets.jobs.lower_priority", lambda: lowered.append(True))
    project.record("2020-04-03/a.npz", seed=0)
    deployment.run("ingest", "2020-04-03")
    assert not lowered
    assert len(deployment.settle()) == len(lowered) == 1


def test_a_lowered_priority_reaches_the_workers():
    program = (
        "import os, threading; from playmill_assets.jobs import lower_priority; lower_priority();"
        "threading.Thread(target=lambda: print(os.nice(0))).start()"
    )
    assert int(subprocess.check_output([sys.executable, "-c", program])) >= 15


def test_a_day_that_is_added_late_is_listed_in_its_place(deployment, project):
    for seed, day in enumerate(["2020-04-05", "2020-04-03", "2020-04-04"]):
        project.record(f"{day}/a.npz", seed)
        assert asked(deployment.settle()) == [day, "build"]
    assert deployment.days() == ["2020-04-03", "2020-04-04", "2020-04-05"]


@pytest.mark.parametrize(
    ("text", "reason", "cron"),
    [
        ('dtype = "float8"\nnightly.cron = "0 5 * * *"', "float8", "0 5 * * *"),
        ('nightly.cron = "0 99 * * *"', "five fields", "0 2 * * *"),
        ("dtype = ", "not valid TOML", "0 2 * * *"),
    ],
)
def test_with_a_wrong_setting_the_definitions_load_and_the_tick_fails(deployment, project, text, reason, cron):
    project.record("2020-04-03/a.npz", seed=0)
    (project.folder / "playmill.toml").write_text(text)
    assert deployment.defs().resolve_schedule_def("nightly").cron_schedule == cron
    with pytest.raises(dg.Failure, match=reason):
        deployment.tick()


def test_a_wrong_setting_fails_the_night_and_a_run_in_its_own_words(deployment, project):
    project.record("2020-04-03/a.npz", seed=0)
    (project.folder / "playmill.toml").write_text('dtype = "float8"')
    with pytest.raises(dg.Failure, match="float8"):
        deployment.night()
    failure = deployment.run("build").get_step_failure_events()[0]
    assert "float8" in failure.step_failure_data.error.message


def test_the_sensor_waits_for_a_command_between_its_runs(deployment, project):
    project.record("2020-04-03/a.npz", seed=0)
    with Store(project.store).writing(print):
        assert deployment.tick().skip_message == "Waiting for the runs in progress."


def test_a_re_execution_is_not_taken_for_its_dead_parent(deployment):
    instance = deployment.instance
    parent = create_run_for_test(instance, status=dg.DagsterRunStatus.SUCCESS)
    tags = {
        name: value.replace(value.split()[0], "gone") for name, value in process_tags(instance, parent.run_id).items()
    }
    again = create_run_for_test(instance, tags=tags, status=dg.DagsterRunStatus.STARTING)
    deployment.tick()
    assert instance.get_run_by_id(again.run_id).status == dg.DagsterRunStatus.STARTING


def test_another_projects_runs_are_neither_failed_nor_waited_for(deployment, project, monkeypatch):
    project.record("2020-04-03/a.npz", seed=0)
    instance, started = deployment.instance, dg.DagsterRunStatus.STARTED
    theirs = create_run_for_test(instance, job_name="build", status=started)
    ours = create_run_for_test(instance, asset_selection={dg.AssetKey("label_tables")}, status=started)
    instance.report_run_canceled(create_run_for_test(instance, job_name="ingest"))
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 600)
    assert asked(deployment.tick().run_requests) == ["2020-04-03"]
    assert [instance.get_run_by_id(run.run_id).status.value for run in (theirs, ours)] == ["STARTED", "FAILURE"]


def test_a_cluster_outage_uses_up_no_tries(deployment, project, monkeypatch):
    project.record("2020-04-03/a.npz", seed=0)
    monkeypatch.setattr("playmill.cluster.connection._CONNECT_SECONDS", 0.1)
    down = {"cluster.address": f"127.0.0.1:{free_port()}"}
    for _ in range(4):
        with pytest.raises(dg.Failure, match="cannot be reached"):
            deployment.tick(**down)
    monkeypatch.setattr("playmill.cluster.connection.require_workers", lambda _: None)
    assert asked(deployment.tick(**down).run_requests) == ["2020-04-03"]


def test_a_failed_run_is_told_once_with_its_remedy(deployment, project):
    project.record("2020-04-03/a.npz", seed=0)
    told = []
    watch = FailureWatch(deployment.instance, told.append)
    run_id = deployment.run("build", only=["label_tables"], stack=2).run_id
    watch.tell_news()
    watch.tell_news()
    with pytest.raises(SettingsError) as raised:
        project.build(stack=2)
    assert told == [f"The run {run_id[:8]} failed: {raised.value}"]
