"""The screen work in video storage: building beside FFmpeg, and the disk and reading beside LeRobot and its kin."""

import json
import shutil
import subprocess
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import av
import numpy as np

import playmill
from benchmarks import bench as tools
from benchmarks import workloads
from benchmarks.measure import measure
from benchmarks.video import PUBLIC_DATA
from playmill.config.settings import usable_cores
from playmill.formats.containers.video_pictures import Pictures

SIZE, RATE, BATCH = (128, 224), 20, 32
SETTINGS = {"storage": "video", "video.size": json.dumps(SIZE), "dtype": "uint8"}
SEQUENCES = dict.fromkeys(["frames", "action"], range(-15, 1))
_ALL_IN_TRAIN = {"split.dev": 0, "split.test": 0}
_BUFFER_MB = 50  # The work's frames take 516 MB once decoded.
_STEPS_IN_100_HOURS = 100 * 3600 * RATE
_MINECRAFT = "timed/minecraft-video/combat_spider_7.mp4"


def building(bench: tools.Bench) -> None:
    captures = workloads.screen(bench.folder / "screen")
    videos, theirs, ours = sorted(captures.glob("*.mp4")), defaultdict(list), []
    measure(tools.playmill("run", captures, bench.fresh("out"), include="s1.*", **SETTINGS))  # It compiles the kernels.
    for _ in range(tools.ROUNDS):
        ours.append(measure(tools.playmill("run", captures, bench.fresh("out"), **SETTINGS)))
        theirs["one file at a time"].append(_ffmpeg(videos, at_once=1))
        theirs["a file on each core"].append(_ffmpeg(videos, at_once=usable_cores()))
    best = min(bench.tell(f"FFmpeg, {way}", seconds, "s") for way, seconds in theirs.items())
    bench.target("building / FFmpeg's best", bench.tell_runs("playmill run", ours) / best, most=1)


def one_long_video(bench: tools.Bench) -> None:
    captures, runs = workloads.screen(bench.folder / "screen"), {}
    for minutes in (10, 100):
        folder = _joined(captures, bench.folder / f"screen-{minutes}", minutes)
        runs[minutes] = measure(tools.playmill("run", folder, bench.fresh("out"), **SETTINGS))
        bench.tell_runs(f"one video of {minutes} minutes", [runs[minutes]])
    theirs = bench.tell("FFmpeg, 10 minutes", [_ffmpeg([bench.folder / "screen-10/play.mkv"], at_once=1)], "s")
    bench.target("building / FFmpeg", runs[10].seconds / theirs, most=1)
    bench.target("memory at ten times the length", runs[100].peak_bytes / runs[10].peak_bytes, most=1.1)


def reading(bench: tools.Bench) -> None:
    captures, store = workloads.screen(bench.folder / "screen"), bench.fresh("screen-store")
    measure(tools.playmill("run", captures, store, **SETTINGS))
    _foretell_100_hours(bench, store)
    measure(tools.playmill("run", captures, store := bench.fresh(store.name), **SETTINGS, **_ALL_IN_TRAIN))
    episodes, peers = _exact_episodes(captures, store, bench.fresh("screen-exact")), bench.fresh("screen-peers")
    built = _peers(bench, "build", episodes, peers)
    their_bytes = bench.tell("LeRobot, bytes a step", [built["lerobot_bytes"] / built["frames"]], "")
    their_psnr = bench.tell("LeRobot, PSNR", [built["psnr"]], "dB")
    bench.tell("default quality, PSNR", [_psnr(store, episodes)], "dB")
    bench.tell("default quality, whole store, bytes a step", [tools.megabytes(store) * 1e6 / built["frames"]], "")
    for quality in range(60, 101, 2):  # The first of these that is as good as LeRobot's.
        settings = SETTINGS | _ALL_IN_TRAIN | {"video.quality": quality}
        measure(tools.playmill("run", episodes, trial := bench.fresh("out"), **settings))
        if _psnr(trial, episodes) >= their_psnr:
            break
    measure(tools.playmill("run", captures, store := bench.fresh(store.name), **settings))
    bench.target(f"PSNR at quality {quality}", _psnr(store, episodes), least=their_psnr)
    our_bytes = bench.tell("whole store, bytes a step", [tools.megabytes(store) * 1e6 / built["frames"]], "")
    bench.target("whole store / LeRobot's", our_bytes / their_bytes, most=1)

    rates = defaultdict(list)
    for epoch in range(tools.ROUNDS):
        for work, by_peer in _peers(bench, "read", peers).items():
            for peer, best in by_peer.items():
                rates[f"{work}, {peer}"].append(best["samples_per_second"])
            data = playmill.open_dataset(store, windows=SEQUENCES if work == "sequences" else None)
            rates[f"{work}, batches"].append(epoch_rate(data, epoch=epoch, buffer_mb=_BUFFER_MB))
            rates[f"{work}, data[i]"].append(_indexing_rate(data, epoch))
    rate = {name: bench.tell(name, values, "samples/s") for name, values in rates.items()}
    bench.target("sequences / lerobot-lancedb", rate["sequences, batches"] / rate["sequences, lancedb"], least=10)


def epoch_rate(data: playmill.Dataset, most_batches: int | None = None, **options: object) -> float:
    """Returns samples a second from the second batch on, as the peers are timed."""
    next(batches := data.batches(BATCH, **options))
    started = time.perf_counter()
    return sum(len(batch["frames"]) for batch in islice(batches, most_batches)) / (time.perf_counter() - started)


def _indexing_rate(data: playmill.Dataset, seed: int) -> float:
    """Returns samples a second of `data[rows]` in a full shuffle, with a thread for each core."""
    next(data.batches(1, buffer_mb=_BUFFER_MB, start=len(data) - 1))
    batches = np.random.default_rng(seed).permutation(len(data))[: 60 * BATCH].reshape(-1, BATCH)
    started = time.perf_counter()
    with ThreadPoolExecutor(usable_cores()) as pool:
        return sum(pool.map(lambda rows: len(data[rows]["frames"]), batches)) / (time.perf_counter() - started)


def _foretell_100_hours(bench: tools.Bench, store: Path) -> None:
    """Scales up all of a store but Dagster's history, which does not grow with the play."""
    frames = tools.megabytes(playmill.open_dataset(store).path / "frames") * 1e6
    rest = (tools.megabytes(store) - tools.megabytes(store / "dagster")) * 1e6 - frames
    steps = sum(len(playmill.open_dataset(store, split)) for split in ("train", "dev", "test"))
    a_step = {"the screen work": frames / steps}
    if (PUBLIC_DATA / _MINECRAFT).exists():
        (folder := bench.fresh("minecraft")).mkdir()
        shutil.copyfile(PUBLIC_DATA / _MINECRAFT, folder / "play.mp4")
        (folder / "play.csv").write_text("time,action\n" + "".join(f"{n / 30},{n // 9 % 4}\n" for n in range(600)))
        measure(tools.playmill("run", folder, out := bench.fresh("out"), rate=RATE, **SETTINGS, **_ALL_IN_TRAIN))
        data = playmill.open_dataset(out)
        a_step["Minecraft"] = tools.megabytes(data.path / "frames") * 1e6 / len(data)
    bench.tell("beside a frame, bytes a step", [rest / steps], "")
    for name, size in a_step.items():
        bench.tell(f"a frame of {name}, bytes", [size], "")
        bench.target(f"100 hours of {name}, GB", (size + rest / steps) * _STEPS_IN_100_HOURS / 1e9, most=12)


def _ffmpeg(videos: list[Path], at_once: int) -> float:
    """Returns the seconds that FFmpeg takes to resample, shrink and encode, with the x264 preset that playmill has."""
    threads = ["-threads", "1"] if at_once > 1 else []
    work = ["-vf", f"fps={RATE},scale={SIZE[1]}:{SIZE[0]}", "-c:v", "libx264", "-preset", "veryfast", *threads]
    commands = [
        ["ffmpeg", "-v", "error", "-nostdin", *threads, "-i", each, *work, "-f", "null", "-"] for each in videos
    ]
    started = time.perf_counter()
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(subprocess.check_call, commands))
    return time.perf_counter() - started


def _joined(captures: Path, folder: Path, minutes: int) -> Path:
    """Puts the work's recordings end to end, in a seeded order, as one video with one log."""
    if (folder / "play.jsonl").exists():
        return folder
    folder.mkdir(exist_ok=True)
    random, lines = np.random.default_rng(0), []
    seeds = np.concatenate([random.permutation(5) + 1 for _ in range(minutes // 10)]).tolist()
    (folder / "list.ffconcat").write_text("".join(f"file '{captures}/s{seed}.mp4'\n" for seed in seeds))
    joining = ["-f", "concat", "-safe", "0", "-i", "list.ffconcat", "-c", "copy", "-y", "play.mkv"]
    subprocess.check_call(["ffmpeg", "-v", "error", "-nostdin", *joining], cwd=folder)
    for place, seed in enumerate(seeds):
        for event in map(json.loads, (captures / f"s{seed}.jsonl").read_text().splitlines()):
            if (time_in_video := event["time"] - 1_798_000_000 - 3600 * seed) >= 0 or not place:
                lines.append(json.dumps(event | {"time": round(1_798_000_000 + 120 * place + time_in_video, 3)}))
    (folder / "play.jsonl").write_text("\n".join(lines) + "\n")
    return folder


def _exact_episodes(captures: Path, store: Path, folder: Path) -> Path:
    """Saves each recording's steps as an NPZ file, with the shrunk frames before any codec. The peers get these."""
    folder.mkdir()
    for recording, rows in playmill.open_dataset(store).labels.sort_values("index").groupby("recording"):
        with av.open(captures / Path(recording).with_suffix(".mp4")) as video:
            frames = islice(video.decode(video=0), None, None, 3)
            pictures = Pictures(first := next(frames), SIZE)
            screen = np.stack([pictures.of(first), *map(pictures.of, frames)])
        np.savez(folder / Path(recording).stem, screen=screen[rows["index"]], action=np.stack(rows["action"]))
    return folder


def _psnr(store: Path, episodes: Path) -> float:
    data, errors = playmill.open_dataset(store), []
    for recording, rows in data.labels.sort_values("index").groupby("recording"):
        exact = np.load(episodes / Path(recording).with_suffix(".npz"))["screen"].transpose(0, 3, 1, 2)
        for part in np.array_split(np.arange(len(rows)), 20):
            errors += list(np.mean((data[rows.index[part]]["frames"][:, 0] - np.float32(exact[part])) ** 2, (1, 2, 3)))
    return float(10 * np.log10(255**2 / np.mean(errors)))


def _peers(bench: tools.Bench, *arguments: object) -> dict:
    command = [bench.lerobot_python, Path(__file__).with_name("peer_screen.py"), *arguments]
    return json.loads(subprocess.check_output(list(map(str, command)), stderr=subprocess.DEVNULL).splitlines()[-1])
