import zipfile
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZIP_STORED

import numpy as np
import pytest

from formats.handmade import npy_bytes, npz_bytes, steps, zip_bytes
from support import reference
from support.recordings import object_table, tedd_rows

STEPS = steps()
GOOD = npz_bytes(STEPS)


def assert_read_as(samples, arrays):
    reference.assert_same_bits(
        np.array([sample["frames"][0] for sample in samples]), list(map(reference.unit, arrays["observations"]))
    )
    np.testing.assert_array_equal([sample["action"] for sample in samples], arrays["actions"])


@pytest.mark.parametrize("compression", [ZIP_STORED, ZIP_DEFLATED], ids=["stored", "deflated"])
@pytest.mark.parametrize(
    "options", [{}, {"descriptors": True}, {"suffix": ""}, {"version": (2, 0)}, {"version": (3, 0)}], ids=str
)
def test_every_kind_of_container_gives_the_same_samples(project, ordered, compression, options):
    content = npz_bytes(STEPS, compression, **options)
    assert (b"PK\x07\x08" in content) == ("descriptors" in options)
    (project.captures / "a.npz").write_bytes(content)
    assert_read_as(ordered(), STEPS)


def test_a_zip64_directory_is_read(project, ordered, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 10)  # Written as if it had passed 4 GB.
        content = npz_bytes(STEPS, ZIP_DEFLATED)
    assert b"PK\x06\x06" in content
    (project.captures / "a.npz").write_bytes(content)
    assert_read_as(ordered(), STEPS)


@pytest.mark.filterwarnings("ignore:.*created on Python 2")
def test_an_unaligned_python_2_header_is_read(project, ordered):
    header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (8L, 2L), }\n"
    actions = b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header + STEPS["actions"].tobytes()
    content = zip_bytes({"observations.npy": npy_bytes(STEPS["observations"]), "actions.npy": actions})
    (project.captures / "a.npz").write_bytes(content)
    assert_read_as(ordered(), STEPS)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("byte_order", "<>")
def test_byte_order_and_memory_order_change_no_value(project, ordered, order, byte_order):
    observations = STEPS["observations"].astype(f"{byte_order}u2", order)
    project.record_arrays("a.npz", observations=observations, actions=STEPS["actions"].astype(f"{byte_order}f8", order))
    assert_read_as(ordered(), STEPS)


@pytest.mark.parametrize("order", "CF")
def test_an_array_of_many_blocks_is_read_whole(project, ordered, monkeypatch, order):
    monkeypatch.setattr("playmill.formats.containers.npz._FORTRAN_BLOCK_BYTES", 1 << 20)
    arrays = steps(23, (200, 200, 3))
    project.record_arrays("a.npz", **{name: np.asarray(array, order=order) for name, array in arrays.items()})
    assert_read_as(ordered(), arrays)


def test_members_that_are_not_needed_are_not_interpreted(project, ordered):
    members = {f"{name}.npy": npy_bytes(array) for name, array in (STEPS | {"infos": np.array([{}] * 8)}).items()}
    (project.captures / "a.npz").write_bytes(zip_bytes(members | {"notes.txt": b"lap 3", "empty/": b""}))
    assert_read_as(ordered(), STEPS)


def flipped(content, position):
    return content[:position] + bytes([content[position] ^ 0xFF]) + content[position + 1 :]


# Long enough that reading a member's header does not reach its end, where the CRC is checked.
LONG = npz_bytes(steps(9000, (1,)) | {"terminals": np.arange(9000) % 100 == 99})
LONG_TEDD = npz_bytes({"arr_0": object_table(tedd_rows(0, count=30))})
DEFLATED = npz_bytes(STEPS, ZIP_DEFLATED)
COPY_AGAIN = "Copy it again from its source"
BAD_FILES = {
    "a changed pixel": (flipped(GOOD, 500), "observations.npy fails its CRC check", COPY_AGAIN),
    "a changed value far in": (flipped(LONG, 9000), "observations.npy fails its CRC check", COPY_AGAIN),
    "a changed pickle": (LONG_TEDD.replace(b"ndarray", b"ndarrax"), "arr_0.npy fails its CRC check", COPY_AGAIN),
    "a member hidden by damage": (flipped(LONG, LONG.rindex(b"\x93NUMPY")), "terminals.npy fails its CRC", COPY_AGAIN),
    "a member renamed by damage": (flipped(LONG, LONG.rindex(b"terminals")), "erminals.npy is damaged", COPY_AGAIN),
    "a member swallowed by damage": (flipped(LONG, LONG.rindex(b"actions") - 14), "actions.npy is damaged", COPY_AGAIN),
    "damaged compression": (flipped(DEFLATED, 47), "observations.npy is damaged", COPY_AGAIN),
    "cut short": (GOOD[: len(GOOD) // 2], "cut short", COPY_AGAIN),
    "a short member": (
        zip_bytes({name: npy_bytes(array)[:-1] for name, array in STEPS.items()}),
        "is cut short",
        COPY_AGAIN,
    ),
    "a damaged header": (npy_bytes(np.ones(3)).replace(b"shape", b"sha(e"), "header of arr_0 is damaged", COPY_AGAIN),
    "empty": (b"", "the file is empty", COPY_AGAIN),
    "zeros": (bytes(4096), "starts with zeros", COPY_AGAIN),
    "a web page": (b"\xef\xbb\xbf\n<!DOCTYPE html><title>Sign in</title>", "a web page", "Download the file itself"),
    "an LFS pointer": (b"version https://git-lfs.github.com/spec/v1\nsize 9\n", "Git LFS pointer", "git lfs pull"),
    "a zip of recordings": (zip_bytes({"b.npz": GOOD}), "a zip with no NumPy array", "Unpack it"),
    "bzip2": (npz_bytes(STEPS, ZIP_BZIP2), "a way that NumPy does not write", "np.savez_compressed"),
    "a picture": (b"GIF89a", "no known format (it starts b'GIF89a')", "T.E.D.D. NPZ files"),
    "other arrays": (npz_bytes({"x": np.ones((4, 2))}), "no known layout: x (4, 2) float64", "X.npy and y.npy"),
    "no rows": (npz_bytes({"arr_0": np.array([])}), "it holds no rows", "Add it to exclude"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_is_rejected_alone_with_its_cause_and_remedy(project, ordered, kind):
    content, cause, remedy = BAD_FILES[kind]
    (project.captures / "bad.npz").write_bytes(content)
    (project.captures / "good.npz").write_bytes(GOOD)
    verdict = project.verdicts()["bad.npz"]
    assert verdict.status == "rejected"
    assert cause in verdict.reason
    assert remedy in verdict.reason
    assert_read_as(ordered(), STEPS)
