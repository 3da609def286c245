"""Checks that a Dask cluster has workers, and that each has the build's code and sees the build's folders."""

import asyncio
import os
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from distributed import Client

from playmill.captures.scan import Capture, first_settled
from playmill.cluster.dask_workers import GPU, Worker, list_workers
from playmill.cluster.remote import running_playmill
from playmill.config.settings import Settings
from playmill.config.stages import RecipeSettings, ScanSettings
from playmill.formats.registry import readers
from playmill.model.errors import PlaymillError, SettingsError, counted, listed
from playmill.normalize.backend import why_no_gpu
from playmill.recipes.function import source_file
from playmill.storage.files import file_hash

ANSWER_FILE = "seen"
_WAIT_FOR_WORKERS_SECONDS = 3
_MOST_NAMED = 5
_SILENT = "did not answer in time: run again, and if it recurs check its load and its mounts"
_INSTALL = "install this machine's playmill there, and restart it"
_RUN_AS_OWNER = "run it as the store's owner"
_MOUNT = "mount the shared folder there, at the same path"
_first_hash = cache(file_hash)


@dataclass(frozen=True)
class Needs:
    """The code and the folders that a worker must share with the build. It is pickled, and checked on the worker."""

    playmill: str
    formats: dict[str, int]
    functions: dict[str, str]
    """The hash of each Python recipe's file."""
    store: Path
    meeting_place: Path
    """A new folder in the store. A worker that can write there sees the store itself, and not a copy."""
    captures: Path | None
    """The capture folder that workers must see. None if it is empty here, as it may be with `keep_missing`."""
    recording: Capture | None

    @classmethod
    def of(cls, settings: Settings, meeting_place: Path) -> Self:
        recording = first_settled(ScanSettings.of(settings), settings.watch.settle_seconds)
        return cls(
            playmill=running_playmill(),
            formats=_formats(),
            functions={each: file_hash(source_file(each)) for each in RecipeSettings.of(settings).functions},
            store=settings.store,
            meeting_place=meeting_place,
            captures=settings.captures if _has_entries(settings.captures) else None,
            recording=recording if recording and _is_readable(recording) else None,
        )

    def first_unmet(self, answer: str | None = None) -> str | None:
        """Checks the worker that it runs on. Returns None, or a fault and remedy to follow "The Dask worker NAME".

        To prove that it sees the store, the worker writes `ANSWER_FILE` in the subfolder `answer` of `meeting_place`.
        """
        try:
            return self._other_code() or self._other_store(answer or uuid.uuid4().hex) or self._other_captures()
        except OSError as error:
            return f"cannot read {error.filename} ({error.strerror}): check its mounts and its user"

    def _other_code(self) -> str | None:
        if running_playmill() != self.playmill:
            return _other_playmill(running_playmill(), self.playmill)
        if differing := sorted(_formats().items() ^ self.formats.items()):
            return f"differs in the format {differing[0][0]}: give both machines the same package, and restart it"
        if differing_recipes := [each for each, ours in self.functions.items() if _function_hash(each) != ours]:
            return f"lacks the recipe {differing_recipes[0]} as it is here: give it the same file, and restart it"
        return None

    def _other_store(self, answer: str) -> str | None:
        try:
            (self.meeting_place / answer).mkdir()
            (self.meeting_place / answer / ANSWER_FILE).touch()
        except (FileNotFoundError, NotADirectoryError):
            return f"does not see the store {self.store}: {_MOUNT}"
        except OSError as error:
            return f"cannot write to the store {self.store} ({error.strerror}): {_RUN_AS_OWNER}"
        return None

    def _other_captures(self) -> str | None:
        if self.captures and not _has_entries(self.captures):
            return f"does not see the captures {self.captures}: {_MOUNT}"
        if self.recording and not _is_readable(self.recording):
            return (
                f"cannot read {self.recording.location}, or sees another size or time on it: "
                f"{_MOUNT}, and let its user read it"
            )
        return None


async def preflight(client: Client, needs: Needs, settings: Settings, deadline: float) -> tuple[bool, list[str]]:
    """Raises if the cluster cannot do the build. Otherwise returns whether it offers a GPU, and notes for the user."""
    workers = await some_workers(client, settings.cluster.address, deadline)
    with_gpu = [each for each in workers if each.has_gpu and settings.device != "cpu"]
    if settings.device == "cuda" and not with_gpu:
        raise SettingsError(
            "device=cuda needs a GPU, but no Dask worker offers one: "
            f"start one with --resources {GPU}=1, or set device=cpu."
        )
    checks = {"scheduler": _check_scheduler(client)}
    checks |= {f"worker {each.name}": _check_worker(client, each, needs, str(n)) for n, each in enumerate(workers)}
    if faults := await _faults(checks, deadline):
        raise PlaymillError(_in_words(faults))

    lacks = await _faults({f"worker {each.name}": _check_gpu(client, each) for each in with_gpu}, deadline)
    if lacks and settings.device == "cuda":
        raise SettingsError(_in_words(lacks))
    lacks = {who: what for who, what in lacks.items() if what != _SILENT}  # CuPy may only be slow to load.
    count = counted(len(workers), "worker")
    notes = [
        f"Using the Dask cluster {settings.cluster.address}, with {count}. Its dashboard is {client.dashboard_link}"
    ]
    if lacks:
        notes.append(f"Warning: {_in_words(lacks)} Its CPU does that work.")
    return bool(with_gpu), notes


async def some_workers(client: Client, address: str, deadline: float) -> list[Worker]:
    """Lists the workers, or raises if there are none. It waits a little, since the cluster may just be starting."""
    until = min(deadline, time.monotonic() + _WAIT_FOR_WORKERS_SECONDS)
    while not (workers := await asyncio.wait_for(list_workers(client), deadline - time.monotonic())):
        if time.monotonic() > until:
            raise PlaymillError(
                f"The Dask scheduler {address} has no workers: "
                f"start some with `dask worker {address} --host HOST`, where HOST is a private address of theirs."
            )
        await asyncio.sleep(0.2)
    return workers


async def _check_scheduler(client: Client) -> str | None:
    theirs = await client.run_on_scheduler(running_playmill)
    return None if theirs == running_playmill() else _other_playmill(theirs, running_playmill())


async def _check_worker(client: Client, worker: Worker, needs: Needs, answer: str) -> str | None:
    """Returns a worker's first fault, or None. It has the worker write a file that this machine must then delete."""
    # Some NFS mounts cache "no such file". Looking before the worker writes makes that fault show now.
    (needs.meeting_place / answer).exists()
    if unmet := await _ask(client, worker, needs.first_unmet, answer):
        return unmet
    try:
        (needs.meeting_place / answer / ANSWER_FILE).unlink()
    except FileNotFoundError:
        return f"wrote a file in {needs.store} that this machine does not see: mount NFS with lookupcache=positive"
    except PermissionError:
        return f"wrote a file in {needs.store} that this machine cannot remove: {_RUN_AS_OWNER}"
    return None


async def _check_gpu(client: Client, worker: Worker) -> str | None:
    missing = await _ask(client, worker, why_no_gpu)
    return missing and f"was started with --resources {GPU}, but {missing}"


async def _ask(client: Client, worker: Worker, question: Callable[..., str | None], *arguments: Any) -> str | None:
    """Calls a function on one worker, ahead of any queued tasks. It runs in a thread, in case a mount hangs."""
    answers: dict[str, str | None] = await client.run(asyncio.to_thread, question, *arguments, workers=[worker.address])
    return answers[worker.address]


async def _faults(checks: Mapping[str, Awaitable[str | None]], deadline: float) -> dict[str, str]:
    """Runs the checks at once, and returns the fault of each that failed, by the name of the process checked."""

    async def fault(check: Awaitable[str | None]) -> str | None:
        try:
            return await asyncio.wait_for(check, deadline - time.monotonic())
        except TimeoutError:
            return _SILENT
        except OSError as error:
            return f"cannot be reached ({error}): restart it, and let the scheduler reach its port"
        except Exception as error:
            return f"cannot run this playmill ({error}): {_INSTALL}"

    found = await asyncio.gather(*map(fault, checks.values()))
    return {who: what for who, what in zip(checks, found, strict=True) if what}


def _in_words(faults: Mapping[str, str]) -> str:
    """Describes the first fault in a sentence, and names the other processes that have a fault."""
    first, *others = sorted(faults)
    also = f" Also at fault: {listed(others, _MOST_NAMED)}." if others else ""
    return f"The Dask {first} {faults[first]}.{also}"


def _other_playmill(theirs: str, ours: str) -> str:
    return f"has playmill {theirs}, and this machine has {ours}: {_INSTALL}"


def _formats() -> dict[str, int]:
    return {name: reader.revision for name, reader in readers().items()}


def _function_hash(function: str) -> str | None:
    """Hashes the recipe that this process would run: a file as it is now, or a module as it was first imported."""
    try:
        file = source_file(function)
    except PlaymillError:
        return None
    return file_hash(file) if function.rpartition(":")[0].endswith(".py") else _first_hash(file)


def _has_entries(folder: Path) -> bool:
    """Tells whether a folder is readable and not empty. A mount point with nothing mounted is empty."""
    return os.access(folder, os.R_OK) and folder.is_dir() and any(folder.iterdir())


def _is_readable(capture: Capture) -> bool:
    """Tells whether this process can read a recording, and sees the size and time that it was listed with."""
    try:
        return not capture.has_changed() and os.access(capture.location, os.R_OK)
    except OSError:
        return False
