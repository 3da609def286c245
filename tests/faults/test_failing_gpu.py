import sys

import pytest

import playmill
from faults.running import contents, refusal, run
from normalize.fake_card import FakeCard
from playmill.model.errors import PlaymillError
from playmill.runtime.progress import LoggedProgress
from playmill.versions.manifest import device_of, read_manifest
from support.project import Project, run_stages

SMALL_CHUNKS = {"gpu_memory_mb": 0.03, "workers": 1}


@pytest.fixture
def card(host_compiler, monkeypatch):
    card = FakeCard(host_compiler)
    card.install(monkeypatch)
    return card


def build_as_the_cpu_would(project, **settings):
    """Checks the bytes, and returns the device and the notes."""
    notes = []
    built = run_stages(project.settings(**settings), LoggedProgress(notes.append))
    version = built.version
    on_cpu = Project(project.folder / "other").build(captures=str(project.captures))
    assert contents(version / "shards") == contents(on_cpu / "shards")
    return device_of(read_manifest(version).shards), notes


def fail_part_way(project, card, **settings):
    """At the last launch but one of the next build, which is well after the probe."""
    Project(project.folder / "trial").build(captures=str(project.captures), device="cuda", **SMALL_CHUNKS | settings)
    card.fails_after_launches = 2 * card.launches - 2


def test_a_card_that_is_short_of_memory_takes_smaller_chunks(recorded, card):
    card.free_bytes = 30_000
    assert build_as_the_cpu_would(recorded, device="cuda", gpu_memory_mb=1, workers=1) == ("cuda", [])
    assert card.launches > 4  # With the whole megabyte, the probe and each of three shards is one launch.


def test_under_auto_a_card_with_no_memory_hands_over(recorded, card):
    card.free_bytes = 0
    device, (warning,) = build_as_the_cpu_would(recorded, device="auto")
    assert device == "cpu"
    assert "Out of memory" in warning


@pytest.mark.parametrize("workers", [1, 3])
def test_under_auto_a_card_that_fails_part_way_hands_over_with_one_warning(recorded, card, workers):
    fail_part_way(recorded, card, workers=workers)
    _, notes = build_as_the_cpu_would(recorded, device="auto", **SMALL_CHUNKS | {"workers": workers})
    assert notes == [
        "Warning: The GPU failed (cudaErrorLaunchFailure: unspecified launch failure), so the CPU takes over."
    ]


@pytest.mark.slow
def test_under_cuda_a_card_that_fails_gives_one_sentence(recorded, card):
    fail_part_way(recorded, card)
    assert "set device=auto" in refusal(run(recorded, device="cuda", **SMALL_CHUNKS))
    assert not (recorded.store / "datasets").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"flips_a_bit": True}, "3 of 864 values in a probe differ from the CPU's"),  # One in each chunk.
        ({"compile_error": RuntimeError("Failed to find CUDA headers.")}, "Failed to find CUDA headers."),
        ({"compile_error": PermissionError("the kernel cache")}, "the kernel cache"),
        ({"compute_capability": "61"}, "CUDA 13 cannot compile for compute capability 6.1"),
    ],
)
def test_a_card_that_cannot_be_trusted_is_left_under_auto_and_fails_under_cuda(recorded, card, fault, cause):
    vars(card).update(fault)
    with pytest.raises(PlaymillError, match=cause):
        recorded.build(device="cuda")
    device, (warning,) = build_as_the_cpu_would(recorded, device="auto")
    assert (device, cause in warning) == ("cpu", True)


def test_under_auto_a_cupy_that_cannot_be_imported_is_a_warning(recorded, monkeypatch):
    (recorded.folder / "cupy.py").write_text("raise PermissionError(13, 'Permission denied', '/home/.cupy')")
    monkeypatch.syspath_prepend(recorded.folder)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    device, (warning,) = build_as_the_cpu_would(recorded, device="auto")
    assert (device, "CUPY_CACHE_DIR" in warning) == ("cpu", True)


def test_batches_on_a_card_with_other_bits_are_refused(recorded, card, monkeypatch):
    card.install(monkeypatch, "playmill.loading.cuda_batches")
    card.flips_a_bit = True
    with pytest.raises(PlaymillError, match="differ from the CPU's"):
        next(playmill.open_dataset(recorded.build(storage="raw")).batches(2, device="cuda"))
