import json
from contextlib import contextmanager
from pathlib import Path

import pytest
from benchmarks.loopback_cluster import LoopbackCluster

from faults.running import contents
from playmill.model.errors import PlaymillError
from playmill.pipeline.turn import take_turn
from support.project import Project
from support.servers import wait_for

SMALL_SHARDS = {"shard_mb": 0.004}


class Cluster(LoopbackCluster):
    def __init__(self, folder, flags=("--no-dashboard",), protocol="tcp"):
        """Without a dashboard, a process does not have to import Bokeh."""
        super().__init__(folder, flags, protocol)
        self.folder, self.settings = folder, {"cluster.address": self.address}

    def add_workers(self, *names, flags=(), **options):
        super().add_workers(*names, flags=["--preload", Path(__file__).with_name("tripwire.py"), *flags], **options)

    def kill_workers(self):
        for name in self.processes.keys() - {"scheduler"}:
            self.kill(name)
        wait_for(lambda: not self.workers())

    def set_wire(self, name, action, event, path):
        """The worker will `die`, `fail`, or `wait` until the wire is cut, when it opens or renames such a path."""
        (staged := self.folder / "wire").write_text(json.dumps({"action": action, "event": event, "path": path}))
        (self.folder / f"{name}.tripped").unlink(missing_ok=True)
        staged.rename(self.folder / f"{name}.wire")

    def cut_wires(self):
        for wire in self.folder.glob("*.wire"):
            wire.unlink()

    def has_tripped(self, name):
        return (self.folder / f"{name}.tripped").exists()

    def task_states(self):
        """Of those that the workers hold."""
        by_worker = self.client.run(lambda dask_worker: [each.state for each in dask_worker.state.tasks.values()])
        return [state for states in by_worker.values() for state in states]

    @contextmanager
    def counting_tasks(self):
        """Afterwards, the result has the set of workers that ran each kind of task."""
        ran, names = {}, {address: name for name, address in self.workers().items()}
        before = {each["key"] for each in self.client.get_task_stream()}
        yield ran
        for each in self.client.get_task_stream():
            if each["key"] not in before:
                ran.setdefault(each["key"].partition("-")[0], set()).add(names[each["worker"]])


def record_days(project, days=3, files=2):
    for number in range(days * files):
        project.record(f"2020-04-0{1 + number % days}/{number}.npz", number)


def refusal(settings, kind=PlaymillError):
    with pytest.raises(kind) as raised, take_turn(settings):
        pass
    assert not (settings.store / "sessions").exists()
    return str(raised.value)


def assert_same_as_a_local_build(project, version, **settings):
    local = Project(project.folder / "local").build(captures=str(project.captures), **settings)
    ours, theirs = contents(version), contents(local)
    assert len(ours) > 8
    assert (version.name, ours | {"manifest.json": None}) == (local.name, theirs | {"manifest.json": None})
    dated = {"created": None, "#checksum": None}
    manifests = [json.loads((each / "manifest.json").read_text()) | dated for each in (version, local)]
    assert manifests[0] == manifests[1]
