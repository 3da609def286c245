"""Checks what the back end and the simulated card assume about CuPy against CuPy itself, where that needs no card."""

import weakref

from normalize.tools import require_cupy


def test_the_status_of_a_failed_allocation_is_the_one_that_shrinks_the_chunk():
    require_cupy()
    import cupy

    from playmill.normalize.gpu import OUT_OF_MEMORY_STATUS

    error = cupy.cuda.runtime.CUDARuntimeError(OUT_OF_MEMORY_STATUS)
    assert (error.status, str(error).partition(":")[0]) == (OUT_OF_MEMORY_STATUS, "cudaErrorMemoryAllocation")


def test_a_view_keeps_its_array_alive_and_the_memory_can_outlive_both():
    require_cupy()
    import cupy

    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(4096, 64, None, 0), 0)
    array, dropped = cupy.ndarray((4, 4), "float32", memory), []
    weakref.finalize(array, dropped.append, array.data)
    view = array[1:].reshape(-1)
    del array
    assert not dropped
    del view
    assert [each.ptr for each in dropped] == [4096]
