"""Lists the names that recorders usually give to each role, and matches a member's name against them.

A role is what an array is for: observations, actions, rewards, end flags and so on.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

OBSERVATIONS = ("observation", "obs", "ob", "obs_old")
TRAINING_INPUTS = ("x", "train", "x_train", "train_x", "input", "training", "s")
"""Names that mean observations only on an array of two axes or more, since a single column named x is a position."""
IMAGES = ("image", "img", "frame", "screen", "pixel", "rgb", "camera", "screenshot", "picture", "video")
STATES = ("state", "game_variable", "variable", "agent_pos", "proprio")
ACTIONS = ("action", "act", "ac")
LABELS = ("label", "train_label", "y_train", "train_y")
"""Names that mean class labels."""
ANSWERS = {"y": (), "target": TRAINING_INPUTS, "a": ("s",)}
"""Names that mean actions only beside an array of two axes or more, which must have one of these names if any."""
BUTTONS = ("button", "key", "control")
_PEDALS, _WHEELS = ("throttle", "gas", "brake", "handbrake", "clutch"), ("steering", "steering_angle", "steer")
AMOUNTS = (*_WHEELS, "angle", *_PEDALS)
"""Names of a driving log's controls, which are continuous even in a file where every value is a whole number."""
PERHAPS_ACTIONS = ("move", "command", "decision", "choice", "output", "target", "class", "category", "direction")
"""Names that often mean the action, and are not enough to go by unless there is nothing else."""
STATE_WORDS = {"speed", "velocity", "vel", "score", "health", "position", "pos", "distance", "width", "height", "size"}
STATE_WORDS |= {"lives", "dead", "died", "alive", "level", "ammo"}
"""Words for what a game or a picture is like, which no player controls directly."""
_NO_FEATURES = (*_WHEELS, *_PEDALS, "won", "win", "winner", "result", "outcome", "return", "final_score")
SEEN = (*OBSERVATIONS, *TRAINING_INPUTS, *IMAGES, *STATES)
TAKEN = (*ACTIONS, *LABELS, *ANSWERS, *BUTTONS)

END_FLAGS = ("terminals", "discounts", "dones", "timeouts", "lasts")
OTHER_ROLES = {
    "rewards": ("reward", "rew", "next/reward", "expert_reward", "expert_rew", "r"),
    "terminals": (
        "terminal",
        "is_terminal",
        "terminated",
        "termination",
        "next/terminated",
        *("game_over", "gameover", "is_game_over", "round_over", "is_round_over"),
    ),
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
        *("episode_num", "game", "game_id", "game_number", "game_num", "match_id", "run_id", "session_id"),
    ),
    "players": ("env_id", "env", "env_idx", "env_num", "env_index", "agent_id", "player_id"),
    "counters": ("step", "timestep", "step_index", "frame_index"),
    "masks": ("existence_mask", "valid_mask", "mask", "valid"),
    "next_observations": ("obs_new", "next_observation", "next_obs", "obs_next", "next_state", "new_obs", "new_state"),
    "time": ("timestamp", "time", "timestamp_ms", "_timestamp_ms", "time_ms"),
    "task": ("task", "language_instruction"),
    "action_names": ("action_name", "button_name", "action_meaning", "key_name", "class_name"),
    "step_ids": ("stepid",),
}
BOOKKEEPING = ("info", "index", "_index", "task_index", "episode_return", "ep_ret", "metadata")
"""Names of members that are left unread without a warning."""

_WRAPPERS = re.compile(r"^((data|meta|steps|arr_0)[/.])+", re.IGNORECASE)
_KIND_OF_CONTAINER = re.compile(r"_(array|arr|list|data|buffer|buf)$")
_OF_ANOTHER_STEP = {"next", "prev", "previous", "last", "new", "old", "initial", "init", "final", "goal", "target"}
_OF_ANOTHER_STEP |= {"num", "n", "max", "min", "mean", "std", "total", "valid", "legal", "terminal", "random"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_POSITIONAL = re.compile(r"(column|arr)_[0-9]+|data")
_AFTER_THE_ACTION = re.compile(r"^(next|new)_|_(next|new|after)$")
_BODY_PARTS = {"base", "chassis", "arm", "gripper", "hand", "head", "torso", "camera", "mouse", "keyboard"}
_SIDES = {"left", "right"}
_ABOUT_AN_ACTION = {"mask", "masks", "prob", "probs", "logp", "logprob", "logprobs", "logits", "dist", "space", "dim"}
_ABOUT_AN_ACTION |= {"mean", "std", "min", "max", "low", "high", "count", "repeat", "time", "timestamp", "pad"}
_ABOUT_AN_ACTION |= {"source", "names"}
_COUNTING = {"frame", "step", "tick", "row", "sample", "image", "img", "id", "idx", "index", "no", "num", "number"}
_COUNTING |= {"count", "counter", "unnamed", "game", "episode", "run", "session", "round", "trial", "turn"}
_CLOCKS = {"time", "t", "ts", "clock", "date", "datetime", "elapsed", "stamp", "s", "sec", "seconds", "ms", "us", "ns"}
_KINDS_OF_CLOCK = {"unix", "wall", "sim", "game", "system", "current", "capture", "frame", "obs", "observation"}
_KEYS = {"up", "down", "left", "right", "space", "spacebar", "shift", "ctrl", "alt", "enter", "tab", "lmb", "rmb"}
_KEYS |= {"forward", "back", "backward", "jump", "duck", "crouch", "sneak", "sprint", "fire", "shoot", "attack", "use"}
_KEYS |= {"flap", "click", "reload", "boost", "accelerate", "start", "select", "lb", "rb", "arrow", "move", "turn"}
_KEYS |= {"moved", "turned", "went", "go"}
_BUTTON_DEVICES = {"key", "keys", "keyboard", "button", "buttons", "btn", "pressed", "dpad"}
_AXIS_DEVICES = {"mouse", "cursor", "stick", "joystick", "joy", "axis", "axes", "trigger", "scroll"}
CONTROL_WORDS = (*BUTTONS, *sorted(_KEYS | _BUTTON_DEVICES | _AXIS_DEVICES), "w")
"""Words of which a table of controls has at least one in its header."""
_STREAM_PREFIX = re.compile(r"^((data|obs|observations?|images)[/.])+", re.IGNORECASE)


@lru_cache(1 << 12)
def _parts(name: str) -> tuple[str, ...]:
    plain = _WRAPPERS.sub("", name).lower().strip().replace(" ", "_")
    return tuple(re.split(r"[/.$]", _KIND_OF_CONTAINER.sub("", plain)))


def is_called(name: str, words: Iterable[str]) -> bool:
    """Returns whether the whole name is one of `words`, but for case, a plural s, `data/` and `_list` and so on."""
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


def words_in(name: str) -> set[str]:
    """Returns a name's words in lower case, so that `mouseDeltaX` and `mouse_delta_x` give the same."""
    return {word.lower() for word in _WORD.findall(name)}


def starts_as_an_action(name: str) -> bool:
    """Tells whether a name is that of one control, like `action_camera`, and not of a fact, like `action_mask`."""
    return starts_with(name, ACTIONS) and words_in(name).isdisjoint(_ABOUT_AN_ACTION)


def is_part_of_an_action(name: str) -> bool:
    """Tells whether a name is that of what one part of a robot or one device does, like `base_action`."""
    words = words_in(top_of(name))
    rest = {word for word in words if not _is_one_of(word, ACTIONS)}
    return rest != words and bool(rest & _BODY_PARTS) and rest <= _BODY_PARTS | _SIDES


def mentions_an_action(name: str) -> bool:
    """Tells whether a name's first level speaks of this step's action, as `action_image` does and `last_action` not."""
    words = words_in(top_of(name))
    return any(_is_one_of(word, ACTIONS[:1]) for word in words) and words.isdisjoint(("prev", "previous", "last"))


def is_one_control(name: str) -> bool:
    """Tells whether a name is that of a part of the action, and not a usual name for the whole, such as `keys`."""
    return is_part_of_an_action(name) or not (
        (is_called(name, TAKEN) and len(name) > 1)
        or is_under(name, (*ACTIONS, *LABELS))
        or ends_in(name, (*ACTIONS, "label"))
    )


def is_key(name: str) -> bool:
    """Tells whether a name is a key's, like `w` or `space`, or says what a key does, like `jump` or `move_left`."""
    words = words_in(name)
    return bool(words - {"move", "turn", "start", "select"}) and (words <= _KEYS or (len(name) == 1 and name.isalpha()))


def names_a_device(name: str) -> bool:
    return not words_in(name).isdisjoint(_BUTTON_DEVICES | _AXIS_DEVICES) and top_of(name).partition("_")[0] not in (
        "has",
        "is",
    )


def is_axis(name: str) -> bool:
    """Tells whether a control's name is that of an amount, such as `steering` or `mouse_x`, and not of a button."""
    words = words_in(name)
    is_button = bool(words & (_BUTTON_DEVICES | {"click", "middle", "down"})) or words in (
        {"mouse", side} for side in _SIDES
    )
    return is_called(name, AMOUNTS) or (bool(words & _AXIS_DEVICES) and not is_button)


def is_counter(name: str) -> bool:
    """Tells whether a name is that of a row's or a game's number, like `frame_id` or pandas' `Unnamed: 0`."""
    words = words_in(name)
    return bool(words) and words <= _COUNTING


def is_clock(name: str) -> bool:
    """Tells whether a name is that of a clock, like `obs/timestamp` or `sim_time_ms`, and not like `time_left`."""
    own = words_in(_parts(name)[-1]) - _KINDS_OF_CLOCK
    return is_timestamp(name) or (bool(own) and own <= _CLOCKS and own != {"s"})


def is_timestamp(name: str) -> bool:
    return any(word.startswith("timestamp") for word in words_in(name))


def gives_the_answer_away(name: str) -> bool:
    """Tells whether a column's name is that of a control, such as `key_pressed`, or of what is known afterwards."""
    words = words_in(name)
    is_a_key = bool(words & _BUTTON_DEVICES) and words <= _BUTTON_DEVICES | {"code", "id"}
    is_a_policys = top_of(name).partition("_")[0] in ("q", "logit", "logits", "prob", "probs", "policy")
    return is_a_key or is_a_policys or mentions_an_action(name) or "reward" in words or is_called(name, _NO_FEATURES)


def is_positional(name: str) -> bool:
    """Tells whether a name was made up, as for a column with no header, or by `np.savez`."""
    return bool(_POSITIONAL.fullmatch(name))


def before_the_action(name: str) -> str | None:
    """Returns `x` for a name such as `next_x` or `x_after`, and None for any other name."""
    stripped, count = _AFTER_THE_ACTION.subn("", name.lower())
    return stripped if count else None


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
