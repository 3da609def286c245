"""Checks the `windows` argument, which says what steps around a sample each of its tensors should show."""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, Self, get_args

from playmill.model.errors import PlaymillError, suggestion
from playmill.model.names import TERMINATED, TRUNCATED, is_pad_of
from playmill.model.schema import Tensor
from playmill.versions.manifest import Manifest

Pad = Literal["repeat", "zeros"]
Offsets = Mapping[str, Iterable[int]]
"""The offsets from a sample's own step, by tensor, as a user gives them."""
ENDINGS = (TERMINATED, TRUNCATED)
"""Columns of the label table, which a batch has only as windows."""
_FARTHEST = 1 << 31


@dataclass(frozen=True)
class Windows:
    offsets: dict[str, tuple[int, ...]] = field(default_factory=dict)
    pad: Pad = "repeat"

    @classmethod
    def checked(cls, given: Offsets | None, pad: Pad, manifest: Manifest) -> Self:
        if pad not in get_args(Pad):
            raise ValueError(f'pad must be "repeat" or "zeros", not {pad!r}.')
        if given is not None and not isinstance(given, Mapping):
            raise TypeError(f'windows takes offsets by tensor, as in {{"frames": [-2, -1, 0]}}, not {given!r}.')
        schema = manifest.sample_schema
        if given and not schema.timeline:
            raise PlaymillError(
                f"Windows need a timeline of single steps, and these recordings ({schema}) have none: "
                "leave out windows=."
            )
        known = [*(each.name for each in manifest.tensors), *ENDINGS]
        for name in (each for each in given or () if each not in known):
            holder = next((each.input for each in schema.sensors if each.name == name), None)
            advice = f"It is in {holder}. " if holder else suggestion(str(name), known)
            raise ValueError(f"windows names {name!r}, which is no tensor. {advice}Choose from {', '.join(known)}.")
        return cls({name: _whole_numbers(name, offsets) for name, offsets in (given or {}).items()}, pad)

    def tensors(self, manifest: Manifest) -> list[Tensor]:
        """Returns the tensors of one sample, with these windows and their padding masks."""
        endings = [Tensor(name=name, shape=(), dtype="bool") for name in ENDINGS if name in self.offsets]
        tensors = []
        for tensor in (*manifest.tensors, *endings):
            if tensor.name not in self.offsets:
                tensors.append(tensor)
                continue
            length = len(self.offsets[tensor.name])
            step = tensor.shape[1:] if manifest.sample_schema.input(tensor.name) else tensor.shape
            tensors.append(tensor.model_copy(update={"shape": (length, *step)}))
            tensors.append(Tensor(name=is_pad_of(tensor.name), shape=(length,), dtype="bool"))
        return tensors


def _whole_numbers(name: str, given: Iterable[int]) -> tuple[int, ...]:
    try:
        offsets = () if isinstance(given, set) else tuple(map(operator.index, given))
    except TypeError:
        offsets = ()
    if not offsets or max(map(abs, offsets)) > _FARTHEST:
        raise ValueError(
            f"The window of {name} must be a list of whole steps from the sample's own, "
            f"such as [-2, -1, 0] or range(8), not {given!r}."
        )
    return offsets
