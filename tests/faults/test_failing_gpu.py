import pytest

from faults.running import contents, refusal, run
from normalize.fake_card import FakeCard
from playmill.pipeline import Pipeline
from playmill.runtime.progress import LoggedProgress
from playmill.versions.manifest import device_of, read_manifest
from support.project import Project

SMALL_CHUNKS = {"gpu_memory_mb": 0.03, "workers": 1}


@pytest.fixture
def card(host_compiler, monkeypatch):
    card = FakeCard(host_compiler)
    card.install(monkeypatch)
    return card


def build_as_the_cpu_would(project, **settings):
    """Checks the bytes, and returns the device and the notes."""
    notes = []
    with Pipeline.writing(project.settings(**settings), LoggedProgress(notes.append)) as pipeline:
        version = pipeline.publish()
    on_cpu = Project(project.folder / "other").build(captures=str(project.captures))
    assert contents(version / "shards") == contents(on_cpu / "shards")
    return device_of(read_manifest(version).shards), notes


def test_a_card_that_is_short_of_memory_takes_smaller_chunks(recorded, card):
    card.free_bytes = 30_000
    assert build_as_the_cpu_would(recorded, device="cuda", gpu_memory_mb=1, workers=1) == ("cuda", [])
    assert card.launches > 3  # With the whole megabyte, each of the three shards is one launch.


def test_under_auto_a_card_with_no_memory_hands_over(recorded, card):
    card.free_bytes = 0
    device, (warning,) = build_as_the_cpu_would(recorded, device="auto")
    assert device == "cpu"
    assert "Out of memory" in warning


@pytest.mark.parametrize("workers", [1, 3])
def test_under_auto_a_card_that_fails_part_way_hands_over_with_one_warning(recorded, card, workers):
    card.fails_after_launches = 2
    _, notes = build_as_the_cpu_would(recorded, device="auto", **SMALL_CHUNKS | {"workers": workers})
    assert notes == [
        "Warning: The GPU failed (cudaErrorLaunchFailure: unspecified launch failure), so the CPU takes over."
    ]


def test_under_cuda_a_card_that_fails_gives_one_sentence(recorded, card):
    card.fails_after_launches = 2
    assert "set device=auto" in refusal(run(recorded, device="cuda", **SMALL_CHUNKS))
    assert not (recorded.store / "datasets").exists()
