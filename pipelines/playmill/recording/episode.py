"""Writes one episode's steps to its file, on a thread beside the game's."""

from collections import deque
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

import numpy as np

from playmill.recording.growing_npz import GrowingNpz
from playmill.tables.columns import Columns

_BLOCK_BYTES, _BLOCK_STEPS = 1 << 20, 1024
_MOST_WAITING_BYTES = 64 << 20

Receipt = SimpleQueue[None]
"""Its `get` waits until a job is done."""


class _Writer:
    """Runs jobs in order on a thread of its own.

    A `ThreadPoolExecutor` would not do. It takes no work once the main thread has ended, and a signal handler can
    deadlock on the lock of a future. A `SimpleQueue` is safe in a signal handler.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], None], Receipt] | None] = SimpleQueue()
        self._is_stopped = False
        Thread(target=self._work, name="playmill-recorder", daemon=True).start()

    def submit(self, job: Callable[[], None]) -> Receipt:
        """Queues a job, which must not raise. After `stop`, it is skipped."""
        receipt = Receipt()
        self._jobs.put((job, receipt))
        if self._is_stopped:  # Asked last, since a signal handler may stop the writer at any line above.
            receipt.put(None)
        return receipt

    def stop(self) -> None:
        self._is_stopped = True
        self._jobs.put(None)

    def _work(self) -> None:
        for job, receipt in iter(self._jobs.get, None):
            job()
            receipt.put(None)


class Episode:
    """Hands steps to the writer in blocks. The game waits only if the writer falls far behind, so none is dropped.

    A signal handler may call `finish` in the middle of `add` or of `finish`. That is safe because only the writer
    takes steps out of the queue and touches the file.
    """

    def __init__(self, path: Path, started: float) -> None:
        self.path, self.started = path, started
        self._file, self._writer = GrowingNpz(path), _Writer()
        self._unwritten: deque[Columns] = deque()
        self._receipts: deque[Receipt] = deque()
        self._added = self._written = 0
        self._ending: tuple[Columns, bool] | None = None
        self._is_saved = False
        self._failure: Exception | None = None

    @property
    def has_ended(self) -> bool:
        """Whether it can take no more steps, since it is being saved or is lost."""
        return bool(self._ending or self._failure)

    def add(self, step: Columns) -> None:
        self._unwritten.append(step)
        self._added += 1
        step_bytes = sum(values.nbytes for values in step.values())
        block_steps = min(_BLOCK_STEPS, -(-_BLOCK_BYTES // step_bytes))
        if self._added % block_steps == 0:
            self._receipts.append(self._submit(lambda: self._write(block_steps)))
            while len(self._receipts) * block_steps * step_bytes > _MOST_WAITING_BYTES:
                self._receipts.popleft().get()

    def finish(self, last_rows: Columns, *, terminated: bool) -> Path:
        """Waits until the file is whole, or raises what stopped the writer. Only the first call's arguments count."""
        self._ending = self._ending or (last_rows, terminated)
        self._submit(self._save).get()
        self._writer.stop()
        if self._failure:
            raise self._failure
        return self.path

    def _submit(self, job: Callable[[], None]) -> Receipt:
        def attempt() -> None:
            try:
                if not (self._failure or self._is_saved):
                    job()
            except Exception as error:  # An episode that lacks some steps is not kept.
                self._failure = error
                self._file.close()

        return self._writer.submit(attempt)

    def _write(self, count: int) -> None:
        if block := [self._unwritten.popleft() for _ in range(count)]:
            self._file.append({name: np.stack([step[name] for step in block]) for name in block[0]})
            self._written += count

    def _save(self) -> None:
        assert self._ending
        last_rows, terminated = self._ending
        self._write(len(self._unwritten))
        is_last = np.arange(self._written) == self._written - 1
        self._file.append(last_rows | {"terminated": is_last & terminated, "truncated": is_last & (not terminated)})
        self._file.finish()
        self._file.close()
        self._is_saved = True
