"""The assets and their checks. Their docstrings are their descriptions in the UI.

The checks on a build run inside their assets, so that no selection can leave them out.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import dagster as dg

from playmill.model.errors import MismatchError
from playmill_assets import graph, steps
from playmill_assets.lineage import CODE_VERSION
from playmill_assets.runs import queued_days
from playmill_assets.steps import Result, RunState, explained

OpenRun = Callable[[], RunState]
"""Returns the run's state, or raises the error that kept the run from starting."""

_asset = partial(dg.asset, group_name="playmill", code_version=CODE_VERSION)
_SPLITS_ARE_DISJOINT = dg.AssetCheckSpec(
    "splits_are_disjoint",
    asset=graph.MERGED,
    blocking=True,
    description="Looks for a sample, an episode or a frame that is in two splits. Finding one stops the build.",
)
_RECORDINGS_LOOK_RIGHT = dg.AssetCheckSpec(
    "recordings_look_right",
    asset=graph.MERGED,
    description="Looks for frozen, black and idle stretches, dead keys, lag, outliers, repeats and missing classes.",
)
_SHARDS_MATCH_LABELS = dg.AssetCheckSpec(
    "shards_match_labels",
    asset=graph.LABELS,
    blocking=True,
    description="Compares each shard's rows, shapes and targets with its label table, before LATEST moves.",
)


@_asset(partitions_def=graph.recording_days, kinds={"file"})
@explained()
def raw_recordings(context: dg.AssetExecutionContext, pipeline: dg.ResourceParam[OpenRun]) -> Result:
    """The day's recordings, as listed in the capture folder. playmill never writes to that folder."""
    return steps.list_day(pipeline(), context.partition_key)


@_asset(deps=[raw_recordings], partitions_def=graph.recording_days, kinds={"numpy"})
@explained()
def validated_sessions(context: dg.AssetExecutionContext, pipeline: dg.ResourceParam[OpenRun]) -> Result:
    """The day's recordings, each read once into the store and given a verdict, such as valid or rejected."""
    run = pipeline()
    # Runs take turns, and one small day would leave most of a cluster idle.
    other_days = queued_days(context.instance) if run.turn.settings.cluster.address else ()
    return steps.read_day(run, context.log, context.partition_key, other_days)


@dg.asset_check(asset=validated_sessions)
@explained()
def recordings_are_valid(pipeline: dg.ResourceParam[OpenRun]) -> dg.AssetCheckResult:
    """Warns if any recording, of any day, was rejected. The valid recordings are still built."""
    return steps.check_recordings(pipeline())


@_asset(deps=[validated_sessions], check_specs=[_SPLITS_ARE_DISJOINT, _RECORDINGS_LOOK_RIGHT], kinds={"numpy"})
def merged_set(context: dg.AssetExecutionContext, pipeline: dg.ResourceParam[OpenRun]) -> Iterator[Result]:
    """Every valid sample of every day, split by episode and shuffled."""
    with explained():
        result = steps.merge(pipeline(), context.log)
        yield result
        steps.require_passed(result)


@_asset(deps=[merged_set], kinds={"safetensors"})
@explained()
def tensor_shards(pipeline: dg.ResourceParam[OpenRun]) -> Result:
    """The samples as safetensors files, with their frames only if `storage` is `normalized`."""
    return steps.write_shards(pipeline())


def _label_tables(
    context: dg.AssetExecutionContext, pipeline: dg.ResourceParam[OpenRun]
) -> Iterator[Result | dg.AssetCheckResult]:
    """A Parquet table for each split, with a row for each sample. Making this asset publishes the version."""
    with explained():
        try:
            yield steps.publish(pipeline(), context.log)
        except MismatchError as error:
            yield steps.check_shards(error.mismatches)
            raise


def _column(name: str) -> dg.AssetsDefinition:
    description = f"The column {name}, from the setting columns.{name}. A function runs only on new sessions."

    @_asset(name=graph.column_asset(name), description=description, deps=[merged_set], kinds={"python"})
    @explained()
    def column(pipeline: dg.ResourceParam[OpenRun]) -> Result:
        return steps.make_column(pipeline(), name)

    return column


def every_asset(columns: Iterable[str]) -> list[dg.AssetsDefinition]:
    """Returns the five assets, and one for each of the user's `columns`, from which the label tables are made too."""
    own = list(map(_column, columns))
    options = {"deps": [tensor_shards, *own], "check_specs": [_SHARDS_MATCH_LABELS], "kinds": {"parquet"}}
    label_tables = _asset(name=graph.LABELS, **options)(_label_tables)
    return [raw_recordings, validated_sessions, merged_set, tensor_shards, *own, label_tables]
