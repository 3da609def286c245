import pytest

import playmill
from loading.made import BOX, numbered_steps
from support.project import Project


@pytest.fixture(scope="session")
def steps(tmp_path_factory):
    """100 samples over many shards. Step i shows [i, -i], and 80, 15 and 5 have the labels 0, 1 and 3."""
    project = Project(tmp_path_factory.mktemp("steps"))
    project.record_arrays("a.npz", **numbered_steps([0] * 80 + [1] * 15 + [3] * 5))
    return playmill.open_dataset(project.build(shard_mb=0.0002))


@pytest.fixture(scope="session")
def drives(tmp_path_factory):
    """The same 40 T.E.D.D. samples under each storage, and each sample's recorded row by its id."""
    project = Project(tmp_path_factory.mktemp("drives"))
    rows = {name: project.record(name, seed, count=20) for seed, name in enumerate(["a.npz", "b.npz"])}
    both = {
        storage: playmill.open_dataset(project.build(storage=storage, hide_map_box=BOX))
        for storage in ("normalized", "raw")
    }
    return both, {each.sample_id: rows[each.recording][each.index] for each in both["raw"].labels.itertuples()}
