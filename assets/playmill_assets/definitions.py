"""The code location that `workspace.yaml` names."""

from playmill.settings_source import SettingsSource
from playmill_assets.project import build_defs

defs = build_defs(SettingsSource.from_environment())
