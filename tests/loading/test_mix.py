import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import playmill
from formats.writers import numbered
from loading.made import assert_same_batch, ids, joined
from playmill.loading.mixing.order import quotas, woven
from playmill.storage import h264
from support.project import Project
from support.tools import require_package
from video.films import WHOLE, record, shown

CLIP_MB = 32 * numbered([0]).size / 2 / 1e6


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    def version(first, count, actions, *, settings=None, **arrays):
        """Step i shows the number `first + i`, and `actions` makes its action from that number."""
        project, steps = Project(tmp_path_factory.mktemp("mixed")), first + np.arange(count)
        arrays = {"observations": np.stack([steps, -steps], 1)} | arrays
        project.record_arrays("a.npz", actions=actions(steps), **arrays)
        return project.build(**settings or {})

    return version


def amounts(*offsets):
    return lambda steps: (steps[:, None] + np.array(offsets)).astype(np.float32)


@pytest.fixture(scope="module")
def arms(build):
    """Each control is the step's number and a fraction: 1/8 for pan, 2/8 for lift, and so on. One arm has rewards."""
    big = build(0, 90, amounts(0.125, 0.25), action_names=["pan", "lift"], rewards=np.arange(90.0))
    return big, build(1000, 10, amounts(0.375, 0.125, 0.5), action_names=["grip", "pan", "roll"])


@pytest.fixture(scope="module")
def games(build):
    doom = build(0, 30, lambda steps: steps % 3, action_names=["left", "right", "fire"])
    return doom, build(1000, 10, lambda steps: steps % 2, action_names=["jump", "left"])


def mixed(versions, weights=(3, 1), **options):
    opened = (playmill.open_dataset(each, **options) for each in versions)
    return playmill.mix(dict(zip("ab", zip(opened, weights, strict=True), strict=True)))


def numbers(batch):
    return batch["obs"][:, 0, 0].astype(int)


def test_controls_are_joined_by_name_with_a_mask_for_those_that_a_dataset_lacks(arms):
    both = mixed(arms)
    assert both.controls == {"action": dict.fromkeys(["pan", "lift", "grip", "roll"], "continuous")}
    assert (len(both), both.names, both.shares) == (100, ("a", "b"), {"a": 0.75, "b": 0.25})
    epoch = joined(both.batches(7))
    steps = numbers(epoch)
    mask = np.where(steps[:, None] < 1000, [True, True, False, False], [True, False, True, True])
    assert np.array_equal(epoch["dataset"], steps >= 1000)
    assert np.array_equal(epoch["action_mask"], mask)
    assert np.array_equal(epoch["action"], mask * (steps[:, None] + np.arange(1, 5) / 8))
    np.testing.assert_array_equal(epoch["reward"], np.where(steps < 1000, steps, np.nan))
    by_step = {}
    for own in (playmill.open_dataset(each)[:] for each in arms):
        by_step |= zip(numbers(own).tolist(), own["sample_id"].tolist(), strict=True)
    assert epoch["sample_id"].tolist() == [by_step[each] for each in steps.tolist()]


def test_classes_are_joined_by_name(games):
    both = mixed(games)
    assert both.class_names == ("left", "right", "fire", "jump")
    epoch = joined(both.batches(8))
    names = [
        ["left", "right", "fire"][each % 3] if each < 1000 else ["jump", "left"][each % 2] for each in numbers(epoch)
    ]
    assert [both.class_names[each] for each in epoch["label"]] == names
    assert np.array_equal(epoch["label_mask"], np.array([[1, 1, 1, 0], [1, 0, 0, 1]])[epoch["dataset"]])


def test_a_target_that_a_dataset_lacks_is_masked_and_is_padding_in_a_window(arms, games):
    arm = playmill.open_dataset(arms[1], windows={"action": [0, 1]}, pad="zeros")
    game = playmill.open_dataset(games[0], windows={"label": [0, 1]}, pad="zeros")
    epoch = joined(playmill.mix({"game": (game, 3), "arm": (arm, 1)}).batches(16))
    is_arm = numbers(epoch) >= 1000
    steps = numbers(epoch)[:, None] + [0, 1]
    in_arm, in_game = is_arm[:, None] & (steps < 1010), steps < 30
    assert np.array_equal(epoch["action"], in_arm[..., None] * (steps[..., None] + [0.375, 0.125, 0.5]))
    assert np.array_equal(epoch["label"], np.where(is_arm[:, None], -1, in_game * (steps % 3)))
    assert np.array_equal(epoch["action_is_pad"], ~in_arm)
    assert np.array_equal(epoch["label_is_pad"], ~in_game)
    assert np.array_equal(epoch["action_mask"].any(axis=1), is_arm)
    assert np.array_equal(epoch["label_mask"].any(axis=1), ~is_arm)


def test_a_binned_control_that_a_dataset_lacks_is_at_rest(build, arms):
    binned = build(500, 10, amounts(0.5), action_names=["turn"], settings={"action_bins": {"turn": [-9, 505]}})
    both = mixed([binned, arms[1]], (1, 1))
    epoch, steps = joined(both.batches(20)), numbers(joined(both.batches(20)))
    assert both.branch_sizes == (5,)
    assert np.array_equal(epoch["branches"][:, 0], np.select([steps >= 1000, steps >= 505], [2, 4], 3))


def test_every_sample_comes_once_before_any_comes_again_even_across_epochs(arms):
    both = mixed(arms)
    counts = Counter()
    for epoch in range(6):
        counts.update(numbers(joined(both.batches(32, epoch=epoch))).tolist())
        for first, length, given in [(0, 90, 75 * (epoch + 1)), (1000, 10, 25 * (epoch + 1))]:
            own = [counts[step] for step in range(first, first + length)]
            assert (sum(own), min(own), max(own)) == (given, given // length, -(-given // length))


def test_ranks_and_resuming_are_exact_even_on_another_number_of_ranks(arms):
    both = mixed(arms)
    whole = ids(both.batches(5, seed=1, epoch=3))
    assert whole not in (ids(both.batches(5, seed=2, epoch=3)), ids(both.batches(5, seed=1, epoch=4)))
    again = pickle.loads(pickle.dumps(both))
    for world_size, start in [(1, 37), (3, 20), (4, 0), (7, 100)]:
        stop = 100 - (100 - start) % world_size
        for rank in range(world_size):
            own = again.batches(4, seed=1, epoch=3, rank=rank, world_size=world_size, start=start, workers=1 + rank)
            assert ids(own) == whole[start + rank : stop : world_size]


def test_every_rank_and_every_part_of_an_epoch_has_the_shares():
    random = np.random.default_rng(0)
    for trial in range(20):
        weights, total = random.random(3) + 0.05, int(random.integers(5000, 9000))
        counts, shares = quotas(weights.tolist(), total), weights / weights.sum()
        assert counts.sum() == total
        assert abs(counts - shares * total).max() < 1
        order = woven(counts, str(trial))
        assert sorted(order) == list(range(total))
        sources = np.arange(3).repeat(counts)[order]
        for part in [*np.array_split(sources, 5), *(sources[rank::4] for rank in range(4))]:
            assert np.bincount(part) / len(part) == pytest.approx(shares, abs=0.02)


def test_weights_and_balance_act_within_a_dataset_and_keep_its_share(games):
    both = mixed(games)
    is_early = playmill.open_dataset(games[0]).labels["index"] < 4
    steps = numbers(joined(both.batches(8, weights={"a": is_early})))
    assert (np.count_nonzero(steps < 4), sorted(steps[steps >= 4])) == (30, list(range(1000, 1010)))
    assert joined(both.batches(8, balance=True))["dataset"].sum() == 10


@pytest.mark.parametrize(
    ("one", "other", "named"),
    [
        ({}, {"observations": np.arange(30.0).reshape(10, 3)}, "obs"),
        ({}, {"observations": numbered(range(10))}, "obs"),
        ({}, {"actions": amounts(0.5, 0.25, 0.125)}, "unnamed"),
        ({"actions": lambda steps: steps % 2}, {"actions": lambda steps: steps % 3}, "unnamed"),
        ({}, {"settings": {"action_scale": "standard"}}, "action_0"),
        ({}, {"settings": {"action_bins": {"action_1": 5}}}, "action_1"),
        *(
            pytest.param(one, other, "turn", marks=pytest.mark.slow)
            for names in [{"action_names": ["turn", "walk"]}]
            for one, other in [
                (names, names | {"actions": lambda steps: np.stack([steps % 3, steps % 2], 1)}),
                [names | {"settings": {"action_bins": {"turn": [-edge, edge]}}} for edge in (2, 3)],
            ]
        ),
    ],
)
def test_datasets_whose_numbers_would_not_agree_are_refused(build, one, other, named):
    versions = [build(0, 10, **{"actions": amounts(0.5, 0.25)} | each) for each in (one, other)]
    with pytest.raises(playmill.PlaymillError, match=named):
        mixed(versions)


def test_only_leaves_out_what_differs_and_text_and_windows_of_ids_are_mixed(build, games):
    wide = build(0, 10, lambda steps: steps % 2, action_names=["left", "duck"], observations=np.eye(10))
    both = mixed([games[1], wide], (1, 1), only=["label", "task"], windows={"sample_id": [1, 0]})
    epoch = joined(both.batches(6))
    assert epoch.keys() == {"label", "label_mask", "task", "sample_id", "sample_id_is_pad", "dataset"}
    assert epoch["task"].tolist() == [""] * 20
    labels = pd.concat(playmill.open_dataset(each).labels for each in (games[1], wide)).set_index("sample_id")
    own = labels.loc[epoch["sample_id"][:, 1]]
    assert [both.class_names[each] for each in epoch["label"]] == own.label_name.tolist()
    assert np.array_equal(np.where(epoch["sample_id_is_pad"][:, 0], -1, epoch["sample_id"][:, 0]), own.next_sample_id)
    assert playmill.evaluate(lambda batch: batch["label"], both).accuracy == 1


def test_other_windows_and_wrong_arguments_are_refused(arms):
    early, late = (playmill.open_dataset(arms[0], windows={"obs": [at]}) for at in (0, 1))
    with pytest.raises(playmill.PlaymillError, match="window"):
        playmill.mix({"a": (early, 1), "b": (late, 1)})
    for wrong in ({}, [early], {"a": early}, {"a": (1, early)}, {"a": (str(arms[0]), 1)}):
        with pytest.raises(TypeError):
            playmill.mix(wrong)
    for weight in (0, -1, np.nan, np.inf, "3", 1e-9):
        with pytest.raises(ValueError, match="weight of b"):
            playmill.mix({"a": (early, 1), "b": (early, weight)})
    for options in ({"start": 101}, {"rank": 1}, {"workers": 0}, {"weights": {"c": np.ones(90)}}):
        with pytest.raises(ValueError, match=next(iter(options))):
            mixed(arms).batches(4, **options)
    with pytest.raises(TypeError):
        mixed(arms).batches(4, weights=np.ones(100))


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    record(project := Project(tmp_path_factory.mktemp("video")), [768, 256])
    return project.build(**WHOLE)


@pytest.mark.filterwarnings("ignore:buffer_mb=")
@pytest.mark.parametrize("world_size", [1, 2])
def test_all_the_ranks_together_decode_each_clip_about_once(video, monkeypatch, world_size):
    calls, decode, seen = [], h264.decode, []
    monkeypatch.setattr(h264, "decode", lambda *arguments: calls.append(decode(*arguments)))
    for rank in range(world_size):
        data = playmill.open_dataset(video)
        is_long = data.labels.recording == "play000.npz"
        both = playmill.mix({"long": (data.subset(is_long), 3), "short": (data.subset(~is_long), 1)})
        epoch = joined(both.batches(4, rank=rank, world_size=world_size, workers=1, buffer_mb=13 * CLIP_MB))
        assert np.array_equal(shown(epoch["frames"]), epoch["action"].astype(int))
        seen += epoch["action"][:, 0].astype(int).tolist()
    assert sorted(seen) == list(range(1024))
    assert 32 <= len(calls) <= 1.2 * 32


def test_a_small_buffer_is_warned_of_and_each_dataset_has_its_own_mirror(video):
    both = mixed([video, video], (1, 1))
    with pytest.warns(UserWarning, match="buffer_mb"):
        both.batches(64, buffer_mb=8 * CLIP_MB)
    options = {"augment": {"b": playmill.Augment(flip=0.5, negate=["action_0"])}, "start": 1900}
    epoch = joined(both.batches(16, **options))
    is_mirrored = epoch["action"][:, 0] < 0
    assert set(epoch["dataset"][is_mirrored]) == {1}
    upright = np.where(is_mirrored.reshape(-1, 1, 1, 1, 1), epoch["frames"][..., ::-1], epoch["frames"])
    assert np.array_equal(shown(upright), abs(epoch["action"]).astype(int))
    of_a_rank = joined(both.batches(5, rank=1, world_size=2, **options))
    assert_same_batch(of_a_rank, {name: values[1::2] for name, values in epoch.items()})


def test_evaluate_scores_each_dataset_once_and_a_class_that_it_lacks_is_wrong(games):
    result = playmill.evaluate(lambda batch: np.eye(4)[np.where(numbers(batch) % 1000 < 6, 0, 2)], mixed(games, (1, 1)))
    of_doom, of_quake = (2 + 8) / 30, 3 / 10  # It says left for six steps, and then fire.
    assert (result.samples, result.accuracy) == (40, pytest.approx((of_doom + of_quake) / 2))
    assert result.by_dataset["b"].recall == {"jump": 0, "left": 3 / 5}
    assert result.by_episode[["dataset", "samples", "accuracy"]].to_numpy().tolist() == [
        ["a", 30, of_doom],
        ["b", 10, of_quake],
    ]


def test_evaluate_ignores_the_controls_that_a_dataset_lacks(arms):
    result = playmill.evaluate(lambda batch: batch["action"] + [1, 2, 3, 4], mixed(arms))
    assert {name: each["mae"] for name, each in result.by_dataset["b"].controls.items()} == {
        "grip": 3,
        "pan": 1,
        "roll": 4,
    }
    assert result.mse == pytest.approx(0.75 * (1 + 4) / 2 + 0.25 * (9 + 1 + 16) / 3)


@pytest.mark.slow
def test_pytorch_gives_the_batches_of_each_epoch_through_spawned_workers(arms):
    require_package("torch")
    from torch.utils.data import DataLoader

    from playmill.torch import IterableDataset, MapDataset

    both, share = mixed(arms), {"rank": 1, "world_size": 2}
    dataset = IterableDataset(both, batch_size=8, **share)
    dataset.set_epoch(2, start=16)
    loader = DataLoader(dataset, batch_size=None, num_workers=2, multiprocessing_context="spawn")
    assert len(loader) == 6
    assert_same_batch(joined(loader), joined(both.batches(8, epoch=2, start=16, **share)))
    with pytest.raises(TypeError):
        MapDataset(both)
    with pytest.raises(ValueError, match="consecutive"):
        IterableDataset(both, batch_size=8, consecutive=True)
