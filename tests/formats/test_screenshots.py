"""Folders of screenshots: with the action in a name, in a log that does not name them, or in a file for each."""

import json
import uuid

import numpy as np
import pytest

import playmill
from formats.writers import numbered, numbers_in, picture, write, write_udacity
from playmill.model.errors import EmptyFolderError
from playmill.versions.manifest import read_manifest
from support.project import codes

STEPS = 24
LABELS = np.random.default_rng(1).integers(0, 3, STEPS)
WORDS = np.array(["jump", "no_key", "up_left"])[LABELS].tolist()
ANGLES = (np.random.default_rng(2).integers(-64, 64, STEPS) / 64).tolist()
PICTURES = list(map(picture, numbered(range(STEPS))))
ALL = list(range(STEPS))


def save(project, name_of, steps=ALL):
    for step in steps:
        write(project.captures / name_of(step), PICTURES[step])


def has_timeline(project):
    return project.read().selection.schema.timeline


def nth_of_its_class(step):
    return WORDS[:step].count(WORDS[step])


@pytest.mark.parametrize(
    "name_of",
    [
        lambda at: f"{WORDS[at]}_{at}.png",
        lambda at: f"shots/frame-{at + 1:05}-{WORDS[at]}.png",
        lambda at: f"img_{WORDS[at]}{at * 5}.png",
        lambda at: f"{1_700_000_000 + at / 8:.3f}_{WORDS[at]}.png",
        lambda at: f"2026-03-04_12-30-{at // 8:02}-{at % 8 * 125:03} {WORDS[at]}.png",
        lambda at: f"{WORDS[at]}/{at}.png",
        lambda at: f"data/{WORDS[at]}/shot_{1_700_000_000_000 + 40 * at}.png",
    ],
)
def test_words_in_names_or_folders_are_labels_in_the_order_of_the_numbers(project, columns, warned, name_of):
    save(project, name_of)
    found = columns()
    assert (numbers_in(found["frames"]), found["label_name"].tolist()) == (ALL, WORDS)
    assert (has_timeline(project), set(found["episode"]), warned()) == (True, {0}, {})


@pytest.mark.parametrize(
    "name_of",
    [
        lambda at: f"{WORDS[at]}/{nth_of_its_class(at)}.png",
        lambda at: f"{WORDS[at]}_{nth_of_its_class(at)}.png",
        lambda at: f"{WORDS[at]}/{uuid.uuid5(uuid.NAMESPACE_OID, str(at))}.png",
        lambda at: f"{uuid.uuid5(uuid.NAMESPACE_OID, str(at)).hex}_{WORDS[at]}.png",
        lambda at: f"{WORDS[at]}/{sorted(ALL, key=WORDS.__getitem__).index(at)}.png",
        lambda at: f"{WORDS[at]}/{np.random.default_rng(at).integers(10**6)}.png",
        lambda at: f"{WORDS[at]}/{['ann', 'bo'][at % 2]}_{nth_of_its_class(at)}.png",
    ],
    ids=["by class", "by word", "ids", "hex", "class after class", "random", "by player"],
)
def test_with_no_order_in_time_there_is_no_timeline(project, columns, name_of):
    save(project, name_of)
    found = columns()
    assert sorted(zip(numbers_in(found["frames"]), found["label_name"], strict=True)) == list(enumerate(WORDS))
    assert (has_timeline(project), set(found.get("next_sample_id", [-1]))) == (False, {-1})
    data = playmill.open_dataset(project.store)
    in_manifest = read_manifest(data.path).splits["train"].copycat
    assert (in_manifest, playmill.evaluate(lambda batch: batch["label"], data).copycat) == (None, None)


@pytest.mark.parametrize(
    ("name_of", "target", "expected"),
    [
        (lambda at: f"{at}_{LABELS[at]}.png", "label", LABELS.tolist()),
        (lambda at: f"{LABELS[at]}/{at}.png", "label", LABELS.tolist()),
        (lambda at: f"frame{at}_{np.eye(3, dtype=int)[LABELS[at]].tolist()}.png", "label", LABELS.tolist()),
        (lambda at: f"img_{at}_{ANGLES[at]}.png", "action", [[each] for each in ANGLES]),
        (lambda at: f"{at}_steer_{ANGLES[at]}_throttle_1_speed_{at % 5}.png", "action", [[each, 1] for each in ANGLES]),
    ],
    ids=["class", "class folder", "one-hot", "amount", "named amounts"],
)
def test_numbers_in_names_are_actions(project, columns, name_of, target, expected):
    save(project, name_of)
    found = columns()
    assert (numbers_in(found["frames"]), found[target].tolist()) == (ALL, expected)


def test_a_counter_that_starts_again_gives_an_episode_for_each_session(project, columns):
    save(project, lambda at: f"{WORDS[at]}_{at // 8 + 1}_{at % 8}.png")
    found = columns()
    assert (numbers_in(found["frames"]), np.bincount(found["episode"]).tolist()) == (ALL, [8, 8, 8])


def test_no_stack_crosses_deleted_pictures_and_a_copy_is_left_out(project, columns, warned):
    kept = [step for step in ALL if step not in (10, 11)]
    save(project, lambda at: f"{WORDS[at]}_{at}.png", kept)
    write(project.captures / f"{WORDS[3]}_3 (1).png", PICTURES[3])
    found = columns()
    assert numbers_in(found["frames"]) == kept
    assert np.array(kept)[found["next_sample_id"] == -1].tolist() == [9, STEPS - 1]
    assert "(1)" in warned()["misnamed_pictures"]


def test_train_and_test_folders_of_classes_keep_their_splits_and_share_their_classes(project):
    steps = [at for at in ALL if at < 14 or WORDS[at] != "jump"]
    save(project, lambda at: f"{'train' if at < 14 else 'test'}/{WORDS[at]}/{nth_of_its_class(at)}.png", steps)
    found = {numbers_in(each["frames"][None])[0]: (each["split"], each["label"]) for each in project.samples()}
    assert found == {at: ("train" if at < 14 else "test", LABELS[at]) for at in steps}


def test_classes_that_are_no_usual_actions_get_a_warning(project, warned):
    save(project, lambda at: f"{['castle', 'forest'][at % 2]}/{at}.png")
    assert "castle, forest" in warned()["guessed_classes"]


@pytest.mark.parametrize(
    "name_of",
    [
        lambda at: f"session{at // 12}/{at % 12}.png",
        lambda at: f"frame_{at // 12}_{at % 12}.png",
        lambda at: f"{['rgb', 'depth'][at % 2]}/{at // 2}.png",
        lambda at: f"{['train', 'test'][at % 2]}/{at}.png",
        lambda at: f"2026-01-0{at // 12 + 1}/{at}.png",
        lambda at: f"{['left', 'right'][at % 2]}_{1_700_000_000 + at // 2}.png",
        lambda at: f"{at}_{1_700_000_000 + at}.png",
    ],
    ids=["sessions", "episodes", "kinds", "splits", "days", "cameras", "two counters"],
)
def test_pictures_with_no_action_are_no_recording(project, name_of):
    save(project, name_of)
    with pytest.raises(EmptyFolderError, match=r"\*\.png"):
        project.read()


def test_a_log_keeps_the_pictures_that_it_names(project):
    write_udacity(project.captures, [6])
    save(project, lambda at: f"b/{WORDS[at]}/{at}.png")
    write(
        project.captures / "a" / "log.csv",
        "image,steering\n" + "".join(f"../b/{WORDS[at]}/{at}.png,0.5\n" for at in ALL),
    )
    assert list(project.verdicts()) == ["a/log.csv", "driving_log.csv/drive-0"]


def test_screenshots_beside_other_recordings_neither_displace_nor_fail_them(project):
    project.record_arrays("a.npz", obs=np.eye(3), actions=np.arange(3))
    for folder in ("docs", "more"):
        save(project, lambda at: f"{folder}/{WORDS[at]}/{at + len(folder) * (folder == 'docs')}.png")  # noqa: B023
    assert {path: each.status for path, each in project.verdicts().items()} == {
        "a.npz": "valid",
        "docs": "excluded",
        "more": "excluded",
    }


def lines(header, line_of, steps=ALL):
    return "".join(f"{line}\n" for line in ([header] if header else []) + list(map(line_of, steps)))


@pytest.mark.parametrize(
    ("log", "text", "name_of"),
    [
        ("log.csv", lines("frame,action", lambda at: f"{at},{WORDS[at]}"), lambda at: f"shots/shot_{at}.png"),
        ("log.csv", lines("frame,action", lambda at: f"{at},{WORDS[at]}"), lambda at: f"{at + 1:04}.png"),
        ("log.csv", lines("id,key", lambda at: f"img{at},{WORDS[at]}"), lambda at: f"img{at}.png"),
        ("logs/run1.csv", lines("", lambda at: f"{at * 3},{WORDS[at]}"), lambda at: f"frames/run1/{at * 3}.png"),
        ("labels.txt", lines("", WORDS.__getitem__), lambda at: f"images/{at}.png"),
        ("labels.csv", lines("move", WORDS.__getitem__), lambda at: f"Img{at}.png"),
        ("labels.json", json.dumps(WORDS), lambda at: f"{1_700_000_000 + at / 8}.png"),
        ("data.txt", lines("", lambda at: f"{at}.png   {WORDS[at]} "), lambda at: f"{at}.png"),
        (
            "data.txt",
            lines("", lambda at: f"my run/{at}.png {WORDS[at]},2018-07-01 17:09:{at}"),
            lambda at: f"{at}.png",
        ),
    ],
    ids=["numbers", "from one", "stems", "no header", "words", "a move", "JSON", "spaces", "a space and a comma"],
)
def test_a_log_pairs_with_the_numbered_pictures_beside_it(project, columns, warned, log, text, name_of):
    save(project, name_of)
    write(project.captures / log, text)
    write(project.captures / "README.txt", "Each action is in the log, with its state.\nSee 1.png.\n")
    found = columns()
    assert (numbers_in(found["frames"]), found["label_name"].tolist()) == (ALL, WORDS)
    assert warned().keys() <= {"arrays_left_unread"}


def test_a_list_with_no_quotes_is_one_cell(project, columns):
    save(project, lambda at: f"{at}.png")
    write(project.captures / "labels.txt", lines("", lambda at: np.eye(3, dtype=int)[LABELS[at]].tolist()))
    assert columns()["label"].tolist() == LABELS.tolist()


def test_rows_and_pictures_pair_by_number_though_some_of_each_are_missing(project, columns, warned):
    save(project, lambda at: f"{at}.png", [at for at in ALL if at != 4])
    write(
        project.captures / "log.csv",
        lines("frame,steering", lambda at: f"{at},{ANGLES[at]}", [at for at in ALL if at != 9]),
    )
    found, both = columns(), [at for at in ALL if at not in (4, 9)]
    assert (numbers_in(found["frames"]), found["action"][:, 0].tolist()) == (both, [ANGLES[at] for at in both])
    assert np.array(both)[found["next_sample_id"] == -1].tolist() == [3, 8, STEPS - 1]
    assert {"lost_pictures", "pictures_without_rows"} <= warned().keys()


@pytest.mark.parametrize("line_of", [lambda at: f"{at}.png,{WORDS[at]}", lambda at: f"{at},{WORDS[at]}"])
def test_a_shuffled_log_has_no_timeline(project, columns, line_of):
    save(project, lambda at: f"{at}.png")
    order = np.random.default_rng(0).permutation(STEPS).tolist()
    write(project.captures / "log.csv", lines("frame,action", line_of, order))
    found = columns()
    assert (numbers_in(found["frames"]), found["label"].tolist()) == (order, LABELS[order].tolist())
    assert not has_timeline(project)


def test_labels_alone_do_not_pair_with_another_number_of_pictures(project, rejection):
    save(project, lambda at: f"{at}.png", ALL[1:])
    write(project.captures / "labels.txt", lines("", WORDS.__getitem__))
    rejection("picture_count_differs", "24 rows", "23 pictures")


def test_each_of_several_logs_gets_its_own_pictures(project, columns):
    save(project, lambda at: f"shots/run{at // 12}_{at % 12}.png")
    for run in range(2):
        write(project.captures / f"run{run}.csv", lines("action", WORDS.__getitem__, ALL[run * 12 :][:12]))
    found = columns()
    assert (numbers_in(found["frames"]), found["label_name"].tolist()) == (ALL, WORDS)


@pytest.mark.parametrize("name", ["actions.npy", "play.npz"])
def test_an_array_of_actions_pairs_with_numbered_pictures(project, columns, name):
    save(project, lambda at: f"frames/{at}.png")
    (np.save if name.endswith("y") else lambda file, labels: np.savez(file, actions=labels))(
        project.captures / name, LABELS
    )
    found = columns()
    assert (numbers_in(found["frames"]), found["label"].tolist()) == (ALL, LABELS.tolist())


def test_pictures_with_unique_names_are_found_in_a_folder_that_several_logs_share(project, columns):
    names = [f"2017_07_26_21_18_{at:02}_13.png" for at in ALL]
    save(project, lambda at: f"img/raw/{names[at]}")
    for run in range(2):
        write(
            project.captures / "csv" / f"{run}.csv",
            lines("img,gas", lambda at: f"{names[at]},{at}", ALL[run * 12 :][:12]),
        )
    assert numbers_in(columns()["frames"]) == ALL


@pytest.mark.parametrize("suffix", [".npy", ".json", ".txt"])
def test_a_small_file_for_each_picture_holds_its_action(project, columns, suffix):
    save(project, lambda at: f"frames/frame_{at:03}.png")
    (project.captures / "actions").mkdir()
    for at in ALL:
        file = project.captures / "actions" / f"action_{at}{suffix}"
        if suffix == ".npy":
            np.save(file, [ANGLES[at], 0.5])
        else:
            write(
                file, json.dumps({"steering": ANGLES[at], "gas": 0.5}) if suffix == ".json" else f"{ANGLES[at]} 0.5\n"
            )
    found = columns()
    assert (numbers_in(found["frames"]), found["action"].tolist()) == (ALL, [[each, 0.5] for each in ANGLES])


def test_a_folder_of_pictures_that_nothing_took_is_reported(project):
    save(project, lambda at: f"good/{WORDS[at]}_{at}.png")
    save(project, lambda at: f"forgotten/{at}.png")
    assert "unpaired_files" in codes(project.read().selection.warnings)


@pytest.mark.parametrize("has_a_log", [True, False])
def test_pictures_whose_counter_starts_again_are_in_several_episodes(project, columns, has_a_log):
    save(project, lambda at: f"seq_{at // 8}_image_{at % 8}.png")
    if has_a_log:
        write(project.captures / "labels.txt", lines("", WORDS.__getitem__))
    for at in () if has_a_log else ALL:
        write(project.captures / f"seq_{at // 8}_events_{at % 8}.json", json.dumps(WORDS[at]))
    found = columns()
    assert (found["label_name"].tolist(), np.bincount(found["episode"]).tolist()) == (WORDS, [8, 8, 8])


@pytest.mark.parametrize("day", ["03-14-2026_", "14-03-2026 ", ""])
def test_a_time_of_day_in_a_name_is_a_clock_and_its_seconds_are_no_sessions(project, columns, day):
    save(project, lambda at: f"{day}12-30-{at // 8:02}-{at % 8 * 125000:06}_{WORDS[at]}.png")
    found = columns()
    assert (numbers_in(found["frames"]), set(found["episode"])) == (ALL, {0})
    assert np.diff(found["time"]).tolist() == [0.125] * (STEPS - 1)


def test_a_folder_inside_a_class_is_a_session_and_copies_and_debugging_are_no_play(project, columns):
    save(project, lambda at: f"{WORDS[at]}/session{at // 8}/{at % 8}.png")
    save(project, lambda at: f"debug/{at}.png", ALL[:5])
    write(project.captures / WORDS[3] / "session0" / "3 - Copy.png", PICTURES[3])
    found = columns()
    assert (numbers_in(found["frames"]), np.bincount(found["episode"]).tolist()) == (ALL, [8, 8, 8])


def test_sprites_beside_real_screenshots_are_passed_over(project):
    save(project, lambda at: f"play/{WORDS[at]}/{at}.png")
    save(project, lambda at: f"assets/{['bird', 'cactus'][at % 2]}/{at}.png")
    assert [each.status for each in project.verdicts().values()] == ["excluded", "valid"]


def test_labels_alone_follow_the_counter_and_not_another_number_in_the_names(project, columns):
    save(project, lambda at: f"{LABELS[at]}_{at}.png")
    write(project.captures / "labels.txt", lines("", WORDS.__getitem__))
    assert numbers_in(columns()["frames"]) == ALL


def test_labels_alone_skip_a_lost_picture_and_are_refused_if_they_could_skip_it_or_not(project, columns, rejection):
    kept = [at for at in ALL if at != 12]
    save(project, lambda at: f"{at}.png", kept)
    np.savetxt(project.captures / "labels.txt", LABELS)
    found = columns()
    assert (numbers_in(found["frames"]), found["label"].tolist()) == (kept, LABELS[kept].tolist())
    np.savetxt(project.captures / "labels.txt", LABELS[:-1])
    rejection("picture_count_differs")


def test_pictures_that_start_later_than_their_log_pair_by_number(project, columns):
    save(project, lambda at: f"{at}.png", ALL[4:])
    write(project.captures / "log.csv", lines("frame,action", lambda at: f"{at},{WORDS[at]}", ALL[:-4]))
    found = columns()
    assert (numbers_in(found["frames"]), found["label_name"].tolist()) == (ALL[4:-4], WORDS[4:-4])


def test_a_few_plots_beside_a_whole_table_are_not_its_frames(project, columns):
    save(project, lambda at: f"figures/fig{at}.png", ALL[1:6])
    write(project.captures / "log.csv", lines("step,obs,action", lambda at: f"{at},{ANGLES[at]},{LABELS[at]}"))
    found = columns()
    assert (found["label"].tolist(), "frames" in found) == (LABELS.tolist(), False)


def test_a_lost_action_file_leaves_a_gap(project, columns):
    save(project, lambda at: f"{at}.png")
    for at in (each for each in ALL if each != 17):
        write(project.captures / f"{at}.txt", WORDS[at])
    found = columns()
    assert np.array(numbers_in(found["frames"]))[found["next_sample_id"] == -1].tolist() == [16, STEPS - 1]
