"""The readers, which of them takes a file, and what to say of a file that none takes."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from playmill.captures.scan import Wanted
from playmill.formats.alphacats import ALPHACATS
from playmill.formats.arrays import ARRAYS
from playmill.formats.frame_table import only_member
from playmill.formats.pickles import read_cells
from playmill.formats.plugin import Format, as_reader
from playmill.formats.pygta5 import PYGTA5
from playmill.formats.reader import Reader, Source
from playmill.formats.tedd import TEDD
from playmill.formats.tedd_jpeg import TEDD_JPEG
from playmill.formats.unity import UNITY
from playmill.model.errors import BrokenFileError, PlaymillError, RecordingError

_BUILT_IN = (TEDD_JPEG, TEDD, PYGTA5, ALPHACATS, ARRAYS, UNITY)
UNREAD_SUFFIXES = frozenset({".h5", ".hdf5", ".pkl", ".pickle"})
"""Other tools keep recordings in these, so they get a verdict where other files are passed over."""
_OTHER_FILES = {
    b"\x89HDF": "an HDF5 file",
    b"\x89PNG": "a PNG picture",
    b"\xff\xd8\xff": "a JPEG picture",
    b"\x1f\x8b": "a gzip archive",
    b"7z\xbc\xaf": "a 7-Zip archive",
    b"Rar!": "a RAR archive",
    b"PAR1": "a Parquet table",
    **{bytes([0x80, protocol]): "a bare pickle" for protocol in range(2, 6)},
}
_MOST_MEMBERS_SHOWN = 12


@cache
def readers() -> dict[str, Reader]:
    """In the order that they are asked. Other packages come first, since they know their own files best."""
    built_in = {reader.name: reader for reader in _BUILT_IN}
    added: dict[str, Reader] = {}
    for entry_point in entry_points(group="playmill.formats"):
        reader = _load(entry_point, taken={*built_in, *added})
        added[reader.name] = reader
    return dict(sorted(added.items())) | built_in


def reader_for(source: Source) -> Reader | None:
    # A file with no rows is left to `explain`, so that no reader need think of it.
    if source.members and not any(member.rows for member in source.members.values()):
        return None
    return next((reader for reader in readers().values() if reader.recognises(source)), None)


def accepted() -> str:
    return "; ".join(reader.accepts for reader in readers().values())


def _load(entry_point: EntryPoint, taken: set[str]) -> Reader:
    """Going on without a format would publish a version that lacks its recordings."""
    try:
        plugin = entry_point.load()
        if not isinstance(plugin, Format) or plugin.name in taken:
            raise TypeError("it must be a playmill.Format with a name of its own")
    except Exception as error:
        raise PlaymillError(
            f"The format {entry_point.value} cannot be loaded ({error}): mend or uninstall its package."
        ) from None
    return as_reader(plugin)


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
    kinds = [f"this is {kind}" for magic, kind in _OTHER_FILES.items() if source.head.startswith(magic)]
    found = kinds[0] if kinds else f"its content is of no known format (it starts {source.head[:8]!r})"
    return RecordingError(f"{found}. playmill reads: {accepted()}.")


def _explain_arrays(source: Source) -> RecordingError:
    members = list(source.members.values())
    if source.is_cut:
        return BrokenFileError(f"it is cut short, and {', '.join(source.members)} alone is no recording")
    if all(member.shape[:1] == (0,) for member in members):
        return RecordingError(
            "it holds no rows, as when a recorder is stopped just after saving. Delete it, or add it to exclude."
        )
    if (member := only_member(source)) and member.dtype.kind == "O":
        read_cells(member, keep=lambda _: None)  # A refused name is the better reason.
    found = ", ".join(map(str, members[:_MOST_MEMBERS_SHOWN]))
    more = " and more" if len(members) > _MOST_MEMBERS_SHOWN else ""
    remedy = (
        "Name its members with the settings arrays.observations and arrays.actions, and if it has them "
        "arrays.rewards, arrays.terminals, arrays.timeouts and arrays.episode_starts."
        if len(members) > 1
        else f"playmill reads: {accepted()}."
    )
    return RecordingError(f"its arrays are in no known layout: {found}{more}. {remedy}")


def wanted_names() -> Wanted:
    """Which files in the capture folder are worth opening, and which belong together."""
    suffixes = frozenset(suffix for reader in readers().values() for suffix in reader.suffixes)
    of_folders = [reader for reader in readers().values() if reader.parts]
    return Wanted(
        suffixes | UNREAD_SUFFIXES,
        parts=tuple(reader.parts for reader in of_folders if reader.parts),
        beside=tuple((reader.suffixes, reader.beside) for reader in readers().values() if reader.beside),
        in_words=", and ".join([f"{', '.join(sorted(suffixes))} files", *(reader.accepts for reader in of_folders)]),
    )
