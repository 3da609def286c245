"""`playmill settings` lists every setting with its meaning, as lines that can be pasted into playmill.toml."""

from typing import Any

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from playmill.config.settings import setting_fields
from playmill.config.source import as_toml
from playmill.model.errors import SettingsError
from playmill_cli.output import Output
from playmill_cli.settings_file import comment


def list_settings(word: str, output: Output) -> None:
    """Prints the settings that have `word` in their name or their description."""
    every = [_described(name, field) for name, field in setting_fields().items()]
    found = [each for each in every if word.lower() in f"{each['name']} {each['description']}".lower()]
    if not found:
        raise SettingsError(f"No setting mentions {word!r}. `playmill settings` lists them all.")
    output.answer({"settings": found})
    for each in found:
        value, remark = (each["default"], "the default") if each["example"] is None else (each["example"], "an example")
        for line in comment(each["description"]).splitlines():
            output.say(line)
        output.say(f"{each['name']} = {as_toml(value)}  # {remark}", "bold")
        output.say()


def _described(name: str, field: FieldInfo) -> dict[str, Any]:
    return {
        "name": name,
        "description": field.description,
        "default": to_jsonable_python(field.default),
        "example": field.examples[0] if field.examples else None,
    }
