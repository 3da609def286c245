"""Which samples an epoch has, and in what order."""

import math
import multiprocessing
import pickle
import sys
from itertools import islice

import numpy as np
import pytest

import playmill
from loading.made import assert_same_batch, ids, joined, numbered_steps
from playmill.loading.order import epoch_key, shuffled
from playmill.merge.weights import ClassWeights


@pytest.mark.parametrize("seed", range(25))
def test_ranks_share_what_is_left_once_and_in_equal_batches(steps, seed):
    size, ranks, start = np.random.default_rng(seed).integers([1, 1, 0], [40, 9, 101]).tolist()
    whole = ids(steps.batches(1000, seed=seed))
    assert sorted(whole) == sorted(steps.labels.sample_id)
    each, seen = (100 - start) // ranks, []
    for rank in range(ranks):
        epoch = steps.batches(size, seed=seed, rank=rank, world_size=ranks, start=start)
        assert len(epoch) == math.ceil(each / size)
        batches = list(epoch)
        assert [len(batch["obs"]) for batch in batches] == [min(size, each - at) for at in range(0, each, size)]
        seen += ids(batches)
    assert sorted(seen) == sorted(whole[start : start + each * ranks])


@pytest.mark.parametrize("call", [{"start": 100}, {"world_size": 101}])
def test_an_epoch_with_nothing_left_has_no_batches(steps, call):
    assert list(steps.batches(8, **call)) == []


@pytest.mark.parametrize("balance", [False, True])
def test_a_run_resumes_exactly_on_another_number_of_ranks(steps, balance):
    def by_step(size, ranks, start):
        shares = [steps.batches(size, rank=n, world_size=ranks, start=start, balance=balance) for n in range(ranks)]
        return [sorted(ids(step)) for step in zip(*shares, strict=True)]

    assert by_step(3, 4, 0)[:3] + by_step(6, 2, 36) == by_step(12, 1, 0)


def test_the_order_is_the_same_on_every_machine_and_release():
    assert shuffled(np.arange(10), epoch_key(1, 2)).tolist() == [9, 6, 8, 2, 4, 5, 7, 0, 1, 3]
    balanced = ClassWeights([labels := np.arange(10) // 8]).of(labels)
    assert shuffled(np.arange(10), epoch_key(1, 2), balanced).tolist() == [9, 4, 3, 0, 9, 7, 4, 9, 6, 1]


def test_seed_and_epoch_decide_the_order_but_size_and_workers_do_not(steps):
    assert ids(steps.batches(7, workers=1)) == ids(steps.batches(64, workers=5))
    assert len({tuple(ids(steps.batches(64, seed=seed, epoch=epoch))) for seed in (0, 1) for epoch in (0, 1)}) == 4


def test_any_sample_is_as_likely_to_come_first_whatever_its_shard():
    firsts = [shuffled(np.arange(10), epoch_key(0, epoch))[0] for epoch in range(2000)]
    assert np.bincount(firsts, minlength=10) == pytest.approx([200] * 10, abs=50)


def test_every_tensor_of_a_batch_belongs_to_its_sample_id(steps):
    found = joined(steps.batches(7))
    rows = steps.labels.set_index("sample_id").loc[found["sample_id"]]
    assert found["obs"].tolist() == [[[step, -step]] for step in rows["index"]]
    assert found["label"].tolist() == [(step >= 80) + 2 * (step >= 95) for step in rows["index"]]


def test_the_weight_column_gives_each_class_the_same_total(steps):
    weights = {0: 100 / 3 / 80, 1: 100 / 3 / 15, 3: 100 / 3 / 5}
    assert steps.labels.weight.tolist() == pytest.approx([weights[label] for label in steps.labels.label])


@pytest.mark.parametrize(("below", "shares"), [(4, [1 / 3, 1 / 3, 0, 1 / 3]), (3, [1 / 2, 1 / 2])])
def test_balance_draws_the_classes_of_a_subset_evenly_and_reaches_every_sample(steps, below, shares):
    data = steps.subset(steps.labels.label < below)
    drawn = joined(batch for epoch in range(40) for batch in data.batches(100, epoch=epoch, balance=True))
    assert np.bincount(drawn["label"]) / (40 * len(data)) == pytest.approx(shares, abs=0.03)
    assert set(drawn["sample_id"]) == set(data.labels.sample_id)


def test_a_subset_of_a_subset_is_a_dataset_of_just_those_samples(steps):
    even = steps.subset(steps.labels["index"] % 2 == 0)
    data = pickle.loads(pickle.dumps(even.subset(even.labels["index"] < 20)))
    assert (len(data), list(data.labels.index)) == (10, list(range(10)))
    assert data[:]["obs"][:, 0, 0].tolist() == data.labels["index"].tolist()
    assert sorted(joined(data.batches(3))["obs"][:, 0, 0]) == list(range(0, 20, 2))
    assert_same_batch(even[:], steps[steps.labels["index"] % 2 == 0])


@pytest.mark.parametrize(
    ("mask", "error", "message"),
    [
        ([True], ValueError, "100 booleans"),
        (range(100), ValueError, "100 booleans"),
        ([False] * 100, playmill.PlaymillError, "would be empty"),
    ],
)
def test_a_wrong_or_empty_mask_is_refused(steps, mask, error, message):
    with pytest.raises(error, match=message):
        steps.subset(mask)


@pytest.mark.parametrize(
    "call",
    [
        *({"size": 0}, {"rank": 1}, {"rank": -1}, {"world_size": 0}, {"start": -1}, {"start": 101}),
        *({"hide_map_prob": 1.5}, {"device": "cuda:1"}, {"workers": 0}),
    ],
    ids=str,
)
def test_a_wrong_argument_is_named_before_the_first_batch(steps, call):
    with pytest.raises(ValueError, match=next(iter(call))):
        steps.batches(**{"size": 8} | call)


@pytest.mark.parametrize(("call", "message"), [({"balance": True}, "needs a label"), ({"hide_map_prob": 1}, "box")])
def test_what_a_dataset_cannot_do_is_refused(project, call, message):
    project.record_arrays("a.npz", **numbered_steps([[0.5], [1.5]]))
    with pytest.raises(playmill.PlaymillError, match=message):
        playmill.open_dataset(project.build()).batches(8, **call)


def test_weights_set_each_samples_chance(steps):
    weights = steps.labels.label.map({0: 0, 1: 1, 3: 9})
    labels = np.concatenate([joined(steps.batches(64, epoch=epoch, weights=weights))["label"] for epoch in range(20)])
    assert np.bincount(labels) / 2000 == pytest.approx([0, 15 / 60, 0, 45 / 60], abs=0.03)
    assert 0 not in labels


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 2]}, "100 numbers"),
        ({"weights": {"maze": 2}}, "100 numbers"),
        ({"weights": np.full(100, np.nan)}, "lacks one of its keys"),
        ({"weights": np.arange(100) - 1}, "row 0 has -1"),
        ({"weights": np.zeros(100)}, "nothing to draw"),
        ({"weights": np.ones(100), "balance": True}, "multiply"),
    ],
)
def test_wrong_weights_are_refused(steps, options, message):
    with pytest.raises(ValueError, match=message):
        steps.batches(8, **options)


def test_a_second_loop_over_one_epoch_is_an_error(steps):
    epoch = steps.batches(30)
    assert len(ids(epoch)) == 100
    with pytest.raises(playmill.PlaymillError, match="for each pass"):
        ids(epoch)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_an_epoch_can_be_taken_a_few_batches_at_a_time(steps, count):
    epoch, taken = steps.batches(30), []
    with pytest.warns(UserWarning, match="for each pass"):  # noqa: PT031  It is the last round that warns.
        while part := list(islice(epoch, count)):
            taken += part
    assert ids(taken) == ids(steps.batches(30))


def test_a_second_loop_after_a_peek_is_not_silent_either(steps):
    next(epoch := steps.batches(30))
    assert len(list(epoch)) == 3
    with pytest.warns(UserWarning, match="for each pass"):
        assert not list(epoch)


def test_a_sorted_column_of_labels_goes_by_its_index(steps):
    labels = steps.labels.sort_values("index")
    assert set(steps.subset(labels.label == 3)[:]["label"]) == {3}
    assert set(joined(steps.batches(64, weights=labels.label == 1))["label"]) == {1}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_a_started_epoch_goes_on_in_a_forked_child_and_in_its_parent(steps):
    epoch, rest = steps.batches(10), ids(steps.batches(10))[10:]
    next(epoch)
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(ids(epoch) != rest), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert ids(epoch) == rest
