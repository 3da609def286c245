"""Defines and checks every setting. Users read the descriptions in Dagster's Launchpad and in the file from `init`."""

import difflib
import os
import re
import zoneinfo
from collections.abc import Callable
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from playmill.model.own_columns import require_column_name
from playmill.model.records import Record, is_unset
from playmill.model.schema import ChannelOrder

Timing = Literal["same", "previous"]
ActionKind = Literal["label", "buttons", "continuous"]
ActionScale = Literal["standard", "range", "quantile"]
RECIPE_NAMES = (
    *("tedd", "tedd-legacy", "unit", "atari", "pong", "breakout", "snake", "pendulum"),
    *("centered", "grey-centered", "identity", "unity-rgb", "unity-grey"),
)
_FUNCTION = re.compile(r"(.+):([^\W\d]\w*)")  # A file or module, and a function in it.


def _requiring(is_valid: Callable[[Any], object], remedy: str = "") -> pydantic.AfterValidator:
    """Makes a pydantic validator that raises `ValueError(remedy)` for a value that `is_valid` does not accept."""

    def validate(value: object) -> object:
        if not is_valid(value):
            raise ValueError(remedy)
        return value

    return pydantic.AfterValidator(validate)


def _known_recipe(name: str) -> str:
    if name in RECIPE_NAMES or _FUNCTION.fullmatch(name):
        return name
    nearest = "".join(f"did you mean {each}? Else " for each in difflib.get_close_matches(name, RECIPE_NAMES, 1))
    raise ValueError(f"{nearest}choose from {', '.join(RECIPE_NAMES)}, or name a function as file.py:name")


def _explained(remedy: str) -> pydantic.WrapValidator:
    """Makes a pydantic validator that replaces all of a setting's validation errors with the one message `remedy`.

    Without it, pydantic would give an error for each type that the setting allows.
    """

    def validate(value: object, handler: pydantic.ValidatorFunctionWrapHandler) -> object:
        try:
            return handler(value)
        except pydantic.ValidationError:
            raise ValueError(remedy) from None

    return pydantic.WrapValidator(validate)


def _is_scheduler_address(text: str) -> bool:
    found = re.fullmatch(r"(?:tcp://|tls://)?[^\s/]+:([0-9]{1,5})", text)
    return bool(found and 0 < int(found[1]) < 1 << 16)


def _page_address(text: str) -> str:
    """Normalises a URL as a browser does, with a final slash. Raises unless it is a plain http or https address."""
    url = str(pydantic.TypeAdapter(pydantic.HttpUrl).validate_python(text)).rstrip("/") + "/"
    if not re.fullmatch(r"https?://[^/@]+/([\w.~-]+/)*", url):
        raise ValueError(text)
    return url


def _fraction(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,9}/[1-9][0-9]{0,8}", text):
        raise ValueError(text)
    return str(Fraction(text))


_ONE_OR_A_LIST = pydantic.BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_EMPTY_UNSETS = pydantic.BeforeValidator(lambda value: None if value == "" else value)
Globs = Annotated[tuple[str, ...], _ONE_OR_A_LIST]
Members = Annotated[
    tuple[str, ...],
    _ONE_OR_A_LIST,
    _requiring(lambda names: len(set(names)) == len(names)),
    _explained("give a name, or a list of different names"),
]
Box = Annotated[
    tuple[int, ...],
    _requiring(lambda box: len(box) == 4 and 0 <= box[0] < box[1] and 0 <= box[2] < box[3]),
    _explained("give [top, bottom, left, right] with top < bottom and left < right"),
]
_ColumnPair = Annotated[tuple[str, str] | None, _EMPTY_UNSETS, _explained("give two columns, as [across, down]")]
_LONGEST_SIDE = 8192
_Side = Annotated[int, Field(ge=1, le=_LONGEST_SIDE)]
_Size = Annotated[tuple[_Side, _Side] | None, _explained(f"give [height, width], each from 1 to {_LONGEST_SIDE}")]
_PageAddress = Annotated[
    Annotated[str, pydantic.AfterValidator(_page_address)] | None,
    _EMPTY_UNSETS,
    _explained('give an address such as "https://example.com/playmill"'),
]
_Seconds = Annotated[pydantic.PositiveFloat | None, _EMPTY_UNSETS, _explained("give a number of seconds above 0")]
_MOST_BINS = 999
_BinCount = Annotated[
    int,
    Field(ge=3, le=_MOST_BINS),
    _requiring(lambda count: count % 2),
    _explained(f"give an odd count from 3 to {_MOST_BINS}, since zero has the middle bin"),
]
_BinEdges = Annotated[
    tuple[float, ...],
    _requiring(lambda edges: 0 < len(edges) <= _MOST_BINS - 3 and all(low < high for low, high in pairwise(edges))),
]
_TimeZone = Annotated[
    str, _requiring(lambda name: name in zoneinfo.available_timezones(), "give a time zone such as Europe/Madrid")
]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Section(Record):
    model_config = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)


class SplitSettings(Section):
    dev: float = Field(default=0.1, ge=0, lt=1, description="The share of the samples that goes to the dev split.")
    test: float = Field(default=0.1, ge=0, lt=1, description="The share of the samples that goes to the test split.")
    seed: int = Field(default=0, ge=0, description="Decides which episodes go to which split.")
    by: Annotated[Literal["task"] | None, pydantic.BeforeValidator(lambda value: value or None)] = Field(
        default=None, description="Set this to task, to give each task its share of each split.", examples=["task"]
    )
    block_seconds: _Seconds = Field(
        default=None,
        description="A longer stretch of continuous capture is dealt in blocks of this length, with a gap between "
        "splits. Default: a tenth of a screen recording, from 12 to 120 seconds. Other recordings stay whole.",
        examples=[120],
        exclude_if=is_unset,
    )

    @pydantic.model_validator(mode="after")
    def _leave_some_for_train(self) -> Self:
        if self.dev + self.test >= 1:
            raise ValueError("split.dev and split.test must add up to less than 1")
        return self


class ArraySettings(Section):
    """The `arrays.*` settings, which say what each member of a recording means.

    A member is a named array, a path such as `obs/image`, or a column.
    """

    observations: Members = Field(
        default=(),
        description="The member (array or column) with the observations, or a list of them. Default: found by name.",
        examples=[["screen", "depth", "variables"]],
    )
    actions: Members = Field(default=(), description="The member with the actions, or a list.", examples=["buttons"])
    action_kind: ActionKind | None = Field(
        default=None,
        description="What the actions are: label (a class or a one-hot row), buttons or continuous. Default: inferred.",
        examples=["buttons"],
    )
    action_names: Members = Field(
        default=(),
        description="The names of the controls or classes, or the member that holds them.",
        examples=[["left", "right", "fire"]],
    )
    rewards: str | None = Field(default=None, description="The member with the rewards.", examples=["score"])
    terminals: str | None = Field(
        default=None, description="The member that is true where the game ended an episode.", examples=["died"]
    )
    timeouts: str | None = Field(
        default=None, description="The member that is true where an episode was cut off.", examples=["stopped"]
    )
    episode_starts: str | None = Field(
        default=None, description="The member that is true on an episode's first step.", examples=["new_game"]
    )
    episode_ends: str | None = Field(
        default=None, description="The member with the running total of steps after each episode.", examples=["ends"]
    )
    episode_ids: str | None = Field(
        default=None, description="The member that gives each step's episode.", examples=["game"]
    )
    next_observations: str | None = Field(
        default=None,
        description="The member with the observation after each action. An episode ends where that differs from the "
        "next step's observation.",
        examples=["after"],
    )
    time: str | None = Field(default=None, description="The member with the times, in seconds.", examples=["clock"])
    task: str | None = Field(
        default=None,
        description="The member with the task's text. Default: the one named task, else the folder's name.",
        examples=["level"],
    )
    axes: Literal["steps", "episodes,steps", "steps,envs"] | None = Field(
        default=None,
        description='What the leading axes are: "steps", "episodes,steps" or "steps,envs". Default: inferred.',
        examples=["steps,envs"],
    )
    image_shape: Annotated[
        Annotated[tuple[pydantic.PositiveInt, ...], Field(min_length=2, max_length=3)] | None,
        _explained("give [height, width] or [height, width, channels]"),
    ] = Field(default=None, description="The shape of frames that were saved flat.", examples=[[120, 320]])


class EventSettings(Section):
    """The `events.*` settings, which say how to read a log of key and mouse events."""

    keys: Annotated[Members | None, _EMPTY_UNSETS] = Field(
        default=None,
        description="The keys that become controls. Others are never stored. Default: those that play uses.",
        examples=[["w", "a", "s", "d", "space", "shift"]],
    )
    mouse: bool | None = Field(
        default=None,
        description="With false, the mouse gives no controls. Default: it gives six, if the log has any of its events.",
        examples=[False],
        exclude_if=is_unset,  # So that it is in no session's name unless it is set.
    )
    game_window: str | None = Field(
        default=None,
        description="Some text in the title of the game's window. Default: the window that gets input for longest.",
        examples=["Doom"],
    )
    time: str | None = Field(default=None, description="The log's column of times.", examples=["when"])
    kind: str | None = Field(
        default=None, description="The log's column that says press, release or move.", examples=["what"]
    )
    key: str | None = Field(default=None, description="The log's column of keys and buttons.", examples=["which"])
    position: _ColumnPair = Field(
        default=None, description="The log's two columns with the pointer's position.", examples=[["px", "py"]]
    )
    movement: _ColumnPair = Field(
        default=None, description="The log's two columns with the mouse's movement.", examples=[["mx", "my"]]
    )


class OwnRecipe(Section):
    """A recipe that the user writes out: mask, crop, stride, resize, pick channels, then `(x * scale - mean) / std`."""

    mask: Annotated[Box | tuple[Box, ...], _explained("give [top, bottom, left, right], or a list of such boxes")] = (
        Field(default=(), description="Boxes to set to zero, before the crop.", examples=[[0, 20, 0, 160]])
    )
    crop: Box | None = Field(
        default=None, description="The box to keep, as [top, bottom, left, right].", examples=[[35, 195, 0, 160]]
    )
    stride: Annotated[
        pydantic.PositiveInt | tuple[pydantic.PositiveInt, pydantic.PositiveInt],
        _explained("give a whole number from 1, or [rows, columns]"),
    ] = Field(default=1, description="Keep every nth row and column.", examples=[2])
    resize: _Size = Field(
        default=None, description="Resize to this [height, width], averaging by area.", examples=[[84, 84]]
    )
    channels: Annotated[
        Annotated[str, Field(pattern="^([rgb]+|grey|luma)$")]
        | Annotated[tuple[pydantic.NonNegativeInt, ...], Field(min_length=1)]
        | None,
        _explained('give letters such as "bgr", "grey", "luma", or a list of channel numbers'),
    ] = Field(
        default=None,
        description='The channels to keep: letters such as "bgr", "grey", "luma", or a list of numbers. Default: all.',
        examples=["rgb"],
    )
    scale: Annotated[
        float | Annotated[str, pydantic.AfterValidator(_fraction)] | None,
        _requiring(lambda scale: scale not in (0, "0")),
        _explained('give a number other than 0, or a fraction such as "1/255"'),
    ] = Field(
        default=None,
        description='What to multiply by. Default: "1/255" for uint8 images, else 1.',
        examples=["1/255"],
    )
    mean: Annotated[
        float | tuple[float, ...] | Literal["train"], _explained('give a number, one for each channel, or "train"')
    ] = Field(default=0.0, description='What to subtract. "train" measures it on the train split.', examples=["train"])
    std: Annotated[
        pydantic.PositiveFloat | tuple[pydantic.PositiveFloat, ...] | Literal["train"],
        _explained('give a number above 0, one for each channel, or "train"'),
    ] = Field(default=1.0, description='What to divide by. "train" measures it on the train split.', examples=["train"])


# The tags are blank, so that they do not show in the name of a setting that is wrong.
RecipeChoice = Annotated[
    Annotated[str, pydantic.AfterValidator(_known_recipe), pydantic.Tag("")] | Annotated[OwnRecipe, pydantic.Tag(" ")],
    pydantic.Discriminator(lambda value: " " if isinstance(value, dict | OwnRecipe) else ""),
]


class FixedBins(Section):
    """Mu-law bins as OpenAI's VPT has them: a value is clipped to `limit`, and rounded to one of `count` levels."""

    count: _BinCount
    limit: pydantic.PositiveFloat
    mu: float = Field(default=10, ge=0.001, le=1e6)


BinChoice = Annotated[
    Annotated[
        Annotated[_BinCount | _BinEdges | None, _EMPTY_UNSETS],
        _explained(f"give an odd count from 3 to {_MOST_BINS}, or a list of rising edges such as [-5, 5]"),
        pydantic.Tag(""),
    ]
    | Annotated[FixedBins, pydantic.Tag(" ")],
    pydantic.Discriminator(lambda value: " " if isinstance(value, dict | FixedBins) else ""),
]


_Quality = Annotated[int, Field(ge=1, le=100)]
_QUALITY_REMEDY = _explained("give a whole number from 1 to 100")


class CompactSettings(Section):
    quality: Annotated[_Quality | None, _EMPTY_UNSETS, _QUALITY_REMEDY] = Field(
        default=None,
        description="With storage=compact, keep pictures as JPEG of this quality. Default: lossless.",
        examples=[90],
    )
    size: Annotated[_Size, _EMPTY_UNSETS] = Field(
        default=None,
        description="With storage=compact, shrink images to this [height, width] before they are kept, and so before "
        "the recipe. Default: as recorded.",
        examples=[[135, 240]],
    )

    def __str__(self) -> str:
        return _spelt_out("compact", self)


class VideoSettings(Section):
    quality: Annotated[_Quality, _QUALITY_REMEDY] = Field(
        default=50,
        description="With storage=video, the quality from 1 to 100. Each 10 more take about 1.8 times the room.",
    )
    size: Annotated[_Size, _EMPTY_UNSETS] = Field(
        default=None,
        description="With storage=video, shrink images to this [height, width] before they are kept, and so before "
        "the recipe. Default: as recorded.",
        examples=[[128, 224]],
    )

    def __str__(self) -> str:
        return _spelt_out("video", self)


def _spelt_out(prefix: str, section: Section) -> str:
    values = section.model_dump(mode="json", exclude_none=True)
    return " and ".join(f"{prefix}.{name}={value}" for name, value in values.items())


class LimitSettings(Section):
    file_gb: float = Field(default=200, gt=0, description="The largest recording, in gigabytes once decompressed.")
    video_gb: float = Field(default=12_000, gt=0, description="The longest video, in gigabytes of decoded frames.")
    frame_mb: float = Field(default=128, gt=0, description="The largest frame or other observation, in megabytes.")
    column_mb: float = Field(
        default=400, gt=0, description="The largest log or array of actions, in megabytes. Each is read whole."
    )
    rows: int = Field(default=20_000_000, ge=1, description="The most rows in one recording.")
    members: int = Field(default=1000, ge=1, description="The most members in one NPZ, or columns in one table.")
    pickle_depth: int = Field(default=64, ge=1, description="The deepest nesting in a pickle.")
    pickle_length: int = Field(
        default=300_000, ge=1, description="The most instructions in a pickle, not counting those that its data needs."
    )


class ClusterSettings(Section):
    address: Annotated[
        str,
        _requiring(lambda text: not text or _is_scheduler_address(text)),
        _explained('give a host and a port, such as "tcp://10.0.0.5:8786"'),
    ] = Field(
        default="",
        description="A Dask scheduler, whose workers read the recordings and write the shards. Default: none.",
        examples=["tcp://10.0.0.5:8786"],
    )


class WatchSettings(Section):
    settle_seconds: float = Field(
        default=5, ge=0, description="The sensor reads a file only once it is this many seconds old."
    )
    build_after_seconds: float = Field(
        default=300, ge=0, description="The sensor builds once no recording has arrived for this many seconds."
    )
    max_build_gb: float = Field(
        default=20, ge=0, description="A build that would write more gigabytes waits for the nightly schedule."
    )


class NightlySettings(Section):
    cron: Annotated[
        str, Field(pattern=r"^(@\w+|\S+( +\S+){4})$"), _explained('give five fields, as in "0 2 * * *"')
    ] = Field(default="0 2 * * *", description="When the nightly build runs, as a cron expression.")
    timezone: _TimeZone | None = Field(
        default=None, description="The schedule's time zone. Default: this machine's.", examples=["Europe/Madrid"]
    )


class UiSettings(Section):
    url: _PageAddress = Field(
        default=None,
        description="The address at which you open Dagster's UI, behind a proxy. Default: its port on 127.0.0.1.",
        examples=["https://example.com/playmill"],
    )
    review_url: _PageAddress = Field(
        default=None,
        description="The address at which you open the review page, behind a proxy. Default: its port on 127.0.0.1.",
        examples=["https://example.com/review"],
    )


class Settings(Section):
    captures: Path = Field(default=Path("captures"), description="The folder of recordings. It is only ever read.")
    store: Path = Field(default=Path("store"), description="Where playmill keeps its work and the datasets.")
    include: Globs = Field(
        default=(), description="Globs for the recordings to use. Default: all.", examples=[["2020-04-*"]]
    )
    exclude: Globs = Field(default=(), description="Globs for the recordings to leave out.", examples=[["old/**"]])
    recipe: RecipeChoice | None = Field(
        default=None,
        description="How observations are normalised: a built-in recipe, or a function as file.py:name. "
        "Default: the format's. To write your own, leave this out and use the recipe.* lines.",
        examples=["tedd"],
    )
    recipes: dict[str, RecipeChoice] = Field(
        default={},
        description="A recipe for each input named here, in place of the recipe setting.",
        examples=[{"frames.depth": "identity"}],
    )
    channel_order: ChannelOrder | None = Field(
        default=None,
        description="The colour order of frames saved as arrays: rgb, or bgr as OpenCV has. Default: the format's.",
        examples=["bgr"],
    )
    flip_vertical: bool = Field(default=False, description="Turn images upside down before the recipe.")
    dtype: Literal["float16", "float32", "float64", "uint8"] = Field(
        default="float16",
        description="The type of normalised images. uint8 keeps pixels from 0 to 255. Vectors are float32.",
    )
    action_scale: Literal["none", ActionScale] = Field(
        default="none",
        description="How to scale continuous controls, by the train split's values: standard gives mean 0 and std 1, "
        "range maps the extremes to -1 and 1, and quantile maps the 1% and 99% quantiles to -1 and 1.",
    )
    action_bins: dict[str, BinChoice] = Field(
        default={},
        description="Turns the continuous controls named here into choices, in branches. Give each an odd count of "
        "mu-law bins, or a list of edges. Zero has a bin to itself.",
        examples=[{"mouse_dx": 11, "mouse_dy": [-20, -5, 5, 20]}],
    )
    columns: dict[Annotated[str, pydantic.AfterValidator(require_column_name)], str] = Field(
        default={},
        description="Columns of your own. Give each a function as file.py:name, a table to join, the name of a column "
        "that the recordings have and playmill left unread, or return_to_go.",
        examples=[{"embedding": "columns.py:embed", "player": "players.csv"}],
    )
    storage: Literal["normalized", "raw", "compact", "video"] = Field(
        default="normalized",
        description="normalized stores ready tensors. raw stores each distinct frame once, and normalises it when "
        "it is read. compact does the same, with each frame compressed. video codes colour frames as short clips, "
        "which is far smaller and loses some detail.",
    )
    hide_map_prob: float = Field(
        default=0, ge=0, le=1, description="The chance that a train sample has its minimap set to zero."
    )
    hide_map_box: Box | None = Field(
        default=None,
        description="The minimap as [top, bottom, left, right]. Needed unless frames are 270×480.",
        examples=[[215, 270, 0, 80]],
    )
    stack: int = Field(default=1, ge=1, le=1024, description="How many steps a sample holds, oldest first.")
    rate: Annotated[
        Annotated[float, Field(gt=0, le=1000)] | None, _EMPTY_UNSETS, _explained("give a number above 0, up to 1000")
    ] = Field(
        default=None,
        description="Steps a second, for any recording with times. Default: 20 for a log of events, else as recorded.",
        examples=[20],
    )
    action_timing: Timing | None = Field(
        default=None,
        description="same: a row holds the action taken on seeing its observation. "
        "previous: it holds the action that led to that observation. Default: inferred for each recording.",
        examples=["previous"],
    )
    min_classes: int | None = Field(
        default=None,
        ge=1,
        description="A recording with fewer classes is rejected. Default: 3 for T.E.D.D., else 1.",
        examples=[1],
    )
    salvage: bool = Field(default=False, description="Keep the whole rows of a file that was cut short.")
    keep_missing: bool = Field(
        default=False, description="Keep the samples of files that have left the folder, as when you archive them."
    )
    drop: Annotated[
        tuple[Literal["frozen", "black", "idle", "repeats"], ...],
        _ONE_OR_A_LIST,
        pydantic.AfterValidator(lambda kinds: tuple(sorted(set(kinds)))),
    ] = Field(
        default=(),
        description="Leave out the rows that the audits find to be frozen, black, idle or repeats.",
        examples=[["frozen", "black", "idle", "repeats"]],
    )
    idle_seconds: _Seconds = Field(
        default=None,
        description="No input for this many seconds is idle, whatever the picture does. Default: 5 for a log of "
        "events. Other recordings are idle only where the picture is still too.",
        examples=[5],
    )
    edits: Path = Field(
        default=Path("edits.toml"), description="The file of your cuts, labels, clocks and notes, if there is one."
    )
    schema_from: str | None = Field(
        default=None,
        description="The recording whose shapes all others must match. Default: the most common shapes.",
        examples=["2020-04-03/training_data0.npz"],
    )
    seed: int = Field(default=0, ge=0, description="Decides the order of the samples and which minimaps are hidden.")
    shard_mb: float = Field(default=256, gt=0, description="The size of a shard, in megabytes.")
    mode: Literal["full", "append"] = Field(
        default="full",
        description="full shuffles all samples anew. append reuses the last version's shards, and writes only what is "
        "new or changed. The sensor's builds append.",
    )
    keep: int = Field(default=2, ge=1, description="How many untagged versions to keep for each set of settings.")
    device: Literal["auto", "cpu", "cuda"] = Field(
        default="auto", description="Where frames are normalised. auto takes the GPU if CuPy sees one."
    )
    gpu_memory_mb: float = Field(default=512, gt=0, description="The most GPU memory that playmill's buffers take.")
    workers: int | None = Field(
        default=None, ge=1, description="How many tasks run at once. Default: the usable cores.", examples=[4]
    )
    arrays: ArraySettings = ArraySettings()
    events: EventSettings = EventSettings()
    compact: CompactSettings = CompactSettings()
    video: VideoSettings = VideoSettings()
    limits: LimitSettings = LimitSettings()
    split: SplitSettings = SplitSettings()
    cluster: ClusterSettings = ClusterSettings()
    watch: WatchSettings = WatchSettings()
    nightly: NightlySettings = NightlySettings()
    ui: UiSettings = UiSettings()

    @property
    def keeps_rows_without_class(self) -> bool:
        return keeps_rows_without_class(self.recipe)

    @property
    def worker_count(self) -> int:
        return self.workers or usable_cores()


def keeps_rows_without_class(recipe: object) -> bool:
    """Tells whether rows whose action is in no class get label 0, instead of being dropped.

    Only the recipe `tedd-legacy` keeps them, as T.E.D.D.'s own code did.
    """
    return recipe == "tedd-legacy"


def function_in(choice: object) -> str | None:
    """Returns a recipe setting's value if it names a Python function, as `file.py:name` does, and otherwise None."""
    return choice if isinstance(choice, str) and _FUNCTION.fullmatch(choice) else None


def is_table(value: str) -> bool:
    """Tells whether a `columns.*` setting names the file of a table."""
    return value.lower().endswith((".csv", ".tsv", ".parquet", ".json", ".jsonl"))


def setting_fields(section: type[Section] = Settings, prefix: str = "") -> dict[str, pydantic.fields.FieldInfo]:
    """Returns the field of every setting by its dotted name, such as `split.dev`."""
    fields: dict[str, pydantic.fields.FieldInfo] = {}
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            fields |= setting_fields(type(field.default), f"{prefix}{name}.")
        else:
            fields[prefix + name] = field
        if name == "recipe":
            fields |= setting_fields(OwnRecipe, "recipe.")
    return fields
