"""A screen recording and its copies from the real `ffmpeg` share splits, whichever of the frames their steps show."""

import json
import shlex
import shutil
import subprocess

import numpy as np
import pyarrow.parquet as pq
import pytest

import playmill
from events.playing import START, as_json_lines
from formats.writers import BAR, write
from playmill.config.settings import LimitSettings
from playmill.formats.containers.video import VideoSpan
from playmill.formats.limits import Limits
from playmill.formats.screen.frames import store_frames
from playmill.sessions.sink import SessionSink
from support.project import codes
from support.tools import missing

FPS, SECONDS, BITS = 60, 40, 13
FRAMES, GAP = FPS * SECONDS, FPS  # A quarter of a block.
MENU, OTHER_PLAY = 2**BITS - 1, 4000
SETTINGS = {"storage": "raw", "split": {"block_seconds": 4, "dev": 0.3, "test": 0.3}}
MOVES = {"episodes_moved", "held_out_episodes_replaced", "held_out_steps_in_train", "blocks_kept_by_position"}
H264 = "-pix_fmt yuv420p -c:v libx264 -preset veryfast -threads 1 -g 50 -bf 3 -x264-params b-adapt=0:scenecut=0"
EVENTS = [
    {"time": START - 1 + number / 2, "type": ("key_press", "key_release")[number % 2], "key": "wad"[number // 2 % 3]}
    for number in range(2 * SECONDS + 6)
]


def ffmpeg(folder, arguments, given=None):
    if not shutil.which("ffmpeg"):
        missing("ffmpeg is not installed")
    subprocess.run(["ffmpeg", "-y", "-v", "error", *shlex.split(arguments)], cwd=folder, input=given or b"", check=True)


def film(folder, name, numbers, codec=H264):
    """Writes a video whose frames show these numbers in black and white bars."""
    bars = (np.asarray(numbers)[:, None] >> np.arange(BITS) & 1).astype(np.uint8).repeat(BAR, 1) * 255
    source = f"-f rawvideo -pix_fmt gray -s {BITS * BAR}x16 -r {FPS} -i -"
    ffmpeg(folder, f"{source} {codec} {name}", bars[:, None].repeat(16, 1).tobytes())
    return folder / name


def numbers_in(lines):
    """Reads the numbers from one line of pixels of each frame, with values from 0 to 1."""
    return ((lines[:, BAR // 2 :: BAR] > 0.5) << np.arange(BITS)).sum(axis=1).tolist()


def opened(file):
    return VideoSpan(file, Limits(LimitSettings()), hashes_frames=True)


def shown_in(video, chosen=None):
    return numbers_in(np.concatenate(list(video.member("video", chosen).blocks()))[:, 8, :, 1] / 255)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return film(tmp_path_factory.mktemp("videos"), "a.mp4", range(FRAMES))


class Captures:
    """Saves videos with one log and each its own clock, and reads the frames' numbers back from a version."""

    def __init__(self, project, original):
        self.project, self.original, self.starts, self.cuts = project, original, {}, ""

    def add(self, name, before="", after="-c copy", start=0, source=None):
        """Makes a video from the original, with ffmpeg's options `before` and `after` its input."""
        ffmpeg(self.project.captures, f"{before} -i {shlex.quote(str(source or self.original))} {after} {name}")
        write((self.project.captures / name).with_suffix(".jsonl"), as_json_lines(EVENTS))
        self.starts[name] = START + start / FPS

    def add_trimmed(self, name, frame, after=""):
        self.add(name, f"-ss {(frame - 0.25) / FPS}", f"{after} -c copy", frame)

    def remove(self, name):
        del self.starts[name]
        for file in self.project.captures.glob(f"{name.partition('.')[0]}.*"):
            file.unlink()

    def build(self, **settings):
        """Returns the split of each frame's number in the version. No number of play may be in two splits."""
        tables = (f'[[sync]]\nrecording = "{name}"\nvideo_start = {start}\n' for name, start in self.starts.items())
        write(self.project.folder / "edits.toml", "".join(tables) + self.cuts)
        self.version, warnings = self.project.build_and_warn(**SETTINGS | settings)
        self.warnings, splits = set(codes(warnings)), {}
        for split in set(pq.read_table(self.version / "labels", columns=["split"])["split"].to_pylist()):
            for number in numbers_in(playmill.open_dataset(self.version, split)[:]["frames"][:, 0, 1, 8]):
                assert splits.setdefault(number, split) == split or number == MENU
        splits.pop(MENU, None)
        return splits


@pytest.fixture
def captures(project, original):
    return Captures(project, original)


def assert_apart(*versions, within=GAP - 6):
    """Asserts that every split has frames, and that none is near a frame of another split, in any of the versions."""
    numbers, splits = map(np.array, zip(*sorted(pair for each in versions for pair in each.items()), strict=True))
    assert set(splits) == {"train", "dev", "test"}
    assert not numbers[1:][(splits[1:] != splits[:-1]) & (np.diff(numbers) < within)].tolist()


def test_a_copy_whose_steps_show_other_frames_shares_the_splits_of_its_original(captures):
    captures.add("a.mp4")
    captures.add_trimmed("b.mp4", 331)
    captures.add_trimmed("short.mp4", 812, "-t 7")
    splits = captures.build()
    assert {number % 3 for number in splits} == {0, 1, 2}
    assert_apart(splits)
    assert list(splits.values()).count("train") / len(splits) == pytest.approx(0.4, abs=0.2)


@pytest.mark.parametrize(("name", "in_new_store"), [("a.mp4", False), ("b.mp4", False), ("b.mp4", True)])
def test_a_copy_that_replaces_its_original_keeps_the_splits_at_any_rate(captures, name, in_new_store):
    captures.add("a.mp4")
    before = captures.build()
    captures.remove("a.mp4")
    captures.add_trimmed(name, 331)
    if in_new_store:
        shutil.rmtree(captures.project.store)
    for rate in (20, 7):
        after = captures.build(rate=rate)
        assert after.keys() - before.keys()
        assert_apart(before, after)
        assert not captures.warnings & MOVES


def test_an_original_that_comes_after_its_copy_follows_it(captures):
    captures.add_trimmed("b.mp4", 332)
    before = captures.build()
    captures.add("a.mp4")
    after = captures.build()
    assert before.items() <= after.items()
    assert min(after) == 0
    assert_apart(after)
    assert not captures.warnings & MOVES


@pytest.mark.parametrize("was_uneven", [False, True])
def test_a_video_that_is_encoded_again_at_another_frame_rate_keeps_its_blocks_by_time(captures, was_uneven):
    every_fourth_at_first = """-vf "select='gt(t,20)+not(mod(n,4))'" -vsync passthrough"""
    captures.add("a.mp4", after=f"{every_fourth_at_first} {H264}" if was_uneven else "-c copy")
    before = captures.build()
    captures.add("a.mp4", after=f"-vf framestep=2 {H264} -crf 30")
    assert_apart(before, captures.build(), within=GAP // 2)
    assert not captures.warnings & MOVES


@pytest.mark.parametrize("menu_seconds", [2, 7])
def test_sessions_that_open_with_the_same_menu_are_not_joined(captures, tmp_path, menu_seconds):
    for name, first in (("train/a.mp4", 0), ("test/b.mp4", OTHER_PLAY)):
        (captures.project.captures / name).parent.mkdir()
        numbers = [*[MENU] * menu_seconds * FPS, *range(first, first + 10 * FPS)]
        captures.add(name, source=film(tmp_path, "menu.mp4", numbers))
    splits = captures.build()
    assert {(number >= OTHER_PLAY, split) for number, split in splits.items()} == {(False, "train"), (True, "test")}
    assert len(splits) == 2 * 10 * 20


def test_a_cut_takes_only_its_own_rows_and_diff_shows_it(captures, cli):
    captures.add("a.mp4")
    captures.add_trimmed("b.mp4", 331)
    before, first = captures.build(), captures.version
    captures.cuts = '[[cut]]\nrecording = "b.jsonl"\nrows = [100, 300]\n'
    cut = range(331 + 3 * 100, 331 + 3 * 300, 3)
    assert captures.build() == {number: split for number, split in before.items() if number not in cut}
    found = json.loads(cli("diff", first.name, captures.version.name, "--json").stdout)
    assert len(found["edits"]["added"]) == 1
    assert {old["recording"] for old, _ in found["episodes"]["changed"]} == {"b.jsonl"}
    assert not found["episodes"]["moved"]


def hashes_by_number(file, every):
    video = opened(file)
    with SessionSink(None, lambda _: None, Limits(LimitSettings()), None) as sink:
        steps, times = np.arange(0, len(video.times), every), video.times - video.times[0]
        frames = store_frames(video, steps, times, video.duration, sink)[1]
    frames["time"] = np.array(shown_in(opened(file)))[np.searchsorted(times, frames["time"])]
    return dict(zip(frames["time"].astype(int).tolist(), frames["hash"].tolist(), strict=True))


@pytest.mark.parametrize(
    ("codec", "copies"),
    [
        (H264, ["b.mp4", "b.mkv", "b.flv", "-bsf:v h264_mp4toannexb b.avi"]),
        (f"{H264}:b-pyramid=none:open-gop=1", ["b.mp4", "b.mkv"]),
        ("-pix_fmt yuv420p10le -c:v libvpx-vp9 -g 50 -deadline realtime", ["b.mkv"]),
    ],
)
def test_a_frame_has_a_hash_of_its_own_which_no_container_trim_or_rate_changes(tmp_path, codec, copies):
    whole = hashes_by_number(film(tmp_path, "a.mp4", range(200), codec), every=1)
    assert len(set(whole.values())) == len(whole) > 190
    for number, copy in enumerate(copies):
        ffmpeg(tmp_path, f"-ss {(62 + number) / FPS} -i a.mp4 -frames:v {90 + number} -c copy {copy}")
        part = hashes_by_number(tmp_path / copy.split()[-1], every=3)
        assert list(part) == list(range(min(part), max(part) + 1))
        assert len(part) > 60
        assert part.items() <= whole.items()
