import numpy as np
import pytest

from playmill.tables.sorting import sort_hashes


@pytest.mark.parametrize(("count", "threads"), [(0, 1), (1, 2), (2, 1), (1000, 1), (300_000, 3)])
@pytest.mark.parametrize("high_values", [1, 50, 2**40])
def test_it_agrees_with_a_stable_argsort_and_a_dictionary(count, threads, high_values):
    """Few high values make many hashes differ only in the bits that the positions take."""
    random = np.random.default_rng(count)
    high = random.integers(high_values, size=count, dtype=np.uint64) * np.uint64(0x9E3779B97F) << np.uint64(24)
    hashes = high | random.integers(64, size=count, dtype=np.uint64)
    first = {}
    originals = [first.setdefault(value, position) for position, value in enumerate(hashes.tolist())]
    copies = [(position, original) for position, original in enumerate(originals) if position != original]

    found = sort_hashes(hashes, threads)
    assert found.order.tolist() == np.argsort(hashes, kind="stable").tolist()
    assert list(zip(found.copies.tolist(), found.originals.tolist(), strict=True)) == copies
