"""Standard estimators, for comparison with `from_pulses` and `from_spikes`."""

import numpy as np

from cardiax._validation import require_count
from cardiax.errors import InputError
from cardiax.prc.curve import PhaseResponse, format_response_unit
from cardiax.prc.estimate import MAX_HARMONIC_COUNT
from cardiax.prc.intervals import PerTrialArrays, extract_intervals
from cardiax.prc.roughness import build_periodic_roughness
from cardiax.prc.trials import MIN_RESIDUAL_FRACTION, Regression, Trials

__all__ = ["gaussian_prior", "least_squares", "weighted_average"]

RELATIVE_PENALTY_WEIGHTS = np.geomspace(1e-10, 1e4, 281)
RELATIVE_CONSTANT_PRECISION = 1e-12  # A nearly flat prior on the constant term.
BINS_PER_HARMONIC = 16
INTENSITY_BIN_COUNT = 8


def least_squares(trials: Trials, harmonics: int | None = None) -> PhaseResponse:
    """Ordinary least squares on a Fourier basis.

    Args:
        trials: The `trials` of an estimate.
        harmonics: The number of harmonics. By default it minimizes the AICc.
    """
    regression = trials.regression
    # The AICc of more harmonics has a non-positive denominator.
    max_count = min(regression.harmonic_count, (regression.degrees_of_freedom - 4) // 2)
    if harmonics is None:
        harmonics = min(range(1, max_count + 1), key=lambda count: _compute_aicc(regression, count))
    require_count("For these trials, harmonics", harmonics, 1, max_count)
    coefficients, _ = regression.solve_least_squares(harmonics)
    return PhaseResponse(coefficients, trials.period, trials.unit)


def gaussian_prior(trials: Trials) -> PhaseResponse:
    """The periodic smoothness prior without the power constraint, weighted by maximum evidence.

    Args:
        trials: The `trials` of an estimate.
    """
    regression = trials.regression
    roughness = build_periodic_roughness(regression.harmonic_count, trials.period)
    gram_trace = np.trace(regression.gram)
    weights = RELATIVE_PENALTY_WEIGHTS * gram_trace / roughness[1, 1]
    precisions = regression.gram + weights[:, None, None] * roughness
    precisions[:, 0, 0] += RELATIVE_CONSTANT_PRECISION * gram_trace
    coefficients = np.linalg.solve(precisions, regression.moment)
    residuals = np.maximum(
        regression.sum_of_squares - coefficients @ regression.moment,
        MIN_RESIDUAL_FRACTION * regression.sum_of_squares,
    )
    prior_log_determinants = 2 * regression.harmonic_count * np.log(weights)
    log_determinant_ratios = prior_log_determinants - np.linalg.slogdet(precisions)[1]
    # Twice the log evidence of each weight, maximized over the noise variance.
    scores = log_determinant_ratios - regression.degrees_of_freedom * np.log(residuals)
    return PhaseResponse(coefficients[np.argmax(scores)], trials.period, trials.unit)


def weighted_average(
    spike_times: PerTrialArrays,
    currents: PerTrialArrays,
    dt: float,
    *,
    harmonics: int = 10,
    current_unit: str | None = None,
) -> PhaseResponse:
    """The weighted spike-triggered average of Ota, Nomura and Aoyagi (2009).

    It is valid only if the currents are white noise.

    Args:
        spike_times, currents, dt, harmonics, current_unit: As for `from_spikes`.
    """
    require_count("harmonics", harmonics, 1, MAX_HARMONIC_COUNT)
    intervals = extract_intervals(spike_times, currents, dt)
    period = intervals.mean_period
    durations = intervals.durations
    charges = list(intervals.iterate_charges(intervals.periods, INTENSITY_BIN_COUNT))
    # The current u has the covariance <u(t) u(s)> = intensity delta(t - s).
    intensity = np.concatenate(charges).var() * INTENSITY_BIN_COUNT / period
    if not intensity:
        raise InputError("There is no signal: currents is constant. Give the injected noise.")
    design = intervals.project_currents(durations, BINS_PER_HARMONIC * harmonics, harmonics)
    weights = (intervals.periods - durations) / durations * period / durations
    coefficients = weights @ design / len(durations) * period / intensity
    return PhaseResponse(coefficients, period, format_response_unit(current_unit))


def _compute_aicc(regression: Regression, harmonic_count: int) -> float:
    """Return the corrected Akaike criterion (Hurvich and Tsai 1989), up to a constant."""
    coefficients, squared_error = regression.solve_least_squares(harmonic_count)
    sample_size = regression.degrees_of_freedom
    parameter_count = len(coefficients) + 1  # The noise variance is a parameter too.
    correction = 2 * parameter_count * (parameter_count + 1) / (sample_size - parameter_count - 1)
    return sample_size * np.log(squared_error / sample_size) + 2 * parameter_count + correction
