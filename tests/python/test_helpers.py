"""The package's pure parts, which only a GPU run would otherwise reach."""

import functools

import numpy as np
import pytest

import perclock
from perclock._bench.code import code_id
from perclock._bench.do_bench import summarise

TIMES = [3.0, 1.0, 8.0, 2.0, 5.5]


def test_do_bench_summarises_as_numpy_does():
    for mode in "min", "max", "mean", "median":
        assert summarise(TIMES, None, mode) == pytest.approx(getattr(np, mode)(TIMES))
    fractions = (0.5, 0.2, 0.8, 0, 1)
    assert summarise(TIMES, fractions, "mean") == pytest.approx(np.quantile(TIMES, fractions))
    assert summarise(TIMES, [0.5], "mean") == 3
    assert summarise(TIMES, None, "all") == TIMES


@pytest.mark.parametrize("options", [{"return_mode": "avg"}, {"quantiles": [50]}, {"rep": -1}])
def test_do_bench_refuses_bad_options_by_name(options):
    with pytest.raises(perclock.InputError, match=next(iter(options))):
        perclock.do_bench(print, **options)


def test_callables_share_a_code_id_only_if_they_differ_in_array_values_alone():
    x, ones, zeros = np.ones((4, 4)), np.ones((4, 4)), np.zeros((4, 4))
    wide = np.ones((4, 8))
    first = code_id(lambda: np.dot(x, ones))
    assert code_id(lambda: np.dot(x, zeros)) == first
    assert code_id(lambda: np.dot(x, wide)) != first
    assert code_id(lambda: np.add(x, ones)) != first
    assert code_id(lambda: np.dot(x, ones.T)) != first

    def scale(array, factor):
        return array * factor

    ids = [code_id(functools.partial(scale, *each)) for each in [(ones, 2), (zeros, 2), (ones, 3)]]
    assert ids[0] == ids[1] != ids[2]
