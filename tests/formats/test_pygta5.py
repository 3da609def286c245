import numpy as np
import pytest

from playmill.model.errors import PlaymillError
from support import reference
from support.recordings import object_table


@pytest.fixture
def save(project):
    def save(keys, shape=(6, 8, 3)):
        frames = np.random.default_rng(0).integers(0, 256, (len(keys), *shape), np.uint8)
        np.save(project.captures / "training_data-1.npy", object_table(list(zip(frames, keys, strict=True))))
        return frames

    return save


@pytest.mark.parametrize("shape", [(6, 8, 3), (6, 8)])
def test_nine_entries_are_keys_and_frames_are_rgb_or_grey(save, columns, shape):
    frames = save(np.eye(9, dtype=int).tolist(), shape)
    found = columns()
    assert found["label_name"].tolist() == ["W", "S", "A", "D", "AW", "DW", "AS", "DS", "none"]
    assert found["label"].tolist() == [3, 4, 1, 2, 5, 7, 6, 8, 0]
    reference.assert_same_bits(found["frames"][:, 0], [reference.unit(np.atleast_3d(frame)) for frame in frames])


def test_other_lengths_keep_their_position_and_a_row_that_is_not_one_hot_is_dropped(project, save, columns):
    save([[0, 0, 1], [1, 1, 0], [1, 0, 0], [0, 0, 0]])
    assert columns()["label"].tolist() == [2, 0]
    assert "dropped 2 of 4 rows" in project.verdicts()["training_data-1.npy"].warnings[0]


def test_there_is_no_timeline_to_stack_or_to_follow(project, save, columns):
    save([[0, 1], [1, 0]])
    assert not columns().keys() & {"terminated", "truncated", "next_sample_id"}
    with pytest.raises(PlaymillError, match="stack"):
        project.build(stack=2)
