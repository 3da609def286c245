"""The code location that `workspace.yaml` names."""

from playmill.config.source import SettingsSource
from playmill.runtime.interpreter import tune_interpreter
from playmill_assets.project import build_defs

tune_interpreter()
defs = build_defs(SettingsSource.from_environment())
