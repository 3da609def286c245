"""Cells and rows that would be read as other values than the recorder meant."""

import gymnasium
import h5py
import numpy as np
import pytest

from formats.writers import json_lines, write

RANDOM = np.random.default_rng(0)
STEPS = 24
SEEN = RANDOM.normal(size=(STEPS, 3)).astype(np.float32)
MOVES = RANDOM.uniform(-1, 1, (STEPS, 2)).astype(np.float32)
LABELS = np.arange(STEPS) % 3


def save_log(project, ending="\n", **columns):
    columns = {"obs": np.arange(STEPS) + 0.5, "action": LABELS} | columns
    lines = [",".join(columns), *(",".join(map(str, row)) for row in zip(*columns.values(), strict=True))]
    write(project.captures / "a.csv", "\n".join(lines) + ending)


def with_cell(column, row, cell):
    return [cell if at == row else each for at, each in enumerate(column)]


@pytest.mark.parametrize("dtype", [np.int64, np.uint32, np.float64])
def test_a_whole_number_that_float32_would_round_is_refused(project, columns, rejection, dtype):
    seen = np.array([[1, 2**24], [2, 2**30], [3, 5]], dtype)
    project.record_arrays("a.npz", obs=seen, actions=LABELS[:3])
    assert columns()["obs"][:, 0].tolist() == seen.tolist()
    seen[2, 1] = 2**24 + 1
    project.record_arrays("a.npz", obs=seen, actions=LABELS[:3])
    rejection("number_too_large", "16,777,217", "step 2")


@pytest.mark.parametrize("unit", [1, 1e3, 1e6, 1e9])
def test_floats_are_seconds_or_smaller_units_by_their_pace(project, columns, warned, unit):
    seconds = np.arange(STEPS) / 30 + 3 * (np.arange(STEPS) >= 10)
    project.record_arrays("a.npz", obs=SEEN, actions=MOVES, time=seconds * unit)
    found = columns()
    np.testing.assert_allclose(found["time"], seconds)
    assert (np.bincount(found["episode"]).tolist(), warned()) == ([10, 14], {})


def test_the_turns_of_a_slow_player_stay_seconds(project, columns, warned):
    seconds = np.cumsum(np.resize([2.5, 6, 14, 5, 9], STEPS))
    project.record_arrays("a.npz", obs=SEEN, actions=MOVES, time=seconds)
    assert (columns()["time"].tolist(), list(warned())) == (seconds.tolist(), ["guessed_time_unit"])


@pytest.mark.parametrize("cell", ["", "n/a", "nan"])
@pytest.mark.parametrize("row", [0, 5, STEPS - 1])
def test_one_blank_time_keeps_the_clock_and_the_pause_between_episodes(project, columns, warned, cell, row):
    seconds = np.arange(STEPS) / 8 + 60 * (np.arange(STEPS) >= 10)
    save_log(project, time=with_cell(seconds, row, cell))
    found = columns()
    assert (found["time"].tolist(), np.bincount(found["episode"]).tolist()) == (seconds.tolist(), [10, 14])
    assert "blank_times" in warned()


@pytest.mark.parametrize("cell", ["", "n/a", "NaN"])
@pytest.mark.parametrize(
    "column",
    [{"episode": np.arange(STEPS) // 12 + 1}, {"episode": ["ann"] * 12 + ["bo"] * 12}, {"step": np.arange(STEPS) % 12}],
)
def test_a_blank_id_or_count_splits_no_episode(project, columns, cell, column):
    save_log(project, **{name: with_cell(values, 5, cell) for name, values in column.items()})
    assert np.bincount(columns()["episode"]).tolist() == [12, 12]


def test_a_blank_id_between_two_episodes_is_warned_of(project, warned):
    save_log(project, episode=with_cell(np.arange(STEPS) // 12, 12, ""))
    assert "row 12" in warned()["blank_episode_id"]


@pytest.mark.parametrize("cell", ["", "n/a"])
def test_a_blank_reward_is_zero_only_in_a_log_that_never_writes_zero(project, columns, warned, cell):
    save_log(project, reward=with_cell(LABELS * 1.5, 4, cell))
    np.testing.assert_array_equal(columns()["reward"], with_cell(LABELS * 1.5, 4, np.nan))
    assert "row 4" in warned()["rewards_unknown"]
    save_log(project, reward=[each or "" for each in LABELS * 1.5])
    assert columns()["reward"].tolist() == (LABELS * 1.5).tolist()


@pytest.mark.parametrize(
    ("cells", "cut"),
    [
        ([f"{each:.4f}" for each in MOVES[:, 0]], 2),
        (list(map(repr, MOVES[:, 0].astype(float).tolist())), 14),
        (list(map(str, LABELS + 110)), 1),
        (np.array(["left", "right", "up"])[LABELS[::-1]].tolist(), 2),
    ],
    ids=["fixed", "long", "whole", "word"],
)
def test_a_cell_that_is_cut_at_the_end_of_a_log_costs_its_row(project, warned, cells, cut):
    save_log(project, ending="", action=cells)
    assert (project.verdicts()["a.csv"].samples, warned()) == (STEPS, {})
    save_log(project, ending="", action=[*cells[:-1], cells[-1][:-cut]])
    assert (project.verdicts()["a.csv"].samples, list(warned())) == (STEPS - 1, ["cut_last_line"])


def test_a_quoted_line_break_stays_in_its_cell_and_later_lines_keep_their_numbers(project, columns, rejection):
    save_log(project, task=['"open the ""red"" door,\nthen\n\n# leave"'] * STEPS)
    found = columns()
    assert (found["label"].tolist(), set(found["task"])) == (
        LABELS.tolist(),
        {'open the "red" door,\\nthen\\n\\n# leave'},
    )
    write(project.captures / "a.csv", 'obs,action,note\n1,0,"a\nb"\n2,1\n3,0,c\n')
    rejection("uneven_fields", "line 4")


@pytest.mark.parametrize("seen", [SEEN, RANDOM.integers(1, 256, (STEPS, 6, 8, 3), np.uint8)], ids=["vectors", "images"])
def test_the_zeros_at_the_end_of_arrays_that_were_made_too_long_are_no_steps(project, columns, warned, seen):
    arrays = {
        "obs": seen,
        "actions": np.eye(3)[LABELS],
        "time": 5 + np.arange(STEPS) / 8,
        "episode": np.arange(STEPS) // 12 + 1,
    }
    project.record_arrays(
        "a.npz", **{name: np.concatenate([each, np.zeros_like(each[:7])]) for name, each in arrays.items()}
    )
    found = columns()
    assert (found["label"].tolist(), np.bincount(found["episode"]).tolist()) == (LABELS.tolist(), [12, 12])
    assert (found["truncated"][-1], "7 rows" in warned()["zero_tail"]) == (True, True)


def test_each_episodes_own_arrays_may_end_in_zeros(project, columns):
    with h5py.File(project.captures / "a.h5", "w") as file:
        for number, steps in enumerate((20, STEPS, 9)):
            for name, values in {"obs": SEEN + number, "actions": MOVES}.items():
                file.create_dataset(f"demo_{number}/{name}", values.shape, values.dtype)[:steps] = values[:steps]
    assert np.bincount(columns()["episode"]).tolist() == [20, STEPS, 9]


@pytest.mark.parametrize("seen", [SEEN, np.resize([0, 4, 0, 0, 0, 0], STEPS)], ids=["idle", "state 0"])
def test_a_player_who_idles_at_the_end_loses_no_step(project, seen):
    project.record_arrays("a.npz", obs=seen, actions=LABELS * (np.arange(STEPS) < 15))
    assert project.verdicts()["a.npz"].samples == STEPS


def play_cartpoles(mode):
    """Returns the rows of real vector environments as CleanRL's loop saves them, and the rows that were resets."""
    games = gymnasium.make_vec("CartPole-v1", 3, "sync", vector_kwargs={"autoreset_mode": mode})
    seen, rows = games.reset(seed=0)[0], []
    for actions in np.random.default_rng(0).integers(0, 2, (80, 3)):
        after, *outcome, _ = games.step(actions)
        rows.append((seen, actions, *outcome))
        seen = after
    names = ("observations", "actions", "rewards", "terminated", "truncated")
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("without", [None, "rewards"])
def test_the_rows_in_which_gymnasium_resets_are_no_samples(project, columns, mode, without):
    arrays = play_cartpoles(mode)
    is_play = arrays["rewards"].T.ravel() == 1
    assert is_play.all() == (mode == "SameStep")
    project.record_arrays("a.npz", **{name: each for name, each in arrays.items() if name != without})
    found = columns()
    assert found["obs"][:, 0].tolist() == arrays["observations"].swapaxes(0, 1).reshape(-1, 4)[is_play].tolist()
    assert found["terminated"].tolist() == arrays["terminated"].T.ravel()[is_play].tolist()
    firsts = np.diff(found["episode"], prepend=-1) != 0
    assert abs(found["obs"][firsts]).max() <= 0.05  # As CartPole starts.


def test_a_first_row_with_no_class_is_a_dummy(project, columns, warned):
    project.record_arrays("a.npz", obs=SEEN, action=np.vstack([np.zeros(3), np.eye(3)[LABELS[:-1]]]))
    found = columns()
    assert (found["obs"][:, 0].tolist(), found["label"].tolist()) == (SEEN[:-1].tolist(), LABELS[:-1].tolist())
    assert warned() == {}


def test_only_some_episodes_may_have_a_last_observation(project, columns):
    with h5py.File(project.captures / "a.h5", "w") as file:
        for number, spare in enumerate((1, 0, 1)):
            file.update({f"ep_{number}/obs": SEEN[: 8 + spare] + number, f"ep_{number}/actions": MOVES[:8]})
            file[f"ep_{number}/time"] = np.arange(8) / 8
    found = columns()
    assert found["obs"][:, 0].tolist() == np.vstack([SEEN[:8] + number for number in range(3)]).tolist()
    assert found["time"].tolist() == (np.arange(24) % 8 / 8).tolist()


@pytest.mark.parametrize(
    "cells", [["w+a", "", "a"], ["w, a", "", "a"], ["['w', 'a']", "[]", "['a']"], ["w|a", "", "'a'"]]
)
def test_keys_held_together_are_buttons_however_they_are_joined(project, columns, cells):
    write(project.captures / "a.jsonl", json_lines({"state": [at, 1], "keys": cell} for at, cell in enumerate(cells)))
    assert columns()["branches"].tolist() == [[1, 1], [0, 0], [1, 0]]


def test_a_word_is_one_class_however_its_accents_are_saved_and_another_case_is_warned_of(project, columns, warned):
    save_log(project, action=["r\u00e9cule", "re\u0301cule", "left", "Left"] * 6)
    assert columns()["label"][:4].tolist() == [2, 2, 1, 0]
    assert "'Left' and 'left'" in warned()["similar_names"]
