"""`split="all"` and `Dataset.episode`. Step s of recording r shows the number 100r + s, and takes that action."""

import pickle
import shutil

import numpy as np
import pytest

import playmill
from formats.writers import numbered
from loading.made import ids, joined
from safety.clips import numbers_shown
from support.project import Project

LENGTHS = {"train/a.npz": 40, "dev/b.npz": 9, "test/c.npz": 7, "train/d.npz": 5, "test/e.npz": 6}
NUMBERS = {path: 100 * place + np.arange(steps) for place, (path, steps) in enumerate(LENGTHS.items())}
EVERY = np.concatenate(list(NUMBERS.values()))
LASTS = [each[-1] for each in NUMBERS.values()]


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("all"))
    for path, numbers in NUMBERS.items():
        seen = np.append(numbers, numbers[-1] + 1)  # With the observation after the last action.
        project.record_arrays(path, frames=numbered(seen), state=seen[:, None] + 0.25, actions=numbers[:, None] + 0.5)
    settings = {"dtype": "uint8", "arrays.observations": ["frames", "state"], "shard_mb": 0.001}
    return {storage: project.build(storage=storage, **settings) for storage in ("raw", "video")}


@pytest.fixture
def data(versions):
    return playmill.open_dataset(versions["raw"], "all")


def shown(batch):
    return numbers_shown(batch["frames"][:, 0].transpose(0, 2, 3, 1))


def acted(batch):
    return (batch["action"][..., 0] - 0.5).astype(int)


def test_all_is_the_three_splits_end_to_end(data):
    parts = [playmill.open_dataset(data.path, split) for split in ("train", "dev", "test")]
    assert data.labels.split.tolist() == ["train"] * 45 + ["dev"] * 9 + ["test"] * 13
    assert data[:]["sample_id"].tolist() == data.labels.sample_id.tolist() == ids(each[:] for each in parts)
    assert acted(data[:]).tolist() == [NUMBERS[each.recording][each.index] for each in data.labels.itertuples()]
    assert dict(zip(data.episodes.recording, data.episodes.steps, strict=True)) == LENGTHS


@pytest.mark.parametrize("storage", ["raw", "video"])
def test_an_epoch_has_each_sample_once_and_windows_stay_in_their_episode(versions, storage):
    windows = {"obs": [-1, 0, 1, 2], "action": [0, 1], "sample_id": [0]}
    data = playmill.open_dataset(versions[storage], "all", windows=windows)
    epoch = joined(pickle.loads(pickle.dumps(data)).batches(1, buffer_mb=0.5))
    now = acted(epoch)[:, 0]
    assert sorted(now) == sorted(EVERY)
    first, last = now // 100 * 100, np.take(LASTS, now // 100)
    assert (
        epoch["obs"][..., 0] - 0.25 == np.clip(now[:, None] + [-1, 0, 1, 2], first[:, None], last[:, None] + 1)
    ).all()
    assert (epoch["action_is_pad"][:, 1] == (now == last)).all()
    assert shown(epoch) == list(now)
    by_id = dict(zip(data[:]["sample_id"][:, 0], acted(data[:])[:, 0], strict=True))
    assert [by_id[each] for each in epoch["sample_id"][:, 0]] == list(now)


def test_ids_that_come_from_the_timeline_are_those_of_the_labels(versions):
    data = playmill.open_dataset(versions["video"], "all")
    assert data[:]["sample_id"].tolist() == data.labels.sample_id.tolist()


def test_a_subset_of_all_is_scored_and_searched_across_splits(data):
    held_out = data.subset(data.labels.split != "train")
    result = playmill.evaluate(lambda batch: batch["action"] + 2, held_out)
    assert (result.samples, result.mse, result.copycat_mse) == (22, 4, 1)
    assert set(result.by_episode.recording) == {"dev/b.npz", "test/c.npz", "test/e.npz"}
    query = data.labels.query("recording == 'dev/b.npz'").sample_id.iloc[0]
    found = data.similar(query, by="obs")
    assert set(found.split) == {"train", "test"}
    assert data[found.index]["sample_id"].tolist() == found.sample_id.tolist()


def test_all_skips_empty_splits(steps):
    assert playmill.open_dataset(steps.path, "all")[:]["sample_id"].tolist() == steps.labels.sample_id.tolist()


@pytest.mark.parametrize("storage", ["raw", "video"])
def test_all_of_a_pushed_version_opens_and_stays_in_the_cache(versions, storage, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PLAYMILL_CACHE", str(tmp_path / "cache"))
    version, url = versions[storage], (tmp_path / "bucket").as_uri()
    assert cli("push", url, "--store", version.parents[1], "--version", version.name).exit_code == 0
    (tmp_path / "bucket/LATEST").write_text(version.name)
    whole = playmill.open_dataset(url, "all")[:]
    assert shown(whole) == list(acted(whole))
    assert sorted(acted(whole)) == sorted(EVERY)
    shutil.rmtree(tmp_path / "bucket")
    for split, samples in {"all": 67, "dev": 9}.items():
        with pytest.warns(UserWarning, match="cache"):
            assert len(playmill.open_dataset(url, split)) == samples


def test_all_of_a_format_1_version_keeps_its_episodes_apart(repository, tmp_path):
    store = shutil.copytree(repository / "tests/stores/format-1-episodes/store", tmp_path / "store")
    data = playmill.open_dataset(store, "all", windows={"sample_id": [0, 1]})
    assert data.labels.split.nunique() > 1
    batch = data[:]
    assert np.where(batch["sample_id_is_pad"][:, 1], -1, batch["sample_id"][:, 1]).tolist() == list(
        data.labels.next_sample_id
    )
    with pytest.raises(playmill.PlaymillError):
        data.episode(0)


def test_an_episode_is_its_steps_in_order(data):
    for row in data.episodes.itertuples():
        episode = pickle.loads(pickle.dumps(data.episode(row.episode_id)))
        assert acted(episode[:]).tolist() == NUMBERS[row.recording].tolist()
        assert episode.labels["index"].tolist() == list(range(row.steps))
        assert episode.episodes.recording.tolist() == [row.recording]


def test_an_episode_of_a_subset_has_only_its_steps_and_can_be_searched(data):
    names = data.episodes.set_index("recording").episode_id
    even = data.subset(data.labels["index"] % 2 == 0).episode(names["train/a.npz"])
    assert acted(even[:]).tolist() == list(range(0, 40, 2))
    found = even.similar(data.episode(names["dev/b.npz"]).labels.sample_id[0], by="obs")
    assert acted(even[found.index])[0] == 38  # The nearest to 100.
    assert even[found.index]["sample_id"].tolist() == found.sample_id.tolist()


def test_a_mask_from_sorted_labels_picks_the_rows_that_it_was_made_for(data):
    mask = data.labels.sort_values("sample_id").recording == "dev/b.npz"
    assert sorted(acted(data[mask])) == NUMBERS["dev/b.npz"].tolist()


def test_an_episode_that_is_elsewhere_is_refused(data):
    of_dev = data.episodes.query("split == 'dev'").episode_id.iloc[0]
    for other in (playmill.open_dataset(data.path), data.subset(data.labels.split == "test")):
        with pytest.raises(playmill.PlaymillError, match=str(of_dev)):
            other.episode(of_dev)
    with pytest.raises(TypeError):
        data.episode(float(of_dev))


def test_copies_of_an_episode_give_it_once(project):
    steps = {"observations": np.arange(12.0).reshape(6, 2), "actions": np.arange(6) % 2}
    project.record_arrays("train/a.npz", **steps)
    project.record_arrays("train/b.npz", **steps, rewards=np.ones(6))
    data = playmill.open_dataset(project.build())
    (episode_id,) = set(data.episodes.episode_id)
    assert (len(data), data.episode(episode_id).labels["index"].tolist()) == (12, list(range(6)))
