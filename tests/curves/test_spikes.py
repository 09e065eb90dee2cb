"""Spike counts and latencies."""

import jax.numpy as jnp
import numpy as np
import pytest

from cardiax.curves.spikes import summarize_spikes


@pytest.mark.parametrize("to_array", [np.asarray, jnp.asarray])
@pytest.mark.parametrize(
    ("voltage", "expected"),
    [
        ([-60, -20, 20, -60, 30, -60], [2, 1.5]),
        ([-60, -20, 20, -5, 30, -60], [1, 1.5]),  # The dip stays above the reset level.
        ([20, -60, -30, 10, -60, -60], [1, 2.75]),  # The first spike began before the sweep.
        ([-60, -20, -1, -60, -60, -60], [0, 5]),
    ],
)
def test_summarize_spikes_counts_with_hysteresis(to_array, voltage, expected):
    summary = summarize_spikes(to_array(np.arange(6.0)), to_array(np.array(voltage, float)))
    assert summary.tolist() == pytest.approx(expected)
