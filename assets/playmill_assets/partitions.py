"""Recording days. Daily partitions would hide today, and list thousands of days with no recording."""

from collections.abc import Collection

import dagster as dg

_NAME = "recording_day"
recording_days = dg.DynamicPartitionsDefinition(name=_NAME)


def add_days(instance: dg.DagsterInstance, days: Collection[str]) -> None:
    # Keys are listed in the order that they were added.
    instance.add_dynamic_partitions(_NAME, sorted(days))


def remove_other_days(instance: dg.DagsterInstance, days: Collection[str]) -> None:
    for day in instance.get_dynamic_partitions(_NAME):
        if day not in days:
            instance.delete_dynamic_partition(_NAME, day)


def queued_days(instance: dg.DagsterInstance) -> set[str]:
    """Those whose runs wait for their turn."""
    runs = instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.QUEUED]))
    return {day for run in runs if (day := run.tags.get("dagster/partition"))}
