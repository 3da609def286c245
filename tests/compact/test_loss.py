from functools import partial

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import playmill
from compact.pictures import filmed
from compact.playing import PIXELS, compact, frame_files, in_order, record
from formats.writers import write, write_video
from loading.made import assert_same_batch, joined
from playmill.model.errors import SettingsError
from playmill.versions.manifest import read_manifest
from support.project import Project, codes
from support.recordings import save_rows
from support.reference import KEYS

SEVERAL = {"arrays": {"observations": ["screen", "depth", "objects", "state"]}, "dtype": "float32"}


def record_several(project):
    random = np.random.default_rng(0)
    seen = {
        "screen": filmed(0),
        "depth": random.integers(0, 1 << 16, (6, 40, 56), np.uint16),
        "objects": filmed(1)[..., 0],
        "state": random.random((6, 2), np.float32),
    }
    project.record_arrays("a.npz", **seen, actions=np.arange(6))
    return seen


def test_a_size_shrinks_by_area_and_never_enlarges(project):
    frames = record(project)
    for size, (height, width) in [([13, 21], (13, 21)), ([20, 500], (20, 56))]:
        wanted = [cv2.resize(each, (width, height), interpolation=cv2.INTER_AREA) for each in np.float32(frames)]
        assert np.abs(in_order(project.build(**compact(size=size))) - wanted).max() <= 0.501


def test_depth_and_object_numbers_are_never_blurred_or_averaged(project):
    seen = record_several(project)
    for loss, kept in [({"quality": 30}, np.s_[:]), ({"quality": 30, "size": [20, 28]}, np.s_[:, 1::2, 1::2])]:
        version = project.build(**compact(**loss) | SEVERAL)
        assert np.array_equal(in_order(version, "frames.depth")[..., 0], seen["depth"][kept])
        assert np.array_equal(np.rint(255 * in_order(version, "frames.objects")[..., 0]), seen["objects"][kept])


def test_a_playing_agent_gets_the_bits_of_the_shrunk_samples_from_frames_of_full_size(project):
    seen, windows = record_several(project), {"frames": [-2, 0]}
    recipe = {"crop": [2, 12, 0, 20], "mean": "train", "std": "train"}
    version = project.build(**compact(size=[13, 21]) | SEVERAL, recipe=recipe, flip_vertical=True)
    data = playmill.open_dataset(version, windows=windows)
    live = playmill.Preprocessor.from_dataset(version, windows=windows)
    for position, row in data.labels["index"].sort_values().items():
        pushed = live.push({name: steps[row] for name, steps in seen.items()})
        assert pushed["frames"].shape == (2, 3, 10, 20)
        assert_same_batch(pushed, {name: data[position][name] for name in pushed})


def test_train_statistics_are_of_the_frames_that_the_model_gets(project):
    record(project)
    for loss in ({}, {"quality": 5}, {"size": [3, 4]}):
        settings = compact(**loss) | {"dtype": "float64", "recipe": {"mean": "train", "std": "train"}}
        frames = in_order(project.build(**settings))
        assert frames.mean(axis=(0, 1, 2)) == pytest.approx(0, abs=1e-9)
        assert frames.std(axis=(0, 1, 2)) == pytest.approx(1)


def test_splits_leaks_motion_and_findings_are_those_of_the_recorded_pixels(project):
    frames = filmed(0, 170)
    frames[60:130] = frames[60]
    for number, start in enumerate([0, 24, 48, 140]):
        stop = start + {48: 90}.get(start, 24)
        rows = [[*frames[at : at + 5].copy(), np.array(KEYS[at // 3 % 4])] for at in range(start, stop)]
        save_rows(project.captures / f"{['train', 'test'][number % 2]}/{number}.npz", rows)
    exact = project.build(storage="raw")
    lossy = Project(project.folder / "b")
    version = lossy.build(captures=str(project.captures), storage="compact", compact={"quality": 1, "size": [2, 2]})
    assert read_manifest(exact).dropped["shared_frame"]
    assert len(pd.read_parquet(exact / "findings.parquet"))
    for table in exact.rglob("*.parquet"):
        assert table.read_bytes() == (version / table.relative_to(exact)).read_bytes()
    assert len(frame_files(lossy)) == 1


def test_bgr_frames_are_coded_as_the_colours_that_they_are(project):
    record(project, make=lambda seed: filmed(seed)[..., ::-1])
    record(as_rgb := Project(project.folder / "b"))
    wanted = in_order(as_rgb.build(**compact(quality=50)))
    assert np.array_equal(in_order(project.build(**compact(quality=50), channel_order="bgr")), wanted)


def test_windows_padding_and_augmentation_have_raws_bits(project):
    record(project)
    augment, epochs = playmill.Augment(2, 0.3, 0.3, 0.3), []
    for storage in ("raw", "compact"):
        version = project.build(storage=storage, recipe={"resize": [9, 11]})
        data = playmill.open_dataset(version, windows={"frames": [-9, -1, 0]}, pad="zeros")
        only_blank = playmill.open_dataset(version, windows={"frames": [-9]}, pad="zeros")
        epochs.append(joined(data.batches(5, augment=augment, workers=5)) | {"blank": only_blank[:]["frames"]})
    assert_same_batch(*epochs)


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        (PIXELS | {"compact": {"quality": 9}}, ["compact_unused"]),
        (compact(size=[40, 99]), ["compact_size_unused"]),
        (compact(size=[20, 20]) | {"recipe": {"crop": [0, 9, 0, 9]}}, ["boxes_count_shrunk_pixels"]),
        (compact(quality=9, size=[20, 20]), []),
    ],
)
def test_a_setting_that_may_surprise_gets_a_warning(project, settings, wanted):
    record(project)
    assert [each.code for each in project.build_and_warn(**settings)[1] if "compact" in each.text] == wanted


def test_a_quality_with_no_picture_to_code_gets_a_warning(project):
    record(project, make=lambda seed: np.float32(filmed(seed)) / 255)
    assert "compact_quality_unused" in codes(project.build_and_warn(**compact(quality=9) | {"dtype": "float32"})[1])


def test_a_crop_that_fits_only_the_recorded_size_names_the_setting(project):
    record(project)
    with pytest.raises(SettingsError, match=r"20×28.*compact\.size"):
        project.build(**compact(size=[20, 28]), recipe={"crop": [0, 40, 0, 56]})


def test_a_recipe_that_looks_for_exact_colours_refuses_a_loss(project):
    record(project)
    with pytest.raises(SettingsError, match=r"snake looks for exact colours, which compact\.quality=90"):
        project.build(storage="compact", compact={"quality": 90}, recipe="snake")


def test_frames_that_are_pushed_upside_down_are_shrunk_as_the_recordings_were(project):
    seen, version = record_several(project), project.build(**compact(size=[20, 28]) | SEVERAL)
    first = {name: steps[0] for name, steps in seen.items()}
    turned = {name: each[::-1] if each.ndim > 1 else each for name, each in first.items()}
    live = partial(playmill.Preprocessor.from_dataset, version)
    assert_same_batch(live(flip_vertical=True).push(turned), live().push(first))


def test_a_mirror_swaps_packed_cameras_as_it_does_plain_ones(project):
    project.record_arrays("a.npz", left=filmed(0), right=filmed(1), actions=np.arange(6))
    augment, epochs = playmill.Augment(flip=0.5, swap=[("left", "right")]), []
    for storage in ("raw", "compact"):
        version = project.build(storage=storage, arrays={"observations": ["left", "right"]})
        epochs.append(joined(playmill.open_dataset(version).batches(6, augment=augment)))
    assert_same_batch(*epochs)


def test_a_flag_turns_a_files_loss_off_and_a_wrong_quality_gets_the_range(project):
    write(project.folder / "playmill.toml", 'storage = "compact"\ncompact = { quality = 50, size = [20, 28] }\n')
    assert str(project.settings(**{"compact.quality": ""}).compact) == "compact.size=[20, 28]"
    assert str(project.settings(**{"compact.size": ""}).compact) == "compact.quality=50"
    for wrong in (0, 0.9, 101, "high"):
        with pytest.raises(SettingsError, match="from 1 to 100"):
            project.settings(**{"compact.quality": wrong})


def test_the_commands_draw_from_lossy_sessions(project, cli):
    record(project)
    write(project.folder / "playmill.toml", 'storage = "compact"\ncompact = { quality = 50, size = [20, 28] }\n')
    sample = playmill.open_dataset(project.build(**compact(quality=50, size=[20, 28])))[0]["sample_id"]
    assert cli("trace", sample, "--preview", "a.png").exit_code == cli("report").exit_code == 0
    assert (project.folder / "a.png").exists()


@pytest.mark.parametrize("kind", ["video", "large", "small"])
def test_init_proposes_video_storage_for_video_and_compact_for_large_collections(project, cli, monkeypatch, kind):
    if kind == "video":
        write_video(project.captures / "play.mp4", filmed(0))
        write(project.captures / "play.csv", "action\n" + "0\n1\n" * 3)
    else:
        frames = record(project, range(12))
        monkeypatch.setattr(
            "playmill_cli.commands.init._LARGE_BYTES", frames.nbytes * (0.9 if kind == "large" else 1.1)
        )
    assert cli("init", "--json").answer["fitted"].get("storage") == {"video": "video", "large": "compact"}.get(kind)


@pytest.mark.parametrize(
    ("shape", "flags", "fitted"),
    [
        ((596, 468), [], {"storage": "compact", "compact.size": [224, 176]}),
        ((360, 640), ["--set=storage=video"], {"video.size": [128, 224]}),
        ((360, 640), ["--set=storage=raw"], {}),
        ((120, 160), [], {}),
    ],
)
def test_init_shrinks_large_screenshots_in_proportion(project, cli, shape, flags, fitted):
    for number in range(24):
        (folder := project.captures / ("left", "right")[number % 2]).mkdir(exist_ok=True)
        Image.fromarray(np.full((*shape, 3), 10 * number, np.uint8)).save(folder / f"{number}.png")
    answer = cli("init", "--json", *flags).answer["fitted"]
    assert {key: value for key, value in answer.items() if key == "storage" or key.endswith(".size")} == fitted
