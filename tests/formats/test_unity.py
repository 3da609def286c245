import json

import numpy as np
import pytest

from formats.demos import brain, camera, demo, old_brain, record, sensor

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 6), np.uint8)
RGB, UNIT = PIXELS[..., :3], PIXELS / 255
NINE = brain(branches=[9])


@pytest.fixture
def save(project):
    return (project.captures / "a.DEMO").write_bytes


def counting(count, **at_step):
    """Step t sees t, and holds the action t and the reward t / 4. `done={2: True}` changes step 2."""
    changes = [{name: steps[t] for name, steps in at_step.items() if t in steps} for t in range(count)]
    return [record(sensor([t]), **{"discrete": [t], "reward": t / 4} | changes[t]) for t in range(count)]


def seeing(*sensors):
    return demo(NINE, [record(*sensors, discrete=[0])] * 2)


def test_an_observation_takes_the_action_reward_and_end_of_the_next_record(save, columns):
    save(demo(NINE, counting(9, done={2: True, 5: True}, limit={5: True})))
    found = columns()
    assert found["obs"].ravel().tolist() == found["index"].tolist() == [0, 1, 3, 4, 6, 7]
    assert found["label"].tolist() == (found["reward"] * 4).tolist() == [1, 2, 4, 5, 7, 8]
    assert found["episode"].tolist() == [0, 0, 1, 1, 2, 2]
    assert found["index"][found["terminated"]].tolist() == [1]
    assert found["index"][found["truncated"]].tolist() == [4, 7]
    ids = found["sample_id"].tolist()
    assert found["next_sample_id"].tolist() == [ids[1], -1, ids[3], -1, ids[5], -1]


def test_a_converted_file_pairs_within_a_record_and_a_done_record_starts_an_episode(save, columns):
    save(demo(NINE, counting(7, done={2: True, 4: True}, limit={4: True}, discrete={6: []})))
    found = columns()
    assert found["obs"].ravel().tolist() == found["label"].tolist() == [0, 1, 2, 3, 4, 5]
    assert (found["reward"] * 4).tolist() == [1, 2, 3, 4, 5, 6]
    assert found["episode"].tolist() == [0, 0, 1, 1, 2, 2]
    assert found["index"][found["terminated"]].tolist() == [1]
    assert found["index"][found["truncated"]].tolist() == [3, 5]


def test_a_stack_is_oldest_first_with_zeros_before_the_episode(save, columns):
    save(demo(NINE, counting(8, done={2: True})))
    assert columns(stack=3)["obs"][2:, :, 0].tolist() == [[0, 0, 3], [0, 3, 4], [3, 4, 5], [4, 5, 6]]


@pytest.mark.parametrize(
    ("declared", "action", "expected"),
    [
        (brain(2), {"continuous": [0.5, -1]}, {"action": [0.5, -1]}),
        (brain(0, [3, 2]), {"discrete": [2, 1]}, {"branches": [2, 1]}),
        (brain(1, [3]), {"continuous": [0.5], "discrete": [2]}, {"action": [0.5], "branches": [2]}),
        (old_brain([2], is_continuous=True), {"old": [0.5, -1]}, {"action": [0.5, -1]}),
        (old_brain([3], is_continuous=False), {"old": [2]}, {"label": 2}),
        (old_brain([3, 2], is_continuous=False), {"old": [2, 1]}, {"branches": [2, 1]}),
    ],
    ids=["continuous", "branches", "mixed", "old continuous", "old label", "old branches"],
)
def test_each_kind_of_action_has_its_tensor(save, columns, declared, action, expected):
    save(demo(declared, [record(sensor([1]), **action)] * 2))
    found = columns()
    assert {name: found[name][0].tolist() for name in found.keys() & {"label", "action", "branches"}} == expected


def test_sensors_and_cameras_are_joined_at_the_offsets_in_the_manifest(project, save, columns):
    front, back = camera(RGB, name="front"), sensor(UNIT[..., 3:5], "back")
    save(seeing(sensor([1, 2], "speed"), front, sensor([], "off"), back, sensor([[3, 4], [5, 6]], "foes")))
    found = columns(dtype="float32")
    assert found["obs"].tolist() == [[[1, 2, 3, 4, 5, 6]]]
    np.testing.assert_allclose(found["frames"][0, 0], UNIT[..., :5].transpose(2, 0, 1), atol=1e-6)
    sensors = json.loads((project.build() / "manifest.json").read_text())["schema"]["sensors"]
    offsets = {each["name"]: each["offset"] for each in sensors}
    assert offsets == {"speed": 0, "front": 0, "off": 2, "back": 3, "foes": 2}


CAMERAS = {
    "png": (camera(RGB), UNIT[..., :3]),
    "png, channels first": (camera(RGB, (3, 6, 8)), UNIT[..., :3]),
    "floats": (sensor(UNIT[..., :3]), UNIT[..., :3]),
    "floats, channels first": (sensor(UNIT[..., :3].transpose(2, 0, 1)), UNIT[..., :3]),
    "five floats, channels first": (sensor(UNIT[..., :5].transpose(2, 0, 1)), UNIT[..., :5]),
    "two pngs": (camera(PIXELS[..., :5]), UNIT[..., :5]),
    "two pngs, channels first": (camera(PIXELS[..., :4], (4, 6, 8)), UNIT[..., :4]),
    "mapped": (camera(PIXELS, (6, 8, 4), [1, 0, -1, 2, 3, -1]), UNIT[..., [1, 0, 3, 4]]),
    "grey": (camera(RGB, (6, 8, 1)), UNIT[..., :3].mean(axis=2, keepdims=True)),
    "two greys": (camera(PIXELS, (2, 6, 8), [0, 0, 0, 1, 1, 1]), UNIT.reshape(6, 8, 2, 3).mean(axis=3)),
}


@pytest.mark.parametrize("kind", CAMERAS)
def test_a_camera_gives_its_pixels_the_right_way_up(save, columns, kind):
    observation, expected = CAMERAS[kind]
    save(seeing(observation))
    np.testing.assert_allclose(columns(dtype="float32")["frames"][0, 0], expected.transpose(2, 0, 1), atol=1e-6)


@pytest.mark.parametrize("tail", [b"", b"\x40\x0a", bytes(50), b"\x03\xff\xff\xff"])
def test_a_crashed_recording_waits_while_young_and_then_keeps_its_whole_records(project, save, tail):
    save(demo(NINE, counting(5), crashed=True) + tail)
    assert project.verdicts(**{"watch.settle_seconds": 3600})["a.DEMO"].status == "waiting"
    verdict = project.verdicts()["a.DEMO"]
    assert (verdict.status, verdict.samples) == ("valid", 4)
    assert (verdict.warnings[0].code, " 5 " in verdict.warnings[0].text) == ("unclosed_demo", True)


FINE = record(sensor([1], "speed"), sensor([0], "rays"), continuous=[0])
FAULTS = {
    ("cut_short", "4 of its 5"): demo(NINE, counting(5))[:-30],
    ("damaged", "first step"): demo(NINE, counting(1), crashed=True)[:-30],
    ("damaged", "byte"): demo(NINE, [*counting(2), b"\xff\xff\xff", *counting(2)]),
    ("not_finite", "rays", "NaN", "step 2"): demo(
        brain(1), [FINE, FINE, record(sensor([1], "speed"), sensor([np.nan], "rays"), continuous=[0])]
    ),
    # Late enough to be in the second block.
    ("not_finite", "eyes", "infinity", "step 5"): demo(
        NINE, [record(sensor(np.full((160, 160, 3), value)), discrete=[0]) for value in [0] * 5 + [np.inf]]
    ),
    ("not_finite", "reward", "infinity", "step 3"): demo(NINE, counting(5, reward={3: -np.inf})),
    ("not_finite", "action", "NaN", "step 1"): demo(
        brain(1), [record(sensor([1]), continuous=[x]) for x in (0, np.nan)]
    ),
    ("bad_action", "step 2", "[9]"): demo(NINE, counting(4, discrete={2: [9]})),
    ("bad_action", "step 1", "2 actions"): demo(NINE, counting(4, discrete={1: [0, 0]})),
    ("shape_changes", "speed 1, rays 1", "step 1"): demo(brain(1), [FINE, record(sensor([1, 2]), continuous=[0])]),
    ("cameras_differ", "6×8×3", "4×8×3"): seeing(camera(RGB), camera(RGB[:4])),
    ("damaged", "(7, 8, 3)"): seeing(camera(RGB, (7, 8, 3))),
    ("no_sensors",): seeing(sensor([])),
}


@pytest.mark.parametrize("fault", FAULTS, ids=" ".join)
def test_a_fault_is_named_with_its_place(save, rejection, fault):
    save(FAULTS[fault])
    rejection(*fault)


def test_a_demo_with_a_brain_and_no_steps_is_whole_and_empty(project):
    (project.captures / "a.demo").write_bytes(demo(brain(1), []))
    verdict = project.verdicts(**{"watch.settle_seconds": 60})["a.demo"]
    assert (verdict.status, verdict.code) == ("rejected", "no_rows")
