"""Every later release must pass these on the committed versions, without making them again."""

from pathlib import Path

import numpy as np

import playmill
from compact.pictures import entries_of, from_jpeg, unpacked
from compact.playing import in_order
from stores.make_format_2_packs import drawn

FOLDER = Path(__file__).parent / "format-2-packs"


def test_every_codec_is_among_them():
    assert {entry[3] for file in FOLDER.glob("*/frames/*") for entry in entries_of(file.read_bytes())} == {*range(5)}


def test_the_lossless_version_has_the_recorded_bits():
    assert np.array_equal(in_order(FOLDER / "lossless"), np.concatenate(drawn()))


def test_the_lossy_version_has_what_the_manuals_reader_finds_and_that_is_near_the_recording():
    found = in_order(FOLDER / "lossy")
    stored = np.concatenate([unpacked(file.read_bytes()) for file in FOLDER.glob("lossy/frames/*")])
    assert sorted(map(bytes, found)) == sorted(map(bytes, stored))
    halved = drawn()[0].reshape(2, 20, 2, 28, 2, 3).mean(axis=(2, 4))
    assert np.abs(found[:2] - halved).mean() < 3


def test_the_strips_have_their_jpegs_pixels():
    data = playmill.open_dataset(FOLDER / "strips")
    for sample, row in zip(data[:]["frames"], data.labels["index"], strict=True):
        recorded = from_jpeg((FOLDER / f"captures/drive/{row}_{row}.jpeg").read_bytes())
        assert np.array_equal(np.hstack(sample.transpose(0, 2, 3, 1)), recorded)
