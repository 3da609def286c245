import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

import playmill
from playmill.gymnasium import RecordEpisodes

ALL_TRAIN = {"dev": 0, "test": 0}


def play(env, steps):
    """Each step as (seen, action, reward, next seen, terminated), by the game's own account."""
    env.action_space.seed(0)
    seen, played = env.reset(seed=0)[0], []
    for _ in range(steps):
        after, reward, terminated, truncated, _ = env.step(action := env.action_space.sample())
        played.append((seen, action, reward, after, terminated))
        seen = env.reset()[0] if terminated or truncated else after
    env.close()
    return played


@pytest.mark.parametrize(
    ("game", "target"), [("CartPole-v1", "label"), ("Pendulum-v1", "action"), ("Blackjack-v1", "label")]
)
def test_the_dataset_has_the_games_own_transitions(project, game, target):
    played = play(RecordEpisodes(gymnasium.make(game, max_episode_steps=20), project.captures), 70)
    data = playmill.open_dataset(project.build(split=ALL_TRAIN), windows={"obs": [0, 1]})
    batch = data[:]
    found = np.column_stack(
        [batch["obs"][:, 0], batch[target], batch["reward"], batch["obs"][:, 1], data.labels.terminated]
    )
    assert sorted(np.float32(found).tolist()) == sorted(np.float32(np.hstack(step)).tolist() for step in played)
    assert not batch["obs_is_pad"].any()
    assert set(data.labels.task) == {game}


def recorded_times(project):
    return [np.load(file)["timestamp"] for file in project.captures.rglob("*.npz")]


def atari(name, **options):
    import ale_py

    gymnasium.register_envs(ale_py)
    return gymnasium.make(name, **options)


def doom(**options):
    import vizdoom.gymnasium_wrapper  # noqa: F401

    return gymnasium.make("VizdoomBasic-v1", **options)


@pytest.mark.parametrize(
    ("make", "fps", "step_seconds"),
    [
        (lambda: gymnasium.make("CartPole-v1"), None, 0.02),
        (lambda: gymnasium.make("CartPole-v1"), 10, 0.1),
        (lambda: gymnasium.make("Pendulum-v1"), None, 0.05),
        (lambda: wrappers.RepeatAction(gymnasium.make("Acrobot-v1"), 3), None, 0.6),
        (lambda: wrappers.MaxAndSkipObservation(gymnasium.make("CartPole-v1"), 2), None, 0.04),
        (lambda: atari("ALE/Breakout-v5"), None, 4 / 60),
        (lambda: atari("ALE/Breakout-v5", frameskip=1), None, 1 / 60),
        (lambda: wrappers.AtariPreprocessing(atari("ALE/Pong-v5", frameskip=1), frame_skip=3), None, 3 / 60),
        pytest.param(lambda: doom(frame_skip=4), None, 4 / 35, marks=pytest.mark.slow),
    ],
)
def test_times_are_the_games_own_in_every_episode(project, monkeypatch, make, fps, step_seconds):
    monkeypatch.chdir(project.folder)  # Doom leaves its settings where it runs.
    play(RecordEpisodes(wrappers.TimeLimit(make(), 3), project.captures, fps=fps), 6)
    np.testing.assert_allclose(recorded_times(project), [np.arange(3) * step_seconds] * 2)


def test_atari_steps_of_random_length_each_have_their_own_time(project):
    env = RecordEpisodes(atari("ALE/Breakout-v5", frameskip=(2, 5)), project.captures)
    infos = [env.reset(seed=0)[1], *(env.step(0)[4] for _ in range(12))]
    env.close()
    frames = np.array([info["episode_frame_number"] for info in infos[:-1]])
    assert len(set(np.diff(frames))) > 1
    np.testing.assert_allclose(recorded_times(project), [(frames - frames[0]) / 60])


def test_the_step_that_only_resets_a_game_is_not_recorded(project):
    env = RecordEpisodes(
        gymnasium.wrappers.Autoreset(gymnasium.make("CartPole-v1", max_episode_steps=3)), project.captures
    )
    env.reset(seed=0)
    for _ in range(11):
        env.step(0)
    env.close()
    assert [len(np.load(file)["actions"]) for file in project.captures.rglob("*.npz")] == [3, 3, 3]


def test_actions_that_do_not_count_from_0_keep_their_numbers_as_names(project):
    space = gymnasium.spaces.Discrete(2, start=-1)
    env = gymnasium.wrappers.TransformAction(gymnasium.make("CartPole-v1"), lambda action: action + 1, space)
    played = play(gymnasium.make(RecordEpisodes(env, project.captures).spec), 9)
    labels = playmill.open_dataset(project.build(split=ALL_TRAIN)).labels
    assert sorted(labels.label_name) == sorted(str(step[1]) for step in played)


@pytest.mark.slow
def test_atari_gives_its_pixels_and_the_names_of_its_actions(project):
    played = play(RecordEpisodes(atari("ALE/Breakout-v5"), project.captures), 40)
    data = playmill.open_dataset(project.build(dtype="uint8"))
    assert data.class_names == ("NOOP", "FIRE", "RIGHT", "LEFT")
    frames = data[np.argsort(data.labels["index"])]["frames"][:, 0].transpose(0, 2, 3, 1)
    np.testing.assert_array_equal(frames, [step[0] for step in played])
