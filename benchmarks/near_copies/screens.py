"""Builds screen recordings, then adds altered copies of each, and counts the blocks whose rows keep their split."""

import contextlib
import json
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import ale_py
import av
import numpy as np
from ale_py import roms

import playmill
from benchmarks import doom_play
from benchmarks.near_copies.episodes import build
from playmill.model.names import SPLITS
from playmill.tables.columns import Array
from playmill.versions.manifest import read_manifest

FPS, SECONDS, BLOCK_SECONDS, SESSIONS = 60, 60, 12, 3
_KEYS, _RATE, _START = "wadsqe", 20, 1_800_000_000
_SETTINGS = {"storage": "video", "split": {"block_seconds": BLOCK_SECONDS, "dev": 0.33, "test": 0.33}}


class Film(NamedTuple):
    frames: list[Array]
    keys: Array
    """The number of the key that is held in each frame."""


def play(name: str, seed: int) -> Film:
    """Plays a scenario of Doom, or else an Atari game, from the same state whatever the seed."""
    rng, count = np.random.default_rng(seed), FPS * SECONDS
    keys = np.repeat(rng.integers(len(_KEYS), size=count), rng.integers(8, 40, count))[:count]
    return Film((_atari if name in roms.get_all_rom_ids() else _doom)(name, keys), keys)


def _atari(name: str, keys: Array) -> list[Array]:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    console, frames = ale_py.ALEInterface(), []
    console.setInt("random_seed", 0)
    console.setFloat("repeat_action_probability", 0)
    console.loadROM(str(roms.get_rom_path(name)))
    buttons = console.getMinimalActionSet()
    for key in keys:
        if console.game_over():
            console.reset_game()
        console.act(buttons[(key + 1) % len(buttons)])
        frames.append(console.getScreenRGB()[:208:2].copy())
    return frames


def _doom(name: str, keys: Array) -> list[Array]:
    moves, frames, tic = [*np.eye(5)[:4].tolist(), [0, 1, 0, 0, 2], [0, 0, 0, 0, -3]], [], 0
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):  # The game writes its settings there.
        game = doom_play.start(name, 0)
        for number, key in enumerate(keys):
            if tic <= number * doom_play.TICS_A_SECOND / FPS:
                game.make_action(moves[key])
                if game.is_episode_finished():
                    game.new_episode()
                picture, tic = game.get_state().screen_buffer.copy(), tic + 1
            frames.append(picture)
        game.close()
    return frames


def _save(folder: Path, name: str, film: Film, shown: Array, fps: int = FPS, crf: int = 20, size: float = 1) -> None:
    """Writes the frames with the numbers `shown` as a video, with their log and its clock."""
    (captures := folder / "captures").mkdir(parents=True, exist_ok=True)
    height, width, _ = film.frames[0].shape
    with av.open(captures / f"{name}.mp4", "w") as file:
        options = {"crf": str(crf), "preset": "veryfast", "g": str(2 * fps), "threads": "1"}
        stream, shrinker = (
            file.add_stream("libx264", fps, options, height=height, width=width),
            av.video.reformatter.VideoReformatter(),
        )
        for number in shown.tolist():
            frame = av.VideoFrame.from_ndarray(film.frames[number])
            file.mux(
                stream.encode(frame if size == 1 else shrinker.reformat(frame, int(width * size), int(height * size)))
            )
        file.mux(stream.encode())
    keys, events = film.keys[shown], []
    for at in np.flatnonzero(np.diff(keys, prepend=-1)).tolist():
        events += [(at, "key_release", keys[at - 1])] * bool(at) + [(at, "key_press", keys[at])]
    events.append((len(keys) + fps, "key_release", keys[-1]))
    lines = (json.dumps({"time": _START + at / fps, "type": kind, "key": _KEYS[key]}) for at, kind, key in events)
    (captures / f"{name}.jsonl").write_text("\n".join(lines) + "\n")
    with (folder / "edits.toml").open("a") as edits:
        edits.write(f'[[sync]]\nrecording = "{name}.jsonl"\nvideo_start = {_START}\n')


def trial(name: str, folder: Path) -> Counter[str]:
    """Returns counts as `episodes.trial` does, of blocks. A copy has joined if no row is in another split."""
    films, every, counts = [play(name, seed) for seed in range(SESSIONS)], np.arange(FPS * SECONDS), Counter[str]()
    for number, film in enumerate(films):
        _save(folder, f"{number}", film, every)
    version = build(folder, **_SETTINGS)
    before, blocks = _splits(version), SESSIONS * SECONDS // BLOCK_SECONDS
    counts["episodes"] = blocks
    counts["wrongly joined"] = len(
        {part for each in read_manifest(version).sources for pair in each.copies for part in pair}
    )
    ways = {
        "screen: shrunk and encoded again": (every, {"crf": 28, "size": 0.5}),
        "screen: trimmed, at 30 fps": (every[247::2], {"crf": 26, "fps": FPS // 2}),
        "screen: cut in the middle": (np.delete(every, slice(1000, 1901)), {"crf": 26}),
    }
    planted = {
        f"{number}-{nth}": (number, way) for number in range(SESSIONS) for nth, way in enumerate(ways) if nth != number
    }
    for stem, (number, way) in planted.items():
        _save(folder, stem, films[number], ways[way][0], **ways[way][1])
    after = _splits(build(folder, **_SETTINGS))
    for stem, (number, way) in planted.items():
        shown, own = ways[way][0], after[stem]
        moments = shown.take(np.arange(len(own)) * ways[way][1].get("fps", FPS) // _RATE, mode="clip")
        original = before[f"{number}"][moments * _RATE // FPS]
        # A row at the very edge of a block may fall on its other side, where the original has a gap.
        is_compared = (own >= 0) & (original >= 0)
        block = moments // (FPS * BLOCK_SECONDS)
        leaking = set(block[is_compared & (own != original)].tolist())
        counts[f"planted: {way}"] += len(set(block[is_compared].tolist()))
        counts[f"joined: {way}"] += len(set(block[is_compared].tolist()) - leaking)
    counts["rows that moved"] = sum(int((before[stem] != after[stem]).sum()) for stem in before)
    return counts


def _splits(version: Path) -> dict[str, Array]:
    """Returns the split of each row, or -1 if it is no sample, by the stem of its recording's name."""
    found: dict[str, Array] = {}
    for split, name in enumerate(SPLITS):
        for path, rows in playmill.open_dataset(version, name).labels.groupby("recording", observed=True)["index"]:
            found.setdefault(Path(str(path)).stem, np.full(SECONDS * _RATE, -1))[rows.to_numpy()] = split
    return found
