"""Spike times under a sampled current, as a regression.

Over an interval the phase runs from 0 to 1, so the advance is the integral of Z(phase) times the
current. Ordinary least squares needs three corrections:

- The firing rate drifts, so each group of intervals has its own period.
- The phase is computed from the interval that is being predicted, so the regression uses
  instrumental variables.
- The model is approximate, so weakly excited directions are down-weighted.
"""

import numpy as np

from cardiax.prc.intervals import Intervals, PerInterval, compute_group_means
from cardiax.prc.trials import DesignMatrix, Regression, Trials, require_signal

MIN_INTERVALS_PER_HARMONIC = 6
BINS_PER_HARMONIC = 8
MIN_BIN_COUNT = 128
# The model's relative error, divided by the intervals' coefficient of variation (CV).
MODEL_ERROR_PER_CV = 0.15

# Eigenvalue cutoffs, relative to the largest eigenvalue.
MIN_INSTRUMENT_EIGENVALUE = 1e-3
MIN_EXCITED_EIGENVALUE = 1e-10
MIN_DOMINANT_EIGENVALUE = 0.03

SECOND_STAGE_RCOND = 0.1
NOISE_FLOOR_FRACTION = 1e-9  # Of the explained sum of squares.


def build_spike_trials(intervals: Intervals, max_harmonic_count: int, unit: str) -> Trials:
    """Convert interspike intervals to a regression.

    Args:
        intervals: The result of `extract_intervals`.
        max_harmonic_count: The number of harmonics, unless there are too few intervals for it.
        unit: The unit of the curve.
    """
    degrees_of_freedom = len(intervals.durations) - len(np.unique(intervals.group_indices))
    supported_count = max(degrees_of_freedom // MIN_INTERVALS_PER_HARMONIC, 1)
    harmonic_count = min(max_harmonic_count, supported_count)
    design = _build_centered_design(intervals, intervals.durations, harmonic_count)
    instruments = _build_centered_design(intervals, intervals.periods, harmonic_count)
    period = intervals.mean_period
    advance = period * (1 - intervals.durations / intervals.periods)
    require_signal(instruments, advance, period)
    regression = _project_onto_instruments(design, instruments, advance, degrees_of_freedom)
    regression = _add_model_error(regression, MODEL_ERROR_PER_CV * advance.std() / period)
    return Trials(regression, design, advance, period, unit, intervals.excluded)


def _build_centered_design(
    intervals: Intervals, windows: PerInterval, harmonic_count: int
) -> DesignMatrix:
    """Project the currents onto the Fourier basis, and subtract the mean of each group."""
    bin_count = max(BINS_PER_HARMONIC * harmonic_count, MIN_BIN_COUNT)
    design = intervals.project_currents(windows, bin_count, harmonic_count)
    for column in design.T:
        column -= compute_group_means(column, intervals.group_indices)
    return design


def _project_onto_instruments(
    design: DesignMatrix, instruments: DesignMatrix, advance: PerInterval, degrees_of_freedom: int
) -> Regression:
    """Return the regression of two-stage least squares.

    Args:
        design: From the current rescaled in time to each interval. This gives the most accurate
            phases, but correlates the predictors with the interval's own noise.
        instruments: From the current over one mean period after each spike, which is independent
            of that noise.
        advance: The response variable.
        degrees_of_freedom: The number of intervals minus the number of groups.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(instruments.T @ instruments)
    is_strong = eigenvalues > MIN_INSTRUMENT_EIGENVALUE * eigenvalues[-1]
    whitening = eigenvectors[:, is_strong] / np.sqrt(eigenvalues[is_strong])
    projected_design = whitening.T @ (instruments.T @ design)
    projected_advance = advance @ instruments @ whitening
    coefficients = np.linalg.lstsq(projected_design, projected_advance, SECOND_STAGE_RCOND)[0]

    # The noise is estimated from whichever of the two matrices has the smaller residual.
    explained = projected_advance @ projected_advance
    design_residual = np.sum((advance - design @ coefficients) ** 2)
    instrument_residual = advance @ advance - explained
    residual = min(design_residual, instrument_residual) + NOISE_FLOOR_FRACTION * explained
    regression = Regression.from_design(projected_design, projected_advance)
    return regression._replace(
        sum_of_squares=explained + residual, degrees_of_freedom=degrees_of_freedom
    )


def _add_model_error(regression: Regression, relative_error: float) -> Regression:
    """Down-weight the data for a systematic error, which does not shrink with more intervals.

    Without this, weakly excited directions, such as harmonics above a sinusoid's frequency, grow
    without bound to absorb the model error. With it, the prior determines them.

    Args:
        regression: The statistics under an exact model.
        relative_error: The size of the model error, relative to the signal.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(regression.gram)
    max_eigenvalue = eigenvalues[-1]
    is_excited = eigenvalues > MIN_EXCITED_EIGENVALUE * max_eigenvalue
    eigenvalues = eigenvalues[is_excited]
    eigenvectors = eigenvectors[:, is_excited]
    coefficients = regression.moment @ eigenvectors / eigenvalues
    residual = regression.sum_of_squares - eigenvalues @ coefficients**2
    is_dominant = eigenvalues > MIN_DOMINANT_EIGENVALUE * max_eigenvalue
    signal_power = np.sum(coefficients[is_dominant] ** 2)
    error_variance = (relative_error * max_eigenvalue) ** 2 * signal_power
    error_to_noise = error_variance / eigenvalues * regression.degrees_of_freedom / residual
    weights = eigenvalues / (1 + error_to_noise)
    return Regression(
        gram=eigenvectors * weights @ eigenvectors.T,
        moment=eigenvectors @ (weights * coefficients),
        sum_of_squares=residual + weights @ coefficients**2,
        degrees_of_freedom=regression.degrees_of_freedom,
    )
