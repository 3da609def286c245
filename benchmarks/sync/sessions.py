"""Records play as H.264, and measures its motion as the reader does."""

import pickle
import zlib
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from benchmarks.sync.games import Game
from benchmarks.sync.hands import Hands, make_hands
from playmill.tables.columns import Array
from playmill.timed.motion import Meter
from playmill.timed.sync import RATE, Motion

SECONDS = 66
_MOST_DELAY = 0.05
"""The picture is held back by up to this long, beyond the time that the game itself takes to answer."""


class Measured(Motion):
    """Motion that was measured before, so that a trial can cut and retime it without decoding anything."""

    def __init__(self, times: Array, rows: Array) -> None:
        self._given, self.rows = times, rows

    @property
    def times(self) -> Array:
        return self._given

    def features(self, start: int, stop: int) -> Array:
        return self.rows[start:stop].astype(np.float32)


class Session(NamedTuple):
    game: Game
    video: Path
    hands: Hands
    motion: Measured


def record(game: Game, seed: int, cache: Path, *, scripted: bool = False) -> Session:
    stem = cache / f"{game}-{seed}{'-scripted' * scripted}"
    video, log = Path(f"{stem}.mp4"), Path(f"{stem}.pickle")
    if not log.exists():
        rng = np.random.default_rng([seed, zlib.crc32(str(game).encode())])
        hands = make_hands(game.device, SECONDS, rng, scripted=scripted)
        _encode(game, hands, video, rng)
        log.write_bytes(pickle.dumps(hands))
    return Session(game, video, pickle.loads(log.read_bytes()), measure(video))


def _encode(game: Game, hands: Hands, video: Path, rng: np.random.Generator) -> None:
    fps, delay = int(rng.choice([30, 30, 60])), rng.uniform(0, _MOST_DELAY)
    with av.open(video, "w") as file:
        stream = file.add_stream("libx264", rate=fps, options={"crf": "23", "preset": "veryfast", "threads": "1"})
        number, shown = 0, None
        for time, picture in game.engine(game.name, hands, rng):
            if shown is None:
                stream.height, stream.width, shown = *picture.shape[:2], picture
            while number / fps < time + delay:
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(shown))
                frame.pts, number = number, number + 1
                file.mux(stream.encode(frame))
            shown = picture
        file.mux(stream.encode())


def measure(video: Path, taken: float = 60, written: float = 60) -> Measured:
    """Returns the motion of a video whose frames were `taken` at one rate, and `written` as having another."""
    if not (file := Path(f"{video}.{taken}-{written}.npz")).exists():
        motion, meter = Motion(), Meter()
        with av.open(video) as opened:
            fps = float(opened.streams.video[0].average_rate)
            numbers = np.floor(np.arange(SECONDS * RATE * taken / written) * written / RATE + 1e-6)
            sources = np.floor(numbers / taken * fps + 1e-6).astype(int)
            times = dict(zip(sources.tolist(), sources / fps if taken == written else numbers / written, strict=True))
            for number, frame in enumerate(opened.decode(video=0)):
                if number in times:
                    meter.add(frame.to_ndarray(format="rgb24"), times[number])
        motion.extend(*meter.take())
        np.savez(file, times=motion.times, rows=motion.features(0, len(motion.times)).astype(np.float16))
    with np.load(file) as saved:
        return Measured(saved["times"], saved["rows"])
