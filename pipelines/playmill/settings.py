"""The one model of the settings, for the file, the flags and Dagster's Launchpad."""

import zoneinfo
from pathlib import Path
from typing import Annotated, Literal, Self

import pydantic
from pydantic import Field

from playmill.records import Record

Timing = Literal["same", "previous"]
RecipeName = Literal["tedd", "tedd-legacy", "unit"]


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _not_empty(box: tuple[int, ...]) -> tuple[int, ...]:
    if len(box) != 4 or not (0 <= box[0] < box[1] and 0 <= box[2] < box[3]):
        raise ValueError("give [top, bottom, left, right] with top < bottom and left < right")
    return box


def _known_timezone(name: str) -> str:
    if name not in zoneinfo.available_timezones():
        raise ValueError("give a time zone such as Europe/Madrid")
    return name


Globs = Annotated[tuple[str, ...], pydantic.BeforeValidator(_as_list)]
Box = Annotated[tuple[int, ...], pydantic.AfterValidator(_not_empty)]
TimeZone = Annotated[str, pydantic.AfterValidator(_known_timezone)]


class Section(Record):
    model_config = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)


class SplitSettings(Section):
    dev: float = Field(default=0.1, ge=0, lt=1, description="The share of samples for dev.")
    test: float = Field(default=0.1, ge=0, lt=1, description="The share of samples for test.")
    seed: int = Field(default=0, ge=0, description="Decides which episodes go to which split.")

    @pydantic.model_validator(mode="after")
    def _leave_some_for_train(self) -> Self:
        if self.dev + self.test >= 1:
            raise ValueError("split.dev and split.test must add up to less than 1")
        return self


class WatchSettings(Section):
    settle_seconds: float = Field(default=5, ge=0, description="The sensor leaves a younger file alone.")
    build_after_seconds: float = Field(
        default=300, ge=0, description="The sensor builds once nothing has arrived for this long."
    )


class NightlySettings(Section):
    cron: str = Field(default="0 2 * * *", description="When the nightly build runs.")
    timezone: TimeZone | None = Field(
        default=None, description="The schedule's time zone. Default: this machine's.", examples=["Europe/Madrid"]
    )


class Settings(Section):
    captures: Path = Field(default=Path("captures"), description="The folder of recordings. It is only ever read.")
    store: Path = Field(default=Path("store"), description="Where playmill keeps its work and the datasets.")
    include: Globs = Field(
        default=(), description="Globs under the captures to take. Default: all.", examples=[["2020-04-*"]]
    )
    exclude: Globs = Field(default=(), description="Globs under the captures to leave out.", examples=[["old/**"]])
    recipe: RecipeName | None = Field(
        default=None, description="How observations are normalised. Default: by format.", examples=["tedd"]
    )
    dtype: Literal["float16", "float32", "float64"] = Field(
        default="float16", description="The type of normalised images. Vectors are float32."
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
    schema_from: str | None = Field(
        default=None,
        description="A recording whose shapes the dataset takes. Default: the commonest.",
        examples=["2020-04-03/training_data0.npz"],
    )
    seed: int = Field(default=0, ge=0, description="Decides the order of the samples and which maps are hidden.")
    shard_mb: float = Field(default=256, gt=0, description="The size of a shard, in megabytes.")
    device: Literal["auto", "cpu", "cuda"] = Field(
        default="auto", description="Where frames are normalised. auto takes the GPU if CuPy sees one."
    )
    gpu_memory_mb: float = Field(default=512, gt=0, description="The most GPU memory that playmill's buffers take.")
    workers: int | None = Field(
        default=None, ge=1, description="Files or shards worked on at once. Default: the usable cores.", examples=[4]
    )
    split: SplitSettings = SplitSettings()
    watch: WatchSettings = WatchSettings()
    nightly: NightlySettings = NightlySettings()

    @property
    def keeps_rows_without_class(self) -> bool:
        """The program that `tedd-legacy` follows gave such rows label 0."""
        return self.recipe == "tedd-legacy"


def setting_fields(section: type[Section] = Settings, prefix: str = "") -> dict[str, pydantic.fields.FieldInfo]:
    """Every setting by its dotted name."""
    fields: dict[str, pydantic.fields.FieldInfo] = {}
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            fields |= setting_fields(type(field.default), f"{prefix}{name}.")
        else:
            fields[prefix + name] = field
    return fields
