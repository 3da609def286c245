"""The settings as Dagster's run config, which is what the Launchpad edits and what a re-execution repeats."""

from collections.abc import Mapping
from typing import Any

import dagster as dg
from pydantic import TypeAdapter

from playmill.config.settings import ArraySettings, Section, Settings

_CONFIG_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool}


def run_config(overrides: Mapping[str, Any]) -> dict[str, Any]:
    return {"resources": {"pipeline": {"config": dict(overrides)}}}


def config_fields(section: type[Section] = Settings) -> dict[str, dg.Field]:
    """Turns the settings model into a Dagster config schema, in which every field is optional and has no default.

    So a setting that a run does not give keeps its value from the flags or playmill.toml.
    """
    fields = {}
    for name, field in section.model_fields.items():
        config: Any
        if isinstance(field.default, Section):
            config = config_fields(type(field.default))
        elif section is ArraySettings and field.default == ():
            config = dg.Any  # These settings take one name or a list of names.
        else:
            config = _config_type(f"{section.__name__}.{name}", TypeAdapter(field.rebuild_annotation()).json_schema())
        fields[name] = dg.Field(config, is_required=False, description=field.description)
    return fields


def _config_type(name: str, json_schema: dict[str, Any]) -> Any:
    choices = [each for each in json_schema.get("anyOf", [json_schema]) if each.get("type") != "null"]
    kind = choices[0].get("type")
    if len(choices) > 1 or kind in (None, "object"):
        return dg.Any
    if kind == "string" and (values := choices[0].get("enum")):
        return dg.Enum(name, [dg.EnumValue(value) for value in values])
    if kind == "array":
        return [_config_type(name, choices[0].get("items") or choices[0]["prefixItems"][0])]
    return _CONFIG_TYPES[kind]
