"""Recipes that are Python functions."""

import numpy as np
import pytest

from playmill.model.errors import SettingsError
from recipes.steps import built, in_pairs, pixels, record
from support.project import Project, read_samples
from support.reference import assert_same_bits


def function(project, body):
    (project.folder / "mine.py").write_text(f"import numpy as np\n\ndef f(x):\n    {body}\n")
    return "mine.py:f"


def test_a_function_gets_each_frame_upright_in_rgb_with_its_map_hidden(project):
    rgb = np.array([row[:5] for row in project.record("a.npz", 0)])[:, :, ::-1, :, ::-1]
    rgb[:, :, :2, :3] = 0
    settings = {"flip_vertical": True, "hide_map_prob": 1, "hide_map_box": [0, 2, 0, 3]}
    found = built(project, recipe=function(project, "return x[..., 0] / 7"), **settings)
    assert_same_bits(found, np.float16(rgb[..., 0] / 7))


@pytest.mark.parametrize(
    ("tensor", "observations", "dtype"),
    [("frames", pixels(4, 6, 8, 3), "float16"), ("obs", np.float32(pixels(4, 5)), "float32")],
)
def test_a_function_that_writes_into_its_argument_changes_no_other_sample(project, tensor, observations, dtype):
    record(project, observations)
    found = built(project, tensor, recipe=function(project, "x //= 2; return x"), stack=2)
    assert_same_bits(found, (in_pairs(observations) // 2).astype(dtype))
    assert_same_bits(built(project, tensor, recipe="identity")[:, 0, 0], observations.astype(dtype))


@pytest.mark.parametrize("recorded", ["uint8", "float32"])
def test_masks_leave_the_stored_frames_as_they_were(project, recorded):
    frames = record(project, pixels(4, 6, 8, 3).astype(recorded))
    project.build(recipe={"mask": [0, 3, 0, 8]}, hide_map_prob=1, hide_map_box=[3, 6, 0, 8])
    assert_same_bits(built(project, recipe="identity")[:, 0, 0], np.float16(frames))


def test_a_function_can_be_in_an_installed_module(project):
    vectors = record(project, np.float32(pixels(4, 5)))
    assert_same_bits(built(project, "obs", recipe="numpy:sqrt")[:, 0], np.sqrt(vectors))


def test_editing_the_file_makes_a_new_version_and_moving_the_project_does_not(tmp_path):
    project = Project(tmp_path / "here")
    vectors = record(project, np.float32(pixels(4, 5)))
    first = project.build(recipe=function(project, "return x * 2"))
    second = project.build(recipe=function(project, "return x * 3"))
    assert second != first
    assert_same_bits(built(project, "obs", recipe="mine.py:f")[:, 0], vectors * 3)
    assert Project(project.folder.rename(tmp_path / "there")).build(recipe="mine.py:f").name == second.name


def test_a_version_opens_without_the_functions_file(project):
    record(project, np.float32([[1], [2]]))
    version = project.build(recipe=function(project, "return -x"))
    (project.folder / "mine.py").unlink()
    assert sorted(sample["obs"].item() for sample in read_samples(version)) == [-2, -1]


@pytest.mark.parametrize(
    ("recipe", "body", "message"),
    [
        ("absent.py:f", "return x", r"absent\.py was not found"),
        ("absent.module:f", "return x", r"absent\.module was not found"),
        ("mine.py:g", "return x", "has no function g"),
        ("mine.py:f", "return (", r"failed to load \(SyntaxError"),
        ("mine.py:f", "return x.reshape(7, 7)", "failed on frames 6×8×3 uint8 .*7,7"),
        ("mine.py:f", "x + 1", "gave no array of numbers"),
        ("mine.py:f", "return x if x.any() else x[0]", r"gave shape \(6, 8, 3\) and then \(8, 3\)"),
        ("mine.py:f", "return 1 if x.any() else np.nan", "gave a NaN or an infinity"),
        ("mine.py:f", "return x * 1e6", "too large for float16"),
    ],
)
def test_a_function_that_is_missing_or_wrong_gets_one_line_and_publishes_nothing(project, recipe, body, message):
    record(project, pixels(2, 6, 8, 3))
    function(project, body)
    with pytest.raises(SettingsError, match=message) as refusal:
        project.build(recipe=recipe, stack=2)
    assert "\n" not in str(refusal.value)
    assert not (project.store / "datasets").exists()


@pytest.mark.parametrize("helper", ["factors.py", "factors/__init__.py"])
def test_a_module_beside_the_file_is_imported_afresh(project, helper):
    vectors = record(project, np.float32(pixels(4, 5)))
    (project.folder / helper).parent.mkdir(exist_ok=True)
    for factor in (2, 30):
        (project.folder / helper).write_text(f"FACTOR = {factor}")
        (project.folder / "mine.py").write_text(f"import factors  # {factor}\ndef f(x): return x * factors.FACTOR")
        assert_same_bits(built(project, "obs", recipe="mine.py:f")[:, 0], vectors * factor)


@pytest.mark.parametrize("is_namespace", [False, True])
def test_a_package_beside_the_file_may_import_while_it_runs(project, is_namespace):
    vectors, package = record(project, np.float32(pixels(4, 5))), project.folder / "late"
    package.mkdir()
    if not is_namespace:
        (package / "__init__.py").touch()
    (package / "scaling.py").write_text("def scale(x):\n    from .numbers import FACTOR\n    return x * FACTOR")
    for factor in (2, 30):
        (package / "numbers.py").write_text(f"FACTOR = {factor}")
        (project.folder / "mine.py").write_text(f"from late.scaling import scale as f  # {factor}")
        assert_same_bits(built(project, "obs", recipe="mine.py:f")[:, 0], vectors * factor)
