"""Which members are the observations and which the actions, where nothing is set."""

import json
import pickle

import h5py
import numpy as np
import pandas as pd
import pytest

import playmill
from formats.writers import numbered, numbers_in, picture, write
from playmill.model.errors import NothingReadableError

RANDOM = np.random.default_rng(0)
STEPS = 30
SEEN = RANDOM.normal(size=(STEPS, 4)).astype(np.float32)
MOVES = RANDOM.uniform(-1, 1, (STEPS, 3)).astype(np.float32)
PRESSED = RANDOM.integers(0, 2, (STEPS, 5))
LABELS = RANDOM.integers(0, 3, STEPS)
WORDS = np.array(["left", "right", "up"])[LABELS]
FEATURES = dict(zip(("head_x", "head_y", "next_pipe", "length"), SEEN.T, strict=True))


def save_table(project, name="play.csv", **columns):
    pd.DataFrame(columns).to_csv(project.captures / name, index=False)


def schema_of(project, **settings):
    return project.read(**settings).selection.schema


@pytest.mark.parametrize("mark", ["_", "$"])
def test_every_array_that_is_named_as_an_action_is_one_and_no_observation(project, columns, mark):
    actions = {f"action{mark}camera": MOVES[:, :2], f"action{mark}jump": PRESSED[:, 0]}
    project.record_arrays("a.npz", obs=SEEN, action_mask=PRESSED, **actions)
    found = columns()
    assert (found["obs"][:, 0].tolist(), "frames" in found) == (SEEN.tolist(), False)
    assert (found["action"].tolist(), found["branches"].tolist()) == (MOVES[:, :2].tolist(), PRESSED[:, :1].tolist())


def test_a_robots_base_joins_its_action_and_another_form_of_the_action_does_not(project, columns):
    project.record_arrays("a.npz", obs=SEEN, action=MOVES, base_action=SEEN[:, :2] * 2, raw_action=MOVES * 3)
    assert columns()["action"].tolist() == np.hstack([MOVES, SEEN[:, :2] * 2]).tolist()
    assert project.verdicts()["a.npz"].session.conventions.unread == ("raw_action",)


def stacks(vectors, depth):
    return np.stack([vectors[start : start + STEPS] for start in range(depth)], axis=1)


@pytest.mark.parametrize(
    "seen",
    [
        SEEN[:, None],
        SEEN[:, :, None],
        stacks(RANDOM.integers(0, 2, (STEPS + 4, 11)), 4),
        RANDOM.normal(size=(STEPS, 4, 17)),
        stacks(RANDOM.random((STEPS + 16, 16)), 16),
    ],
    ids=["one row", "one column", "a stack of flags", "four vectors", "a square stack"],
)
def test_vectors_with_a_second_axis_are_no_pictures(project, columns, seen):
    project.record_arrays("a.npz", obs=seen, actions=MOVES)
    found = columns()
    assert "frames" not in found
    np.testing.assert_array_equal(found["obs"][:, 0], seen.reshape(STEPS, -1).astype(np.float32))


@pytest.mark.parametrize("seen", [RANDOM.integers(-1, 2, (STEPS, 4, 7)) * 1.0, RANDOM.random((STEPS, 12, 16))])
def test_a_board_and_a_small_picture_of_floats_stay_images(project, seen):
    project.record_arrays("a.npz", obs=seen, actions=MOVES)
    assert schema_of(project).input("frames").shape == (*seen.shape[1:], 1)


@pytest.mark.parametrize("name", ["timestamp/control", "time", "sim_time_ms", "ticks"])
@pytest.mark.parametrize("arrays", [{}, {"observations": "observation"}])
def test_a_clock_is_no_observation_and_the_time_left_is_one(project, columns, name, arrays):
    clock = 1_700_000_000_000 * (name == "ticks") + 50 * np.arange(STEPS)
    with h5py.File(project.captures / "a.h5", "w") as file:
        file.update({"observation/pose": SEEN, "observation/time_left": MOVES[:, 0], f"observation/{name}": clock})
        file["action"] = LABELS
    assert columns(arrays=arrays)["obs"][:, 0].tolist() == np.hstack([SEEN, MOVES[:, :1]]).tolist()


def test_keys_buttons_and_the_mouse_are_all_controls_after_init(project, cli, columns):
    for number, frame in enumerate(numbered(range(STEPS))):
        write(project.captures / f"{number}.png", picture(frame))
    keys = dict(zip(("w", "a", "s", "d", "Button.left"), PRESSED.T, strict=True))
    mouse = RANDOM.integers(-30, 30, (STEPS, 2))
    save_table(
        project, image=[f"{number}.png" for number in range(STEPS)], **keys, mouse_x=mouse[:, 0], mouse_y=mouse[:, 1]
    )
    assert cli("init").exit_code == 0
    found = columns()
    assert (found["branches"].tolist(), found["action"].tolist()) == (PRESSED.tolist(), mouse.tolist())
    assert schema_of(project).controls == {"action": ["mouse_x", "mouse_y"], "branches": list(keys)}


@pytest.mark.parametrize("action", [WORDS, LABELS], ids=["words", "numbers"])
def test_a_table_of_features_leaves_out_counters_clocks_and_what_came_after(project, columns, action):
    others = {
        "frame_id": np.arange(STEPS),
        "elapsed": np.arange(STEPS) / 10,
        "next_head_x": MOVES[:, 0],
        "won": PRESSED[:, 0],
    }
    save_table(project, **others, **FEATURES, game=np.arange(STEPS) // 10, key_up=PRESSED[:, 1], action=action)
    found = columns()
    assert (found["obs"][:, 0].tolist(), found["label"].tolist()) == (SEEN.tolist(), LABELS.tolist())
    assert np.bincount(found["episode"]).tolist() == [10, 10, 10]


def test_a_feature_that_repeats_the_action_is_not_taken_in_silence(project, rejection):
    save_table(project, **FEATURES, heading=(LABELS + 1) % 3, action=WORDS)
    rejection("ambiguous", "heading", f"arrays.observations = {json.dumps(list(FEATURES))}")


def test_flags_named_like_keys_are_no_action_beside_a_move(project):
    save_table(project, left=PRESSED[:, 0], right=PRESSED[:, 1], **FEATURES, move=LABELS, obs=SEEN[:, 0])
    with pytest.raises(NothingReadableError, match=r'arrays.actions = \["move"\]'):
        project.read()


def test_a_table_of_features_does_not_stand_in_for_one_whose_video_is_lost(project):
    write(project.captures / "run1.mp4", "")
    for name in ("run1.csv", "run2.csv"):
        save_table(project, name, speed=SEEN[:, 0], steering=MOVES[:, 0])
    assert list(project.verdicts()) == ["run1.csv"]


@pytest.mark.parametrize(
    "members",
    [
        {"S": SEEN, "A": LABELS, "R": MOVES[:, 0], "lives": PRESSED[:, 0]},
        {"state_array": SEEN, "action_array": LABELS, "reward_list": MOVES[:, 0]},
        {"training_data": SEEN, "target_data": WORDS, "rewards": MOVES[:, 0]},
    ],
    ids=lambda members: next(iter(members)),
)
@pytest.mark.parametrize("container", ["npz", "npy"])
def test_other_usual_names(project, columns, members, container):
    if container == "npz":
        project.record_arrays("a.npz", **members)
    for name in list(members)[:3] if container == "npy" else ():
        np.save(project.captures / f"{name}.npy", members[name])
    found = columns()
    assert (found["obs"][:, 0].tolist(), found["label"].tolist()) == (SEEN.tolist(), LABELS.tolist())
    assert found["reward"].tolist() == MOVES[:, 0].tolist()


def test_an_action_goes_with_the_observation_that_the_one_before_led_to(project, columns):
    steps = [{"action": int(label), "next_obs": after.tolist()} for label, after in zip(LABELS, SEEN[1:], strict=False)]
    write(project.captures / "a.json", json.dumps({"init_obs": SEEN[0].tolist(), "trajectory": steps}))
    found = columns()
    assert (found["obs"][:, 0].tolist(), found["label"].tolist()) == (SEEN[:-1].tolist(), LABELS[:-1].tolist())


def test_rows_of_a_picture_and_a_number_are_a_table(project, columns):
    for number, frame in enumerate(numbered(range(STEPS))):
        write(project.captures / f"{number}.png", picture(frame))
    write(project.captures / "a.pkl", pickle.dumps([[float(MOVES[at, 0]), f"{at}.png"] for at in range(STEPS)]))
    found = columns()
    assert (numbers_in(found["frames"]), found["action"].tolist()) == (list(range(STEPS)), MOVES[:, :1].tolist())


def test_counter_strike_has_true_colours_and_named_controls(project, columns):
    actions = np.zeros((12, 51), np.float32)
    actions[:, [1, 13 + 11, 13 + 23 + 14]] = 1
    with h5py.File(project.captures / "hdf5_dm_1.hdf5", "w") as file:
        for step in range(12):
            file[f"frame_{step}_x"] = np.full((6, 8, 3), (step, 0, 255), np.uint8)
            file.update({f"frame_{step}_y": actions[step], f"frame_{step}_xaux": np.zeros(54)})
    found = columns()
    assert np.rint(found["frames"][:, 0, :, 0, 0] * 255).tolist() == [[255, 0, step] for step in range(12)]
    held = np.array(schema_of(project).controls["action"])[found["action"][0] == 1]
    assert held.tolist() == ["a", "mouse_dx=0", "mouse_dy=200"]


def test_a_group_for_each_step_is_joined_and_a_lost_step_ends_an_episode(project, columns):
    with h5py.File(project.captures / "a.h5", "w") as file:
        for step in (each for each in range(STEPS) if each != 12):
            file.update({f"step_{step}/obs": SEEN[step], f"step_{step}/action": LABELS[step]})
    found = columns()
    assert found["obs"][:, 0].tolist() == np.delete(SEEN, 12, axis=0).tolist()
    assert np.bincount(found["episode"]).tolist() == [12, STEPS - 13]


PONG, QBERT = (
    ["NOOP", "FIRE", "RIGHT", "LEFT", "RIGHTFIRE", "LEFTFIRE"],
    ["NOOP", "FIRE", "UP", "RIGHT", "LEFT", "DOWN"],
)


@pytest.mark.parametrize("given", [PONG, [*PONG, "UP", "DOWN"], [name.lower() for name in QBERT[::-1]]])
def test_a_list_of_names_never_changes_what_a_class_means(project, columns, given):
    for name, meanings in {"pong": PONG, "qbert": QBERT}.items():
        seen = SEEN[:6] + len(name)
        project.record_arrays(f"{name}.npz", obs=seen, actions=np.arange(6), action_meanings=np.array(meanings))
    assert [name.upper() for name in columns(arrays={"action_names": given})["label_name"]] == PONG + QBERT


@pytest.mark.parametrize(
    ("given", "order"),
    [(["grip", "pan", "lift"], [2, 0, 1]), (["pan", "rise", "grip"], [0, 1, 2]), (["x", "y", "z"], [0, 1, 2])],
    ids=["reordered", "one renamed", "all renamed"],
)
def test_a_list_of_names_orders_controls_by_name_or_else_renames_them(project, columns, given, order):
    project.record_arrays("a.npz", obs=SEEN, actions=MOVES, action_names=np.array(["pan", "lift", "grip"]))
    assert columns(arrays={"action_names": given})["action"].tolist() == MOVES[:, order].tolist()
    assert schema_of(project, arrays={"action_names": given}).controls == {"action": given}


def test_a_name_for_each_step_goes_with_that_steps_label(project, columns):
    save_table(project, obs=SEEN[:, 0], action=LABELS[::-1], action_name=WORDS[::-1])
    assert WORDS[-1] != "left"
    assert columns()["label_name"].tolist() == WORDS[::-1].tolist()


def test_a_file_that_now_reads_as_other_steps_in_more_episodes_keeps_its_split(project):
    for number in range(8):
        members = {"obs": SEEN + number, "action": MOVES, "base_action": MOVES / 2, "game": np.arange(STEPS) // 10}
        project.record_arrays(f"{number}.npz", **members, whole=np.zeros(STEPS))
    split = {"dev": 0.25, "test": 0.25}
    before = project.samples(arrays={"actions": "action", "episode_ids": "whole"}, split=split)
    after = project.samples(split=split)
    assert (len({each["episode_id"] for each in before}), len({each["episode_id"] for each in after})) == (8, 24)
    assert {each["sample_id"]: each["split"] for each in after} == {each["sample_id"]: each["split"] for each in before}


def test_a_second_picture_in_a_tuple_is_no_action(project, columns):
    rows = np.empty((STEPS, 3), object)
    for row, frame in enumerate(numbered(range(STEPS))):
        rows[row] = [frame, frame[:20, :20, 0], np.eye(3, dtype=int)[LABELS[row]].tolist()]
    np.save(project.captures / "training_data.npy", rows)
    found = columns()
    assert (found["label"].tolist(), sum(name.startswith("frames") for name in found)) == (LABELS.tolist(), 2)


def test_of_two_unnamed_arrays_the_wider_first_is_the_observation(project, columns):
    np.savez(project.captures / "a.npz", SEEN, LABELS)
    found = columns()
    assert (found["obs"][:, 0].tolist(), found["label"].tolist()) == (SEEN.tolist(), LABELS.tolist())


def test_every_part_of_x_is_seen_and_a_board_keeps_its_values(project, columns):
    boards = 2 ** RANDOM.integers(0, 12, (STEPS, 4, 4))
    project.record_arrays("a.npz", X_board=boards, X_next=SEEN, y_action=LABELS)
    found = columns()
    assert (found["frames"][:, 0, 0].tolist(), found["obs"][:, 0].tolist()) == (boards.tolist(), SEEN.tolist())


def test_the_episodes_of_a_file_keep_their_splits_when_its_zero_tail_goes_and_its_steps_change(project):
    for number in range(3):
        members = {
            "obs": np.tile(SEEN, (4, 1)) + np.arange(4 * STEPS)[:, None] + number / 4,
            "action": np.tile(MOVES, (4, 1)),
        }
        members |= {"base_action": members["action"] / 2, "dones": np.arange(4 * STEPS) % 10 == 9}
        members = {name: np.concatenate([each, np.zeros_like(each[:30])]) for name, each in members.items()}
        project.record_arrays(f"{number}.npz", **members, ones=np.ones(len(members["obs"])))
    split = {"dev": 0.3, "test": 0.3}
    before = {
        each["sample_id"]: each["split"]
        for each in project.samples(arrays={"actions": ["action", "ones"]}, split=split)
    }
    after = {each["sample_id"]: each["split"] for each in project.samples(split=split)}
    assert (len(before), len(after), after.items() <= before.items()) == (450, 360, True)


def test_numbered_columns_are_features_and_a_policys_own_values_are_not(project, columns):
    rays, points = dict(zip(("ray_0", "ray_1"), SEEN.T, strict=False)), dict(zip(("x0", "y0"), MOVES.T, strict=False))
    save_table(
        project,
        speed=SEEN[:, 3],
        **rays,
        **points,
        q0=MOVES[:, 2],
        q1=-MOVES[:, 2],
        moved_left=LABELS == 0,
        action=WORDS,
    )
    assert columns()["obs"][:, 0].tolist() == np.hstack([SEEN[:, [3, 0, 1]], MOVES[:, :2]]).tolist()


def test_a_short_name_is_a_clock_only_if_its_values_rise(project, columns):
    project.record_arrays(
        "a.npz", **{"obs/t": MOVES, "obs/ms": SEEN[:, 0], "obs/elapsed": np.arange(STEPS) / 3}, action=LABELS
    )
    assert columns()["obs"][:, 0].tolist() == np.hstack([MOVES, SEEN[:, :1]]).tolist()


@pytest.mark.parametrize("counter", ["frame", ""])
def test_a_shuffled_table_has_no_timeline_and_its_index_is_no_feature(project, columns, counter):
    save_table(project, **{counter: RANDOM.permutation(STEPS)}, **FEATURES, action=LABELS, done=PRESSED[:, 0])
    found = columns()
    assert (found["obs"][:, 0].tolist(), set(found["episode"]), schema_of(project).timeline) == (
        SEEN.tolist(),
        {0},
        False,
    )


def test_a_table_with_a_column_of_letters_and_no_clock_is_no_log_of_events(project, columns):
    save_table(project, **FEATURES, direction=np.array(list("nse"))[LABELS], action=PRESSED[:, 0])
    assert columns()["label"].tolist() == PRESSED[:, 0].tolist()


def test_tables_that_share_one_column_by_chance_do_not_join(project):
    for name, other in (("pong1.csv", "ball"), ("pong2.csv", "ball"), ("snake.csv", "food")):
        save_table(project, name, x=SEEN[:, 0] + len(name), **{other: RANDOM.random(STEPS)}, action=WORDS)
    assert [each.code for each in project.verdicts().values()] == [None, None, "other_schema"]


def test_a_live_row_of_a_table_goes_by_its_columns_names(project):
    save_table(project, **FEATURES, action=LABELS)
    row = pd.Series({name: column[0] for name, column in reversed(FEATURES.items())})
    assert playmill.Preprocessor.from_dataset(project.build()).push(row).ravel().tolist() == SEEN[0].tolist()
