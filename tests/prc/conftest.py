import numpy as np
import pytest

from cardiax import prc


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def true_curve():
    """A curve with a small delay early in the cycle, and a large advance late in it."""
    return prc.PhaseResponse(np.array([0.07, -0.04, -0.06, -0.01, 0.015]), 30.0, "")


@pytest.fixture(scope="session")
def relative_error():
    """A function that returns the relative L2 distance of a curve from an expected one."""
    phase = np.linspace(0, 1, 100)

    def compute_relative_error(curve, expected):
        return np.linalg.norm(curve(phase) - expected(phase)) / np.linalg.norm(expected(phase))

    return compute_relative_error
