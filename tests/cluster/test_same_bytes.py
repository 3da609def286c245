import os
import subprocess
import urllib.request
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import dagster as dg
import dask
import distributed
import numpy as np
import psutil
import pytest

from assets.test_assets import metadata
from cluster.tools import SMALL_SHARDS, Cluster, assert_same_as_a_local_build, record_days
from compact.pictures import filmed
from faults.screen import SYNC, record_screen
from playmill.cluster.remote import PROGRESS_TOPIC
from playmill.model.errors import SettingsError
from playmill.versions.manifest import read_manifest
from playmill_assets.runs import JOB_TAG
from support.columns import labels_of, record, write_functions
from support.editing import table, write_edits
from support.project import Project, run_stages
from support.streams import STREAMS, record_streams

pytestmark = pytest.mark.cluster


def write_halve(project):
    """For the cluster's build, and for the local one that it is held against."""
    for folder in (project.folder, project.folder / "local"):
        folder.mkdir(exist_ok=True)
        (folder / "halve.py").write_text("def halve(frame): return frame / 2")


@pytest.mark.parametrize("storage", ["normalized", "raw", "compact"])
def test_several_streams_and_their_last_observations_are_the_same(project, pair, storage):
    write_halve(project)
    for seed in range(4):
        record_streams(project, f"{seed}.npz", seed)
    settings = STREAMS | {"storage": storage, "recipes": {"frames.depth": "halve.py:halve"}, "shard_mb": 0.001}
    version = project.build(**pair.settings, **settings)
    assert all(split.last_observations for split in read_manifest(version).splits.values())
    assert_same_as_a_local_build(project, version, **settings)


def test_a_columns_function_runs_on_the_workers(project, pair):
    write_functions(
        project, "import os\ndef made(batch):\n    return [[os.getpid(), row] for row in batch['obs'][:, 0]]"
    )
    numbers = np.r_[record(project, "a.npz", 100), record(project, "b.npz", 200)]
    made = np.stack(labels_of(project.build(columns={"made": "own.py:made"}, **pair.settings)).made)
    assert made[:, 1].tolist() == numbers.tolist()
    assert os.getpid() not in made[:, 0]


@pytest.mark.parametrize("kind", ["steps", "screen"])
def test_clips_with_a_cut_are_the_same(project, pair, kind):
    if kind == "screen":
        record_screen(project, 200)
        edits = SYNC, table(recording="play.csv", rows=[30, 35])
    else:
        for seed in range(4):
            project.record_arrays(f"{seed}.npz", observations=filmed(seed, 70), actions=np.arange(70) % 3)
        edits = (table(recording="0.npz", rows=[30, 35]),)
    for each in (project, Project(project.folder / "local")):
        write_edits(each, *edits)
    settings = {"storage": "video", "video": {"size": [24, 40]}}
    with pair.counting_tasks() as ran:
        version = project.build(**pair.settings, **settings)
    assert "read_recording" in ran
    assert {each.suffix for each in version.glob("frames/*")} == {".clips-q50-24x40"}
    assert_same_as_a_local_build(project, version, **settings)


@pytest.mark.parametrize(
    "settings", [{"storage": "compact", "compact": {"quality": 80, "size": [3, 4]}}, {"storage": "video"}]
)
def test_frames_are_converted_on_the_workers(project, pair, settings):
    for seed in range(6):
        project.record(f"{seed}.npz", seed, shape=(16, 24, 3))
    project.build(storage="raw")
    with pair.counting_tasks() as ran:
        version = project.build(**pair.settings, **settings)
    assert ran.keys() == {"convert"}
    assert_same_as_a_local_build(project, version, **settings)


def test_the_command_gives_a_local_builds_bytes_and_both_workers_share_each_stage(project, cli, pair):
    record_days(project, days=6, files=1)
    (project.captures / "2020-04-01/bad.npz").write_text("not a recording")
    flags = [f"--set={key}={value}" for key, value in (pair.settings | SMALL_SHARDS).items()]
    with pair.counting_tasks() as ran:
        answer = cli("run", "--json", "--set=watch.settle_seconds=0", *flags).answer
    assert Counter(each["status"] for each in answer["recordings"]) == {"valid": 6, "rejected": 1}
    assert ran.pop("write_profiles")
    assert ran.pop("check_sessions")
    assert ran == {"read_recording": {"a", "b"}, "write_shard": {"a", "b"}}
    assert_same_as_a_local_build(project, Path(answer["dataset"]), **SMALL_SHARDS)


@pytest.mark.parametrize(
    "settings",
    [
        {"storage": "raw", "shard_mb": 0.0002},
        {"hide_map_prob": 0.5, "hide_map_box": [0, 3, 0, 3], "dtype": "float32"},
        {"recipe": {"mean": "train", "std": "train"}},
        {"recipe": "halve.py:halve"},
    ],
)
def test_each_kind_of_shard_is_the_same(project, pair, settings):
    record_days(project)
    write_halve(project)
    settings = SMALL_SHARDS | settings
    assert_same_as_a_local_build(project, project.build(**pair.settings, **settings), **settings)


def test_stacked_steps_and_an_append_are_the_same(project, pair):
    settings = {"stack": 3, "mode": "append", "shard_mb": 0.001}
    for seed in range(2):
        random = np.random.default_rng(seed)
        steps = {"obs": random.normal(size=(90, 4)), "actions": random.normal(size=(90, 2))}
        project.record_arrays(f"{seed}.npz", **steps, episode_starts=np.arange(90) % 9 == 0)
        assert_same_as_a_local_build(project, project.build(**pair.settings, **settings), **settings)


def test_tasks_carry_no_pixels(project, pair, monkeypatch):
    for seed in range(3):
        project.record(f"{seed}.npz", seed, shape=(120, 160, 3))
    sizes, real_map = [], distributed.Client.map

    def measured_map(client, function, items, **options):
        sizes.extend(len(item) + len(options["task"]) + len(options["check"]) for item in items)
        return real_map(client, function, items, **options)

    monkeypatch.setattr(distributed.Client, "map", measured_map)
    project.build(**pair.settings)
    assert len(sizes) == 3 + 3 + 3 + 3  # Recordings, their audits, their checks, and shards.
    assert max(sizes) < 120 * 160 * 3 / 4


def test_every_task_may_run_twice_at_once(project, pair, monkeypatch):
    record_days(project)
    real_map, twins = distributed.Client.map, []

    def map_twice(client, function, items, key, **options):
        keys = [each + end for each in key for end in ("", "-twin")]
        both = real_map(client, function, [item for item in items for _ in range(2)], key=keys, **options)
        twins.extend(client.gather(both)[1::2])
        return both[::2]

    monkeypatch.setattr(distributed.Client, "map", map_twice)
    version = project.build(**pair.settings, **SMALL_SHARDS)
    assert len(twins) == 6 + 6 + 6 + len(read_manifest(version).shards)
    assert_same_as_a_local_build(project, version, **SMALL_SHARDS)


class Bars:
    def __init__(self):
        self.totals, self.steps, self.notes = {}, {}, []
        self.note = self.notes.append

    @contextmanager
    def task(self, description, total):
        self.totals[description] = total
        yield self.steps.setdefault(description, []).append


def test_the_bars_move_within_a_task_and_end_at_their_totals(project, pair):
    project.record("a.npz", seed=0, count=20, shape=(120, 160, 3))
    run_stages(project.settings(**pair.settings), bars := Bars())
    assert {name: sum(steps) for name, steps in bars.steps.items()} == bars.totals
    assert len(bars.steps["Reading recordings"]) > 1
    assert len(bars.steps["Writing shards (cpu)"]) > 1


def test_the_materialisations_link_to_a_dashboard_that_answers(project, pair, deployment):
    record_days(project, days=1, files=3)
    launchpad = {"cluster": {"address": pair.address}}
    for job, day, asset in (("ingest", "2020-04-01", "validated_sessions"), ("build", None, "tensor_shards")):
        assert metadata(deployment.run(job, day, launchpad), asset)["Dask dashboard"] == pair.dashboard
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(pair.dashboard) as page:
        assert b"Dask Diagnostic UI" in page.read()


def test_one_days_run_also_reads_the_days_that_are_queued(project, pair, deployment, monkeypatch):
    record_days(project, days=3, files=1)
    queued = dg.DagsterRun("ingest", tags={"dagster/partition": "2020-04-02", JOB_TAG: "ingest"})
    real_records = deployment.instance.get_run_records

    def with_one_queued(filters=None, **options):  # Only a running daemon can queue one.
        is_asked = filters and list(filters.statuses) == [dg.DagsterRunStatus.QUEUED]
        return [SimpleNamespace(dagster_run=queued)] if is_asked else real_records(filters, **options)

    def ingest(day):
        return metadata(deployment.run("ingest", day, **pair.settings), "validated_sessions")

    with monkeypatch.context() as patch:
        patch.setattr(deployment.instance, "get_run_records", with_one_queued)
        read = [ingest("2020-04-01")]
    read += [ingest("2020-04-02"), ingest("2020-04-03")]
    assert [(each["files read by this run"], each["samples"]) for each in read] == [(2, 6), (0, 6), (1, 6)]


def test_a_run_leaves_no_subscription_on_the_scheduler(project, pair):
    record_days(project, days=1, files=1)
    project.build(**pair.settings)
    topic = PROGRESS_TOPIC
    assert pair.client.get_events(topic)
    assert not pair.client.run_on_scheduler(lambda dask_scheduler: dask_scheduler._broker._topics[topic].subscribers)


def test_the_cluster_listens_on_this_machine_only(pair):
    sockets = [each for process in pair.processes.values() for each in process.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_tls_is_set_in_dasks_own_configuration(project):
    record_days(project)
    certificate, key = (str(project.folder / name) for name in ("dask.pem", "dask.key"))
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=playmill"]
    subprocess.run(["openssl", *request, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    flags = ["--no-dashboard", "--tls-ca-file", certificate, "--tls-cert", certificate, "--tls-key", key]
    tls = {"ca-file": certificate, "client.cert": certificate, "client.key": key}
    with Cluster(project.folder / "dask", flags, "tls") as cluster:
        with dask.config.set({f"distributed.comm.tls.{name}": file for name, file in tls.items()}):
            cluster.add_workers("a")
            version = project.build(**cluster.settings, **SMALL_SHARDS)
            with (
                dask.config.set({"distributed.comm.tls.client.key": f"{key}.gone"}),
                pytest.raises(SettingsError, match=r"cannot be loaded .+dask\.key\.gone"),
            ):
                project.build(**cluster.settings, seed=1)
        with pytest.raises(SettingsError, match="needs TLS settings"):
            project.build(**cluster.settings, seed=1)
    assert_same_as_a_local_build(project, version, **SMALL_SHARDS)
