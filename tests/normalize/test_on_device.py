"""Results that stay on the card."""

import pytest

from normalize.cases import FULL_SIZE, Case
from normalize.oracle import expected
from normalize.running import collect, open_gpu
from support.reference import assert_same_bits


@pytest.fixture(params=["lazy_card", "eager_card", pytest.param("real_gpu", marks=pytest.mark.gpu)])
def gpu(request):
    device = request.getfixturevalue(request.param)
    return device if request.param == "real_gpu" else device.gpu


@pytest.mark.parametrize("case", [Case("small", count=101), Case("wide", dtype="float64"), FULL_SIZE], ids=str)
def test_each_result_is_whole_on_return_and_outlives_later_calls(gpu, case):
    backend = open_gpu(gpu, case.program())
    first = backend.on_device(case.picks(0))
    assert_same_bits(first.get(), expected(case, case.picks(0)))
    second = backend.on_device(case.picks(1))
    assert_same_bits(collect(backend, case.picks(2)), expected(case, case.picks(2)))
    assert_same_bits(first.get(), expected(case, case.picks(0)))
    assert_same_bits(second.get(), expected(case, case.picks(1)))
