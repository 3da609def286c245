"""The one model of the settings, for the file, the flags and Dagster's Launchpad."""

import difflib
import os
import re
import zoneinfo
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Literal, Self

import pydantic
from pydantic import Field

from playmill.model.records import Record
from playmill.model.schema import ChannelOrder

Timing = Literal["same", "previous"]
ActionKind = Literal["label", "buttons", "continuous"]
ActionScale = Literal["standard", "range", "quantile"]
RECIPE_NAMES = (
    *("tedd", "tedd-legacy", "unit", "atari", "pong", "breakout", "snake", "pendulum"),
    *("centered", "grey-centered", "identity", "unity-rgb", "unity-grey"),
)
_FUNCTION = re.compile(r"(.+):([^\W\d]\w*)")  # A file or module, and a function in it.


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _without_repeats(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names):
        raise ValueError(names)
    return names


def _not_empty(box: tuple[int, ...]) -> tuple[int, ...]:
    if len(box) != 4 or not (0 <= box[0] < box[1] and 0 <= box[2] < box[3]):
        raise ValueError(box)
    return box


def _not_zero(scale: float | str | None) -> float | str | None:
    if scale in (0, "0"):
        raise ValueError(scale)
    return scale


def _known_timezone(name: str) -> str:
    if name not in zoneinfo.available_timezones():
        raise ValueError("give a time zone such as Europe/Madrid")
    return name


def _known_recipe(name: str) -> str:
    if name in RECIPE_NAMES or _FUNCTION.fullmatch(name):
        return name
    nearest = "".join(f"did you mean {each}? Else " for each in difflib.get_close_matches(name, RECIPE_NAMES, 1))
    raise ValueError(f"{nearest}choose from {', '.join(RECIPE_NAMES)}, or name a function as file.py:name")


def _explained(remedy: str) -> pydantic.WrapValidator:
    """One remedy for a setting with several forms, where pydantic would complain of each."""

    def validate(value: object, handler: pydantic.ValidatorFunctionWrapHandler) -> object:
        try:
            return handler(value)
        except pydantic.ValidationError:
            raise ValueError(remedy) from None

    return pydantic.WrapValidator(validate)


def _scheduler_address(text: str) -> str:
    found = re.fullmatch(r"(?:tcp://|tls://)?[^\s/]+:([0-9]{1,5})", text)
    if text and not (found and 0 < int(found[1]) < 1 << 16):
        raise ValueError(text)
    return text


def _page_address(text: str) -> str:
    """Spells the address as a browser does, so that it can be compared with a request's origin."""
    url = str(pydantic.TypeAdapter(pydantic.HttpUrl).validate_python(text)).rstrip("/") + "/"
    if not re.fullmatch(r"https?://[^/@]+/([\w.~-]+/)*", url):
        raise ValueError(text)
    return url


def _fraction(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,9}/[1-9][0-9]{0,8}", text):
        raise ValueError(text)
    return str(Fraction(text))


Globs = Annotated[tuple[str, ...], pydantic.BeforeValidator(_as_list)]
Members = Annotated[
    tuple[str, ...],
    pydantic.BeforeValidator(_as_list),
    pydantic.AfterValidator(_without_repeats),
    _explained("give a name, or a list of different names"),
]
Box = Annotated[
    tuple[int, ...],
    pydantic.AfterValidator(_not_empty),
    _explained("give [top, bottom, left, right] with top < bottom and left < right"),
]
_EMPTY_UNSETS = pydantic.BeforeValidator(lambda value: None if value == "" else value)
_LONGEST_SIDE = 8192
_Side = Annotated[int, Field(ge=1, le=_LONGEST_SIDE)]
_Size = Annotated[tuple[_Side, _Side] | None, _explained(f"give [height, width], each from 1 to {_LONGEST_SIDE}")]
_PageAddress = Annotated[
    Annotated[str, pydantic.AfterValidator(_page_address)] | None,
    _EMPTY_UNSETS,
    _explained('give an address such as "https://example.com/playmill"'),
]
TimeZone = Annotated[str, pydantic.AfterValidator(_known_timezone)]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Section(Record):
    model_config = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)


class SplitSettings(Section):
    dev: float = Field(default=0.1, ge=0, lt=1, description="The share of samples for dev.")
    test: float = Field(default=0.1, ge=0, lt=1, description="The share of samples for test.")
    seed: int = Field(default=0, ge=0, description="Decides which episodes go to which split.")
    by: Annotated[Literal["task"] | None, pydantic.BeforeValidator(lambda value: value or None)] = Field(
        default=None, description="task gives each task its share of each split. Default: none.", examples=["task"]
    )

    @pydantic.model_validator(mode="after")
    def _leave_some_for_train(self) -> Self:
        if self.dev + self.test >= 1:
            raise ValueError("split.dev and split.test must add up to less than 1")
        return self


class ArraySettings(Section):
    """A member is a named array, a path inside one such as `obs/image`, or a column."""

    observations: Members = Field(
        default=(),
        description="The member or column with the observations, or a list of them. Default: by name.",
        examples=[["screen", "depth", "variables"]],
    )
    actions: Members = Field(default=(), description="The member with the actions, or a list.", examples=["buttons"])
    action_kind: ActionKind | None = Field(
        default=None,
        description="label (one-hot rows too), buttons or continuous. Default: by the values.",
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
        description="The member with what each action led to. An episode ends where the next step sees another.",
        examples=["after"],
    )
    time: str | None = Field(default=None, description="The member with each step's seconds.", examples=["clock"])
    task: str | None = Field(
        default=None, description="The member with the task's text. Default: task, else the folder.", examples=["level"]
    )
    axes: Literal["steps", "episodes,steps", "steps,envs"] | None = Field(
        default=None,
        description='What the leading axes are: "steps", "episodes,steps" or "steps,envs". Default: by the shapes.',
        examples=["steps,envs"],
    )
    image_shape: Annotated[
        Annotated[tuple[pydantic.PositiveInt, ...], Field(min_length=2, max_length=3)] | None,
        _explained("give [height, width] or [height, width, channels]"),
    ] = Field(default=None, description="The shape of frames that were saved flat.", examples=[[120, 320]])


class OwnRecipe(Section):
    """`(x * scale - mean) / std`, after the mask, the crop, the stride, resizing and the choice of channels."""

    mask: Annotated[Box | tuple[Box, ...], _explained("give [top, bottom, left, right], or a list of such boxes")] = (
        Field(default=(), description="Boxes to set to zero, before the crop.", examples=[[0, 20, 0, 160]])
    )
    crop: Box | None = Field(
        default=None, description="The part to keep, as [top, bottom, left, right].", examples=[[35, 195, 0, 160]]
    )
    stride: Annotated[
        pydantic.PositiveInt | tuple[pydantic.PositiveInt, pydantic.PositiveInt],
        _explained("give a whole number from 1, or [rows, columns]"),
    ] = Field(default=1, description="Keep every nth row and column.", examples=[2])
    resize: _Size = Field(
        default=None, description="The size to resize to by area, as [height, width].", examples=[[84, 84]]
    )
    channels: Annotated[
        Annotated[str, Field(pattern="^([rgb]+|grey|luma)$")]
        | Annotated[tuple[pydantic.NonNegativeInt, ...], Field(min_length=1)]
        | None,
        _explained('give letters such as "bgr", "grey", "luma", or a list of channel numbers'),
    ] = Field(
        default=None,
        description='Letters of "rgb", "grey", "luma", or channel numbers. Default: all.',
        examples=["rgb"],
    )
    scale: Annotated[
        float | Annotated[str, pydantic.AfterValidator(_fraction)] | None,
        pydantic.AfterValidator(_not_zero),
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
    ] = Field(default=1.0, description='What to divide by, or "train".', examples=["train"])


RecipeChoice = Annotated[
    Annotated[str, pydantic.AfterValidator(_known_recipe), pydantic.Tag("")] | Annotated[OwnRecipe, pydantic.Tag(" ")],
    pydantic.Discriminator(lambda value: " " if isinstance(value, dict | OwnRecipe) else ""),
]


class CompactSettings(Section):
    quality: Annotated[
        Annotated[int, Field(ge=1, le=100)] | None, _EMPTY_UNSETS, _explained("give a whole number from 1 to 100")
    ] = Field(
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
        losses = self.model_dump(mode="json", exclude_none=True)
        return " and ".join(f"compact.{name}={value}" for name, value in losses.items())


class LimitSettings(Section):
    file_gb: float = Field(default=200, gt=0, description="The most that one recording may hold, once inflated.")
    frame_mb: float = Field(default=128, gt=0, description="The largest frame, or other observation.")
    column_mb: float = Field(
        default=400, gt=0, description="The largest thing held whole: a log, or an array of actions."
    )
    rows: int = Field(default=20_000_000, ge=1, description="The most rows in one recording.")
    members: int = Field(default=1000, ge=1, description="The most members in one NPZ, or columns in one table.")
    pickle_depth: int = Field(default=64, ge=1, description="The deepest nesting in a pickle.")
    pickle_length: int = Field(
        default=300_000, ge=1, description="The most instructions in a pickle, beyond those that its data needs."
    )


class ClusterSettings(Section):
    address: Annotated[
        str, pydantic.AfterValidator(_scheduler_address), _explained('give one such as "tcp://10.0.0.5:8786"')
    ] = Field(
        default="",
        description="A Dask scheduler, whose workers read the recordings and write the shards. Default: none.",
        examples=["tcp://10.0.0.5:8786"],
    )


class WatchSettings(Section):
    settle_seconds: float = Field(default=5, ge=0, description="The sensor leaves a younger file alone.")
    build_after_seconds: float = Field(
        default=300, ge=0, description="The sensor builds once nothing has arrived for this long."
    )
    max_build_gb: float = Field(
        default=20, ge=0, description="A build that would write more is left for the nightly schedule."
    )


class NightlySettings(Section):
    cron: Annotated[
        str, Field(pattern=r"^(@\w+|\S+( +\S+){4})$"), _explained('give five fields, as in "0 2 * * *"')
    ] = Field(default="0 2 * * *", description="When the nightly build runs.")
    timezone: TimeZone | None = Field(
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
        default=(), description="Globs under the captures to take. Default: all.", examples=[["2020-04-*"]]
    )
    exclude: Globs = Field(default=(), description="Globs under the captures to leave out.", examples=[["old/**"]])
    recipe: RecipeChoice | None = Field(
        default=None,
        description="How observations are normalised: a built-in recipe, or a function as file.py:name. "
        "Default: by format. To write your own, leave this out and use the recipe.* lines.",
        examples=["tedd"],
    )
    recipes: dict[str, RecipeChoice] = Field(
        default={},
        description="A recipe for one input, where recipe would not suit it.",
        examples=[{"frames.depth": "identity"}],
    )
    channel_order: ChannelOrder | None = Field(
        default=None,
        description="Of colour frames that were saved as arrays. OpenCV recorders save bgr. Default: by format.",
        examples=["bgr"],
    )
    flip_vertical: bool = Field(default=False, description="Turn images upside down before the recipe.")
    dtype: Literal["float16", "float32", "float64", "uint8"] = Field(
        default="float16",
        description="The type of normalised images. uint8 keeps pixels from 0 to 255. Vectors are float32.",
    )
    action_scale: Literal["none", ActionScale] = Field(
        default="none",
        description="Scales continuous controls by the train split: to a mean of 0 and a std of 1, or with their range "
        "or their 1% and 99% quantiles at -1 and 1.",
    )
    storage: Literal["normalized", "raw", "compact"] = Field(
        default="normalized",
        description="raw links the distinct frames and normalises them as they are read, so it takes no more disk. "
        "compact does the same with each frame compressed.",
    )
    hide_map_prob: float = Field(
        default=0, ge=0, le=1, description="The chance that a train sample has its minimap set to zero."
    )
    hide_map_box: Box | None = Field(
        default=None,
        description="The minimap as [top, bottom, left, right]. Needed unless frames are 270×480.",
        examples=[[215, 270, 0, 80]],
    )
    stack: int = Field(default=1, ge=1, le=1024, description="Steps in a sample, oldest first.")
    action_timing: Timing | None = Field(
        default=None,
        description="same: a row holds the action taken on seeing its observation. "
        "previous: the one that led to it. Default: by format.",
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
        pydantic.BeforeValidator(_as_list),
        pydantic.AfterValidator(lambda kinds: tuple(sorted(set(kinds)))),
    ] = Field(
        default=(),
        description="Kinds of rows to take out, as the audits find them.",
        examples=[["frozen", "black", "idle", "repeats"]],
    )
    edits: Path = Field(
        default=Path("edits.toml"), description="The file of your cuts, dismissed findings and notes, if there is one."
    )
    schema_from: str | None = Field(
        default=None,
        description="A recording whose shapes the dataset takes. Default: the commonest.",
        examples=["2020-04-03/training_data0.npz"],
    )
    seed: int = Field(default=0, ge=0, description="Decides the order of the samples and which maps are hidden.")
    shard_mb: float = Field(default=256, gt=0, description="The size of a shard, in megabytes.")
    mode: Literal["full", "append"] = Field(
        default="full",
        description="append links the last version's shards, and writes only what is new or changed. "
        "The sensor's builds append.",
    )
    keep: int = Field(default=2, ge=1, description="Untagged versions kept for each set of settings.")
    device: Literal["auto", "cpu", "cuda"] = Field(
        default="auto", description="Where frames are normalised. auto takes the GPU if CuPy sees one."
    )
    gpu_memory_mb: float = Field(default=512, gt=0, description="The most GPU memory that playmill's buffers take.")
    workers: int | None = Field(
        default=None, ge=1, description="Files or shards worked on at once. Default: the usable cores.", examples=[4]
    )
    arrays: ArraySettings = ArraySettings()
    compact: CompactSettings = CompactSettings()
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
    """The program that `tedd-legacy` follows gave such rows label 0."""
    return recipe == "tedd-legacy"


def function_in(choice: object) -> str | None:
    """The Python function that a choice of recipe names, if it is one."""
    return choice if isinstance(choice, str) and _FUNCTION.fullmatch(choice) else None


def setting_fields(section: type[Section] = Settings, prefix: str = "") -> dict[str, pydantic.fields.FieldInfo]:
    """Every setting by its dotted name."""
    fields: dict[str, pydantic.fields.FieldInfo] = {}
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            fields |= setting_fields(type(field.default), f"{prefix}{name}.")
        else:
            fields[prefix + name] = field
        if name == "recipe":
            fields |= setting_fields(OwnRecipe, "recipe.")
    return fields
