"""Windows against plain NumPy indexing of the recorded arrays."""

import pickle
import shutil
from itertools import product
from typing import NamedTuple

import numpy as np
import pytest

import playmill
from loading.made import assert_same_batch, joined, numbered_steps
from playmill.loading import shard_reader
from support.project import Project
from support.reference import assert_same_bits
from support.tools import require_package

BLACK = 24
# Steps, and where the picture goes black: in the middle, at the start, or up to the end.
EPISODES = [(1, None), (2, None), (7, None), (60, 15), (60, 0), (60, 36), (9, None), (5, None), (1, None)]
SETTINGS = {"arrays": {"observations": ["screen", "state"]}, "drop": "black", "dtype": "float32"}
SHARD_MB = {"normalized": 0.03, "raw": 0.002}
"""Each storage then has several shards in a split."""
SPLITS = ("train", "dev", "test")
NAMES = ("frames", "obs", "action", "reward", "terminated", "truncated")


class Episode(NamedTuple):
    steps: dict
    """By tensor, a row for each step. Inputs may have one more."""
    is_kept: np.ndarray


def record(project, with_last):
    episodes = {}
    for number, (length, black) in enumerate(EPISODES):
        random, seen = np.random.default_rng(number), length + with_last
        screen, state = random.integers(0, 256, (seen, 8, 8, 3), np.uint8), random.random((seen, 2), np.float32)
        actions, rewards = random.random((length, 2), np.float32) + 1, random.random(length, np.float32) + 1
        is_kept, ends = np.ones(seen, bool), (np.arange(length) == length - 1) & (number % 2 == 0)
        if black is not None:
            screen[black : black + BLACK], is_kept[black : black + BLACK] = 0, False
        path = f"{SPLITS[number % 3]}/{number}.npz"
        project.record_arrays(path, screen=screen, state=state, actions=actions, rewards=rewards, terminals=ends)
        stops = ~np.append(is_kept[1:length], False)
        frames = np.float32(screen.transpose(0, 3, 1, 2) / 255)
        episodes[path] = Episode(
            dict(zip(NAMES, (frames, state, actions, rewards, ends, stops & ~ends), strict=True)), is_kept
        )
    return episodes


def expected(episode, index, name, offsets, pad):
    values = episode.steps[name]
    first = last = index
    while first > 0 and episode.is_kept[first - 1]:
        first -= 1
    while last + 1 < len(values) and episode.is_kept[last + 1]:
        last += 1
    wanted = index + np.array(offsets)
    window, is_pad = values[np.clip(wanted, first, last)], (wanted < first) | (wanted > last)
    if pad == "zeros":
        window[is_pad] = 0
    return {name: window, f"{name}_is_pad": is_pad}


@pytest.fixture(scope="module", params=[False, True], ids=["no last observation", "last observations"])
def played(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("played"))
    episodes = record(project, request.param)
    return episodes, {
        (storage, stack): project.build(storage=storage, stack=stack, shard_mb=SHARD_MB[storage], **SETTINGS)
        for storage, stack in product(["normalized", "raw"], [1, 3])
    }


@pytest.mark.parametrize("seed", range(12))
def test_any_windows_equal_numpy_indexing_of_the_samples_own_episode(played, seed, monkeypatch):
    episodes, versions = played
    random, pad = np.random.default_rng(seed), ("repeat", "zeros")[seed % 2]
    if seed % 3 == 0:
        monkeypatch.setattr(shard_reader, "most_maps", lambda: 0)
    reach = (2, 6, 70)[seed // 4]
    windows = {
        name: random.integers(-reach, reach + 1, random.integers(1, 6)) for name in NAMES if random.random() < 0.8
    }
    for version, split in product(versions.values(), SPLITS):
        data = playmill.open_dataset(version, split, windows=windows, pad=pad)
        rows = list(zip(data.labels.recording, data.labels["index"], strict=True))
        kept = [
            (path, at)
            for path, each in episodes.items()
            for at in np.flatnonzero(each.is_kept[: len(each.steps["action"])])
        ]
        assert sorted(rows) == sorted(each for each in kept if each[0].startswith(split))
        wanted = playmill.open_dataset(version, split)[:]
        for name, offsets in windows.items():
            samples = [expected(episodes[path], index, name, offsets, pad) for path, index in rows]
            wanted |= {key: np.stack([each[key] for each in samples]) for key in samples[0]}
        assert_same_batch(data[:], wanted)


@pytest.mark.slow
@pytest.mark.parametrize("storage", ["normalized", "raw"])
def test_zeros_give_what_stack_gives_through_the_recipe(project, storage):
    record(project, with_last=False)
    settings = SETTINGS | {
        "storage": storage,
        "shard_mb": SHARD_MB[storage],
        "recipe": {"mean": "train", "std": "train"},
    }
    stacked = playmill.open_dataset(project.build(stack=3, **settings))[:]
    windows = dict.fromkeys(["frames", "obs"], (-2, -1, 0))
    found = playmill.open_dataset(project.build(**settings), windows=windows, pad="zeros")[:]
    assert found["frames"][found["frames_is_pad"]].max() < -1
    assert_same_batch({name: found[name] for name in stacked}, stacked)


@pytest.fixture
def chunks(played):
    return playmill.open_dataset(played[1]["raw", 1], windows={"frames": [-2, 0, 1], "action": range(4)})


def test_batches_indexing_subsets_and_pickles_agree(chunks):
    whole, place_of = chunks[:], {each: place for place, each in enumerate(chunks.labels.sample_id)}
    odd = pickle.loads(pickle.dumps(chunks.subset(chunks.labels["index"] % 2 == 1)))
    for batch in (joined(chunks.batches(7)), joined(odd.batches(5, workers=3)), odd[[2, 0]]):
        places = [place_of[each] for each in batch["sample_id"]]
        assert_same_batch(batch, {name: values[places] for name, values in whole.items()})
    assert_same_batch(chunks[3], {name: values[3] for name, values in whole.items()})
    assert chunks[[]]["action"].shape == (0, 4, 2)


def test_both_pytorch_datasets_have_them(chunks):
    require_package("torch")
    from torch.utils.data import DataLoader

    from playmill.torch import IterableDataset, MapDataset

    assert_same_batch(joined(DataLoader(MapDataset(chunks), batch_size=16)), chunks[:])
    options = {"augment": playmill.Augment(shift=2), "weights": chunks.labels["index"]}
    found = joined(DataLoader(IterableDataset(chunks, **options), batch_size=16))
    assert_same_batch(found, joined(chunks.batches(16, **options)))


def test_a_format_1_version_has_them_and_its_episodes(project, repository):
    shutil.copytree(repository / "tests/stores/format-1-episodes/store", project.store)
    data = playmill.open_dataset(project.store, windows={"obs": [-1, 0, 1], "label": [1], "terminated": [0]})
    batch = data[:]
    number, step = batch["obs"][:, 1].T
    wanted = step[:, None] + [-1, 0, 1]
    assert_same_bits(batch["obs"], np.float32(np.stack([number[:, None].repeat(3, 1), wanted.clip(0, 2)], axis=2)))
    assert_same_bits(batch["obs_is_pad"], (wanted < 0) | (wanted > 2))
    assert (batch["label"][:, 0] == np.minimum(step + 1, 2)).all()
    assert (batch["terminated"][:, 0] == (step == 2)).all()
    assert data.episodes[["steps", "terminated"]].values.tolist() == [[3, True]] * (len(data) // 3)


def test_a_map_that_the_settings_hide_is_hidden_in_all_of_a_samples_window(project):
    frames = np.random.default_rng(0).integers(1, 256, (40, 6, 8, 3), np.uint8)
    project.record_arrays("a.npz", observations=frames, actions=np.arange(40))
    settings, windows = {"hide_map_prob": 0.5, "hide_map_box": [3, 6, 0, 3]}, {"frames": [-2, -1, 0]}
    data = playmill.open_dataset(project.build(storage="raw", **settings), windows=windows)
    is_shown = data[:]["frames"][..., 3:, :3].any(axis=(2, 3, 4))
    assert 0 < data.labels.map_hidden.sum() < 40
    assert (is_shown != data.labels.map_hidden.to_numpy()[:, None]).all()
    with pytest.raises(playmill.PlaymillError, match="would show it in the others"):
        playmill.open_dataset(project.build(**settings), windows=windows)


def next_states(version):
    """Of the first number in each step's state, with None for padding."""
    batch = playmill.open_dataset(version, windows={"obs": [0, 1]})[:]
    pairs = zip(batch["obs"][..., 0].tolist(), batch["obs_is_pad"][:, 1], strict=True)
    return {state: None if is_pad else after for (state, after), is_pad in pairs}


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([1, 100, 3, 200, 5, 300], [1, 100, 3, 200, 5, 300]),
        ([1, np.nan, 3, 200, 5, np.inf], [1, None, 3, 200, 5, None]),
        ([1, 2, 3, 4, 5, 6], [1, None, 3, None, 5, None]),  # The environment reset itself.
    ],
)
@pytest.mark.parametrize("stack", [1, 2])
def test_next_observations_give_each_episodes_last_and_renumber_no_row(project, results, expected, stack):
    arrays = {"observations": np.float32(range(6))[:, None], "next_observations": np.float64(results)[:, None]}
    project.record_arrays("train/a.npz", **arrays, actions=np.arange(6), timeouts=np.arange(6) % 2)
    version = project.build(stack=stack)
    assert next_states(version) == dict(enumerate(expected))
    assert sorted(playmill.open_dataset(version).labels["index"]) == list(range(6))


def test_next_observations_of_several_streams_and_environments(project):
    state = np.float32([[0, 10], [1, 11], [2, 12], [3, 13]])[..., None]
    ends = np.array([[0, 0], [0, 1], [1, 0], [0, 0]], bool)
    after = state + np.where(ends, 100, 1)[..., None]
    arrays = {}
    for name, values in {"obs": state, "next_obs": after}.items():
        arrays |= {f"{name}/state": values, f"{name}/image": np.uint8(values[..., None, None] + np.zeros((5, 6, 3)))}
    project.record_arrays("train/a.npz", **arrays, actions=np.ones((4, 2), int), dones=ends)
    version = project.build(storage="raw", dtype="uint8", arrays={"axes": "steps,envs"})
    assert next_states(version) == dict(zip(state.ravel().tolist(), after.ravel().tolist(), strict=True))
    batch = playmill.open_dataset(version, windows={"obs": [1], "frames": [1]})[:]
    assert (batch["frames"].reshape(8, -1) == batch["obs"][:, 0]).all()


def test_live_use_takes_flat_frames_as_they_were_recorded(project):
    flat = np.random.default_rng(0).integers(0, 256, (1, 12 * 16 * 3), np.uint8)
    project.record_arrays("a.npz", screen=flat, actions=np.arange(1))
    version = project.build(arrays={"image_shape": [12, 16, 3]})
    found = playmill.Preprocessor.from_dataset(version).push({"screen": flat[0]})
    assert_same_bits(found, playmill.open_dataset(version)[0]["frames"])


def test_recordings_with_no_timeline_are_refused(drives):
    with pytest.raises(playmill.PlaymillError, match=r"Windows need a timeline.*leave out windows="):
        playmill.open_dataset(drives[0]["raw"].path, windows={"label": [0, 1]})


@pytest.fixture(scope="module")
def screen_and_state(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("small"))
    project.record_arrays("a.npz", screen=np.ones((2, 8, 8, 3), np.uint8), state=np.ones((2, 2)), actions=np.arange(2))
    return project.build(arrays=SETTINGS["arrays"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"windows": {"frame": [0]}}, "Did you mean frames"),
        ({"windows": {"state": [0]}}, "It is in obs"),
        *(({"windows": {"obs": each}}, "list of whole steps") for each in ([], 4, [-0.1, 0], "12", {0, -1}, [1 << 70])),
        ({"windows": [-1, 0]}, "offsets by tensor"),
        ({"pad": "edge"}, '"repeat" or "zeros"'),
    ],
)
def test_a_wrong_window_says_how_to_mend_it(screen_and_state, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        playmill.open_dataset(screen_and_state, **arguments)


@pytest.mark.parametrize("pad", ["repeat", "zeros"])
@pytest.mark.parametrize("stack", [1, 3])
def test_live_use_takes_the_same_windows_and_gives_the_same_bits(project, pad, stack):
    random = np.random.default_rng(0)
    seen = {"screen": random.integers(0, 256, (2, 9, 12, 16, 3), np.uint8), "state": random.random((2, 9, 2))}
    for number in range(2):
        arrays = {name: values[number] for name, values in seen.items()}
        project.record_arrays(f"train/{number}.npz", **arrays, spare=np.zeros(9), actions=random.random((9, 2)))
    recipe = {"resize": [5, 7], "mean": "train", "std": "train"}
    version = project.build(stack=stack, recipe=recipe, arrays=SETTINGS["arrays"])
    options = {"windows": {"frames": [-6, 0, -2], "action": range(8)}, "pad": pad}
    data, live = playmill.open_dataset(version, **options), playmill.Preprocessor.from_dataset(version, **options)
    for place, row in data.labels.sort_values(["recording", "index"]).iterrows():
        if row["index"] == 0:
            live.reset()
        step = {name: values[int(row.recording[6]), row["index"]] for name, values in seen.items()}
        found = live.push(step | {"spare": 0})
        assert_same_batch(found, {name: data[place][name] for name in ("frames", "frames_is_pad", "obs")})


def test_live_use_knows_a_lone_member_by_its_name_and_gives_its_mask_apart(project):
    project.record_arrays("a.npz", **numbered_steps([0, 1, 0]))
    version = project.build()
    live = playmill.Preprocessor.from_dataset(version, windows={"obs": [-2, -1, 0]})
    live.push({"observations": [1, 2]})
    assert live.push({"obs": [3, 4]}).tolist() == [[1, 2], [1, 2], [3, 4]]
    assert live.masks["obs_is_pad"].tolist() == [True, False, False]
    with pytest.raises(ValueError, match="has not seen that step"):
        playmill.Preprocessor.from_dataset(version, windows={"obs": [0, 1]})


def test_live_use_takes_a_nested_observation_as_the_recorder_had_it(project):
    seen = {"image": np.arange(72, dtype=np.uint8).reshape(2, 3, 4, 3), "speed": np.float32([[1], [2]])}
    project.record_arrays("a.npz", **{f"obs/{name}": values for name, values in seen.items()}, actions=np.arange(2))
    data = playmill.open_dataset(project.build())
    step, sample = {name: values[1] for name, values in seen.items()}, data[data.labels["index"].argmax()]
    for pushed in (step, {"obs": step}, {f"obs/{name}": values for name, values in step.items()}):
        found = playmill.Preprocessor.from_dataset(data.path).push(pushed)
        assert_same_batch(found, {name: sample[name] for name in ("frames", "obs")})
