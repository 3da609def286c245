"""Saves the episodes in progress when Python exits or is told to stop, and detaches them in a forked child."""

import atexit
import multiprocessing
import multiprocessing.util
import os
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP", "SIGBREAK")]


class OpenRecorder(Protocol):
    def end_episode(self) -> object: ...

    def close(self) -> None: ...

    def _start_afresh(self) -> None: ...


_open_recorders: set[OpenRecorder] = set()
_process_with_exit_hooks = 0
_forking_thread = threading.local()


def watch(recorder: OpenRecorder) -> None:
    """Arranges for the recorder's episode to be saved when this process ends. Calling it again does no harm."""
    global _process_with_exit_hooks
    _open_recorders.add(recorder)
    _replace_handlers(signal.SIG_DFL, _save_and_stop)
    if _process_with_exit_hooks != os.getpid():
        _process_with_exit_hooks = os.getpid()
        atexit.register(_call_on_each, lambda each: each.close())
        if multiprocessing.parent_process():  # Up to Python 3.12.3, a forked `Process` skips `atexit`.
            multiprocessing.util.Finalize(None, _close_after_the_last_thread, exitpriority=0)


def release(recorder: OpenRecorder) -> None:
    """Stops watching a closed recorder, and restores the default signal handlers after the last one."""
    _open_recorders.discard(recorder)
    if not _open_recorders:
        _replace_handlers(_save_and_stop, signal.SIG_DFL)


def _replace_handlers(old: object, new: Callable[..., None] | signal.Handlers) -> None:
    """Replaces the handler `old` with `new` for each stop signal. Any other handler is the program's, and stays."""
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) == old:
            with suppress(ValueError):  # Only the main thread may set a handler.
                signal.signal(number, new)


def _save_and_stop(number: int, _frame: object) -> None:
    """Saves each episode, and then lets the signal end the process as it would have without a recorder."""
    if signal.getsignal(number) != _save_and_stop:  # The program has since set its own handler, which calls this one.
        return
    _call_on_each(lambda each: each.end_episode())
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    raise SystemExit(128 + number)  # A container's first process is immune to the signal.


def _call_on_each(action: Callable[[OpenRecorder], object]) -> None:
    for recorder in list(_open_recorders):
        try:
            action(recorder)
        except Exception:  # One full disk must not cost the other recorders their episodes.
            traceback.print_exc()


def _close_after_the_last_thread() -> None:
    """Closes the recorders once all other threads have ended. A child process runs its finalizers before that."""

    def wait_and_close() -> None:
        this = threading.current_thread()
        while others := [
            each for each in threading.enumerate() if each.is_alive() and not each.daemon and each != this
        ]:
            others[0].join()
        _call_on_each(lambda each: each.close())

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
