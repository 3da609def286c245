"""Describes the streams that each step of a recording holds, whatever format the recording came in."""

import math
from typing import Any, Literal

import numpy as np
import pydantic

from playmill.model.errors import listed
from playmill.model.names import ACTION, BRANCHES, FRAMES, LABEL, OBS, REWARD, entries_of
from playmill.model.records import Record

ChannelOrder = Literal["rgb", "bgr"]
StreamKind = Literal["image", "depth", "vector", "label", "buttons", "continuous"]

_KINDS_BY_NAME = {FRAMES: "image", LABEL: "label", BRANCHES: "buttons", ACTION: "continuous"}


class Tensor(Record):
    name: str
    shape: tuple[int, ...]
    dtype: str

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def __str__(self) -> str:
        return " ".join(filter(None, [self.name, "×".join(map(str, self.shape)), self.dtype]))


class Stream(Tensor):
    """The name, shape, type and kind of one observation or action that every step of a recording holds."""

    kind: StreamKind
    """What the values are. `depth` is an image of measurements, which no default recipe may round or rescale."""
    names: tuple[str, ...] = ()
    """The name of each control of an action, or each entry of `obs`, if the recording or the settings give them."""
    to_255: bool = False
    """Whether this is an image of floats from 0 to 255, which the recipe `unit` has to scale to 0 to 1."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _kind_from_name(cls, fields: Any) -> Any:
        """Gives a stream that has no `kind` the one that its name implies."""
        if isinstance(fields, dict) and "kind" not in fields:
            return fields | {"kind": _KINDS_BY_NAME.get(fields.get("name", ""), "vector")}
        return fields

    @property
    def is_image(self) -> bool:
        return self.kind in ("image", "depth")

    @property
    def tensor(self) -> Tensor:
        return Tensor(name=self.name, shape=self.shape, dtype=self.dtype)

    def __str__(self) -> str:
        names = f" ({listed(self.names)})" if self.names else ""
        depth = " of depth" if self.kind == "depth" else ""
        scale = " from 0 to 255" if self.to_255 else ""
        return f"{super().__str__()}{depth}{scale}{names}"


class Sensor(Record):
    """One of several recorded observations that were concatenated to make the input named `input`."""

    name: str
    input: str
    offset: int
    """Where this part starts on the input's last axis."""
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.name} {'×'.join(map(str, self.shape))}"


class Schema(Record):
    """The observations and actions of a recording. A dataset has one, to which its recordings are joined by name."""

    inputs: tuple[Stream, ...]
    """The observation streams, each with the shape of one observation: (H, W, C) for an image, and (D,) for `obs`."""
    targets: tuple[Stream, ...]
    """The action streams, which a model learns to predict."""
    timeline: bool
    """Whether each row is the step right after the row before it in its episode, so that frames can be stacked."""
    window: int = 1
    """How many observations one row holds. Above 1, neighbouring rows share most of theirs."""
    channel_order: ChannelOrder = "rgb"
    """The order of the colours in the stored frames."""
    class_names: tuple[str, ...] = ()
    branch_sizes: tuple[int, ...] = ()
    sensors: tuple[Sensor, ...] = ()
    stack_axis: bool = True
    """Whether a sample's inputs have a leading axis of stacked steps. False for formats whose trainers expect none."""
    default_recipe: str | None = None

    @property
    def is_in_order(self) -> bool:
        """Whether the rows are in the order of play. Rows that each hold a window are, though they have no timeline."""
        return self.timeline or self.window > 1

    @property
    def images(self) -> tuple[Stream, ...]:
        return tuple(stream for stream in self.inputs if stream.is_image)

    @property
    def main_input(self) -> Stream:
        """The first image, or the first input if there is no image. The audits look at this input."""
        return (self.images or self.inputs)[0]

    @property
    def controls(self) -> dict[str, list[str]]:
        """Maps `action` and `branches` to the names of their elements. Unnamed ones are numbered, as in `action_0`."""
        return {
            each.name: list(each.names) or [f"{each.name}_{number}" for number in range(each.shape[0])]
            for each in self.targets
            if each.name in (ACTION, BRANCHES)
        }

    @property
    def state_names(self) -> list[str]:
        """The name of each entry of `obs`. Unnamed ones are called after their vector, as in `speed_0`."""
        if not (state := self.input(OBS)):
            return []
        vectors = [(each.name, each.shape) for each in self.sensors if each.input == OBS] or [(OBS, state.shape)]
        return list(state.names) or [entry for vector in vectors for entry in entries_of(*vector)]

    def input(self, name: str) -> Stream | None:
        return next((stream for stream in self.inputs if stream.name == name), None)

    def without_targets(self, tensors: list[Tensor]) -> list[Tensor]:
        """Returns `tensors` without the actions and the reward, which an episode's last observation does not have."""
        targets = {REWARD, BRANCHES, *(stream.name for stream in self.targets)}  # `action_bins` may add branches.
        return [each for each in tensors if each.name not in targets]

    def __hash__(self) -> int:
        """Hashes only a few fields, for speed: each of 20,000 recordings may be looked up by its schema."""
        streams = (*self.inputs[:1], *self.targets)
        return hash((self.class_names, *[(each.shape, each.names) for each in streams]))

    def class_name(self, label: int) -> str:
        return self.class_names[label] if self.class_names else str(label)

    def __str__(self) -> str:
        window = f"{self.window} × " if self.window > 1 else ""
        order = " (BGR)" if self.channel_order == "bgr" else ""
        classes = f" of {len(self.class_names)} classes" if self.class_names else ""
        inputs, targets = (" + ".join(map(str, tensors)) for tensors in (self.inputs, self.targets))
        branches = f" of {', '.join(map(str, self.branch_sizes))} choices" if self.branch_sizes else ""
        sensors = f" (from {', '.join(map(str, self.sensors))})" if self.sensors else ""
        unordered = "" if self.is_in_order else ", with no timeline"
        return f"{window}{inputs}{order}{sensors} with {targets}{classes}{branches}{unordered}"


def describe(name: str, column: Any) -> Stream:
    """Returns the `Stream` that describes an array with a row for each step. The stream's kind follows from `name`."""
    return Stream.model_validate({"name": name, "shape": column.shape[1:], "dtype": column.dtype.name})
