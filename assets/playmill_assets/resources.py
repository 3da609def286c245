"""The resource through which every step of a run sees the same settings and the same files."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NoReturn

import dagster as dg
from pydantic import TypeAdapter

from playmill.config.settings import ArraySettings, Section, Settings
from playmill.config.source import SettingsSource
from playmill.model.errors import PlaymillError
from playmill.pipeline import Pipeline
from playmill.runtime.progress import LoggedProgress
from playmill_assets.failures import Turn
from playmill_assets.jobs import Jobs
from playmill_assets.priority import lower_priority
from playmill_assets.runs import claim_run

_CONFIG_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool}


def pipeline_resource(source: SettingsSource) -> dg.ResourceDefinition:
    @dg.resource(
        config_schema=_config_fields(Settings),
        description="Whatever is set here beats the flags and playmill.toml, for this run.",
    )
    def pipeline(context: dg.InitResourceContext) -> Iterator[Turn]:
        with ExitStack() as held:
            try:
                opened = held.enter_context(_take_turn(source, context))
            except (PlaymillError, OSError) as error:
                yield partial(_raise, error)
            else:
                yield lambda: opened

    return pipeline


@contextmanager
def _take_turn(source: SettingsSource, context: dg.InitResourceContext) -> Iterator[Pipeline]:
    instance, run = context.instance, context.run
    assert instance
    assert context.log
    assert run
    assert run.execution_plan_snapshot_id
    claim_run(instance, run.run_id)
    by_sensor = "dagster/sensor_name" in run.tags
    if by_sensor or "dagster/schedule_name" in run.tags:
        lower_priority()
    doing = f"{'the sensor' if by_sensor else 'Dagster'}'s {run.job_name} run {run.run_id[:8]}"
    settings, progress = source.load(context.resource_config), LoggedProgress(context.log.info)
    with Pipeline.writing(settings, progress, leave_young=by_sensor, doing=doing) as pipeline:
        # Before any step, since Dagster notes the versions of a step's inputs as it starts.
        steps = instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id).step_keys_to_execute
        Jobs(instance, pipeline, upstream_of=run.run_id).make_upstream(steps, run.tags.get("dagster/partition"))
        yield pipeline


def _raise(error: Exception) -> NoReturn:
    raise error


def _config_fields(section: type[Section]) -> dict[str, dg.Field]:
    """The settings model as a config schema. It has no defaults, so the file decides what is not given."""
    fields = {}
    for name, field in section.model_fields.items():
        config = (
            _config_fields(type(field.default))
            if isinstance(field.default, Section)
            else dg.Any  # A name or a list.
            if section is ArraySettings and field.default == ()
            else _config_type(f"{section.__name__}.{name}", TypeAdapter(field.rebuild_annotation()).json_schema())
        )
        fields[name] = dg.Field(config, is_required=False, description=field.description)
    return fields


def _config_type(name: str, json_schema: dict[str, Any]) -> Any:
    choices = [each for each in json_schema.get("anyOf", [json_schema]) if each.get("type") != "null"]
    kind = choices[0].get("type")
    if len(choices) > 1 or kind in (None, "object"):
        return dg.Any
    if kind == "string" and (values := choices[0].get("enum")):
        return dg.Enum(name, [dg.EnumValue(value) for value in values])
    return [_config_type(name, choices[0]["items"])] if kind == "array" else _CONFIG_TYPES[kind]
