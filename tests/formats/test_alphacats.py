import numpy as np
import pytest

from formats.handmade import alphacats, flat_npz
from support import reference


def test_flat_members_get_their_shapes_and_no_stack_axis(project, columns):
    batch = alphacats(5)
    batch["Y_policy"][1, 0] += 0.0009
    (project.captures / "a.npz").write_bytes(flat_npz(batch))
    found = columns()
    for name, expected in batch.items():
        reference.assert_same_bits(found[name], expected)


@pytest.mark.parametrize(
    ("member", "place", "added", "reason"),
    [
        ("Y_policy", (3, 30), 1e-6, "row 3 of Y_policy gives weight to move 30, which X_output_mask forbids"),
        ("Y_policy", (2, 0), 0.002, "row 2 of Y_policy sums to 1.002"),
        ("X_hands", (4, 7), np.nan, "X_hands holds a NaN at step 4"),
    ],
)
def test_a_wrong_value_is_named_with_its_row(project, rejection, member, place, added, reason):
    batch = alphacats(5)
    batch[member][place] += added
    (project.captures / "a.npz").write_bytes(flat_npz(batch))
    assert reason in rejection()


def test_a_member_that_is_short_or_missing_is_named(project, rejection):
    batch, path = alphacats(5), project.captures / "a.npz"
    hands = batch.pop("X_hands")
    path.write_bytes(flat_npz(batch))
    assert "without X_hands" in rejection()
    path.write_bytes(flat_npz(batch | {"X_hands": hands[:4]}))
    assert "X_hands (276,) float32 does not hold 5 samples" in rejection()
