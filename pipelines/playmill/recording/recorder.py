"""Takes a game's steps, and writes a file for each episode."""

import atexit
import datetime
import os
import secrets
import string
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any, Self

import numpy as np

from playmill.model.errors import PlaymillError, listed
from playmill.model.names import RECORDED_BY
from playmill.recording.growing_npz import GrowingNpz
from playmill.tables.columns import Array, Columns

_OBSERVATIONS, _ACTIONS = "observations", "actions"
_BLOCK_BYTES, _BLOCK_STEPS = 1 << 20, 1024
_MOST_WAITING_BYTES = 64 << 20
_MOST_CLASSES = 1 << 16
"""A larger number is a key's code, and every number below it would be a class too."""


class Recorder:
    """Writes each episode as one NPZ file, in a folder for the day under `captures`. Use one for each game and thread.

    Args:
        task: What the player is trying to do.
        action_names: A name for each control, or for each class where an action is one whole number.
    """

    def __init__(self, captures: str | os.PathLike[str], *, task: str = "", action_names: Sequence[str] = ()) -> None:
        if isinstance(action_names, str) or len(set(action_names)) < len(action_names):
            raise ValueError(f"action_names takes a list of different names, not {action_names!r}.")
        self._captures = Path(captures).expanduser().absolute()
        self._captures.mkdir(parents=True, exist_ok=True)
        self._task, self._action_names = str(task), [str(name) for name in action_names]
        self._observations, self._actions = _Parts(_OBSERVATIONS), _Parts(_ACTIONS)
        self._episode: _Episode | None = None
        self._writer: ThreadPoolExecutor | None = ThreadPoolExecutor(1, thread_name_prefix="playmill-recorder")
        atexit.register(self.close)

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
        if not self._writer:
            raise ValueError("This recorder is closed.")
        now = perf_counter()
        episode = self._episode or _Episode(self._new_path(), self._writer, now)
        with self._ending_if_refused():
            self._require_names_for(actions := self._actions.copies(action))
            step = self._observations.copies(observation) | actions
            step["rewards"] = _number(reward, "reward")
            step["timestamp"] = _number(now - episode.started if time is None else time, "time")
        self._episode = episode
        with self._writing(episode):
            episode.add(step)

    def end_episode(self, final_observation: Any = None, *, terminated: bool = False) -> Path | None:
        """Returns the episode's file once that is safe on the disk, or None if it had no step.

        Args:
            final_observation: What was seen after the last action.
            terminated: Whether the game ended it, and not a time limit or the player.
        """
        if not (episode := self._episode):
            return None
        with self._ending_if_refused(terminated):
            last = {} if final_observation is None else self._observations.copies(final_observation)
        names = self._action_names or self._actions.control_names()
        # With its name in it, an episode that was played twice alike is not taken for a copy of one file.
        texts = {"task": [self._task], "action_names": names, RECORDED_BY: [f"playmill.Recorder, as {episode.name}"]}
        rows = {name: values[None] for name, values in last.items()} | {n: np.array(t) for n, t in texts.items() if t}
        self._episode = None
        with self._writing(episode):
            return episode.finish(rows, terminated=bool(terminated))

    def close(self) -> None:
        """Saves the episode in progress. A `with` block does this however it ends, and so does Python's exit."""
        try:
            self.end_episode()
        finally:
            atexit.unregister(self.close)
            writer, self._writer = self._writer, None
            if writer:
                writer.shutdown()

    @contextmanager
    def _ending_if_refused(self, terminated: bool = False) -> Iterator[None]:
        """What came before is saved, and what comes after must not seem to follow it."""
        try:
            yield
        except ValueError:
            self.end_episode(terminated=terminated)
            raise

    @contextmanager
    def _writing(self, episode: "_Episode") -> Iterator[None]:
        """An episode that lacks some steps is not kept. The next step starts another."""
        try:
            yield
        except OSError as error:
            self._episode = None
            episode.abandon()
            cause = error.strerror or error
            raise PlaymillError(f"This episode is lost, since {self._captures} could not take it: {cause}.") from None

    def _new_path(self) -> Path:
        """Letters keep recorders apart, where digits could be taken for a date."""
        now, letters = datetime.datetime.now(), "".join(secrets.choice(string.ascii_lowercase) for _ in range(8))
        return self._captures / f"{now:%Y-%m-%d}" / f"{now:%H-%M-%S}-{now.microsecond // 1000:03}-{letters}.npz"

    def _require_names_for(self, actions: Columns) -> None:
        """Reading the file would find these faults, but only after the play."""
        (first, *_), names = actions.values(), self._action_names
        controls = sum(values.size for values in actions.values())
        if not _is_class(actions):
            if names and len(names) != controls:
                raise ValueError(f"action_names has {len(names)} names, and the action has {controls} controls.")
        elif not 0 <= first.item() < _MOST_CLASSES:
            raise ValueError(
                f"A lone whole number is a class, which cannot be {first.item()}: "
                "number the classes from 0, and give amounts as floats."
            )
        elif names and first.item() >= len(names):
            raise ValueError(f"action_names has {len(names)} names, so there is no class {first.item()}.")


class _Parts:
    """The arrays of an observation or of an action. The first step settles their names, shapes and types."""

    def __init__(self, role: str) -> None:
        self._role = role
        self._first: Columns = {}

    def copies(self, given: Any) -> Columns:
        parts = dict(self._arrays(given, self._role))
        first = self._first or parts
        if not parts or parts.keys() != first.keys():
            raise ValueError(
                f"This step has {listed(parts) or 'nothing'}, and each needs {listed(first) or self._role}."
            )
        copies = {name: _copy_like(like, parts[name], name) for name, like in first.items()}
        self._first = self._first or copies
        return copies

    def control_names(self) -> list[str]:
        """A dict's keys, unless its one number is a class."""
        if self._role in self._first or _is_class(self._first):
            return []
        return [
            name.partition("/")[2] + f"_{number}" * (values.size > 1)
            for name, values in self._first.items()
            for number in range(values.size)
        ]

    def _arrays(self, given: Any, name: str) -> Iterator[tuple[str, Array]]:
        if isinstance(given, tuple) and not all(map(np.isscalar, given)):
            given = dict(enumerate(given))
        if isinstance(given, Mapping):
            for key, part in given.items():
                yield from self._arrays(part, f"{name}/{key}")
            return
        values = np.asarray(given)
        if values.dtype.kind not in "biuf" or not values.size:
            raise ValueError(f"{name} must hold numbers, and is {given!r:.60}: leave it out, or give text as the task.")
        if self._role == _ACTIONS:
            # As plain columns, parts such as x1 and x2 would be joined when read, and so leave their order.
            yield name, values if name == _ACTIONS and not values.ndim else values.ravel()
        elif values.ndim < 2 and values.dtype.kind != "f":  # A position may start at 0 and go on to 0.5.
            yield name, np.atleast_1d(values.astype(np.float64))
        else:
            yield name, np.atleast_1d(values)


def _is_class(actions: Columns) -> bool:
    first, *others = actions.values()
    return not others and first.size == 1 and first.dtype.kind in "iu"


def _copy_like(like: Array, values: Array, name: str) -> Array:
    if values.shape != like.shape:
        raise ValueError(f"{name} has the shape {values.shape}, and had {like.shape} at the first step.")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError(f"{name} holds a NaN or an infinity, which no model can learn from.")
    copy = values.astype(like.dtype, order="C")
    if values.dtype != like.dtype and like.dtype.kind != "f" and (copy != values).any():
        raise ValueError(
            f"{name} was {like.dtype} at the first step, which cannot hold this step's {values.dtype}: "
            "give one type from the start, such as 0.0 for an amount."
        )
    return copy


def _number(value: float, name: str) -> Array:
    return _copy_like(np.zeros(()), np.asarray(value, np.float64).squeeze(), name)


class _Episode:
    """Its steps go to the writer in blocks. The game waits only if the writer falls far behind, so none is dropped."""

    def __init__(self, path: Path, writer: ThreadPoolExecutor, started: float) -> None:
        self.started, self._file, self._writer = started, GrowingNpz(path), writer
        self.name = path.name
        self._block: list[Columns] = []
        self._waiting: deque[Future[None]] = deque()
        self._steps = 0

    def add(self, step: Columns) -> None:
        self._block.append(step)
        size = len(self._block) * sum(values.nbytes for values in step.values())
        if size >= _BLOCK_BYTES or len(self._block) == _BLOCK_STEPS:
            block, self._block = self._block, []
            self._waiting.append(self._writer.submit(self._write, block))
            while self._waiting and (self._waiting[0].done() or len(self._waiting) * size > _MOST_WAITING_BYTES):
                self._waiting[0].result()
                self._waiting.popleft()

    def finish(self, more: Columns, *, terminated: bool) -> Path:
        """On the writer's thread, which goes on if Ctrl-C stops the wait."""
        try:
            finishing = self._writer.submit(self._finish, more, terminated)
        except RuntimeError:  # At Python's exit it takes no more work.
            return self._finish(more, terminated)
        return finishing.result()

    def _finish(self, more: Columns, terminated: bool) -> Path:
        for future in self._waiting:
            future.result()
        self._write(self._block)
        is_last = np.arange(self._steps) == self._steps - 1
        self._file.append(more | {"terminated": is_last & terminated, "truncated": is_last & (not terminated)})
        self._file.finish()
        self._file.close()
        return self._file.path

    def abandon(self) -> None:
        wait(self._waiting)
        self._file.close()

    def _write(self, block: list[Columns]) -> None:
        self._file.append({name: np.stack([step[name] for step in block]) for name in (block[0] if block else ())})
        self._steps += len(block)
