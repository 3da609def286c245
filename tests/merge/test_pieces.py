"""Large tables are handled in pieces, and where those are cut changes nothing."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from playmill.model.errors import PlaymillError
from playmill.versions.manifest import read_manifest
from support.project import Project
from support.recordings import save_rows, tedd_rows


def steps(project, seed):
    random, shared = np.random.default_rng(seed), np.arange(120.0).reshape(30, 4)
    observations, actions = random.normal(size=(100, 4)), random.integers(3, size=100)
    observations[55:85], actions[55:85] = shared, np.arange(30) % 3
    project.record_arrays(
        f"2020-04-03/{seed}.npz", obs=observations, actions=actions, episode_starts=np.arange(100) % 50 == 0
    )


def overlapping_windows(project, seed):
    save_rows(project.captures / f"2020-04-03/{seed}.npz", tedd_rows(0, count=100)[seed * 20 :][:20])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("record", "settings", "dropped"),
    [(steps, {"drop": "repeats", "stack": 2}, "repeats"), (overlapping_windows, {"storage": "raw"}, "shared_frame")],
)
def test_a_build_and_an_append_in_small_pieces_equal_those_in_one(tmp_path, monkeypatch, record, settings, dropped):
    def built(name):
        project, found = Project(tmp_path / name), []
        for seeds in (range(4), [4]):
            for seed in seeds:
                record(project, seed)
            manifest = read_manifest(version := project.build(mode="append", shard_mb=0.0005, **settings))
            assert manifest.dropped[dropped]
            for split in manifest.splits.values():
                found += [split.shards, split.classes, split.copycat, pq.read_table(version / split.labels.file)]
            found += [manifest.sources, manifest.findings]
        return found, pq.read_metadata(version / "labels/train.parquet").num_row_groups

    whole, _ = built("whole")
    monkeypatch.setattr("playmill.tables.columns._PIECE_ROWS", 7)
    monkeypatch.setattr("playmill.merge.rows._BATCH_ROWS", 30)
    in_pieces, row_groups = built("pieces")
    assert row_groups > 5
    assert in_pieces == whole


def test_readers_get_plain_text_and_lists_of_a_fixed_size(project):
    project.record_arrays("a.npz", obs=np.eye(6), actions=np.linspace(0, 1, 12).reshape(6, 2))
    for labels in (project.build() / "labels").iterdir():
        types = {field.name: field.type for field in pq.read_table(labels).schema}
        assert [types[name] for name in ("split", "shard", "day", "recording")] == [pa.string()] * 4
        assert types["action"] == pa.list_(pa.float32(), 2)


def test_two_samples_with_one_id_stop_the_build(project, monkeypatch):
    monkeypatch.setattr("playmill.merge.samples.sample_ids", lambda _, __, rows: rows.astype(np.int64) + 41)
    project.record("train/a.npz", seed=0)
    project.record("test/b.npz", seed=1)
    with pytest.raises(PlaymillError, match="Two samples have the id 41"):
        project.build()
