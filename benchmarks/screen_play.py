"""Records ViZDoom as people record PC games: a 720p60 video, and a log of key and mouse events on another clock."""

import json
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import vizdoom

SECONDS, FPS, TICS = 120, 60, 35
_BUTTONS = {"w": "MOVE_FORWARD", "a": "MOVE_LEFT", "s": "MOVE_BACKWARD", "d": "MOVE_RIGHT", "fire": "ATTACK"}
_WHIMS = ["", "", "", "a", "d", "s", "fire", "look left", "look right", "rest"]
_LOG_STARTS_EARLIER = 1.73


def record(stem: Path, seed: int) -> None:
    """Writes `stem` with the suffixes .mp4 and .jsonl."""
    events: list[tuple[float, dict[str, object]]] = [(-_LOG_STARTS_EARLIER, {"type": "mouse_move", "x": 0, "y": 360})]
    with av.open(stem.with_suffix(".mp4"), "w") as file:
        options = {"crf": "23", "preset": "veryfast", "g": str(2 * FPS), "colorspace": "bt709"}
        stream, number = file.add_stream("libx264", FPS, options, width=1280, height=720), 0
        for tic, picture in enumerate(_play(seed, events), 1):
            frame = av.VideoFrame.from_ndarray(picture).reformat(format="yuv420p", dst_colorspace="ITU709")
            while number * TICS < tic * FPS:
                frame.pts, frame.time_base, number = number, Fraction(1, FPS), number + 1
                file.mux(stream.encode(frame))
        file.mux(stream.encode())
    lines = (json.dumps({"time": round(1_798_000_000 + 3600 * seed + time, 3)} | event) for time, event in events)
    stem.with_suffix(".jsonl").write_text("\n".join(lines) + "\n", encoding="utf-8")


def _play(seed: int, events: list[tuple[float, dict[str, object]]]) -> Iterator[np.ndarray]:
    """Yields each tic's picture, and adds to `events`. The player walks toward open space, and acts on whims."""
    game, random = _start(seed), np.random.default_rng(seed)
    held, whim, tics_left, turn, x = set(), "", 0, 0.0, 0
    for tic in range(SECONDS * TICS):
        if game.is_episode_finished():
            game.new_episode()
        yield (state := game.get_state()).screen_buffer
        whim, tics_left = (whim, tics_left - 1) if tics_left else (str(random.choice(_WHIMS)), random.integers(2, 29))
        left, ahead, right = (part.mean() for part in np.array_split(state.depth_buffer[288], 3))
        free = 45 if ahead < 10 else 0.6 * np.clip(right - left, -20, 20)
        turn += 0.35 * ({"look left": -35, "look right": 35, "rest": 0}.get(whim, free) - turn)
        keys = {whim} & _BUTTONS.keys() | ({"w"} if ahead >= 10 and whim not in ("s", "rest") else set())
        own = [_change(key, x, is_down=key in keys) for key in sorted(keys ^ held)]
        own += [{"type": "mouse_move", "x": x + round(round(turn) * part / 3), "y": 360} for part in (1, 2, 3)]
        events += zip(((tic + np.sort(random.uniform(0.05, 0.95, len(own)))) / TICS).tolist(), own, strict=True)
        held, x = keys, x + round(turn)
        game.make_action([*(key in keys for key in _BUTTONS), round(turn) / 10])
    game.close()


def _change(key: str, x: int, *, is_down: bool) -> dict[str, object]:
    if key == "fire":
        return {"type": "mouse_click", "x": x, "y": 360, "button": "Button.left", "pressed": is_down}
    return {"type": "key_press" if is_down else "key_release", "key": f"'{key}'"}


def _start(seed: int) -> vizdoom.DoomGame:
    game = vizdoom.DoomGame()
    game.load_config(str(Path(vizdoom.scenarios_path, "deathmatch.cfg")))
    game.set_window_visible(False)
    game.set_render_hud(True)
    game.set_screen_resolution(vizdoom.ScreenResolution.RES_1280X720)
    game.set_screen_format(vizdoom.ScreenFormat.RGB24)
    game.set_depth_buffer_enabled(True)
    game.set_available_buttons(
        [getattr(vizdoom.Button, name) for name in (*_BUTTONS.values(), "TURN_LEFT_RIGHT_DELTA")]
    )
    game.set_episode_timeout(0)
    game.set_seed(seed)
    game.init()
    return game
