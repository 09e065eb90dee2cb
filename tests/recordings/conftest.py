"""Synthetic traces whose beats are known in closed form."""

import numpy as np
import pytest


def make_beat_train(time, upstrokes, apd90=200.0, rise_time=2.0, rest=-80.0, amplitude=110.0):
    """Sum beats that are the product of a logistic upstroke and a quartic-exponential decay.

    Args:
        time: The sample times in ms.
        upstrokes: The time at which each beat reaches half of its amplitude.
        apd90: The time from an upstroke to 90% repolarization, for all beats or for each.
        rise_time: The 10-90% time of an upstroke.
        rest: The resting voltage.
        amplitude: The difference between the peak and `rest`.
    """
    waveform = np.zeros(time.size)
    for upstroke, apd in np.broadcast(upstrokes, apd90):
        window = slice(*time.searchsorted([upstroke - 10 * rise_time, upstroke + 2 * apd]))
        elapsed = time[window] - upstroke
        activation = (1 + np.tanh(elapsed * np.log(9) / rise_time)) / 2
        waveform[window] += activation * 0.1 ** ((np.maximum(elapsed, 0) / apd) ** 4)
    return rest + amplitude * waveform


@pytest.fixture(scope="session")
def beat_train():
    """The factory `make_beat_train`."""
    return make_beat_train
