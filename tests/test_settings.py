import re
import sys
from pathlib import Path

import pytest

from playmill.config.source import SettingsSource, parse_flag
from playmill.config.stages import MergeSettings
from playmill.model.errors import SettingsError


@pytest.fixture(autouse=True)
def _work_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(text, name="playmill.toml", encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))
    return Path(name)


def load(*flags, file=None):
    return SettingsSource.here(file, dict(map(parse_flag, flags))).load()


def test_the_defaults_are_the_documented_ones(tmp_path):
    documented = {
        "captures": tmp_path / "captures",
        "store": tmp_path / "store",
        "include": (),
        "exclude": (),
        **dict.fromkeys(["recipe", "action_timing", "min_classes", "schema_from", "workers"]),
        "dtype": "float16",
        "hide_map_prob": 0,
        "stack": 1,
        "seed": 0,
        "shard_mb": 256,
        "device": "auto",
        "split": {"dev": 0.1, "test": 0.1, "seed": 0, "by": None},
        "watch": {"settle_seconds": 5, "build_after_seconds": 300, "max_build_gb": 20},
        "nightly": {"cron": "0 2 * * *", "timezone": None},
        "ui": {"url": None, "review_url": None},
    }
    assert load().model_dump(include=set(documented)) == documented


def test_the_launchpad_beats_the_flags_which_beat_the_file_key_by_key():
    write("seed = 1\nstack = 1\nworkers = 1\n[split]\ndev = 0.15\ntest = 0.15\nseed = 1")
    source = SettingsSource.here(flags={"stack": 2, "workers": 2, "split.test": 0.2, "split.seed": 2})
    settings = source.load({"workers": 3, "split": {"seed": 3}})
    assert (settings.seed, settings.stack, settings.workers) == (1, 2, 3)
    assert (settings.split.dev, settings.split.test, settings.split.seed) == (0.15, 0.2, 3)


def test_the_keys_of_a_recipe_add_up_across_layers_and_a_name_replaces_them():
    write("[recipe]\nstride = 2\nmean = 1\nstd = 1")
    source = SettingsSource.here(flags={"recipe.mean": "2", "recipe.std": "2"})
    own = source.load({"recipe": {"std": 3}}).recipe
    assert (own.stride, own.mean, own.std) == (2, 2, 3)
    assert source.load({"recipe": "pong"}).recipe == "pong"
    assert SettingsSource.here(flags={"recipe": "pong"}).load({"recipe.std": 3}).recipe.stride == 1


def test_a_recipe_cannot_be_both_named_and_written_out_in_one_layer():
    with pytest.raises(SettingsError, match="remove one of them"):
        load("recipe=pong", "recipe.stride=2")


def test_a_functions_file_is_relative_to_where_it_is_named(tmp_path):
    file = write("recipe = 'mine.py:f'", "project/playmill.toml")
    assert load(file=file).recipe == f"{tmp_path / 'project/mine.py'}:f"
    assert load("recipe=mine.py:f", file=file).recipe == f"{tmp_path / 'mine.py'}:f"


def test_the_file_is_read_again_each_time():
    source = SettingsSource.here()
    for seed in (1, 2):
        write(f"seed = {seed}")
        assert source.load().seed == seed


def test_paths_in_the_file_are_relative_to_it_and_those_in_flags_to_the_current_folder(tmp_path):
    file = write("captures = '../recorded'", "project/other.toml")
    assert (load(file=file).captures, load(file=file).store) == (tmp_path / "recorded", tmp_path / "project/store")
    assert load("captures=flagged", file=file).captures == tmp_path / "flagged"
    assert load("store=~/sets", file=file).store == Path.home().resolve() / "sets"


def test_a_named_file_beats_playmill_config_which_beats_the_current_folder(monkeypatch):
    write("seed = 1\nstack = 4")
    monkeypatch.setenv("PLAYMILL_CONFIG", str(write("seed = 2", "variable.toml")))
    assert (load().seed, load().stack) == (2, 1)
    assert load(file=write("seed = 3", "named.toml")).seed == 3


def test_a_source_handed_to_a_process_in_another_folder_gives_the_same_settings(monkeypatch):
    source = SettingsSource.here(write("seed = 4", "project/a.toml"), {"store": Path("sets"), "exclude": ["é*"]})
    expected = source.load()
    for name, value in source.to_environment().items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir("project")
    assert SettingsSource.from_environment().load() == expected


@pytest.mark.parametrize(
    ("flag", "key", "value"),
    [
        ("seed = 7", "seed", 7),
        ("hide_map_prob=.5", "hide_map_prob", 0.5),
        ("hide_map_box=[1,2,3,4]", "hide_map_box", (1, 2, 3, 4)),
        ("dtype='float32'", "dtype", "float32"),
        ("include=2020", "include", ("2020",)),
        ("include=[ab]*.npz", "include", ("[ab]*.npz",)),
        ("exclude=['a', 'b=c']", "exclude", ("a", "b=c")),
        (r"schema_from=new\training_data0.npz", "schema_from", r"new\training_data0.npz"),
    ],
)
def test_a_flag_needs_no_quotes_whatever_its_type(flag, key, value):
    assert getattr(load(flag), key) == value


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("sede=1", "There is no setting 'sede'. Did you mean 'seed'?"),
        ("hide-map-prob=1", "Did you mean 'hide_map_prob'?"),
        ("split.tset=0.2", "Did you mean 'split.test'?"),
        ("cron=x", "Did you mean 'nightly.cron'?"),
        ("split=0.2", "Did you mean 'split.dev'?"),
        ("zzz=1", "`playmill settings` lists them."),
        ("seed", "--set takes key=value"),
        ("seed=one", 'seed cannot be "one": it should be a valid integer'),
        ("dtype=int8", "it should be 'float16', 'float32', 'float64' or 'uint8'"),
        ("recipe=ted", "did you mean tedd?"),
        ("recipe.maen=1", "Did you mean 'recipe.mean'?"),
        ("recipe.crop=top", 'recipe.crop cannot be "top": give [top, bottom, left, right]'),
        ("recipe.crop=[0,4.5,0,4]", "recipe.crop cannot be [0, 4.5, 0, 4]: give [top, bottom, left, right]"),
        ("recipe.mask=[[0,1,0,1],[2,1,0,1]]", "give [top, bottom, left, right], or a list of such boxes"),
        ("recipe.stride=0", 'recipe.stride cannot be "0": give a whole number from 1, or [rows, columns]'),
        ("recipe.channels=gray", 'give letters such as "bgr", "grey", "luma", or a list of channel numbers'),
        ("recipe.channels=[]", "recipe.channels cannot be []"),
        ("recipe.scale=1/0", 'or a fraction such as "1/255"'),
        ("recipe.scale=0", "give a number other than 0"),
        ("recipe.scale=0/3", "give a number other than 0"),
        ("recipe.mean=dev", 'give a number, one for each channel, or "train"'),
        ("recipe.mean=nan", "recipe.mean cannot be"),
        ("recipe.std=[1,0,1]", "recipe.std cannot be [1, 0, 1]: give a number above 0"),
        ("recipe=mine.py", "name a function as file.py:name"),
        ("hide_map_prob=1.5", "less than or equal to 1"),
        ("shard_mb=inf", "shard_mb cannot be"),
        ("stack=0", "stack cannot be"),
        ("workers=0", "workers cannot be"),
        ("split.dev=-0.1", "split.dev cannot be"),
        ("split.dev=0.9", "split.dev and split.test must add up to less than 1"),
        ("hide_map_box=[5,2,0,3]", "top < bottom"),
        ("hide_map_box=[1,2]", "give [top, bottom, left, right]"),
        ("ui.url=example.com", "give an address such as"),
        ("ui.review_url=https://example.com/review?tab=1", "give an address such as"),
        ("nightly.timezone=Mars/Base", "such as Europe/Madrid"),
        ("store=captures", "is inside the captures"),
        ("store=other/../captures/store", "is inside the captures"),
        ("captures=store/recorded", "are inside the store"),
    ],
)
def test_a_wrong_setting_gets_one_line_that_says_what_to_do(flag, message):
    with pytest.raises(SettingsError, match=re.escape(message)) as refusal:
        load(flag)
    assert "\n" not in str(refusal.value)


def test_a_store_beside_the_captures_may_start_with_their_name(tmp_path):
    assert load("store=captures-store").store == tmp_path / "captures-store"


def test_a_file_from_notepad_is_read(tmp_path):
    write("captures = 'vidéos'\r\n[split]\r\ndev = 0.2\r\n", encoding="utf-8-sig")
    assert (load().captures, load().split.dev) == (tmp_path / "vidéos", 0.2)


@pytest.mark.parametrize(
    "line",
    [
        r'captures = "D:\recordings\new"',
        r'store = "C:\Users\me"',
        r'captures = "\\nas\recordings"',
        r'schema_from = "2020-04-03\training_data0.npz"',
        r'exclude = ["old", "2020-04-03\bad*"]',
    ],
)
def test_a_windows_path_in_double_quotes_is_refused_with_the_mended_line(line):
    write(f"seed = 1\r\n{line}\r\n")
    with pytest.raises(SettingsError) as refusal:
        load()
    assert str(refusal.value).endswith("Write " + line.replace('"', "'"))


@pytest.mark.parametrize("value", [r"'é\new'", r'"é\\new"', r'"\u00e9\\new"', r'["é\\new"]  # Not "é\new".'])
def test_a_backslash_that_is_written_properly_is_kept(value):
    write(f"exclude = {value}")
    assert load().exclude == (r"é\new",)


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("seed = = 1", "utf-8", "is not valid TOML.*line 1"),
        ("seed = 1", "utf-16", "Save it again as UTF-8"),
        ("[split]\ndev = 0.2\ndtype = 'float32'", "utf-8", r"'dtype'\? In the file, it goes above the first"),
    ],
)
def test_a_file_that_cannot_be_understood_says_why(text, encoding, message):
    write(text, encoding=encoding)
    with pytest.raises(SettingsError, match=message):
        load()


def test_a_named_file_that_is_missing_is_an_error():
    with pytest.raises(SettingsError, match=r"absent\.toml cannot be read"):
        load(file=Path("absent.toml"))


@pytest.mark.parametrize(
    "address", ["10.0.0.5", "http://head:8787/status", "tcp://head: 8786", "http://127.0.0.1:8787", "127.0.0.1:65536"]
)
def test_a_cluster_address_needs_a_host_and_a_port(project, address):
    with pytest.raises(SettingsError, match=r"cluster\.address cannot be .*tcp://10\.0\.0\.5:8786"):
        project.settings(cluster={"address": address})


def test_a_cluster_without_dask_names_the_extra(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(SettingsError, match=r'pip install "\.\[dask\]"'):
        project.build(cluster={"address": "127.0.0.1:8786"})


def test_a_flag_takes_a_table(tmp_path):
    flags = dict([parse_flag('recipe={resize=[84, 96], mean="train"}')])
    recipe = SettingsSource(tmp_path, flags=flags).load().recipe
    assert (recipe.resize, recipe.mean) == ((84, 96), "train")


def test_action_bins_add_up_by_control_across_layers():
    write('action_bins = { a = 11, "arm.pos" = [-2, 0.5], c = { count = 5, limit = 3 }, d = 3 }')
    assert load("action_bins.a=5", "action_bins.c.mu=2", "action_bins.d=").model_dump()["action_bins"] == {
        "a": 5,
        "arm.pos": (-2, 0.5),
        "d": None,
        "c": {"count": 5, "limit": 3, "mu": 2},
    }
    assert load("action_bins={c=[1]}").action_bins["c"] == (1,)


@pytest.mark.parametrize(
    "bins", ["4", "1", "1001", "2.5", "[]", "[1,1]", "[2,1]", "[nan]", "[1,inf]", "{count=3}", "{count=4,limit=1}"]
)
def test_wrong_action_bins_are_refused_by_name(bins):
    with pytest.raises(SettingsError, match=r"action_bins\.turn"):
        load(f"action_bins.turn={bins}")


def test_unset_settings_that_came_later_are_no_part_of_a_merged_sets_name():
    assert MergeSettings.of(load()).model_dump_json() == (
        '{"action_timing":null,"drop":[],"keeps_rows_without_class":false,"seed":0,'
        '"split":{"dev":0.1,"test":0.1,"seed":0,"by":null},"stack":1}'
    )
