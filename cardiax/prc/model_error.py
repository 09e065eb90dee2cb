"""The systematic error of the linear model of pulse trials, which more trials do not reduce.

Its three leading terms are known for a phase oscillator, but a real cell also has amplitude
dynamics. They are therefore not subtracted from the estimate, and only widen its band.
"""

import numpy as np

from cardiax.prc.curve import differentiate_series, evaluate_fourier_basis
from cardiax.prc.evidence import Draws
from cardiax.prc.pulse_likelihood import compute_hazard
from cardiax.prc.trials import PerTrial

TERM_RELATIVE_SD = 0.5  # The full size of each term is two standard deviations.
PHASES_PER_COEFFICIENT = 2


def sample_model_error(
    draws: Draws, charge: PerTrial, period: float, variance: float, rng: np.random.Generator
) -> Draws:
    """Draw the Fourier coefficients of an error for each curve.

    Args:
        draws: The coefficients of the curves.
        charge, period: As in `Trials`.
        variance: The variance of an unperturbed interval.
        rng: The source of randomness.
    """
    phase_count = PHASES_PER_COEFFICIENT * draws.shape[1]
    phase = (np.arange(phase_count) + 0.5) / phase_count
    basis = evaluate_fourier_basis(phase, draws.shape[1] // 2, period)
    values = draws @ basis.T
    slopes = differentiate_series(draws) @ basis.T
    # The second derivative of a single draw is dominated by its highest harmonics.
    curvature = basis @ differentiate_series(differentiate_series(draws.mean(axis=0)))
    interval_cv = np.sqrt(variance) / period
    hazard, hazard_slope = compute_hazard((phase - 1) / interval_cv)

    # A pulse moves the phase while it is being delivered.
    effective_charge = np.average(charge, weights=charge**2) if charge.any() else 0.0
    nonlinearity = effective_charge / period * values * slopes / 2
    # Noise spreads the phase at the pulse, and the cells that have not fired yet lag behind.
    phase_variance = interval_cv**2 * phase * (1 - hazard_slope)
    phase_noise = phase_variance * curvature / 2 - interval_cv * hazard * slopes
    # A spike cannot be advanced to before its pulse.
    causal_limit = hazard_slope * values
    errors = np.zeros_like(values)
    for term in (nonlinearity, phase_noise, causal_limit):
        errors += rng.normal(0, TERM_RELATIVE_SD, (len(draws), 1)) * term
    return errors @ basis * period / phase_count
