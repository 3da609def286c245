"""`playmill doctor` checks that this machine's GPU, disk and optional packages work."""

import platform
import shutil
import subprocess
import tempfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from rich.filesize import decimal

from playmill.config.settings import Settings, usable_cores
from playmill.model.errors import PlaymillError
from playmill.normalize.backend import look_for_gpu
from playmill.publishing.trial import Trial, try_recipes
from playmill_cli.output import Output

_EXTRAS = {
    "cuda12": "cupy-cuda12x",
    "cuda13": "cupy-cuda13x",
    "dask": "distributed",
    "s3": "s3fs",
    "torch": "torch",
    "zarr": "zarr",
}
_QUERY = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap,memory.total", "--format=csv,noheader"]


class Card(NamedTuple):
    name: str
    driver: str
    compute_capability: str
    memory: str


class Disk(NamedTuple):
    store: str
    free_bytes: int
    writable: bool
    hard_links: bool


def doctor(settings: Settings, output: Output) -> None:
    missing, cards, disk = look_for_gpu(), _cards(), _disk_of(settings.store)
    extras = {extra: _version_of(package) for extra, package in _EXTRAS.items()}
    output.note("Timing the built-in recipes…")
    trials = list(try_recipes(None if missing else int(settings.gpu_memory_mb * 1e6)))
    faults = [f"The GPU failed on the recipe {each.recipe} ({each.fault})." for each in trials if each.fault]
    if missing and missing.is_fault:
        faults.append(f"The GPU cannot be used, since {missing.reason}.")
    if not disk.writable:
        faults.append(f"The store {disk.store} cannot be written: allow it, or choose another with --store.")

    machine = f"Python {platform.python_version()} on {platform.platform(terse=True)}, {usable_cores()} cores"
    links = "hard links work" if disk.hard_links else "no hard links, so versions copy the files that they would share"
    output.table(
        [
            ("playmill", f"{_version_of('playmill')}, {machine}"),
            *(
                ("card", f"{name}, {memory}, compute capability {level}, driver {driver}")
                for name, driver, level, memory in cards
            ),
            ("GPU", f"not used, since {missing.reason}" if missing else "CuPy can use it"),
            ("extras", ", ".join(f"{extra} {version or 'not installed'}" for extra, version in extras.items())),
            ("store", f"{disk.store}: {decimal(disk.free_bytes)} free, {links if disk.writable else 'not writable'}"),
        ]
    )
    output.say("Frames a second through each built-in recipe", "bold")
    output.table([("recipe", "CPU", "GPU", ""), *map(_row, trials)])
    output.on_error |= {
        "machine": machine,
        "cards": [card._asdict() for card in cards],
        "no_gpu": missing.reason if missing else None,
        "extras": extras,
        "disk": disk._asdict(),
        "recipes": [trial._asdict() for trial in trials],
    }
    if faults:
        raise PlaymillError(faults[0] if len(faults) == 1 else f"{faults[0]} {len(faults) - 1} more checks failed.")
    unused = f", but the GPU is not used, since {missing.reason}" if cards and missing else ""
    output.say(f"Every check passed{unused}.", "bold")
    output.answer(output.on_error | {"error": None})


def _row(trial: Trial) -> tuple[str, str, str, str]:
    if trial.gpu_speed is None:
        return trial.recipe, f"{trial.cpu_speed:,.0f}", "-", trial.fault or ""
    return trial.recipe, f"{trial.cpu_speed:,.0f}", f"{trial.gpu_speed:,.0f}", "same bits"


def _cards() -> list[Card]:
    """Lists the GPUs that `nvidia-smi` reports, which needs no CuPy. The list is empty if that command fails."""
    with suppress(OSError, subprocess.SubprocessError):
        lines = subprocess.run(_QUERY, capture_output=True, text=True, check=True, timeout=30).stdout.splitlines()
        return [Card(*fields) for line in lines if len(fields := line.rsplit(", ", 3)) == len(Card._fields)]
    return []


def _version_of(package: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None


def _disk_of(store: Path) -> Disk:
    """Measures the free space where the store is or would be, and tries writing and hard-linking a temporary file."""
    nearest, writable, hard_links = next(each for each in (store, *store.parents) if each.exists()), False, False
    with suppress(OSError), tempfile.TemporaryDirectory(prefix=".playmill-", dir=nearest) as folder:
        (file := Path(folder, "file")).write_bytes(b"probe")
        writable = True
        Path(folder, "link").hardlink_to(file)
        hard_links = True
    return Disk(str(store), shutil.disk_usage(nearest).free, writable, hard_links)
