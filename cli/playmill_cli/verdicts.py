"""Tells the user what became of the recordings, with one message for each cause."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, get_args

from playmill.config.settings import Settings
from playmill.model.errors import counted, inline
from playmill.model.messages import Message
from playmill.model.names import FRAMES
from playmill.quality.finding import Kind
from playmill.sessions.intake import NOT_READ
from playmill.sessions.selection import Verdict
from playmill.sessions.session import Session, Tally
from playmill_cli.output import Output

_MOST_WARNINGS = 20
_NUMBERS = re.compile(r"[0-9][0-9,.]*")


def report_reasons(verdicts: Iterable[Verdict], output: Output) -> None:
    """Prints why recordings are not valid, once for each cause. Excluded and still unread ones are left out."""
    # A run that stops early would bury its cause under a line for each file that it did not reach.
    told = [each for each in verdicts if each.code not in (None, NOT_READ.code) and each.status != "excluded"]
    for alike in _by_cause((each, Message(each.code or "", each.reason or "")) for each in told):
        first = alike[0][0]
        reason = (first.reason or "").removesuffix(inline(first.lines))
        output.note(f"{_paths(alike)}: {reason}", "red" if first.status == "rejected" else "yellow")
        for line in first.lines:
            output.note(f"  {line}", "bold")


def report_warnings(verdicts: Iterable[Verdict], output: Output) -> None:
    causes = _by_cause((each, warning) for each in verdicts for warning in each.warnings)
    for alike in causes[:_MOST_WARNINGS]:
        output.note(f"Warning: {_paths(alike)}: {alike[0][1]}", "yellow")
    if len(causes) > _MOST_WARNINGS:
        output.note(f"And {len(causes) - _MOST_WARNINGS:,} more warnings, which `playmill status` lists.", "yellow")


def _by_cause(messages: Iterable[tuple[Verdict, Message]]) -> list[list[tuple[Verdict, Message]]]:
    """Groups the messages that differ only in their numbers, or in their recording's own name.

    The numbers of a finding are the rows to look at, so findings are grouped only if their texts are equal.
    """
    causes = defaultdict(list)
    for verdict, message in messages:
        stem = verdict.path.rpartition("/")[2].partition(".")[0]
        general = _NUMBERS.sub("", re.sub(rf"\b{re.escape(stem)}(?=\.\w)", "", message.text))
        causes[message.code, message.text if message.code in get_args(Kind) else general].append((verdict, message))
    return list(causes.values())


def _paths(alike: Sequence[tuple[Verdict, object]]) -> str:
    path = "The whole folder" if alike[0][0].path == "." else alike[0][0].path
    return path + (f" (and {len(alike) - 1:,} more)" if len(alike) > 1 else "")


def facts_of(sessions: Sequence[Session], settings: Settings) -> dict[str, Any]:
    """Returns the summary of some sessions that `inspect` shows: format, streams, counts, and how they were read.

    The sessions must share one format and schema, since those are taken from the first.
    """
    first = sessions[0]
    schema, conventions, timing = first.sample_schema, first.conventions, first.timing(settings.action_timing)
    tallies, classes = [each.tallies[timing] for each in sessions], defaultdict[str, int](int)
    for label, count in sorted(each for tally in tallies for each in tally.classes.items()):
        classes[schema.class_name(label)] += count
    evidence = dict(conventions.evidence)
    if schema.timeline and (settings.action_timing or not evidence):
        evidence["timing"] = f"{timing}, as the {'settings say' if settings.action_timing else 'format has it'}"
    return {
        "format": first.format,
        "holds": str(schema),
        "streams": _streams(first),
        "rows": sum(each.rows for each in sessions),
        "episodes": sum(tally.episodes for tally in tallies),
        "returns": _returns(tallies),
        "distinct_frames": sum(each.kept.get(FRAMES, 0) for each in sessions),
        "action_timing": timing,
        "classes": dict(classes),
        "tasks": list(dict.fromkeys(task for each in sessions for task in each.tasks)),
        "evidence": evidence,
        "unread": list(conventions.unread),
    }


def clock_of(session: Session | None) -> dict[str, Any]:
    """Returns the fact `clock` for a recording whose log and video had clocks of their own, and otherwise nothing."""
    if not (session and (clock := session.conventions.clock)):
        return {}
    return {"clock": clock.model_dump() | {"confidence": session.conventions.clock_confidence}}


def clock_as_text(clock: dict[str, Any]) -> str:
    drift, fps = (
        f", drift = {clock['drift']:.3g}" * bool(clock["drift"]),
        f", fps = {clock['fps']}" * bool(clock["fps"]),
    )
    check = (
        "the pictures could not confirm it" if clock["confidence"] is None else f"confidence {clock['confidence']:.0%}"
    )
    return f"video_start = {clock['video_start']:.3f}{drift}{fps} ({check})"


def _returns(tallies: Sequence[Tally]) -> dict[str, float] | None:
    if not (rewarded := [(*each.returns, each.episodes) for each in tallies if each.returns]):
        return None
    lowest, totals, highest, episodes = zip(*rewarded, strict=True)
    return {"mean": sum(totals) / sum(episodes), "min": min(lowest), "max": max(highest)}


def returns_as_text(returns: dict[str, float]) -> str:
    return "{mean:,.6g} on average, from {min:,.6g} to {max:,.6g}".format(**returns)


def show_facts(facts: dict[str, Any], output: Output) -> None:
    streams = [
        (each["role"], f"{each['stream']}{' from ' * bool(each['from'])}{', '.join(each['from'])}")
        for each in facts["streams"]
    ]
    shown = {
        name: facts.get(name)
        for name in ("rows", "episodes", "returns", "distinct_frames", "classes", "tasks", "action_lag", "preview")
    }
    shown["returns"] = facts["returns"] and returns_as_text(facts["returns"])
    shown["clock"] = "clock" in facts and clock_as_text(facts["clock"])
    if "action_lag" in facts:
        shown["action_lag"] = (
            "cannot tell from this recording" if facts["action_lag"] is None else facts["action_lag"] or "none"
        )
    why = [
        ("read as" * (not number), f"{topic}: {text}") for number, (topic, text) in enumerate(facts["evidence"].items())
    ]
    rest = [(name.replace("_", " "), _as_text(value)) for name, value in shown.items() if value]
    unread = [("left unread", _as_text(facts["unread"]))] if facts["unread"] else []
    whole = [] if facts["evidence"].keys() - {"timing"} else [("holds", facts["holds"])]
    output.table([("format", facts["format"]), *(whole or streams), *rest, *why, *unread])


def report_kinds(verdicts: Sequence[Verdict], settings: Settings, output: Output) -> list[dict[str, Any]]:
    """Groups the recordings by format, schema and how they were read, and prints and returns each group's summary."""
    kinds = defaultdict(list)
    for verdict in verdicts:
        if session := verdict.session:
            kinds[session.format, session.sample_schema, str(session.conventions.evidence)].append((verdict, session))
    found = []
    for alike in kinds.values():
        facts = facts_of([session for _, session in alike], settings)
        samples = counted(sum(verdict.samples for verdict, _ in alike), "sample")
        output.say(f"{_paths(alike)}: {samples}.", "bold")
        show_facts(facts, output)
        found.append(facts | {"paths": [verdict.path for verdict, _ in alike]})
    return found


def _streams(session: Session) -> list[dict[str, Any]]:
    schema, conventions = session.sample_schema, session.conventions

    def sources(name: str) -> list[str]:
        members = [
            member
            for member, sensor in zip(conventions.observations, schema.sensors, strict=False)
            if sensor.input == name
        ]
        return members or list(conventions.observations)

    stacked, order = f"{schema.window} × " * (schema.window > 1), " (BGR)" * (schema.channel_order == "bgr")
    classes = f" ({', '.join(schema.class_names)})" * bool(schema.class_names)
    inputs = [
        (each, "observation", f"{stacked}{each}{order * (each.shape[2:] == (3,))}", sources(each.name))
        for each in schema.inputs
    ]
    targets = [(each, "action", f"{each}{classes}", list(conventions.actions)) for each in schema.targets]
    return [
        {
            "name": each.name,
            "role": role,
            "kind": each.kind,
            "shape": each.shape,
            "dtype": each.dtype,
            "stream": text,
            "from": members,
        }
        for each, role, text, members in inputs + targets
    ]


def _as_text(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: {count}" for key, count in value.items())
    return ", ".join(value) if isinstance(value, list) else f"{value:,}" if isinstance(value, int) else str(value)
