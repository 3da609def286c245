"""Warns of each edit that matches nothing, and of each whose steps have just moved or been copied."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from playmill.config.settings import Settings
from playmill.edits.anchors import Anchor
from playmill.edits.file import Edit
from playmill.edits.placed import Edits
from playmill.edits.placing import Earlier, Placement, name_of, path_of, rows_as_written
from playmill.edits.ranges import count_within
from playmill.edits.recordings import Stretch, file_name, plain
from playmill.model.errors import counted, listed
from playmill.sessions.selection import Verdict


def news_of(placement: Placement, verdicts: Sequence[Verdict], file: Path) -> Iterator[str]:
    copies, by_path = dict(placement.new_copies()), {plain(each.path): each for each in verdicts}
    for edit in (each for each in placement.edits if each.recording):
        name = name_of(edit)
        if not (found := placement.found[name]):
            yield f"The {edit} in {file.name} matches nothing, since {_why_lost(edit, placement, by_path)}"
            continue
        places = " and ".join(f"{recording.path}, rows [{start}, {stop}]" for recording, start, stop in found[:3])
        moved = f"The {edit} now applies to {places}{' and more' * (len(found) > 3)}"
        anchor = Anchor.in_edit(edit)
        if placement.is_partly_lost(edit):
            yield (
                f"The {edit} in {file.name} has lost some of its rows, since that recording has other steps there now. "
                f"It applies only to {places}. Remove it in `playmill review`, and cut what should go."
            )
        elif not anchor and found != [rows_as_written(edit, placement.recordings)]:
            yield f"{moved}. Write that in {file.name}, since a new store would not know it."
        elif anchor and _has_moved(edit, anchor, found, placement):
            yield f"{moved}, since its steps have moved there."
        elif name in placement.read_otherwise:
            yield f"The {edit} was made when that file was read in another way: check that its rows are right."
        if edit.decision == "cut" and name in copies:
            yield f"{copies[name]} holds the same steps as the {edit}, and keeps them unless you cut them there too."


def missing_edits(placement: Placement, earlier: Earlier, file: Path) -> Iterator[str]:
    """Warns of a file that is mistyped or has lost edits, as after a bad merge, since cut rows then come back."""
    is_mistyped = not file.exists() and (file.name != Settings().edits.name or not file.parent.exists())
    if is_mistyped or (earlier.edits and not placement.edits):
        count = len({each.as_written for each in earlier.edits})
        cause = f"{file} holds no edit" if file.exists() else f"there is no file {file}"
        last = f", though the last version had {counted(count, 'edit')}" * bool(count)
        yield f"Nothing is cut, since {cause}{last}."
        return
    names, now = {name_of(edit) for edit in placement.edits}, Edits(placement.placed)
    back = {
        f"the {edit}"
        for edit in earlier.edits
        if edit.decision == "cut" and name_of(edit) not in names and (place := edit.found)
        if plain(place.recording) in placement.recordings.by_path
        if count_within(now.ranges("cut", place.recording), place.rows) < len(range(*place.rows))
    }
    if back:
        yield f"{file.name} no longer has {listed(sorted(back), 3)}, so rows that the last version cut are back."


def _has_moved(edit: Edit, anchor: Anchor, found: list[Stretch], placement: Placement) -> bool:
    """Compares with the current version, or else with the mark. To grow, or to be renamed, is not to move."""
    published = [each.found for each in placement.published[name_of(edit)] if each.found]
    before = [(plain(each.recording), each.rows[0]) for each in published] or [(path_of(edit), anchor.start)]
    is_renamed = found[0].recording is placement.recordings.by_file.get(anchor.file)
    return not is_renamed and before != [(plain(each.recording.path), each.start) for each in found]


def _why_lost(edit: Edit, placement: Placement, verdicts: dict[str, Verdict]) -> str:
    path, name = path_of(edit), name_of(edit)
    has_matched = name in placement.first_places or placement.anchor_of(name)
    if recording := placement.recordings.used_for(path):
        if has_matched:
            return "that recording has changed, and the steps cannot be found in it. Look at it in `playmill review`."
        session = recording.session
        size = f"{session.rows:,} rows" if edit.rows else f"the episodes 0 to {session.episodes - 1}"
        return f"that recording has only {size}."
    if verdict := verdicts.get(path):
        return f"that recording is {verdict.status.replace('dup', 'a dup')}: {verdict.reason}"
    if has_matched:
        return "there is no such recording. Remove it if that has gone for good."
    alike = [each.path for other, each in verdicts.items() if _ends_alike(other, file_name(path))]
    if meant := max(alike, key=lambda other: _ends_alike(plain(other), path), default=None):
        return f"there is no such recording. Did you mean {meant}?"
    return "there is no such recording. If it was renamed, give its new path. Remove it if that has gone for good."


def _ends_alike(one: str, other: str) -> bool:
    shorter, longer = sorted((f"/{one.lower()}", f"/{other.lower()}"), key=len)
    return longer.endswith(shorter)
