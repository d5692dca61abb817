"""On a GPU: an older card's timer, emulated, gives the same times as the card's own."""

import pytest
from test_torch import codes, pytestmark  # noqa: F401
from test_torch_replay import out, released_early  # noqa: F401

import perclock

RUN = {"regime": "interleaved", "budget": 0.3}


@pytest.mark.parametrize("launch", ["graph", "gated"])
def test_a_short_call_and_a_small_gap_read_the_same(monkeypatch, out, launch):  # noqa: F811
    cases = {str(n): lambda n=n: released_early[(1,)](n, out, False) for n in (550, 500)}
    monkeypatch.delenv("PERCLOCK_REHEARSE", raising=False)
    own = perclock.compare(cases, launch=launch, **RUN)
    monkeypatch.setenv("PERCLOCK_REHEARSE", "1")
    coarse = perclock.compare(cases, launch=launch, **RUN)
    print(own, coarse, sep="\n")
    assert coarse.to_dict()["environment"]["device"]["timer_step_s"] == pytest.approx(1024e-9)
    assert codes(coarse) == codes(own)
    for a, b in zip(own.measurements, coarse.measurements, strict=True):
        # Cycles do not depend on the timer, so the clock shows any error in the time. The gaps
        # between gated launches themselves differ by some percent from run to run.
        assert b.clock_hz.value == pytest.approx(a.clock_hz.value, rel=0.01)
        assert launch == "gated" or b.time_s.value == pytest.approx(a.time_s.value, rel=0.01)
        assert len(b.kernels) == len(a.kernels)
