"""Lists the readers, picks the reader for a file, and explains why no reader takes a file."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from playmill.formats.alphacats import ALPHACATS
from playmill.formats.arrays import ARRAYS, HDF5, NPY_FILES, PICKLE, ZARR
from playmill.formats.containers.logs import LFS_POINTER
from playmill.formats.donkeycar import DONKEYCAR
from playmill.formats.driving import TENSORKART, UDACITY
from playmill.formats.imitation import IMITATION
from playmill.formats.lerobot import LEROBOT
from playmill.formats.minari import MINARI
from playmill.formats.plugin import Format, as_reader
from playmill.formats.pygta5 import PYGTA5
from playmill.formats.reader import Reader, Source
from playmill.formats.screen.owa import OPEN_WORLD_AGENTS
from playmill.formats.screen.owl import OWL_CONTROL
from playmill.formats.screen.plain import SCREEN
from playmill.formats.screen.vpt import VPT
from playmill.formats.screenshots import SCREENSHOTS
from playmill.formats.step_files import STEP_FILES
from playmill.formats.tables import TABLE, VIDEO
from playmill.formats.tedd import TEDD, TEDD_JPEG
from playmill.formats.unity import UNITY
from playmill.model.errors import BrokenFileError, PlaymillError, RecordingError, listed

# The order matters: a named format, such as T.E.D.D., is asked before its container, such as NPZ.
BUILT_IN = (
    *(LEROBOT, MINARI, IMITATION, DONKEYCAR, UDACITY, TENSORKART, TEDD_JPEG, TEDD, PYGTA5, ALPHACATS),
    *(
        STEP_FILES,
        ARRAYS,
        NPY_FILES,
        HDF5,
        ZARR,
        UNITY,
        PICKLE,
        OWL_CONTROL,
        OPEN_WORLD_AGENTS,
        VPT,
        SCREEN,
        VIDEO,
        TABLE,
    ),
    SCREENSHOTS,
)
_OTHER_FILES = {
    b"\x89PNG": "a PNG picture",
    b"\xff\xd8\xff": "a JPEG picture",
    b"\x1f\x8b": "a gzip archive",
    b"7z\xbc\xaf": "a 7-Zip archive",
    b"Rar!": "a RAR archive",
    b"PAR1": "a Parquet table",
}


@cache
def readers() -> dict[str, Reader]:
    """Returns the readers by name, in the order in which they are asked. Other packages' formats come first."""
    built_in = {reader.name: reader for reader in BUILT_IN}
    added: dict[str, Reader] = {}
    for entry_point in entry_points(group="playmill.formats"):
        reader = _load(entry_point, taken={*built_in, *added})
        added[reader.name] = reader
    return dict(sorted(added.items())) | built_in


def reader_for(source: Source) -> Reader | None:
    if source.files.found_by:
        return readers()[source.files.found_by]
    # `explain` rejects a file with no rows, so that no reader has to handle one.
    if source.members and all(member.shape[:1] == (0,) for member in source.members.values()):
        return None
    return next((reader for reader in readers().values() if reader.recognises(source)), None)


def accepted() -> str:
    return ", ".join(reader.accepts for reader in readers().values())


def _load(entry_point: EntryPoint, taken: set[str]) -> Reader:
    """Loads another package's format as a reader. It raises `PlaymillError` if that fails or the name is `taken`.

    Going on would build a dataset that lacks the format's recordings.
    """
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
    """Returns the rejection for a file that no reader recognises, saying what the file seems to be."""
    if source.members:
        return _explain_arrays(source)
    start = source.head.lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if not source.head:
        return BrokenFileError("the file is empty", code="empty_file")
    if not source.head.strip(b"\0"):
        return BrokenFileError("the file starts with zeros, as an unfinished copy does", code="empty_file")
    if start.startswith(LFS_POINTER.encode()):
        return RecordingError("this is a Git LFS pointer, not the recording. Run `git lfs pull`.", code="lfs_pointer")
    if start.startswith((b"<!doctype html", b"<html", b"<?xml")):
        return RecordingError("this is a web page, not a recording. Download the file itself again.", code="web_page")
    if source.head.startswith(b"PK"):
        return RecordingError(
            "this is a zip with no NumPy array in it. Unpack it into the capture folder.", code="zip_of_files"
        )
    if source.head[4:8] == b"ftyp" or source.head.startswith(b"\x1a\x45\xdf\xa3"):  # MP4 and Matroska.
        text = "this video has no actions beside it. Give it a log of the same name, as run1.mp4 has run1.jsonl."
        return RecordingError(text, code="unknown_format")
    kinds = [f"this is {kind}" for magic, kind in _OTHER_FILES.items() if source.head.startswith(magic)]
    found = kinds[0] if kinds else f"its content is of no known format (it starts {source.head[:8]!r})"
    return RecordingError(f"{found}. playmill reads: {accepted()}.", code="unknown_format")


def _explain_arrays(source: Source) -> RecordingError:
    members = list(source.members.values())
    if source.is_cut:
        return BrokenFileError(f"it is cut short, and {', '.join(source.members)} alone is no recording")
    if all(member.shape[:1] == (0,) for member in members):
        return RecordingError("it holds no rows, as when a recorder stops early. Add it to exclude.", code="no_rows")
    return RecordingError(
        f"its one array is in no known layout: {listed(each.member() for each in members)}. If it is half of a "
        "recording, name the files alike but for their roles: X.npy and y.npy, or ep1_obs.npy and ep1_actions.npy.",
        code="lone_array",
    )


def main_suffixes() -> set[str]:
    """Returns the suffixes that make a file a recording, so that it gets a verdict whatever it holds."""
    return {suffix for reader in readers().values() for suffix in reader.suffixes}
