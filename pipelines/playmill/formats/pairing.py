"""Decides which video a log belongs with, from the names and places of the files."""

import re
from collections.abc import Collection, Container

from playmill.formats.containers.video import VIDEO_SUFFIXES
from playmill.formats.folders import Folder, NamedFiles, suffix_of
from playmill.model.messages import Message

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet")
_MOST_CAMERAS = 8
_NUMBER = re.compile(r"[0-9]+")
WORD_AT_THE_END = re.compile(r"[-_. ][a-zA-Z]+$")


def stem_of(name: str) -> str:
    return name.rpartition(".")[0]


def videos_near(folder: Folder) -> dict[str, NamedFiles]:
    """Returns the videos that a folder's logs may belong with, by stem.

    If the folder has no video, they come from neighbouring folders that have no log, and are named after those folders.
    """
    if own := folder.with_suffix(VIDEO_SUFFIXES):
        return {stem_of(name): (("video", folder.files[name]),) for name in own}
    found: dict[str, NamedFiles] = {}
    logs = tuple(each for each in TABLE_SUFFIXES if each != ".json" or ".json" in folder.by_suffix)
    for above, prefix in ((folder, ""), (folder.parent, "../")):
        for other in above.folders_with(VIDEO_SUFFIXES, without=logs) if above else ():
            for name in other.with_suffix(VIDEO_SUFFIXES):
                video = (prefix + other.location.name, other.files[name])
                found[stem_of(name)] = (*found.get(stem_of(name), ()), video)
    return found


def video_stems(
    folder: Folder, logs: Collection[str], videos: Container[str], need_no_video: Container[str] = ()
) -> dict[str, str]:
    """Returns the stem of the video that each log belongs with. A log that belongs with none of `videos` is left out.

    That is the video with the log's stem, or with its stem less one word (`run1_keys.csv` and `run1.mp4`). If no log is
    named after the folder's only video, every log belongs with it, but for those in `need_no_video`.
    """
    stems = {name: stem if (stem := stem_of(name)) in videos else WORD_AT_THE_END.sub("", stem) for name in logs}
    if len(own := folder.with_suffix(VIDEO_SUFFIXES)) == 1 and stem_of(own[0]) not in stems.values():
        stems |= {name: stem_of(own[0]) for name in logs if name not in need_no_video}
    return {name: stem for name, stem in stems.items() if stem in videos}


def videos_of_arrays(folder: Folder, files: Collection[str]) -> dict[str, NamedFiles]:
    """Returns the videos of each of a folder's array files that has any.

    They are found as a log's are. Failing that, a folder's only array file gets the few videos in and under it.
    """
    videos = videos_near(folder)
    stems = video_stems(folder, files, videos, need_no_video=set(files) if len(files) > 1 else ()) if videos else {}
    found = {name: videos[stem] for name, stem in stems.items()}
    if found or len(files) != 1:
        return found
    (file,) = files
    homes = [
        each
        for each in folder.below()
        if each is folder or each.by_suffix.keys().isdisjoint((*TABLE_SUFFIXES, suffix_of(file)))
    ]
    cameras = {stem_of(name): each.files[name] for each in homes for name in each.with_suffix(VIDEO_SUFFIXES)}
    return {file: tuple(cameras.items())} if 0 < len(cameras) <= _MOST_CAMERAS else {}


def doubts_about_names(log: str, video: str) -> list[Message]:
    """Returns a warning if the file names of a log and its video both have numbers, and those differ."""
    of_log, of_video = (_NUMBER.findall(stem_of(name)) for name in (log, video))
    if not (of_log and of_video) or of_log == of_video:
        return []
    text = f"it is paired with {video}, the only video beside it, though the numbers in their names differ."
    return [Message("video_name_differs", text)]
