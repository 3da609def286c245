"""Takes a game's steps, and writes a file for each episode."""

import datetime
import os
import secrets
import string
import threading
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter
from typing import Any, Self

import numpy as np

from playmill.model.errors import PlaymillError
from playmill.model.names import RECORDED_BY
from playmill.recording import process_end
from playmill.recording.episode import Episode
from playmill.recording.steps import StepLayout
from playmill.tables.columns import Columns


class Recorder:
    """Writes each episode as one NPZ file, in a folder for the day under `captures`. Use one for each game.

    A forked child may go on using its copy, and records episodes of its own.

    Args:
        task: What the player is trying to do.
        action_names: A name for each control, or for each class where an action is one whole number.
    """

    def __init__(self, captures: str | os.PathLike[str], *, task: str = "", action_names: Sequence[str] = ()) -> None:
        self._layout, self._task = StepLayout(action_names), str(task)
        self._captures = Path(captures).expanduser().absolute()
        self._captures.mkdir(parents=True, exist_ok=True)
        self._is_closed = False
        self._start_afresh()
        process_end.watch(self)

    def _start_afresh(self) -> None:
        """Sets up what belongs to one process. A forked child calls this again, to let go of its parent's episode."""
        self._lock = threading.RLock()  # Reentrant, since a signal handler may interrupt the thread that holds it.
        self._episode: Episode | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add(self, observation: Any, action: Any, *, reward: float = 0, time: float | None = None) -> None:
        """One step: what was seen, what was then done, and what that earned. Each is copied, so it can be reused.

        Args:
            observation: An array, or a dict of them.
            action: A whole number for a class, floats for amounts, bools for buttons, or a dict of those.
            time: In seconds. By default, the clock's since the episode's first step.
        """
        now = perf_counter()
        with self._lock:
            if self._is_closed:
                raise ValueError("This recorder is closed.")
            if self._episode and self._episode.has_ended:  # The disk failed, or Ctrl-C stopped the wait for its file.
                self.end_episode()
            episode = self._episode
            if time is None:
                time = now - episode.started if episode else 0
            try:
                step = self._layout.copy_step(observation, action, reward, time)
            except ValueError:  # What came before is saved, and what comes after must not seem to follow it.
                self.end_episode()
                raise
            episode = episode or self._new_episode(now)
            episode.add(step)
            self._episode = episode

    def end_episode(self, final_observation: Any = None, *, terminated: bool = False) -> Path | None:
        """Returns the episode's file once that is safe on the disk, or None if it had no step.

        Args:
            final_observation: What was seen after the last action.
            terminated: Whether the game ended it, and not a time limit or the player.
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
        """Saves the episode in progress. A `with` block does this however it ends, and so does Python's exit."""
        with self._lock:
            self._is_closed = True
            try:
                self.end_episode()
            finally:
                if not self._episode:  # After Ctrl-C it is still being saved, and Python's exit must wait for that.
                    process_end.release(self)

    def _new_episode(self, started: float) -> Episode:
        process_end.watch(self)  # This may be a forked child, which has yet to arrange for its own end.
        # Letters keep recorders apart, where digits could be taken for a date.
        now, letters = datetime.datetime.now(), "".join(secrets.choice(string.ascii_lowercase) for _ in range(8))
        name = f"{now:%H-%M-%S}-{now.microsecond // 1000:03}-{letters}.npz"
        return Episode(self._captures / f"{now:%Y-%m-%d}" / name, started)

    def _save(self, episode: Episode, last_observation: Columns, terminated: bool) -> Path:
        # With its name in it, an episode that was played twice alike is not taken for a copy of one file.
        author = f"playmill.Recorder, as {episode.path.name}"
        texts = {"task": [self._task], "action_names": self._layout.action_names, RECORDED_BY: [author]}
        rows = {name: values[None] for name, values in last_observation.items()}
        rows |= {name: np.array(entries) for name, entries in texts.items() if entries}
        try:
            file = episode.finish(rows, terminated=bool(terminated))
        except Exception as error:
            self._episode = None
            cause = getattr(error, "strerror", None) or repr(error)
            raise PlaymillError(f"This episode is lost, since {self._captures} could not take it: {cause}.") from error
        self._episode = None
        return file
