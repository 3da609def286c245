"""The code location that `workspace.yaml` names."""

from playmill.interpreter import tune_interpreter
from playmill.settings_source import SettingsSource
from playmill_assets.project import build_defs

tune_interpreter()
defs = build_defs(SettingsSource.from_environment())
