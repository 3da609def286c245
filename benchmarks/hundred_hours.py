"""Video stores far larger than the buffer, made up from one real recording: opening one, and reading from a bucket.

As a command, it opens a store in a new process, and prints how long that and the first batch took.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import playmill
from benchmarks import bench as tools
from benchmarks import made_up_sessions, screen, workloads
from playmill.config.settings import Settings
from playmill.config.stages import (
    AuditSettings,
    DeviceSettings,
    MergeSettings,
    PublishSettings,
    RecipeSettings,
    ShardSettings,
)
from playmill.edits.placed import Edits
from playmill.merge.findings import find_faults
from playmill.merge.merged_set import merge
from playmill.publishing.plan import Plan
from playmill.publishing.publish import publish_version
from playmill.publishing.shards import make_shards
from playmill.quality.audit import audit
from playmill.recipes.choose import choose_recipe
from playmill.runtime.progress import SILENT
from playmill.runtime.workers import LocalPool
from playmill.storage.object_store import ObjectStore
from playmill.storage.store import Store
from playmill.versions.push import push

_HOURS_IN_A_BUCKET = 5  # Decoded, the train split is twelve times the default buffer.


def opening(bench: tools.Bench) -> None:
    store = _made_store(bench, 100)
    bench.tell("100 hours, whole store", [tools.megabytes(store) / 1000], "GB")
    command = list(map(str, tools.module("hundred_hours", store)))
    runs = [json.loads(subprocess.check_output(command)) for _ in range(tools.ROUNDS)]
    bench.target("opening, s", bench.tell("opening", [each["open"] for each in runs], "s"), most=2)
    bench.target("first batch, s", bench.tell("until the first batch", [each["batch"] for each in runs], "s"), most=3)

    data = playmill.open_dataset(store, windows=screen.SEQUENCES)
    rates = [screen.epoch_rate(data, 1000, epoch=epoch) for epoch in range(tools.ROUNDS)]
    bench.tell("sequences, default buffer", rates, "samples/s")
    labels, batches = data.labels.set_index("sample_id")[["recording", "index"]], data.batches(64)
    rows = (labels.loc[next(batches)["sample_id"]] for _ in range(200))
    clips = [len(set(zip(each["recording"], each["index"] // 32, strict=True))) for each in rows]
    bench.target("fewest clips in a batch of 64", min(clips), least=56)


def from_a_bucket(bench: tools.Bench) -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from remote.conftest import KEY, SECRET, S3Server

    version, url = playmill.open_dataset(_made_store(bench, _HOURS_IN_A_BUCKET)).path, "s3://bucket/play"
    (folder := bench.fresh("seaweedfs")).mkdir()
    (server := S3Server(folder)).start()
    endpoint = f"http://127.0.0.1:{server._ports['s3.port']}"  # Not through the relay that tests can cut.
    try:
        os.environ.update(AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=SECRET, AWS_ENDPOINT_URL=endpoint)
        push(version, [], ObjectStore(url), SILENT)
        os.environ["PLAYMILL_CACHE"] = str(bench.fresh("cache"))
        share = _bytes_for_a_batch(url) / server.files().du("bucket/play")
        bench.target("bytes fetched for the first batch, %", 100 * share, most=5)
        for name, windows in {"sequences": screen.SEQUENCES, "frames": None}.items():
            bench.fresh("cache")
            local, remote = (
                bench.tell(
                    f"{name}, {where}", [screen.epoch_rate(playmill.open_dataset(place, windows=windows))], "samples/s"
                )
                for where, place in {"local": version, "from an empty cache": url}.items()
            )
            bench.target(f"{name}, bucket / local", remote / local, least=0.7)
    finally:
        server.stop()


def _bytes_for_a_batch(url: str) -> int:
    """Counts what the S3 server sends until the first batch is there, with all that was being read ahead by then."""
    from s3fs import S3FileSystem

    sizes, call = [], S3FileSystem._call_s3

    async def counting(files: S3FileSystem, method: str, *arguments: object, **options: object) -> dict:
        answer = await call(files, method, *arguments, **options)
        sizes.append(answer["ContentLength"] if method == "get_object" else 0)
        return answer

    with mock.patch.object(S3FileSystem, "_call_s3", counting):
        next(playmill.open_dataset(url, windows=screen.SEQUENCES).batches(screen.BATCH))
        return sum(sizes)


def _made_store(bench: tools.Bench, hours: int) -> Path:
    """Publishes a version of this many made-up recordings of an hour each, with the default splits."""
    if (store := Store(bench.folder / f"hours-{hours}")).latest():
        return store.root
    captures, video = workloads.screen(bench.folder / "screen"), {"size": screen.SIZE}
    settings = Settings(
        captures=captures, include="s1.*", store=store.root, storage="video", video=video, dtype="uint8"
    )
    shutil.rmtree(store.root, ignore_errors=True)
    made_up_sessions.make_up_hours(settings, hours)
    with store.writing(print):
        selected, workers = list(made_up_sessions.selected(store, hours)), LocalPool(threads := settings.worker_count)
        audited = audit(store, selected, AuditSettings.of(settings), workers, SILENT)
        merged = merge(store, selected, audited, MergeSettings.of(settings), Edits(), {}, threads)
        chosen = choose_recipe(merged.summary.sample_schema, RecipeSettings.of(settings))
        of_sessions = [each.session for each in selected]
        plan = Plan(store, merged, chosen, ShardSettings.of(settings), PublishSettings.of(settings), None, of_sessions)
        shards = make_shards(plan, workers, DeviceSettings.of(settings), SILENT)
        publish_version(plan, find_faults(merged, audited, Edits()), shards, {}, threads, SILENT)
    return store.root


if __name__ == "__main__":
    started = time.perf_counter()
    opened = playmill.open_dataset(sys.argv[1], windows=screen.SEQUENCES)
    opening_took = time.perf_counter() - started
    next(opened.batches(screen.BATCH))
    print(json.dumps({"open": opening_took, "batch": time.perf_counter() - started}))
