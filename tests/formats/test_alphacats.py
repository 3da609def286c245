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
    ("member", "place", "added", "fault"),
    [
        ("Y_policy", (3, 30), 1e-6, ("illegal_policy", "row 3", "move 30", "X_output_mask")),
        ("Y_policy", (2, 0), 0.002, ("illegal_policy", "row 2", "1.002")),
        ("X_hands", (4, 7), np.nan, ("not_finite", "X_hands", "NaN", "step 4")),
    ],
)
def test_a_wrong_value_is_named_with_its_row(project, rejection, member, place, added, fault):
    batch = alphacats(5)
    batch[member][place] += added
    (project.captures / "a.npz").write_bytes(flat_npz(batch))
    rejection(*fault)


def test_a_member_that_is_short_or_missing_is_named(project, rejection):
    batch, path = alphacats(5), project.captures / "a.npz"
    hands = batch.pop("X_hands")
    path.write_bytes(flat_npz(batch))
    rejection("bad_batch", "X_hands")
    path.write_bytes(flat_npz(batch | {"X_hands": hands[:4]}))
    rejection("bad_batch", "X_hands (276,) float32", "5 samples")
