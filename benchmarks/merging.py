"""Merges and labels 50 million samples. As a command, it is the process that is measured."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import made_up_sessions, workloads
from benchmarks.bench import ONE_BLAS_THREAD, ROUNDS, Bench, module, warm
from playmill.config.settings import Settings
from playmill.config.stages import AuditSettings, MergeSettings, PublishSettings, RecipeSettings, ShardSettings
from playmill.edits.placed import Edits
from playmill.merge.findings import find_faults
from playmill.merge.merged_set import merge
from playmill.publishing.plan import Plan
from playmill.publishing.tables import write_tables
from playmill.quality.audit import audit
from playmill.recipes.choose import choose_recipe
from playmill.runtime.interpreter import tune_interpreter
from playmill.runtime.progress import SILENT
from playmill.runtime.workers import LocalPool
from playmill.storage.files import put_in_place
from playmill.storage.store import Store

SESSIONS, ROWS = 10_000, 5_000


def run(bench: Bench) -> None:
    """Steps have the widest label table. T.E.D.D. samples have five frames each to check for leaks."""
    pong = workloads.atari(bench.folder / "atari", 4 * ROWS)
    driving = workloads.driving(bench.folder / "one-drive", days=1, files=1, rows=ROWS, shrink=10)
    works = {
        "Pong steps": Settings(captures=pong, store=bench.folder / "out", recipe="pong"),
        "T.E.D.D. samples": Settings(captures=driving, store=bench.folder / "out", storage="raw"),
    }
    for name, settings in works.items():
        store, runs = Store(bench.fresh("out")), []
        made_up_sessions.make_up(settings, SESSIONS)
        for _ in range(ROUNDS):
            for made in (store.merged, store.splits, store.datasets):
                bench.fresh(str(made))
            warm(store.sessions)
            os.sync()
            command = module("merging", settings.model_dump_json(), SESSIONS)
            runs.append(json.loads(subprocess.check_output(list(map(str, command)), env=ONE_BLAS_THREAD)))
        print(f"  {runs[0]['samples']:,} {name}")
        for part in ("merge", "labels"):
            bench.tell(f"{name}: {part}", [each[part] for each in runs], "s")
        seconds = bench.tell(f"{name}: both", [each["merge"] + each["labels"] for each in runs], "s")
        bench.target(f"{name}, s", seconds, most=60)
        bench.target(f"{name}, GB", bench.tell(f"{name}: memory", [max(each["GB"] for each in runs)], "GB"), most=4)
    bench.fresh("out")


def merge_and_label(settings: Settings, sessions: int) -> dict[str, float]:
    """The labels' time includes the timeline and naming the shards. Both times include syncing."""
    store, started = Store(settings.store), time.perf_counter()
    with store.writing(print):
        selected, threads = list(made_up_sessions.selected(store, sessions)), settings.worker_count
        audited = audit(store, selected, AuditSettings.of(settings), LocalPool(threads), SILENT)
        merged = merge(store, selected, audited, MergeSettings.of(settings), Edits(), {}, threads)
        findings = find_faults(merged, audited, Edits())
        merged_at = time.perf_counter()
        chosen = choose_recipe(merged.summary.sample_schema, RecipeSettings.of(settings))
        of_sessions = [each.session for each in selected]
        plan = Plan(store, merged, chosen, ShardSettings.of(settings), PublishSettings.of(settings), None, of_sessions)
        with store.staging() as folder:
            write_tables(folder, plan, findings, {}, threads, SILENT)
            put_in_place(folder, store.datasets / plan.version)
    return {
        "samples": sum(merged.summary.samples.values()),
        "merge": merged_at - started,
        "labels": time.perf_counter() - merged_at,
        "GB": _peak_bytes() / 1e9,
    }


def _peak_bytes() -> int:
    """Not `ru_maxrss`, which starts at the peak of the process that started this one."""
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)


if __name__ == "__main__":
    tune_interpreter()
    print(json.dumps(merge_and_label(Settings.model_validate_json(sys.argv[1]), int(sys.argv[2]))))
