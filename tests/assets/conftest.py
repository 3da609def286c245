import shutil

import dagster as dg
import pytest

from playmill.storage.store import Store
from playmill_assets.graph import set_days
from playmill_assets.instance import open_instance
from playmill_assets.project import build_defs

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Deployment:
    """The definitions of a project on an instance of their own, without a daemon."""

    def __init__(self, project, instance):
        self.project, self.instance = project, instance
        self.cursor, self.run_keys, self.watching = None, set(), {}

    def defs(self, **settings):
        return build_defs(self.project.source(**settings))

    def run(self, job, day=None, launchpad=None, *, tags=None, only=None, **settings):
        """`only` names assets, which run as Materialize runs them: with their own checks, and no others."""
        if day:
            set_days(self.instance, {*self.days(), day})
        config = QUIET | {"resources": {"pipeline": {"config": launchpad or {}}}}
        return (
            self.defs(**settings)
            .resolve_job_def(job)
            .execute_in_process(
                config,
                self.instance,
                partition_key=day,
                tags=tags,
                raise_on_error=False,
                asset_selection=only and list(map(dg.AssetKey, only)),
            )
        )

    def days(self):
        return self.instance.get_dynamic_partitions("recording_day")

    def night(self):
        schedule = self.defs().resolve_schedule_def("nightly")
        return schedule.evaluate_tick(dg.build_schedule_context(self.instance))

    def tick(self, **settings):
        if repr(settings) not in self.watching:  # A daemon keeps its sensor from one tick to the next.
            self.watching[repr(settings)] = self.defs(**{"watch.build_after_seconds": 0} | settings)
        defs = self.watching[repr(settings)]
        context = dg.build_sensor_context(
            self.instance, self.cursor, definitions=defs, instance_ref=self.instance.get_ref()
        )
        result = defs.resolve_sensor_def("capture_folder").evaluate_tick(context)
        self.cursor = result.cursor
        return result

    def settle(self, *, failing=False, **settings):
        """Tick and run until the sensor asks for nothing, and return the requests that it made."""
        made = []
        while requests := self.tick(**settings).run_requests:
            for request in requests:
                assert request.run_key not in self.run_keys, "the daemon would drop this request"
                self.run_keys.add(request.run_key)
                tags = {"dagster/sensor_name": "capture_folder"}
                launchpad = request.run_config.get("resources", {}).get("pipeline", {}).get("config")
                assert (
                    self.run(request.job_name, request.partition_key, launchpad, tags=tags, **settings).success
                    != failing
                )
            made += requests
            assert len(made) < 20, "the sensor does not settle"
        return made


@pytest.fixture(scope="session")
def new_instance(tmp_path_factory):
    """Making Dagster's tables takes seconds, so it is done once."""
    store = Store(tmp_path_factory.mktemp("store"))
    open_instance(store).dispose()
    return store.dagster


@pytest.fixture
def deployment(project, new_instance, monkeypatch):
    monkeypatch.setattr("playmill_assets.jobs.lower_priority", lambda: None)  # It could not be raised again.
    shutil.copytree(new_instance, project.store / "dagster")
    with open_instance(Store(project.store)) as instance:
        yield Deployment(project, instance)
