"""Every setting that a message suggests gives, when it is pasted, the reading that the message describes.

Each maker saves a random recording that leaves a doubt, and returns what the recorder meant. The settings are taken
from the text of the messages, as a user would take them.
"""

import re
import tomllib

import numpy as np
import pandas as pd
import pytest

from formats.writers import numbered, numbers_in, picture, write, write_video
from playmill.model.errors import NoSamplesError, NothingReadableError

SETTING = re.compile(r'(arrays\.\w+|action_timing|recipe\.scale) ?= ?(\[[^\]]*\]|"[^"]*"|\w+)')
ODD_NAMES = ["foo", "bar", "Größe", "the thing", 'a "b"', "p.r", "zig", "zag", "thing_b", "wobble"]


def names(random, count):
    return random.choice(ODD_NAMES, count, replace=False).tolist()


def save_table(project, random, columns, *, has_header=True):
    """Saves the columns, perhaps after a row number and a clock, which no suggestion may use."""
    rows = len(next(iter(columns.values())))
    extras = {"nr": np.arange(rows) + random.integers(2), "when": 1.7e9 + np.arange(rows) / 30}
    extras = {name: each for name, each in extras.items() if random.random() < 0.5}
    pd.DataFrame(extras | columns).to_csv(project.captures / "play.csv", index=False, header=has_header)


def floats(random, *shape):
    return random.normal(0, 5, shape).astype(np.float32)


def features_and_a_class(project, random, rows):
    seen, labels = floats(random, rows, random.integers(2, 5)), random.permutation(np.arange(rows) % 4)
    flags = random.integers(0, 2, (rows, random.integers(3)))
    columns = [*seen.T, *flags.T, labels]
    save_table(
        project, random, dict(zip(names(random, len(columns)), columns, strict=True)), has_header=random.random() < 0.5
    )
    return {"obs": np.hstack([seen, flags]), "label": labels}


def features_and_buttons(project, random, rows):
    seen, pressed = floats(random, rows, 3), random.integers(0, 2, (rows, random.integers(2, 6)))
    columns = [*seen.T, *pressed.T]
    save_table(project, random, dict(zip(names(random, len(columns)), columns, strict=True)))
    return {"obs": seen, "branches": pressed}


def a_feature_that_is_the_answer(project, random, rows):
    seen, labels = floats(random, rows, 2), random.permutation(np.arange(rows) % 3)
    pd.DataFrame({"px": seen[:, 0], "heading": 7 - labels, "py": seen[:, 1], "action": labels}).to_csv(
        project.captures / "a.csv"
    )
    return {"obs": seen, "label": labels}


def keys_with_unusual_names(project, random, rows):
    seen, pressed = floats(random, rows, 2), random.integers(0, 2, (rows, 4))
    keys = ["left", "jump", *names(random, 2)]
    save_table(project, random, dict(zip(["px", "py", *keys], [*seen.T, *pressed.T], strict=True)))
    return {"obs": seen, "branches": pressed}


def signed_whole_amounts(project, random, rows):
    moves = random.permutation(np.arange(rows) - 9)
    project.record_arrays("a.npz", obs=floats(random, rows, 2), action=moves)
    return {"action": moves}


def pictures_and_unnamed_controls(project, random, rows):
    moves = random.uniform(-1, 1, (rows, random.integers(2, 4))).astype(np.float32)
    for number, frame in enumerate(numbered(range(rows))):
        write(project.captures / f"{number}.png", picture(frame))
    columns = {"file": [f"{number}.png" for number in range(rows)]} | dict(enumerate(moves.T))
    save_table(project, random, columns, has_header=False)
    return {"frames": np.arange(rows), "action": moves}


def unnamed_arrays(project, random, rows):
    seen, labels = floats(random, rows, 4), random.permutation(np.arange(rows) % 3)
    project.record_arrays(
        "a.npz", **dict(zip(names(random, 2), (seen, labels), strict=True)), score=floats(random, rows)
    )
    return {"obs": seen, "label": labels}


def rival_names(project, random, rows):
    seen, moves = floats(random, rows, 4), floats(random, rows, 2)
    rival = {"obs": seen * 2} if random.random() < 0.5 else {"acts": moves * 2}
    project.record_arrays("a.npz", observations=seen, actions=moves, **rival)
    return {"obs": seen, "action": moves}


def a_reset_flag(project, random, rows):
    seen, moves, start = floats(random, rows, 4), floats(random, rows, 2), random.integers(5, rows - 5)
    project.record_arrays("a.npz", obs=seen, actions=moves, reset=np.arange(rows) == start)
    return {"obs": seen, "episode": np.arange(rows) >= start}


def a_dummy_first_action(project, random, rows):
    seen, moves = floats(random, rows, 4), floats(random, rows, 2)
    project.record_arrays("a.npz", obs=seen, actions=np.vstack([[0, 0], moves[:-1]]), rewards=np.arange(rows))
    return {"obs": seen[:-1], "action": moves[:-1]}


def spare_actions(project, random, rows):
    seen, moves = floats(random, rows, 4), floats(random, rows + random.integers(2, 9), 2)
    project.record_arrays("a.npz", obs=seen, actions=moves)
    return {"obs": seen[:-1], "action": moves[1:rows]}


def environments_side_by_side(project, random, rows):
    seen, moves = floats(random, rows, 3, 4), floats(random, rows, 3, 2)
    project.record_arrays("a.npz", obs=seen, actions=moves)
    return {"obs": seen.swapaxes(0, 1), "action": moves.swapaxes(0, 1), "episode": np.arange(3).repeat(rows)}


def episodes_like_images(project, random, rows):
    seen, pressed = floats(random, rows, 6, 6), random.integers(0, 2, (rows, 6))
    project.record_arrays("a.npz", obs=seen, actions=pressed)
    return {"obs": seen, "label": pressed, "episode": np.arange(rows).repeat(6)}


def shuffled_transitions(project, random, rows):
    seen, moves = floats(random, rows, 4), floats(random, rows, 2)
    project.record_arrays("a.npz", obs=seen, actions=moves, next_obs=floats(random, rows, 4))
    return {"obs": seen, "episode": np.arange(rows)}


def fractional_pixels(project, random, rows):
    seen = random.uniform(0, 255, (rows, 8, 10, 3)).astype(np.float32)
    project.record_arrays("a.npz", obs=seen, actions=floats(random, rows, 2))
    return {"pixels": seen.transpose(0, 3, 1, 2) / 255}


def an_unlisted_word(project, random, rows):
    labels, words = random.permutation(np.arange(rows) % 3), names(random, 2)
    project.record_arrays("a.npz", obs=floats(random, rows, 2), action=np.array(["up", *sorted(words)])[labels])
    write(project.folder / "playmill.toml", 'arrays.action_names = ["up"]')
    return {"label": labels}


def a_faster_log_beside_a_video(project, random, rows):
    moves = floats(random, 2 * rows)
    write_video(project.captures / "a.mp4", numbered(range(rows)), milliseconds=np.arange(rows) * 50)
    pd.DataFrame({"time": np.arange(2 * rows) / 40, "steering": moves}).to_csv(project.captures / "a.csv", index=False)
    return {"frames": np.arange(rows), "action": moves[1::2]}


def pygta5_keys(project, random, rows):
    pressed = np.eye(3, dtype=int)[random.integers(0, 3, rows)]
    pressed[5] = has_several = random.integers(2)
    table = np.empty((rows, 2), object)
    for row, frame in enumerate(numbered(range(rows))):
        table[row] = [frame, pressed[row].tolist()]
    np.save(project.captures / "training_data.npy", table)
    labels = np.where(pressed.any(axis=1), pressed.argmax(axis=1), 3)
    return {"frames": np.arange(rows)} | ({"branches": pressed} if has_several else {"label": labels})


def suggested_by(project):
    """Returns the settings in the messages as lines of TOML. Where one offers two values, it takes the first."""
    try:
        selection = project.read().selection
        messages = [*(each.reason or "" for each in selection.verdicts), *map(str, selection.warnings)]
        messages += [str(warning) for each in selection.verdicts for warning in each.warnings]
    except NothingReadableError as error:
        messages = [str(error)]
    found = dict(reversed(SETTING.findall(" ".join(messages))))
    return [f'{name} = "{value}"' if value.isalpha() else f"{name} = {value}" for name, value in found.items()]


MAKERS = [
    *(features_and_a_class, features_and_buttons, a_feature_that_is_the_answer, pictures_and_unnamed_controls),
    *(unnamed_arrays, rival_names, a_reset_flag, a_dummy_first_action, spare_actions, environments_side_by_side),
    *(episodes_like_images, shuffled_transitions, fractional_pixels, an_unlisted_word, a_faster_log_beside_a_video),
    *(pygta5_keys, keys_with_unusual_names, signed_whole_amounts),
]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("make", MAKERS)
def test_a_pasted_suggestion_gives_what_the_recorder_meant(project, columns, make, seed):
    random = np.random.default_rng([seed, MAKERS.index(make)])
    meant = make(project, random, int(random.integers(24, 40)))
    lines = suggested_by(project)
    assert tomllib.loads("\n".join(lines))
    write(project.folder / "playmill.toml", "\n".join(lines))
    assert set(suggested_by(project)) <= set(lines)
    found = columns()
    if "pixels" in meant:
        np.testing.assert_allclose(found["frames"][:, 0], meant.pop("pixels"), atol=1e-3)
    if "frames" in meant:
        found["frames"] = np.array(numbers_in(found["frames"]))
    assert {name: found[name].ravel().tolist() for name in meant} == {
        name: each.ravel().tolist() for name, each in meant.items()
    }


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "kind", ["buttons alone", "controls alone", "amounts alone", "two classes", "a picture's facts"]
)
def test_nothing_is_suggested_where_the_evidence_points_no_way(project, kind, seed):
    random = np.random.default_rng(seed)
    columns = {
        "buttons alone": dict(zip(names(random, 9), random.integers(0, 2, (9, 30)), strict=True)),
        "controls alone": {"frame": np.arange(30), "steering": floats(random, 30), "throttle": floats(random, 30)},
        "amounts alone": dict(zip(names(random, 4), floats(random, 4, 30), strict=True)),
        "two classes": dict(zip(names(random, 3), [floats(random, 30), *random.integers(0, 4, (2, 30))], strict=True)),
        "a picture's facts": {"file": ["0.png"] * 30} | dict(zip(names(random, 2), floats(random, 2, 30), strict=True)),
    }[kind]
    write(project.captures / "0.png", picture(numbered([0])[0]))
    save_table(project, random, columns)
    assert suggested_by(project) == []
    with pytest.raises((NoSamplesError, NothingReadableError)):
        project.build()
