import json

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from formats.writers import picture, write
from playmill_cli.main import app
from support import reference

V3 = ["2_1.jpeg", "9_5.JPG", "10_8.jpeg"]


@pytest.fixture
def save(project):
    """Save pictures of five 6×8 frames, and return the tensor that each should give."""
    random = np.random.default_rng(0)

    def save(folder, names, width=40):
        (project.captures / folder).mkdir(exist_ok=True)
        tensors = []
        for path in (project.captures / folder / name for name in names):
            Image.fromarray(random.integers(0, 256, (6, width, 3), np.uint8)).save(path, "JPEG")
            with Image.open(path) as picture:
                tensors.append([reference.tedd(rgb[..., ::-1]) for rgb in np.array_split(np.array(picture), 5, 1)])
        return tensors

    return save


@pytest.mark.parametrize("names", [V3, ["K2%0_0_0_3_1.jpeg", "K9%1_2_3_4_5.jpeg", "K10%0_0_0_0_8.jpeg"]])
def test_a_folder_is_one_recording_in_the_order_of_its_numbers(save, columns, names):
    expected = save("drive", names)
    found = columns()
    assert (found["label"].tolist(), set(found["recording"]), "action" in found) == ([1, 5, 8], {"drive"}, False)
    reference.assert_same_bits(found["frames"], expected)


def test_a_controller_gives_its_last_action_and_the_nearest_label(save, columns):
    last = ["-0.75,-1.0,1.0", "0.25,0.5,-1", "1e-05,-1,-1"]
    save("drive", [f"C{n}%{'1,1,1_' * 4}{controls}.jpeg" for n, controls in enumerate(last)])
    found = columns()
    reference.assert_same_bits(found["action"], np.float32([[-0.75, 1], [0.25, -0.75], [1e-5, 0]]))
    assert found["label_name"].tolist() == ["AW", "S", "none"]


@pytest.mark.parametrize(
    ("name", "width", "kept", "cause"),
    [("0_3.jpeg", 40, -20, "JPEG"), ("0_9.jpeg", 40, None, "name"), ("0_3.jpeg", 41, None, "41")],
)
def test_a_bad_picture_is_dropped_with_a_warning(project, save, columns, name, width, kept, cause):
    expected = save("drive", V3)
    save("drive", [name], width)
    bad = project.captures / "drive" / name
    bad.write_bytes(bad.read_bytes()[:kept])
    (warning,) = project.verdicts()["drive"].warnings
    assert warning.code == "lost_pictures"
    assert all(each in warning.text for each in ("1 of 4", name, cause))
    found = columns()
    assert found["index"].tolist() == [1, 2, 3]
    reference.assert_same_bits(found["frames"], expected)


def test_two_sizes_in_a_folder_are_both_named(save, rejection):
    save("drive", V3)
    save("drive", ["11_0.jpeg"], 50)
    rejection("shape_changes", "6×8×3", "6×10×3", "11_0.jpeg")


def test_a_folder_named_for_a_split_is_pinned_to_it(project, save):
    for folder in ("train", "val", "test"):
        save(folder, V3)
    pins = {(sample["recording"], sample["split"]) for sample in project.samples()}
    assert pins == {("train", "train"), ("val", "dev"), ("test", "test")}


def test_a_changed_or_renamed_picture_is_so_in_the_next_version(project, save, columns):
    save("drive", V3)
    columns()
    (changed,) = save("drive", V3[:1])
    reference.assert_same_bits(columns()["frames"][0], changed)
    (project.captures / "drive/10_8.jpeg").rename(project.captures / "drive/10_7.jpeg")
    assert columns()["label"].tolist() == [1, 5, 7]


def test_pictures_share_a_dataset_with_npz_recordings(project, save, columns):
    expected = save("drive", V3)
    expected += [[reference.tedd(frame) for frame in row[:5]] for row in project.record("drive/a.npz", seed=1)]
    reference.assert_same_bits(columns()["frames"], expected)


def test_inspect_takes_a_folder(project, save, monkeypatch):
    save("drive", V3)
    monkeypatch.chdir(project.folder)
    answer = json.loads(CliRunner().invoke(app, ["inspect", "captures/drive", "--json"]).stdout)
    assert (answer["status"], answer["format"]) == ("valid", "tedd-jpeg")
    assert answer["classes"] == {"A": 1, "AW": 1, "DS": 1}
    assert not project.store.exists()


def test_the_converters_names_give_only_the_last_label(project):
    write(project.captures / "K12%-1_-1_-1_-1_3.jpeg", picture(np.zeros((6, 40, 3), np.uint8), "JPEG"))
    assert [sample["label"] for sample in project.samples(min_classes=1)] == [3]
