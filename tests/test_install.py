import json
import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest
from examples import practice_game

import playmill

pytestmark = pytest.mark.install
SPLITS, STEPS = ("train", "dev", "test"), 15 * practice_game.FPS
SAVE_A_BATCH = """
import numpy, playmill
data = playmill.open_dataset("store")
batch = next(data.batches(64))
rows = data.labels.set_index("sample_id").loc[batch["sample_id"]]
numpy.savez("batch.npz", **batch, rows=rows["index"], recording=rows["recording"].iloc[0])
print(playmill.__file__)
"""


def wheel(repository, folder):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", folder, repository], check=True)
    return next(folder.glob("*.whl"))


def git_url(repository, _):
    return f"git+{repository.as_uri()}"


def assert_shows_the_scripted_play(batch):
    """Checks a batch from one of the practice game's recordings against the frames and keys that were played."""
    seed = int(re.search(r"\d+", str(batch["recording"]))[0]) - 1
    played = list(practice_game.scripted_play(seed, STEPS / practice_game.FPS))
    pictures, keys = zip(*(played[row] for row in batch["rows"]), strict=True)
    assert batch["frames"].shape == (64, 1, 3, 128, 224)
    shrunk = np.stack([picture.resize((224, 128)) for picture in pictures]).transpose(0, 3, 1, 2) / 255
    assert np.abs(batch["frames"][:, 0] - shrunk).mean() < 0.025
    # The clock is found from the pictures, so a step beside a press or a release may have the key too, or lack it.
    assert np.mean(batch["action"] == [[key == name for name in ("left", "right", "space")] for key in keys]) > 0.9


@pytest.mark.parametrize("package", [wheel, git_url])
def test_screen_recordings_and_the_demo_build_from_a_fresh_install(package, repository, tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    pip = [
        tmp_path / "env/bin/pip",
        "install",
        "--quiet",
        "--no-compile",
        "--constraint",
        repository / "constraints.txt",
    ]
    subprocess.run([*pip, package(repository, tmp_path)], check=True, cwd=tmp_path)

    def run(program, *arguments):
        return subprocess.check_output([tmp_path / "env/bin" / program, *arguments], cwd=tmp_path)

    run("python", shutil.copy(repository / "examples/practice_game.py", tmp_path), "--record=captures", "--games=3")
    run("playmill", "init", "--captures", "captures")
    assert json.loads(run("playmill", "run", "--strict", "--json"))["samples"] == dict.fromkeys(SPLITS, STEPS)
    assert Path(run("python", "-c", SAVE_A_BATCH).decode().strip()).is_relative_to(tmp_path / "env")
    assert_shows_the_scripted_play(np.load(tmp_path / "batch.npz"))

    assert all(json.loads(run("playmill", "demo", "--no-ui", "--json"))["samples"].values())
    assert list(tmp_path.glob("env/lib/*/site-packages/playmill/normalize/kernel.cu"))
    subprocess.run([tmp_path / "env/bin/playmill", "report"], check=True, cwd=tmp_path / "playmill-demo")
    assert "class Timeline" in (tmp_path / "playmill-demo/playmill-report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("platform", "gpu_extra"),
    [
        ("x86_64-manylinux_2_28", "cuda13"),
        ("x86_64-manylinux_2_28", "cuda12"),
        ("aarch64-manylinux_2_28", "cuda13"),
        ("x86_64-pc-windows-msvc", "cuda13"),
        ("x86_64-pc-windows-msvc", "cuda12"),
        ("aarch64-apple-darwin", None),
    ],
)
def test_the_pins_agree_with_the_published_wheels(repository, platform, gpu_extra):
    extras = [f"--extra={extra}" for extra in ("dev", "dask", "s3", "torch", gpu_extra) if extra]
    command = [sys.executable, "-m", "uv", "pip", "compile", "pyproject.toml", "--constraint=constraints.txt", *extras]
    options = ["--native-tls", "--only-binary=torch", f"--python-platform={platform}"]
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"}  # The oldest that PyTorch is built for.
    assert "torch==" in subprocess.check_output(command + options, cwd=repository, env=environment, text=True)


def test_make_dataset_builds_and_then_keeps_the_users_settings(repository, tmp_path):
    """`BIN` names an environment that has playmill already. The other tests here do the installing."""
    script, captures = repository / "examples/practice_game.py", tmp_path / "my play"
    subprocess.run([sys.executable, script, f"--record={captures}", "--games=3"], check=True)
    make = ["make", "-f", repository / "Makefile", "dataset", f"BIN={Path(sys.executable).parent}"]
    subprocess.run([*make, f"CAPTURES={captures}"], check=True, cwd=tmp_path)
    assert [len(playmill.open_dataset(tmp_path / "store", split)) for split in SPLITS] == [STEPS] * 3

    (settings := tmp_path / "playmill.toml").write_text('dtype = "uint8"\n' + settings.read_text())
    subprocess.run(make, check=True, cwd=tmp_path)
    assert playmill.open_dataset(tmp_path / "store")[0]["frames"].dtype == np.uint8
