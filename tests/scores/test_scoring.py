"""Scores and action statistics of merged sets."""

import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from playmill.merge.copies import among_parts
from playmill.model.errors import PlaymillError
from playmill.pipeline import stages
from playmill.runtime.progress import SILENT
from playmill.runtime.workers import LocalPool
from playmill.scores import play, scoring
from playmill.scores.scoring import scores_of
from playmill.sessions import sketches
from playmill.storage.store import Store
from playmill.versions.manifest import read_manifest
from support.editing import table, write_edits
from support.recordings import save_rows
from support.reference import KEYS

ALL_TRAIN = {"split": {"dev": 0, "test": 0}}
ENCODINGS = {
    "labels": lambda wishes: (wishes[:, 0] > 0) + 2 * (wishes[:, 1] > 0),
    "buttons": lambda wishes: (wishes > 0).astype(np.int64),
    "continuous": lambda wishes: (wishes * [1, 1000]).astype(np.float32),
}


def record(project, name, seed, *, follows=1.0, steps=150, encoding="labels", shown=None, **arrays):
    """Saves a player that acts by the first two entries of the state in a share of the steps, and else at random."""
    random = np.random.default_rng(seed)
    state, whims = random.normal(size=(2, steps, 3)).astype(np.float32)
    wishes = np.where(random.random((steps, 1)) < follows, state, whims)[:, :2]
    arrays = {"observations": shown(state) if shown else state, "actions": ENCODINGS[encoding](wishes)} | arrays
    project.record_arrays(f"{name}.npz", **arrays)
    return arrays


def record_crowd(project, count=4, **options):
    return [record(project, f"skilled{number}", number, **options) for number in range(count)]


def pictures(state):
    """Draws a spot whose row and column are the first two entries of the state."""
    frames, (rows, columns) = np.zeros((len(state), 32, 32, 3), np.uint8), (state[:, :2].T * 6 + 16).clip(0, 30)
    for frame, row, column in zip(frames, rows.astype(int), columns.astype(int), strict=True):
        frame[row : row + 2, column : column + 2] = 255
    return frames


class Scored:
    def __init__(self, project, **settings):
        self.merged, _ = project.merge(**ALL_TRAIN | settings)
        self.store = Store(project.settings(**settings).store)
        self.scores = scores_of(self.store, self.merged, 1)
        names = [source.path.removesuffix(".npz") for source in self.merged.summary.sources]
        self.episodes = pd.DataFrame(self.scores.episodes, [names[each] for each in self.merged.episodes["source"]])
        self.steps = dict(zip(names, np.split(self.scores.steps, self.merged.sources["first_row"][1:-1]), strict=True))

    def again(self, merged=None, threads=1):
        for file in self.merged.folder.glob("scores-*"):
            file.unlink()
        return scores_of(self.store, merged or self.merged, threads)


def as_bytes(scores):
    return [each.tobytes() for each in (scores.steps, *scores.episodes.values())]


@pytest.mark.parametrize(("encoding", "shown"), [*((each, None) for each in ENCODINGS), ("labels", pictures)])
def test_skilled_play_scores_above_noisy_and_noisy_above_random(project, encoding, shown):
    record_crowd(project, encoding=encoding, shown=shown)
    for name, follows in (("noisy", 0.6), ("random", 0)):
        record(project, name, len(name), follows=follows, encoding=encoding, shown=shown)
    score = Scored(project).episodes.score
    assert 1 > score.filter(like="skilled").min() > score["noisy"] + 0.1 > score["random"] + 0.3
    assert abs(score["random"]) < 0.15


def test_idle_and_constant_players_score_zero_though_they_are_predicted_exactly(project):
    record_crowd(project)
    for number in range(6):  # Each action has a place of its own, where such players end up.
        action = number % 2
        record(project, f"constant{number}", 10 + number, shown=partial(np.add, 9 + 9 * action), actions=[action] * 150)
    arrays = record(project, "mostly_idle", 20)
    arrays["observations"][8:] += 9
    arrays["actions"][8:] = 0
    project.record_arrays("mostly_idle.npz", **arrays)
    scored = Scored(project)
    score = scored.episodes.score
    assert score.filter(like="constant").tolist() == [0] * 6
    assert abs(scored.steps["constant0"]).max() < 0.1
    assert score["mostly_idle"] < 0.2 < 0.7 < score.filter(like="skilled").min()


@pytest.mark.parametrize("timing", ["same", "previous"])
def test_a_slip_is_the_lowest_score_in_the_row_of_what_was_seen(project, timing):
    for number in range(4):
        arrays = record(project, f"skilled{number}", number)
        slip = abs(arrays["observations"][:-1, :2]).min(axis=1).argmax()
        arrays["actions"][slip] ^= 3
        actions = np.roll(arrays["actions"], timing == "previous")
        project.record_arrays(f"skilled{number}.npz", **arrays | {"actions": actions})
    steps = Scored(project, action_timing=timing).steps["skilled3"]
    assert np.nanargmin(steps) == slip
    assert np.isnan(steps[-1]) == (timing == "previous")


def test_cut_rows_have_no_score_and_an_episode_has_the_mean_of_the_rest(project):
    record_crowd(project)
    write_edits(project, table(recording="skilled1.npz", rows=[20, 50]), table(recording="skilled2.npz"))
    scored = Scored(project)
    assert np.flatnonzero(np.isnan(scored.steps["skilled1"])).tolist() == list(range(20, 50))
    assert scored.episodes.score["skilled1"] == pytest.approx(np.nanmean(scored.steps["skilled1"]), abs=0.001)
    assert scored.episodes.loc["skilled2"].isna().all()
    assert np.isnan(scored.steps["skilled2"]).all()


def test_copies_do_not_vouch_for_random_play_in_a_build_or_when_its_version_is_made_again(project, tmp_path):
    record_crowd(project, 2)
    arrays = record(project, "random0", 9, follows=0)
    for number in range(1, 6):
        project.record_arrays(f"random{number}.npz", **{name: each[number:] for name, each in arrays.items()})
    scored = Scored(project)
    assert scored.episodes.score.filter(like="random").max() < 0.15

    manifest, selected = read_manifest(project.build(**ALL_TRAIN)), project.look(**ALL_TRAIN).selection.recordings
    shutil.rmtree(scored.store.splits)
    with scored.store.writing(None):
        merged, _ = stages.merge_again(tmp_path, scored.store, manifest, selected, LocalPool(1), SILENT, 1)
    assert as_bytes(scores_of(scored.store, merged, 1)) == as_bytes(scored.scores)

    strangers = merged.summary.model_copy(update={"sources": [replace(each, copies=()) for each in manifest.sources]})
    assert scored.again(replace(scored.merged, summary=strangers)).episodes["score"][0] > 0.3


def test_parts_of_long_episodes_are_one_family_if_any_of_their_blocks_are():
    blocks, parts = np.arange(8) * 10, np.array([0, 20, 30, 60, 70])
    assert among_parts(np.array([[4, 1], [7, 5], [1, 0]]), blocks, parts).tolist() == [[2, 0], [4, 0]]


def test_the_parts_of_one_long_recording_score_each_other(project):
    record(project, "long", 0, steps=3000, time=np.arange(3000) / 2)
    scored = Scored(project, split={"dev": 0.2, "test": 0.2, "block_seconds": 100})
    counts = scored.merged.episodes["steps"]
    assert len(counts) > 3
    assert (scored.episodes.score > 0.6).all()
    assert np.count_nonzero(~np.isnan(scored.scores.steps)) == counts.sum() < 3000  # The gaps have no score.


def test_held_out_episodes_are_scored_and_change_no_score_in_train(project):
    for number in range(3):
        record(project, f"train/{number}", number)
    record(project, "test/a", 8)
    before = Scored(project)
    for number in range(4):
        record(project, f"test/b{number}", 10 + number, follows=0)
    after = Scored(project)
    assert before.episodes.score["test/a"] > 0.6
    for name, steps in before.steps.items():
        np.testing.assert_array_equal(after.steps[name], steps)


def test_too_little_data_gives_no_score_but_still_statistics(project):
    record(project, "long", 0)
    assert np.isnan(Scored(project).scores.steps).all()
    record(project, "short", 1, steps=99)
    episodes = Scored(project).episodes
    assert episodes.score.isna().to_dict() == {"long": True, "short": False}
    record(project, "tiny", 2, steps=4)
    episodes = Scored(project).episodes
    assert episodes.score.isna().to_dict() == {"long": False, "short": False, "tiny": True}
    assert episodes.action_entropy.notna().all()


def test_a_dataset_with_one_action_has_no_scores(project):
    record_crowd(project, actions=np.ones((150, 2), np.float32))
    episodes = Scored(project).episodes
    assert episodes.score.isna().all()
    assert (episodes[["idle_share", "action_changes", "action_entropy"]] == 0).all(axis=None)


def test_rows_with_no_timeline_are_scored_even_one_to_an_episode(project):
    for number, count in enumerate([120, 120, 120, 1, 1]):
        state = np.random.default_rng(number).normal(size=(count + 4, 2)) + (count == 1) * 2
        frames, goes_left = pictures(state), (state[4:, 0] > 0) ^ (number == 4)
        rows = [[*frames[row : row + 5], np.array(KEYS[1 + int(left)])] for row, left in enumerate(goes_left)]
        save_rows(project.captures / f"{number}.npz", rows)
    scored = Scored(project, min_classes=1)
    assert not scored.merged.summary.sample_schema.timeline
    assert (scored.episodes.score[:4] > 0.5).all()
    assert scored.episodes.score["4"] < -0.3
    assert scored.episodes.action_changes.isna().all()


@pytest.mark.parametrize(
    ("actions", "names", "idle_share"),
    [
        ([0, 1, 1, 1, 2, 2, 1, 1], ["left", "NOOP", "right"], 5 / 8),
        ([0, 1, 1, 1, 2, 2, 1, 1], None, np.nan),
        ([[1, 0], *[[0, 0]] * 3, [1, 1], [1, 1], [0, 0], [0, 0]], None, 5 / 8),
        ([[-3.5, 0], *[[0.01, 0]] * 3, [2.5, 1], [2.5, 1], [0.01, 0], [0.01, 0]], None, 5 / 8),
    ],
)
def test_action_statistics(project, actions, names, idle_share):
    record(project, "a", 0, steps=8, actions=np.array(actions), **({"action_names": np.array(names)} if names else {}))
    entropy = -sum(share * np.log2(share) for share in (1 / 8, 5 / 8, 2 / 8))
    found = Scored(project).episodes.loc["a", ["idle_share", "action_changes", "action_entropy"]]
    np.testing.assert_allclose(found, [idle_share, 3 / 7, entropy], atol=0.0006)


def test_scores_are_the_same_bytes_for_any_threads_batches_and_shuffle(project, monkeypatch):
    record_crowd(project, encoding="continuous")
    scored = Scored(project)
    assert as_bytes(Scored(project, seed=5).scores) == as_bytes(scored.scores)
    monkeypatch.setattr(play, "_BATCH_ROWS", 100)
    monkeypatch.setattr("playmill.tables.columns._PIECE_ROWS", 64)
    assert as_bytes(Scored(project).again(threads=3)) == as_bytes(scored.scores)


def test_a_very_long_episode_is_scored_in_parts_from_a_bounded_sample(project, monkeypatch):
    recorded = record_crowd(project, steps=401, encoding="buttons")
    monkeypatch.setattr(play, "_BATCH_ROWS", 60)
    monkeypatch.setattr(scoring, "_MOST_LEARNT_SAMPLES", 600)
    monkeypatch.setattr(scoring, "_MOST_LEARNT_RECORDINGS", 3)
    scored = Scored(project)
    np.testing.assert_allclose(scored.episodes.score, [each.mean() for each in scored.steps.values()], atol=0.001)
    idle_shares = [np.mean(~each["actions"].any(axis=1)) for each in recorded]
    np.testing.assert_allclose(scored.episodes.idle_share, idle_shares, atol=0.0006)
    assert scored.episodes.score.min() > 0.7


def test_the_cache_is_used_unless_it_is_damaged_and_a_damaged_session_raises(project):
    record_crowd(project)
    scored = Scored(project)
    (cache,) = scored.merged.folder.glob("scores-*")
    cache.write_bytes(b"1234" + cache.read_bytes()[4:])
    assert as_bytes(scores_of(scored.store, scored.merged, 1)) == as_bytes(scored.scores)
    vectors = next(scored.store.sessions.glob("*/obs.bin"))
    vectors.write_bytes(vectors.read_bytes()[::-1])
    assert as_bytes(scores_of(scored.store, scored.merged, 1)) == as_bytes(scored.scores)
    with pytest.raises(PlaymillError, match="verify --repair"):
        scored.again()


def test_clips_give_the_same_scores_as_exact_frames_and_only_old_ones_are_decoded(project, monkeypatch):
    record_crowd(project, 3, shown=pictures)
    exact, clipped = Scored(project), Scored(project, storage="video", store="clipped")
    assert not list(clipped.store.sessions.glob("*/thumbnails.bin"))
    assert as_bytes(clipped.scores) == as_bytes(exact.scores)
    for file in clipped.store.sessions.glob("*/sketches-*"):
        file.write_bytes(b"")
    with pytest.raises(PlaymillError, match="verify --repair"):
        clipped.again()
    monkeypatch.setattr(sketches, "_REVISION", "later")  # As for sessions that an earlier release stored.
    decoded = clipped.again()
    assert decoded.episodes["score"].min() > 0.4
    monkeypatch.delattr(sketches, "view_of")
    assert as_bytes(clipped.again()) == as_bytes(decoded)


def test_recordings_that_are_joined_by_name_predict_each_other(project):
    for number, arrays in enumerate(record_crowd(project)):
        vectors = {"observations/b": arrays["observations"]} | ({"observations/a": np.ones((150, 3))} if number else {})
        project.record_arrays(f"skilled{number}.npz", actions=arrays["actions"], **vectors)
    scored = Scored(project)
    assert scored.merged.summary.sample_schema.main_input.shape == (6,)
    assert scored.episodes.score["skilled0"] > 0.7


@pytest.mark.parametrize("shape", [(16, 16, 3), (8, 4, 1)])
def test_a_sketch_has_the_brightness_of_bands_and_the_colour_of_cells(shape):
    thumbnails = np.random.default_rng(0).random((2, *shape)).astype(np.float16)
    (height, width, depth), values = shape, thumbnails.astype(float)
    tint = values[..., 0] if depth == 1 else (values[..., 0] - values[..., 2]) / 2
    found = sketches.sketch(thumbnails)
    np.testing.assert_allclose(found[:, : 16 : 16 // height], values.mean(axis=(2, 3)), atol=1e-3)
    halves = values.reshape(2, 2, height // 2, width, depth).mean(axis=(2, 4))
    np.testing.assert_allclose(found[:, 16 : 48 : 16 // width], halves.reshape(2, -1), atol=1e-3)
    cells = tint.reshape(2, 4, height // 4, 4, width // 4).mean(axis=(2, 4))
    np.testing.assert_allclose(found[:, 48:], cells.reshape(2, 16), atol=1e-3)
