"""Batches on a real card, while a model's kernels are queued on it and run late."""

import numpy as np
import pytest

import playmill
from support.reference import assert_same_bits

pytestmark = pytest.mark.gpu

SPIN = """extern "C" __global__ void spin(long long cycles) {
    for (const long long start = clock64(); clock64() - start < cycles;) {}
}"""
MILLISECOND = 2_000_000  # In cycles, on a fast card.


@pytest.fixture(scope="module", params=["normalized", "raw", "compact", "video"])
def data(request, cupy, tmp_path_factory):
    """A batch of 16 has 80 frames, so it goes through both lanes of a thread, and through each more than once."""
    from support.project import Project

    project, random = Project(tmp_path_factory.mktemp("drives")), np.random.default_rng(0)
    frames = random.integers(0, 256, (160, 27, 48, 3), np.uint8).repeat(10, axis=1).repeat(10, axis=2)
    project.record_arrays("a.npz", observations=frames, actions=random.integers(0, 3, len(frames)))
    return playmill.open_dataset(project.build(storage=request.param, stack=5))


@pytest.fixture
def keep_busy(cupy):
    """Queues a kernel that takes at least so many milliseconds, on CuPy's current stream."""
    kernel = cupy.RawKernel(SPIN, "spin")
    kernel.compile()
    return lambda milliseconds: kernel((1,), (1,), (np.int64(milliseconds * MILLISECOND),))


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch was built without CUDA")
    return torch


def assert_same_epoch(found, expected, download):
    for on_card, on_host in zip(found, expected, strict=True):
        assert on_card.keys() == on_host.keys()
        for name, values in on_host.items():
            assert_same_bits(download(on_card[name]), values)


@pytest.mark.parametrize("workers", [1, 8])
def test_a_slow_model_reads_the_right_bits_from_batches_that_were_dropped(data, keep_busy, workers):
    seen = []
    for epoch in range(2):
        for batch in data.batches(16, epoch=epoch, device="cuda", workers=workers):
            keep_busy(40)
            seen.append({name: values.copy() for name, values in batch.items()})
    expected = (batch for epoch in range(2) for batch in data.batches(16, epoch=epoch))
    assert_same_epoch(seen, expected, lambda values: values.get())


def test_pytorch_takes_batches_with_no_copy_and_reads_them_late(data, keep_busy, torch):
    seen = []
    for batch in data.batches(16, device="cuda"):
        tensors = {name: torch.from_dlpack(values) for name, values in batch.items()}
        assert tensors["frames"].data_ptr() == batch["frames"].data.ptr
        del batch
        keep_busy(40)
        seen.append({name: values.clone() for name, values in tensors.items()})
    assert_same_epoch(seen, data.batches(16), lambda values: values.cpu().numpy())


def test_a_tensor_that_is_kept_is_never_overwritten(data, torch):
    kept = [torch.from_dlpack(batch["frames"])[1:] for batch in data.batches(16, device="cuda")]
    for _ in data.batches(16, epoch=1, device="cuda"):
        pass
    for found, expected in zip(kept, data.batches(16), strict=True):
        assert_same_bits(found.cpu().numpy(), expected["frames"][1:])


def test_a_batch_is_whole_for_any_stream_as_soon_as_it_is_given(data, cupy):
    with cupy.cuda.Stream(non_blocking=True):
        assert_same_epoch(data.batches(16, device="cuda"), data.batches(16), lambda values: values.get())


def test_batches_arrive_while_the_models_kernel_still_runs(data, cupy, keep_busy):
    batches = data.batches(4, device="cuda")
    keep_busy(3000)
    model_is_done = cupy.cuda.Stream.null.record()
    kept = list(batches)
    assert not model_is_done.done
    assert_same_epoch(kept, data.batches(4), lambda values: values.get())


def test_epochs_that_are_left_early_do_no_harm_and_memory_does_not_grow(data, cupy, pool):
    used = []
    for epoch in range(12):
        next(data.batches(16, epoch=epoch, device="cuda", workers=2))
        expected = data.batches(16, epoch=epoch)
        assert_same_epoch(data.batches(16, epoch=epoch, device="cuda", workers=2), expected, cupy.asnumpy)
        used.append(pool.total_bytes())
    assert used[-1] <= 1.5 * used[2]
