"""Warns of each edit that matches nothing, and of each whose steps have just moved or been copied."""

from collections.abc import Iterator
from pathlib import Path

from playmill.config.settings import Settings
from playmill.edits.anchors import Anchor
from playmill.edits.placed import CUT
from playmill.edits.placing import EditState, Placement, name_of, rows_as_written
from playmill.edits.recordings import Recordings, file_name, plain
from playmill.model.errors import PlaymillError, counted, listed
from playmill.model.messages import Message
from playmill.sessions.selection import Verdict

_MOST_NAMED = 3


def edit_warnings(placement: Placement, file: Path) -> Iterator[Message]:
    """Warns of each edit that matches nothing, has moved or lost rows, or whose cut steps have a new copy.

    `file` is the edits file, which the messages name.
    """
    if not placement.states:
        return
    recordings, copies = placement.recordings, placement.new_copies()
    verdicts = {plain(each.path): each for each in recordings.verdicts}
    for name, state in placement.states.items():
        edit, found, anchor = state.edit, state.found, state.own_anchor
        if not found:
            cause = _why_lost(state, recordings, verdicts)
            yield Message(cause.code, f"The {edit} in {file.name} matches nothing, since {cause}")
            continue
        places = " and ".join(f"{each.path}, rows [{start}, {stop}]" for each, start, stop in found[:_MOST_NAMED])
        moved = f"The {edit} now applies to {places}{' and more' if len(found) > _MOST_NAMED else ''}"
        if state.is_partly_lost:
            yield Message(
                "cut_partly_lost",
                f"The {edit} in {file.name} has lost some of its rows, since that recording has other steps there now. "
                f"It applies only to {places}. Remove it in `playmill review`, and cut what should go.",
            )
        elif not anchor and found != [rows_as_written(edit, recordings)]:
            text = f"{moved}. Write that in {file.name}, since a new store would not know it."
            yield Message("written_edit_moved", text)
        elif anchor and _has_moved(state, anchor, recordings):
            yield Message("edit_moved", f"{moved}, since its steps have moved there.")
        elif state.is_read_otherwise:
            text = f"The {edit} was made when that file was read in another way: check that its rows are right."
            yield Message("edit_read_otherwise", text)
        if edit.decision == CUT and name in copies:
            text = f"{copies[name]} holds the same steps as the {edit}, and keeps them unless you cut them there too."
            yield Message("cut_steps_copied", text)


def require_cuts_in_place(placement: Placement, settings: Settings) -> None:
    """Raises if a cut or label was made at another `rate` or `fps`, since its rows are now other moments."""
    for state in placement.states.values():
        is_resampled = settings.rate or any(each.recording.session.conventions.is_from_events for each in state.found)
        if state.is_read_otherwise and is_resampled and state.edit.decision in (CUT, "label") and state.edit.rows:
            raise PlaymillError(
                f"The {state.edit} in {settings.edits.name} was made when those rows were other steps, as at another "
                "rate or fps, so nothing was published. Change that back, or make it again in `playmill review`, "
                "or multiply its rows by the new rate over the old and delete its content line."
            )


def edits_file_warnings(placement: Placement, file: Path) -> Iterator[Message]:
    """Warns if the edits file is unexpectedly missing or empty, or no longer has cuts that the last version had."""
    is_mistyped = not file.exists() and (file.name != Settings().edits.name or not file.parent.exists())
    if is_mistyped or (placement.published and not placement.written):
        count = len({each.as_written for each in placement.published})
        last = f", though the last version had {counted(count, 'edit')}" if count else ""
        if file.exists():
            yield Message("edits_file_empty", f"Nothing is cut, since {file} holds no edit{last}.")
        else:
            yield Message("edits_file_missing", f"Nothing is cut, since there is no file {file}{last}.")
        return
    undone = set()
    for edit in placement.published:
        if edit.decision == CUT and edit.found and name_of(edit) not in placement.states:
            path, (start, stop) = edit.found.recording, edit.found.rows
            is_still_cut = placement.edits.ranges.count(CUT, path, (start, stop)) == stop - start
            if plain(path) in placement.recordings.by_path and not is_still_cut:
                undone.add(f"the {edit}")
    if undone:
        cuts = listed(sorted(undone), _MOST_NAMED)
        yield Message("cuts_removed", f"{file.name} no longer has {cuts}, so rows that the last version cut are back.")


def _has_moved(state: EditState, anchor: Anchor, recordings: Recordings) -> bool:
    """Says whether an edit now starts at other rows or in other files than in the current version, or its anchor.

    The anchor counts if the version has no rows for the edit. A file that only grew or was renamed is no move.
    """
    published = [each.found for each in state.published if each.found]
    before = [(plain(each.recording), each.rows[0]) for each in published] or [(state.path, anchor.start)]
    is_renamed = state.found[0].recording is recordings.by_file.get(anchor.file)
    return not is_renamed and before != [(plain(each.recording.path), each.start) for each in state.found]


def _why_lost(state: EditState, recordings: Recordings, verdicts: dict[str, Verdict]) -> Message:
    """Returns why an edit matches nothing, as the end of a sentence."""
    path, has_matched = state.path, state.first or state.anchor
    if recording := recordings.used_for(path):
        if has_matched:
            text = "that recording has changed, and the steps cannot be found in it. Look at it in `playmill review`."
            return Message("edit_steps_not_found", text)
        session = recording.session
        size = f"{session.rows:,} rows" if state.edit.rows else f"the episodes 0 to {session.episodes - 1}"
        return Message("edit_outside_recording", f"that recording has only {size}.")
    if verdict := verdicts.get(path):
        status = "a duplicate" if verdict.status == "duplicate" else verdict.status
        return Message("edit_recording_unused", f"that recording is {status}: {verdict.reason}")
    remedy = "Remove it if that has gone for good."
    if not has_matched:
        alike = [each.path for other, each in verdicts.items() if _ends_alike(other, file_name(path))]
        meant = max(alike, key=lambda other: _ends_alike(plain(other), path), default=None)
        remedy = f"Did you mean {meant}?" if meant else f"If it was renamed, give its new path. {remedy}"
    return Message("edit_recording_missing", f"there is no such recording. {remedy}")


def _ends_alike(one: str, other: str) -> bool:
    """Says whether one path is the end of the other, whatever their case."""
    shorter, longer = sorted((f"/{one.lower()}", f"/{other.lower()}"), key=len)
    return longer.endswith(shorter)
