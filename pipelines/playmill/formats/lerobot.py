"""Reads LeRobot datasets, v2.0 to v3. Each episode is a recording, identified by its own rows and video packets."""

import math
from dataclasses import replace

import numpy as np
import xxhash

from playmill.config.settings import ArraySettings
from playmill.formats.containers.logs import refuse_lfs_pointer
from playmill.formats.containers.member import Member, Members, of_texts, unreadable
from playmill.formats.containers.video import VideoSpan
from playmill.formats.layout import names
from playmill.formats.layout.reading import REVISION, FormatHints, layout_reader, read_steps
from playmill.formats.layout.steps import Notes
from playmill.formats.lerobot_depth import depth_of_pictures, depth_of_video
from playmill.formats.lerobot_metadata import (
    DATA,
    EPISODE_FILE,
    EpisodeFacts,
    fault_of_the_dataset,
    find_episodes,
    tasks_of,
)
from playmill.formats.reader import Recording, Sink, Source
from playmill.model.errors import BrokenFileError, RecordingError
from playmill.model.messages import Message
from playmill.model.names import TIME, entries_of
from playmill.tables.columns import Array

_NUMBERING = ("index", "episode_index", "task_index")
_STATE = "observation.state"
_STANDARD_VECTORS = (_STATE, "observation.environment_state", "action")
_BOOKKEEPING = {"time", "times", "stamp", "clock", "timestep", "seq", "tokens", "mask"}
"""Words in the name of a clock or of a tokeniser's output, which is neither seen nor done."""


def _open_episode(source: Source) -> tuple[Members, dict[str, VideoSpan], EpisodeFacts]:
    from playmill.formats.containers.arrow import read_parquet, table_members

    if (part := source.files.part) is None:
        raise fault_of_the_dataset(source)
    facts, limits, number = EpisodeFacts.model_validate_json(part.facts), source.limits, part.key
    videos = {name: span for name, span in facts.videos.items() if _is_wanted(name, source)}
    _require_own_files(source, facts, list(videos))
    refuse_lfs_pointer(file := source.named[DATA])
    table = read_parquet(file, limits, where=None if EPISODE_FILE.fullmatch(file.name) else ("episode_index", number))
    if not len(table) or facts.length not in (None, len(table)):
        raise BrokenFileError(
            f"{file.name} has {len(table):,} rows of this episode, and meta/episodes says {facts.length or 0:,}"
        )
    members = {name: _with_entry_names(each, facts) for name, each in table_members(table, limits).items()}
    if "frame_index" in members and (np.diff(members["frame_index"].read().ravel().astype(np.int64)) < 0).any():
        raise RecordingError(
            f"its frame_index goes back in {file.name}, so its rows are out of order, or are those of two episodes. "
            "Sort the table, or give each episode an episode_index of its own.",
            code="rows_out_of_order",
        )
    if "task_index" in members and (tasks := tasks_of(source.path.parent, source.settings.limits)):
        numbers = members["task_index"].read().ravel().tolist()
        members["task"] = of_texts("task", [tasks.get(each, "") for each in numbers], limits)
    if facts.action_names:
        members["action_names"] = of_texts("action_names", facts.action_names, limits)
    half = 0.5 / facts.fps
    clips = {
        name: VideoSpan(source.named[name], limits, span[0] - half, span[1] - half)
        if span
        else VideoSpan(source.named[name], limits, salvage=source.settings.salvage)
        for name, span in videos.items()
    }
    return {name: each for name, each in members.items() if name not in _NUMBERING}, clips, facts


def _is_wanted(camera: str, source: Source) -> bool:
    chosen = source.settings.arrays.observations
    return not chosen or any(names.is_meant_by(camera, each) for each in chosen)


def _require_own_files(source: Source, facts: EpisodeFacts, videos: list[str]) -> None:
    """Rejects an episode whose table or videos are missing, or whose metadata leaves in doubt which are its own."""
    if facts.is_listed_twice:
        raise RecordingError(
            "meta/episodes lists it twice, and the entries differ. Delete the wrong one.", code="episode_listed_twice"
        )
    for name in (each for each in (DATA, *videos) if each not in source.named):
        kind = "table" if name == DATA else "video"
        raise BrokenFileError(f"its {kind} {facts.expected[name]} is missing", code="missing_part")
    # Nothing says which of the two the frames show, so neither may be trained on with them.
    for name in (each for each in videos if each in facts.rivals):
        raise RecordingError(
            f"meta/episodes gives it and episode-{facts.rivals[name]} the same frames of {facts.expected[name]}, so "
            "at least one of them would show another episode's play. Older versions of LeRobot's merge do that. "
            "Merge again with a newer one, or put the unmerged datasets in the captures.",
            code="shared_video",
        )


def _with_entry_names(member: Member, facts: EpisodeFacts) -> Member:
    """Gives a vector the names that the metadata has for its entries, if there is a distinct one for each."""
    given = facts.entry_names.get(member.name, [])
    fits = len(member.shape) <= 2 and len(set(given)) == len(given) == math.prod(member.shape[1:])
    return replace(member, entry_names=tuple(given)) if fits else member


def _content(source: Source) -> object:
    """Returns what identifies an episode: its own rows and video packets, wherever in the dataset they lie."""
    members, clips, facts = _open_episode(source)
    digest = xxhash.xxh3_128()
    for member in members.values():
        for entry in member.entries() if member.is_text else ():
            digest.update(xxhash.xxh3_64_digest(entry.encode() if isinstance(entry, str) else entry or b""))
        for block in member.blocks() if member.is_numeric and 0 not in member.shape else ():
            digest.update(block.data)
    videos = {name: clip.digest for name, clip in clips.items()}
    depths = [coding.model_dump_json() for name, coding in facts.depths.items() if _is_wanted(name, source)]
    return [list(map(str, members.values())), digest.hexdigest(), facts.cameras, videos, *depths]


def _read(source: Source, sink: Sink) -> Recording:
    members, clips, facts = _open_episode(source)
    notes = Notes(damage=[note for clip in clips.values() for note in clip.notes])
    if "task" in members and "" in members["task"].texts() and tasks_of(source.path.parent, source.settings.limits):
        text = "its task_index has no text in meta/tasks, so its folder names its task. Add the task there."
        notes.doubts.append(Message("unlisted_task", text))
    arrays = ArraySettings(
        observations=(*_cameras(members, facts), *_observed_vectors(members, facts)),
        actions=_actions(members),
        action_kind=facts.action_kind,
    )
    members |= _videos(members, clips, facts, notes)
    for name, coding in facts.depths.items():
        if name in members and name not in clips and _is_wanted(name, source):
            members[name] = depth_of_pictures(members[name], coding)
    # Videos that the settings leave out are not opened, but messages still offer their names.
    members |= {name: unreadable(name, (), source.limits) for name in facts.videos if name not in clips}
    if (chosen := source.settings.arrays.actions or arrays.actions) != ("action",):
        members.pop("action_names", None)  # Those name the controls or the classes of `action` alone.
        if controls := _control_names(members, chosen):
            members["action_names"] = of_texts("action_names", controls, source.limits)
    hints = FormatHints("LeRobot", arrays, whole_episodes=True, images_by_type=bool(facts.depths), own_folders=1)
    recording = read_steps(members, source, sink, hints, notes)
    found_by_decoding = (note for clip in clips.values() for note in clip.notes if note not in notes.damage)
    doubts = (*recording.conventions.doubts, *found_by_decoding)
    added = {"doubts": doubts, "frame_rate": None if TIME in recording.rows else facts.fps}
    return replace(recording, conventions=recording.conventions.model_copy(update=added))


def _cameras(members: Members, facts: EpisodeFacts) -> list[str]:
    """Returns the cameras in the order of the metadata, but with depth last, so that `frames` is a picture."""
    present = (name for name in facts.cameras if name in members or name in facts.videos)
    return sorted(present, key=lambda name: name in facts.depths)


def _observed_vectors(members: Members, facts: EpisodeFacts) -> list[str]:
    """Returns the features other than cameras that are input. To LeRobot, their names start with `observation`."""
    observed = [
        name
        for name in members
        if name not in facts.cameras
        and (name.startswith("observation") or (_STATE not in members and names.is_called(name, names.STATES)))
        and not names.is_counter(name.rpartition(".")[2])
        and not names.mentions_an_action(name.replace(".", "_"))  # A copy of the action would give the answer away.
    ]
    return _vectors_among(members, observed)


def _actions(members: Members) -> tuple[str, ...]:
    """Returns `action` and the further actions beside it, such as `action.gripper` or `base_action`."""
    found = [name for name in members if names.starts_as_an_action(name) or names.is_part_of_an_action(name)]
    return tuple(_vectors_among(members, found))


def _vectors_among(members: Members, candidates: list[str]) -> list[str]:
    """Returns LeRobot's standard features among the candidates, and then the others that hold a step's numbers.

    Beside a standard feature, a matrix is left out, since it may be a pose or a chunk of future actions.
    """
    standard = [name for name in _STANDARD_VECTORS if name in candidates]
    return standard + [
        name
        for name in candidates
        if name not in standard
        and members[name].is_numeric
        and not (standard and (len(members[name].shape) > 2 or members[name].lengths is not None))
        and not (names.is_clock(name) or names.words_in(name) & _BOOKKEEPING or name.endswith("_is_pad"))
    ]


def _control_names(members: Members, chosen: tuple[str, ...]) -> list[str]:
    """Returns a name for each control of the `chosen` actions, or nothing if the metadata names none of them."""
    actions = [
        members[name]
        for given in chosen
        for name in ([given] if given in members else members)
        if names.is_meant_by(name, given)
    ]
    if not any(each.entry_names for each in actions):
        return []
    named = [
        (each.name, entry) for each in actions for entry in each.entry_names or entries_of(each.name, each.shape[1:])
    ]
    are_distinct = len({entry for _, entry in named}) == len(named)
    return [entry if are_distinct else f"{name}/{entry}" for name, entry in named]


def _videos(members: Members, clips: dict[str, VideoSpan], facts: EpisodeFacts, notes: Notes) -> Members:
    """Returns each video as a member that has a frame for each row of the episode's table, whose columns are given."""
    rows = max(each.rows for name, each in members.items() if name != "action_names")
    times = members["timestamp"].read().ravel() if "timestamp" in members else np.arange(rows) / facts.fps
    videos = {}
    for name, clip in clips.items():
        chosen = None
        if len(clip.times) != rows:
            text = f"the video of {name} has more frames than the table has rows, so they pair by their timestamps."
            notes.doubts.append(Message("extra_video_frames", text))
            chosen = _frames_at(times, clip, name, facts)
        depth = depth_of_video(name, clip, facts.depths[name], notes) if name in facts.depths else None
        videos[name] = clip.member(name, chosen, depth)
    return videos


def _frames_at(times: Array, clip: VideoSpan, camera: str, facts: EpisodeFacts) -> Array:
    """Returns the position of the frame that is shown at each row's timestamp, as LeRobot's own loader chooses it."""
    span = facts.videos[camera]
    wanted, half = times + (span[0] if span else 0), 0.5 / facts.fps
    chosen = np.searchsorted(clip.times, wanted - half)
    has_enough_frames = len(clip.times) >= len(times) and chosen.max() < len(clip.times)
    if not has_enough_frames or (clip.times[chosen] > wanted + half).any() or (np.diff(chosen) < 1).any():
        raise BrokenFileError(
            f"its video {facts.expected[camera]} has {len(clip.times):,} frames for its {len(times):,} rows",
            code="video_length_differs",
        )
    return chosen


LEROBOT = layout_reader(
    "lerobot", revision=REVISION + 2, accepts="LeRobot datasets", read=_read, find=find_episodes, content=_content
)
