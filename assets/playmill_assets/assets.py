"""The five assets. Their docstrings are their descriptions in the UI."""

import warnings
from functools import partial
from importlib.metadata import version

import dagster as dg

from playmill.model.records import content_name
from playmill.pipeline import Pipeline
from playmill.review import pictures
from playmill_assets import metadata
from playmill_assets.failures import explained
from playmill_assets.partitions import queued_days, recording_days

_CODE_VERSION = version("playmill")

with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
    _RECORDINGS_ARE_VALID = dg.AssetCheckSpec(
        "recordings_are_valid",
        asset="validated_sessions",
        partitions_def=recording_days,
        description="Warns when a recording of the day was rejected. The others are still built.",
    )


@dg.asset(partitions_def=recording_days, group_name="playmill", kinds={"file"}, code_version=_CODE_VERSION)
@explained()
def raw_recordings(
    context: dg.AssetExecutionContext, pipeline: dg.ResourceParam[Pipeline]
) -> dg.MaterializeResult[None]:
    """The day's files in the capture folder, which playmill only ever reads."""
    captures = pipeline.inventory.by_day().get(context.partition_key, [])
    name = content_name([(capture.path, capture.stamp) for capture in captures])
    return dg.MaterializeResult(data_version=dg.DataVersion(name), metadata=metadata.of_inventory(captures))


@dg.asset(
    deps=[raw_recordings],
    partitions_def=recording_days,
    check_specs=[_RECORDINGS_ARE_VALID],
    group_name="playmill",
    kinds={"numpy"},
    code_version=_CODE_VERSION,
)
@explained()
def validated_sessions(context: dg.AssetExecutionContext, pipeline: dg.ResourceParam[Pipeline]) -> dg.MaterializeResult:  # type: ignore[type-arg]  # Beside a check, Dagster takes only the bare class.
    """Each recording read once and judged, with every distinct frame kept once."""
    day = context.partition_key
    # Runs take turns, and one small day would leave most of a cluster idle.
    read = pipeline.read_day(day, queued_days(context.instance) if pipeline.settings.cluster.address else ())
    verdicts = pipeline.verdicts_of(day)
    rejected = [verdict for verdict in verdicts if verdict.status == "rejected"]
    for verdict in rejected:
        context.log.warning(f"{verdict.path}: {verdict.reason}")
    sheet = partial(pictures.contact_sheet, verdicts, pipeline.store, pipeline.settings)
    check = dg.AssetCheckResult(
        passed=not rejected,
        severity=dg.AssetCheckSeverity.WARN,
        description=f"{len(rejected)} of {len(verdicts)} recordings were rejected.",
        metadata={"rejected": metadata.verdict_table(rejected)} if rejected else {},
    )
    return dg.MaterializeResult(
        data_version=dg.DataVersion(pipeline.judgement_name(day)),
        metadata=metadata.of_sessions(verdicts, read)
        | metadata.of_workers(pipeline.workers)
        | metadata.picture("contact sheet", sheet),
        check_results=[check],
    )


@dg.asset(deps=[validated_sessions], group_name="playmill", kinds={"numpy"}, code_version=_CODE_VERSION)
@explained()
def merged_set(context: dg.AssetExecutionContext, pipeline: dg.ResourceParam[Pipeline]) -> dg.MaterializeResult[None]:
    """Every valid sample of every day, split by episode and shuffled."""
    merged = pipeline.merged
    chart = partial(pictures.class_chart, merged.summary.classes)
    for warning in pipeline.selection_with_warnings().warnings:
        context.log.warning(warning)
    return dg.MaterializeResult(
        data_version=dg.DataVersion(merged.summary.name),
        metadata=metadata.of_merged_set(merged, pipeline.selection) | metadata.picture("class shares, %", chart, "png"),
    )


@dg.asset(deps=[merged_set], group_name="playmill", kinds={"safetensors"}, code_version=_CODE_VERSION)
@explained()
def tensor_shards(pipeline: dg.ResourceParam[Pipeline]) -> dg.MaterializeResult[None]:
    """The samples' frames, gathered and normalised in one pass, on the GPU if there is one."""
    shards, sample = pipeline.shards, partial(pictures.before_and_after, pipeline.plan, pipeline.settings)
    return dg.MaterializeResult(
        data_version=dg.DataVersion(content_name([shard.name for shard in shards.shards])),
        metadata=metadata.of_shards(shards, pipeline.plan)
        | metadata.of_workers(pipeline.workers)
        | metadata.picture("a sample", sample),
    )


@dg.asset(deps=[tensor_shards], group_name="playmill", kinds={"parquet"}, code_version=_CODE_VERSION)
@explained()
def label_tables(context: dg.AssetExecutionContext, pipeline: dg.ResourceParam[Pipeline]) -> dg.MaterializeResult[None]:
    """A row for each sample, in shard order. Writing them publishes the version."""
    folder = pipeline.publish()
    context.log.info(f"LATEST now names {folder}.")
    return dg.MaterializeResult(data_version=dg.DataVersion(folder.name), metadata=metadata.of_version(folder))
