import zipfile

import numpy as np
import pytest
from typer.testing import CliRunner

from formats.handmade import alphacats, flat_npz
from playmill_cli.main import app

BATCH = alphacats(25)


@pytest.fixture
def export(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    return lambda *arguments: CliRunner().invoke(app, ["export", *arguments], catch_exceptions=False)


@pytest.fixture
def built(project):
    (project.captures / "a.npz").write_bytes(flat_npz(BATCH))
    project.build()


@pytest.mark.usefixtures("built")
def test_the_trainer_reads_every_sample_once_and_shuffled(project, export):
    assert export("alphacats", "out", "--samples-per-file", "10").exit_code == 0
    files = sorted((project.folder / "out").iterdir())
    assert [file.name for file in files] == ["batch_00000000.npz", "batch_00000001.npz", "batch_00000002.npz"]
    rows = []
    for file, count in zip(files, [10, 10, 5], strict=True):
        with np.load(file) as batch:
            own = [BATCH["Y_value"].ravel().tolist().index(value) for value in batch["Y_value"].tolist()]
            for name, whole in BATCH.items():
                assert batch[name].ndim == 1
                np.testing.assert_array_equal(batch[name].reshape(count, *whole.shape[1:]), whole[own], strict=True)
        with zipfile.ZipFile(file) as archive:
            members = {entry.filename: entry.compress_type for entry in archive.infolist()}
        assert members == dict.fromkeys(BATCH, zipfile.ZIP_STORED)
        rows += own
    assert rows != sorted(rows) == list(range(25))


@pytest.mark.usefixtures("built")
@pytest.mark.parametrize(
    ("layout", "out", "reason"),
    [("csv", "out", "choose from alphacats"), ("alphacats", "store", "not an"), ("alphacats", "captures/x", "inside")],
)
def test_a_wrong_call_writes_nothing(project, export, layout, out, reason):
    def files():  # Opening a version takes a reader's lock.
        return {path for path in project.folder.rglob("*") if ".playmill-readers" not in path.parts}

    before = files()
    result = export(layout, out)
    assert result.exit_code == 2
    assert reason in " ".join(result.output.split())
    assert files() == before


def test_another_game_is_refused_and_leaves_no_folder(project, export):
    project.record("a.npz", seed=0)
    project.build()
    result = export("alphacats", "out")
    assert result.exit_code == 2
    assert "webdataset" in result.output
    assert {path.name for path in project.folder.iterdir()} == {"captures", "store"}


@pytest.mark.usefixtures("built")
def test_a_wrong_call_is_refused_before_any_shard_is_read(project, export):
    (shard,) = project.store.glob("datasets/*/shards/*")
    shard.unlink()
    assert "choose from alphacats" in export("csv", "out").output
