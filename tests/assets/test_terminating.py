import time

import dagster as dg
import pytest

from playmill.storage.store import Store
from playmill_assets.instance import open_instance

pytestmark = pytest.mark.graph


def test_a_commands_run_is_shown_and_can_be_terminated_while_it_reads_recordings(project, cli, monkeypatch):
    project.record("2020-04-03/a.npz", seed=0)
    store = Store(project.store)

    def read_until_stopped(_store, _settings, _capture, advance):
        deadline = time.monotonic() + 60
        with open_instance(store) as instance:
            while time.monotonic() < deadline:
                advance(0)
                for run in instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED])):
                    instance.report_run_canceling(run)
                time.sleep(0.05)
        raise AssertionError("no run was terminated")

    monkeypatch.setattr("playmill.sessions.intake.read_recording", read_until_stopped)
    assert cli("run").exit_code == 130
    with open_instance(store) as instance:
        assert [run.status for run in instance.get_runs()] == [dg.DagsterRunStatus.CANCELED]
    assert store.latest() is None
    assert not store.was_interrupted()
