"""Resamples a recording before its observations are stored, so that only those which a step shows are kept."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from playmill.config.settings import Timing
from playmill.formats.containers.member import Members
from playmill.formats.layout.images import Results
from playmill.formats.layout.steps import Notes, Steps
from playmill.formats.reader import Source
from playmill.formats.resampled.rows import at_rate
from playmill.formats.resampled.rules import choose_rules
from playmill.formats.resampled.videos import Videos
from playmill.formats.screen.clock import Settled
from playmill.model.names import EPISODE
from playmill.model.schema import Stream
from playmill.tables.columns import Columns, mask_at, take


class Table(NamedTuple):
    """A recording's table of rows, with all else that goes by its rows or its episodes."""

    steps: Steps
    rows: Columns
    spare: Columns
    results: Results | None
    pins: tuple[int, ...]
    clock: Settled | None = None


def resampled(
    table: Table, targets: Sequence[Stream], timing: Timing, source: Source, videos: Videos | None, notes: Notes
) -> Table:
    """Returns the table with a row for each step of `videos`, or if there are none, for each step of `rate`."""
    steps, rate, clock = table.steps, source.settings.rate, None
    notes.evidence["steps"] = f"{rate:g} a second" if rate else "one for each frame"
    controls = choose_rules(table.rows, targets, steps.actions[0].name, notes)
    frames: Members = {}
    if videos:
        made, frames, clock = videos.resample(table.rows, controls, timing, notes)
    else:
        assert rate
        made = at_rate(table.rows, controls, timing, rate, source.limits)

    # Members are read in the order of the file, in which several environments may take turns.
    file_rows = steps.in_order(np.arange(len(table.rows[EPISODE])))
    wanted = file_rows[made.sources]
    order = np.argsort(np.argsort(wanted, kind="stable"))
    observations = [frames.get(each.name) or each.at_rows(np.sort(wanted)) for each in steps.observations]
    results = table.results if timing == "same" else None
    if results:  # Each goes to its episode's last step. An episode with no action has none, and keeps no result.
        episodes = table.rows[EPISODE][np.argsort(file_rows)[results.places]]
        has_steps = np.isin(episodes, made.episodes)
        lasts = np.searchsorted(made.episodes[made.rows[EPISODE]], episodes[has_steps], side="right") - 1
        results = Results(results.members, mask_at(len(file_rows), results.places[has_steps]), order[lasts])
    pins = table.pins and tuple(table.pins[each] for each in made.episodes)
    spare = take(table.spare, made.sources)
    return Table(replace(steps, observations=observations, order=order), made.rows, spare, results, pins, clock)
