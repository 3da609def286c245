"""What every back end promises. The fake cards run the real gpu.py, and kernel.cu compiled for the host."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from normalize.cases import CASES, FULL_SIZE, Case
from normalize.oracle import expected
from normalize.running import collect, collect_in_threads, open_gpu
from playmill.normalize.cpu import CpuBackend
from playmill.normalize.picks import BLANK, ArrayFrames
from support.reference import assert_same_bits


@pytest.fixture(params=["cpu", "lazy_card", "eager_card", pytest.param("real_gpu", marks=pytest.mark.gpu)])
def open_backend(request):
    if request.param == "cpu":
        return lambda program, callers=1: CpuBackend(program)
    device = request.getfixturevalue(request.param)
    return partial(open_gpu, device if request.param == "real_gpu" else device.gpu)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_gives_the_bits_of_the_plain_formula(open_backend, case):
    picks = case.picks()
    assert_same_bits(collect(open_backend(case.program()), picks), expected(case, picks))


@pytest.mark.parametrize("case", [Case("small", count=101), FULL_SIZE], ids=str)
def test_fills_the_callers_array(open_backend, case):
    picks = case.picks()
    wanted = expected(case, picks)
    out = np.full(wanted.shape, np.nan, wanted.dtype)
    open_backend(case.program()).fill(picks, out)
    assert_same_bits(out, wanted)


def test_the_last_chunk_holds_only_what_is_left(open_backend):
    picks = FULL_SIZE.picks()
    *whole, last = [len(chunk) for chunk in open_backend(FULL_SIZE.program()).stream(picks)]
    assert len(set(whole)) == 1
    assert 0 < last < whole[0]
    assert sum(whole) + last == len(picks)


def test_chunks_are_contiguous_so_that_they_can_be_written_as_they_are(open_backend):
    chunks = open_backend(FULL_SIZE.program()).stream(FULL_SIZE.picks())
    assert {chunk.flags.c_contiguous for chunk in chunks} == {True}


def test_no_picks_give_no_chunks(open_backend):
    case = Case("empty", count=0)
    assert list(open_backend(case.program()).stream(case.picks())) == []


def test_leaves_its_input_unchanged(open_backend):
    picks, untouched = FULL_SIZE.picks(), FULL_SIZE.picks()
    collect(open_backend(FULL_SIZE.program()), picks)
    for name in ("recordings", "slots", "hidden"):
        assert_same_bits(getattr(picks, name), getattr(untouched, name))
    for store in set(picks.recordings):
        assert_same_bits(picks.frames_of(store).frames, untouched.frames_of(store).frames)
        assert picks.frames_of(store).frames.flags.writeable


def test_reads_stores_that_are_mapped_read_only(open_backend, tmp_path):
    case = Case("mapped")
    picks = case.picks()
    for store in set(picks.recordings):
        np.save(tmp_path / f"{store}.npy", picks.frames_of(store).frames)
    mapped = replace(picks, frames_of=lambda store: ArrayFrames(np.load(tmp_path / f"{store}.npy", mmap_mode="r")))
    assert_same_bits(collect(open_backend(case.program()), mapped), expected(case, picks))


def test_a_blank_needs_no_frame_in_its_store(open_backend):
    case = Case("empty-store", blank_share=1)
    picks = replace(case.picks(), frames_of=lambda _: ArrayFrames(np.empty((0, *case.frame_shape), np.uint8)))
    assert (picks.slots == BLANK).all()
    assert_same_bits(collect(open_backend(case.program()), picks), expected(case, picks))


def test_callers_that_take_turns_keep_their_own_chunks(open_backend):
    backend = open_backend(FULL_SIZE.program(), callers=2)
    picks_of_each = [FULL_SIZE.picks(seed) for seed in range(2)]
    streams = [backend.stream(picks) for picks in picks_of_each]
    turns = [np.stack(chunks) for chunks in zip(*streams, strict=True)]
    assert_same_bits(np.concatenate(turns, axis=1), [expected(FULL_SIZE, picks) for picks in picks_of_each])


def test_serves_more_threads_than_it_was_opened_for(open_backend):
    case = Case("threads", count=211)
    picks_of_each = [case.picks(seed) for seed in range(6)]
    results = collect_in_threads(open_backend(case.program(), callers=2), picks_of_each)
    assert_same_bits(np.stack(results), [expected(case, picks) for picks in picks_of_each])


def test_a_caller_that_stops_early_does_not_harm_the_next(open_backend):
    backend = open_backend(FULL_SIZE.program())
    stopped = backend.stream(FULL_SIZE.picks(seed=1))
    next(stopped)
    stopped.close()
    picks = FULL_SIZE.picks()
    assert_same_bits(collect_in_threads(backend, [picks])[0], expected(FULL_SIZE, picks))


def test_a_store_that_cannot_be_opened_does_not_harm_the_next_caller(open_backend, tmp_path):
    case = Case("missing-store")
    backend, picks = open_backend(case.program()), case.picks()
    with pytest.raises(FileNotFoundError):
        collect(backend, replace(picks, frames_of=lambda _: ArrayFrames(np.load(tmp_path / "missing.npy"))))
    assert_same_bits(collect_in_threads(backend, [picks])[0], expected(case, picks))
