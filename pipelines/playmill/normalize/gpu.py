"""Normalises frames on the GPU, by running a `Program` with the kernel in `kernel.cu`.

Frames go in chunks through a *lane*: a CUDA stream with its own pinned and device buffers for input and output. Each
calling thread keeps two lanes going, so that one chunk is on the card while it writes the one before to disk.
"""

import copy
import math
import queue
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

import cupy
import cupyx
import numpy as np
from numpy.typing import NDArray

from playmill.normalize.cpu import CpuBackend
from playmill.normalize.picks import BLANK, PICK_FIELDS, Picks, changes_of, planar_bytes, probe_picks
from playmill.normalize.program import Program

KERNEL_SOURCE = resources.files("playmill.normalize").joinpath("kernel.cu").read_text(encoding="utf-8")
ERRORS: tuple[type[BaseException], ...] = (
    cupy.cuda.memory.OutOfMemoryError,
    cupy.cuda.runtime.CUDARuntimeError,
    cupy.cuda.driver.CUDADriverError,
)
"""The exceptions that CuPy can raise while it runs a kernel that has already been compiled."""
OUT_OF_MEMORY_STATUS = 2
"""CUDA's `cudaErrorMemoryAllocation`, for which CuPy has no name in Python."""
_MOST_HELD_BYTES = 256 << 20
"""The most GPU memory kept for dropped batches that the model may still be reading, before the loader waits.

The limit is twice the largest such array, if that is more.
"""
_WORDS = {1: "unsigned char", 2: "unsigned short", 4: "unsigned int", 8: "unsigned long long"}
_THREADS_A_BLOCK = 256
_MOST_BLOCK_ROWS = 65535  # CUDA's limit on a grid's second axis.
_MOST_CALLERS = 8  # Copying frames into pinned memory is the slowest step, and each caller does its own.
_LANES_A_CALLER = 2
_PROBE_CHUNK_FRAMES = 2
_MOST_LANE_BYTES = 48 << 20  # A lane pins as much on the host, or up to twice: CuPy rounds to powers of two.
_ALLOCATION_UNIT = 512  # CuPy's pool rounds every buffer up to this.


def compiler_options(word: np.dtype[Any]) -> tuple[str, ...]:
    return (f"-DWORD={_WORDS[word.itemsize]}",)


def least_memory(program: Program) -> int:
    """Returns the least GPU memory, in bytes, in which a `GpuBackend` can run: for one thread, one frame at a time."""
    return _constant_bytes(program) + _LANES_A_CALLER * (_frame_bytes(program) + 3 * _ALLOCATION_UNIT)


def open_proven(
    program: Program, memory_bytes: int, callers: int, *, on_device: bool = False, are_planar: bool = False
) -> "GpuBackend":
    """Opens a `GpuBackend`, and raises unless it normalises some test frames to exactly the CPU's bits.

    It takes up to `memory_bytes` of the card, for `callers` threads. `on_device` also tests the method of that name,
    and `are_planar` says which layout of frames to test.
    """
    backend = _open_within(program, memory_bytes, callers)
    # The same buffers in small chunks, so that the probe goes down both lanes and uses one of them again.
    probed = copy.copy(backend)
    probed.chunk_frames = min(backend.chunk_frames, _PROBE_CHUNK_FRAMES)
    picks = probe_picks(program, are_planar=are_planar)
    _require_same_bits(
        program, picks, lambda each: probed.fill(each, np.empty((len(each), *program.shape), program.dtype))
    )
    if on_device:
        _require_same_bits(program, picks, lambda each: probed.on_device(each).get())
    return backend


def _require_same_bits(program: Program, picks: Picks, normalize: Callable[[Picks], NDArray[Any]]) -> None:
    """Raises unless the card normalises a few frames of noise, with every kind of change, to the CPU's bits."""
    turn = np.arange(len(picks))
    picks = replace(picks, changes=changes_of(turn, -turn, turn % 3 == 1, 1 + turn / 8, 1 - turn / 9, 1 + turn / 4))
    expected = CpuBackend(program).fill(picks, np.empty((len(picks), *program.shape), program.dtype))
    if wrong := np.count_nonzero(normalize(picks).view(program.word) != expected.view(program.word)):
        raise RuntimeError(f"{wrong:,} of {expected.size:,} values in a probe differ from the CPU's")


def _open_within(program: Program, memory_bytes: int, callers: int) -> "GpuBackend":
    """Opens a `GpuBackend`, halving `memory_bytes` for as long as the card or pinned host memory runs out.

    Raises if even `least_memory` cannot be had.
    """
    least = least_memory(program)
    while memory_bytes > least:
        try:
            return GpuBackend(program, memory_bytes, callers)
        except cupy.cuda.memory.OutOfMemoryError:
            pass
        except cupy.cuda.runtime.CUDARuntimeError as error:  # CuPy passes a failure to pin on as CUDA reports it.
            if error.status != OUT_OF_MEMORY_STATUS:
                raise
        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()
        memory_bytes //= 2
    return GpuBackend(program, least, callers)


class GpuBackend:
    """Normalises frames on the GPU, for up to `callers` threads at once.

    It allocates its buffers at the start, within `memory_bytes`, which must be at least `least_memory(program)`. It
    stays on the card that was current then, whichever thread calls it.
    """

    def __init__(self, program: Program, memory_bytes: int, callers: int) -> None:
        callers = min(callers, _MOST_CALLERS, memory_bytes // least_memory(program))
        lane_bytes = (memory_bytes - _constant_bytes(program)) // (callers * _LANES_A_CALLER)
        frames = min(lane_bytes - 3 * _ALLOCATION_UNIT, _MOST_LANE_BYTES) // _frame_bytes(program)
        self.chunk_frames = min(max(frames, 1), _MOST_BLOCK_ROWS)

        self._program = program
        kernel = _Kernel(program)
        self._idle: queue.SimpleQueue[list[_Lane]] = queue.SimpleQueue()
        for _ in range(callers):
            self._idle.put([_Lane(program, kernel, self.chunk_frames) for _ in range(_LANES_A_CALLER)])

    def stream(self, picks: Picks) -> Generator[NDArray[Any], None, None]:
        with self._lanes() as lanes:
            in_flight = None
            for number, chunk in enumerate(picks.chunks(self.chunk_frames)):
                lane = lanes[number % _LANES_A_CALLER]
                lane.start(chunk)
                if in_flight:
                    yield in_flight.finish()
                in_flight = lane
            if in_flight:
                yield in_flight.finish()

    def fill(self, picks: Picks, out: NDArray[Any]) -> NDArray[Any]:
        for number, chunk in enumerate(self.stream(picks)):
            out[number * self.chunk_frames :][: len(chunk)] = chunk
        return out

    def on_device(self, picks: Picks, out: Any = None) -> Any:
        """Normalises frames into the CuPy array `out`, or a new one. They go up as uint8, and are never copied back."""
        shape = (len(picks), *self._program.shape)
        out = empty_on_card(shape, self._program.dtype) if out is None else out.reshape(shape)
        with self._lanes() as lanes:
            for number, chunk in enumerate(picks.chunks(self.chunk_frames)):
                lane, start = lanes[number % _LANES_A_CALLER], number * self.chunk_frames
                lane.finish()
                lane.start(chunk, into=out[start : start + len(chunk)])
        return out

    @contextmanager
    def _lanes(self) -> Iterator[list["_Lane"]]:
        lanes = self._idle.get()
        try:
            yield lanes
        finally:
            try:
                # A caller that stops early leaves a chunk in flight, and CuPy would hand its buffers to
                # their next owner while the card still writes to them.
                for lane in lanes:
                    lane.finish()
            finally:
                self._idle.put(lanes)


class _Kernel:
    def __init__(self, program: Program) -> None:
        self._blocks = math.ceil(math.prod(program.area) / _THREADS_A_BLOCK)
        self._function = cupy.RawKernel(KERNEL_SOURCE, "normalize", options=compiler_options(program.word))
        self._function.compile()
        self._constants = [cupy.asarray(array) for array in program.constants()]
        # The lanes' streams do not wait for the default one.
        cupy.cuda.get_current_stream().synchronize()

    def launch(self, frames: Any, picks: Any, out: Any) -> None:
        self._function((self._blocks, len(picks)), (_THREADS_A_BLOCK,), (frames, picks, *self._constants, out))


class _Lane:
    def __init__(self, program: Program, kernel: _Kernel, size: int) -> None:
        self._kernel, self._device = kernel, cupy.cuda.runtime.getDevice()
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._frames, self._device_frames = _buffer_pair((size * program.bytes_in,), np.uint8)
        self._frame_shape = program.frame_shape
        self._picks, self._device_picks = _buffer_pair((size, PICK_FIELDS), np.int32)
        self._out, self._device_out = _buffer_pair((size, *program.shape), program.dtype)
        self._count = 0

    def start(self, picks: Picks, into: Any = None) -> None:
        """Queues the upload and normalisation of some frames on this CUDA stream, and does not wait for them.

        The result is copied back to the host for `finish` to return, unless `into` gives a CuPy array to hold it.
        """
        count = self._count = len(picks)
        staged_bytes = self._stage(picks)
        with cupy.cuda.Device(self._device), self._stream:  # CUDA's current device is per thread.
            if staged_bytes:
                self._device_frames[:staged_bytes].set(self._frames[:staged_bytes], stream=self._stream)
            self._device_picks[:count].set(self._picks[:count], stream=self._stream)
            self._kernel.launch(
                self._device_frames, self._device_picks[:count], self._device_out if into is None else into
            )
            if into is None:
                self._device_out[:count].get(stream=self._stream, out=self._out[:count], blocking=False)

    def finish(self) -> NDArray[Any]:
        self._stream.synchronize()
        return self._out[: self._count]

    def _stage(self, picks: Picks) -> int:
        """Copies each distinct frame into pinned memory once, and returns the bytes that they take."""
        shape = (planar_bytes(*self._frame_shape[:2]),) if picks.are_planar else self._frame_shape
        frames, staged = self._frames[: len(picks) * math.prod(shape)].reshape(len(picks), *shape), 0
        self._picks[: len(picks)] = picks.for_kernel()
        for store, positions in picks.by_recording():
            positions = positions[picks.slots[positions] != BLANK]
            slots, which = np.unique(picks.slots[positions], return_inverse=True)
            store.read(slots, frames[staged : staged + len(slots)])
            self._picks[positions, 0] = staged + which
            staged += len(slots)
        return staged * math.prod(shape)


def _buffer_pair(shape: tuple[int, ...], dtype: Any) -> tuple[NDArray[Any], Any]:
    return cupyx.empty_pinned(shape, dtype), cupy.empty(shape, dtype)


def _constant_bytes(program: Program) -> int:
    return sum(array.nbytes + _ALLOCATION_UNIT for array in program.constants())


def _frame_bytes(program: Program) -> int:
    return program.bytes_in + program.bytes_out + PICK_FIELDS * np.dtype(np.int32).itemsize


def empty_on_card(shape: tuple[int, ...], dtype: Any) -> Any:
    """Returns an array on the current card that any stream may write to at once."""
    return _memory_of(cupy.cuda.runtime.getDevice()).allocate(shape, dtype)


def empty_for_upload(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Returns an array on the host that `upload` can send at the full speed of the bus, if the host can pin it."""
    try:
        return np.asarray(cupyx.empty_pinned(shape, dtype))
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status != OUT_OF_MEMORY_STATUS:
            raise
        return np.empty(shape, dtype)


def upload(pairs: Iterable[tuple[NDArray[Any], Any]]) -> None:
    """Copies each NumPy array into its CuPy array on the current card, and waits for the copies."""
    stream = _memory_of(cupy.cuda.runtime.getDevice()).stream
    try:
        for on_host, on_card in pairs:
            on_card.set(on_host, stream=stream)
    finally:
        stream.synchronize()


class _HeldBlock(NamedTuple):
    memory: Any
    size: int
    last_use: Any
    """A CUDA event on the default stream, recorded after the array was dropped. Once it is done, the block is free."""


class _CardMemory:
    """Allocates batches on the card, in memory that can be filled while the model's kernels run.

    CuPy's pool keeps each stream's free blocks apart, and gives a block out again as soon as Python drops its array.
    The model's kernels on the default stream may then still have to read it. So batches take their blocks from a stream
    of their own, and a dropped block is held back until the default stream has done all that was queued before.
    """

    def __init__(self) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self._dropped: deque[tuple[Any, int]] = deque()
        self._held: deque[_HeldBlock] = deque()
        self._lock = threading.Lock()

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> Any:
        with self._lock:
            self._release_what_the_model_has_read()
        with self.stream:
            array = cupy.empty(shape, dtype)
        # Views and DLPack tensors keep the array alive. Its finalizer may run on any thread, so it calls no CUDA.
        weakref.finalize(array, self._dropped.append, (array.data, array.nbytes))
        return array

    def _release_what_the_model_has_read(self) -> None:
        while self._dropped:
            self._held.append(_HeldBlock(*self._dropped.popleft(), cupy.cuda.Stream.null.record()))
        while self._held and (self._held[0].last_use.done or self._holds_too_much()):
            self._held[0].last_use.synchronize()
            self._held.popleft()

    def _holds_too_much(self) -> bool:
        sizes = [block.size for block in self._held]
        return sum(sizes) > max(_MOST_HELD_BYTES, 2 * max(sizes))


@cache
def _memory_of(device: int) -> _CardMemory:
    """Returns the one batch allocator of a GPU. It outlives an epoch, since the model may still read the last batch."""
    return _CardMemory()
