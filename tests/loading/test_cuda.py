import sys

import numpy as np
import pytest

import playmill
from loading.made import assert_same_batch, joined
from normalize.fake_card import FakeCard
from normalize.tools import require_gpu


@pytest.fixture(params=["lazy", "eager", pytest.param("real", marks=pytest.mark.gpu)])
def card(request, monkeypatch):
    if request.param == "real":
        require_gpu()
        return None
    card = FakeCard(request.getfixturevalue("host_compiler"), lazy=request.param == "lazy")
    card.install(monkeypatch, "playmill.loading.cuda_batches")
    return card


def downloaded(batches):
    return joined({name: values.get() for name, values in batch.items()} for batch in list(batches))


@pytest.mark.usefixtures("card")
@pytest.mark.parametrize("storage", ["normalized", "raw"])
def test_batches_on_the_card_have_the_bits_of_those_on_the_host(drives, storage):
    both, _ = drives
    found = downloaded(both[storage].batches(7, hide_map_prob=0.5, device="cuda", workers=2))
    assert_same_batch(found, joined(both["normalized"].batches(7, hide_map_prob=0.5)))


@pytest.mark.usefixtures("card")
@pytest.mark.parametrize("storage", ["normalized", "raw"])
@pytest.mark.parametrize("consecutive", [0, 1])
def test_a_batch_that_several_threads_fill_has_the_hosts_bits(project, monkeypatch, storage, consecutive):
    monkeypatch.setattr("playmill.loading.samples._PIECE_BYTES", 700)  # Three samples, so the last piece is shorter.
    frames = np.random.default_rng(0).integers(0, 256, (23, 6, 8, 3), np.uint8)
    project.record_arrays("a.npz", observations=frames, actions=np.arange(23) % 3)
    data = playmill.open_dataset(project.build(storage=storage))
    found = downloaded(data.batches(8, consecutive=consecutive, device="cuda", workers=3))
    assert_same_batch(found, joined(data.batches(8, consecutive=consecutive)))


@pytest.mark.usefixtures("card")
def test_float_images_are_normalised_on_the_host_and_sent_up(project):
    project.record_arrays("a.npz", observations=np.random.default_rng(0).random((5, 6, 8, 3)), actions=np.arange(5))
    data = playmill.open_dataset(project.build(storage="raw"))
    assert_same_batch(downloaded(data.batches(2, device="cuda")), joined(data.batches(2)))


@pytest.mark.parametrize("card", ["lazy"], indirect=True)
def test_raw_frames_go_up_as_uint8_to_the_card_that_the_caller_chose_and_arrive_before_the_batch(drives, card):
    with card.device(1):
        epoch = drives[0]["raw"].batches(40, device="cuda", workers=1)
    (batch,) = epoch
    assert not card.busy
    assert {values.device.id for values in batch.values()} == {1}
    *probes, frames = [each.reshape(-1, 6, 8, 3) for each in card.uploads if each.dtype == np.uint8]
    assert len(frames) == 48
    assert all(len(probe) < 8 for probe in probes)


def test_without_a_gpu_the_error_says_what_is_missing(steps, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(playmill.PlaymillError, match="CuPy is not installed"):
        steps.batches(8, device="cuda")


@pytest.mark.usefixtures("card")
@pytest.mark.parametrize("storage", ["raw", "compact", "video"])
def test_windows_resizing_and_augmentation_have_the_hosts_bits(project, storage):
    random = np.random.default_rng(0)
    seen = {"screen": random.integers(0, 256, (9, 17, 19, 3), np.uint8), "depth": random.random((9, 17, 19))}
    project.record_arrays("a.npz", **seen, actions=random.random((9, 1)))
    version = project.build(storage=storage, recipe={"resize": [6, 7]}, arrays={"observations": list(seen)})
    data = playmill.open_dataset(version, windows={"frames": [-2, 0], "action": range(3)}, pad="zeros")
    augment = playmill.Augment(2, 0.3, 0.3, 0.3, flip=0.5, negate=["action_0"])
    found = downloaded(data.batches(4, augment=augment, device="cuda"))
    assert_same_batch(found, joined(data.batches(4, augment=augment)))


def train_without_waiting(card, batches):
    """Queues a read of each batch on the default stream, as a model does, and drops the batch. Returns what is read."""
    seen = []
    for batch in batches:
        memory = {name: values.memory for name, values in batch.items()}
        card.current_stream().enqueue(lambda read=memory: seen.append({name: read[name].copy() for name in read}))
    return seen


@pytest.mark.parametrize("card", ["lazy"], indirect=True)
@pytest.mark.parametrize("storage", ["normalized", "raw"])
def test_batches_neither_wait_for_the_models_kernels_nor_overwrite_what_those_have_yet_to_read(drives, card, storage):
    data = drives[0][storage]
    seen = train_without_waiting(card, data.batches(2, device="cuda", workers=1))
    assert not seen
    card.current_stream().synchronize()
    assert_same_batch(joined(seen), joined(data.batches(2)))


@pytest.mark.parametrize("card", ["lazy"], indirect=True)
def test_a_loader_that_is_far_ahead_of_the_model_waits_and_uses_its_memory_again(drives, card):
    card.gpu._MOST_HELD_BYTES = 0
    data = drives[0]["normalized"]
    seen = train_without_waiting(card, data.batches(1, device="cuda", workers=1))
    card.current_stream().synchronize()
    assert_same_batch(joined(seen), joined(data.batches(1)))
    every_array = sum(-(-values.nbytes // 512) * 512 for batch in seen for values in batch.values())
    assert card.allocated_bytes < every_array / 3


@pytest.mark.parametrize("card", ["lazy"], indirect=True)
def test_a_host_that_can_pin_little_memory_gets_smaller_chunks(drives, card):
    card.most_pinned_bytes = 100_000
    data = drives[0]["raw"]
    assert_same_batch(downloaded(data.batches(7, device="cuda")), joined(data.batches(7)))
