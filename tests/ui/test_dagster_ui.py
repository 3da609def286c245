import itertools
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import dagster as dg
import gymnasium
import pytest

import playmill
from faults.running import invoke
from playmill.gymnasium import RecordEpisodes
from playmill.storage.store import Store
from playmill.versions.manifest import read_manifest
from playmill_assets.instance import open_instance
from support.graph import FLOW, last_check, shown
from support.recordings import save_rows, tedd_rows
from support.servers import free_port, heed_ctrl_c, listening, serving, wait_for

pytestmark = pytest.mark.ui

EAGER = "watch = { settle_seconds = 0, build_after_seconds = 0 }"


def assert_graph_shows_the_flow(page, port):
    page.goto(f"http://127.0.0.1:{port}/asset-groups")
    graph = page.locator("svg foreignObject")
    lefts = [graph.get_by_text(name, exact=True).first.bounding_box()["x"] for name in FLOW]
    assert lefts == sorted(set(lefts))


@contextmanager
def watching(project, settings="", build_after=0, *, built=False):
    """Serves `playmill ui`, whose sensor builds at once by default. Its terminal is the project's file `terminal`.

    With `built`, `playmill run` comes first, which is quicker than the sensor's runs.
    """
    port = free_port()
    watch = f"watch = {{ settle_seconds = 0, build_after_seconds = {build_after} }}"
    (project.folder / "playmill.toml").write_text(f"{watch}\n{settings}")
    if built:
        with ThreadPoolExecutor() as thread:  # Dagster needs an event loop, and Playwright's has this thread.
            assert thread.submit(invoke, "run", "--config", project.folder / "playmill.toml").result().exit_code == 0
    command = [sys.executable, "-m", "playmill_cli", "ui", "--no-browser", "--port", port]
    with (
        (project.folder / "terminal").open("w") as terminal,
        serving(command, port, cwd=project.folder, stderr=terminal),
        open_instance(Store(project.store)) as instance,
    ):
        yield f"http://127.0.0.1:{port}", instance


def wait_for_rest(instance, saying="every valid recording"):
    """Waits until a tick that starts from now on is skipped with these words."""
    started = time.time()

    def rests():
        states = [each for each in instance.all_instigator_state() if each.instigator_name == "capture_folder"]
        ticks = [t for s in states for t in instance.get_ticks(s.instigator_origin_id, s.selector_id, after=started)]
        return any(saying in (tick.skip_reason or "") for tick in ticks)

    wait_for(rests)


def finished(instance, **filters):
    return wait_for(lambda: next((run for run in instance.get_runs(dg.RunsFilter(**filters)) if run.is_finished), None))


def slow_recipe(project):
    """Writes `slow.py`. While the first of these files exists, a build that uses it waits, and makes the second."""
    hold, held = project.folder / "hold", project.folder / "held"
    hold.touch()
    (project.folder / "slow.py").write_text(
        "import pathlib, threading, time\n"
        "def f(frame):\n"
        f"    while threading.current_thread().name.startswith('playmill') and pathlib.Path({str(hold)!r}).exists():\n"
        f"        pathlib.Path({str(held)!r}).touch()\n"
        "        time.sleep(0.1)\n"
        "    return frame"
    )
    return hold, held


def terminate(page, url, instance, run_id):
    page.goto(f"{url}/runs/{run_id}")
    page.get_by_role("button", name="Terminate").click()
    page.get_by_role("button", name="Terminate 1 run").click()
    wait_for(lambda: instance.get_run_by_id(run_id).status != dg.DagsterRunStatus.STARTED)


def launch(page, config):
    """Launches a run from the Launchpad of the page's Materialize button."""
    page.get_by_role("button", name="Materialize").first.click(modifiers=["Shift"])
    editor = page.get_by_role("dialog").locator(".CodeMirror").first
    editor.evaluate("(e, text) => e.CodeMirror.setValue(text)", f"resources: {{pipeline: {{config: {config}}}}}")
    page.get_by_role("dialog").get_by_role("button", name="Materialize").click()


def test_finished_and_terminated_runs_can_be_re_executed_beside_the_sensor(project, page):
    project.record("2020-04-03/a.npz", seed=0)
    hold, held = slow_recipe(project)
    with watching(project, 'recipe = "slow.py:f"') as (url, instance):
        wait_for(held.exists)
        (build,) = instance.get_runs(dg.RunsFilter(job_name="build"))
        terminate(page, url, instance, build.run_id)
        hold.unlink()
        assert finished(instance, job_name="build").status == dg.DagsterRunStatus.CANCELED

        for parent in (build, finished(instance, job_name="ingest")):
            page.goto(f"{url}/runs/{parent.run_id}")
            page.get_by_role("button", name=re.compile("^Re-execute all")).click()
            assert finished(instance, tags={"dagster/parent_run_id": parent.run_id}).is_success
        assert len(playmill.open_dataset(project.store)) == 6


def started(instance, **filters):
    wanted = dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED], **filters)
    return wait_for(lambda: instance.get_runs(wanted))[0]


def test_a_build_follows_once_the_sensors_terminated_ingest_is_re_executed(project, page):
    with watching(project) as (url, instance), ExitStack() as writer:
        project.record("2020-04-03/a.npz", seed=0)
        # The store is taken between the sensor's request and the run's start, so that the run waits.
        (ingest,) = wait_for(instance.get_runs)
        writer.enter_context(Store(project.store).writing(on_wait=None))
        started(instance)
        terminate(page, url, instance, ingest.run_id)
        assert finished(instance, job_name="ingest").status == dg.DagsterRunStatus.CANCELED
        writer.close()
        wait_for_rest(instance, saying="was terminated")

        page.goto(f"{url}/runs/{ingest.run_id}")
        page.get_by_role("button", name=re.compile("^Re-execute all")).click()
        assert len(playmill.open_dataset(wait_for(Store(project.store).latest, seconds=90))) == 6


def test_terminate_stops_a_run_that_makes_what_it_lacks_upstream_and_a_commands_run(project, page):
    project.record("2020-04-03/a.npz", seed=0)
    hold, held = slow_recipe(project)

    def terminate_once_held():
        try:
            wait_for(held.exists)
            (run,) = instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED]))
            terminate(page, url, instance, run.run_id)
            time.sleep(2)  # A run looks for its termination twice a second.
        finally:
            hold.unlink()
        assert finished(instance, run_ids=[run.run_id]).status == dg.DagsterRunStatus.CANCELED
        assert Store(project.store).latest() is None

    with watching(project, 'recipe = "slow.py:f"', build_after=3600) as (url, instance):
        wait_for_rest(instance, saying="Building in")
        page.goto(f"{url}/assets/label_tables")
        page.get_by_role("button", name="Materialize").first.click()
        page.get_by_role("button", name="Confirm").click()
        terminate_once_held()

        held.unlink()
        hold.touch()
        run = [
            sys.executable,
            "-m",
            "playmill_cli",
            "run",
            "--set",
            "seed=1",
        ]  # This needs other shards.
        command = subprocess.Popen(run, cwd=project.folder, preexec_fn=heed_ctrl_c)
        terminate_once_held()
        assert command.wait(60) == 130


def test_the_sensor_clears_the_marks_of_a_wrong_launchpad_value(project, page):
    project.record("2020-04-03/a.npz", seed=0)
    with watching(project, built=True) as (url, instance):
        version = Store(project.store).latest()
        page.goto(f"{url}/assets/merged_set")
        launch(page, "{split: {dev: 2}}")
        finished(instance, statuses=[dg.DagsterRunStatus.FAILURE])
        wait_for_rest(instance)
        page.goto(f"{url}/assets/merged_set?view=checks")
        page.get_by_text("splits_are_disjoint").first.click()
        page.get_by_text("Looks for a sample").first.wait_for()
        page.get_by_text(re.compile("^(Passed|Succeeded)$")).first.wait_for()
        assert last_check(instance, "splits_are_disjoint").passed
        assert Store(project.store).latest() == version


def test_the_lineage_pages_launchpad_needs_no_day_and_a_removed_day_leaves_the_pages(project, page):
    for seed, day in enumerate(["2020-04-03", "2020-04-04"]):
        project.record(f"{day}/{seed}.npz", seed)
    with watching(project, built=True) as (url, instance):
        page.goto(f"{url}/asset-groups")
        launch(page, "{dtype: float32}")
        page.get_by_role("button", name="Confirm").click()
        assert finished(instance, job_name="__ASSET_JOB").is_success
        assert read_manifest(Store(project.store).latest()).settings["dtype"] == "float32"
        assert set(playmill.open_dataset(project.store).labels["day"]) == {"2020-04-03", "2020-04-04"}

        shutil.rmtree(project.captures / "2020-04-04")
        wait_for_rest(instance)
        for asset in FLOW[:2]:
            page.goto(f"{url}/assets/{asset}")
            page.get_by_text(".npz").first.wait_for()
            assert set(re.findall(r"2020-04-0\d", page.locator("body").inner_text())) == {"2020-04-03"}


def test_an_edited_schedule_needs_no_restart_and_reloading_keeps_the_graph(project, page):
    project.record("2020-04-03/a.npz", seed=0)
    with watching(project, built=True) as (url, _):
        page.goto(f"{url}/automation")
        page.get_by_text("02:00 AM").first.wait_for()
        with (project.folder / "playmill.toml").open("a") as settings:
            settings.write('nightly.cron = "45 4 * * *"')
        page.goto(f"{url}/asset-groups")
        with page.expect_response(re.compile("ReloadWorkspace")):
            page.get_by_role("button", name="Reload definitions").click()
        assert_graph_shows_the_flow(page, url.rpartition(":")[2])
        page.goto(f"{url}/automation")
        page.get_by_text("04:45 AM").first.wait_for()


def test_the_checks_name_each_kind_of_rejection_and_the_terminal_each_failure(project, page):
    for seed in range(2):
        project.record(f"2020-04-04/{seed}.npz", seed, shape=(54, 96, 3))
    project.record("2020-04-02/small.npz", seed=2, shape=(45, 80, 3))
    save_rows(project.captures / "2020-04-03/deaf.npz", [[*row[:5], [0] * 4] for row in tedd_rows(3)])
    (project.captures / "2020-04-03/cut.npz").write_bytes((project.captures / "2020-04-04/0.npz").read_bytes()[:999])
    with watching(project, built=True) as (url, _):
        page.goto(f"{url}/assets/validated_sessions?view=checks")
        page.get_by_text("3 of 5 recordings rejected").first.wait_for()
        text = page.locator("body").inner_text()
        assert all(part in text for part in ("small.npz", "45×80×3", "54×96×3", "deaf.npz", "no key", "cut.npz"))
        page.goto(f"{url}/assets/merged_set?view=checks")
        page.get_by_text("recordings_look_right").first.click()
        page.get_by_text("Looks for frozen").first.wait_for()

        terminal = project.folder / "terminal"
        (project.folder / "playmill.toml").write_text(f'{EAGER}\ndtype = "float8"')
        wait_for(lambda: re.search("The sensor capture_folder failed: .*float8", terminal.read_text()))
        (project.folder / "playmill.toml").write_text(f"{EAGER}\nstack = 2")
        wait_for(lambda: re.search("The run .* failed: .*stack", terminal.read_text()))
        assert terminal.read_text().count("float8") == 1


def test_a_game_recorded_with_the_wrapper_becomes_a_version_with_no_other_step(project):
    with watching(project):
        env, steps = RecordEpisodes(gymnasium.make("CartPole-v1"), project.captures), 0
        for seed in range(3):
            env.reset(seed=seed)
            steps += next(count for count in itertools.count(1) if env.step(seed % 2)[2])
        store = Store(project.store)
        wait_for(lambda: store.latest() and sum(read_manifest(store.latest()).samples.values()) == steps)
        assert set(playmill.open_dataset(project.store).labels.task) == {"CartPole-v1"}
        env.close()


def test_an_override_from_the_launchpad_stays(project, page):
    for seed, name in enumerate("ab"):
        project.record(f"train/2020-04-03/{name}.npz", seed)
    with watching(project, built=True) as (url, instance):
        page.goto(f"{url}/assets/label_tables")
        launch(page, "{exclude: [b.npz]}")
        wait_for_rest(instance, saying="built with other settings")
        wait_for_rest(instance, saying="built with other settings")
        assert set(playmill.open_dataset(project.store).labels.recording) == {"train/2020-04-03/a.npz"}
        assert shown(instance, "merged_set")["train samples"] == shown(instance, "label_tables")["train samples"] == 6
        page.goto(f"{url}/assets/merged_set")
        page.get_by_text("excluded recordings").first.wait_for()
        page.goto(page.get_by_role("row", name="review page").get_by_role("link").first.get_attribute("href"))
        page.get_by_role("link", name="a.npz").first.wait_for()


def test_materialize_builds_a_dataset_and_a_dropped_file_makes_the_next(project, page):
    project.record("2020-04-03/a.npz", seed=0)
    settings, store, port = project.folder / "playmill.toml", Store(project.store), free_port()
    settings.write_text("watch.build_after_seconds = 3600")  # So the first version can only come from the click.

    with serving(
        [sys.executable, "-m", "playmill_cli", "ui", "--no-browser", "--port", port], port, cwd=project.folder
    ):
        assert_graph_shows_the_flow(page, port)
        page.get_by_role("button", name=re.compile("Materialize all")).click()
        page.get_by_role("button", name="All", exact=True).click()
        page.get_by_role("button", name=re.compile("^Launch")).click()
        first = wait_for(store.latest)
        assert len(playmill.open_dataset(first)) == 6

        settings.write_text("watch.build_after_seconds = 1")
        project.record("2020-04-04/b.npz", seed=1)
        wait_for(lambda: store.latest() != first)
        assert set(playmill.open_dataset(project.store).labels["day"]) == {"2020-04-03", "2020-04-04"}

        page.goto(f"http://127.0.0.1:{port}/assets/label_tables")
        page.get_by_text(store.latest().name).first.wait_for()


@pytest.mark.parametrize("dagster_dies", [False, True])
def test_stopping_the_ui_also_stops_a_run_in_progress(project, dagster_dies):
    project.record("2020-04-03/a.npz", seed=0)
    started, port = project.folder / "started", free_port()
    (project.folder / "endless.py").write_text(
        "import pathlib, threading, time\n"
        "def f(frame):\n"
        "    if threading.current_thread().name.startswith('playmill'):\n"
        f"        pathlib.Path({str(started)!r}).touch()\n"
        "        time.sleep(600)\n"
        "    return frame"
    )
    (project.folder / "playmill.toml").write_text('recipe = "endless.py:f"\nwatch.build_after_seconds = 0')
    with serving(
        [sys.executable, "-m", "playmill_cli", "ui", "--no-browser", "--port", port], port, cwd=project.folder
    ) as ui:
        wait_for(started.exists)
        if dagster_dies:
            (dagster,) = ui.children()
            time.sleep(2)  # playmill looks for new processes once a second.
            dagster.kill()
            assert ui.wait(30) == 1
            wait_for(lambda: not listening(port))
    with Store(project.store).writing(on_wait=None):
        assert Store(project.store).latest() is None


def test_plain_dagster_dev_works_in_the_clone(project, page, repository):
    project.record("2020-04-03/a.npz", seed=0)
    settings, port = project.folder / "playmill.toml", free_port()
    settings.write_text(EAGER)
    command = [sys.executable, "-m", "dagster", "dev", "-h", "127.0.0.1", "-p", port]

    with serving(command, port, cwd=repository, env=os.environ | {"PLAYMILL_CONFIG": str(settings)}):
        assert_graph_shows_the_flow(page, port)
        assert len(playmill.open_dataset(wait_for(Store(project.store).latest))) == 6
