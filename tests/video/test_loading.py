import pickle
import tracemalloc

import numpy as np
import pytest

import playmill
from formats.writers import numbered
from loading.made import assert_same_batch, ids, joined
from playmill.storage import h264
from support.editing import table, write_edits
from support.project import Project, codes
from video.films import WHOLE, psnr, record, shown, smooth

LENGTHS = [70, 1, 333, 32, 64, 100]
CLIP_MB = 32 * numbered([0]).size / 2 / 1e6
pytestmark = pytest.mark.filterwarnings("ignore:buffer_mb=")
SMALL = {"buffer_mb": 8 * CLIP_MB}


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    record(project := Project(tmp_path_factory.mktemp("video")), LENGTHS)
    return project.build(**WHOLE)


@pytest.fixture
def decoded(monkeypatch):
    calls, decode = [], h264.decode
    monkeypatch.setattr(h264, "decode", lambda *arguments: calls.append(decode(*arguments)))
    return calls


@pytest.mark.parametrize("pad", ["repeat", "zeros"])
def test_every_sample_comes_once_with_the_frames_of_its_own_steps(version, pad):
    data = playmill.open_dataset(version, windows=dict.fromkeys(["frames", "action"], (-40, -1, 0, 2)), pad=pad)
    epoch = joined(data.batches(16, **SMALL))
    assert sorted(epoch["action"][:, 2, 0].astype(int)) == list(range(sum(LENGTHS)))
    assert np.array_equal(shown(epoch["frames"]), epoch["action"][..., 0].astype(int))
    assert epoch["frames"][epoch["frames_is_pad"]].any() == (pad == "repeat")


def test_an_epoch_decodes_each_clip_about_once_within_its_buffer(version, decoded):
    data = playmill.open_dataset(version)
    next(data.batches(1, buffer_mb=1e-6, workers=1, start=len(data) - 1))  # This loads the kernels.
    decoded.clear()
    tracemalloc.start()
    assert sum(len(batch["frames"]) for batch in data.batches(2, workers=1, buffer_mb=5 * CLIP_MB)) == len(data)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    clips = sum(-(-each // 32) for each in LENGTHS)
    assert clips <= len(decoded) <= 1.3 * clips
    assert held < 6 * CLIP_MB * 1e6


def test_indexing_threads_and_pickling_change_no_bit(version):
    data = playmill.open_dataset(version, windows={"frames": [-3, 0]})
    epoch = joined(data.batches(7, workers=4, **SMALL))
    assert_same_batch(joined(pickle.loads(pickle.dumps(data)).batches(50, workers=1, **SMALL)), epoch)
    rows = data.labels.reset_index().set_index("sample_id").loc[epoch["sample_id"], "level_0"]
    assert_same_batch(data[rows.to_numpy()], epoch)


def test_ranks_and_resuming_are_exact_even_on_another_number_of_ranks(version):
    data = playmill.open_dataset(version)
    whole = ids(data.batches(5, epoch=3, **SMALL))
    for rank in range(3):
        assert ids(data.batches(4, epoch=3, rank=rank, world_size=3, start=100, **SMALL)) == whole[100 + rank : -2 : 3]


def test_a_subset_with_weights_gives_only_its_own_samples(version):
    data = playmill.open_dataset(version)
    part = data.subset(data.labels["index"] % 3 > 0)
    epoch = joined(part.batches(9, weights=part.labels["index"] % 2, **SMALL))
    assert len(epoch["frames"]) == len(part)
    assert set(epoch["sample_id"]) <= set(part.labels.sample_id[part.labels["index"] % 2 == 1])
    assert np.array_equal(shown(epoch["frames"]), epoch["action"].astype(int))


@pytest.mark.parametrize("stride", [True, 4])
def test_consecutive_rows_follow_the_play_on_each_rank_with_one_augmentation(version, stride):
    data, seen = playmill.open_dataset(version), []
    for rank in range(2):
        batches = list(data.batches(3, rank=rank, world_size=2, consecutive=stride))
        steps, is_first = (np.stack([each[name] for each in batches]) for name in ("action", "is_first"))
        steps = steps[..., 0].astype(int)
        episodes = np.searchsorted(np.cumsum(LENGTHS), steps, side="right")
        assert is_first[0].all()
        assert np.array_equal(is_first[1:], (np.diff(steps, axis=0) != stride) | (np.diff(episodes, axis=0) != 0))
        seen += steps.ravel().tolist()
    assert sorted(seen) == list(range(sum(LENGTHS)))

    mirrored = list(data.batches(6, consecutive=stride, augment=playmill.Augment(flip=0.5, negate=["action_0"])))
    signs, is_first = (np.stack([each[name] for each in mirrored]) for name in ("action", "is_first"))
    changes = np.diff(np.sign(signs[..., 0]), axis=0) != 0
    assert changes.any()
    assert not (changes & ~is_first[1:]).any()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"buffer_mb": 0}, "buffer_mb"),
        ({"consecutive": 0.5}, "consecutive"),
        ({"consecutive": True, "weights": np.ones(sum(LENGTHS))}, "weights"),
        ({"consecutive": True, **SMALL}, "buffer_mb="),
    ],
)
def test_options_that_cannot_work_are_refused(version, options, named):
    with pytest.raises(ValueError, match=named):
        playmill.open_dataset(version).batches(8, **options)


def test_quality_trades_room_for_detail_and_depth_stays_exact(project):
    frames, depth = smooth(40), np.random.default_rng(0).integers(60_000, size=(40, 33, 47), dtype=np.uint16)
    project.record_arrays("a.npz", screen=frames, depth=depth, actions=np.arange(40) % 2)
    found = {}
    for quality in (20, 50, 100):
        version = project.build(**WHOLE, video={"quality": quality}, arrays={"observations": ["screen", "depth"]})
        data = playmill.open_dataset(version)
        batch = data[np.argsort(data.labels["index"].to_numpy())]
        assert np.array_equal(batch["frames.depth"][:, 0, 0], depth)
        (file,) = version.glob(f"frames/*.clips-q{quality}")
        found[quality] = file.stat().st_size, psnr(batch["frames"][:, 0].transpose(0, 2, 3, 1), frames)
    assert (np.diff(list(found.values()), axis=0) > 0).all()
    assert found[100][1] > 36


def test_a_stack_and_repeated_frames_find_their_clips(project):
    numbers = np.concatenate([np.arange(90), np.arange(5), [3] * 40, np.arange(90, 200)])
    project.record_arrays("a.npz", observations=numbered(numbers + 1), actions=np.arange(len(numbers))[:, None] + 0.5)
    epoch = joined(playmill.open_dataset(project.build(**WHOLE, stack=3)).batches(8, buffer_mb=5 * CLIP_MB))
    steps = epoch["action"].astype(int) + np.arange(3)
    assert np.array_equal(shown(epoch["frames"]), np.append([0, 0], numbers + 1)[steps])


def test_appending_and_cutting_leave_the_other_samples_as_they_were(project):
    def by_id(version):
        epoch = joined(playmill.open_dataset(version).batches(16, buffer_mb=3 * CLIP_MB))
        assert np.array_equal(shown(epoch["frames"]), epoch["action"].astype(int))
        labels = playmill.open_dataset(version).labels.set_index("sample_id")
        assert np.array_equal(np.stack(labels.action[epoch["sample_id"]]), epoch["action"])
        return dict(zip(epoch["sample_id"].tolist(), map(bytes, epoch["frames"]), strict=True))

    record(project, [100, 50])
    before = by_id(project.build(**WHOLE))
    record(project, [100, 50, 60])
    write_edits(project, table(recording="play000.npz", rows=[20, 70]))
    after = by_id(project.build(**WHOLE, mode="append"))
    assert (len(after), len(before.items() & after.items())) == (160, 100)


def test_the_audits_find_what_they_do_in_exact_frames(project):
    frames, random = smooth(1500, 32, 48)[::5], np.random.default_rng(0)
    frames[100:150] = frames[100] + random.integers(2, size=(50, 32, 48, 3))
    frames[200:230] = 0
    project.record_arrays("a.npz", observations=frames, actions=random.integers(1, 4, 300))
    stores = [{"storage": each, "store": each} for each in ("raw", "video")]
    exact, lossy = ({(one.kind, one.start, one.stop) for one in project.merge(**each)[1].open} for each in stores)
    assert exact == lossy >= {("frozen", 100, 150), ("black", 200, 230)}
    assert not list(project.folder.glob("video/sessions/*/thumbnails.bin"))


@pytest.mark.parametrize(
    ("shape", "settings", "code"),
    [((20, 20), {"storage": "video"}, "no_video_frames"), ((20, 20, 3), {"video": {"quality": 9}}, "video_unused")],
)
def test_a_setting_with_no_effect_is_warned_of(project, shape, settings, code):
    project.record_arrays(
        "a.npz", observations=np.random.default_rng(0).integers(256, size=(4, *shape), dtype="u1"), actions=[0, 1, 0, 1]
    )
    assert code in codes(project.build_and_warn(**settings)[1])


def test_a_buffer_with_fewer_places_than_a_step_has_samples_is_warned_of(version, recwarn):
    data = playmill.open_dataset(version)
    data.batches(4, **SMALL)
    data.batches(500)
    assert not recwarn
    data.batches(4, world_size=2, **SMALL)
    assert len(recwarn) == 1


def test_statistics_are_of_the_frames_in_this_storage(project):
    project.record_arrays("a.npz", observations=smooth(40), actions=np.arange(40) % 2)
    recipe = {"recipe": {"mean": "train"}, "dtype": "float32"}
    project.build(**WHOLE | recipe | {"storage": "compact"}, compact={"quality": 1})
    frames = playmill.open_dataset(project.build(**WHOLE | recipe, video={"quality": 1}))[:]["frames"]
    assert abs(frames.mean(axis=(0, 1, 3, 4), dtype=float)).max() < 1e-5


def test_cameras_whose_sizes_round_up_to_the_same_blocks_are_read_side_by_side(project):
    cameras = {"camera": smooth(5, 33, 57), "screen": smooth(5, 45, 61)}
    project.record_arrays("a.npz", **cameras, actions=np.arange(5) % 2)
    data = playmill.open_dataset(project.build(**WHOLE, arrays={"observations": list(cameras)}))
    batch = data[np.argsort(data.labels["index"].to_numpy())]
    for name, frames in zip(("frames", "frames.screen"), cameras.values(), strict=True):
        assert psnr(batch[name][:, 0].transpose(0, 2, 3, 1), frames) > 28
