"""The readers for files of named arrays: NPZ, NPY files that belong together, pickles, HDF5 and Zarr."""

import gzip
import os
import re
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from io import BufferedReader
from pathlib import Path
from typing import IO, Any, NamedTuple

from playmill.config.settings import ArraySettings
from playmill.config.stages import ReadSettings, ScanSettings
from playmill.formats import counter_strike
from playmill.formats.containers import hdf5
from playmill.formats.containers.logs import refuse_lfs_pointer
from playmill.formats.containers.member import Members, unreadable
from playmill.formats.containers.nested import members_of
from playmill.formats.containers.npz import NpyArray, list_members
from playmill.formats.containers.pickles import read_data
from playmill.formats.containers.pictures import names_pictures
from playmill.formats.containers.zarr import GROUP_FILES, open_zarr, root_in_zip
from playmill.formats.folders import Folder, NamedFiles, find_named
from playmill.formats.footage import MINERL_METADATA, OWN_FILE, read_with_footage, with_footage
from playmill.formats.layout import names
from playmill.formats.layout.looks import is_image
from playmill.formats.layout.pieces import join_members
from playmill.formats.layout.reading import REVISION, SETTINGS_USED, FormatHints, layout_reader, read_steps
from playmill.formats.layout.roles import find_roles, has_a_role, has_actions, has_observations
from playmill.formats.layout.steps import Notes
from playmill.formats.numbered_pictures import count_pictures, folders_of_pictures, numbered_pictures
from playmill.formats.pairing import videos_of_arrays
from playmill.formats.reader import Files, Recording, Sink, Source, Stamp, head_of
from playmill.model.errors import BrokenFileError, RecordingError, first_line
from playmill.model.names import RECORDED_BY

_PICKLE_SUFFIXES, _HDF5_SUFFIXES = (".pkl", ".pickle"), (".h5", ".hdf5")
_GZIPPED_PICKLE = re.compile(r".*\.(pkl|pickle)\.(gz|gzip)", re.IGNORECASE)
_GZIP_MAGIC = b"\x1f\x8b"
_PICKLE_START = re.compile(rb"\x80[\x02-\x05]|\([dl]p[0-9]|[}\]]q|c(numpy|collections|copy_reg)")
_MAY_NAME_A_RECORDING = ("train", "training", "target", "ep", "episode", "game", "a", "r", "s")
_WORD = re.compile(r"[^\W\d_]+|[0-9]+")
_BYTES_FOR_A_NAMED_PICTURE = 16_000
_LARGEST_WITH_NO_FRAMES = 100 << 20

Open = Callable[[Source, Path | None], AbstractContextManager[Members]]


@contextmanager
def _open_numpy(source: Source, scratch: Path | None) -> Iterator[Members]:
    """Opens an NPZ file, or a group of NPY files, as members.

    An array of objects is unpickled only if its name suggests a role, such as observations or actions, or if no array's
    name does. Others, such as the imitation library's `infos`, can hold anything.
    """
    arrays, settings = source.members, source.settings.arrays
    if source.files.found_by == NPY_FILES.name:
        arrays = {
            name: _only_array(name, file, source)
            for name, file in source.named.items()
            if name != OWN_FILE and file.suffix.lower() == ".npy"
        }
    has_roles = any(has_a_role(name, settings) for name in arrays)
    members: Members = {}
    with tempfile.TemporaryFile(dir=scratch) as spill:
        for name, array in arrays.items():
            if array.dtype.kind != "O":
                members[name] = array.member(scratch)
            elif has_a_role(name, settings) or not has_roles:
                members |= _unpickled(array, spill, is_whole=not has_a_role(name, settings))
            else:
                members[name] = unreadable(name, array.shape, source.limits)
        yield members


def _only_array(name: str, file: Path, source: Source) -> NpyArray:
    refuse_lfs_pointer(file)
    if not (found := list_members(file, head_of(file), source.limits, salvage=False).members):
        raise BrokenFileError(f"{file.name} holds no NumPy array")
    return replace(next(iter(found.values())), name=name)


def _unpickled(array: NpyArray, spill: IO[bytes], *, is_whole: bool) -> Members:
    array.limits.require("rows", array.rows, "it has {} rows")
    try:
        with array.data() as stream:
            data = read_data(stream, array.limits, array.file_bytes, spill)[0]
    except RecordingError as error:
        if is_whole or type(error) is not RecordingError:
            raise
        return {array.name: unreadable(array.name, array.shape, array.limits, error)}
    return members_of(data, array.limits, "" if is_whole and array.name == "arr_0" else array.name, is_whole=is_whole)


@contextmanager
def _open_pickle(source: Source, scratch: Path | None) -> Iterator[Members]:
    opener: Callable[[Path, str], Any] = gzip.open if source.head.startswith(_GZIP_MAGIC) else open
    with tempfile.TemporaryFile(dir=scratch) as spill:
        try:
            with BufferedReader(opener(source.path, "rb")) as stream:
                found = read_data(stream, source.limits, source.size, spill)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise BrokenFileError(f"its gzip is cut short or damaged ({first_line(error)})") from None
        yield members_of(found if len(found) > 1 else found[0], source.limits)


def _open_hdf5(source: Source, _: Path | None) -> AbstractContextManager[Members]:
    return hdf5.open_hdf5(source.path, source.limits)


def _open_zarr(source: Source, _: Path | None) -> AbstractContextManager[Members]:
    return open_zarr(source.path, source.limits)


def _read(open_members: Open, source: Source, sink: Sink) -> Recording:
    with open_members(source, sink.scratch) as members:
        if counter_strike.is_counter_strike(members):
            return read_steps(counter_strike.with_control_names(members), source, sink, counter_strike.HINTS)
        if RECORDED_BY not in members:
            return read_with_footage(members, source, sink, FormatHints(), Notes())
        # Nothing in a file from `playmill.Recorder` is guessed from one episode's values. A pause ends no episode,
        # buttons stay buttons even if only one is held at a time, and floats are never pixels.
        are_buttons = all(each.dtype == bool for each in members.values() if names.is_under(each.name, names.ACTIONS))
        arrays = ArraySettings(axes="steps", action_kind="buttons" if are_buttons else None)
        hints = FormatHints("playmill.Recorder", arrays, whole_episodes=True, images_by_type=True)
        return read_steps(members, source, sink, hints)


def _is_pickle(source: Source) -> bool:
    if source.head.startswith(_GZIP_MAGIC):
        return bool(_GZIPPED_PICKLE.fullmatch(source.path.name)) or source.path.suffix.lower() in _PICKLE_SUFFIXES
    return bool(_PICKLE_START.match(source.head))


def _find_npy_files(folder: Folder, settings: ScanSettings) -> Iterator[Files]:
    """Finds groups of NPY files whose names differ only in their roles, such as ep1_obs.npy and ep1_actions.npy."""
    roles = {name: found for name in folder.with_suffix([".npy"]) if (found := _role_in(name[:-4], settings.arrays))}
    # `expert_actions.npy` goes with `obs.npy`, unless the expert has observations too.
    shared = {name: (role, tuple(word for word in rest if word != "expert")) for name, (role, rest) in roles.items()}
    groups: defaultdict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for name, (role, rest) in (shared if len(set(shared.values())) == len(shared) else roles).items():
        groups[rest][role if role not in groups[rest] else name] = name
    given = settings.arrays
    unseen = {}
    for group in groups.values():
        seen = [name for role, name in group.items() if role in given.observations or names.is_called(role, names.SEEN)]
        taken = [name for role, name in group.items() if role in given.actions or names.is_called(role, names.TAKEN)]
        files = tuple((role, folder.files[name]) for role, name in group.items())
        if seen and taken:
            yield Files(folder.location / seen[0], files)
        elif taken:
            unseen[taken[0]] = files
    for name, footage in _footage_near(folder, list(unseen)).items():
        yield Files(folder.location / name, with_footage(folder.location / name, (*unseen[name], *footage)))


@lru_cache(1 << 16)
def _role_in(stem: str, settings: ArraySettings) -> tuple[str, tuple[str, ...]] | None:
    """Splits a file's stem into the words that name a role and the rest, or returns None if no words name one.

    For example, `ep1_next_obs` gives `("next_obs", ("ep", "1"))`.
    """
    words = _WORD.findall(stem)
    if stem in (*settings.observations, *settings.actions):
        return stem, ()
    for length in range(min(3, len(words)), 0, -1):
        runs = [(start, "_".join(words[start : start + length])) for start in range(len(words) - length + 1)]
        # In `train_obs` and `ep_1_obs`, the first word says which recording it is.
        for start, run in sorted(runs, key=lambda each: (each[1].lower() in _MAY_NAME_A_RECORDING, -each[0])):
            if has_a_role(run, settings, exactly=True) and not run.startswith("expert"):
                return run, (*words[:start], *words[start + length :])
    return None


def _find_with_footage(
    open_members: Open, suffixes: tuple[str, ...], folder: Folder, settings: ScanSettings
) -> Iterator[Files]:
    """Finds the array files whose frames lie beside them, and yields each with those pictures or videos.

    Opening every file would slow each scan of the folder, so only small files that lie near some footage are opened.
    """
    if not (files := [name for suffix in suffixes for name in folder.by_suffix.get(suffix, ())]):
        return
    footage = _footage_near(folder, files)
    pictures = sum(count_pictures(each) for each in folders_of_pictures(folder))
    for name in files if pictures > len(files) else footage:
        with suppress(OSError):
            stamp = Stamp.of(file := folder.location / name)
            if stamp.size > max(pictures * _BYTES_FOR_A_NAMED_PICTURE, _LARGEST_WITH_NO_FRAMES * (name in footage)):
                continue
            inside = _look_into(open_members, file, stamp, settings.for_reading())
            # Videos beside only a few of the files show the game, and would set those files apart from the rest.
            is_wanted = name in footage and (2 * len(footage) > len(files) or not inside.has_observations)
            if inside.pictures:
                yield Files(file, find_named(folder, name, inside.pictures))
            elif inside.lacks_frames and is_wanted:
                yield Files(file, with_footage(file, footage[name]))


def _footage_near(folder: Folder, files: list[str]) -> dict[str, NamedFiles]:
    """Returns the videos, or else the numbered pictures, of each of a folder's array files that has any."""
    found = numbered_pictures(folder, files) | videos_of_arrays(folder, files)
    if "rendered.npz" in found and MINERL_METADATA in folder.files:
        found["rendered.npz"] += ((MINERL_METADATA, folder.files[MINERL_METADATA]),)
    return found


class _Inside(NamedTuple):
    pictures: tuple[str, ...] = ()
    """The pictures that a file names in place of frames."""
    lacks_frames: bool = False
    """True if it has actions and no frames at all."""
    has_observations: bool = False


@lru_cache(1 << 16)
def _look_into(open_members: Open, file: Path, _: Stamp, settings: ReadSettings) -> _Inside:
    source, arrays = Source(Files(file), settings), settings.arrays
    with suppress(Exception), open_members(source, None) as members:  # The full reading will report any fault.
        members = join_members(members, arrays)
        if not any(map(is_image, members.values())):
            lacks_frames = has_actions(members, arrays) and RECORDED_BY not in members
            return _Inside((), lacks_frames, has_observations(members, arrays))
        named = filter(names_pictures, find_roles(members, arrays).observations)
        return _Inside(tuple(text.strip() for each in named for text in each.texts()))
    return _Inside()


def _find_pickles(folder: Folder, settings: ScanSettings) -> Iterator[Files]:
    yield from _find_with_footage(_open_pickle, _PICKLE_SUFFIXES, folder, settings)
    for name in filter(_GZIPPED_PICKLE.fullmatch, folder.with_suffix([".gz", ".gzip"])):
        yield Files(folder.location / name)
    yield from _starting_with(_PICKLE_START, ".p", folder)


def _find_hdf5(folder: Folder, settings: ScanSettings) -> Iterator[Files]:
    yield from _find_with_footage(_open_hdf5, _HDF5_SUFFIXES, folder, settings)
    yield from _starting_with(re.compile(hdf5.MAGIC), ".hdf", folder)


def _starting_with(start: re.Pattern[bytes], suffix: str, folder: Folder) -> Iterator[Files]:
    """Yields the folder's files that have `suffix` and whose first bytes match `start`."""
    for name in folder.with_suffix([suffix]):
        with suppress(OSError):
            if start.match(head_of(folder.location / name)):
                yield Files(folder.location / name)


def _find_zarr(folder: Folder, _: ScanSettings) -> Iterator[Files]:
    if folder.has_hidden(GROUP_FILES[0]) or GROUP_FILES[1] in folder.files:
        start = len(str(folder.location)) + 1
        files = sorted(f"{above}{os.sep}{name}" for above, _, names in os.walk(folder.location) for name in names)
        yield Files(folder.location, tuple((file[start:].replace(os.sep, "/"), file) for file in files), name="")
    for name in folder.with_suffix([".zip"]):
        with suppress(OSError):
            if name.lower().endswith(".zarr.zip") or _holds_zarr(file := folder.location / name, Stamp.of(file)):
                yield Files(folder.location / name)


@lru_cache(1 << 12)
def _holds_zarr(file: Path, _: Stamp) -> bool:
    with suppress(Exception):
        return root_in_zip(file) is not None
    return False


def _has_arrays(source: Source) -> bool:
    return len(source.members) > 1 or any(each.dtype.kind == "O" for each in source.members.values())


# The container makes no difference to a reading, so these readers share one revision.
_array_reader = partial(
    layout_reader, revision=REVISION + 2, known_by=OWN_FILE, settings_used=(*SETTINGS_USED, "timing_with_time")
)

ARRAYS = _array_reader(
    "arrays",
    accepts="NPZ files",
    recognises=_has_arrays,
    read=partial(_read, _open_numpy),
    suffixes=(".npz",),
    find=partial(_find_with_footage, _open_numpy, (".npz",)),
)
NPY_FILES = _array_reader(
    "npy-files", accepts="X.npy with y.npy", read=partial(_read, _open_numpy), find=_find_npy_files
)
PICKLE = _array_reader(
    "pickle",
    accepts="pickles",
    recognises=_is_pickle,
    read=partial(_read, _open_pickle),
    suffixes=_PICKLE_SUFFIXES,
    find=_find_pickles,
)
HDF5 = _array_reader(
    "hdf5",
    accepts="HDF5 files",
    recognises=lambda source: source.head.startswith(hdf5.MAGIC),
    read=partial(_read, _open_hdf5),
    suffixes=_HDF5_SUFFIXES,
    find=_find_hdf5,
)
ZARR = _array_reader("zarr", accepts="Zarr stores", read=partial(_read, _open_zarr), find=_find_zarr)
