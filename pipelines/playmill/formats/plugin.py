"""Defines `playmill.Format`, by which another package adds a format, and adapts one into a `Reader`."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from playmill.config.settings import Timing
from playmill.formats import values
from playmill.formats.folders import NamedFiles
from playmill.formats.layout.steps import Notes
from playmill.formats.observations import store_observations
from playmill.formats.reader import Conventions, Reader, Recording, Sink, Source, head_of
from playmill.formats.resampled.rows import at_rate
from playmill.formats.resampled.rules import choose_rules
from playmill.model.errors import RecordingError, printable
from playmill.model.names import ACTION, BRANCHES, LABEL, REWARD, TASK, TIME
from playmill.tables.columns import Array, Columns

_SUFFIX = re.compile(r"\.[^.]+")
_REQUIRED = {"observations", "actions"}
_OPTIONAL = {"rewards", "terminated", "truncated", "time", "task"}

Block = Mapping[str, ArrayLike | Mapping[str, ArrayLike]]


@dataclass(frozen=True, kw_only=True)
class Format:
    """A format of recordings, added by naming an instance under the entry point group `playmill.formats`.

    Example:
        ```python
        LANDER = playmill.Format(name="lander", suffixes=(".csv",), recognises=is_lander, read=read_lander)
        ```
    """

    name: str
    """The format's name, as messages and manifests show it."""
    suffixes: tuple[str, ...]
    """The extensions of the files to look at, with their dot."""
    recognises: Callable[[bytes], bool]
    """Says whether a file is of this format, given its first 512 bytes."""
    read: Callable[[Path], Iterable[Block]]
    """A function that reads a file, and yields dicts of consecutive steps, with `observations` and `actions`.

    Each is an array with a row for each step, or a dict of such arrays. `rewards`, `terminated`, `truncated`, `time`
    and `task` are optional. For a bad file, raise `RecordingError`.
    """
    action_timing: Timing = "same"
    """Whether a row holds the action taken on seeing its observation ("same"), or the one before ("previous")."""
    revision: int = 1
    """Raise this number when the same file would be read differently, so that it is read again."""
    beside: Callable[[Path], Iterable[Path]] | None = None
    """Given a main file, returns the other files or folders that `read` opens, which are part of the recording."""

    def __post_init__(self) -> None:
        # A wrong suffix would match no file, and the recordings would be passed over in silence.
        if not self.suffixes or not all(map(_SUFFIX.fullmatch, self.suffixes)):
            raise ValueError(f'suffixes must be last extensions with their dot, as in (".csv",), not {self.suffixes!r}')
        if self.action_timing not in get_args(Timing):
            raise ValueError(f'action_timing must be "same" or "previous", not {self.action_timing!r}')


def as_reader(plugin: Format) -> Reader:
    suffixes = tuple(suffix.lower() for suffix in plugin.suffixes)
    return Reader(
        plugin.name,
        revision=plugin.revision,
        accepts=f"{plugin.name} files",
        recognises=lambda source: source.path.suffix.lower() in suffixes and plugin.recognises(source.head),
        read=partial(_read, plugin),
        suffixes=suffixes,
        beside=partial(_files_beside, plugin) if plugin.beside else None,
        settings_used=("rate", "timing_with_rate"),
    )


def _files_beside(plugin: Format, file: Path) -> NamedFiles:
    """Returns the existing files that the format's `beside` lists for `file`, with folders expanded to their files.

    Each comes with its name less the main file's stem, so that renaming all the files together is no change.
    """
    if not (plugin.beside and plugin.recognises(head_of(file))):
        return ()
    declared = [Path(os.path.normpath(file.parent / each)) for each in plugin.beside(file)]
    found = [path for each in declared for path in (sorted(each.rglob("[!.]*")) if each.is_dir() else [each])]
    others = (path for path in dict.fromkeys(found) if path != file and path.is_file())
    return tuple((path.name.replace(file.stem, "", 1), str(path)) for path in others)


def _read(plugin: Format, source: Source, sink: Sink) -> Recording:
    _files_beside(plugin, source.path)  # The scan could not report a fault in this.
    parts: dict[tuple[str, str], list[Array]] = defaultdict(list)

    def observations() -> Iterator[Columns]:
        first = None
        for block in plugin.read(source.path):
            arrays = _by_entry_and_name(block)
            first = first or set(arrays)
            if _count_steps(plugin, arrays, first):
                yield {name: column for (entry, name), column in arrays.items() if entry == "observations"}
                for key in (key for key in arrays if key[0] != "observations"):
                    parts[key].append(arrays[key])

    schema, slots = store_observations(observations(), sink)
    steps = len(slots[schema.main_input.name])
    columns = {key: np.concatenate(blocks) for key, blocks in parts.items()}
    targets = values.as_targets({name: column for (entry, name), column in columns.items() if entry == "actions"})
    given = {entry: column.reshape(steps) for (entry, _), column in columns.items() if entry != "actions"}
    terminated, truncated = (given.get(name, np.zeros(steps)) != 0 for name in ("terminated", "truncated"))
    rows = values.timeline_rows(terminated, truncated) | slots | targets
    tasks: tuple[str, ...] = ()
    if "rewards" in given:
        rows[REWARD] = values.as_float32(given["rewards"], "rewards")
    if "time" in given:
        rows[TIME] = values.require_finite(given["time"].astype(np.float64), "time")
    if "task" in given:
        tasks, rows[TASK] = values.as_tasks(given["task"].astype(str).tolist())
    schema = schema.model_copy(update={"targets": values.streams_of(targets)})
    notes = Notes()
    if rate := source.settings.rate:  # The times come with the observations, so every one is already stored.
        actions = {name: column for (entry, name), column in columns.items() if entry == "actions"}
        controls = choose_rules(rows, values.streams_of(targets, _control_names(actions)), "action", notes)
        made = at_rate(rows, controls, source.settings.action_timing or plugin.action_timing, rate, source.limits)
        rows = made.rows | {name: column[made.sources] for name, column in slots.items()}
    conventions = Conventions(timing=plugin.action_timing, evidence=notes.evidence, doubts=tuple(notes.doubts))
    return Recording(schema, rows, conventions, tasks=tasks)


def _control_names(actions: Columns) -> dict[str, tuple[str, ...]]:
    """Returns, for each column of `action` and of `branches`, the name of the array that it came from."""
    names: dict[str, tuple[str, ...]] = defaultdict(tuple)
    for name, column in actions.items():
        for target in (ACTION,) if column.dtype.kind == "f" else (BRANCHES, LABEL):
            names[target] += (printable(name),) * column[0].size
    return names


def _by_entry_and_name(block: Block) -> dict[tuple[str, str], Array]:
    """Flattens a block into arrays under keys such as ("observations", "camera") and ("rewards", "rewards").

    They are copies, since the format may reuse its buffers.
    """
    return {
        (entry, name): np.array(column)
        for entry, held in block.items()
        for name, column in (held if isinstance(held, Mapping) and entry in _REQUIRED else {entry: held}).items()
    }


def _count_steps(plugin: Format, block: dict[tuple[str, str], Array], first_keys: set[tuple[str, str]]) -> int:
    entries, lengths = {entry for entry, _ in block}, {column.shape[:1] for column in block.values()}
    has_right_entries = _REQUIRED <= entries <= _REQUIRED | _OPTIONAL and block.keys() == first_keys
    if not has_right_entries or len(lengths) > 1 or () in lengths:
        found = ", ".join(f"{name} {column.shape}" for (_, name), column in block.items())
        raise RecordingError(
            f"the {plugin.name} reader gave a block of {found}. Every block needs observations and actions, "
            f"the same choice of {', '.join(sorted(_OPTIONAL))}, and one length.",
            code="bad_block",
        )
    return int(lengths.pop()[0])
