from types import SimpleNamespace

import pytest

from loading.made import assert_same_batch, ids, joined
from support.tools import require_package


@pytest.fixture(scope="module")
def pt():
    require_package("torch")
    import torch

    from playmill.torch import IterableDataset, MapDataset

    loader = torch.utils.data.DataLoader
    return SimpleNamespace(Loader=loader, Map=MapDataset, Iterable=IterableDataset, group=torch.distributed)


@pytest.mark.slow
def test_the_map_dataset_gives_every_sample_through_a_spawned_worker(pt, drives):
    both, _ = drives
    dataset = pt.Map(both["raw"])
    loader = pt.Loader(dataset, batch_size=16, num_workers=1, multiprocessing_context="spawn")
    assert_same_batch(joined(loader), both["normalized"][:])
    assert_same_batch({name: tensor.numpy() for name, tensor in dataset[3].items()}, both["normalized"][3])


@pytest.mark.slow
def test_spawned_workers_that_persist_give_the_batches_of_each_epoch_in_order(pt, steps):
    share = {"seed": 5, "rank": 1, "world_size": 3, "balance": True}
    dataset = pt.Iterable(steps, batch_size=4, **share)
    loader = pt.Loader(dataset, None, num_workers=2, multiprocessing_context="spawn", persistent_workers=True)
    for epoch, start, count in [(0, 0, 9), (1, 24, 7)]:
        dataset.set_epoch(epoch, start=start)
        assert len(loader) == count
        for found, wanted in zip(loader, steps.batches(4, epoch=epoch, start=start, **share), strict=True):
            assert_same_batch({name: tensor.numpy() for name, tensor in found.items()}, wanted)


def test_without_a_batch_size_the_iterable_dataset_gives_samples(pt, drives):
    data = drives[0]["raw"]
    loader = pt.Loader(pt.Iterable(data, hide_map_prob=0.5), batch_size=7)
    assert len(loader) == 6
    assert_same_batch(joined(loader), joined(data.batches(7, hide_map_prob=0.5)))


def test_ranks_default_to_those_of_the_process_group(pt, steps, monkeypatch):
    for name, value in {"is_initialized": True, "get_rank": 2, "get_world_size": 4}.items():
        monkeypatch.setattr(pt.group, name, lambda value=value: value)
    assert ids(pt.Iterable(steps, batch_size=8)) == ids(steps.batches(100))[2::4]


def test_a_batch_size_of_zero_is_not_taken_for_none(pt, steps):
    with pytest.raises(ValueError, match="at least 1"):
        pt.Iterable(steps, batch_size=0)
