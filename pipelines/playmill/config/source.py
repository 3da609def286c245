"""Loads the settings from three layers: the settings file, then the command's flags, then Dagster's Launchpad."""

import difflib
import json
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any, Self

import pydantic

from playmill.config.settings import (
    RECIPE_NAMES,
    FixedBins,
    NightlySettings,
    OwnRecipe,
    Settings,
    function_in,
    is_table,
    setting_fields,
)
from playmill.model.errors import SettingsError
from playmill.model.records import Record, content_name

FILE_NAME = "playmill.toml"
_FILE_VARIABLE = "PLAYMILL_CONFIG"
_SOURCE_VARIABLE = "PLAYMILL_SETTINGS_SOURCE"
FOLDERS = ("captures", "store")
_FOR_AN_INPUT, _FOR_A_CONTROL, _FOR_A_COLUMN = "recipes.", "action_bins.", "columns."
_WINDOWS_PATH_LINE = re.compile(
    r"""^[ \t]* (?:captures|store|edits|recording|include|exclude|schema_from|recipe|(?:recipes|columns)\.[^=\n]*) \s*=
        [^'\#\n]*? " (?:[^"\\\n]|\\\\)* \\(?![\\"]|u[0-9a-fA-F]{4})  # In double quotes, a backslash that stands alone.
        [^"\n]*" [^\#\n]*""",
    re.MULTILINE | re.VERBOSE,
)


class Origin(Record):
    """Records where the settings of one run came from."""

    file: str = ""
    """A hash of the values in the settings file."""
    overrides: dict[str, Any] = {}
    """The settings that flags or Dagster's Launchpad gave that run alone, as nested dicts."""


@dataclass(frozen=True)
class SettingsSource:
    """The settings file and the command's flags, from which each run and sensor tick loads the settings afresh."""

    working_folder: Path
    file: Path | None = None
    flags: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def here(cls, file: Path | None = None, flags: Mapping[str, Any] | None = None) -> Self:
        """Returns a `SettingsSource` for the current folder. `file` defaults to PLAYMILL_CONFIG, else playmill.toml."""
        named = file or os.environ.get(_FILE_VARIABLE)
        return cls(Path.cwd(), Path(named).absolute() if named else None, flags or {})

    @classmethod
    def from_environment(cls) -> Self:
        """Returns the `SettingsSource` that `playmill ui` put in an environment variable, or else that of `here()`."""
        if _SOURCE_VARIABLE not in os.environ:
            return cls.here()
        return pydantic.TypeAdapter(cls).validate_json(os.environ[_SOURCE_VARIABLE])

    def to_environment(self) -> dict[str, str]:
        return {_SOURCE_VARIABLE: pydantic.TypeAdapter(type(self)).dump_json(self).decode()}

    def load(self, overrides: Mapping[str, Any] | None = None) -> Settings:
        """Reads and checks the settings, with `overrides` on top, and makes their paths absolute."""
        flags, launchpad = dotted(self.flags), dotted(overrides or {})
        settings = validate(_overlaid(_overlaid(self._in_file(), flags), launchpad))

        def base_of(key: str) -> Path:
            return self.working_folder if key in flags | launchpad else self._file.parent

        def located(key: str, value: object) -> object:
            if isinstance(value, str) and is_table(value):
                return str(_absolute(Path(value), base_of(key)))
            reference = function_in(value)
            return locate_function(reference, base_of(key)) if reference else value

        folders = {name: _absolute(getattr(settings, name), base_of(name)) for name in FOLDERS}
        refuse_overlap(**folders)
        recipes = {name: located(_FOR_AN_INPUT + name, recipe) for name, recipe in settings.recipes.items()}
        files = {"edits": _absolute(settings.edits, base_of("edits")), "recipe": located("recipe", settings.recipe)}
        columns = {name: located(_FOR_A_COLUMN + name, value) for name, value in settings.columns.items()}
        return settings.model_copy(update=folders | files | {"recipes": recipes, "columns": columns})

    def nightly(self) -> NightlySettings:
        """Loads only the `nightly` settings, so that a mistake in another setting does not stop the schedule."""
        values = _overlaid(self._in_file(), dotted(self.flags))
        return validate({key: value for key, value in values.items() if key.startswith("nightly.")}).nightly

    def origin(self, settings: Settings, overrides: Mapping[str, Any]) -> Origin:
        """Returns the settings file's hash, with the values that `settings` has for the keys of `overrides`.

        The values are taken from `settings` because there they have absolute paths and real types.
        """
        keys = {key.partition(".")[0] for key in overrides}
        given = settings.model_dump(mode="json", include=keys, exclude_unset=True, exclude_none=True)
        return Origin(file=self.file_content, overrides=given)

    @property
    def file_content(self) -> str:
        """A hash that changes with any value in the settings file."""
        return content_name(self._in_file())

    @property
    def _file(self) -> Path:
        return self.file or self.working_folder / FILE_NAME

    def _in_file(self) -> dict[str, Any]:
        return dotted(read_toml(self._file)) if self.file or self._file.exists() else {}


def parse_flag(flag: str) -> tuple[str, Any]:
    """Splits a `--set` flag's `key=value`. A list, table or quoted text is parsed as TOML, and the rest stays text."""
    key, equals, value = (part.strip() for part in flag.partition("="))
    if not equals:
        raise SettingsError(f"--set takes key=value, as in --set seed=1, but got {flag!r}.")
    if value.startswith(("[", "{", '"', "'")):
        try:
            return key, tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            pass  # A glob or a path can start with a bracket too.
    return key, value


def read_toml(file: Path) -> dict[str, Any]:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SettingsError(f"{file} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{file} is not UTF-8 text. Save it again as UTF-8.") from None
    # "D:\recordings\new" is valid TOML for a path with two line breaks in it, so look before parsing.
    if line := _WINDOWS_PATH_LINE.search(text):
        mended = line[0].strip().replace('"', "'")
        raise SettingsError(f"{file}: a backslash in double quotes starts an escape. Write {mended}")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{file} is not valid TOML: {error}.") from None


def as_toml(value: object) -> str:
    """Spells a value in TOML. Strings, numbers and lists are as in JSON, except that TOML needs DEL escaped."""
    if isinstance(value, dict):
        pairs = (f"{as_toml(key)} = {as_toml(each)}" for key, each in value.items() if each is not None)
        return f"{{ {', '.join(pairs)} }}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def dotted(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flattens nested tables into keys such as `split.dev`. Quotes, as in `recipes."frames.depth"`, are dropped."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = prefix + key.replace('"', "")
        flat |= dotted(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat


def _overlaid(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Merges two dicts of dotted settings, with `over` winning.

    A recipe or a control's bins are given either as one value (`recipe`) or as a table (`recipe.crop`). If `over` uses
    one of these ways, the keys in `under` that use the other are dropped.
    """
    named, written_out = over.keys(), {_table_of(key, value) for key, value in over.items()}
    kept = {k: value for k, value in under.items() if k not in written_out and _table_of(k, value) not in named}
    return kept | over


def _table_of(key: str, value: object) -> str | None:
    """Returns the recipe or the control's bins whose table holds a dotted key, or None for any other key.

    So `recipe.crop` gives `recipe`, and `action_bins.mouse_dx.limit` gives `action_bins.mouse_dx`.
    """
    table, _, entry = key.rpartition(".")
    if table.startswith(_FOR_A_CONTROL):
        return table if entry in FixedBins.model_fields else None
    # An input may be named like a step, as `frames.mask` is. No step takes a recipe's name as its value.
    of_an_input = table.startswith(_FOR_AN_INPUT) and not (value in RECIPE_NAMES or function_in(value))
    return table if entry in OwnRecipe.model_fields and (table == "recipe" or of_an_input) else None


def locate_function(function: str, base: Path) -> str:
    """Returns `file.py:name` with the file's path made absolute, taking it as relative to `base`.

    `module:name` is turned into that form too if the module's file lies under `base`, and is otherwise unchanged.
    """
    place, _, name = function.rpartition(":")
    file = _absolute(Path(place if place.endswith(".py") else f"{place.replace('.', '/')}.py"), base)
    return f"{file}:{name}" if place.endswith(".py") or file.is_file() else function


def validate(values: Mapping[str, Any]) -> Settings:
    """Builds `Settings` from dotted keys, or raises a one-line `SettingsError` about one that is unknown or wrong."""
    known = setting_fields()
    nested: dict[str, Any] = {}
    # In reverse order a plain value for `recipes` comes after `recipes.*`, replaces that table, and is reported.
    for key, value in sorted(values.items(), reverse=True):
        if key not in known and not key.startswith((_FOR_AN_INPUT, _FOR_A_CONTROL, _FOR_A_COLUMN)):
            raise SettingsError(f"There is no setting {key!r}. {_suggest(key, list(known))}")
        if (whole := _table_of(key, value)) in values:
            raise SettingsError(f"{key} is part of a table, but {whole} has a value of its own: remove one of them.")
        *sections, name = [*whole.split(".", 1), key.rpartition(".")[2]] if whole else key.split(".", 1)
        reduce(lambda table, section: table.setdefault(section, {}), sections, nested)[name] = value
    try:
        return Settings.model_validate(nested)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key = ".".join(part for part in first["loc"] if isinstance(part, str) and part.strip() and part != "[key]")
        if first["type"] == "missing":
            raise SettingsError(f"The setting {key} is missing: add it.") from None
        given = json.dumps(first["input"], default=str, ensure_ascii=False)
        problem = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise SettingsError(f"The setting {key} cannot be {given}: {problem}.") from None


def _suggest(key: str, known: list[str]) -> str:
    name = key.rpartition(".")[2]
    if "." in key and name in known:  # In TOML, a line added at the end falls into the last table.
        return f"Did you mean {name!r}? In the file, it goes above the first [section]."
    nearest = [other for other in known if key in other.split(".")] or difflib.get_close_matches(key, known)
    return f"Did you mean {nearest[0]!r}?" if nearest else "`playmill settings` lists them."


def _absolute(path: Path, base: Path) -> Path:
    return (base / path.expanduser()).resolve()


def refuse_overlap(captures: Path, store: Path) -> None:
    if store.is_relative_to(captures):
        raise SettingsError(
            f"The store {store} is inside the captures {captures}, where playmill never writes. Choose another store."
        )
    if captures.is_relative_to(store):
        raise SettingsError(
            f"The captures {captures} are inside the store {store}, where playmill deletes files. Choose another store."
        )
