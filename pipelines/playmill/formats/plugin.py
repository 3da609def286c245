"""The small, public way for another package to add a format."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from playmill.config.settings import Timing
from playmill.formats import values
from playmill.formats.reader import Conventions, Reader, Recording, Sink, Source
from playmill.formats.rows import store_observations, timeline_rows
from playmill.model.errors import RecordingError
from playmill.model.schema import REWARD, Schema
from playmill.tables.columns import Array

_SUFFIX = re.compile(r"\.[^.]+")
_REQUIRED = {"observations", "actions"}
_OPTIONAL = {"rewards", "terminated", "truncated"}


@dataclass(frozen=True, kw_only=True)
class Format:
    """A format of recordings. Name an instance under the entry point group `playmill.formats`."""

    name: str
    suffixes: tuple[str, ...]
    """The extensions of the files to look at, with their dot."""
    recognises: Callable[[bytes], bool]
    """Given the first 512 bytes of a file."""
    read: Callable[[Path], Iterable[Mapping[str, ArrayLike]]]
    """Yields blocks of consecutive steps, each with a row a step in `observations` and `actions`.

    `rewards`, `terminated` and `truncated` are optional. For a bad file, raise `RecordingError`.
    """
    action_timing: Timing = "same"
    revision: int = 1
    """Raise it when the same file would be read differently."""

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
        plugin.revision,
        f"{plugin.name} files",
        lambda source: source.path.suffix.lower() in suffixes and plugin.recognises(source.head),
        lambda source, sink: _read(plugin, source, sink),
        suffixes=suffixes,
    )


def _read(plugin: Format, source: Source, sink: Sink) -> Recording:
    parts: dict[str, list[Array]] = defaultdict(list)

    def observations() -> Iterator[Array]:
        for block in plugin.read(source.path):
            arrays = {name: np.array(column) for name, column in block.items()}  # The reader may reuse its buffers.
            _require_steps(plugin, arrays, parts.keys())
            if len(arrays["actions"]):
                yield arrays.pop("observations")
                for name, column in arrays.items():
                    parts[name].append(column)

    observation, slots = store_observations(observations(), "observations", sink)
    columns = {name: np.concatenate(blocks) for name, blocks in parts.items()}
    terminated, truncated = (
        columns.get(name, np.zeros(len(slots))).reshape(len(slots)) != 0 for name in ("terminated", "truncated")
    )
    rows = timeline_rows(terminated, truncated) | {observation.name: slots}
    target, rows[target] = values.as_target(columns["actions"], "actions")
    if "rewards" in columns:
        rows[REWARD] = values.as_float32(columns["rewards"].reshape(len(slots)), "rewards")
    schema = Schema(inputs=(observation,), targets=(values.describe(target, rows[target]),), timeline=True)
    return Recording(schema, rows, Conventions(timing=plugin.action_timing))


def _require_steps(plugin: Format, block: dict[str, Array], earlier: Iterable[str]) -> None:
    names = {*earlier, "observations"} if earlier else block.keys()
    lengths = {column.shape[:1] for column in block.values()}
    if not _REQUIRED <= block.keys() <= _REQUIRED | _OPTIONAL or block.keys() != names or len(lengths) > 1:
        found = ", ".join(f"{name} {column.shape}" for name, column in block.items())
        raise RecordingError(
            f"the {plugin.name} reader gave a block of {found}. Every block needs observations and actions, "
            f"the same choice of {', '.join(sorted(_OPTIONAL))}, and one length."
        )
