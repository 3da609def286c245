"""The helpers of playmill.tedd that load nothing."""

import datetime
import re

import numpy as np
import pytest

from playmill import tedd
from support.tools import require_package


def test_batch_gives_slices_and_a_short_last_one():
    assert list(tedd.batch("abcde", 2)) == ["ab", "cd", "e"]
    assert list(tedd.batch([1, 2])) == [[1], [2]]


def test_nn_batchs_keeps_each_label_with_its_rows():
    assert list(tedd.nn_batchs("aaaaabbbbb", "AB")) == [("aaaaa", "A"), ("bbbbb", "B")]
    assert list(tedd.nn_batchs("aabbcc", "ABC", n=2, sequence_size=2)) == [("aabb", "AB"), ("cc", "C")]


def test_lengths_that_disagree_raise_what_the_scripts_expect():
    with pytest.raises(AssertionError, match="9 rows"):
        list(tedd.nn_batchs(range(9), range(2)))


def test_evaluate_is_the_accuracy_over_uneven_batches_in_eval_mode():
    require_package("torch")
    import torch

    class Model(torch.nn.Module):
        def predict(self, frames):
            calls.append((len(frames), self.training))
            return frames[4::5].long()

    frames, golds = torch.arange(5.0).repeat_interleave(5), [0, 1, 2, 3, 0]
    for form in (np.int16, torch.tensor):
        calls = []
        assert tedd.evaluate(Model(), frames, form(golds), torch.device("cpu"), batch_size=2) == 4 / 5
        assert calls == [(10, False), (10, False), (5, False)]


@pytest.mark.parametrize("mse", [tedd.mse, tedd.mse_numpy, tedd.mse_cupy])
def test_mse_does_not_wrap_around(mse):
    black = np.zeros((2, 4, 3), np.uint8)
    assert mse(black, black + 16) == 3 * 16**2


def test_print_trace_puts_the_date_and_time_first(capsys):
    tedd.printTrace("Epoch 1")
    stamp, message = re.fullmatch(r"<(.+)> (.+)\n", capsys.readouterr().out).groups()
    assert (str(datetime.datetime.fromisoformat(stamp)), message) == (stamp, "Epoch 1")
