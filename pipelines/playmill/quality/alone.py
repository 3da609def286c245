"""What one recording shows by itself."""

from collections.abc import Iterator
from typing import cast

from playmill.quality import lag
from playmill.quality.finding import Audited, Finding, Kind

_STRETCHES = {
    "frozen": (
        "the picture stays the same for {} rows, though keys are pressed.",
        "If the capture froze, keep the game in front",
    ),
    "black": ("the picture is blank for {} rows.", "Capture the game in a window, not in exclusive full screen"),
    "idle": ("nothing moves and no key is pressed for {} rows.", "Pause the recorder when you pause"),
}


def stretch_findings(recording: Audited) -> Iterator[Finding]:
    for kind, start, stop in recording.profile.stretches:
        evidence, advice = _STRETCHES[kind]
        remedy = f'{advice}, and add "{kind}" to drop to take these rows out.'
        yield recording.finding(
            cast(Kind, kind), evidence.format(stop - start), remedy, f'drop = ["{kind}"]', (start, stop)
        )


def action_lag(recording: Audited) -> int | None:
    return lag.best_lag(recording.profile.explained_by_shift, int(recording.timing == "previous"))


def lag_findings(recording: Audited, *, timeline: bool) -> Iterator[Finding]:
    if not (late := action_lag(recording)):
        return
    expected = int(recording.timing == "previous")
    now, best = (recording.profile.explained_by_shift[lag.SHIFTS.index(expected + shift)] for shift in (0, late))
    evidence = (
        f"the actions are {lag.in_words(late)}: shifted by that, "
        f"what is seen explains {best:.0%} of them, against {max(now, 0):.0%} as they are."
    )
    if timeline and expected + late in (0, 1):
        timing = "previous" if late > 0 else "same"
        yield recording.finding("action_lag", evidence, f"Set action_timing={timing}.", f'action_timing = "{timing}"')
    else:
        yield recording.finding("action_lag", evidence, lag.REMEDY)
