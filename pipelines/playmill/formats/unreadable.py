"""Says what a file is when no reader takes it."""

from playmill.errors import BrokenFileError, RecordingError
from playmill.formats.frame_table import only_member
from playmill.formats.pickles import read_cells
from playmill.formats.reader import Source

_ACCEPTED = "playmill reads T.E.D.D. recordings, and NPZ files with observations and actions."
_MOST_MEMBERS_SHOWN = 12


def explain(source: Source) -> RecordingError:
    if source.members:
        return _explain_arrays(source)
    start = source.head.lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if not source.head:
        return BrokenFileError("the file is empty")
    if not source.head.strip(b"\0"):
        return BrokenFileError("the file starts with zeros, as an unfinished copy does")
    if start.startswith(b"version https://git-lfs"):
        return RecordingError("this is a Git LFS pointer, not the recording itself. Run `git lfs pull`.")
    if start.startswith((b"<!doctype html", b"<html", b"<?xml")):
        return RecordingError("this is a web page, not a recording. Download the file itself again.")
    if source.head.startswith(b"PK"):
        return RecordingError("this is a zip with no NumPy array in it. Unpack it into the capture folder.")
    return RecordingError(f"its content is of no known format (it starts {source.head[:8]!r}). {_ACCEPTED}")


def _explain_arrays(source: Source) -> RecordingError:
    members = list(source.members.values())
    if all(member.shape[:1] == (0,) for member in members):
        return RecordingError(
            "it holds no rows, as when a recorder is stopped just after saving. Delete it, or add it to exclude."
        )
    if (member := only_member(source)) and member.dtype.kind == "O":
        with member.data() as stream:
            read_cells(stream, member.size, keep=lambda _: None)  # A refused name is the better reason.
    found = ", ".join(map(str, members[:_MOST_MEMBERS_SHOWN]))
    more = " and more" if len(members) > _MOST_MEMBERS_SHOWN else ""
    return RecordingError(f"its arrays are in no known layout: {found}{more}. {_ACCEPTED}")
