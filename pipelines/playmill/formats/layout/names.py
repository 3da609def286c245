"""Lists the names that recorders usually give to each role, and matches a member's name against them.

A role is what an array is for: observations, actions, rewards, end flags and so on.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

OBSERVATIONS = ("observation", "obs", "ob", "obs_old")
TRAINING_INPUTS = ("x", "train", "x_train", "train_x", "input")
"""Names that mean observations only on an array of two axes or more, since a single column named x is a position."""
IMAGES = ("image", "img", "frame", "screen", "pixel", "rgb", "camera", "screenshot", "video")
STATES = ("state", "game_variable", "variable", "agent_pos", "proprio")
ACTIONS = ("action", "act", "ac")
LABELS = ("label", "train_label", "y_train", "train_y")
"""Names that mean class labels. `y` counts too, but only in a file that also has an array of two axes or more."""
BUTTONS = ("button", "key", "control")
AMOUNTS = ("steering", "steering_angle", "steer", "angle", "throttle", "gas", "brake", "handbrake")
"""Names of a driving log's controls, which are continuous even in a file where every value is a whole number."""
SEEN = (*OBSERVATIONS, *TRAINING_INPUTS, *IMAGES, *STATES)
TAKEN = (*ACTIONS, *LABELS, "y", *BUTTONS)

END_FLAGS = ("terminals", "discounts", "dones", "timeouts", "lasts")
OTHER_ROLES = {
    "rewards": ("reward", "rew", "next/reward", "expert_reward", "expert_rew"),
    "terminals": ("terminal", "is_terminal", "terminated", "termination", "next/terminated", "game_over"),
    "timeouts": ("timeout", "truncated", "truncation", "next/truncated"),
    "dones": ("done", "is_done", "next/done", "expert_done", "dones_float", "not_done"),
    "discounts": ("discount",),
    "lasts": ("episode_terminal", "is_last"),
    "episode_starts": ("episode_start", "is_first", "first"),
    "resets": ("reset",),
    "episode_ends": ("episode_end",),
    "episode_lengths": ("episode_length", "traj_length", "ep_len", "length"),
    "cuts": ("indice",),
    "episode_ids": (
        "episode_id",
        "episode",
        "episode_index",
        "episode_idx",
        "episode_number",
        "ep_id",
        "ep",
        "traj_id",
        "trajectory_id",
    ),
    "players": ("env_id", "env_index", "agent_id", "player_id"),
    "counters": ("step", "timestep", "step_index", "frame_index"),
    "masks": ("existence_mask", "valid_mask", "mask", "valid"),
    "next_observations": ("obs_new", "next_observation", "next_obs", "obs_next", "next_state", "new_obs", "new_state"),
    "time": ("timestamp", "time", "timestamp_ms", "_timestamp_ms", "time_ms"),
    "task": ("task", "language_instruction"),
    "action_names": ("action_name", "button_name", "action_meaning", "key_name", "class_name"),
    "step_ids": ("stepid",),
}
BOOKKEEPING = ("info", "index", "_index", "task_index", "episode_return", "ep_ret", "column_0", "metadata")
"""Names of members that are left unread without a warning."""

_WRAPPERS = re.compile(r"^((data|meta|steps|arr_0)[/.])+", re.IGNORECASE)
_OF_ANOTHER_STEP = {"next", "prev", "previous", "last", "new", "old", "initial", "init", "final", "goal", "target"}
_OF_ANOTHER_STEP |= {"num", "n", "max", "min", "mean", "std", "total", "valid", "legal", "terminal", "random"}
_STREAM_PREFIX = re.compile(r"^((data|obs|observations?|images)[/.])+", re.IGNORECASE)


@lru_cache(1 << 12)
def _parts(name: str) -> tuple[str, ...]:
    return tuple(re.split(r"[/.]", _WRAPPERS.sub("", name).lower().strip().replace(" ", "_")))


def is_called(name: str, words: Iterable[str]) -> bool:
    """Returns whether the whole name is one of `words`, ignoring case, a plural s, and a prefix such as `data/`."""
    return _is_one_of("/".join(_parts(name)), words)


def is_under(name: str, words: Iterable[str]) -> bool:
    """Returns whether the name's first level is one of the words, as `obs` is in `obs/image`."""
    return _is_one_of(_parts(name)[0], words)


def ends_in(name: str, words: Iterable[str]) -> bool:
    """Returns whether the name is one word, an underscore and one of `words`, like `expert_actions`.

    A first word that changes the meaning does not count, as in `next_obs` or `num_actions`.
    """
    prefix, _, rest = _parts(name)[0].partition("_")
    return prefix not in _OF_ANOTHER_STEP and _is_one_of(rest, words)


def starts_with(name: str, words: Iterable[str]) -> bool:
    """Returns whether the name has one of the words before its first underscore, like `action_steer`."""
    return _is_one_of(_parts(name)[0].partition("_")[0], words)


def top_of(name: str) -> str:
    return _parts(name)[0]


def is_meant_by(name: str, given: str) -> bool:
    """Returns whether `given`, a name from the settings, refers to the member `name` or to a group that holds it."""
    return any(
        each == given or each.startswith((f"{given}/", f"{given}."))
        for each in (name, _WRAPPERS.sub("", name), stream_name(name))
    )


def stream_name(name: str) -> str:
    """Strips the usual prefixes from a member's name, so `observation.images.wrist` gives `wrist`."""
    return _STREAM_PREFIX.sub("", name)


def _is_one_of(word: str, words: Iterable[str]) -> bool:
    return word in words or word.removesuffix("s") in words
