"""What gpu.py sends to the card, when, and in how much memory."""

import numpy as np
import pytest

from normalize.cases import FULL_SIZE, UNIT, Case
from normalize.oracle import expected
from normalize.running import collect, open_gpu
from playmill.normalize.picks import BLANK, ArrayFrames, Picks
from support.reference import assert_same_bits


def test_each_distinct_frame_of_a_chunk_goes_up_once_as_uint8(lazy_card):
    case = Case("repeats", count=101)
    picks = case.picks()
    backend = lazy_card.gpu.GpuBackend(case.program(), 400_000, callers=1)
    collect(backend, picks)

    uploads = [each.reshape(-1, *case.frame_shape) for each in lazy_card.uploads if each.dtype == np.uint8]
    assert len(uploads) > 1
    for upload, chunk in zip(uploads, picks.chunks(backend.chunk_frames), strict=True):
        distinct = {(store, slot) for store, slot in zip(chunk.recordings, chunk.slots, strict=True) if slot != BLANK}
        assert sorted(map(bytes, upload)) == sorted(
            bytes(picks.frames_of(store).frames[slot]) for store, slot in distinct
        )


def test_blanks_send_no_pixels(lazy_card):
    case = Case("blanks", blank_share=1)
    collect(open_gpu(lazy_card.gpu, case.program()), case.picks())
    assert sum(array.nbytes for array in lazy_card.uploads) == case.count * 36  # Nine int32 a pick.


def test_the_next_chunk_is_on_the_card_while_the_caller_holds_this_one(lazy_card):
    backend = open_gpu(lazy_card.gpu, FULL_SIZE.program())
    states = [(lazy_card.launches, lazy_card.busy) for _ in backend.stream(FULL_SIZE.picks())]
    assert states == [(2, True), (3, True), (4, True), (4, False)]


def test_a_caller_that_stops_early_leaves_no_work_on_the_card(lazy_card):
    stream = open_gpu(lazy_card.gpu, FULL_SIZE.program()).stream(FULL_SIZE.picks())
    next(stream)
    assert lazy_card.busy
    stream.close()
    assert not lazy_card.busy


@pytest.mark.parametrize("callers", [1, 3, 16])
@pytest.mark.parametrize(
    ("case", "budget"),
    [
        *((Case("small", dtype="float64"), budget) for budget in (50_000, 123_457, 1_000_000)),
        *((Case("one-pixel", frame_shape=(1, 1, 3)), budget) for budget in (9_000, 30_001)),
        *((FULL_SIZE, budget) for budget in (3_000_000, 20_000_000)),
    ],
    ids=str,
)
def test_device_memory_stays_within_the_budget_and_is_put_to_use(lazy_card, case, budget, callers):
    picks = case.picks()
    found = collect(lazy_card.gpu.GpuBackend(case.program(), budget, callers), picks)
    assert budget / 2 < lazy_card.allocated_bytes <= budget
    assert_same_bits(found, expected(case, picks))


@pytest.mark.parametrize("case", [Case("small"), Case("one-pixel", frame_shape=(1, 1, 3)), FULL_SIZE], ids=str)
def test_the_least_memory_is_enough_for_one_frame_at_a_time(lazy_card, case):
    program, picks = case.program(), case.picks()
    least = lazy_card.gpu.least_memory(program)
    backend = lazy_card.gpu.GpuBackend(program, least, callers=4)
    assert_same_bits(collect(backend, picks), expected(case, picks))
    assert backend.chunk_frames == 1
    assert lazy_card.allocated_bytes <= least


def test_a_huge_budget_is_not_all_taken(lazy_card):
    lazy_card.gpu.GpuBackend(FULL_SIZE.program(), 10**9, callers=1)
    assert lazy_card.allocated_bytes < 128 << 20


def test_tiny_frames_do_not_overflow_the_grid(lazy_card):
    case = Case("tiny", UNIT, frame_shape=(1, 1, 1))
    frames = np.arange(256, dtype=np.uint8).reshape(256, 1, 1, 1)
    slots = np.arange(70_000, dtype=np.int32) % 256
    picks = Picks(lambda _: ArrayFrames(frames), np.zeros_like(slots), slots, np.zeros(len(slots), bool))
    found = collect(lazy_card.gpu.GpuBackend(case.program(), 10**8, callers=1), picks)
    assert_same_bits(found, (frames[slots] / 255).astype(np.float16))
