"""The same random episodes, laid out in every way and saved in every container, give the same dataset."""

import gzip
import json
import pickle
import shutil

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from formats.writers import json_lines, picture, write, write_video


def play(seed, *, equal):
    """Each episode has one more observation than actions. The last always ends in the game."""
    random, episodes = np.random.default_rng(seed), []
    lengths = random.integers(3, 9, 1).repeat(3) if equal else random.permutation(np.arange(3, 9))[:3]
    for length in lengths:
        action = random.integers(1, 4, length) if seed % 2 else random.normal(size=(length, 2)).astype(np.float32)
        episodes.append(
            {
                "screen": random.integers(0, 256, (length + 1, 6, 8, 3), np.uint8),
                "state": random.normal(size=(length + 1, 5)).astype(np.float32),
                "action": action,
                "reward": random.normal(size=length).astype(np.float32),
            }
        )
    return episodes


def steps(episodes):
    return [{name: each[: len(episode["action"])] for name, each in episode.items()} for episode in episodes]


def flat(episodes):
    return {name: np.concatenate([each[name] for each in episodes]) for name in episodes[0]}


def lengths(episodes):
    return np.array([len(each["action"]) for each in episodes])


def lasts(episodes):
    return np.isin(np.arange(lengths(episodes).sum()), lengths(episodes).cumsum() - 1)


def padded(episodes, *, first, value=0):
    """With a dummy action and reward on each episode's first row, or on its last."""

    def pad(column):
        dummy = np.full_like(column[:1], value if column.dtype.kind == "f" or not value else -1)
        return np.concatenate([dummy, column] if first else [column, dummy])

    return [each | {name: pad(each[name]) for name in ("action", "reward")} for each in episodes]


def dreamer_v3(episodes):
    rows = [
        each | {"reward": late["reward"]}
        for each, late in zip(padded(episodes, first=False), padded(episodes, first=True), strict=True)
    ]
    return flat(rows) | {"is_first": np.roll(lasts(rows), 1), "is_last": lasts(rows), "is_terminal": lasts(rows)}


def with_ends(rows, **more):
    return flat(rows) | {"done": lasts(rows)} | more


FLAT = {
    "done": lambda e: with_ends(steps(e)),
    "float timeouts": lambda e: flat(steps(e)) | {"timeouts": lasts(e) * 1.0},
    "starts": lambda e: flat(steps(e)) | {"episode_starts": np.roll(lasts(e), 1).astype(int)},
    "reset": lambda e: flat(steps(e)) | {"reset": np.roll(lasts(e), 1)},
    "ids": lambda e: flat(steps(e)) | {"episode": np.repeat([7, 3, 5], lengths(e))},
    "a counter": lambda e: flat(steps(e)) | {"step": np.concatenate(list(map(np.arange, lengths(e))))},
    "gaps in time": lambda e: flat(steps(e)) | {"time": np.cumsum(0.05 + 9 * np.roll(lasts(e), 1))},
    "breaks": lambda e: flat(steps(e)) | {"next_state": np.concatenate([each["state"][1:] for each in e])},
    "other names": lambda e: dict(
        zip(["Frames", "STATES", "expert_actions", "Rewards", "Dones"], with_ends(steps(e)).values(), strict=True)
    ),
    "a dummy first": lambda e: with_ends(rows := padded(e, first=True), discount=np.ones(lengths(rows).sum())),
    "NaN first": lambda e: with_ends(padded(e, first=True, value=np.nan)),
    "NaN last": lambda e: with_ends(padded(e, first=False, value=np.nan)),
    "DreamerV3": dreamer_v3,
}
UNEVEN = {
    "totals": lambda e: flat(steps(e)) | {"episode_ends": lengths(e).cumsum()},
    "one more observation": lambda e: flat(e) | {"truncations": lasts(e)},
    "channels first": lambda e: with_ends(steps(e), screen=flat(steps(e))["screen"].transpose(0, 3, 1, 2)),
    "float pixels": lambda e: with_ends(steps(e), screen=flat(steps(e))["screen"].astype(np.float32)),
    "encoded": lambda e: with_ends(
        steps(e),
        screen=np.array(list(map(picture, flat(steps(e))["screen"]))).view(np.uint8).reshape(lengths(e).sum(), -1),
    ),
    "groups": lambda e: {
        f"data/demo_{n + 9}/{name}": column for n, each in enumerate(steps(e)) for name, column in each.items()
    },
    "groups with one more": lambda e: {
        f"episode_{n}/{name}": column for n, each in enumerate(e) for name, column in each.items()
    },
    "padded episodes": lambda e: (
        {name: np.stack([np.resize(each[name], (9, *each[name].shape[1:])) for each in e]) for name in e[0]}
        | {"mask": np.arange(9) < lengths(e)[:, None]}
    ),
}
EQUAL = {
    "episodes, steps": lambda e: (
        {name: np.stack([each[name] for each in steps(e)]) for name in e[0]} | {"done": lasts(e).reshape(3, -1)}
    ),
    "episodes, steps and one more": lambda e: {name: np.stack([each[name] for each in e]) for name in e[0]},
    "steps, envs": lambda e: (
        {name: np.stack([each[name] for each in steps(e)], 1) for name in e[0]} | {"dones": lasts(e).reshape(3, -1).T}
    ),
}


def rows_of(arrays):
    return [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]


def objects(items):
    array = np.empty(len(items), object)
    array[:] = items
    return array


def transitions(episode):
    seen = rows_of({name: episode[name] for name in ("screen", "state")})
    done = np.arange(len(episode["action"])) == len(episode["action"]) - 1
    return list(zip(seen, episode["action"], episode["reward"].tolist(), seen[1:], done.tolist(), strict=False))


NESTED = {
    "a dict of lists": lambda e: {name: list(column) for name, column in with_ends(steps(e)).items()},
    "a list of dicts": lambda e: rows_of(with_ends(steps(e))),
    "an entry an episode": lambda e: {name: [each[name] for each in steps(e)] for name in e[0]},
    "a list of episodes": lambda e: e,
    "a dict of episodes": lambda e: dict(enumerate(e)),
    "episodes of dicts": lambda e: list(map(rows_of, steps(e))),
    "tuples": lambda e: [row for each in e for row in transitions(each)],
    "episodes of tuples": lambda e: {"demos": [[(*row[:3], False) for row in transitions(each)] for each in e]},
}


def save_hdf5(folder, arrays):
    with h5py.File(folder / "a.h5", "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip")


def save_zarr(folder, arrays, version=3):
    group = zarr.open_group(folder / "a.zarr", mode="w", zarr_format=version)
    for name, array in arrays.items():
        group.create_array(name, data=array, chunks=(4, *array.shape[1:]))


def save_zarr_zip(folder, arrays):
    save_zarr(folder.parent, arrays, version=2)
    shutil.make_archive(folder / "a", "zip", folder.parent, "a.zarr")


def save_npy_files(folder, arrays):
    for name, array in arrays.items():
        np.save(folder / f"run1_{name}.npy", array)


def naming_pictures(folder, arrays):
    (name, frames), *others = arrays.items()
    for number, frame in enumerate(frames):
        write(folder / f"shots/{number}.png", picture(frame))
    return {name: np.array([f"D:\\old\\shots\\{number}.png" for number in range(len(frames))]), **dict(others)}


def as_frame(arrays):
    """With a column for each entry of a vector."""
    parts = [
        pd.DataFrame(each).add_prefix(f"{name}_") if each.ndim > 1 else pd.DataFrame({name: each})
        for name, each in arrays.items()
    ]
    return pd.concat(parts, axis=1)


def plain(arrays):
    return rows_of({name: column.tolist() for name, column in arrays.items()})


def save_video(folder, arrays):
    (_, frames), *others = arrays.items()
    write_video(folder / "videos/a.mkv", frames, "ffv1", {})
    write(folder / "logs/a.jsonl", json_lines(plain(dict(others))))


ARRAYS = {
    "npz": lambda folder, arrays: np.savez_compressed(folder / "a.npz", **arrays),
    "pickle": lambda folder, arrays: write(folder / "a.pkl", pickle.dumps(arrays)),
    "hdf5": save_hdf5,
    "zarr": save_zarr,
    "zarr 2 in a zip": save_zarr_zip,
}
TABLES = {
    "npy files": save_npy_files,
    "npz and pictures": lambda folder, arrays: np.savez(folder / "a.npz", **naming_pictures(folder, arrays)),
    "csv": lambda folder, arrays: as_frame(naming_pictures(folder, arrays)).to_csv(folder / "a.csv"),
    "tsv": lambda folder, arrays: as_frame(naming_pictures(folder, arrays)).to_csv(
        folder / "a.tsv", sep="\t", decimal=",", index=False
    ),
    "json lines": lambda folder, arrays: write(folder / "a.jsonl", json_lines(plain(naming_pictures(folder, arrays)))),
    "json": lambda folder, arrays: write(folder / "a.json", json.dumps(plain(arrays), indent=1)),
    "parquet": lambda folder, arrays: pq.write_table(pa.Table.from_pylist(plain(arrays)), folder / "a.parquet"),
    "video": save_video,
}
PICKLES = {
    "npy": lambda folder, data: np.save(folder / "a.npy", objects(data) if isinstance(data, list) else data),
    "gzip": lambda folder, data: write(folder / "a.pkl.gz", gzip.compress(pickle.dumps(data, 5))),
    **{f"protocol {n}": lambda folder, data, n=n: write(folder / "a.pickle", pickle.dumps(data, n)) for n in (0, 2, 4)},
}
PAIRS = [
    *((layout, container) for layout in FLAT for container in ARRAYS | TABLES),
    *((layout, container) for layout in UNEVEN | EQUAL for container in ARRAYS),
    *((layout, container) for layout in NESTED for container in PICKLES),
]


def marks(layout, container):
    """Diagonals of the matrix, so that the quick tests have each layout and each container."""
    row, column = [*FLAT, *UNEVEN, *EQUAL, *NESTED].index(layout), [*ARRAYS, *TABLES, *PICKLES].index(container)
    return () if (row + column) % 5 == 0 else pytest.mark.slow


@pytest.mark.parametrize(("layout", "container"), [pytest.param(*pair, marks=marks(*pair)) for pair in PAIRS])
def test_every_layout_in_every_container_gives_the_episodes_back(project, columns, layout, container):
    episodes = play(PAIRS.index((layout, container)), equal=layout in EQUAL)
    (ARRAYS | TABLES | PICKLES)[container](project.captures, (FLAT | UNEVEN | EQUAL | NESTED)[layout](episodes))
    (verdict,) = project.verdicts().values()
    assert (verdict.reason, verdict.warnings) == (None, ())
    found, expected = columns(dtype="float64"), flat(steps(episodes))
    np.testing.assert_array_equal(found["frames"][:, 0], expected["screen"].transpose(0, 3, 1, 2) / 255, strict=True)
    np.testing.assert_array_equal(found["obs"][:, 0], expected["state"], strict=True)
    np.testing.assert_array_equal(found["label" if "label" in found else "action"], expected["action"], strict=True)
    np.testing.assert_array_equal(found["reward"].ravel(), expected["reward"], strict=True)
    assert found["episode"].tolist() == np.repeat([0, 1, 2], lengths(episodes)).tolist()
    assert (found["terminated"] | found["truncated"]).tolist() == lasts(episodes).tolist()


def vectors_with_an_image(dtype):
    episodes = flat(steps(play(1, equal=False)))
    return {
        "obs": episodes["state"],
        "image": episodes["screen"],
        "actions": np.eye(4, dtype=dtype)[episodes["action"]],
    }


@pytest.mark.parametrize("container", [*ARRAYS, "npy files", "parquet"])
def test_the_container_does_not_decide_which_arrays_are_read_or_what_an_action_is(project, columns, container):
    arrays = vectors_with_an_image(np.float32)
    (ARRAYS | TABLES)[container](project.captures, arrays)
    found = columns(dtype="float64")
    assert found.keys() & {"frames", "obs", "label", "action", "branches"} == {"frames", "obs", "label"}
    np.testing.assert_array_equal(found["frames"][:, 0], arrays["image"].transpose(0, 3, 1, 2) / 255, strict=True)
    np.testing.assert_array_equal(found["obs"][:, 0], arrays["obs"], strict=True)
    assert found["label"].tolist() == arrays["actions"].argmax(axis=1).tolist()


@pytest.mark.parametrize(
    ("dtype", "kind", "target"), [(np.float32, "continuous", "action"), (np.int64, "buttons", "branches")]
)
def test_the_settings_can_leave_the_image_out_and_keep_one_hot_rows(project, columns, dtype, kind, target):
    project.record_arrays("a.npz", **(arrays := vectors_with_an_image(dtype)))
    found = columns(arrays={"observations": "obs", "action_kind": kind})
    assert found.keys() & {"frames", "obs", "label", "action", "branches"} == {"obs", target}
    np.testing.assert_array_equal(found[target], arrays["actions"], strict=True)
