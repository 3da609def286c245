"""The name of every tensor and column, from a reader's rows to a version's tables."""

from urllib.parse import quote

# What a step holds.
FRAMES = "frames"
"""The first image. Any other is `frames.<name>`."""
OBS = "obs"
LABEL = "label"
ACTION = "action"
BRANCHES = "branches"
REWARD = "reward"
TERMINATED = "terminated"
TIME = "time"
TASK = "task"

RECORDED_BY = "recorded_by"
"""The member by which the files of `playmill.Recorder` are known."""

# What a session adds to a recording's rows.
EPISODE = "episode"
HAS_TARGET = "has_target"
MISSING = "missing"
"""A row with no observation: padding, or one whose picture was lost. It is a gap in its episode."""
STEP_HASH = "step_hash"
MOTION = "motion"

# Of a sample.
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

# Of an episode, and of a step in the timeline.
EPISODE_ID = "episode_id"
STEPS = "steps"
RETURN = "return"
RECORDED_RETURN = "recorded_return"
DROPPED = "dropped"
LAST_OBSERVATION = "last_observation"
POSITION = "position"
FOLLOWS = "follows"

# Only in a merged set.
SOURCE = "source"
"""A recording's position among those that were merged."""
UNCUT_STEPS = "uncut_steps"
"""The samples that an episode would have without the user's cuts."""
EPISODE_ROW = "episode_row"
"""An episode's position among those of all the recordings."""
FIRST_ROW = "first_row"
"""Where a recording or an episode starts, with the rows of all the recordings end to end."""
SESSION = "session"
SESSION_ID = "session_id"

# What a shard holds in place of images, under raw storage.
FRAME_FILE = "frame_file"
FRAME_NUMBERS = "frame_numbers"

SPLITS = ("train", "dev", "test")
"""A split's number is its position here. Of two splits, the higher is the more strictly held out."""
TRAIN, DEV, TEST = range(len(SPLITS))
UNPLACED = -1

NO_CLASS = -1
"""The label of a row whose keys match no class."""
NO_SAMPLE = -1
"""Not a null, which would make pandas turn the ids into floats and round them."""
LONGEST_FILE_NAME = 200
"""Of the 255 bytes that file systems allow, with room for what a store puts around a tensor's name."""


def other_image(member: str) -> str:
    return f"{FRAMES}.{member}"


def frame_numbers_of(image: str) -> str:
    return FRAME_NUMBERS + image.removeprefix(FRAMES)


def result_of(input_name: str) -> str:
    """A session's column with the slot of the last observation that a row's action led to, where it has no row."""
    return f"result of {input_name}"


def is_pad_of(tensor: str) -> str:
    return f"{tensor}_is_pad"


def as_file_name(name: str) -> str:
    """A tensor is named after a recorder's member, which may hold a slash or a colon."""
    return quote(name, safe="")
