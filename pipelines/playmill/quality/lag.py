"""Reports the recordings whose actions were judged to be late or early, each with its mend."""

from collections.abc import Iterator, Sequence

from playmill.config.clocks import lag_as_lines
from playmill.config.settings import Timing
from playmill.model.errors import counted, inline
from playmill.quality.finding import Finding
from playmill.quality.profile import Profile


def action_lag(recording: Profile) -> int | None:
    """Returns how many steps late a recording's actions are, or None if that is unclear. Early ones give less than 0.

    A log of events has its clock checked as it is read, far more finely than by whole steps.
    """
    return None if recording.is_from_events else recording.judged.lag


def lag_findings(recordings: Sequence[Profile], *, is_timeline: bool) -> Iterator[Finding]:
    timing = _timing_that_fits(recordings) if is_timeline else None
    for each in recordings:
        if not (late := action_lag(each)):
            continue
        beside = " beside the other recordings'" if each.judged.odds else ""
        evidence = f"the actions are {counted(abs(late), 'step')} {'late' if late > 0 else 'early'}{beside}"
        evidence += ", by when their effects show."
        if timing:
            yield each.finding("action_lag", evidence, f"Set action_timing={timing}.", f'action_timing = "{timing}"')
        else:
            lag = each.moved + late
            remedy = f"To move them, put this in edits.toml:{inline(lag_as_lines(each.path, lag))}"
            remedy = remedy if lag else "Remove its action_lag from edits.toml."
            yield each.finding("action_lag", evidence, remedy).model_copy(update={"lag": lag})


def _timing_that_fits(recordings: Sequence[Profile]) -> Timing | None:
    """Returns the `action_timing` that would leave no recording with a lag, if most recordings' lags are known."""
    shifts = [late + (each.timing == "previous") for each in recordings if (late := action_lag(each)) is not None]
    if 2 * len(shifts) <= len(recordings):
        return None
    return "same" if set(shifts) == {0} else "previous" if set(shifts) == {1} else None
