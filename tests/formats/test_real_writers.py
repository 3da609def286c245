"""Files that Minari, Crafter, h5py, zarr and Hugging Face's datasets write read back equal."""

import collections
import gzip
import json
import pickle
import sys
import warnings

import gymnasium
import h5py
import numpy as np
import pytest
import zarr

from formats.writers import picture, write

RANDOM = np.random.default_rng(0)
FRAMES = RANDOM.integers(0, 256, (9, 32, 40, 3), np.uint8)
STATES, ACTIONS = RANDOM.normal(size=(2, 9, 4)).astype(np.float32)


def pixels(frames):
    return np.rint(frames[:, 0].transpose(0, 2, 3, 1) * 255.0).astype(np.uint8)


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
@pytest.mark.parametrize("jpeg", [False, True])
def test_minari(project, columns, monkeypatch, data_format, jpeg):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(project.captures))
    box = gymnasium.spaces.Box
    frames = np.broadcast_to(FRAMES[:, :1, :1], FRAMES.shape).copy() if jpeg else FRAMES
    spaces = {
        "observation_space": gymnasium.spaces.Dict(view=box(0, 255, (32, 40, 3), np.uint8), speed=box(-9, 9, (4,)))
    }
    episodes = [
        EpisodeBuffer(
            observations={"view": frames[start:stop], "speed": STATES[start:stop]},
            actions=ACTIONS[start : stop - 1],
            rewards=list(range(start, stop - 1)),
            terminations=[step == 2 for step in range(start, stop - 1)],
            truncations=[step == 7 for step in range(start, stop - 1)],
            infos={},
        )
        for start, stop in [(0, 4), (4, 9)]
    ]
    with warnings.catch_warnings(action="ignore"):  # It asks for an author and a link.
        minari.create_dataset_from_buffers(
            "maze/expert-v0",
            episodes,
            **spaces,
            action_space=box(-9, 9, (4,)),
            data_format=data_format,
            jpeg_encoding=jpeg,
        )
    found, acted = columns(), [0, 1, 2, 4, 5, 6, 7]
    np.testing.assert_allclose(pixels(found["frames"]).astype(int), frames[acted], atol=3 * jpeg)
    assert (found["obs"][:, 0].tolist(), found["action"].tolist()) == (STATES[acted].tolist(), ACTIONS[acted].tolist())
    assert found["reward"].ravel().tolist() == found["index"].tolist() == acted
    assert (found["index"][found["terminated"]].tolist(), found["index"][found["truncated"]].tolist()) == ([2], [7])


def test_crafter(project, columns):
    import crafter

    game = crafter.Recorder(
        crafter.Env(area=(16, 16), length=12, seed=0), project.captures, save_stats=False, save_video=False
    )
    seen, actions, rewards, done = [game.reset()], [], [], False
    while not done:
        actions.append((len(actions) * 5 + 1) % 17)
        frame, reward, done, _ = game.step(actions[-1])
        seen, rewards = [*seen, frame], [*rewards, reward]
    found = columns()
    np.testing.assert_array_equal(pixels(found["frames"]), seen[:-1])
    assert (found["label"].tolist(), found["reward"].ravel().tolist()) == (actions, pytest.approx(rewards))
    assert (set(found["episode"]), found["terminated"].any()) == ({0}, False)


@pytest.mark.slow
@pytest.mark.parametrize("seen", [STATES, FRAMES], ids=["vectors", "images"])
def test_imitations_arrow_folder(project, columns, seen):
    import datasets

    episodes = {"obs": [seen[:4], seen[4:]], "acts": [[1, 0, 2], [2, 2, 1, 0]], "infos": [["{}"] * 3, ["{}"] * 4]}
    episodes |= {"terminal": [True, False], "rews": [[0.0, 1, 2], [4.0, 5, 6, 7]]}
    datasets.Dataset.from_dict(episodes).save_to_disk(project.captures / "demos", num_shards=2)
    found, acted = columns(), [0, 1, 2, 4, 5, 6, 7]
    np.testing.assert_array_equal(pixels(found["frames"]) if "frames" in found else found["obs"][:, 0], seen[acted])
    assert (found["label"].tolist(), found["reward"].ravel().tolist()) == ([1, 0, 2, 2, 2, 1, 0], acted)
    assert found["index"][found["terminated"]].tolist() == [2]


def test_aloha_has_a_file_an_episode_with_padded_pictures(project, columns):
    encoded = np.array([picture(frame) for frame in FRAMES])
    with h5py.File(project.captures / "episode_0.hdf5", "w") as file:
        file.attrs["sim"], file.attrs["task"] = True, "fold"
        file["observations/images/top"] = encoded.view(np.uint8).reshape(9, -1)
        file["observations/images/wrist"] = FRAMES[::-1]
        file["observations/qpos"], file["action"], file["compress_len"] = STATES, ACTIONS, np.ones((1, 9))
    found = columns()
    np.testing.assert_array_equal([pixels(found["frames"]), pixels(found["frames.wrist"])], [FRAMES, FRAMES[::-1]])
    assert (found["obs"][:, 0].tolist(), found["action"].tolist(), set(found["task"])) == (
        STATES.tolist(),
        ACTIONS.tolist(),
        {"fold"},
    )


def test_robomimics_done_stays_on_and_ends_no_group_early(project, columns):
    with h5py.File(project.captures / "a.hdf5", "w") as file:
        for name, rows in {"demo_10": slice(5, 9), "demo_2": slice(0, 5)}.items():
            group = file.create_group(f"data/{name}")
            group["obs/eef"], group["next_obs/eef"], group["states"] = STATES[rows], STATES[rows], ACTIONS[rows]
            group["actions"], group["dones"] = ACTIONS[rows], np.isin(np.arange(9), [2, 3, 4])[rows] * 1
        file["mask/train"] = [b"demo_2"]
    found = columns()
    assert (found["obs"][:, 0].tolist(), found["episode"].tolist()) == (STATES.tolist(), [0] * 5 + [1] * 4)
    assert np.flatnonzero(found["terminated"]).tolist() == [4]


@pytest.mark.parametrize("link", ["external link", "soft link", "virtual", "external storage"])
def test_hdf5_leads_to_no_other_file(project, rejection, link):
    with h5py.File(outside := project.folder / "outside.h5", "w") as file:
        file["obs"] = STATES
    with h5py.File(project.captures / "a.h5", "w") as file:
        file["actions"] = ACTIONS
        if link == "virtual":
            layout = h5py.VirtualLayout(STATES.shape, STATES.dtype)
            layout[:] = h5py.VirtualSource(outside, "obs", STATES.shape)
            file.create_virtual_dataset("obs", layout)
        elif link == "external storage":
            file.create_dataset("obs", STATES.shape, STATES.dtype, external=[(str(outside), 0, STATES.nbytes)])
        else:
            file["other"] = h5py.ExternalLink(outside, "/")
            file["obs"] = h5py.SoftLink("/other/obs") if link == "soft link" else h5py.ExternalLink(outside, "obs")
    rejection("linked_data", "obs")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "limit"), [((10**9, 1), "rows"), ((9, 10**5, 10**4), "frame_mb"), ((10**7, 999, 999), "file_gb")]
)
@pytest.mark.parametrize("container", ["hdf5", "zarr"])
def test_the_limits_cover_what_a_small_file_claims(project, rejection, container, shape, limit):
    hdf5 = container == "hdf5"
    group = (
        h5py.File(project.captures / "a.h5", "w") if hdf5 else zarr.open_group(project.captures / "a.zarr", mode="w")
    )
    for name, claimed in {"obs": shape, "actions": shape[:1]}.items():
        chunks = tuple(min(each, 10**5 if len(claimed) == 1 else 999) for each in claimed)
        (group.create_dataset if hdf5 else group.create_array)(
            name, shape=claimed, dtype="u1", chunks=(chunks[0] if len(claimed) == 1 else 9, *chunks[1:])
        )
    del group
    rejection("past_limit", f"limits.{limit}")


def save_zarr(project):
    group = zarr.open_group(project.captures / "a.zarr", mode="w", zarr_format=2)
    group.create_array("img", data=FRAMES, chunks=(3, 32, 40, 3))
    group.create_array("action", data=ACTIONS)
    return project.captures / "a.zarr"


class Canary:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("codec", ["pickle", "base64"])
def test_a_zarr_codec_that_could_run_code_is_refused_by_name(project, codec):
    store = save_zarr(project)
    write(meta := store / "action/.zarray", json.dumps(json.loads(meta.read_text()) | {"compressor": {"id": codec}}))
    write(store / "action/0.0", pickle.dumps(Canary(project.folder / "canary")))
    verdict = project.verdicts()["a.zarr"]
    assert (verdict.status, codec in verdict.reason) == ("rejected", True)
    assert verdict.code == "unsafe_codec" or codec == "pickle"  # zarr itself may refuse that one first.
    assert not (project.folder / "canary").exists()


def test_a_zarr_chunk_that_a_copy_lost_is_not_read_as_black_in_silence(project, warned):
    (save_zarr(project) / "img/1.0.0.0").unlink()
    assert all(each in warned()["missing_chunks"] for each in ("img", "1 of its 3"))


def test_without_its_package_zarr_waits_with_the_install_line(project, monkeypatch):
    save_zarr(project)
    monkeypatch.setitem(sys.modules, "zarr", None)
    verdict = project.verdicts()["a.zarr"]
    assert (verdict.status, "pip install 'playmill[zarr]'" in verdict.reason) == ("waiting", True)


@pytest.mark.slow
def test_a_pickle_of_100_000_short_rows_is_within_the_limits(project):
    rows = [([step % 7, 0.5, 1.0], step % 3, 1.0, False) for step in range(100_000)]
    write(project.captures / "a.pkl.gz", gzip.compress(pickle.dumps(rows), 1))
    assert project.verdicts()["a.pkl.gz"].samples == 100_000


def test_a_pickle_may_be_larger_than_a_frame_may(project):
    write(project.captures / "a.pkl", pickle.dumps({"obs": FRAMES, "acts": ACTIONS}))
    assert project.verdicts(limits={"frame_mb": FRAMES[0].nbytes * 2e-6})["a.pkl"].samples == 9


@pytest.mark.parametrize(
    "content",
    [
        b"".join(pickle.dumps({"obs": state, "action": action}) for state, action in zip(STATES, ACTIONS, strict=True)),
        pickle.dumps((STATES, ACTIONS)),
        pickle.dumps(collections.deque(zip(STATES, ACTIONS, strict=True), 20)),
        pickle.dumps(collections.defaultdict(list, obs=list(STATES), act=ACTIONS.tolist())),
        pickle.dumps(collections.OrderedDict(X=np.asfortranarray(STATES), y=ACTIONS.astype(">f8"))),
    ],
    ids=["a dump a step", "two arrays", "a deque", "a defaultdict", "an OrderedDict"],
)
def test_the_usual_ways_to_pickle_a_recording(project, columns, content):
    write(project.captures / "a.pkl", content)
    found = columns()
    assert (found["obs"][:, 0].tolist(), found["action"].tolist()) == (STATES.tolist(), ACTIONS.tolist())


def test_a_pickle_that_names_a_class_is_refused_by_that_name(project, rejection):
    write(project.captures / "a.pkl", pickle.dumps([Canary(project.folder / "canary")]))
    rejection("unsafe_pickle", "io.open")
    assert not (project.folder / "canary").exists()


def test_channel_order_turns_recorded_arrays_to_rgb(project, columns):
    project.record_arrays("a.npz", obs=FRAMES[..., ::-1], actions=ACTIONS)
    np.testing.assert_array_equal(pixels(columns(channel_order="bgr")["frames"]), FRAMES)
