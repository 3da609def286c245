"""The name of every tensor and column, from a reader's rows to a version's tables."""

import math
import re
from functools import lru_cache
from urllib.parse import quote

# What a step holds.
FRAMES = "frames"
"""The name of a step's main image. Any further image is named `frames.<name>`."""
OBS = "obs"
LABEL = "label"
ACTION = "action"
BRANCHES = "branches"
REWARD = "reward"
TERMINATED = "terminated"
TIME = "time"
TASK = "task"

RECORDED_BY = "recorded_by"
"""The name of the array whose presence shows that `playmill.Recorder` wrote a file."""

# What a session adds to a recording's rows.
EPISODE = "episode"
HAS_TARGET = "has_target"
LOST_ACTION = "lost_action"
"""The column that is true for a row that `action_lag` has left without an action. Only such recordings have it."""
MISSING = "missing"
"""The column that is true for a row with no observation: padding, or a lost frame. It is a gap in its episode."""
STEP_HASH = "step_hash"
MOTION = "motion"

# The columns of a label table.
SAMPLE_ID = "sample_id"
INDEX = "index"
SPLIT = "split"
TRUNCATED = "truncated"
NEXT_SAMPLE_ID = "next_sample_id"
MAP_HIDDEN = "map_hidden"
SHARD = "shard"
ROW = "row"
DAY = "day"
RECORDING = "recording"
LABEL_NAME = "label_name"
WEIGHT = "weight"
RECORDED_ACTION = "recorded_action"

# The columns of the table of episodes, and of the timeline.
EPISODE_ID = "episode_id"
STEPS = "steps"
RETURN = "return"
RECORDED_RETURN = "recorded_return"
DROPPED = "dropped"
LAST_OBSERVATION = "last_observation"
POSITION = "position"
FOLLOWS = "follows"
CLIP = "clip"
IS_FIRST = "is_first"

# Columns that only a merged set has.
SOURCE = "source"
"""The column that says which recording a row came from, as an index into the merged recordings."""
UNCUT_STEPS = "uncut_steps"
"""The column with the size by which an episode is given its split.

It counts the episode's samples as if the user had cut nothing. Frozen, black and idle rows never count, whatever
`drop` says, and nor do gaps or the repeats that `drop` would remove.
"""
EPISODE_ROW = "episode_row"
"""The column that says which episode a row belongs to, as an index into the table of episodes."""
FIRST_ROW = "first_row"
"""The column with the row at which a recording or an episode starts, counting through all the recordings' rows."""
SESSION = "session"
SESSION_ID = "session_id"
MOVES_INPUTS = "moves_inputs"
"""The column that says whether joining by name gives a recording other cameras or state entries than it stores."""

# What a shard holds in place of images, under every storage but `normalized`.
FRAME_FILE = "frame_file"
FRAME_NUMBERS = "frame_numbers"

SPLITS = ("train", "dev", "test")
"""The names of the splits. A split's number is its index here, and a higher number is more strictly held out."""
TRAIN, DEV, TEST = range(len(SPLITS))
UNPLACED = -1
"""The split number that means "no split", as for an episode that has not been given one."""
SPLIT_NAMES = {"train": TRAIN, "dev": DEV, "val": DEV, "valid": DEV, "validation": DEV, "test": TEST}

NO_CLASS = -1
"""The label of a row whose pressed keys match none of the action classes."""
NO_SAMPLE = -1
"""The `next_sample_id` of a sample that has no next one. A null would make pandas round the ids to floats."""
LONGEST_FILE_NAME = 200
"""The most bytes that a tensor's name may take in a file name. File systems allow 255, and the store adds a suffix."""


@lru_cache(1 << 8)
def split_in_name(name: str) -> int:
    """Returns the number of the split that a word in `name` means, as in `valid` or `expert_train`, or `UNPLACED`.

    If several words mean a split, test wins over dev, and dev over train.
    """
    meanings = SPLIT_NAMES | {"training": TRAIN, "eval": DEV, "evaluation": DEV, "testing": TEST}
    return max(meanings.get(word, UNPLACED) for word in re.split("[^a-z]+", name.lower()))


def entries_of(vector: str, shape: tuple[int, ...]) -> list[str]:
    """Names the entries of a vector that has no names for them, as `speed_0` and so on. A lone entry is `speed`."""
    count = math.prod(shape)
    return [vector] if count == 1 else [f"{vector}_{number}" for number in range(count)]


def other_image(member: str) -> str:
    return f"{FRAMES}.{member}"


def frame_numbers_of(image: str) -> str:
    return FRAME_NUMBERS + image.removeprefix(FRAMES)


def result_of(input_name: str) -> str:
    """Names the column with the slot of the observation after an episode's last action, where no row holds that."""
    return f"result of {input_name}"


def is_pad_of(tensor: str) -> str:
    return f"{tensor}_is_pad"


def as_file_name(name: str) -> str:
    """Escapes a tensor's name for use in a file name, since a recorder's names may hold a slash or a colon."""
    return quote(name, safe="")
