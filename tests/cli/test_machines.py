"""Machines unlike the one that the tests usually run on, and `playmill doctor`."""

import os
import shutil
import subprocess
import sys

import pytest

from faults.running import flags, posix_only
from normalize.fake_card import FakeCard
from playmill.recipes.builtin import RECIPES


def command(project, *arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "playmill_cli", *arguments], cwd=project.folder, capture_output=True, **options
    )


@pytest.fixture
def driver(tmp_path_factory, monkeypatch):
    """Puts an `nvidia-smi` on the path, with its banner and its answer to a query."""

    def install(banner, answer):
        folder = tmp_path_factory.mktemp("bin")
        (folder / "nvidia-smi").write_text(f'#!/bin/sh\n[ $# = 0 ] && echo "| {banner} |" || printf "{answer}\\n"')
        (folder / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    return install


@posix_only
@pytest.mark.parametrize(
    ("banner", "capabilities", "extra"),
    [
        ("NVIDIA-SMI 580.65  Driver Version: 580.65  CUDA Version: 13.0", "8.6", ",cuda13"),
        ("NVIDIA-SMI 610.43  KMD Version: 610.43  CUDA UMD Version: 13.3", "12.0", ",cuda13"),
        ("CUDA Version: 13.0", "7.5", ",cuda13"),
        ("CUDA Version: 13.0", "7.0", ",cuda12"),
        ("CUDA Version: 13.0", "8.9\\n6.1", ",cuda12"),
        ("CUDA Version: 12.4", "8.6", ",cuda12"),
        ("CUDA Version: 11.8", "8.6", ""),
        ("NVIDIA-SMI has failed", "", ""),
    ],
)
def test_setup_installs_the_cupy_that_suits_the_driver_and_the_card(repository, driver, banner, capabilities, extra):
    driver(banner, capabilities)
    steps = subprocess.check_output(["make", "--dry-run", "--always-make", "setup"], cwd=repository, text=True)
    assert f'".[dev,dask,s3,zarr{extra}]"' in steps


def test_doctor_needs_no_project_and_no_gpu(project, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    project.captures.rmdir()
    result = cli("doctor", "--json")
    assert (result.exit_code, result.answer["error"], list(project.folder.iterdir())) == (0, None, [])
    assert [each["recipe"] for each in result.answer["recipes"] if each["cpu_speed"] > 0] == list(RECIPES)
    assert result.answer["no_gpu"].startswith("CuPy is not installed")
    assert result.answer["disk"]["free_bytes"] == pytest.approx(shutil.disk_usage(project.folder).free, rel=0.2)
    assert result.answer["disk"]["hard_links"]


@pytest.mark.slow
@posix_only
@pytest.mark.parametrize("flips_a_bit", [False, True])
def test_doctor_compares_the_gpu_with_the_cpu(cli, driver, host_compiler, monkeypatch, flips_a_bit):
    driver("", "NVIDIA GeForce RTX 3080, 580.65, 8.6, 10240 MiB")
    monkeypatch.setattr("playmill.publishing.trial.RECIPES", {name: RECIPES[name] for name in ("pong", "snake")})
    card = FakeCard(host_compiler)
    card.install(monkeypatch)
    card.flips_a_bit = flips_a_bit
    result = cli("doctor", "--set", "gpu_memory_mb=8")
    assert result.exit_code == flips_a_bit
    assert result.stdout.count("differ from the CPU's" if flips_a_bit else "same bits") == 2
    assert "RTX 3080, 10240 MiB, compute capability 8.6, driver 580.65" in result.stdout


@pytest.mark.slow
def test_a_code_page_that_lacks_a_character_stops_nothing(project):
    project.record("Łódź.npz", seed=0)
    windows = os.environ | {"PYTHONIOENCODING": "cp1251"}
    for arguments in (["inspect", "captures/Łódź.npz"], ["run", "--store", "Łódź"], ["status", "--store", "Łódź"]):
        result = command(project, *arguments, env=windows)
        assert (result.returncode, rb"\u0141" in result.stdout) == (0, True), result.stderr


@pytest.mark.parametrize("name", ["my%20store", pytest.param("why?", marks=posix_only)])
@pytest.mark.slow
def test_a_store_may_have_a_name_that_a_url_could_not(project, cli, name):
    project.record("a.npz", seed=0)
    assert cli("run", "--store", name).exit_code == 0
    assert {path.name for path in project.folder.iterdir()} == {"captures", name}
    assert (project.folder / name / "dagster/history/runs.db").exists()


@posix_only
@pytest.mark.crashes
@pytest.mark.parametrize("storage", ["raw", "normalized"])
def test_more_recordings_than_open_files_build_and_load(project, storage):
    for seed in range(140):
        project.record(f"train/{seed}.npz", seed, shape=(60, 80, 3))  # Large enough to be mapped.
    read = "import playmill; print(sum(len(b['label']) for b in playmill.open_dataset('store').batches(256)))"
    run = ["-m", "playmill_cli", "run", *flags(project.captures, project.store, storage=storage)]
    for arguments in (run, ["-c", read]):
        limited = ["sh", "-c", 'ulimit -n 128 && exec "$@"', "sh", sys.executable, *arguments]
        output = subprocess.check_output(limited, cwd=project.folder, text=True)
    assert int(output) == 140 * 6
