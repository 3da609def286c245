"""The tasks that docs/training.md starts with run as they stand."""

import re

import numpy as np

BUTTONS = ["ATTACK", "MOVE_LEFT", "MOVE_RIGHT", "TURN_LEFT_RIGHT_DELTA"]


def test_the_tasks_give_what_the_page_says(project, repository, monkeypatch):
    tasks = (repository / "docs/training.md").read_text(encoding="utf-8").partition("## Opening a dataset")[0]
    (project.folder / "playmill.toml").write_text(*re.findall("```toml\n(.*?)```", tasks, re.DOTALL))
    random = np.random.default_rng(0)
    for path in ("defend_the_center/train/a.npz", "health_gathering/train/b.npz", "defend_the_center/dev/c.npz"):
        screens = random.integers(0, 256, (40, 12, 16, 3), np.uint8)
        actions = np.hstack([random.integers(0, 2, (40, 3)), random.normal(size=(40, 1))])
        project.record_arrays(path, screen=screens, action=actions, reward=np.ones(40), button_names=BUTTONS)
    project.build()
    monkeypatch.chdir(project.folder)

    made = {"screen": screens[0], "model": lambda frames: np.zeros((len(frames), 8, len(BUTTONS)))}
    for example in re.findall("```python\n(.*?)```", tasks, re.DOTALL):
        exec(example, made)

    shapes = {name: made[name].shape for name in ("frames", "attention_mask", "next_state", "controls")}
    assert shapes == {
        "frames": (16, 1, 3, 84, 84),
        "attention_mask": (8, 16),
        "next_state": (64, 3, 84, 84),
        "controls": (4,),
    }
    assert len(made["best"]) == 80
