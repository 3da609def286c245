import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import playmill
from support.recordings import save_rows, tedd_rows
from support.reference import KEYS

SHAPE = (27, 48, 3)


def report_answers(cli):
    page = Path(cli("report", "--json").answer["report"]).read_text(encoding="utf-8")
    return json.loads(re.search(r'application/json">(.*?)</script>', page)[1])


def test_a_preview_plays_the_rows_in_rgb_with_their_keys(cli, project):
    blue_bgr = np.full(SHAPE, (250, 0, 0), np.uint8)
    save_rows(project.captures / "a.npz", [[blue_bgr] * 5 + [KEYS[label]] for label in (0, 1, 3, 2, 0)])

    assert cli("inspect", "captures/a.npz", "--preview", "out.gif", "--rows", "1:4").exit_code == 0

    lit = []
    with Image.open(project.folder / "out.gif") as gif:
        for number in range(gif.n_frames):
            gif.seek(number)
            pixels = np.asarray(gif.convert("RGB")).astype(int)
            assert abs(pixels[100, 20] - (0, 0, 250)).max() < 8
            lit.append(np.argwhere(abs(pixels - (255, 196, 0)).max(axis=2) < 8).mean(axis=0))
    a, w, d = lit
    assert a[1] < w[1] < d[1]
    assert w[0] < min(a[0], d[0])
    assert not project.store.exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ("--preview", "a.npz"),
        ("--preview", "captures/a.gif"),
        ("--rows", "1:2"),
        ("--preview", "a.gif", "--rows", "9:"),
        ("--preview", "a.gif", "--rows", "3"),
    ],
)
def test_a_wrong_preview_is_a_wrong_call(cli, project, arguments):
    project.record("a.npz", seed=0)
    assert cli("inspect", "captures/a.npz", *arguments).exit_code == 2
    assert not list(project.folder.rglob("*.gif"))


def test_trace_draws_the_samples_own_steps(cli, project):
    shades = range(0, 250, 10)
    frames = [np.full((8, 8, 3), shade, np.uint8) for shade in shades]
    project.record_arrays("a.npz", observations=np.array(frames), actions=np.arange(25) % 2)
    labels = playmill.open_dataset(project.build(stack=2)).labels

    cli("trace", labels.sample_id[labels["index"] == 7].item(), "--preview", "out.png")

    with Image.open(project.folder / "out.png") as picture:
        assert [picture.getpixel((x, 100))[0] for x in (100, 350)] == pytest.approx([60, 70], abs=1)


@pytest.mark.parametrize(
    "name", ["ml-agents/ExpertGridWorld.demo", "ml-agents/RevLeft.demo", "alphacats/batch_00000000.npz"]
)
@pytest.mark.slow
def test_every_kind_of_input_can_be_drawn(cli, project, public_data, name):
    (project.captures / (public_data / name).name).write_bytes((public_data / name).read_bytes())
    sample_id = playmill.open_dataset(cli("run", "--json").answer["dataset"])[0]["sample_id"]
    cli("inspect", public_data / name, "--preview", "a.gif", "--rows", ":5")
    cli("trace", sample_id, "--preview", "a.png")
    for file in ("a.gif", "a.png"):
        with Image.open(project.folder / file) as picture:
            assert np.asarray(picture.convert("L")).std() > 5
    strips = [answer for question, answer in report_answers(cli).items() if question.startswith("strip")]
    assert any(strip["classes"] or len(strip["tracks"]) > 1 for strip in strips)


def test_a_finding_in_vectors_gets_a_plot_and_the_report_builds_nothing(cli, project):
    observations = np.random.default_rng(0).normal(size=(200, 3))
    observations[50:90] = observations[50]
    project.record_arrays("a.npz", observations=observations, actions=np.arange(200) % 2)

    answers = report_answers(cli)
    (finding,), (card,) = answers["overview"]["findings"], (answers[each] for each in answers if "kind=" in each)

    assert (finding["kind"], finding["start"], finding["stop"]) == ("frozen", 50, 90)
    assert (card["stills"], card["timeline"]["start"], card["timeline"]["stop"]) == ([], 30, 110)
    assert [track["name"] for track in card["timeline"]["tracks"]][1:] == [f"observations[{n}]" for n in range(3)]
    assert not (project.store / "datasets").exists()


def test_pictures_stop_at_their_budget_and_findings_do_not(cli, project, monkeypatch):
    monkeypatch.setattr("playmill.review.report._CARD_BYTES", 1)
    for seed, length in enumerate((22, 28)):
        rows = tedd_rows(seed, 60, SHAPE)
        save_rows(
            project.captures / f"{seed}.npz", [[*rows[min(n, 60 - length)][:5], row[5]] for n, row in enumerate(rows)]
        )
    answers = report_answers(cli)
    assert [each["recording"] for each in answers["overview"]["findings"] if each["kind"] == "frozen"] == [
        "1.npz",
        "0.npz",
    ]
    assert [question.partition("&")[2] for question in answers if "kind=" in question] == [
        "start=32&stop=60&kind=frozen"
    ]


def test_there_is_a_report_when_every_file_is_rejected(cli, project):
    project.record_arrays("a.npz", nothing=np.arange(3))
    assert cli("report").exit_code == 1
    (recording,) = report_answers(cli)["overview"]["recordings"]
    assert (recording["path"], recording["status"]) == ("a.npz", "rejected")
