"""The Dagster instance that lives in a store."""

from importlib import resources

import dagster as dg

from playmill.store import Store
from playmill_assets.liveness import fail_dead_runs

WORKSPACE = "workspace.yaml"


def open_instance(store: Store) -> dg.DagsterInstance:
    store.dagster.mkdir(parents=True, exist_ok=True)
    for name in ("dagster.yaml", WORKSPACE):
        wanted, path = resources.files("playmill_assets").joinpath(name).read_bytes(), store.dagster / name
        if not path.exists() or path.read_bytes() != wanted:
            path.write_bytes(wanted)
    instance = dg.DagsterInstance.from_config(str(store.dagster))
    fail_dead_runs(instance)
    return instance
