from itertools import repeat

import numpy as np
import pytest

from compact import pictures
from compact.pictures import as_jpeg, entries_of, filmed, from_jpeg, paletted, tiled, unpacked
from playmill.model.errors import PlaymillError
from playmill.normalize.picks import BLANK, Picks
from playmill.storage import codecs
from playmill.storage.codecs import Original
from playmill.storage.packs import Pack, PackWriter, decoding_together
from support import reference


def pack(frames, quality=None, originals=(), **options):
    writer = PackWriter((parts := []).append, quality, **options)
    for frame, original in zip(np.ascontiguousarray(frames), originals or repeat(None), strict=False):
        writer.add(frame, original)
    writer.finish()
    return b"".join(parts)


def read(content, like, slots=None):
    store = Pack(np.frombuffer(content, np.uint8), "a.pack", like.shape[3], like.dtype.name)
    slots = np.arange(len(like)) if slots is None else slots
    store.read(slots, out := np.empty((len(slots), *like.shape[1:]), like.dtype))
    return out


def codecs_of(content):
    return [entry[3] for entry in entries_of(content)]


@pytest.mark.parametrize("seed", range(12))
def test_any_frames_come_back_with_their_bits_in_any_order(seed):
    random = np.random.default_rng(seed)
    shape, dtype = random.integers(1, 70, 2), ["uint8", "uint8", "uint16", "float32"][seed % 4]
    kinds = [make(seed, 25, shape) for make in (filmed, paletted, tiled)]
    frames = np.concatenate([*kinds, paletted(seed, 5, shape, colours=257), np.zeros((2, *shape, 3), np.uint8)])
    frames = np.ascontiguousarray(frames[..., np.arange([3, 1, 4, 3, 2][seed % 5]) % 3], dtype)
    if dtype == "float32":
        frames[0, 0, 0] = -0.0
    content, slots = pack(frames), random.integers(len(frames), size=100)
    reference.assert_same_bits(read(content, frames, slots), frames[slots])
    reference.assert_same_bits(unpacked(content, frames.shape[3], dtype), frames)


@pytest.mark.parametrize(("colours", "is_paletted"), [(256, True), (257, False)])
def test_a_palette_holds_256_colours_and_no_more(colours, is_paletted):
    frames = paletted(0, 2, (64, 64), colours)
    assert len(np.unique(frames[0].reshape(-1, 3), axis=0)) == colours
    assert (codecs_of(content := pack(frames))[0] == pictures.PALETTE) == is_paletted
    assert np.array_equal(read(content, frames), frames)


def test_each_stream_gets_the_codec_that_suits_it_even_after_a_black_start():
    black = np.zeros((3, *pictures.SHAPE, 3), np.uint8)
    for frames, codec in [(filmed(0), pictures.ROWS), (paletted(0), pictures.PALETTE)]:
        assert codecs_of(pack(np.concatenate([black, frames])))[3:] == [codec] * len(frames)
    assert set(codecs_of(pack(tiled(0)))) == {pictures.PLAIN}


@pytest.mark.parametrize(("channels", "is_bgr"), [(3, False), (3, True), (1, False)])
def test_a_quality_loses_as_much_as_pillows_jpeg_does_in_fewer_bytes(channels, is_bgr):
    frames, order = filmed(0)[..., :channels], slice(None, None, -1 if is_bgr else 1)
    jpegs = [as_jpeg(frame[..., order], quality=60) for frame in frames]
    content = pack(frames, 60, is_bgr=is_bgr)
    ours, theirs = read(content, frames), np.stack(list(map(from_jpeg, jpegs)))[..., order]
    assert np.std(ours - np.float32(frames)) == pytest.approx(np.std(theirs - np.float32(frames)), rel=0.05)
    assert np.array_equal(unpacked(content, channels), read(content, frames))
    assert len(content) < 0.7 * sum(map(len, jpegs))


def test_a_quality_loses_nothing_where_exact_frames_are_smaller():
    frames = np.concatenate([tiled(0), filmed(0)])
    found = read(pack(frames, 75), frames)
    assert (found == frames).all(axis=(1, 2, 3)).tolist() == [True] * 6 + [False] * 6


@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"progressive": True}, {"quality": 30, "optimize": True}])
def test_a_recorders_jpeg_keeps_its_bytes_in_either_channel_order(options):
    jpegs = [as_jpeg(frame, **options) for frame in filmed(0)]
    for order in (1, -1):
        frames = np.stack(list(map(from_jpeg, jpegs)))[..., ::order]
        content = pack(frames, originals=list(map(Original, jpegs)))
        assert content.startswith(b"".join(jpegs))
        assert np.array_equal(read(content, frames), frames)


def test_an_original_that_would_not_give_the_frame_is_not_used():
    frames = filmed(0, 4)
    others = [as_jpeg(frames[0]), b"", as_jpeg(frames[2])[:300], as_jpeg(frames[3, :9])]
    assert pack(frames, originals=list(map(Original, others))) == pack(frames)


def test_a_batch_decodes_each_of_its_frames_once_and_in_one_call(monkeypatch):
    recorded, calls, decompress = [filmed(0), paletted(1), tiled(2)], [], codecs.decompress
    packs = [Pack(np.frombuffer(pack(each), np.uint8), "", 3, "uint8") for each in recorded]
    monkeypatch.setattr(codecs, "decompress", lambda content, size: calls.append(size) or decompress(content, size))
    numbers, slots = np.int32([2, 0, 0, 1, 0, 2, 1]), np.int32([5, 1, 1, BLANK, 3, 5, 0])
    picks = decoding_together(Picks(packs.__getitem__, numbers, slots), recorded[0].shape[1:], "uint8")
    found = picks.gather(np.empty((7, *recorded[0].shape[1:]), np.uint8))
    assert np.array_equal(found, [recorded[n][slot] * (slot != BLANK) for n, slot in zip(numbers, slots, strict=True)])
    assert calls == [3 * recorded[0][0].size + 768 + 40 * 56]


@pytest.mark.parametrize("quality", [None, 70])
def test_damage_gives_frames_or_the_files_name_and_never_a_crash(quality):
    frames, random, refused = np.concatenate([filmed(0, 2), paletted(0, 2), tiled(0, 2)]), np.random.default_rng(0), 0
    sound = pack(frames, quality)
    for at in [*random.integers(len(sound), size=100), *range(-128, 0)]:
        content = bytearray(sound)
        content[at] ^= 1 << random.integers(8)
        try:
            read(bytes(content), frames)
        except PlaymillError as error:
            refused += str(error).startswith("a.pack is damaged")
    assert refused > 80


def test_zstd_frames_of_another_size_are_refused():
    content = np.frombuffer(codecs.compress(np.zeros(100, np.uint8)), np.uint8)
    for size in (99, 101):
        with pytest.raises(OSError, match="ZSTD"):
            codecs.decompress(content, size)


def test_of_several_packs_the_damaged_one_is_named():
    frames = filmed(0)
    contents = {"sound": pack(frames), "rotten": b"\0" + pack(frames)[1:]}
    packs = [Pack(np.frombuffer(content, np.uint8), name, 3, "uint8") for name, content in contents.items()]
    picks = decoding_together(Picks(packs.__getitem__, np.int32([0, 1]), np.int32([0, 0])), frames.shape[1:], "uint8")
    with pytest.raises(PlaymillError, match=r"^rotten is damaged"):
        picks.gather(np.empty_like(frames[:2]))
