"""What the steps of one run hand on to each other."""

from collections.abc import Callable
from dataclasses import dataclass, field

from playmill.config.source import Origin
from playmill.merge.findings import Findings
from playmill.merge.merged_set import MergedSet
from playmill.pipeline.snapshot import Snapshot
from playmill.pipeline.turn import Turn
from playmill.publishing.plan import Plan
from playmill.publishing.shards import ShardSet


@dataclass
class RunState:
    turn: Turn
    snapshot: Snapshot
    origin: Origin
    merged: MergedSet = field(init=False)
    findings: Findings = field(init=False)
    plan: Plan = field(init=False)
    shards: ShardSet = field(init=False)


OpenRun = Callable[[], RunState]
"""Gives a run's state, or raises what kept the run from starting. Raised by the resource, that would be buried."""
