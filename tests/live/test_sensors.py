"""The forms that an observation may take, and the errors for the rest."""

import numpy as np
import pytest

from formats import demos
from playmill import PlaymillError, Preprocessor
from support import reference
from support.project import Project
from support.reference import assert_same_bits

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GOOD = {"rays": [1, 2], "camera": PIXELS, "speed": [3]}


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("sensors"))
    sensors = demos.sensor([1, 2], "rays"), demos.camera(PIXELS), demos.sensor([], "unused"), demos.sensor([3], "speed")
    records = [demos.record(*sensors, discrete=[step % 2]) for step in range(3)]
    (project.captures / "agent.demo").write_bytes(demos.demo(demos.brain(branches=[2]), records))
    return project.build(stack=2)


@pytest.fixture
def live(version):
    return Preprocessor.from_dataset(version)


def assert_is_the_first_good_step(found):
    assert_same_bits(found["obs"], np.float32([[0, 0, 0], [1, 2, 3]]))
    assert_same_bits(found["frames"], [reference.unit(PIXELS * 0), reference.unit(PIXELS)])


@pytest.mark.parametrize(
    "observation",
    [
        pytest.param(GOOD, id="by name"),
        pytest.param(GOOD | {"unused": [], "speed": 3.0}, id="an empty sensor and a scalar"),
        pytest.param([[1, 2], PIXELS, [], [3]], id="in order"),
        pytest.param({"frames": PIXELS, "obs": [1, 2, 3]}, id="already joined"),
        pytest.param(GOOD | {"camera": PIXELS.transpose(2, 0, 1) / np.float32(255)}, id="as Unity's API gives it"),
    ],
)
def test_each_form_of_an_observation_gives_the_same_input(live, observation):
    assert_is_the_first_good_step(live.push(observation))


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        (GOOD | {"speed": [np.nan]}, "sensor speed holds a NaN"),
        (GOOD | {"rays": [0, -np.inf]}, "sensor rays holds an infinity"),
        (GOOD | {"rays": [0, 1e300]}, "sensor rays holds an infinity"),
        (GOOD | {"camera": PIXELS * np.nan}, "sensor camera holds a NaN"),
        (GOOD | {"rays": [1, 2, 3]}, r"sensor rays has shape \(3,\), but the recordings had \(2,\)"),
        (GOOD | {"rays": [1, [2, 3]]}, "sensor rays is not one array"),
        (GOOD | {"camera": PIXELS[1:]}, r"sensor camera has shape \(5, 8, 3\)"),
        (GOOD | {"camera": PIXELS + 0.5}, "sensor camera holds float64"),
        (GOOD | {"camera": np.int64(PIXELS) + 256}, "sensor camera holds int64"),
        (GOOD | {"speed": None}, "sensor speed holds object"),
        (GOOD | {"sped": [3]}, "no sensor 'sped'"),
        ({"rays": [1, 2], "camera": PIXELS}, "sensor speed is missing"),
        (PIXELS, "push a dict of rays"),
    ],
)
def test_a_bad_observation_names_its_sensor_and_pushes_nothing(live, observation, message):
    with pytest.raises(PlaymillError, match=message):
        live.push(observation)
    assert_is_the_first_good_step(live.push(GOOD))


def test_out_is_a_dict_for_several_inputs_and_a_bad_one_pushes_nothing(live):
    out = {"frames": np.empty((2, 3, 6, 8), np.float16), "obs": np.empty((2, 3), np.float32)}
    for bad in (out["frames"], out | {"obs": np.broadcast_to(np.float32(0), (2, 3))}):
        with pytest.raises(ValueError, match="for obs"):
            live.push(GOOD, out=bad)
    live.push(GOOD, out=out)
    assert_is_the_first_good_step(out)


@pytest.mark.parametrize(("observation", "message"), [([], r"has shape \(0,\)"), ([0, np.nan], "holds a NaN")])
def test_without_sensors_an_error_names_the_input(project, observation, message):
    project.record_arrays("play.npz", obs=np.eye(2, dtype=np.float32), actions=np.arange(2))
    with pytest.raises(ValueError, match=f"obs {message}"):
        Preprocessor.from_dataset(project.build()).push(observation)


def test_a_list_in_order_may_start_with_a_scalar(project):
    records = [demos.record(demos.sensor([1], "speed"), demos.sensor([2, 3], "rays"), discrete=[0])] * 2
    (project.captures / "agent.demo").write_bytes(demos.demo(demos.brain(branches=[2]), records))
    live = Preprocessor.from_dataset(project.build())
    assert live.push([4.0, [5, 6]]).tolist() == live.push([4, 5, 6]).tolist() == [[4, 5, 6]]
