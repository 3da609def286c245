"""Recognises the HDF5 files of Pearce and Zhu's Counter-Strike data, which have members for each frame."""

from playmill.config.settings import ArraySettings
from playmill.formats.containers.member import Members, of_texts
from playmill.formats.layout.reading import FormatHints

_KEYS = ("w", "a", "s", "d", "space", "ctrl", "shift", "1", "2", "3", "r", "mouse_left", "mouse_right")
_MOVES = {"mouse_dx": (2, 4, 10, 20, 30, 60, 100, 200, 300, 500, 1000), "mouse_dy": (2, 4, 10, 20, 50, 100, 200)}
_CONTROLS = (
    *_KEYS,
    *(f"{axis}={move}" for axis, sizes in _MOVES.items() for move in sorted((0, *sizes, *(-size for size in sizes)))),
)
"""The entries of an action: the keys, and then a one-hot choice among these moves for each axis of the mouse."""
HINTS = FormatHints(
    "Counter-Strike", ArraySettings(observations=("x",), actions=("y",)), whole_episodes=True, channel_order="bgr"
)


def is_counter_strike(members: Members) -> bool:
    return {"frame_0_x", "frame_0_y", "frame_0_xaux"} <= members.keys()


def with_control_names(members: Members) -> Members:
    return members | {"action_names": of_texts("action_names", _CONTROLS, members["frame_0_y"].limits)}
