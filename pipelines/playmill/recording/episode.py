"""Writes one episode's steps to its file on a background thread, so that the game does not wait for the disk."""

from collections import defaultdict, deque
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

import numpy as np

from playmill.model.own_columns import INFO
from playmill.recording.growing_npz import GrowingNpz
from playmill.recording.info import as_array
from playmill.tables.columns import Array, Columns

_BLOCK_BYTES, _BLOCK_STEPS = 1 << 20, 1024
_MOST_WAITING_BYTES = 64 << 20

Receipt = SimpleQueue[None]
"""A queue on which a caller waits for one job of the writer's thread: `get` returns once the job is done."""


class EpisodeWriter:
    """Writes one episode's steps to an NPZ file on a thread. If the thread falls far behind, `add` waits for it.

    A signal handler may call `finish` in the middle of `add` or of `finish`. That is safe because only the thread takes
    steps out of the queue and touches the file, and because a `SimpleQueue` is reentrant. A `ThreadPoolExecutor` would
    not do: a handler can deadlock on the lock of a future, and the pool takes no work once the main thread has ended.
    """

    def __init__(self, path: Path, started: float) -> None:
        self.path, self.started = path, started
        self._file = GrowingNpz(path)
        self._jobs: SimpleQueue[tuple[Callable[[], None], Receipt] | None] = SimpleQueue()
        self._unwritten: deque[Columns] = deque()
        self._info: defaultdict[str, dict[int, Array]] = defaultdict(dict)
        """Each key's values by step. They are written last, since their types and gaps are known only then."""
        self._receipts: deque[Receipt] = deque()
        self._added = self._written = 0
        self._ending: tuple[Columns, bool] | None = None
        self._is_saved = self._is_stopped = False
        self._failure: Exception | None = None
        Thread(target=self._work, name="playmill-recorder", daemon=True).start()

    @property
    def steps(self) -> int:
        return self._added

    @property
    def has_ended(self) -> bool:
        """Whether the episode can take no more steps, because it is being saved or a write has failed."""
        return bool(self._ending or self._failure)

    def add(self, step: Columns) -> None:
        step_bytes = sum(values.nbytes for name, values in step.items() if not name.startswith(INFO))
        self._unwritten.append(step)
        self._added += 1
        block_steps = min(_BLOCK_STEPS, -(-_BLOCK_BYTES // step_bytes))
        if self._added % block_steps == 0:
            self._receipts.append(self._submit(lambda: self._write(block_steps)))
            while len(self._receipts) * block_steps * step_bytes > _MOST_WAITING_BYTES:
                self._receipts.popleft().get()

    def finish(self, last_rows: Columns, *, terminated: bool) -> Path:
        """Ends the episode, waits until its file is saved, and returns the path. Raises the error of a failed write.

        `last_rows` are appended to the file's arrays. The last step is flagged as terminated, or else as truncated. A
        second call only waits.
        """
        self._ending = self._ending or (last_rows, terminated)
        self._submit(self._save).get()
        self._is_stopped = True
        self._jobs.put(None)
        if self._failure:
            raise self._failure
        return self.path

    def _submit(self, job: Callable[[], None]) -> Receipt:
        """Queues a job for the thread, and returns a receipt to wait on. A stopped thread skips the job."""
        receipt = Receipt()
        self._jobs.put((job, receipt))
        if self._is_stopped:  # This is checked last, since a signal handler may stop the thread at any line above.
            receipt.put(None)
        return receipt

    def _work(self) -> None:
        for job, receipt in iter(self._jobs.get, None):
            try:
                if not (self._failure or self._is_saved):
                    job()
            except Exception as error:  # An episode that lacks some steps is not kept.
                self._failure = error
                self._file.close()
            receipt.put(None)

    def _write(self, count: int) -> None:
        if block := [self._unwritten.popleft() for _ in range(count)]:
            for number, step in enumerate(block, self._written):
                for name in [each for each in step if each.startswith(INFO)]:
                    self._info[name][number] = step.pop(name)
            self._file.append({name: np.stack([step[name] for step in block]) for name in block[0]})
            self._written += count

    def _save(self) -> None:
        assert self._ending
        last_rows, terminated = self._ending
        self._write(len(self._unwritten))
        is_last = np.arange(self._written) == self._written - 1
        self._file.append(last_rows | {"terminated": is_last & terminated, "truncated": is_last & (not terminated)})
        self._file.append({name: as_array(by_step, self._written) for name, by_step in self._info.items()})
        self._file.finish()
        self._file.close()
        self._is_saved = True
