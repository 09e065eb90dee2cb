"""Roughness matrices D. The smoothness prior penalizes coefficients z in proportion to z'Dz."""

import numpy as np
from jaxtyping import Float

from cardiax.prc.curve import evaluate_fourier_basis, get_harmonic_numbers

type Matrix = Float[np.ndarray, "coefficient coefficient"]

STEPS_PER_HARMONIC = 32
ZERO_PHASE_PENALTY = 100  # The weight of the curve's squared value at the spike.


def build_periodic_roughness(harmonic_count: int, period: float, order: int = 2) -> Matrix:
    """Return D for the integral of a squared derivative over one period.

    Args:
        harmonic_count: The number of harmonics.
        period: The period in ms.
        order: The order of the derivative.
    """
    return np.diag((2 * np.pi / period * get_harmonic_numbers(harmonic_count)) ** (2 * order))


def build_reset_roughness(harmonic_count: int, period: float) -> Matrix:
    """Return D for a curve that is near 0 at the spike, and may be steep close to it.

    It integrates (slope * sin(pi * phase))^2, and adds a quadratic penalty on the value at phase 0.

    Args:
        harmonic_count: The number of harmonics.
        period: The period in ms.
    """
    step_count = STEPS_PER_HARMONIC * harmonic_count
    basis = evaluate_fourier_basis(np.linspace(0, 1, step_count + 1), harmonic_count, period)
    slopes = np.diff(basis, axis=0) * step_count / (2 * np.pi)
    slopes *= np.sin(np.pi * (np.arange(step_count)[:, None] + 0.5) / step_count)
    return slopes.T @ slopes / step_count + ZERO_PHASE_PENALTY * np.outer(basis[0], basis[0])
