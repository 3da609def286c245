"""A read of one long video that is killed or stopped goes on from the clips that it had saved."""

import random
import shutil
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest

from faults.running import contents, flags, posix_only, signalled
from faults.screen import FRAMES_A_STEP, record_screen
from formats.writers import B_FRAMES, numbered
from playmill.formats.containers import video_packets
from playmill.formats.reader import HASHES
from playmill.sessions.coding import coded_blocks
from playmill.storage.forms import Clipped
from playmill.storage.store import Store
from support.project import Project

CLIPS, FRAMES_A_CLIP = 16, 32 * FRAMES_A_STEP
CODINGS = {
    "closed": {"bf": "3", "g": "50", "x264-params": "b-adapt=0:scenecut=0"},
    "open": B_FRAMES,
    "refreshed": {"bf": "0", "x264-params": "intra-refresh=1:keyint=6:scenecut=0"},
    "slowly refreshed": {"bf": "0", "x264-params": "intra-refresh=1:keyint=50:scenecut=0"},
}


class Proxy:
    """Stands for one of PyAV's objects, whose methods cannot be patched."""

    def __init__(self, real, **own):
        vars(self).update(own, _real=real)

    def __getattr__(self, name):
        return getattr(self._real, name)

    def __setattr__(self, name, value):
        setattr(self._real, name, value)


@pytest.fixture
def decoded(monkeypatch):
    """The packets of the recording that are given to a decoder."""
    packets, real = [], video_packets.opened

    @contextmanager
    def opened(*arguments):
        with real(*arguments) as (container, stream):
            codec = stream.codec_context
            counting = Proxy(codec, decode=lambda packet: packets.append(packet) or codec.decode(packet))
            yield Proxy(container, demux=lambda _: container.demux(stream)), Proxy(stream, codec_context=counting)

    monkeypatch.setattr(video_packets, "opened", opened)
    return packets


def stored(project):
    found = contents(project.store / "sessions") | contents(project.store / "datasets")
    return {name: checksum for name, checksum in found.items() if not name.endswith("manifest.json")}


@pytest.fixture(scope="module")
def interrupted(tmp_path_factory):
    """For a coding and a signal: a project whose read got that signal, and what an undisturbed build stores."""

    @cache
    def play(coding, signal_name):
        project, clean = Project(tmp_path_factory.mktemp("interrupted")), Project(tmp_path_factory.mktemp("clean"))
        record_screen(project, 32 * CLIPS, CODINGS[coding])
        shutil.copytree(project.folder, clean.folder, dirs_exist_ok=True)
        clean.build(storage="video")
        arguments = ["run", *flags(project.captures, project.store, storage="video")]
        assert signalled(project.store, arguments, signal_name, "ingest", 65).returncode in (130, -9)
        shutil.rmtree(Store(project.store).being_read)  # Or the next read would be in a process of its own.
        return project, stored(clean)

    return play


def cut_short(content):
    return content[:-9]


def flipped(content):
    return content[:300] + bytes([content[300] ^ 4]) + content[301:]


@posix_only
@pytest.mark.crashes
@pytest.mark.parametrize(
    ("coding", "signal_name", "harm"),
    [
        *((coding, "SIGKILL", None) for coding in CODINGS),
        ("closed", "SIGINT", None),
        ("open", "SIGKILL", cut_short),
        ("open", "SIGKILL", flipped),
    ],
)
def test_it_skips_the_start_and_gives_the_same_bytes(project, interrupted, decoded, coding, signal_name, harm):
    original, expected = interrupted(coding, signal_name)
    shutil.copytree(original.folder, project.folder, dirs_exist_ok=True)
    saved = {int(each.stem): each for each in Store(project.store).partly_read.glob("*/*/*") if len(each.stem) < 3}
    sound = len(saved)
    assert CLIPS / 2 < sound < CLIPS
    if harm:
        sound -= 3
        saved[sound].write_bytes(harm(saved[sound].read_bytes()))
    decoded.clear()
    project.build(storage="video")
    assert stored(project) == expected
    assert (CLIPS - sound) * FRAMES_A_CLIP < len(decoded) < (CLIPS - sound + 4) * FRAMES_A_CLIP
    assert not Store(project.store).partly_read.exists()


def blocks_of(saved_in, is_wrong_after_a_jump=False):
    """Codes three blocks of 40 frames in all."""

    def read(request):
        for numbers in np.split(np.arange(40), [32, 36])[request.first_block :]:
            shown = numbers + 100 * (is_wrong_after_a_jump and request.first_block > 0)
            yield {"frames": numbered(shown), HASHES: shown.astype(np.uint64)}

    return [
        {name: each.tobytes() for name, each in block.items()} for block in coded_blocks(read, Clipped(50), saved_in)
    ]


def test_pictures_that_differ_after_a_jump_are_not_used(tmp_path):
    right = blocks_of(tmp_path)
    max(tmp_path.iterdir()).unlink()
    assert blocks_of(tmp_path, is_wrong_after_a_jump=True) == right


@pytest.mark.crashes
def test_no_flipped_bit_in_a_saved_piece_changes_the_result(tmp_path):
    right = blocks_of(tmp_path)
    sound = (piece := max(tmp_path.iterdir())).read_bytes()
    for byte in [*range(200), *range(len(sound) - 250, len(sound)), *random.Random(0).sample(range(len(sound)), 50)]:
        piece.write_bytes(sound[:byte] + bytes([sound[byte] ^ 1]) + sound[byte + 1 :])
        assert blocks_of(tmp_path) == right, byte
