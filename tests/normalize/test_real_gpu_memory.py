"""The budget, as CuPy's own pool counts it. test_every_backend.py checks a real card's bits."""

from dataclasses import replace

import pytest

from normalize.cases import FULL_SIZE
from normalize.oracle import expected
from normalize.running import collect_in_threads
from support.reference import assert_same_bits

pytestmark = pytest.mark.gpu


@pytest.fixture
def pool(real_gpu):
    """A pool of its own, because the default one keeps the blocks of earlier tests."""
    import cupy

    pool = cupy.cuda.MemoryPool()
    cupy.cuda.set_allocator(pool.malloc)
    yield pool
    cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)


@pytest.mark.parametrize("budget", [3_000_000, 64_000_000, 512_000_000])
def test_the_pool_stays_within_the_budget(real_gpu, pool, budget):
    case = replace(FULL_SIZE, count=101)
    picks_of_each = [case.picks(seed) for seed in range(4)]
    results = collect_in_threads(real_gpu.GpuBackend(case.program(), budget, callers=4), picks_of_each)
    assert 0 < pool.total_bytes() <= budget
    for found, picks in zip(results, picks_of_each, strict=True):
        assert_same_bits(found, expected(case, picks))
