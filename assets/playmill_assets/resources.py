"""The resource through which every step of a run sees the same settings and the same files."""

from collections.abc import Iterator
from typing import Any

import dagster as dg
from pydantic import TypeAdapter

from playmill.config.settings import ArraySettings, Section, Settings
from playmill.config.source import SettingsSource
from playmill.pipeline import Pipeline
from playmill.runtime.progress import LoggedProgress
from playmill_assets.failures import explained
from playmill_assets.liveness import claim_run
from playmill_assets.priority import lower_priority

_CONFIG_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool}


def pipeline_resource(source: SettingsSource, shared: Pipeline | None) -> dg.ResourceDefinition:
    @dg.resource(
        config_schema=_config_fields(Settings),
        description="Whatever is set here beats the flags and playmill.toml, for this run.",
    )
    def pipeline(context: dg.InitResourceContext) -> Iterator[Pipeline]:
        assert context.instance
        assert context.run
        assert context.log
        if shared:
            yield shared
            return
        claim_run(context.instance, context.run.run_id)
        progress = LoggedProgress(context.log.info)
        by_sensor = "dagster/sensor_name" in context.run.tags
        if by_sensor or "dagster/schedule_name" in context.run.tags:
            lower_priority()
        doing = f"{'the sensor' if by_sensor else 'Dagster'}'s {context.run.job_name} run {context.run.run_id[:8]}"
        with (
            explained(),
            Pipeline.writing(
                source.load(context.resource_config), progress, leave_young=by_sensor, doing=doing
            ) as opened,
        ):
            yield opened

    return pipeline


def _config_fields(section: type[Section]) -> dict[str, dg.Field]:
    """The settings model as a config schema. It has no defaults, so the file decides what is not given."""
    fields = {}
    for name, field in section.model_fields.items():
        config = (
            _config_fields(type(field.default))
            if isinstance(field.default, Section)
            else dg.Any  # A name or a list.
            if section is ArraySettings and field.default == ()
            else _config_type(TypeAdapter(field.rebuild_annotation()).json_schema())
        )
        fields[name] = dg.Field(config, is_required=False, description=field.description)
    return fields


def _config_type(json_schema: dict[str, Any]) -> Any:
    choices = [each for each in json_schema.get("anyOf", [json_schema]) if each.get("type") != "null"]
    if len(choices) > 1:
        return dg.Any
    kind = choices[0].get("type")
    if kind in (None, "object"):
        return dg.Any
    return [_config_type(choices[0]["items"])] if kind == "array" else _CONFIG_TYPES[kind]
