"""Decides which recordings go into the dataset.

Each is judged on its own first, and then against the others, since a dataset has one schema and no copies.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Literal, NamedTuple

from playmill.captures.inventory import why_passed_over
from playmill.captures.paths import pinned_split
from playmill.captures.scan import Capture, clock_names, is_excluded
from playmill.config.stages import SelectSettings
from playmill.formats.containers.video import VIDEO_SUFFIXES
from playmill.formats.folders import natural_order, suffix_of
from playmill.formats.limits import first_past
from playmill.formats.registry import main_suffixes, readers
from playmill.formats.screen.plain import SCREEN
from playmill.formats.screenshots import SCREENSHOTS
from playmill.formats.step_files import STEP_FILES
from playmill.formats.tables import TABLE, VIDEO
from playmill.model.errors import SettingsError, inline, listed
from playmill.model.messages import Message, warnings_as_json
from playmill.model.names import LABEL, UNPLACED, split_in_name
from playmill.model.schema import Schema
from playmill.sessions.archive import Archive, Archived
from playmill.sessions.contents import contents_of, why_apart
from playmill.sessions.fit import fit_of
from playmill.sessions.ingest import Postponed
from playmill.sessions.intake import NOT_READ, Outcome, Sessions
from playmill.sessions.joining import join, joining_warnings, similar_names
from playmill.sessions.session import Refusal, Session

Status = Literal["valid", "rejected", "duplicate", "excluded", "waiting"]

_ARCHIVED = Message("archived", "it has left the folder, and keep_missing holds it in the store.")
_SAME_ACTIONS = "If the actions are the same, say so in arrays.actions, arrays.action_kind or arrays.action_names. "
_TABLES = {TABLE.name, VIDEO.name}
_PAIRED = {*_TABLES, SCREEN.name, SCREENSHOTS.name, STEP_FILES.name}
_MAY_BE_BYSTANDERS = {SCREENSHOTS.name: 2} | dict.fromkeys(_TABLES, 1)
"""The formats whose files may only look like recordings, as results and illustrations can. The higher, the likelier."""
_MERE_PICTURES = "its classes are no usual actions. If they are actions, list them all in arrays.action_names."
_NOWHERE = "it is a link that leads nowhere. Bring back what it points to, or delete it."
_UNPLUGGED = "{} leads nowhere or is empty, as when its disk is unplugged. Bring it back, or delete it for good."


class Verdict(NamedTuple):
    """What became of one recording, and why."""

    path: str
    day: str
    status: Status
    samples: int = 0
    """How many samples it gives the dataset. A `waiting` recording on an unplugged disk may still give some."""
    code: str | None = None
    reason: str | None = None
    """Why it is not valid. `code` names the same cause for programs."""
    warnings: tuple[Message, ...] = ()
    session: Session | None = None
    """The recording's session, whatever its status. None if it is unread, unreadable, or excluded by a setting."""
    lines: tuple[str, ...] = ()
    """The lines for playmill.toml or edits.toml that `reason` proposes, if the reading is in doubt."""

    def overruled(self, status: Status, code: str, reason: str) -> "Verdict":
        return self._replace(status=status, samples=0, code=code, reason=reason, warnings=())

    def as_json(self) -> dict[str, object]:
        names = ("path", "day", "status", "samples", "code", "reason")
        return {name: getattr(self, name) for name in names} | warnings_as_json(self.warnings)


class Selected(NamedTuple):
    """A recording that goes into the dataset."""

    path: str
    day: str
    session: Session

    @property
    def pins(self) -> list[int]:
        """The number of the split that each episode is forced into ("pinned" to), or `UNPLACED` where it is free.

        A folder named after a split forces it, and so can the recording itself. Test wins over dev, and dev over train.
        """
        by_folder = pinned_split(self.path)
        return [max(by_folder, own) for own in self.session.pins] or [by_folder] * self.session.episodes


@dataclass(frozen=True)
class Selection:
    verdicts: list[Verdict]
    schema: Schema | None
    """The dataset's schema, or None if no recording is valid."""
    warnings: list[Message]
    """The warnings about the dataset as a whole."""

    @cached_property
    def recordings(self) -> list[Selected]:
        return _selected(self.verdicts)

    @cached_property
    def by_day(self) -> dict[str, list[Verdict]]:
        days = defaultdict(list)
        for verdict in self.verdicts:
            days[verdict.day].append(verdict)
        return dict(sorted(days.items()))

    @property
    def has_waiting(self) -> bool:
        return any(verdict.status == "waiting" for verdict in self.verdicts)

    def with_warnings(self, warnings: Iterable[tuple[str | None, Message]]) -> "Selection":
        """Returns a copy with each (path, warning) added to that path's verdict, or with no path to `warnings`."""
        told = defaultdict(list)
        for path, warning in warnings:
            told[path].append(warning)
        verdicts = [
            each._replace(warnings=(*each.warnings, *told[each.path])) if each.path in told else each
            for each in self.verdicts
        ]
        return Selection(verdicts, self.schema, self.warnings + told[None])


def select(sessions: Sessions, settings: SelectSettings, current: Schema | None) -> Selection:
    """Gives every recording its verdict, and chooses the dataset's schema. An unread recording is `waiting`.

    Recordings are first joined by name into groups, each with one schema. The dataset takes the group of the recording
    named by `schema_from`, or else one with a recording that fits `current`, or else the largest. Others are rejected.
    """
    verdicts = [_judge_capture(sessions, capture, settings) for capture in sessions.inventory.captures]
    if archived := _judge_archived(sessions, settings):
        verdicts = sorted(verdicts + archived, key=lambda verdict: natural_order(verdict.path))
    verdicts = _without_mere_pictures(_without_copies(verdicts))
    verdicts, warnings = _with_lags(verdicts, sessions, settings.action_lags)
    warnings += sessions.inventory.unmatched_globs(sessions.archive.paths())
    if mere := [each.path for each in verdicts if each.reason == _MERE_PICTURES]:
        warnings.append(Message("other_files_passed_over", f"Passed over {listed(mere, 3)}: {_MERE_PICTURES}"))
    if not sessions.inventory.settings.keep_missing and (count := len(_departed(sessions, sessions.archive))):
        text = f"This version leaves out the archived recordings ({count:,}): set keep_missing=true."
        warnings.append(Message("archive_left_out", text))
    if not (selected := _selected(verdicts)):
        return Selection(verdicts, None, warnings)
    leader = _named_session(settings.schema_from, verdicts) if settings.schema_from else None
    verdicts = _joined(verdicts, selected, current, leader)
    selected = _selected(verdicts)
    votes = Counter(each.session.sample_schema for each in selected)
    ranks = [_MAY_BE_BYSTANDERS.get(each.session.format, 0) for each in selected]
    surest = min(ranks)
    voters = Counter(each.session.sample_schema for each, rank in zip(selected, ranks, strict=True) if rank == surest)
    schema = _standing_schema(selected, current, leader) or voters.most_common(1)[0][0]
    if 2 * votes[schema] < votes.total() and not settings.schema_from:
        other = next(each for each, _ in votes.most_common() if each != schema)
        example = next(each for each in selected if each.session.sample_schema == other)
        text = (
            f"Most recordings ({votes.total() - votes[schema]} of {votes.total()}) do not have the "
            f"dataset's schema. To build from those like {example.path}, set schema_from to that path."
        )
        warnings.append(Message("minority_schema", text))
    verdicts = [_held_to(schema, each) for each in verdicts] if len(votes) > 1 else verdicts
    verdicts, bystanders = _sparing_bystanders(verdicts, sessions.inventory.captures)
    selected = _selected(verdicts)
    warnings += [*_unheeded_pins(selected, sessions.inventory.captures), *similar_names(schema)]
    return Selection(
        verdicts,
        schema,
        [
            *warnings,
            *bystanders,
            *_left_unused(sessions, selected, schema, settings.columns.values()),
            *_mixed_timings(selected, settings),
        ],
    )


def _with_lags(
    verdicts: list[Verdict], sessions: Sessions, lags: dict[str, int]
) -> tuple[list[Verdict], list[Message]]:
    """Gives each session the `action_lag` that the user has set for it, and warns of each that applies to none."""
    if not lags:
        return verdicts, []
    by_path, warnings = {each.path: each for each in verdicts}, []
    owners = clock_names(sessions.inventory.captures, sessions.inventory.settings.captures)
    for name, lag in lags.items():
        verdict = by_path.get(owners.get(name, name))
        session = verdict.session if verdict else None
        if not verdict or verdict.status == "duplicate" or (session and session.action_lag):
            text = f"[[sync]] gives an action_lag for {name}, which names no recording in use, or one that has another."
            warnings.append(Message("clock_matches_nothing", f"{text} Give the path as `status` shows it."))
        elif session and session.conventions.is_from_events:
            text = f"action_lag has no effect on {name}, which has a log of events. Set its video_start instead."
            warnings.append(Message("setting_has_no_effect", text))
        elif session:
            by_path[verdict.path] = verdict._replace(session=session.model_copy(update={"action_lag": lag}))
    return list(by_path.values()), warnings


def _without_mere_pictures(verdicts: list[Verdict]) -> list[Verdict]:
    """Excludes pictures whose classes are no usual actions, as sprites' are not, if there are surer recordings."""
    doubts = {each.path: doubt for each in verdicts for doubt in each.warnings if doubt.code == "guessed_classes"}
    if not doubts or all(each.path in doubts for each in verdicts if each.samples):
        return verdicts
    return [
        each._replace(status="excluded", samples=0, code="guessed_classes", reason=_MERE_PICTURES, warnings=())
        if each.path in doubts
        else each
        for each in verdicts
    ]


def _joined(
    verdicts: list[Verdict], selected: Sequence[Selected], current: Schema | None, leader: Session | None
) -> list[Verdict]:
    """Gives the sessions of the `selected` recordings their joined schemas, with a warning of what each lacks."""
    sessions = join([each.session for each in selected], current, leader)
    changed = {each.path: session for each, session in zip(selected, sessions, strict=True) if session.fit}
    return [
        each._replace(session=session, warnings=(*each.warnings, *joining_warnings(session)))
        if (session := changed.get(each.path))
        else each
        for each in verdicts
    ]


def _standing_schema(selected: Sequence[Selected], current: Schema | None, leader: Session | None) -> Schema | None:
    """Returns the joined schema of `leader`, or else of a recording that fits `current`, or else None."""
    if leader:
        return next(each.session.sample_schema for each in selected if each.session.shape == leader.shape)
    if not current:
        return None
    sessions = [each.session for each in selected]
    unchanged = (each for each in sessions if each.sample_schema == current)
    fitting = (each for each in sessions if fit_of(*each.shape, current))
    return next((each.sample_schema for each in chain(unchanged, fitting)), None)


def _sparing_bystanders(verdicts: list[Verdict], captures: Sequence[Capture]) -> tuple[list[Verdict], list[Message]]:
    """Changes rejected tables and the like to `excluded`, with a warning, if no file of such a kind gives samples.

    They then probably just lie beside the real recordings, as a table of results may, and must not fail `--strict`.
    Bare screenshots count as a kind of their own.
    """
    suffixes = main_suffixes()
    kinds = {
        each.path: each.files.found_by == SCREENSHOTS.name
        for each in captures
        if each.files.found_by and each.location.suffix.lower() not in suffixes
    }
    used = {kinds.get(each.path) for each in verdicts if each.samples}
    if not (
        spared := [
            each
            for each in verdicts
            if each.status == "rejected" and each.path in kinds and kinds[each.path] not in used
        ]
    ):
        return verdicts, []
    text = f"Passed over {listed((each.path for each in spared), 3)}. {spared[0].path}: {spared[0].reason}"
    warning = Message("other_files_passed_over", text)
    paths = {each.path for each in spared}
    return [each._replace(status="excluded") if each.path in paths else each for each in verdicts], [warning]


def _left_unused(
    sessions: Sessions, selected: Sequence[Selected], schema: Schema, in_columns: Collection[str]
) -> Iterator[Message]:
    """Yields warnings of settings that had no effect, arrays left unread, and videos or tables that lack a partner."""
    settings, inventory, formats = sessions.settings, sessions.inventory, {each.session.format for each in selected}
    named = settings.arrays.model_dump(exclude_defaults=True)
    if named and not any("arrays" in readers()[name].settings_used for name in formats & readers().keys()):
        text = f"arrays.{next(iter(named))} has no effect, since no valid recording has named arrays or columns."
        yield Message("setting_has_no_effect", text)
    of_events = settings.events.model_dump(exclude_defaults=True)
    if of_events and not any(each.session.conventions.is_from_events for each in selected):
        text = f"events.{next(iter(of_events))} has no effect, since no valid recording has a log of events."
        yield Message("setting_has_no_effect", text)
    if settings.channel_order not in (None, schema.channel_order):
        text = "channel_order has no effect, since no valid recording has frames that were saved as arrays."
        yield Message("setting_has_no_effect", text)
    for location in inventory.listing.unused_clocks:
        text = (
            f"[[sync]] names {location.name}, which is not one recording's alone. Give its path as `status` shows it."
        )
        yield Message("clock_matches_nothing", text)
    unread = dict.fromkeys(
        name for each in selected for name in each.session.conventions.unread if name not in in_columns
    )
    if unread and not settings.arrays.observations:
        text = (
            f"Left unread: {listed(unread)}. Give those that matter a role in [arrays], and set arrays.observations, "
            "or keep them as [columns]."
        )
        yield Message("arrays_left_unread", text)
    paired = [each for each in inventory.captures if each.files.found_by in _PAIRED] if formats & _PAIRED else []
    used = {suffix_of(file) for each in paired for file in (each.path, *(file for _, file in each.files.beside[:2]))}
    used.update(() if schema.images else VIDEO_SUFFIXES)  # These may hold the frames that the dataset lacks.
    if strays := [path for path in inventory.listing.strays if suffix_of(path) in used]:
        yield Message("unpaired_files", why_passed_over(strays))


def _unheeded_pins(selected: Sequence[Selected], captures: Sequence[Capture]) -> Iterator[Message]:
    """Yields warnings where a recording's own splits override its folder's split, or have unknown names."""
    if overruled := [each.path for each in selected if UNPLACED < pinned_split(each.path) < max(each.pins)]:
        text = f"{listed(overruled, 3)}: its own splits hold episodes out, and that beats the pin of its folder."
        yield Message("folder_pin_overruled", text)
    named = {each.files.part.split: each.path for each in reversed(captures) if each.files.part and not each.excluded}
    for name, path in named.items():
        if name and split_in_name(name) == UNPLACED:
            text = f"The split {name!r} of {path} pins nothing. To hold its episodes out, name it dev or test."
            yield Message("unknown_split_name", text)


def _mixed_timings(selected: Sequence[Selected], settings: SelectSettings) -> Iterator[Message]:
    """Warns if files that seem to come from one recorder pair their actions with observations in different ways."""
    by_recorder: defaultdict[object, dict[str, str]] = defaultdict(dict)
    for path, _, session in selected:
        if (conventions := session.conventions).actions and not settings.action_timing:
            recorder = session.format, conventions.observations, conventions.actions
            by_recorder[recorder].setdefault(conventions.timing, path)
    for paths in (each for each in by_recorder.values() if len(each) > 1):
        yield Message(
            "mixed_action_timing",
            f"{paths['previous']} starts with dummy actions and {paths['same']} does not, so their labels are paired "
            "differently. If one recorder made both, set action_timing.",
        )


def _judge_capture(sessions: Sessions, capture: Capture, settings: SelectSettings) -> Verdict:
    path, day = capture.path, sessions.inventory.day(capture)
    if capture.excluded:
        return Verdict(path, day, "excluded", code="excluded", reason="the include or exclude setting leaves it out.")
    outcome = sessions.outcome(capture)
    if (part := capture.files.part) and part.split and isinstance(outcome, Session):
        # The split is not stored with the session, which stays the same when only the dataset's index changes.
        outcome = outcome.model_copy(update={"pins": (split_in_name(part.split),) * outcome.episodes})
    verdict = judge(path, day, outcome, settings)
    if not capture.unreachable or verdict.status == "rejected":
        return verdict
    if not sessions.inventory.fingerprint(capture) and capture.location.suffix.lower() in main_suffixes():
        return verdict.overruled("rejected", "broken_link", _NOWHERE)
    meanwhile = "Its samples stay in the dataset." if verdict.samples else "The dataset lacks it meanwhile."
    reason = f"{_UNPLUGGED.format(capture.location)} {meanwhile}"
    return verdict._replace(status="waiting", code="out_of_reach", reason=reason)


def judge(path: str, day: str, outcome: Outcome, settings: SelectSettings, path_in_edits: str = "") -> Verdict:
    """Gives a recording its verdict on its own. `path_in_edits` is its path under the captures, if not `path`."""
    if isinstance(outcome, Postponed):
        return Verdict(path, day, "waiting", code=outcome.code, reason=outcome.reason)
    if isinstance(outcome, Refusal):
        # A refusal is stored by the recording's content, so only now is there a path for the lines that set its clock.
        of_clock = (
            outcome.clock.as_lines(json.dumps(path_in_edits or path, ensure_ascii=False)) if outcome.clock else ()
        )
        reason = outcome.reason + inline(of_clock)
        return Verdict(path, day, "rejected", code=outcome.code, reason=reason, lines=outcome.lines + of_clock)
    if fault := _why_unusable(outcome, settings):
        return Verdict(path, day, "rejected", code=fault.code, reason=fault.text, session=outcome)

    tally = outcome.tallies[outcome.timing(settings.action_timing)]
    samples, warnings = tally.samples, [outcome.damage] if outcome.damage else []
    if settings.keeps_rows_without_class:
        samples += tally.without_class
    elif tally.without_class:
        total = samples + tally.without_class
        text = f"dropped {tally.without_class} of {total} rows, whose keys match no class."
        warnings.append(Message("rows_without_class", text))
    if outcome.conventions.timing_doubt and settings.action_timing is None:
        warnings.append(outcome.conventions.timing_doubt)
    return Verdict(path, day, "valid", samples, warnings=(*warnings, *outcome.conventions.doubts), session=outcome)


def count_statuses(verdicts: list[Verdict]) -> str:
    counts = Counter(verdict.status for verdict in verdicts)
    return ", ".join(f"{count:,} {status}" for status, count in counts.most_common())


def _why_unusable(session: Session, settings: SelectSettings) -> Message | None:
    tally, schema = session.tallies[session.timing(settings.action_timing)], session.sample_schema
    if past := first_past(settings.limits, session.peaks):
        return Message("past_limit", past)
    if not tally.samples:
        cause = "keys that match a class" if tally.without_class else "an action taken on seeing it"
        return Message("no_samples", f"none of its {session.rows} rows has {cause}. Add it to exclude.")
    needed = settings.min_classes or session.conventions.min_classes
    if all(target.name != LABEL for target in schema.targets) or len(tally.classes) >= needed:
        return None
    names = [schema.class_name(label) for label in tally.classes]
    found = (
        f"no key was pressed in {tally.samples} samples"
        if names == ["none"]
        else f"its {tally.samples} samples have {len(names)} of the {needed} classes needed ({', '.join(names)})"
    )
    remedy = f"{session.conventions.few_classes_remedy}, or set min_classes={len(names)}."
    return Message("too_few_classes", f"{found}. {remedy}")


def _judge_archived(sessions: Sessions, settings: SelectSettings) -> list[Verdict]:
    inventory = sessions.inventory
    if not inventory.settings.keep_missing:
        return []
    taken, verdicts = {capture.path for capture in inventory.captures}, []
    for content, each in sorted(_departed(sessions, sessions.archive.without(inventory.settings.exclude)).items()):
        if not is_excluded(each.path, inventory.settings):
            path = each.second_path(content) if each.path in taken else each.path
            taken.add(path)
            verdict = judge(path, each.day, each.outcome(sessions.store), settings)
            verdicts.append(verdict._replace(warnings=(*verdict.warnings, _ARCHIVED)))
    return verdicts


def _departed(sessions: Sessions, archive: Archive) -> dict[str, Archived]:
    """Returns the archived recordings that have really left, without those that the folder lists as unreachable."""
    unreachable = (each for each in sessions.inventory.captures if each.unreachable and archive.by_content)
    listed = {found.content for found in map(sessions.inventory.fingerprint, unreachable) if found}
    return {content: each for content, each in archive.by_content.items() if content not in listed}


def _selected(verdicts: list[Verdict]) -> list[Selected]:
    return [Selected(each.path, each.day, each.session) for each in verdicts if each.samples and each.session]


def _without_copies(verdicts: list[Verdict]) -> list[Verdict]:
    """Returns the verdicts with all but one of each set of identical recordings changed to `duplicate`.

    The copy that stays is the one that is forced into the most held-out split, or else the first.
    """
    originals: dict[str, str] = {}
    copies = {}
    counts = Counter(each.session.content for each in verdicts if each.session)
    shared = _selected([each for each in verdicts if each.session and counts[each.session.content] > 1])
    for path, _, session in sorted(shared, key=lambda each: -max(each.pins)):
        if (original := originals.setdefault(session.content, path)) != path:
            copies[path] = f"it is a copy of {original}, which is used."
    return [
        each.overruled("duplicate", "duplicate", copies[each.path]) if each.path in copies else each
        for each in verdicts
    ]


def _named_session(path: str, verdicts: list[Verdict]) -> Session | None:
    """Returns a session like that of the recording that `schema_from` names: None if it is unread.

    Raises unless the recording is valid, or was read just as a valid one was.
    """
    wanted = path.replace("\\", "/").removeprefix("./")
    for verdict in verdicts:
        if verdict.path == wanted and verdict.session:
            alike = [
                each for each in _selected(verdicts) if each.session.sample_schema == verdict.session.sample_schema
            ]
            if alike:
                return verdict.session if verdict.samples else alike[0].session
        if verdict.path == wanted and verdict.code == NOT_READ.code:
            return None
    raise SettingsError(
        f"schema_from names {path}, which is not a valid recording under the captures: "
        "give a path as `playmill status` shows it."
    )


def _held_to(schema: Schema, verdict: Verdict) -> Verdict:
    """Returns the verdict unchanged, or as a rejection if its recording gives samples that do not have `schema`."""
    if not verdict.samples or not verdict.session or verdict.session.sample_schema == schema:
        return verdict
    own, shape = verdict.session.recorded_schema, verdict.session.shape
    has_same_inputs = (own.inputs, own.sensors) == (schema.inputs, schema.sensors)
    has_other_actions = (own.targets, own.class_names) != (schema.targets, schema.class_names)
    remedy = _SAME_ACTIONS if has_same_inputs and has_other_actions and verdict.session.conventions.actions else ""
    its, theirs = str(own), str(schema)
    if own.class_names != schema.class_names:  # A schema's text leaves out the names of its classes.
        its, theirs = (f"{each}{f' ({listed(each.class_names)})' * bool(each.class_names)}" for each in (own, schema))
    cause = why_apart(contents_of(*shape), contents_of(schema, "", shape.vocabulary))
    return verdict.overruled(
        "rejected",
        "other_schema",
        f"it holds {its}, but the dataset holds {theirs}. {f'{cause} ' * bool(cause)}{remedy}"
        "Give it a capture folder and store of its own, or set schema_from to its path.",
    )
