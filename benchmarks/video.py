"""Reading video beside bare PyAV, and the memory that a longer video or HDF5 file takes."""

import os
import shutil
import sys
import time
from pathlib import Path

import av
import h5py
import numpy as np

from benchmarks.bench import ROUNDS, Bench, module, playmill
from benchmarks.measure import measure
from playmill.config.settings import Settings
from playmill.sessions.session import Session
from playmill.sessions.survey import look_at, recordings_at

SIZES = {"made 480×640": (480, 640, 600), "made 120×160": (120, 160, 6000)}
PUBLIC_DATA = Path(os.environ.get("PLAYMILL_TEST_DATA", "../shared/data"))
PUBLIC = {"dashcam": "wild/dashcam/*.mp4", "robot": "wild/lerobot-v2/videos/*/*/*.mp4"}
PUBLIC_FRAMES = 221


def run(bench: Bench) -> None:
    videos = {name: _video(bench.folder / f"video-{size[0]}", *size) for name, size in SIZES.items()}
    for name, pattern in PUBLIC.items():
        for file in PUBLIC_DATA.glob(pattern):
            (folder := bench.fresh(f"video-{file.stem}")).mkdir()
            shutil.copyfile(file, folder / "play.mp4")
            videos[name] = _with_log(folder, PUBLIC_FRAMES)
    for name, folder in videos.items():
        count = (folder / "play.csv").read_text().count("\n") - 1
        rounds = [[count / _seconds(bench, how, folder) for how in CONTENDERS] for _ in range(ROUNDS + 2)]
        bare, _, _, ours = (
            bench.tell(f"{name}, {how}", speeds, "frames/s")
            for how, speeds in zip(CONTENDERS, zip(*rounds, strict=True), strict=True)
        )
        bench.target(f"{name}: playmill / PyAV", ours / bare, least=0.7)
    for kind, make in {"video": _video, "HDF5": _hdf5}.items():
        peaks = []
        for count in (2000, 20_000):
            folder = make(bench.folder / f"{kind}-long-{count}", 120, 160, count)
            runs = [measure(playmill("run", folder, bench.fresh("out"), storage="raw")) for _ in range(ROUNDS)]
            bench.tell_runs(f"{kind} of {count:,} frames", runs)
            peaks.append(max(each.peak_bytes for each in runs))
        bench.target(f"{kind}: memory at ten times the length", peaks[1] / peaks[0], most=1.15)
    bench.fresh("out")


def _seconds(bench: Bench, how: str, folder: Path) -> float:
    """In a process of its own, which times its second reading."""
    (out := bench.fresh("out")).mkdir()
    measure(module("video", how, folder, out))
    return float((out / "seconds").read_text())


def _scenes(height: int, width: int, count: int):
    """A textured landscape that pans, so that the codec has motion and detail to deal with."""
    random = np.random.default_rng(0)
    world = sum(
        random.integers(0, 64, (height * 2 // size + 1, width * 4 // size + 1, 3))
        .repeat(size, 0)
        .repeat(size, 1)[: height * 2, : width * 4]
        for size in (4, 8, 20, 40)
    ).astype(np.uint8)
    for step in range(count):
        top, left = int(height * (1 + np.sin(step / 97)) / 2), step * 3 % (width * 3)
        yield np.ascontiguousarray(world[top : top + height, left : left + width])


def _video(folder: Path, height: int, width: int, count: int) -> Path:
    if not (folder / "play.csv").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with av.open(str(folder / "play.mp4"), "w") as container:
            stream = container.add_stream("libx264", rate=30, width=width, height=height, pix_fmt="yuv420p")
            for scene in _scenes(height, width, count):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(scene, format="rgb24")))
            container.mux(stream.encode())
    return _with_log(folder, count)


def _with_log(folder: Path, count: int) -> Path:
    (folder / "play.csv").write_text("action\n" + "".join(f"{step // 9 % 4}\n" for step in range(count)))
    return folder


def _hdf5(folder: Path, height: int, width: int, count: int) -> Path:
    if not folder.exists():
        folder.mkdir(parents=True)
        with h5py.File(folder / "play.h5", "w") as file:
            frames = file.create_dataset(
                "obs", (count, height, width, 3), "u1", chunks=(1, height, width, 3), compression="lzf"
            )
            for step, scene in enumerate(_scenes(height, width, count)):
                frames[step] = scene
            file["actions"] = np.arange(count) // 9 % 4
    return folder


def _bare(folder: Path, _: Path) -> None:
    with av.open(str(folder / "play.mp4")) as container:
        container.streams.video[0].thread_type = "AUTO"
        for frame in container.decode(video=0):
            frame.to_ndarray(format="rgb24")


def _tuned(folder: Path, _: Path) -> None:
    """With the converter set up as playmill has it."""
    converter = av.video.reformatter.VideoReformatter()
    with av.open(str(folder / "play.mp4")) as container:
        container.streams.video[0].thread_type = "AUTO"
        for frame in container.decode(video=0):
            converter.reformat(frame, format="rgb24", threads=1).to_ndarray()


def _into_a_file(folder: Path, out: Path) -> None:
    with av.open(str(folder / "play.mp4")) as container, (out / "frames").open("wb") as file:
        container.streams.video[0].thread_type = "AUTO"
        for frame in container.decode(video=0):
            file.write(np.ascontiguousarray(frame.to_ndarray(format="rgb24")))


def _session(folder: Path, out: Path) -> None:
    """All that a run does with a new recording: hashing, decoding, finding repeats, thumbnails and writing."""
    settings = Settings(captures=folder)
    (capture,) = recordings_at(folder, settings)
    assert isinstance(look_at(capture, settings, lambda _: None, out, keeps_images=True), Session)


CONTENDERS = {"PyAV": _bare, "tuned PyAV": _tuned, "PyAV into a file": _into_a_file, "playmill": _session}

if __name__ == "__main__":
    how, folder, out = sys.argv[1], *map(Path, sys.argv[2:])
    (first := out / "first").mkdir()
    CONTENDERS[how](folder, first)  # For imports and other costs that a process pays once.
    shutil.rmtree(first)
    started = time.perf_counter()
    CONTENDERS[how](folder, out)
    (out / "seconds").write_text(str(time.perf_counter() - started))
