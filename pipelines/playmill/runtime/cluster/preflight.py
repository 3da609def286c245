"""Checks that a Dask cluster has workers, and that each has the build's code and sees the build's folders."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from distributed import Client

from playmill.config.settings import Settings
from playmill.model.errors import PlaymillError, SettingsError, counted, listed
from playmill.normalize.backend import why_no_gpu
from playmill.runtime.cluster.dask_workers import GPU, Worker, list_workers
from playmill.runtime.cluster.needs import ANSWER_FILE, INSTALL, RUN_AS_OWNER, Needs, other_playmill, running_playmill

_WAIT_FOR_WORKERS_SECONDS = 3
_MOST_NAMED = 5
_SILENT = "did not answer in time: run again, and if it recurs check its load and its mounts"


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
    return None if theirs == running_playmill() else other_playmill(theirs, running_playmill())


async def _check_worker(client: Client, worker: Worker, needs: Needs, answer: str) -> str | None:
    """Has the worker check itself and write a file, and then checks that this machine can see and remove the file."""
    # Some NFS mounts cache "no such file". Looking before the worker writes makes that fault show now.
    (needs.meeting_place / answer).exists()
    if unmet := await _ask(client, worker, needs.first_unmet, answer):
        return unmet
    try:
        (needs.meeting_place / answer / ANSWER_FILE).unlink()
    except FileNotFoundError:
        return f"wrote a file in {needs.store} that this machine does not see: mount NFS with lookupcache=positive"
    except PermissionError:
        return f"wrote a file in {needs.store} that this machine cannot remove: {RUN_AS_OWNER}"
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
            return f"cannot run this playmill ({error}): {INSTALL}"

    found = await asyncio.gather(*map(fault, checks.values()))
    return {who: what for who, what in zip(checks, found, strict=True) if what}


def _in_words(faults: Mapping[str, str]) -> str:
    """Describes the first fault in a sentence, and names the other processes that have a fault."""
    first, *others = sorted(faults)
    also = f" Also at fault: {listed(others, _MOST_NAMED)}." if others else ""
    return f"The Dask {first} {faults[first]}.{also}"
