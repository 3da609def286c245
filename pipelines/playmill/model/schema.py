"""What a sample looks like, whatever format it came in."""

from typing import Literal

from playmill.model.records import Record

FRAMES = "frames"
OBS = "obs"
LABEL = "label"
ACTION = "action"
BRANCHES = "branches"
REWARD = "reward"
TERMINATED = "terminated"
MOTION = "motion"

ChannelOrder = Literal["rgb", "bgr"]

NO_CLASS = -1
"""The label of a row whose keys match no class."""


class Tensor(Record):
    name: str
    shape: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        return " ".join(filter(None, [self.name, "×".join(map(str, self.shape)), self.dtype]))


class Sensor(Record):
    """One of the named parts that were joined to make an input."""

    name: str
    input: str
    offset: int
    """Along the input's last axis."""
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.name} {'×'.join(map(str, self.shape))}"


class Schema(Record):
    """Recordings can share a dataset only if their schemas are equal."""

    inputs: tuple[Tensor, ...]
    """One observation of each input. `frames` is (H, W, C) and `obs` is (D,)."""
    targets: tuple[Tensor, ...]
    timeline: bool
    """Whether the rows of an episode are consecutive single steps."""
    window: int = 1
    """Observations in a row. Above 1, neighbouring rows share most of theirs."""
    channel_order: ChannelOrder = "rgb"
    """Of the frames as they are stored."""
    class_names: tuple[str, ...] = ()
    branch_sizes: tuple[int, ...] = ()
    sensors: tuple[Sensor, ...] = ()
    stack_axis: bool = True
    """False where a sample is one observation by nature, and its trainer expects no such axis."""
    default_recipe: str | None = None

    def input(self, name: str) -> Tensor | None:
        return next((tensor for tensor in self.inputs if tensor.name == name), None)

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
