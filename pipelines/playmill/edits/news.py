"""Warns of each edit that matches nothing, and of each whose steps have just moved or been copied."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from playmill.edits.anchors import Anchor
from playmill.edits.file import Edit
from playmill.edits.placing import Placement, name_of, path_of, rows_as_written
from playmill.edits.recordings import Stretch, plain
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
            yield f"{moved}, where its steps have gone."
        elif name in placement.read_otherwise:
            yield f"The {edit} was made when that file was read in another way: check that its rows are right."
        if edit.decision == "cut" and name in copies:
            yield f"{copies[name]} holds the same steps as the {edit}, and keeps them unless you cut them there too."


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
    alike = (each.path for other, each in verdicts.items() if _ends_alike(other, path))
    if not has_matched and (meant := next(alike, None)):
        return f"there is no such recording. Did you mean {meant}?"
    return "there is no such recording. Remove it if that has gone for good."


def _ends_alike(one: str, other: str) -> bool:
    shorter, longer = sorted((f"/{one.lower()}", f"/{other.lower()}"), key=len)
    return longer.endswith(shorter)
