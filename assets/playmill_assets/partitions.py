"""Recording days. Daily partitions would hide today, and list thousands of days with no recording."""

from collections.abc import Collection, Sequence
from itertools import takewhile

import dagster as dg

DAY_TAG = "dagster/partition"
_NAME = "recording_day"
recording_days = dg.DynamicPartitionsDefinition(name=_NAME)


def listed_days(instance: dg.DagsterInstance) -> Sequence[str]:
    return instance.get_dynamic_partitions(_NAME)


def set_days(instance: dg.DagsterInstance, days: Collection[str]) -> None:
    """Keys are listed in the order that they were added, so those after a new one are added again."""
    listed, wanted = listed_days(instance), sorted(days)
    staying = [day for day in listed if day in days]
    in_place = {day for day, _ in takewhile(lambda pair: pair[0] == pair[1], zip(staying, wanted, strict=False))}
    for day in set(listed) - in_place:
        instance.delete_dynamic_partition(_NAME, day)
    instance.add_dynamic_partitions(_NAME, wanted[len(in_place) :])
