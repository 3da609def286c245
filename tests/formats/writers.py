"""Videos, LeRobot datasets and driving logs, written with PyAV, pyarrow and Pillow in their recorders' layouts."""

import io
import json
from fractions import Fraction

import av
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

BITS, BAR, FPS = 10, 8, 20
CAMERA = "observation.images.front"
B_FRAMES = {"bf": "3", "g": "12", "x264-params": "b-adapt=0:open-gop=1:scenecut=0"}


def numbered(numbers):
    """Frames that show their number in black and white bars, which survive any codec."""
    bits = (np.asarray(numbers)[:, None] >> np.arange(BITS) & 1).astype(np.uint8) * 255
    return np.ascontiguousarray(np.broadcast_to(bits.repeat(BAR, 1)[:, None, :, None], (len(bits), 32, BITS * BAR, 3)))


def numbers_in(frames):
    """Of a dataset's (n, 1, 3, H, W) frames."""
    return ((frames[:, 0, 1, 16, BAR // 2 :: BAR] > 0.5) << np.arange(BITS)).sum(axis=1).tolist()


def write_video(path, frames, codec="libx264", options=B_FRAMES, milliseconds=None, container_options=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=container_options or {}) as container:
        stream = container.add_stream(codec, rate=FPS, options=options)
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = "bgr0" if codec == "ffv1" else "yuv420p"
        if milliseconds is not None:
            stream.codec_context.time_base = stream.time_base = Fraction(1, 1000)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = number if milliseconds is None else int(milliseconds[number])
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def concatenate(videos, path):
    """Copies the packets, as LeRobot does when it appends an episode."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as target:
        stream, offset = None, 0
        for video in videos:
            with av.open(str(video)) as source:
                stream = stream or target.add_stream_from_template(source.streams.video[0], opaque=True)
                packets = [packet for packet in source.demux(video=0) if packet.size]
                length = int(len(packets) / FPS / source.streams.video[0].time_base)
                for packet in packets:
                    packet.pts, packet.dts, packet.stream = packet.pts + offset, packet.dts + offset, stream
                    target.mux(packet)
                offset += length


def picture(pixels, kind="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def _table(path, table, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **options)


def write_lerobot(root, lengths, version="v3.0", storage="one encoding", kept=0, **encoding):
    """Step n of the whole dataset shows n, and has the state [n, 0] and the action [n, −n].

    The first `kept` episodes keep the videos that they have, since x264 may not give the same bytes twice.
    """
    is_third, starts = version == "v3.0", np.cumsum([0, *lengths]).tolist()
    steps = [np.arange(start, start + length) for start, length in zip(starts, lengths, strict=False)]
    features = {
        CAMERA: {"dtype": "image" if storage == "pictures" else "video", "shape": [3, 32, BITS * BAR]},
        "observation.state": {"dtype": "float32", "shape": [2]},
        "action": {"dtype": "float32", "shape": [2], "names": {"motors": ["push", "pull"]}},
    }
    chunk = "chunk-{chunk_index:03d}/file-{file_index:03d}" if is_third else "episode_{episode_index:06d}"
    prefix = "" if is_third else "chunk-{episode_chunk:03d}/"
    info = {"codebase_version": version, "fps": FPS, "chunks_size": 1000, "total_episodes": len(lengths)}
    info |= {"data_path": f"data/{prefix}{chunk}.parquet", "video_path": f"videos/{prefix}{{video_key}}/{chunk}.mp4"}
    write(root / "meta/info.json", json.dumps(info | {"features": features}, indent=4))
    tables = []
    for number, own in enumerate(steps):
        columns = {
            "observation.state": np.float32([own, 0 * own]).T.tolist(),
            "action": np.float32([own, -own]).T.tolist(),
            "next.reward": np.float32(own / 2),
            "next.done": own >= own[-2] if number % 2 else own < 0,
            "timestamp": np.float32((own - own[0]) / FPS),
            "episode_index": 0 * own + number,
            "index": own,
            "task_index": 0 * own + number % 2,
        }
        pictures = [{"bytes": picture(frame), "path": None} for frame in numbered(own)]
        tables.append(pa.table(columns | ({CAMERA: pictures} if storage == "pictures" else {})))
    tasks, entries = ["stack", "sort"], [{"episode_index": n, "length": length} for n, length in enumerate(lengths)]
    if not is_third:
        write(root / "meta/tasks.jsonl", json_lines({"task_index": n, "task": task} for n, task in enumerate(tasks)))
        write(root / "meta/episodes.jsonl", json_lines(entries))
        for number, own in enumerate(steps):
            _table(root / f"data/chunk-000/episode_{number:06d}.parquet", tables[number])
            if storage != "pictures" and number >= kept:
                write_video(root / f"videos/chunk-000/{CAMERA}/episode_{number:06d}.mp4", numbered(own), **encoding)
        return
    pd.DataFrame({"task_index": [0, 1]}, index=tasks).to_parquet(root / "meta/tasks.parquet")
    _table(root / "data/chunk-000/file-000.parquet", pa.concat_tables(tables), row_group_size=16)
    for entry, start in zip(entries, starts, strict=False):
        entry |= {f"{kind}/{name}_index": 0 for kind in ("data", f"videos/{CAMERA}") for name in ("chunk", "file")}
        entry[f"videos/{CAMERA}/from_timestamp"] = start / FPS
        entry[f"videos/{CAMERA}/to_timestamp"] = (start + entry["length"]) / FPS
    _table(root / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(entries))
    video = root / f"videos/{CAMERA}/chunk-000/file-000.mp4"
    if storage == "one encoding":  # So the cuts fall between key frames.
        write_video(video, numbered(range(starts[-1])), **encoding)
    if storage == "appended":
        parts = [root.parent / f".{number}.mp4" for number in range(len(steps))]
        for part, own in zip(parts[kept:], steps[kept:], strict=True):
            write_video(part, numbered(own), **encoding)
        concatenate(parts, video)


def udacity_rows(root, drives, folder="C:\\Users\\José\\sim\\IMG\\"):
    """Saves the pictures, and returns each row's fields. Row n shows n, and steers n / 64."""
    rows = []
    for minute, length in enumerate(drives):
        for step in range(length):
            names = [
                f"{side}_2020_06_08_04_{minute:02d}_{step // 10:02d}_{step % 10}00.jpg"
                for side in ("center", "left", "right")
            ]
            for name, frame in zip(names, numbered([len(rows), len(rows) + 100, len(rows) + 200]), strict=True):
                if not (root / "IMG" / name).exists():
                    write(root / "IMG" / name, picture(frame, "JPEG"))
            rows.append([*(folder + name for name in names), f"{len(rows) / 64:g}", "1", "0", "7.5E-06"])
    return rows


def write_udacity(root, drives):
    write(root / "driving_log.csv", "".join(",".join(row) + "\n" for row in udacity_rows(root, drives)))


def write_tub(root, drives, deleted=(), version=2):
    """Record n shows n, and has the angle n / 64."""
    times = [60_000 * minute + 50 * step for minute, length in enumerate(drives) for step in range(length)]
    inputs, records = ["cam/image_array", "user/angle", "user/throttle", "user/mode"], []
    for number, frame in enumerate(numbered(range(len(times)))):
        name = f"{number}_cam_image_array_.jpg"
        if not (file := root / ("images" if version == 2 else "") / name).exists():
            write(file, picture(frame, "JPEG"))
        records.append(dict(zip(inputs, [name, number / 64, 1, "user"], strict=True)))
    if version == 1:
        write(root / "meta.json", json.dumps({"inputs": inputs, "types": ["image_array", "float", "float", "str"]}))
        for number in set(range(len(times))) - set(deleted):
            moment = str(pd.Timestamp("2019-03-01") + pd.Timedelta(milliseconds=times[number]))
            write(root / f"record_{number}.json", json.dumps(records[number] | {"timestamp": moment}))
        return
    rows = [row | {"_index": n, "_timestamp_ms": 1_600_000_000_000 + times[n]} for n, row in enumerate(records)]
    paths = [f"catalog_{number}.catalog" for number in range(-(-len(rows) // 8))]
    for number, path in enumerate(paths):
        write(root / path, json_lines(rows[number * 8 : number * 8 + 8]))
        write(root / f"{path}_manifest", json.dumps({"start_index": 0}))
    write(root / "manifest.json", json_lines([inputs, [], {}, {}, {"paths": paths, "deleted_indexes": list(deleted)}]))
