"""Times that are given in seconds, where cardiax takes ms."""

import numpy as np
import pytest

import cardiax as cx

MODEL = cx.models.mitchell_schaeffer
BEATS = np.interp(np.arange(3000) % 500, [50, 51, 250, 330], [0, 1, 0.75, 0])


@pytest.mark.parametrize(
    "construct",
    [
        lambda: cx.Pacing(0.5),
        lambda: cx.S1S2(2, 0.3),
        lambda: cx.Durations({0.5: 0.186, 0.3: 0.15}),
        lambda: cx.Problem(MODEL, cx.Recording.from_arrays(BEATS, dt=1, cycle_length=0.5)),
        lambda: cx.Problem(MODEL, cx.Recording.from_arrays(BEATS, dt=0.001)),
    ],
)
def test_seconds_are_rejected(construct):
    with pytest.raises(cx.InputError, match="multiply seconds by 1000"):
        construct()


def test_pacing_with_own_pulse_duration_may_be_fast():
    assert cx.S1S2(2, 1, beats=2, pulse=cx.Pulse(duration=0.1)).onsets.tolist() == [0, 2, 3]


def test_problem_asks_for_more_than_one_apd():
    with pytest.raises(cx.InputError, match="other cycle lengths"):
        cx.Problem(MODEL, cx.Durations({500: 186}))
