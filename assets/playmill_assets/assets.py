"""The five assets. Their docstrings are their descriptions in the UI."""

from collections.abc import Iterator
from functools import partial
from importlib.metadata import version

import dagster as dg

from playmill.model.errors import MismatchError
from playmill.model.records import content_name
from playmill.review import pictures
from playmill_assets import checks, lineage, metadata
from playmill_assets.failures import Turn, explained
from playmill_assets.partitions import recording_days
from playmill_assets.runs import queued_days

_GROUP, _CODE_VERSION = "playmill", version("playmill")
Results = Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]


@dg.asset(partitions_def=recording_days, kinds={"file"}, group_name=_GROUP, code_version=_CODE_VERSION)
@explained()
def raw_recordings(context: dg.AssetExecutionContext, pipeline: dg.ResourceParam[Turn]) -> dg.MaterializeResult[None]:
    """The day's files in the capture folder, which playmill only ever reads."""
    captures = pipeline().inventory.by_day().get(context.partition_key, [])
    name = content_name([(capture.path, capture.stamp) for capture in captures])
    return dg.MaterializeResult(data_version=dg.DataVersion(name), metadata=metadata.of_inventory(captures))


@dg.asset(
    deps=[raw_recordings], partitions_def=recording_days, kinds={"numpy"}, group_name=_GROUP, code_version=_CODE_VERSION
)
@explained()
def validated_sessions(
    context: dg.AssetExecutionContext, pipeline: dg.ResourceParam[Turn]
) -> dg.MaterializeResult[None]:
    """Each recording read once and judged, with every distinct frame kept once."""
    stages, day = pipeline(), context.partition_key
    # Runs take turns, and one small day would leave most of a cluster idle.
    read = stages.read_day(day, queued_days(context.instance) if stages.settings.cluster.address else ())
    verdicts = stages.selection_so_far().by_day.get(day, [])
    for verdict in verdicts:
        if verdict.status == "rejected":
            context.log.warning(f"{verdict.path}: {verdict.reason}")
    sheet = partial(pictures.contact_sheet, verdicts, stages.store, stages.settings)
    return dg.MaterializeResult(
        data_version=dg.DataVersion(lineage.verdicts_version(verdicts)),
        metadata=metadata.of_sessions(verdicts, read)
        | metadata.of_workers(stages.workers)
        | metadata.picture("contact sheet", sheet),
    )


@dg.asset(
    deps=[validated_sessions],
    check_specs=[checks.SPLITS_ARE_DISJOINT, checks.RECORDINGS_LOOK_RIGHT],
    kinds={"numpy"},
    group_name=_GROUP,
    code_version=_CODE_VERSION,
)
def merged_set(context: dg.AssetExecutionContext, pipeline: dg.ResourceParam[Turn]) -> Results:
    """Every valid sample of every day, split by episode and shuffled."""
    with explained():
        stages = pipeline()
        merged = stages.merged
        chart = partial(pictures.class_chart, merged.summary.classes)
        for warning in stages.selection_with_warnings().warnings:
            context.log.warning(warning)
        yield dg.MaterializeResult(
            data_version=dg.DataVersion(lineage.merged_version(stages)),
            metadata=metadata.of_merged_set(merged, stages.selection, stages.settings.ui)
            | metadata.picture("class shares, %", chart, "png"),
            check_results=[checks.check_splits(stages), checks.check_findings(stages)],
        )


@dg.asset(deps=[merged_set], kinds={"safetensors"}, group_name=_GROUP, code_version=_CODE_VERSION)
@explained()
def tensor_shards(pipeline: dg.ResourceParam[Turn]) -> dg.MaterializeResult[None]:
    """The samples' frames, gathered and normalised in one pass, on the GPU if there is one."""
    stages = pipeline()
    shards, sample = stages.shards, partial(pictures.before_and_after, stages.plan, stages.settings)
    return dg.MaterializeResult(
        data_version=dg.DataVersion(lineage.dataset_version(stages, stages.plan.version)),
        metadata=metadata.of_shards(shards, stages.plan)
        | metadata.of_workers(stages.workers)
        | metadata.picture("a sample", sample),
    )


@dg.asset(
    deps=[tensor_shards],
    check_specs=[checks.SHARDS_MATCH_LABELS],
    kinds={"parquet"},
    group_name=_GROUP,
    code_version=_CODE_VERSION,
)
def label_tables(context: dg.AssetExecutionContext, pipeline: dg.ResourceParam[Turn]) -> Results:
    """A row for each sample, in shard order. Writing them publishes the version."""
    with explained():
        stages = pipeline()
        try:
            folder = stages.publish()
        except MismatchError as error:
            yield checks.check_shards(error.mismatches)
            raise
        context.log.info(f"LATEST now names {folder}.")
        yield dg.MaterializeResult(
            data_version=dg.DataVersion(lineage.dataset_version(stages, folder.name)),
            metadata=metadata.of_version(folder, stages.settings.ui),
            check_results=[checks.check_shards([])],
        )
