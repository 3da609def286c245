"""Whatever `add` accepts is built, with no recording rejected, and is served with the values that were given."""

import contextlib
import itertools
import random

import numpy as np
import pytest

import playmill

ALL_TRAIN = {"dev": 0, "test": 0}
DTYPES = ["bool", "uint8", "int8", "int16", "uint16", "int32", "int64", "uint64", ">i2"]
DTYPES += ["float16", "float32", "float64", ">f4", "longdouble"]
PEAKS = [0, 1, 31, 200, 512, 4097, 70_000, 2**40, 2**64, 3e38, 1e39]
VECTORS = [(), (1,), (3,)]
PICTURES = [(1, 1), (4, 4), (5, 7), (5, 7, 1), (5, 7, 2), (5, 7, 3), (5, 7, 4), (3, 5, 7), (8, 8, 12)]
STACKS = [(1, 5, 7, 3), (2, 5, 7, 3), (2, 5, 7, 1), (2, 2, 5, 7, 3)]
KEYS = ["screen", "Screen", "depth", "state", "action", "reward", "done", "next_obs", "images", "x", "x_0", "x1", "x2"]
KEYS += [0, "0", "", "a/b", "a.b", "a\\b", "a b:*?", "..", "x.npy", "é画面", "a\0b", "\udcff", "k" * 300]


def draw_values(draw, shape, dtype):
    """An array that reaches some peak, as far as its type lets it, with or without fractions and negatives."""
    dtype, generator = np.dtype(dtype), np.random.default_rng(draw.getrandbits(32))
    peak = draw.choice(PEAKS[: draw.choice([7, 7, 7, 7, len(PEAKS)])])
    values = generator.uniform(-peak * (dtype.kind in "if" and draw.random() < 0.3), peak, shape)
    if dtype.kind == "b":
        return values > peak / 2
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    values = np.clip(values, float(limits.min) * 0.99, float(limits.max) * 0.99)
    return (np.rint(values) if draw.random() < 0.5 else values).astype(dtype)


def draw_parts(draw, shapes):
    """The shape and type of each part by its key, where the key None stands for a plain array."""
    keys = [None] if draw.random() < 0.4 else draw.sample(KEYS, draw.randint(1, 3))
    return {key: (draw.choice(shapes), draw.choice(DTYPES)) for key in keys}


def draw_episode(draw, parts, steps):
    """Each step as a dict of parts. Now and then a part's type changes after the first step, as 0 does to 0.5."""
    dtypes = {key: draw.choice(DTYPES) if draw.random() < 0.05 else dtype for key, (_, dtype) in parts.items()}
    arrays = {key: draw_values(draw, (steps, *shape), dtypes[key]) for key, (shape, _) in parts.items()}
    return [{key: values[step] for key, values in arrays.items()} for step in range(steps)]


def record_a_random_game(captures, seed):
    """Returns each accepted step as (observation, action, reward), by its time."""
    draw, accepted, clock = random.Random(seed), {}, itertools.count()
    seen = draw_parts(draw, VECTORS * 2 + PICTURES * 2 + STACKS)
    done = draw_parts(draw, [(), (), (1,), (3,), (2, 2)])
    with playmill.Recorder(captures, task=draw.choice(["", "maze", "é\n\udcff"])) as game:
        for _ in range(4):
            steps = draw.randint(1, 4)
            *observations, last = draw_episode(draw, seen, steps + 1)
            rewards = draw_values(draw, steps, "float64")
            with contextlib.suppress(ValueError):
                for observation, action, reward in zip(
                    observations, draw_episode(draw, done, steps), rewards, strict=True
                ):
                    time = next(clock)
                    game.add(observation.get(None, observation), action.get(None, action), reward=reward, time=time)
                    accepted[time] = observation, action, reward
                game.end_episode(draw.choice([None, last.get(None, last)]), terminated=draw.random() < 0.5)
    return accepted


def joined(arrays):
    return np.concatenate([np.zeros(0), *(np.ravel(each).astype(np.float64) for each in arrays)])


def assert_serves(sample, observation, action, reward, first_observation, first_action):
    """The first step that was accepted says of what type each part is."""
    vectors = [key for key, values in observation.items() if values.ndim < 2]
    served_vectors = np.sort(np.ravel(sample.get("obs", [])))
    np.testing.assert_array_equal(served_vectors, np.sort(np.float32(joined(observation[key] for key in vectors))))

    pictures = [key for key in observation if key not in vectors]
    pictures.sort(key=lambda key: "depth" in str(key))
    served = [values for name, values in sample.items() if name.startswith("frames")]
    assert len(served) == len(pictures)
    for key in pictures:
        given, dtype = observation[key], first_observation[key].dtype
        planes = given.astype(np.float64) / (255 if dtype == np.uint8 else 1)
        if given.ndim > 2 and given.shape != (3, 5, 7):
            planes = np.moveaxis(planes, -1, -3)
        is_exact = dtype != np.uint8 and (dtype.kind != "f" or given.ndim == 2 or given.shape[-1] == 1)
        tolerance = {"rtol": 1e-7 * (dtype.kind == "f"), "atol": 0} if is_exact else {"rtol": 1e-3, "atol": 1e-7}
        assert any(
            each.size == given.size and np.allclose(each.ravel(), planes.ravel(), **tolerance) for each in served
        )

    amounts = joined(values for key, values in action.items() if first_action[key].dtype.kind == "f")
    np.testing.assert_array_equal(sample.get("action", []), np.float32(amounts))
    choices = [int(n) for key, part in action.items() if first_action[key].dtype.kind != "f" for n in np.ravel(part)]
    assert np.ravel(sample.get("branches", sample.get("label", []))).tolist() == choices
    assert sample["reward"] == np.float32(reward)


@pytest.mark.parametrize(
    "seed", [seed if seed < 40 else pytest.param(seed, marks=pytest.mark.slow) for seed in range(300)]
)
def test_a_random_game_is_refused_by_add_or_served_as_it_was_given(project, seed):
    accepted = record_a_random_game(project.captures, seed)
    assert bool(accepted) == any(project.captures.rglob("*.npz"))
    if accepted:
        assert {each.reason for each in project.verdicts().values()} == {None}
        data = playmill.open_dataset(project.build(split=ALL_TRAIN, storage=["normalized", "raw"][seed % 2]))
        assert sorted(data.labels.time) == list(accepted)
        for position, time in enumerate(data.labels.time):
            assert_serves(data[position], *accepted[time], *accepted[min(accepted)][:2])


@pytest.mark.parametrize(
    ("shape", "dtype", "peaks"),
    [
        ((6, 8, 3), "float32", [200, 20, 100]),
        ((6, 8), "float32", [200, 20, 3000]),
        ((6, 8), "uint16", [200, 20, 3000]),
        ((4, 4), "int64", [128, 256, 512, 131_072]),
    ],
)
def test_episodes_of_one_game_build_together_whatever_their_values_reach(project, shape, dtype, peaks):
    with playmill.Recorder(project.captures) as game:
        for number, peak in enumerate(peaks):
            game.add(np.full(shape, peak, dtype), number)
            game.end_episode()
    data = playmill.open_dataset(version := project.build(split=ALL_TRAIN))
    assert sorted((each["label"], *np.unique(each["frames"])) for each in data) == list(enumerate(peaks))
    live = playmill.Preprocessor.from_dataset(version).push(np.full(shape, peaks[-1], dtype))
    assert np.unique(live).tolist() == peaks[-1:]


def test_a_strict_run_builds_the_files_of_the_second_releases_recorder(project, cli):
    """These are the members that it wrote."""
    for peak in (128, 512):
        project.record_arrays(
            f"{peak}.npz",
            observations=np.full((2, 4, 4), peak),
            actions=np.array([0, 1]),
            rewards=np.zeros(2),
            timestamp=np.array([0, 0.1]),
            task=np.array([""]),
            recorded_by=np.array([f"playmill.Recorder, as {peak}.npz"]),
            terminated=np.array([False, False]),
            truncated=np.array([False, True]),
        )
    assert cli("run", "--strict", "--set", "watch.settle_seconds=0").exit_code == 0
    assert sorted(playmill.open_dataset(project.store)[:]["frames"].max(axis=(1, 2, 3, 4))) == [128, 128, 512, 512]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ({"observation": [1e39]}, "scale it down"),
        ({"action": [1e39]}, "scale it down"),
        ({"reward": 1e39}, "scale it down"),
        ({"observation": np.full((6, 8, 3), 7e4)}, "scale it down"),
        ({"action": np.uint64([2**63, 0])}, "too large for int64"),
        ({"observation": np.zeros((2, 2, 6, 8, 3))}, "flatten it"),
        ({"observation": {"screens": np.zeros((2, 6, 8, 3)), "speed": 1}}, "let the build stack them"),
        ({"observation": {"a": {"b": 1}, "a/b": 2}}, "both be saved as"),
        ({"observation": {"cam": np.zeros((6, 8)), "Cam": np.zeros((6, 8))}}, "would share a file"),
        ({"observation": {"\udcff": 1}}, "printable text"),
        ({"action": {"aim": [0.0, 0.0], "aim_0": 0.0}}, "Two controls"),
        ({"action": -1}, "cannot be -1"),
    ],
)
def test_a_first_step_that_could_not_be_built_is_refused_and_settles_nothing(project, step, cause):
    with playmill.Recorder(project.captures) as game:
        with pytest.raises(ValueError, match=cause):
            game.add(**{"observation": [0], "action": 0} | step)
        game.add([1, 2, 3], [0.5, 0.25, 1])
    assert [each["action"].tolist() for each in project.samples()] == [[0.5, 0.25, 1]]
