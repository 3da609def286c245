"""Describes the streams that each step of a recording holds, whatever format the recording came in."""

import math
from typing import Any, Literal

import numpy as np
import pydantic

from playmill.model.errors import listed
from playmill.model.names import ACTION, BRANCHES, FRAMES, LABEL, REWARD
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
    """One thing that every step of a recording holds."""

    kind: StreamKind
    """Depth is an image whose values are measurements, which no default may round or rescale."""
    names: tuple[str, ...] = ()
    """The names of a target's controls, if the recording or the settings give them."""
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
    """One of the named parts that were joined to make an input."""

    name: str
    input: str
    offset: int
    """Where this part starts on the input's last axis."""
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.name} {'×'.join(map(str, self.shape))}"


class Schema(Record):
    """The streams of a recording. Recordings can share a dataset only if their schemas are equal."""

    inputs: tuple[Stream, ...]
    """One observation of each input. An image is (H, W, C), and `obs` is (D,)."""
    targets: tuple[Stream, ...]
    timeline: bool
    """Whether the rows of an episode are consecutive single steps."""
    window: int = 1
    """How many observations one row holds. Above 1, neighbouring rows share most of theirs."""
    channel_order: ChannelOrder = "rgb"
    """The order of the colours in the stored frames."""
    class_names: tuple[str, ...] = ()
    branch_sizes: tuple[int, ...] = ()
    sensors: tuple[Sensor, ...] = ()
    stack_axis: bool = True
    """False where a sample is one observation by nature, and its trainer expects no such axis."""
    default_recipe: str | None = None

    @property
    def images(self) -> tuple[Stream, ...]:
        return tuple(stream for stream in self.inputs if stream.is_image)

    @property
    def main_input(self) -> Stream:
        """The first image, or else the first input: what the audits look at, and what `recipe` is first for."""
        return (self.images or self.inputs)[0]

    @property
    def controls(self) -> dict[str, list[str]]:
        """The name of each control of `action` and `branches`. One that the recordings do not name is `action_0`."""
        return {
            each.name: list(each.names) or [f"{each.name}_{number}" for number in range(each.shape[0])]
            for each in self.targets
            if each.name in (ACTION, BRANCHES)
        }

    def input(self, name: str) -> Stream | None:
        return next((stream for stream in self.inputs if stream.name == name), None)

    def without_targets(self, tensors: list[Tensor]) -> list[Tensor]:
        """Returns the tensors that an episode's last observation has, since no action follows it."""
        targets = {REWARD, *(stream.name for stream in self.targets)}
        return [each for each in tensors if each.name not in targets]

    def __hash__(self) -> int:
        """Hashes one shape in place of every field, since each of 20,000 recordings is looked up by its schema."""
        return hash(self.inputs[0].shape)

    def class_name(self, label: int) -> str:
        return self.class_names[label] if self.class_names else str(label)

    def __str__(self) -> str:
        window = f"{self.window} × " if self.window > 1 else ""
        order = " (BGR)" if self.channel_order == "bgr" else ""
        classes = f" of {len(self.class_names)} classes" if self.class_names else ""
        inputs, targets = (" + ".join(map(str, tensors)) for tensors in (self.inputs, self.targets))
        branches = f" of {', '.join(map(str, self.branch_sizes))} choices" if self.branch_sizes else ""
        sensors = f" (from {', '.join(map(str, self.sensors))})" if self.sensors else ""
        unordered = "" if self.timeline or self.window > 1 else ", with no timeline"
        return f"{window}{inputs}{order}{sensors} with {targets}{classes}{branches}{unordered}"


def describe(name: str, column: Any) -> Stream:
    """Returns the stream for a column that has a row for each step. Its name gives its kind."""
    return Stream.model_validate({"name": name, "shape": column.shape[1:], "dtype": column.dtype.name})
