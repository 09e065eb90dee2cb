import numpy as np
import pytest
from scipy.special import expit

from cardiax import sensors


@pytest.fixture(scope="session")
def reference_model():
    """An Ising model of two electrodes and a stimulus, whose 8 states have closed-form scores."""
    return sensors.Ising([[-3, 0.25, 1.5], [0.25, -2.5, 1], [1.5, 1, -4.5]])


@pytest.fixture(scope="session")
def culture_factory():
    """A factory of recordings: the first half of the electrodes respond, and all of them burst."""

    def simulate_recording(bin_count=20_000, electrode_count=8, seed=0, gain=1.0):
        rng = np.random.default_rng(seed)
        stimulus = rng.random((bin_count, 1)) < 0.05
        is_burst = rng.random((bin_count, 1)) < 0.02
        is_responsive = np.arange(electrode_count) < electrode_count / 2
        baseline = rng.uniform(-5, -3, electrode_count)
        burst_effect = np.where(is_burst, rng.uniform(1, 3, electrode_count), 0)
        response = np.where(stimulus & is_responsive, gain * rng.uniform(3, 5, electrode_count), 0)
        probability = expit(baseline + burst_effect + response)
        return sensors.Binned(rng.random(probability.shape) < probability, stimulus)

    return simulate_recording
