import gymnasium
import numpy as np
import pytest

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
    np.testing.assert_allclose(data.labels.time, data.labels["index"] / gymnasium.make(game).metadata["render_fps"])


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
    import ale_py

    gymnasium.register_envs(ale_py)
    played = play(RecordEpisodes(gymnasium.make("ALE/Breakout-v5"), project.captures), 40)
    data = playmill.open_dataset(project.build(dtype="uint8"))
    assert data.class_names == ("NOOP", "FIRE", "RIGHT", "LEFT")
    frames = data[np.argsort(data.labels["index"])]["frames"][:, 0].transpose(0, 2, 3, 1)
    np.testing.assert_array_equal(frames, [step[0] for step in played])
