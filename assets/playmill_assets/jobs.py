"""The two jobs, and running them in this process, recorded in an instance so that the UI shows them."""

import uuid
from collections.abc import Collection

import dagster as dg
from dagster._core.errors import DagsterAssetCheckFailedError

from playmill.model.errors import PlaymillError
from playmill.pipeline import stages
from playmill.pipeline.staleness import work_left
from playmill_assets import assets
from playmill_assets.checks import recordings_are_valid
from playmill_assets.launchpad import config_fields, run_config
from playmill_assets.lineage import BUILD_ASSETS, DAY_ASSETS, RAW, VALIDATED, days_behind, is_build_behind
from playmill_assets.partitions import set_days
from playmill_assets.runs import JOB_TAG, UPSTREAM_TAG, needs_a_day, process_tags
from playmill_assets.state import RunState
from playmill_assets.termination import TerminationWatch

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}

ingest = dg.define_asset_job(
    "ingest",
    selection=dg.AssetSelection.assets(*DAY_ASSETS),
    description="Reads and judges one day's new recordings.",
    run_tags={JOB_TAG: "ingest"},
)

build = dg.define_asset_job(
    "build",
    # A day whose last file has gone is not ingested again, and that file may have been the rejected one.
    selection=dg.AssetSelection.assets(*BUILD_ASSETS) | dg.AssetSelection.checks(recordings_are_valid),
    description="Publishes a version from every valid recording, and makes it the current one.",
    run_tags={JOB_TAG: "build"},
)


def job_defs(pipeline: dg.ResourceDefinition) -> dg.Definitions:
    return dg.Definitions(
        assets=[
            assets.raw_recordings,
            assets.validated_sessions,
            assets.merged_set,
            assets.tensor_shards,
            assets.label_tables,
        ],
        asset_checks=[recordings_are_valid],
        jobs=[ingest, build],
        resources={"pipeline": pipeline},
        # A process for each step would cost 3 s, and the engine has workers of its own.
        executor=dg.in_process_executor,
    )


class Jobs:
    """Runs that share one writer's pipeline."""

    def __init__(
        self, instance: dg.DagsterInstance, run: RunState, watch: TerminationWatch, upstream_of: str | None = None
    ) -> None:
        self._instance, self._run, self._watch = instance, run, watch
        self._tags = {UPSTREAM_TAG: upstream_of} if upstream_of else {}
        self._defs = job_defs(dg.ResourceDefinition(lambda _: lambda: run, config_fields()))

    def ingest_days_behind(self) -> None:
        run = self._run
        run.snapshot = stages.read_recordings(run.turn, run.snapshot)
        set_days(self._instance, run.snapshot.selection.by_day)
        for _ in range(2):  # The second round mends the assets' pages.
            for day in days_behind(self._instance, run.snapshot, work_left(run.snapshot)):
                self._execute(self._job(ingest.name), day)

    def build_if_behind(self) -> None:
        run = self._run
        if is_build_behind(self._instance, run.snapshot, work_left(run.snapshot)):
            self._execute(self._job(build.name))
        else:
            run.merged, run.findings = stages.merge_and_audit(run.turn, run.snapshot)
            stages.tidy(run.turn, run.snapshot, run.merged, run.origin)

    def make_upstream(self, steps: Collection[str], day: str | None) -> None:
        """Makes what a run of these steps consumes and does not make itself, with its checks."""
        if not day and needs_a_day(steps):
            raise PlaymillError("This run has no day: pick one as its partition, or materialise label_tables alone.")
        if positions := [number for number, key in enumerate(BUILD_ASSETS) if key.to_user_string() in steps]:
            if positions != list(range(positions[0], positions[-1] + 1)):
                raise PlaymillError("tensor_shards lies between the selected assets: select it too, or only the last.")
            self.ingest_days_behind()
            if positions[0] or recordings_are_valid.op.name not in steps:
                self._execute(self._build_of(BUILD_ASSETS[: positions[0]]))
        elif VALIDATED.to_user_string() in steps and RAW.to_user_string() not in steps:
            self._execute(self._job(ingest.name).get_subset(asset_selection={RAW}), day)

    def _job(self, name: str) -> dg.JobDefinition:
        return self._defs.resolve_job_def(name)

    def _build_of(self, keys: Collection[dg.AssetKey]) -> dg.JobDefinition:
        job = self._job(build.name)
        checks = {key for key in job.asset_layer.asset_graph.asset_check_keys if key.asset_key in (VALIDATED, *keys)}
        return job.get_subset(asset_selection=set(keys), asset_check_selection=checks)

    def _execute(self, job: dg.JobDefinition, day: str | None = None) -> None:
        run_id = str(uuid.uuid4())
        tags = self._tags | process_tags(self._instance, run_id)
        config = _QUIET | run_config(self._run.origin.overrides)  # Only recorded, for a re-execution.
        try:
            with self._watch.watching(run_id):
                job.execute_in_process(config, self._instance, partition_key=day, run_id=run_id, tags=tags)
        except dg.DagsterExecutionInterruptedError:
            raise KeyboardInterrupt from None
        except DagsterAssetCheckFailedError as error:
            raise PlaymillError(f"{error} `playmill ui` shows why.") from None
        except dg.Failure as failure:
            raise failure.__cause__ or PlaymillError(f"{failure.description} `playmill ui` shows why.") from None
        self._watch.raise_if_terminated(run_id)
