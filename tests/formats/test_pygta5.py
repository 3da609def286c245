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
def test_nine_entries_are_keys_and_frames_are_bgr_or_grey(save, columns, shape):
    frames = save(np.eye(9, dtype=int).tolist(), shape)
    found = columns()
    assert found["label_name"].tolist() == ["W", "S", "A", "D", "AW", "DW", "AS", "DS", "none"]
    assert found["label"].tolist() == [3, 4, 1, 2, 5, 7, 6, 8, 0]
    reference.assert_same_bits(
        found["frames"][:, 0], [reference.unit(np.atleast_3d(frame)[..., ::-1]) for frame in frames]
    )


def test_other_lengths_keep_their_position_and_a_row_that_is_not_one_hot_is_dropped(project, save, columns):
    save([[0, 0, 1], [1, 1, 0], [1, 0, 0], [0, 0, 0]])
    assert columns()["label"].tolist() == [2, 0]
    dropped, no_key, several = project.verdicts()["training_data-1.npy"].warnings
    assert (dropped.code, "2 of 4" in dropped.text) == ("rows_without_class", True)
    assert (no_key.code, '"label"' in no_key.text) == ("rows_with_no_key", True)
    assert (several.code, '"buttons"' in several.text) == ("rows_with_several_keys", True)


def test_a_fork_can_have_a_class_for_no_key_or_several_keys_at_once(save, columns):
    save(keys := [[0, 0, 1], [1, 1, 0], [1, 0, 0], [0, 0, 0]])
    assert columns(arrays={"action_kind": "label"})["label_name"].tolist() == ["2", "0", "none"]
    assert columns(arrays={"action_kind": "buttons"})["branches"].tolist() == keys


def test_a_fork_that_saves_rgb_sets_channel_order(save, columns):
    frames = save([[0, 1], [1, 0]])
    reference.assert_same_bits(columns(channel_order="rgb")["frames"][:, 0], list(map(reference.unit, frames)))


@pytest.mark.parametrize("spell", [list, np.array])
def test_a_fork_may_save_a_vector_in_place_of_the_frame(project, columns, spell):
    rows = [[spell([step / 2, 1.0, -2.0, 0.0]), [step % 2, 1 - step % 2]] for step in range(9)]
    np.save(project.captures / "a.npy", object_table(rows))
    found = columns()
    assert found["obs"][:, 0].tolist() == [list(row[0]) for row in rows]
    assert found["label"].tolist() == [1 - step % 2 for step in range(9)]


def test_there_is_no_timeline_to_stack_or_to_follow(project, save, columns):
    save([[0, 1], [1, 0]])
    assert not columns().keys() & {"terminated", "truncated", "next_sample_id"}
    with pytest.raises(PlaymillError, match="stack"):
        project.build(stack=2)
