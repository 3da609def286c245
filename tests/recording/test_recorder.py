import datetime
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
import pytest

import playmill
from playmill.recording import episode, growing_npz


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(episode, "_BLOCK_STEPS", 4)


def in_order(data):
    return data[np.lexsort((data.labels["index"], data.labels.recording))]


def test_an_episode_is_a_plain_npz_and_needs_no_settings(project):
    random, canvas = np.random.default_rng(0), np.zeros((6, 8, 3), np.uint8)
    screens, states = random.integers(0, 256, (11, 6, 8, 3), np.uint8), random.normal(size=(11, 2))
    actions, day = random.normal(size=(10, 2)), datetime.date.today()
    with playmill.Recorder(project.captures, task="test", action_names=["steer", "gas"]) as game:
        for step in range(10):
            canvas[:] = screens[step]
            game.add(
                {"state": states[step], "screen": canvas}, actions[step], reward=step, time=step * 0.1 + 9 * (step > 5)
            )
        file = game.end_episode({"screen": screens[10], "state": states[10]}, terminated=True)

    assert [each for each in project.captures.rglob("*") if each.is_file()] == [file]
    assert file.parent.name in (str(day), str(datetime.date.today()))
    assert zipfile.ZipFile(file).testzip() is None
    with np.load(file) as saved:
        np.testing.assert_array_equal(saved["observations/screen"], screens)
        np.testing.assert_array_equal(saved["actions"], actions)
    (verdict,) = project.verdicts().values()
    assert (verdict.status, list(verdict.warnings)) == ("valid", [])
    data = playmill.open_dataset(project.build(), windows={"obs": [0, 1]})
    batch = in_order(data)
    np.testing.assert_array_equal(batch["obs"][:, 1], np.float32(states[1:]))
    np.testing.assert_array_equal(batch["action"], np.float32(actions))
    np.testing.assert_allclose(batch["frames"][:, 0], screens[:10].transpose(0, 3, 1, 2) / 255, atol=1e-3)
    assert data.episodes[["task", "steps", "return", "terminated"]].to_numpy().tolist() == [["test", 10, 45, True]]
    assert (list(data.controls["action"]), data.labels.time.max()) == (["steer", "gas"], 9.9)
    live = playmill.Preprocessor.from_dataset(data.path).push({"state": states[0], "screen": screens[0]})
    np.testing.assert_array_equal(live["frames"].ravel(), batch["frames"][0].ravel())


@pytest.mark.parametrize(
    ("action", "target", "names"),
    [
        (lambda step: step % 3, "label", None),
        (lambda step: np.arange(4) == step % 4, "branches", ["branches_0", "branches_1", "branches_2", "branches_3"]),
        (lambda step: [0.5 * (step > 0)] * 4, "action", ["action_0", "action_1", "action_2", "action_3"]),
        (lambda step: {"aim": (0.0, step / 2), "fire": step > 4}, "action", ["aim_0", "aim_1"]),
    ],
)
def test_nothing_is_guessed_from_the_values(project, action, target, names):
    """Elsewhere these would pass for one-hot rows, a dummy first action, or episodes of four steps."""
    with playmill.Recorder(project.captures) as game:
        for step in range(9):
            game.add(np.full((4, 5), step, np.float32), action(step), time=step + 100 * (step > 3))
    data = playmill.open_dataset(project.build())
    expected = [each["aim"] if isinstance(each, dict) else each for each in map(action, range(9))]
    np.testing.assert_array_equal(in_order(data)[target], expected)
    assert (list(data.controls.get(target, [])) or None, len(data.episodes)) == (names, 1)
    assert not data.labels.terminated.any()


def test_each_control_of_a_dict_keeps_its_name(project):
    action = {"x1": 1.0, "y1": 2.0, "mouse2": True, "x2": 3.0, "mouse1": False}
    with playmill.Recorder(project.captures) as game:
        game.add([0], action)
    data = playmill.open_dataset(project.build())
    assert {name: data[0][target][n] for target, own in data.controls.items() for n, name in enumerate(own)} == action


def test_an_episode_with_no_press_and_no_reward_joins_the_others(project):
    with playmill.Recorder(project.captures, action_names=["flap"]) as game:
        game.add([0], False)
        game.end_episode()
        game.add([1], True, reward=5)
    assert sorted((each["branches"].tolist(), each["reward"]) for each in project.samples()) == [([0], 0), ([1], 5)]


@pytest.mark.parametrize(
    ("observation", "action", "cause"),
    [
        ([0, 1, 2], [0, 1], "shape"),
        ({"other": [0, 1]}, [0, 1], "each needs observations"),
        ([0, np.nan], [0, 1], "NaN"),
        ([0, 1], [0.5, 1], "one type from the start"),
        ("text", [0, 1], "must hold numbers"),
        ([0, 1], None, "must hold numbers"),
    ],
)
def test_a_refused_step_says_why_and_no_episode_runs_across_it(project, observation, action, cause):
    with playmill.Recorder(project.captures) as game:
        game.add([0, 0], [0, 1])
        with pytest.raises(ValueError, match=cause):
            game.add(observation, action)
        game.add([0.5, 2], [1, 1])
    assert sorted(np.load(file)["observations"].tolist() for file in project.captures.rglob("*.npz")) == [
        [[0, 0]],
        [[0.5, 2]],
    ]


@pytest.mark.parametrize(
    ("action", "cause"), [(2, "no class 2"), (-1, "cannot be -1"), (1 << 30, "from 0"), ([0.0] * 3, "3 controls")]
)
def test_an_action_that_its_names_do_not_fit_is_refused_before_the_play(project, action, cause):
    with playmill.Recorder(project.captures, action_names=["a", "b"]) as game, pytest.raises(ValueError, match=cause):
        game.add([0], action)


def test_several_recorders_share_a_folder(project):
    def play(number):
        with playmill.Recorder(project.captures) as game:
            for turn in range(5):
                game.add([number, turn], 0)
                game.end_episode()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(play, range(4)))
    seen = sorted(tuple(each["obs"][0]) for each in project.samples())
    assert seen == [(number, turn) for number in range(4) for turn in range(5)]


def test_the_game_goes_on_beside_the_writer_and_waits_only_when_it_is_far_behind(project, monkeypatch):
    append, may_write, added = growing_npz.GrowingNpz.append, threading.Event(), []
    monkeypatch.setattr(growing_npz.GrowingNpz, "append", lambda *given: may_write.wait() and append(*given))
    monkeypatch.setattr(episode, "_MOST_WAITING_BYTES", 40_000)

    class Receipt(SimpleQueue):
        def get(self):
            added.append(step)
            may_write.set()
            return super().get()

    monkeypatch.setattr(episode, "Receipt", Receipt)
    with playmill.Recorder(project.captures) as game:
        for step in range(100):
            game.add(np.full((10, 100), step, np.uint8), 0)
        file = game.end_episode()
    assert added[0] == 39
    assert np.load(file)["observations"][:, 0, 0].tolist() == list(range(100))


def test_classes_that_are_named_in_another_order_keep_their_meaning(project):
    for seen, names in enumerate(("ab", "ab", "ba")):
        with playmill.Recorder(project.captures, action_names=list(names)) as game:
            game.add([seen], 0)
    assert {each["obs"].item(): each["label_name"] for each in project.samples()} == {0: "a", 1: "a", 2: "b"}
