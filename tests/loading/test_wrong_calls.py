"""A wrong call raises the promised kind of error, and names the call or the value that would work."""

import re

import pytest

import playmill
from playmill import PlaymillError

CALLS = [
    ("open_dataset([store, store])", TypeError, "playmill.mix"),
    ("open_dataset(store, store)", TypeError, "playmill.mix"),
    ("open_dataset(data)", TypeError, "data.path"),
    ("open_dataset(None)", TypeError, "playmill.build"),
    ("open_dataset(captures)", PlaymillError, "playmill.build({captures!r}"),
    ("open_dataset(captures + '/a.npz')", PlaymillError, "playmill.build({captures!r}"),
    ("open_dataset(store + '/..')", PlaymillError, "/store"),
    ("open_dataset(store + '/datasets')", PlaymillError, "is {store}:"),
    ("open_dataset(store + 's')", PlaymillError, "mean {store}?"),
    ("open_dataset(store, 'validation')", PlaymillError, "dev?"),
    ("open_dataset(store, 'trian')", PlaymillError, "train?"),
    ("open_dataset(store, ['train', 'dev'])", TypeError, '"all"'),
    ("open_dataset(store, None)", TypeError, '"all"'),
    ("open_dataset(store, version=2)", TypeError, "version="),
    ("open_dataset(store, version=data.path)", TypeError, "open_dataset(version)"),
    ("open_dataset(store, only=3)", TypeError, "only"),
    ("open_dataset(store, recipe='tedd')", TypeError, "playmill.build(recipe="),
    ("open_dataset(data.path, version='best')", PlaymillError, "version="),
    ("data[data.labels]", TypeError, "its index"),
    ("data.batches(batch_size=8)", TypeError, "data.batches(64)"),
    ("data.batches(8, shuffle=False)", TypeError, "data.episode"),
    ("list(mix({'a': (data, 1)}))", TypeError, "batches(size)"),
    ("build(captures, 'file:///bucket')", ValueError, "playmill push"),
    ("build(captures, store, split='train')", PlaymillError, "open_dataset"),
    ("build(captures, store, windows={'obs': [0]})", PlaymillError, "open_dataset"),
    ("Dataset(store)", TypeError, "open_dataset"),
    ("Preprocessor(store)", TypeError, "from_dataset"),
    ("Preprocessor.from_dataset(data)", TypeError, "data.path"),
    ("Mix({'a': (data, 1)})", TypeError, "playmill.mix"),
    ("data['obs']", TypeError, "data[0]['obs']"),
    ("data['recording']", TypeError, "data.labels['recording']"),
    ("data['dev']", TypeError, "open_dataset(data.path, 'dev')"),
    ("data['x']", TypeError, "label, obs"),
    ("data[data.labels.sample_id.max()]", IndexError, "data.labels.sample_id =="),
    ("data.subset([1, 2])", ValueError, "isin"),
    ("data.episode(0)", PlaymillError, "episode_id"),
    ("data.episode('a.npz')", TypeError, "episode_id"),
    ("data.show([])", ValueError, "data.show(0)"),
    ("data.batches(1e3)", TypeError, "size"),
    ("data.batches(8, rank='0')", TypeError, "rank"),
    ("data.batches(8)[0]", TypeError, "next("),
    ("evaluate(data, len)", TypeError, "evaluate(predict, data)"),
    ("evaluate([0, 1], data)", TypeError, "lambda"),
    ("evaluate(len, store)", TypeError, "open_dataset"),
    ("evaluate(len, data.batches(8))", TypeError, "data.batches"),
    ("evaluate(lambda batch: None, data)", ValueError, "label"),
    ("build([captures, captures], store)", TypeError, "include="),
    ("build({'rate': 20})", TypeError, "**settings"),
    ("build('', store)", ValueError, "captures"),
    ("build(captures, captures)", PlaymillError, "store"),
    ("build(captures, store, storgae='video')", PlaymillError, "'storage'"),
    ("build(captures, store, video_size=[64, 64])", PlaymillError, "'video.size'"),
    ("build(captures, store, video={'size': 64})", PlaymillError, "[height, width]"),
    ("build(captures, store, columns={'n': len})", PlaymillError, ".py:len"),
    ("build(captures, store, rate=object())", PlaymillError, "rate"),
    ("build(captures, store, config='none.toml')", PlaymillError, "none.toml"),
    ("playmill.load_dataset", AttributeError, "open_dataset"),
    ("playmill.run", AttributeError, "playmill.build"),
]


@pytest.mark.parametrize(("call", "error", "remedy"), CALLS, ids=[each[0] for each in CALLS])
def test_a_wrong_call_says_what_to_do(steps, call, error, remedy):
    store = steps.path.parents[1]
    paths = {"store": str(store), "captures": str(store.with_name("captures"))}
    public = {name: getattr(playmill, name) for name in playmill.__all__}
    with pytest.raises(error, match=re.escape(remedy.format(**paths))):
        eval(call, public | paths | {"data": steps, "playmill": playmill})
