import json
import os
import subprocess
import sys
import venv

import pytest

pytestmark = pytest.mark.install


def wheel(repository, folder):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", folder, repository], check=True)
    return next(folder.glob("*.whl"))


def git_url(repository, _):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_the_demo_runs_from_a_fresh_install(package, repository, tmp_path):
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

    printed = subprocess.check_output([tmp_path / "env/bin/playmill", "demo", "--no-ui", "--json"], cwd=tmp_path)

    assert all(json.loads(printed)["samples"].values())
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
