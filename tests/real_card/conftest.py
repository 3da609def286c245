import pytest

from normalize.tools import require_gpu


@pytest.fixture(scope="session")
def cupy():
    require_gpu()
    import cupy

    return cupy


@pytest.fixture
def pool(cupy):
    """A memory pool of the test's own, because the default one keeps the blocks of earlier tests."""
    pool = cupy.cuda.MemoryPool()
    cupy.cuda.set_allocator(pool.malloc)
    yield pool
    cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)
