import os
import re
import sys
import time

import pytest

import playmill
from playmill.storage.store import Store
from support.servers import free_port, listening, serving, wait_for

pytestmark = pytest.mark.ui

FLOW = ["raw_recordings", "validated_sessions", "merged_set", "tensor_shards", "label_tables"]


def assert_graph_shows_the_flow(page, port):
    page.goto(f"http://127.0.0.1:{port}/asset-groups")
    graph = page.locator("svg foreignObject")
    lefts = [graph.get_by_text(name, exact=True).first.bounding_box()["x"] for name in FLOW]
    assert lefts == sorted(set(lefts))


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
    settings.write_text("watch = { settle_seconds = 0, build_after_seconds = 0 }")
    command = [sys.executable, "-m", "dagster", "dev", "-h", "127.0.0.1", "-p", port]

    with serving(command, port, cwd=repository, env=os.environ | {"PLAYMILL_CONFIG": str(settings)}):
        assert_graph_shows_the_flow(page, port)
        assert len(playmill.open_dataset(wait_for(Store(project.store).latest))) == 6
