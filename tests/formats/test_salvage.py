"""Where each row ends is worked out with zlib and pickletools, and never with the readers."""

import io
import pickletools
import random
import zipfile
import zlib
from zipfile import ZIP_DEFLATED, ZIP_STORED

import numpy as np
import pytest

from formats import demos
from formats.handmade import npy_bytes, pickled_npy, steps, zip_bytes
from playmill.config.settings import Settings
from playmill.formats.reader import Files, Source
from playmill.formats.registry import explain, reader_for
from playmill.model.errors import BrokenFileError
from playmill.sessions.sink import MemorySink
from support import reference
from support.recordings import object_table, tedd_rows

ROWS = tedd_rows(0, count=9)
STEPS = steps(12)
RECORDS = [demos.record(demos.sensor([step, -step]), discrete=[step % 3]) for step in range(9)]
DEMO = demos.demo(demos.brain(branches=[3]), RECORDS)
HEADER_BYTES = 128

every_zip = pytest.mark.parametrize("writer", ["finished", "interrupted", "piped"])
every_compression = pytest.mark.parametrize("compression", [ZIP_STORED, ZIP_DEFLATED], ids=["stored", "deflated"])


@pytest.fixture
def salvaged(tmp_path):
    """Each column of what is kept, with observations in place of their slots. Empty if nothing is."""

    def read(content):
        (tmp_path / "cut").write_bytes(content)
        source = Source(Files(tmp_path / "cut"), Settings(salvage=True))
        try:
            if (reader := reader_for(source)) is None:
                raise explain(source)
            with MemorySink() as sink:
                recording = reader.read(source, sink)
        except BrokenFileError:
            return {}
        return recording.rows | {
            each.name: sink.stored(each)[recording.rows[each.name]] for each in recording.schema.inputs
        }

    return read


def places(start, stop):
    return sorted({*random.Random(0).choices(range(start, stop), k=25), start, *range(stop - 6, stop)})


def cut_zips(members, compression, writer):
    """Files that are cut in their last member, each with the bytes of it that survive."""
    content = zip_bytes(members, compression, descriptors=writer == "piped", zip64=True)
    last = zipfile.ZipFile(io.BytesIO(content)).infolist()[-1]
    start = last.header_offset + 30 + len(last.filename) + 20
    if writer == "interrupted":  # The CRC and the sizes are not filled in yet.
        crc = last.header_offset + 14
        content = content[:crc] + bytes(4) + content[crc + 4 : start - 16] + bytes(16) + content[start:]
    for cut in places(start, start + last.compress_size + 1):
        left = content[start:cut]
        yield content[:cut], len(zlib.decompressobj(-15).decompress(left) if compression else left)


def row_ends(table, protocol):
    """A row is whole after the instruction that finishes its keys: the last such before the next row starts."""
    content, ends = pickled_npy(table, protocol), []
    program = list(pickletools.genops(content[HEADER_BYTES:]))
    lists = [number for number, (opcode, _, _) in enumerate(program) if opcode.name == "EMPTY_LIST"]
    for first in lists[1:]:
        ends.append(HEADER_BYTES + 1 + next(at for opcode, _, at in program[first:] if opcode.name == "APPENDS"))
    return content, np.array(ends)


def assert_first_rows(kept, count, **originals):
    assert bool(kept) == bool(count)
    for name, original in originals.items() if count else ():
        np.testing.assert_array_equal(kept[name], np.array(original)[:count], strict=True)


@pytest.mark.slow
@every_zip
@every_compression
@pytest.mark.parametrize("protocol", [2, 4])
def test_a_cut_tedd_file_keeps_exactly_its_whole_rows(salvaged, compression, writer, protocol):
    content, ends = row_ends(object_table([[*row[:5], row[5].tolist()] for row in ROWS]), protocol)
    for cut, left in cut_zips({"arr_0.npy": content}, compression, writer):
        frames, labels = [row[:5] for row in ROWS], list(map(reference.label, ROWS))
        assert_first_rows(salvaged(cut), (ends <= left).sum(), frames=frames, label=labels)


@pytest.mark.slow
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("spell", [np.array, list, tuple], ids=["array", "numpy scalars", "tuple"])
def test_no_cut_through_the_keys_makes_a_wrong_row(salvaged, protocol, spell):
    rows = [[np.full((1, 2, 3), row, np.uint8), spell(np.eye(3, dtype=int)[row])] for row in range(3)]
    content = pickled_npy(object_table(rows), protocol)
    labels = [salvaged(content[:cut]).get("label", np.zeros(0)).tolist() for cut in range(300, len(content), 3)]
    assert labels == sorted(labels)
    assert set(map(tuple, labels)) == {(), (0,), (0, 1), (0, 1, 2)}


def test_a_cut_pygta5_file_of_several_batches_keeps_exactly_its_whole_rows(salvaged):
    frames, labels = steps(510, (2, 3, 3))["observations"], np.arange(510) % 3
    keys = np.eye(3, dtype=int)[labels].tolist()
    content, ends = row_ends(object_table(list(zip(frames, keys, strict=True))), 3)
    for cut in [*places(0, len(content))[1::3], *range(ends[499] - 1, ends[499] + 4), len(content) - 1]:
        assert_first_rows(salvaged(content[:cut]), (ends <= cut).sum(), frames=frames[:, None], label=labels)


@every_zip
@every_compression
@pytest.mark.parametrize(("last", "order"), [("observations", "C"), ("actions", "C"), ("actions", "F")])
def test_cut_arrays_keep_the_rows_that_every_member_has(salvaged, compression, writer, last, order):
    members = {name: npy_bytes(np.asarray(array, order=order)) for name, array in STEPS.items() if name != last}
    for cut, left in cut_zips(members | {last: npy_bytes(STEPS[last])}, compression, writer):
        count = max(0, left - HEADER_BYTES) // STEPS[last][0].nbytes
        assert_first_rows(salvaged(cut), count, frames=STEPS["observations"][:, None], action=STEPS["actions"])


def test_a_member_with_no_whole_row_is_left_out_and_costs_no_other(salvaged):
    content = zip_bytes({name: npy_bytes(array) for name, array in (STEPS | {"rewards": np.ones(12)}).items()})
    kept = salvaged(content[: content.rindex(b"\x93NUMPY") + HEADER_BYTES + 7])
    assert_first_rows(kept, 12, action=STEPS["actions"])
    assert "reward" not in kept


def test_a_cut_demo_keeps_exactly_its_whole_records(salvaged):
    ends = np.array([DEMO.index(record) + len(record) for record in RECORDS])
    seen = np.float32([[[step, -step]] for step in range(9)])
    for cut in places(34, ends[-1] + 1):
        assert_first_rows(salvaged(DEMO[:cut]), (ends <= cut).sum(), obs=seen, label=np.arange(9) % 3)


TEDD = npy_bytes(object_table(ROWS))
ARRAYS = zip_bytes({name: npy_bytes(STEPS[name]) for name in ("actions", "observations")})
CUT_FILES = {
    "tedd.npz": (zip_bytes({"arr_0.npy": TEDD}, ZIP_DEFLATED)[:-120], 8),
    "directory.npz": (zip_bytes({"arr_0.npy": TEDD})[:-1], 9),
    "cut before zipping.npz": (zip_bytes({"arr_0.npy": TEDD[:-100]}), 8),
    "tedd.npy": (TEDD[:-100], 8),
    "arrays.npz": (ARRAYS[: ARRAYS.index(STEPS["observations"][7].tobytes()) + 9], 7),
    "unity.demo": (DEMO[: DEMO.index(RECORDS[6]) + 9], 5),
}


@pytest.mark.parametrize("name", CUT_FILES)
def test_the_rejection_offers_salvage_which_keeps_rows_with_a_warning(project, rejection, name):
    content, samples = CUT_FILES[name]
    (project.captures / name).write_bytes(content)
    rejection("cut_short", "salvage=true")
    assert project.verdicts(salvage=True)[name].warnings[0].code == "salvaged"
    assert len(project.samples(salvage=True)) == samples
    rejection("cut_short", "salvage=true")


def test_salvage_does_not_excuse_a_bad_crc(project, rejection):
    content = ARRAYS.replace(STEPS["actions"][3].tobytes(), bytes(8))
    (project.captures / "a.npz").write_bytes(content[:-300])
    rejection("failed_crc", "actions", salvage=True)
