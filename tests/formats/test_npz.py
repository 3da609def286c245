import zipfile
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZIP_STORED

import numpy as np
import pytest

from formats.handmade import npy_bytes, npz_bytes, steps, zip_bytes
from support import reference
from support.project import Project
from support.recordings import object_table, tedd_rows

STEPS = steps()
GOOD = npz_bytes(STEPS)


def assert_read_as(samples, arrays):
    reference.assert_same_bits(
        np.array([sample["frames"][0] for sample in samples]), list(map(reference.unit, arrays["observations"]))
    )
    np.testing.assert_array_equal([sample["action"] for sample in samples], arrays["actions"])


@pytest.mark.parametrize("compression", [ZIP_STORED, ZIP_DEFLATED], ids=["stored", "deflated"])
def test_every_kind_of_zip_gives_its_samples(project, ordered, compression):
    kinds = [{}, {"descriptors": True}, {"suffix": ""}, {"version": (2, 0)}, {"version": (3, 0)}]
    for seed, options in enumerate(kinds):
        content = npz_bytes(steps(seed=seed), compression, **options)
        assert (b"PK\x07\x08" in content) == ("descriptors" in options)
        (project.captures / f"{seed}.npz").write_bytes(content)
    samples = ordered()
    for seed in range(len(kinds)):
        assert_read_as([each for each in samples if each["recording"] == f"{seed}.npz"], steps(seed=seed))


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
BAD_FILES = {
    "a changed pixel": (flipped(GOOD, 500), "failed_crc", "observations.npy"),
    "a changed value far in": (flipped(LONG, 9000), "failed_crc", "observations.npy"),
    "a changed pickle": (LONG_TEDD.replace(b"ndarray", b"ndarrax"), "failed_crc", "arr_0.npy"),
    "a member hidden by damage": (flipped(LONG, LONG.rindex(b"\x93NUMPY")), "failed_crc", "terminals.npy"),
    "a member renamed by damage": (flipped(LONG, LONG.rindex(b"terminals")), "damaged", "erminals.npy"),
    "a member swallowed by damage": (flipped(LONG, LONG.rindex(b"actions") - 14), "damaged", "actions.npy"),
    "damaged compression": (flipped(DEFLATED, 47), "damaged", "observations.npy"),
    "cut short": (GOOD[: len(GOOD) // 2], "cut_short", "salvage=true"),
    "a short member": (zip_bytes({name: npy_bytes(each)[:-1] for name, each in STEPS.items()}), "damaged", "actions"),
    "a damaged header": (npy_bytes(np.ones(3)).replace(b"shape", b"sha(e"), "damaged", "arr_0"),
    "empty": (b"", "empty_file", "exclude"),
    "zeros": (bytes(4096), "empty_file", "zeros"),
    "a web page": (b"\xef\xbb\xbf\n<!DOCTYPE html><title>Sign in</title>", "web_page", "web page"),
    "an LFS pointer": (b"version https://git-lfs.github.com/spec/v1\nsize 9\n", "lfs_pointer", "git lfs pull"),
    "a zip of recordings": (zip_bytes({"b.npz": GOOD}), "zip_of_files", "zip"),
    "bzip2": (npz_bytes(STEPS, ZIP_BZIP2), "unsupported_compression", "np.savez_compressed"),
    "a picture": (b"GIF89a", "unknown_format", "b'GIF89a'"),
    "other arrays": (npz_bytes({"x": np.ones((4, 2))}), "lone_array", "x (4, 2) float64"),
    "no rows": (npz_bytes({"arr_0": np.array([])}), "no_rows", "exclude"),
}


@pytest.fixture(scope="module")
def among_bad_files(tmp_path_factory):
    """The verdicts and the samples of one build, of every bad file and one good one."""
    project = Project(tmp_path_factory.mktemp("bad"))
    for kind, (content, _, _) in BAD_FILES.items():
        (project.captures / f"{kind}.npz").write_bytes(content)
    (project.captures / "good.npz").write_bytes(GOOD)
    return project.verdicts(), project.samples()


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_is_rejected_with_its_cause(among_bad_files, kind):
    _, code, value = BAD_FILES[kind]
    verdict = among_bad_files[0][f"{kind}.npz"]
    assert (verdict.status, verdict.code) == ("rejected", code)
    assert value in verdict.reason


def test_a_good_file_is_built_among_bad_ones(among_bad_files):
    assert_read_as(sorted(among_bad_files[1], key=lambda sample: sample["index"]), STEPS)
