import pytest

from playmill.model.errors import PlaymillError
from playmill.storage.store import Store
from playmill.versions.tables import trace
from support.project import read_samples


def test_trace_gives_the_file_row_day_shard_and_settings_in_the_current_version(recorded):
    version = recorded.build(seed=3, shard_mb=0.008)
    recorded.build(seed=4)
    recorded.build(seed=3, shard_mb=0.008)  # Current again, though not the newest.
    for sample in read_samples(version)[::5]:
        found = trace(Store(recorded.store), int(sample["sample_id"]))
        for column in ("recording", "index", "day", "split", "shard", "row"):
            assert found[column] == sample[column]
        assert (found["dataset"], found["format"], found["settings"]["seed"]) == (str(version), "tedd", 3)


def test_a_sample_that_has_left_is_traced_in_the_newest_version_that_has_it(recorded):
    recorded.build()
    version = recorded.build(seed=1)
    sample = read_samples(version)[0]
    recorded.build(exclude=sample["recording"])
    assert trace(Store(recorded.store), int(sample["sample_id"]))["dataset"] == str(version)


@pytest.mark.parametrize("sample_id", [12, -1, 2**63, 10**30])
def test_an_unknown_id_is_one_sentence(recorded, sample_id):
    recorded.build()
    with pytest.raises(PlaymillError, match=f"has a sample {sample_id}: take the id from a label table"):
        trace(Store(recorded.store), sample_id)
