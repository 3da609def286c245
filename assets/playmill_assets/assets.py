"""The five assets. Their docstrings are their descriptions in the UI."""

from collections.abc import Iterator
from functools import partial
from importlib.metadata import version

import dagster as dg

from playmill.model.errors import MismatchError
from playmill.model.records import content_name
from playmill.pipeline import stages
from playmill.pipeline.warnings import with_warnings
from playmill.review import pictures
from playmill_assets import checks, lineage, metadata
from playmill_assets.failures import explained
from playmill_assets.partitions import recording_days
from playmill_assets.runs import queued_days
from playmill_assets.state import OpenRun

_GROUP, _CODE_VERSION = "playmill", version("playmill")
Results = Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]


@dg.asset(partitions_def=recording_days, kinds={"file"}, group_name=_GROUP, code_version=_CODE_VERSION)
@explained()
def raw_recordings(
    context: dg.AssetExecutionContext, pipeline: dg.ResourceParam[OpenRun]
) -> dg.MaterializeResult[None]:
    """The day's files in the capture folder, which playmill only ever reads."""
    captures = pipeline().snapshot.inventory.by_day.get(context.partition_key, [])
    name = content_name([(capture.path, capture.stamp) for capture in captures])
    return dg.MaterializeResult(data_version=dg.DataVersion(name), metadata=metadata.of_inventory(captures))


@dg.asset(
    deps=[raw_recordings], partitions_def=recording_days, kinds={"numpy"}, group_name=_GROUP, code_version=_CODE_VERSION
)
@explained()
def validated_sessions(
    context: dg.AssetExecutionContext, pipeline: dg.ResourceParam[OpenRun]
) -> dg.MaterializeResult[None]:
    """Each recording read once and judged, with every distinct frame kept once."""
    run, day = pipeline(), context.partition_key
    # Runs take turns, and one small day would leave most of a cluster idle.
    days = {day, *(queued_days(context.instance) if run.turn.settings.cluster.address else ())}
    captures = [capture for each in sorted(days) for capture in run.snapshot.inventory.by_day.get(each, [])]
    run.snapshot = stages.read_recordings(run.turn, run.snapshot, captures)
    seconds = run.snapshot.sessions.read_seconds
    read = {each: seconds[each] for each in captures if each in seconds}
    verdicts = run.snapshot.selection.by_day.get(day, [])
    for verdict in verdicts:
        if verdict.status == "rejected":
            context.log.warning(f"{verdict.path}: {verdict.reason}")
    sheet = partial(pictures.contact_sheet, verdicts, run.snapshot.store, run.turn.settings)
    return dg.MaterializeResult(
        data_version=dg.DataVersion(lineage.verdicts_version(verdicts)),
        metadata=metadata.of_sessions(verdicts, read)
        | metadata.of_workers(run.turn.workers)
        | metadata.picture("contact sheet", sheet),
    )


@dg.asset(
    deps=[validated_sessions],
    check_specs=[checks.SPLITS_ARE_DISJOINT, checks.RECORDINGS_LOOK_RIGHT],
    kinds={"numpy"},
    group_name=_GROUP,
    code_version=_CODE_VERSION,
)
def merged_set(context: dg.AssetExecutionContext, pipeline: dg.ResourceParam[OpenRun]) -> Results:
    """Every valid sample of every day, split by episode and shuffled."""
    with explained():
        run = pipeline()
        run.merged, run.findings = merged, findings = stages.merge_and_audit(run.turn, run.snapshot)
        chart = partial(pictures.class_chart, merged.summary.classes)
        for warning in with_warnings(run.snapshot, merged, findings).warnings:
            context.log.warning(warning.text)
        yield dg.MaterializeResult(
            data_version=dg.DataVersion(lineage.merged_version(run.snapshot, merged)),
            metadata=metadata.of_merged_set(merged, findings, run.snapshot.selection, run.turn.settings.ui)
            | metadata.picture("class shares, %", chart, "png"),
            check_results=[checks.check_splits(run), checks.check_findings(run)],
        )


@dg.asset(deps=[merged_set], kinds={"safetensors"}, group_name=_GROUP, code_version=_CODE_VERSION)
@explained()
def tensor_shards(pipeline: dg.ResourceParam[OpenRun]) -> dg.MaterializeResult[None]:
    """The samples' frames, gathered and normalised in one pass, on the GPU if there is one."""
    run = pipeline()
    run.plan = stages.plan_version(run.turn, run.snapshot, run.merged)
    run.shards = shards = stages.write_shards(run.turn, run.plan)
    sample = partial(pictures.before_and_after, run.plan, run.turn.settings)
    return dg.MaterializeResult(
        data_version=dg.DataVersion(lineage.dataset_version(run.snapshot, run.merged, run.plan.version)),
        metadata=metadata.of_shards(shards, run.plan)
        | metadata.of_workers(run.turn.workers)
        | metadata.picture("a sample", sample),
    )


@dg.asset(
    deps=[tensor_shards],
    check_specs=[checks.SHARDS_MATCH_LABELS],
    kinds={"parquet"},
    group_name=_GROUP,
    code_version=_CODE_VERSION,
)
def label_tables(context: dg.AssetExecutionContext, pipeline: dg.ResourceParam[OpenRun]) -> Results:
    """A row for each sample, in shard order. Writing them publishes the version."""
    with explained():
        run = pipeline()
        try:
            folder = stages.publish(run.turn, run.plan, run.findings, run.shards)
        except MismatchError as error:
            yield checks.check_shards(error.mismatches)
            raise
        stages.tidy(run.turn, run.snapshot, run.merged, run.origin)
        context.log.info(f"LATEST now names {folder}.")
        yield dg.MaterializeResult(
            data_version=dg.DataVersion(lineage.dataset_version(run.snapshot, run.merged, folder.name)),
            metadata=metadata.of_version(folder, run.turn.settings.ui),
            check_results=[checks.check_shards([])],
        )
