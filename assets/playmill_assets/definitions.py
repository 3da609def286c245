"""The module from which Dagster loads playmill's definitions, under `playmill ui` or through `workspace.yaml`."""

import dagster as dg

from playmill.config.source import SettingsSource
from playmill.runtime.interpreter import tune_interpreter
from playmill_assets.project import build_defs

tune_interpreter()  # Under plain `dagster dev`, nothing has done this yet.


@dg.definitions
def defs() -> dg.Definitions:
    return build_defs(SettingsSource.from_environment())
