"""Takes a game's steps, and writes a file for each episode, also when Python exits or is told to stop."""

import atexit
import datetime
import multiprocessing
import multiprocessing.util
import os
import secrets
import signal
import string
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import Any, Self

import numpy as np

from playmill.model.errors import PlaymillError, counted
from playmill.model.names import RECORDED_BY
from playmill.recording.episode import EpisodeWriter
from playmill.recording.steps import StepLayout
from playmill.tables.columns import Columns

_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP", "SIGBREAK")]
_open_recorders: set["Recorder"] = set()
_process_with_exit_hooks = 0
_forking_thread = threading.local()


class Recorder:
    """Records a game's steps, as an NPZ file for each episode, in a folder for the day under `captures`.

    Use one for each running game. A forked child may go on using its copy, and records episodes of its own.

    Args:
        captures: The folder of recordings. It is made if it does not exist.
        task: What the player is trying to do.
        action_names: A name for each control, or for each class where an action is one whole number.

    Example:
        ```python
        with playmill.Recorder("captures", action_names=["left", "right"]) as recorder:
            for screen, action in play():
                recorder.add(screen, action)
        ```
    """

    def __init__(self, captures: str | os.PathLike[str], *, task: str = "", action_names: Sequence[str] = ()) -> None:
        self._layout, self._task = StepLayout(action_names), str(task)
        self._captures = Path(captures).expanduser().absolute()
        self._captures.mkdir(parents=True, exist_ok=True)
        self._is_closed = False
        self._start_afresh()
        _watch(self)

    def _start_afresh(self) -> None:
        """Makes a new lock, and forgets any episode in progress without saving it, as a forked child must."""
        self._lock = threading.RLock()  # Reentrant, since a signal handler may interrupt the thread that holds it.
        self._episode: EpisodeWriter | None = None

    def __repr__(self) -> str:
        episode = self._episode
        state = f"{counted(episode.steps, 'step')} in this episode" if episode else "between episodes"
        return f"<playmill.Recorder to {self._captures}: {'closed' if self._is_closed else state}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add(
        self,
        observation: Any,
        action: Any,
        *,
        reward: float = 0,
        time: float | None = None,
        info: Mapping[str, Any] | None = None,
    ) -> None:
        """Records one step: what was seen, the action then taken, and its reward. The arrays are copied.

        A step that cannot be recorded, such as one whose shapes differ from the first step's, raises a ValueError.
        The episode so far is then saved and ended.

        Args:
            observation: An array, or a dict of them.
            action: A whole number for a class, floats for amounts, bools for buttons, or a dict of those.
            reward: What the action earned.
            time: The step's time in seconds. By default, the real time since the episode's first step.
            info: Numbers, vectors or text by name, which become columns of the dataset. A step may leave some out.

        Example:
            ```python
            recorder.add({"screen": screen, "speed": [speed]}, [0.5, -1.0], reward=1, info={"player": "a"})
            ```
        """
        now = perf_counter()
        with self._lock:
            if self._is_closed:
                raise ValueError("This recorder is closed: make a new one to record more.")
            if self._episode and self._episode.has_ended:  # The disk failed, or Ctrl-C stopped the wait for its file.
                self.end_episode()
            episode = self._episode
            if time is None:
                time = now - episode.started if episode else 0
            try:
                step = self._layout.copy_step(observation, action, reward, time, info)
            except ValueError:  # The step is refused. End the episode, so that the next step does not hide the gap.
                self.end_episode()
                raise
            episode = episode or self._new_episode(now)
            episode.add(step)
            self._episode = episode

    def end_episode(self, final_observation: Any = None, *, terminated: bool = False) -> Path | None:
        """Ends the episode, and returns its file once that is safe on the disk. Returns None if there was no step.

        Args:
            final_observation: What was seen after the last action.
            terminated: Whether the game ended the episode, and not a time limit or the player.

        Example:
            ```python
            file = recorder.end_episode(last_screen, terminated=True)
            ```
        """
        with self._lock:
            if not (episode := self._episode):
                return None
            try:
                last = {} if final_observation is None else self._layout.copy_observation(final_observation)
            except ValueError:
                self._save(episode, {}, terminated)
                raise
            return self._save(episode, last, terminated)

    def close(self) -> None:
        """Saves the episode in progress, and takes no more steps. Leaving a `with` block or exiting Python calls it."""
        with self._lock:
            self._is_closed = True
            try:
                self.end_episode()
            finally:
                if not self._episode:  # After Ctrl-C the episode is still being saved, and Python's exit must wait.
                    _release(self)

    def _new_episode(self, started: float) -> EpisodeWriter:
        _watch(self)  # This may be a forked child, which needs exit hooks of its own.
        # The random part keeps two recorders' files apart. It has no digits, which could be read as a date.
        letters = "".join(secrets.choice(string.ascii_lowercase) for _ in range(8))
        now = datetime.datetime.now()
        name = f"{now:%H-%M-%S}-{now.microsecond // 1000:03}-{letters}.npz"
        return EpisodeWriter(self._captures / f"{now:%Y-%m-%d}" / name, started)

    def _save(self, episode: EpisodeWriter, last_observation: Columns, terminated: bool) -> Path:
        # The file holds its own name, so that a build does not take two identical episodes for copies of one file.
        author = f"playmill.Recorder, as {episode.path.name}"
        texts = {"task": [self._task], "action_names": self._layout.action_names, RECORDED_BY: [author]}
        rows = {name: values[None] for name, values in last_observation.items()}
        rows |= {name: np.array(entries) for name, entries in texts.items() if entries}
        try:
            file = episode.finish(rows, terminated=bool(terminated))
        except Exception as error:
            self._episode = None
            cause = getattr(error, "strerror", None) or repr(error)
            raise PlaymillError(f"This episode is lost, since writing to {self._captures} failed: {cause}.") from error
        self._episode = None
        return file


def _watch(recorder: Recorder) -> None:
    """Installs exit hooks and signal handlers that save the recorder's episode when this process ends.

    Calling it again does no harm.
    """
    global _process_with_exit_hooks
    _open_recorders.add(recorder)
    _replace_handlers(signal.SIG_DFL, _save_and_stop)
    if _process_with_exit_hooks != os.getpid():
        _process_with_exit_hooks = os.getpid()
        atexit.register(_call_on_each, Recorder.close)
        if multiprocessing.parent_process():  # Up to Python 3.12.3, a forked `Process` skips `atexit`.
            multiprocessing.util.Finalize(None, _close_after_the_last_thread, exitpriority=0)


def _release(recorder: Recorder) -> None:
    """Takes a closed recorder off the list to save at exit. After the last, it restores the default signal handlers."""
    _open_recorders.discard(recorder)
    if not _open_recorders:
        _replace_handlers(_save_and_stop, signal.SIG_DFL)


def _replace_handlers(old: object, new: Callable[..., None] | signal.Handlers) -> None:
    """Sets `new` as the handler of each of SIGTERM, SIGHUP and SIGBREAK whose handler is now `old`.

    It does nothing outside the main thread.
    """
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) == old:
            with suppress(ValueError):  # Only the main thread may set a handler.
                signal.signal(number, new)


def _save_and_stop(number: int, _frame: object) -> None:
    """Handles a stop signal: saves every open recorder's episode, and then lets the signal end the process.

    It does nothing if the program has since installed its own handler, which calls this one.
    """
    if signal.getsignal(number) != _save_and_stop:  # The program has since set its own handler, which calls this one.
        return
    _call_on_each(Recorder.end_episode)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    raise SystemExit(128 + number)  # A container's first process is immune to the signal.


def _call_on_each(action: Callable[[Recorder], object]) -> None:
    for recorder in list(_open_recorders):
        try:
            action(recorder)
        except Exception:  # One full disk must not cost the other recorders their episodes.
            traceback.print_exc()


def _close_after_the_last_thread() -> None:
    """Starts a thread that closes every open recorder once all other non-daemon threads have ended.

    A `multiprocessing` child calls this as a finalizer, when its other threads may still be recording.
    """

    def wait_and_close() -> None:
        this = threading.current_thread()
        while others := [
            each for each in threading.enumerate() if each.is_alive() and not each.daemon and each != this
        ]:
            others[0].join()
        _call_on_each(Recorder.close)

    if _open_recorders:
        threading.Thread(target=wait_and_close, daemon=False).start()


def _hold_signals() -> None:
    """Blocks the stop signals during a fork, since Python drops a signal that arrives before the child is ready."""
    _forking_thread.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)


def _let_signals_through() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking_thread.mask)


def _forget_the_parents_episodes() -> None:
    for recorder in _open_recorders:
        recorder._start_afresh()
    _replace_handlers(_save_and_stop, signal.SIG_DFL)
    _let_signals_through()


if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(
        before=_hold_signals, after_in_parent=_let_signals_through, after_in_child=_forget_the_parents_episodes
    )
