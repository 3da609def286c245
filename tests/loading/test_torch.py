import copy
import json
import math
import multiprocessing
import os
import subprocess
import sys
from itertools import islice
from types import SimpleNamespace

import pytest

import playmill
from loading.made import assert_same_batch, ids, joined
from support.tools import require_package


@pytest.fixture(scope="module")
def pt():
    require_package("torch")
    import torch

    from playmill.torch import IterableDataset, MapDataset

    loader = torch.utils.data.DataLoader
    return SimpleNamespace(
        Loader=loader, Map=MapDataset, Iterable=IterableDataset, group=torch.distributed, manual_seed=torch.manual_seed
    )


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


def test_text_comes_as_strings(pt, steps):
    data = playmill.open_dataset(steps.path, only=["label", "task"])
    assert pt.Map(data)[0]["task"] == ""
    for loader in (pt.Loader(pt.Map(data), batch_size=3), pt.Loader(pt.Iterable(data, batch_size=3), batch_size=None)):
        assert next(iter(loader))["task"] == [""] * 3


def workers_of(method, persistent):
    if method and method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system cannot {method}")
    return {"num_workers": 2, "multiprocessing_context": method, "persistent_workers": persistent} if method else {}


@pytest.mark.parametrize(
    ("method", "persistent"),
    [
        (None, False),
        ("fork", False),
        ("fork", True),
        pytest.param("spawn", False, marks=pytest.mark.slow),
        pytest.param("spawn", True, marks=pytest.mark.slow),
    ],
)
def test_each_pass_is_the_next_epoch_until_set_epoch_chooses_one(pt, steps, method, persistent):
    dataset = pt.Iterable(steps, batch_size=8, seed=3)
    loader = pt.Loader(dataset, None, **workers_of(method, persistent))
    epochs = [ids(steps.batches(8, seed=3, epoch=epoch)) for epoch in range(8)]

    def one_pass():
        pt.manual_seed(0)  # As some programs do, which gives the workers of every pass the same seeds.
        return ids(loader)

    assert one_pass() == epochs[0]
    assert ids(islice(loader, 1)) == epochs[1][:8]
    assert ids(dataset) == epochs[2]
    assert one_pass() == epochs[3]
    dataset.set_epoch(7)
    assert [one_pass(), ids(dataset)] == [epochs[7]] * 2


def test_passes_go_on_past_those_that_are_remembered_and_a_copy_counts_its_own(pt, steps):
    dataset = pt.Iterable(steps, batch_size=50)
    for _ in range(70):
        iter(dataset)
    loader = pt.Loader(copy.deepcopy(dataset), None, **workers_of("fork", False))
    assert [ids(loader), ids(loader), ids(dataset)] == [ids(steps.batches(50, epoch=epoch)) for epoch in (70, 71, 70)]


TRAINING = """
import json, sys
import torch
import playmill
from playmill.torch import IterableDataset

def train(rank, dataset, loaders):
    torch.distributed.init_process_group("gloo", init_method=sys.argv[2], rank=rank, world_size=2)
    passes = []
    for options, count in loaders:
        loader = torch.utils.data.DataLoader(dataset, None, **options)
        passes += [torch.cat([batch["sample_id"] for batch in loader]).tolist() for _ in range(count)]
    with open(f"{rank}.json", "w") as file:
        json.dump({"passes": passes, "length": len(loader)}, file)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()

if __name__ == "__main__":
    dataset = IterableDataset(playmill.open_dataset(sys.argv[1]), batch_size=8)
    torch.multiprocessing.start_processes(train, (dataset, json.loads(sys.argv[4])), 2, start_method=sys.argv[3])
"""


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_dataset_that_was_made_before_the_process_group_gives_each_rank_its_share(pt, steps, tmp_path, method):
    loaders = [(workers_of(method, False), 1), ({}, 1), (workers_of(method, True), 2)]
    (tmp_path / "train.py").write_text(TRAINING)
    command = [sys.executable, "train.py", steps.path, (tmp_path / "group").as_uri(), method, json.dumps(loaders)]
    loopback = {"GLOO_SOCKET_IFNAME": {"linux": "lo", "darwin": "lo0"}.get(sys.platform, "")}
    subprocess.run(command, cwd=tmp_path, env=os.environ | loopback, check=True, timeout=300)

    everyone = [ids(steps.batches(8, epoch=epoch))[: len(steps) // 2 * 2] for epoch in range(4)]
    for rank in range(2):
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == {
            "passes": [order[rank::2] for order in everyone],
            "length": math.ceil(len(steps) // 2 / 8),
        }


def test_running_workers_learn_of_a_process_group_that_began_after_them(pt, steps, monkeypatch):
    dataset = pt.Iterable(steps, batch_size=8)
    loader = pt.Loader(dataset, None, **workers_of("fork", True))
    next(iter(loader))
    for name, value in {"is_initialized": True, "get_rank": 2, "get_world_size": 4}.items():
        monkeypatch.setattr(pt.group, name, lambda value=value: value)
    dataset.set_epoch(0)
    assert ids(loader) == ids(steps.batches(100))[2::4]


def test_a_batch_size_of_zero_is_not_taken_for_none(pt, steps):
    with pytest.raises(ValueError, match="at least 1"):
        pt.Iterable(steps, batch_size=0)
