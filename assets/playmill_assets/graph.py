"""The keys of the five assets, and the recording days that partition the first two."""

from collections.abc import Collection, Sequence
from itertools import takewhile

import dagster as dg

DAY_ASSETS = RAW, VALIDATED = ["raw_recordings", "validated_sessions"]
BUILD_ASSETS = MERGED, SHARDS, LABELS = ["merged_set", "tensor_shards", "label_tables"]
ASSETS = [*DAY_ASSETS, *BUILD_ASSETS]
"""The assets' names, in order: each is made from the one before it. A run's step has the name of its asset."""

COLUMN_PREFIX = "column_"
DAY_TAG = "dagster/partition"
_PARTITIONS = "recording_day"
# Daily partitions would hide today, and would list thousands of days with no recording.
recording_days = dg.DynamicPartitionsDefinition(name=_PARTITIONS)


def column_asset(column: str) -> str:
    """Returns the name of the asset of one of the settings' columns. It lies beside the shards in the graph."""
    # Dagster allows only ASCII in a name.
    return COLUMN_PREFIX + (column if column.isascii() else column.encode("punycode").decode().replace("-", "__"))


def listed_days(instance: dg.DagsterInstance) -> Sequence[str]:
    return instance.get_dynamic_partitions(_PARTITIONS)


def set_days(instance: dg.DagsterInstance, days: Collection[str]) -> None:
    """Makes exactly these days Dagster's partitions, in order of date, and deletes any other partition.

    Dagster lists partitions as they were added, so the days that follow a new one are deleted and added again.
    """
    listed, wanted = listed_days(instance), sorted(days)
    staying = [day for day in listed if day in days]
    in_place = {day for day, _ in takewhile(lambda pair: pair[0] == pair[1], zip(staying, wanted, strict=False))}
    for day in set(listed) - in_place:
        instance.delete_dynamic_partition(_PARTITIONS, day)
    instance.add_dynamic_partitions(_PARTITIONS, wanted[len(in_place) :])
