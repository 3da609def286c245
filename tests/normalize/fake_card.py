"""A stand-in for the part of CuPy that the GPU back end uses, with CuPy's signatures and checks.

A card does queued work at some moment between the call and the next `synchronize`. A lazy one here takes
the last moment, which exposes a result read too early. An eager one takes the first, which exposes a
buffer used again too early. As in CuPy's pool, a dropped array's memory goes at once to the next array of
its size on the same stream.
"""

import importlib.util
import math
import sys
import threading
import weakref
from collections import defaultdict
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

_POOL_UNIT = 512
_MOST_GRID_ROWS, _MOST_THREADS = 65535, 1024
_UNWRITTEN = 0xFF  # NaN as a float, and -1 as an index.
_GUARD_BYTES = 4096
_MEMORY_ALLOCATION, _LAUNCH_FAILURE = 2, 719


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    def __init__(self, message, status=_LAUNCH_FAILURE):
        super().__init__(message)
        self.status = status


class FakeCard:
    def __init__(self, compiler, lazy=True):
        self.compiler, self.lazy = compiler, lazy
        self.allocated_bytes = 0
        self.uploads = []
        """A copy of each array that `set` sent."""
        self.launches = 0
        self.free_bytes = math.inf
        """What the game has left."""
        self.pinned_bytes, self.most_pinned_bytes = 0, math.inf
        self.fails_after_launches = math.inf
        self.compile_error = None
        self.flips_a_bit = False
        self.compute_capability = "90"
        self.devices_used = set()
        self._streams, self._guards, self._pinned = [], [], []
        self._free_blocks = defaultdict(list)
        self._default_stream = self._new_stream(non_blocking=True)
        self.thread = _ThreadState(self._default_stream)
        self._modules = self._cupy_modules()
        self.gpu = self._load("playmill.normalize.gpu")
        """A private copy of playmill.normalize.gpu that runs on this card."""

    @property
    def busy(self):
        return any(work.func is not _Event.reach for stream in self._streams for work in stream.pending)

    def current_stream(self):
        return self.thread.streams[-1]

    def check_pinned(self, array):
        is_pinned = any(np.may_share_memory(array, pinned) for pinned in self._pinned)
        assert is_pinned or self.most_pinned_bytes < math.inf, "a pageable copy would block"

    def check_guards(self):
        assert all((guard == _UNWRITTEN).all() for guard in self._guards), "the kernel wrote outside a buffer"

    def install(self, monkeypatch, *users):
        """Be CuPy for the rest of a test. `users` name more modules that import it at their top."""
        self._replace_cupy(monkeypatch)
        monkeypatch.setitem(sys.modules, "playmill.normalize.gpu", self.gpu)
        for name in users:
            monkeypatch.setitem(sys.modules, name, self._load(name))

    def device(self, number=None):
        return _Device(self, self.thread.device if number is None else number)

    def _cupy_modules(self):
        stream_class = partial(self._new_stream)
        stream_class.null = self._default_stream
        cuda = SimpleNamespace(
            Device=self.device,
            Stream=stream_class,
            get_current_stream=self.current_stream,
            runtime=SimpleNamespace(
                getDevice=lambda: self.thread.device, getDeviceCount=lambda: 2, CUDARuntimeError=CUDARuntimeError
            ),
            nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
            memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
            driver=SimpleNamespace(CUDADriverError=type("CUDADriverError", (RuntimeError,), {})),
        )
        cupy = SimpleNamespace(cuda=cuda, empty=self._empty, asarray=self._asarray, RawKernel=partial(_RawKernel, self))
        cupy.get_default_memory_pool = lambda: SimpleNamespace(free_all_blocks=self._free_all_blocks)
        cupy.get_default_pinned_memory_pool = lambda: SimpleNamespace(free_all_blocks=self._free_pinned_blocks)
        return {"cupy": cupy, "cupyx": SimpleNamespace(empty_pinned=self._empty_pinned)}

    def _replace_cupy(self, monkeypatch):
        for name, module in self._modules.items():
            monkeypatch.setitem(sys.modules, name, module)

    def _load(self, name):
        spec = importlib.util.find_spec(name)
        module = importlib.util.module_from_spec(spec)
        # Not mock.patch.dict, which would also forget every library that the module is the first to import.
        with pytest.MonkeyPatch.context() as patch:
            self._replace_cupy(patch)
            spec.loader.exec_module(module)
        return module

    def _new_stream(self, *, non_blocking=False):
        assert non_blocking, "waiting for the default stream is not modelled"
        self._streams.append(stream := _Stream(self))
        return stream

    def _empty(self, shape, dtype=float):
        size = math.prod(shape) * np.dtype(dtype).itemsize
        free = self._free_blocks[self.thread.device, self.current_stream(), size]
        block = free.pop() if free else self._new_block(size)
        array = _DeviceArray(self, block.view(dtype).reshape(shape), self.thread.device)
        weakref.finalize(array.data, free.append, block)
        return array

    def _new_block(self, size):
        if self.allocated_bytes + size > self.free_bytes:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes.")
        self.allocated_bytes += math.ceil(size / _POOL_UNIT) * _POOL_UNIT
        memory = np.full(size + 2 * _GUARD_BYTES, _UNWRITTEN, np.uint8)
        self._guards += [memory[:_GUARD_BYTES], memory[-_GUARD_BYTES:]]
        return memory[_GUARD_BYTES:-_GUARD_BYTES]

    def _free_all_blocks(self):
        self.allocated_bytes = 0
        self._free_blocks.clear()

    def _free_pinned_blocks(self):
        self.pinned_bytes = 0

    def _asarray(self, a, *, blocking=False):
        assert a.flags.c_contiguous, "CuPy would keep the order of the axes in memory"
        array = self._empty(a.shape, a.dtype)
        self.current_stream().enqueue(np.copyto, array.memory, a.copy())
        if blocking:
            self.current_stream().synchronize()
        return array

    def _empty_pinned(self, shape, dtype=float):
        array = np.empty(shape, dtype)
        if self.pinned_bytes + array.nbytes > self.most_pinned_bytes:
            raise CUDARuntimeError("cudaErrorMemoryAllocation: out of memory", _MEMORY_ALLOCATION)
        self.pinned_bytes += array.nbytes
        self._pinned.append(array)
        array.view(np.uint8).fill(_UNWRITTEN)
        return array


class _Device:
    def __init__(self, card, number):
        self._thread, self._number, self.compute_capability = card.thread, number, card.compute_capability

    def __enter__(self):
        self._before, self._thread.device = self._thread.device, self._number

    def __exit__(self, *_):
        self._thread.device = self._before


class _ThreadState(threading.local):
    def __init__(self, default_stream):
        self.streams = [default_stream]
        self.device = 0


class _Stream:
    def __init__(self, card):
        self._card = card
        self.pending = []
        self._running = threading.Lock()  # Every thread shares the default stream.

    def __enter__(self):
        self._card.thread.streams.append(self)
        return self

    def __exit__(self, *_):
        self._card.thread.streams.pop()

    def enqueue(self, work, *arguments):
        self.pending.append(partial(work, *arguments))
        if not self._card.lazy:
            self.synchronize()

    def record(self):
        self.enqueue(_Event.reach, event := _Event(self))
        return event

    def synchronize(self, until=None):
        with self._running:
            while self.pending and not (until and until.done):
                self.pending.pop(0)()


class _Event:
    def __init__(self, stream):
        self._stream, self.done = stream, False

    def reach(self):
        self.done = True

    def synchronize(self):
        self._stream.synchronize(until=self)


class _MemoryPointer:
    """The block goes back to the pool when this is dropped."""


class _DeviceArray:
    def __init__(self, card, memory, device, base=None):
        self._card, self.memory, self.device = card, memory, SimpleNamespace(id=device)
        self.base, self.data, self.nbytes = base, _MemoryPointer() if base is None else base.data, memory.nbytes
        self.shape, self.dtype = memory.shape, memory.dtype

    def __len__(self):
        return len(self.memory)

    def __getitem__(self, part):
        assert isinstance(part, slice), "other indexing would allocate"
        return _DeviceArray(self._card, self.memory[part], self.device.id, base=self)

    def reshape(self, shape):
        return _DeviceArray(self._card, self.memory.reshape(shape), self.device.id, base=self)

    def set(self, arr, stream=None):
        self._check_partner(arr)
        self._card.uploads.append(arr.copy())
        (stream or self._card.current_stream()).enqueue(np.copyto, self.memory, arr)

    def get(self, stream=None, order="C", out=None, blocking=True):
        if out is None:
            out = np.empty_like(self.memory)
        else:
            self._check_partner(out)
        stream = stream or self._card.current_stream()
        stream.enqueue(np.copyto, out, self.memory)
        if blocking:
            stream.synchronize()
        return out

    def _check_partner(self, host):
        assert (host.shape, host.dtype) == (self.memory.shape, self.memory.dtype)
        assert host.flags.c_contiguous, "CuPy would copy through a buffer of its own"
        self._card.check_pinned(host)


class _RawKernel:
    def __init__(self, card, code, name, options=()):
        assert isinstance(options, tuple)
        self._card, self._source = card, (code, name, options)

    def compile(self):
        if self._card.compile_error:
            raise self._card.compile_error
        return self._card.compiler.kernel(*self._source)

    def __call__(self, grid, block, args):
        assert min(grid) >= 1
        assert grid[1] <= _MOST_GRID_ROWS
        assert math.prod(block) <= _MOST_THREADS
        assert {argument.device.id for argument in args} == {self._card.thread.device}
        if self._card.launches >= self._card.fails_after_launches:
            raise CUDARuntimeError("cudaErrorLaunchFailure: unspecified launch failure")
        self._card.launches += 1
        self._card.devices_used.add(self._card.thread.device)
        self._card.current_stream().enqueue(self._run, grid, block, [argument.memory for argument in args])

    def _run(self, grid, block, arrays):
        self.compile()(grid, block, arrays)
        arrays[-1].reshape(-1).view(np.uint8)[0] ^= self._card.flips_a_bit
        self._card.check_guards()
