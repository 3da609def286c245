"""The same job in WebDataset, Hugging Face `datasets` and LitData, with the best glue that a user could write.

peers.py write PEER CAPTURES OUT, or peers.py read PEER WORKERS OUT, which prints samples a second.
This runs in the peers' environment, and unpickles without restriction.
"""

import io
import os
import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "LITDATA_DISABLE_VERSION_CHECK": "1"}
cv2.setNumThreads(1)

CORES = len(os.sched_getaffinity(0))
SHARD_BYTES = 256_000_000
BATCH = 32
KEYS = ["0000", "1000", "0100", "0010", "0001", "1010", "1001", "0110", "0101"]
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
TABLES = ((np.arange(256) / 255 - MEAN[:, None]) / STD[:, None]).astype(np.float16).view(np.uint16)


def samples(path: str) -> Iterator[dict[str, Any]]:
    rows = np.load(path, allow_pickle=True)["arr_0"]
    for row in np.random.default_rng(0).permutation(rows):
        frames = np.empty((5, 3, *row[0].shape[:2]), np.uint16)
        for step in range(5):
            for channel, plane in enumerate(reversed(cv2.split(row[step]))):
                cv2.LUT(plane, TABLES[channel], frames[step, channel])
        yield {"frames": frames.view(np.float16), "label": KEYS.index("".join(map(str, row[5])))}


def _tar_one(out: Path, numbered: tuple[int, str]) -> None:
    import webdataset

    number, path = numbered
    with webdataset.ShardWriter(f"{out}/{number}-%04d.tar", maxsize=SHARD_BYTES, verbose=0) as writer:
        for row, sample in enumerate(samples(path)):
            writer.write({"__key__": f"{number}-{row}", "npy": sample["frames"], "cls": sample["label"]})


def write_webdataset(paths: list[str], out: Path) -> None:
    with ProcessPoolExecutor(CORES) as pool:
        list(pool.map(partial(_tar_one, out), enumerate(paths)))


def _as_bytes(paths: list[str]) -> Iterator[dict[str, Any]]:
    """Arrow takes bytes far faster than nested arrays."""
    return (sample | {"frames": sample["frames"].tobytes()} for path in paths for sample in samples(path))


def write_datasets(paths: list[str], out: Path) -> None:
    import datasets

    features = datasets.Features({"frames": datasets.Value("binary"), "label": datasets.Value("int64")})
    datasets.Dataset.from_generator(
        _as_bytes, features, str(out), gen_kwargs={"paths": paths}, num_proc=CORES, writer_batch_size=16
    )


def write_litdata(paths: list[str], out: Path) -> None:
    os.environ["DATA_OPTIMIZER_CACHE_FOLDER"] = str(out / "cache")
    import litdata

    litdata.optimize(samples, paths, output_dir=str(out / "chunks"), chunk_bytes=SHARD_BYTES, num_workers=CORES)


def _decoded(sample: dict[str, bytes]) -> tuple[Any, int]:
    return np.load(io.BytesIO(sample["npy"])), int(sample["cls"])


def read_webdataset(out: Path, workers: int) -> Iterable[int]:
    import webdataset

    shards = webdataset.WebDataset([str(path) for path in out.glob("*.tar")], shardshuffle=100)
    batches = shards.shuffle(100).map(_decoded).batched(BATCH)
    yield from (len(labels) for _, labels in webdataset.WebLoader(batches, batch_size=None, num_workers=workers))


def read_litdata(out: Path, workers: int) -> Iterable[int]:
    import litdata

    data = litdata.StreamingDataset(str(out / "chunks"), shuffle=True)
    loader = litdata.StreamingDataLoader(data, batch_size=BATCH, num_workers=workers)
    yield from (len(batch["label"]) for batch in loader)


def samples_a_second(sizes: Iterable[int]) -> float:
    """From the first batch on, so that imports and the start of workers are not counted."""
    batches = iter(sizes)
    next(batches)
    started = time.perf_counter()
    return sum(batches) / (time.perf_counter() - started)


def main(job: str, peer: str, given: str, folder: str) -> None:
    out = Path(folder)
    if job == "read":
        print(samples_a_second({"webdataset": read_webdataset, "litdata": read_litdata}[peer](out, int(given))))
        return
    out.mkdir(parents=True)
    write = {"webdataset": write_webdataset, "datasets": write_datasets, "litdata": write_litdata}[peer]
    write(sorted(map(str, Path(given).rglob("*.npz"))), out)
    os.sync()


if __name__ == "__main__":
    main(*sys.argv[1:])
