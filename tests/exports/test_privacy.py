"""No export holds a frame that was cut, a pixel that is masked, or the text of a note."""

import io
import json
import tarfile

import av
import minari
import numpy as np
import pyarrow.parquet as pq
import pytest

from support.editing import table, write_edits

SHADE, SECRET = 60, 250
STEPS, HEIGHT, WIDTH = 12, 32, 48
NOTE = "my mail was open here"


def pictures_in(out, layout):
    """Every picture of each camera, as (n, height, width, channels)."""
    if layout == "minari":
        seen = [each.observations for each in minari.MinariDataset(out / "data")]
        return {name: np.concatenate([each[name] for each in seen]) for name in ("screen", "rear")}
    if layout == "lerobot":
        return {name: frames_in(out / f"videos/observation.images.{name}") for name in ("screen", "rear")}
    with tarfile.open(out / "train-000000.tar") as archive:
        arrays = {each.name: archive.extractfile(each).read() for each in archive}
    return {
        name: np.concatenate(
            [np.load(io.BytesIO(each)) for key, each in arrays.items() if key.endswith(end)]
        ).transpose(0, 2, 3, 1)
        for name, end in {"screen": ".frames.npy", "rear": ".frames.rear.npy"}.items()
    }


def frames_in(folder):
    frames = []
    for file in sorted(folder.rglob("*.mp4")):
        with av.open(file) as video:
            frames += [each.to_ndarray(format="rgb24") for each in video.decode(video=0)]
    return np.array(frames)


def dull_pictures():
    """They have a row more than there are actions, which is the episode's last observation."""
    shades = SHADE + np.arange(STEPS + 1, dtype=np.uint8)[:, None, None, None]
    return {
        name: shades + np.full((HEIGHT, WIDTH, 3), number, np.uint8) for number, name in enumerate(("screen", "rear"))
    }


def build(project, pictures, **settings):
    project.record_arrays("train/a.npz", **pictures, actions=np.random.default_rng(0).normal(size=(STEPS, 2)))
    return project.build(arrays={"observations": list(pictures)}, dtype="uint8", **settings)


@pytest.mark.parametrize("layout", ["minari", "lerobot", "webdataset"])
@pytest.mark.parametrize(
    ("settings", "shrink"),
    [
        ({"storage": "raw"}, 1),
        ({"storage": "compact", "flip_vertical": True}, 1),
        ({"storage": "compact", "flip_vertical": True, "compact": {"size": [HEIGHT // 2, WIDTH // 2]}}, 2),
        ({"storage": "video", "flip_vertical": True, "video": {"size": [HEIGHT // 2, WIDTH // 2], "quality": 100}}, 2),
    ],
    ids=["raw", "flipped", "flipped and shrunk", "video"],
)
def test_masked_pixels_are_zero_and_the_others_are_kept(project, cli, layout, settings, shrink):
    boxes = {"screen": np.array([0, 8, 0, 16]), "rear": np.array([16, 32, 32, 48])}
    pictures = dull_pictures()
    for name, (top, bottom, left, right) in boxes.items():
        upright = pictures[name][:, ::-1] if settings.get("flip_vertical") else pictures[name]
        upright[:, top:bottom, left:right] = SECRET
    masks = {name: {"mask": (box // shrink).tolist()} for name, box in boxes.items()}
    build(project, pictures, recipe=masks["screen"], recipes={"frames.rear": masks["rear"]}, **settings)
    assert cli("export", layout, "out").exit_code == 0

    loss = 16 if layout == "lerobot" else 0
    for name, found in pictures_in(project.folder / "out", layout).items():
        (top, bottom, left, right), is_masked = boxes[name] // shrink, np.zeros(found.shape[1:3], bool)
        is_masked[top:bottom, left:right] = True
        assert len(found) == STEPS + (layout == "minari")
        assert found[:, is_masked].max() <= loss
        assert SHADE - loss <= found[:, ~is_masked].min() <= found.max() <= SHADE + STEPS + 1 + loss


def test_lerobots_statistics_are_of_the_masked_pictures(project, cli):
    pictures = dull_pictures()
    pictures["screen"][:, :8] = SECRET
    build(project, pictures, storage="raw", recipe={"mask": [0, 8, 0, WIDTH]})
    assert "under the recipe's mask" in cli("export", "lerobot", "out").stderr
    pictures["screen"][:, :8] = 0
    whole = json.loads((project.folder / "out/meta/stats.json").read_text())["observation.images.screen"]
    (episode,) = pq.read_table(project.folder / "out/meta/episodes/chunk-000/file-000.parquet").to_pylist()
    for name, measure in {"max": np.max, "mean": np.mean}.items():
        for found in (whole[name], episode[f"stats/observation.images.screen/{name}"]):
            np.testing.assert_allclose(np.ravel(found), measure(pictures["screen"][:STEPS] / 255))


@pytest.mark.parametrize("layout", ["minari", "lerobot", "webdataset"])
@pytest.mark.parametrize(
    ("storage", "cuts"),
    [
        *(("compact", cuts) for cuts in ([[0, 2], [5, 7]], [[STEPS - 2, STEPS]], [[STEPS, STEPS + 1]])),
        ("video", [[0, 2], [5, 7], [STEPS, STEPS + 1]]),
    ],
    ids=str,
)
def test_no_cut_frame_and_no_note_is_exported(project, cli, layout, storage, cuts):
    pictures, cut = dull_pictures(), [row for each in cuts for row in range(*each)]
    for frames in pictures.values():
        frames[cut] = SECRET
    edits = [table(recording="train/a.npz", rows=rows, note=NOTE) for rows in cuts]
    write_edits(project, *edits, table("note", recording="train/a.npz", rows=[3, 4], note=NOTE))
    build(project, pictures, storage=storage, stack=3)
    assert cli("export", layout, "out", "--json").answer["samples"] == len(set(range(STEPS)) - set(cut))
    assert all(found.max() < SECRET / 2 for found in pictures_in(project.folder / "out", layout).values())
    for file in (each for each in (project.folder / "out").rglob("*") if each.is_file()):
        text = str(pq.read_table(file).to_pylist()).encode() if file.suffix == ".parquet" else file.read_bytes()
        assert NOTE.encode() not in text
