"""Defines, for each stage of the pipeline, a record of the settings that it may read.

A stage is given only its own record, and its result is named by a hash of the settings in it that affect that result.
"""

from pathlib import Path
from typing import Self

import pydantic

from playmill.config.clocks import read_clocks, read_lags
from playmill.config.settings import (
    ArraySettings,
    BinChoice,
    CompactSettings,
    EventSettings,
    LimitSettings,
    OwnRecipe,
    Settings,
    SplitSettings,
    Timing,
    VideoSettings,
    function_in,
)
from playmill.model.clock import Clock
from playmill.model.records import Record, is_unset
from playmill.model.schema import ChannelOrder


class StageSettings(Record):
    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls.model_validate(settings, from_attributes=True)


class Encoding(Record):
    """The settings that decide the form in which the store keeps frames.

    They are no part of a session's name, so changing them converts the existing sessions' frames.
    """

    storage: str = "raw"
    compact: CompactSettings = CompactSettings()
    video: VideoSettings | None = pydantic.Field(default=None, exclude_if=is_unset, validate_default=True)

    @pydantic.field_validator("compact")
    @classmethod
    def _only_with_its_storage(cls, compact: CompactSettings, known: pydantic.ValidationInfo) -> CompactSettings:
        return compact if known.data["storage"] == "compact" else CompactSettings()

    @pydantic.field_validator("video")
    @classmethod
    def _with_its_storage(cls, video: VideoSettings | None, known: pydantic.ValidationInfo) -> VideoSettings | None:
        return video or VideoSettings() if known.data["storage"] == "video" else None

    @property
    def loss(self) -> CompactSettings | VideoSettings | None:
        """The `video` or `compact` settings, if they make the stored frames differ from the recorded ones."""
        return self.video or (self.compact if self.compact.quality or self.compact.size else None)

    @property
    def size(self) -> tuple[int, int] | None:
        """The greatest height and width at which images are stored, or None if they keep their recorded size."""
        return (self.video or self.compact).size


class ScanSettings(StageSettings):
    arrays: ArraySettings
    """The `arrays.*` settings. Scanning needs them, since a table is a recording if it has the columns they name."""
    captures: Path
    clocks: dict[Path, Clock] = {}
    """The edits file's `[[sync]]` tables, by the location of the recording that each names."""
    events: EventSettings
    include: tuple[str, ...]
    exclude: tuple[str, ...]
    keep_missing: bool
    limits: LimitSettings

    @classmethod
    def of(cls, settings: Settings) -> Self:
        clocks = {settings.captures.resolve() / path: clock for path, clock in read_clocks(settings.edits).items()}
        return super().of(settings).model_copy(update={"clocks": clocks})

    def for_reading(self) -> "ReadSettings":
        """Returns settings with which a reader can look into a file, to tell which other files belong to it."""
        return ReadSettings(arrays=self.arrays, channel_order=None, limits=self.limits, salvage=False)


class ReadSettings(StageSettings, Encoding):
    action_timing: Timing | None = None
    arrays: ArraySettings
    channel_order: ChannelOrder | None
    events: EventSettings = EventSettings()
    limits: LimitSettings
    rate: float | None = None
    salvage: bool
    threads: int = 0
    """How many threads may decode a screen recording's video, or 0 for all that help. It changes no result."""

    # The merge applies `action_timing`, but resampling needs it sooner. These two put it in a session's name only then.
    @pydantic.computed_field
    def timing_with_rate(self) -> Timing | None:
        return self.action_timing if self.rate else None

    @pydantic.computed_field
    def timing_with_time(self) -> Timing | None:
        return self.action_timing if self.arrays.time else None


class SelectSettings(StageSettings):
    action_lags: dict[str, int] = pydantic.Field(default={}, exclude_if=is_unset)
    """The `action_lag` of the edits file's `[[sync]]` tables, by the path that each names."""
    action_timing: Timing | None
    columns: dict[str, str] = {}
    keeps_rows_without_class: bool
    limits: LimitSettings
    min_classes: int | None
    schema_from: str | None

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return super().of(settings).model_copy(update={"action_lags": read_lags(settings.edits)})


class AuditSettings(StageSettings):
    action_timing: Timing | None
    idle_seconds: float | None = None


class MergeSettings(StageSettings):
    action_timing: Timing | None
    drop: tuple[str, ...]
    idle_seconds: float | None = pydantic.Field(default=None, exclude_if=is_unset)
    keeps_rows_without_class: bool
    seed: int
    split: SplitSettings
    stack: int


class RecipeSettings(StageSettings):
    action_bins: dict[str, BinChoice]
    action_scale: str
    dtype: str
    flip_vertical: bool
    hide_map_box: tuple[int, ...] | None
    hide_map_prob: float
    recipe: str | OwnRecipe | None
    recipes: dict[str, str | OwnRecipe]

    @property
    def functions(self) -> list[str]:
        return sorted({function for each in (self.recipe, *self.recipes.values()) if (function := function_in(each))})


class ColumnSettings(StageSettings):
    columns: dict[str, str]


class ShardSettings(StageSettings, Encoding):
    hide_map_prob: float
    seed: int
    shard_mb: float


class PublishSettings(StageSettings):
    """The settings that a manifest records besides those of the merge and of the shards."""

    dtype: str
    min_classes: int | None


class DeviceSettings(Record):
    """The settings that say on which device shards are made. They change no byte, so no artefact's name hashes them."""

    device: str
    gpu_memory_mb: float
    on_cluster: bool

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(
            device=settings.device, gpu_memory_mb=settings.gpu_memory_mb, on_cluster=bool(settings.cluster.address)
        )
