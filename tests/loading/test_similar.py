import os
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pytest

import playmill
from playmill.loading.search import descriptor, moments
from playmill.loading.search.nearest import APART, Vectors, evening_weights, nearest_moments
from playmill.loading.search.version_search import open_search
from playmill.storage import h264
from support.editing import table, write_edits
from support.project import Project
from upkeep.tools import flip_a_byte

FILES = ["train/a.npz", "train/b.npz", "train/c.npz", "train/d.npz", "dev/e.npz"]
STEPS, MARKED = 40, {"train/a.npz": 5, "train/c.npz": 33, "dev/e.npz": 12}


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("PLAYMILL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/descriptors"


@pytest.fixture
def described(monkeypatch):
    """The number of pictures in each call of the descriptor."""
    counts, describe = [], descriptor.describe
    monkeypatch.setattr(descriptor, "describe", lambda pictures: counts.append(len(pictures)) or describe(pictures))
    return counts


def film(seed, marked=None):
    """Dim blocks of random colours. The marked step also has a bright square, in the lower right."""
    frames = np.random.default_rng(seed).integers(0, 60, (STEPS, 4, 6, 3), np.uint8).repeat(8, 1).repeat(8, 2)
    if marked is not None:
        frames[marked, 16:, 24:] += 190
    return frames


def record_films(project, files=FILES, convert=np.asarray):
    for file in files:
        frames = convert(film(FILES.index(file), MARKED.get(file)))
        project.record_arrays(file, observations=frames, actions=np.arange(STEPS) % 3)


def id_at(data, recording, row):
    return data.labels.query("recording == @recording and `index` == @row").sample_id.item()


def places(found):
    return list(zip(found.recording, found["index"], strict=True))


def squares(data, recording, row):
    return places(data.similar(id_at(data, recording, row), 1))


@pytest.fixture(scope="module")
def walks(tmp_path_factory):
    """Episodes of 25 states, whose entries have very different units. The last entry never changes."""
    project = Project(tmp_path_factory.mktemp("walks"))
    for seed, file in enumerate(FILES):
        random = np.random.default_rng(seed)
        states = (random.normal(size=(25, 3)) * [1, 1000, 0]).astype(np.float32)
        project.record_arrays(file, observations=states, actions=random.normal(size=(25, 2)).astype(np.float32))
    return project.build()


def best_of_each_episode(labels, distances, recording):
    others = labels.assign(distance=distances)[labels.recording != recording]
    return others.sort_values("distance").drop_duplicates("recording")


@pytest.mark.parametrize("by", [None, "obs", "action"])
def test_the_results_are_those_of_a_plain_search_of_the_other_episodes(walks, by):
    data = playmill.open_dataset(walks)
    states = data[:]["obs"][:, 0, :2]
    vectors = data[:]["action"] if by == "action" else states / states.std(axis=0) / 2
    for position in range(0, 100, 9):
        distances = np.linalg.norm(vectors - vectors[position], axis=1)
        expected = best_of_each_episode(data.labels, distances, data.labels.recording[position])
        found = data.similar(data.labels.sample_id[position], by=by)
        assert list(found) == list(expected)
        assert found.index.tolist() == expected.index.tolist()
        assert found.sample_id.tolist() == data[found.index]["sample_id"].tolist()
        assert found.distance.tolist() == pytest.approx(expected.distance.tolist(), rel=1e-4)


def test_a_subset_gives_only_its_own_samples_for_a_sample_of_any_split(walks):
    train, dev = (playmill.open_dataset(walks, split) for split in ("train", "dev"))
    odd = train.subset(train.labels["index"] % 2 == 1)
    found = odd.similar(dev[0]["sample_id"], 3, by="action")
    expected = best_of_each_episode(odd.labels, np.linalg.norm(odd[:]["action"] - dev[0]["action"], axis=1), "")
    assert found.index.tolist() == expected.index[:3].tolist()
    assert found.sample_id.tolist() == expected.sample_id[:3].tolist()
    assert dev.similar(dev[0]["sample_id"]).empty
    assert len(pickle.loads(pickle.dumps(odd))) == len(odd)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"sample_id": 5}, playmill.PlaymillError),
        ({"sample_id": 2**70}, playmill.PlaymillError),
        ({"sample_id": 1e18}, TypeError),
        ({"count": 0}, ValueError),
        ({"count": 2.5}, ValueError),
        ({"by": "embedding"}, ValueError),
        ({"by": "recording"}, ValueError),
        ({"by": ["action"]}, TypeError),
    ],
)
def test_wrong_arguments_are_refused(walks, arguments, error):
    data = playmill.open_dataset(walks)
    with pytest.raises(error):
        data.similar(**{"sample_id": data[0]["sample_id"]} | arguments)


@pytest.mark.parametrize(
    "settings",
    [
        {"storage": "normalized", "stack": 3},
        {"storage": "raw", "stack": 3, "recipe": {"channels": "grey", "resize": [16, 16]}},
        pytest.param({"storage": "normalized", "recipe": "unity-rgb"}, marks=pytest.mark.slow),
        pytest.param({"storage": "compact", "recipe": "tedd"}, marks=pytest.mark.slow),
        {"storage": "video"},
    ],
)
def test_a_rare_sight_is_found_in_every_split_whatever_the_storage(project, settings):
    record_films(project)
    data = playmill.open_dataset(version := project.build(**settings))
    assert squares(data, "train/a.npz", 5) == [("train/c.npz", 33)]
    found = open_search(version).like_row("dev/e.npz", 12, 3)
    assert set(places(found)[:2]) == {("train/a.npz", 5), ("train/c.npz", 33)}
    assert found.distance[2] > 2 * found.distance[1]
    assert set(open_search(version).like_row("train/a.npz", 5, 2).split) == {"train", "dev"}


@pytest.mark.slow
@pytest.mark.parametrize("storage", ["normalized", "raw"])
def test_float_pictures_and_python_recipes_are_searched_without_the_function(project, storage):
    record_films(project, convert=lambda frames: frames.astype(np.float32) / 255)
    assert squares(playmill.open_dataset(project.build(storage=storage)), "train/a.npz", 5) == [("train/c.npz", 33)]
    (project.folder / "own.py").write_text("def half(frame):\n    return frame[::2, ::2]\n", encoding="utf-8")
    version = project.build(storage=storage, recipe="own.py:half")
    assert places(open_search(version).like_row("train/a.npz", 5, 2))[0] in MARKED.items()


def test_a_masked_part_and_a_cut_step_are_not_seen(project):
    record_films(project)
    plain = playmill.open_dataset(project.build(storage="raw"))
    assert squares(plain, "train/a.npz", 5) == [("train/c.npz", 33)]

    twin = film(0)[::-1]  # Its step 34 differs from the marked step 5 only by the square.
    project.record_arrays("train/twin.npz", observations=twin, actions=np.arange(STEPS) % 3)
    masked = playmill.open_dataset(project.build(storage="raw", recipe={"mask": [[16, 32, 24, 48]]}))
    found = masked.similar(id_at(masked, "train/a.npz", 5), 1)
    assert (places(found), found.distance.item()) == ([("train/twin.npz", 34)], pytest.approx(0, abs=1e-4))

    write_edits(project, table(recording="train/c.npz", rows=[30, 36]))
    cut = playmill.open_dataset(project.build(storage="raw"))
    assert cut.similar(id_at(cut, "train/a.npz", 5), 1).distance.item() > 2
    with pytest.raises(playmill.PlaymillError):
        open_search(cut.path).like_row("train/c.npz", 33)


def test_a_new_version_describes_only_its_new_recording_and_a_damaged_cache_is_made_again(project, described, cache):
    def search():
        described.clear()
        data = playmill.open_dataset(project.build(storage="raw", recipe={"mean": "train", "std": "train"}))
        return squares(data, "train/a.npz", 5), sum(described)

    record_films(project, FILES[:3])
    assert search() == ([("train/c.npz", 33)], 3 * STEPS)
    (old := cache / "old").touch()
    os.utime(old, (0, 0))
    record_films(project, FILES[3:4])
    assert search() == ([("train/c.npz", 33)], STEPS)
    assert not old.exists()
    flip_a_byte(min(cache.iterdir()))
    assert search() == ([("train/c.npz", 33)], STEPS)
    assert search() == ([("train/c.npz", 33)], 0)


def test_a_pushed_video_is_searched_with_one_decoding_of_each_clip(project, cli, monkeypatch):
    record_films(project)
    project.build(storage="video")
    url = (project.folder / "bucket").as_uri()
    assert cli("push", url).exit_code == 0
    calls, decode = [], h264.decode
    monkeypatch.setattr(h264, "decode", lambda *arguments: calls.append(decode(*arguments)))
    data = playmill.open_dataset(url)
    assert squares(data, "train/a.npz", 5) == [("train/c.npz", 33)]
    assert len(calls) == 4 * 2

    of_dev = id_at(playmill.open_dataset(project.store, "dev"), "dev/e.npz", 12)
    with pytest.raises(playmill.PlaymillError):
        data.similar(of_dev)
    playmill.open_dataset(url, "dev")
    assert set(places(data.similar(of_dev, 2))) == {("train/a.npz", 5), ("train/c.npz", 33)}


def test_a_version_of_format_1_is_searched_with_no_room_for_a_cache(repository, tmp_path):
    (tmp_path / "cache").write_text("A file is in the cache's place.", encoding="utf-8")
    store = shutil.copytree(repository / "tests/stores/format-1/store", tmp_path / "store")
    data = playmill.open_dataset(store)
    own = data.labels.iloc[0]
    found = open_search(data.path).like_row(own.recording, own["index"])
    every = {each.path for each in data._manifest.sources}
    assert sorted(found.recording) == sorted(every - {own.recording})


def test_a_copy_of_the_episode_is_no_other_episode(project):
    states, actions = np.arange(20.0)[:, None] * [1, -1], np.arange(20) % 2
    project.record_arrays("train/a.npz", observations=states, actions=actions)
    project.record_arrays("train/copy.npz", observations=states, actions=actions, compress=False)
    project.record_arrays("train/other.npz", observations=states + 0.25, actions=actions)
    data = playmill.open_dataset(project.build())
    assert len(data) == 60
    assert places(data.similar(id_at(data, "train/a.npz", 7))) == [("train/other.npz", 7)]


def test_each_visit_gives_one_result_however_long_it_lasts():
    distances = np.ones(2000)
    distances[100:400] = 0.1 + np.random.default_rng(0).random(300) / 100  # A long pause, with noise.
    distances[[250, 800, 800 + APART, 900, 999, 1000, 1500, 1600]] = 0.05, 0.2, 0.25, 0.3, 0.4, 0.5, np.nan, 0
    episodes, is_allowed = np.arange(2000) // 1000, np.arange(2000) != 1600
    assert nearest_moments(distances, episodes, is_allowed, 5).tolist() == [250, 800, 900, 999, 1000]


def test_an_entry_that_is_set_once_in_many_steps_still_counts():
    values = np.zeros((100_000, 2), np.float32)
    values[:, 0], values[1, 1] = np.random.default_rng(0).normal(size=100_000), 1
    weights = evening_weights([Vectors(values, np.arange(100_000))], each_alone=True)
    assert weights == pytest.approx([1 / 4, 100_000 / 4], rel=0.05)


def test_unknown_vectors_become_nan():
    column = pa.chunked_array([[[1, 2], None], [[3, 4]]], pa.list_(pa.float32(), 2))
    np.testing.assert_array_equal(moments._as_floats(column), [[1, 2], [np.nan, np.nan], [3, 4]])


def test_a_column_of_the_users_is_searched_as_it_is_and_unknown_values_are_never_found(project):
    values = "numpy.where(batch['obs'][:, :1] == 3, numpy.nan, batch['obs'] * [1, 10])"
    (project.folder / "own.py").write_text(f"import numpy\ndef place(batch): return {values}\n", encoding="utf-8")
    for file, states in {"a": [[1, 1], [3, 7]], "b": [[3, 1], [1, 2], [7, 1]], "c": [[4, 1.4], [9, 9]]}.items():
        states = np.array(states, np.float32)
        project.record_arrays(f"train/{file}.npz", observations=states, actions=np.arange(len(states)))
    data = playmill.open_dataset(project.build(columns={"place": "own.py:place"}), only=["label"])
    found = data.similar(id_at(data, "train/a.npz", 0), by="place")
    assert places(found) == [("train/c.npz", 0), ("train/b.npz", 2)]
    assert found.distance.tolist() == pytest.approx([5, 6])
    assert "place" not in found
    assert open_search(data.path).columns() == ["obs", "place"]
    with pytest.raises(playmill.PlaymillError):
        data.similar(id_at(data, "train/a.npz", 1), by="place")
