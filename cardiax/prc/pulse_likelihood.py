"""The likelihood of pulse trials, linearized to a regression.

The period T is a nuisance parameter, which the unperturbed intervals measure. A pulse at time t is
delivered only if the cell has not fired by then, so the unperturbed interval, Normal(T, s^2), is
truncated below at t. The pulse cannot affect this selection, which precedes it. The mean interval
is therefore

    T + s hazard((t - T) / s) - A z,

where `hazard` is that of the standard normal distribution, and the design A depends on T.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float

from cardiax.prc.curve import (
    Coefficients,
    differentiate_series,
    evaluate_fourier_basis,
    get_harmonic_numbers,
)
from cardiax.prc.trials import DesignMatrix, PerTrial, Regression, Trials

# A linearization has converged if it changes by less than this many standard errors of the mean.
CONVERGENCE_TOLERANCE = 0.5


@dataclass(frozen=True, eq=False)
class Pulses:
    """The included pulse trials. Times are in ms.

    Attributes:
        onsets, intervals, amplitude, duration, shape: As for `from_pulses`.
        relative_periods: The period during each trial, divided by the mean period.
        baseline_period: The mean period according to the unperturbed intervals.
        baseline_count: The number of unperturbed intervals. It is infinite for an exact period.
        harmonic_count: The number of harmonics.
        unit: The unit of the curve.
        excluded: The number of excluded trials, by reason.
    """

    onsets: PerTrial
    intervals: PerTrial
    amplitude: PerTrial
    duration: float
    shape: Float[np.ndarray, " segment"]
    relative_periods: PerTrial
    baseline_period: float
    baseline_count: float
    harmonic_count: int
    unit: str
    excluded: Mapping[str, int]

    def compute_phase(self, period: float) -> PerTrial:
        """Return the phase of each pulse's midpoint.

        Args:
            period: The mean period.
        """
        return (self.onsets + self.duration / 2) / (period * self.relative_periods)

    def build_design(self, period: float) -> DesignMatrix:
        """Integrate the Fourier basis against each piecewise constant pulse, in closed form.

        Args:
            period: The mean period.
        """
        periods = period * self.relative_periods
        harmonic_numbers = get_harmonic_numbers(self.harmonic_count)
        segment_duration = self.duration / self.shape.size
        design = np.zeros((len(periods), len(harmonic_numbers)))
        for index, relative_amplitude in enumerate(self.shape):
            edges = self.onsets + segment_duration * np.array([[index], [index + 1]])
            # Current after the end of the cycle has no effect.
            start_phase, end_phase = np.minimum(edges / periods, 1)
            phase_width = end_phase - start_phase
            attenuation = np.sinc(np.outer(phase_width, harmonic_numbers))
            charge = relative_amplitude * self.amplitude * phase_width * periods
            center_phase = (start_phase + end_phase) / 2
            basis = evaluate_fourier_basis(center_phase, self.harmonic_count, period)
            design += charge[:, None] * attenuation * basis
        return design


@dataclass(frozen=True, eq=False)
class PulseLikelihood:
    """The likelihood, linearized at an estimate of the period, the noise and the curve.

    Truncation also reduces the variance of late trials. They get no more weight for that, because
    their mean depends most on the assumption of normal intervals.

    Attributes:
        pulses: The trials.
        period: The period T at which the likelihood is linearized.
        design: The design at that period.
        selection_delay: How much the truncation lengthens each mean interval.
        truncated_variance: How much it reduces the variance, summed over the trials.
        period_sensitivity: The derivative of each mean interval with respect to the period.
    """

    pulses: Pulses
    period: float
    design: DesignMatrix
    selection_delay: PerTrial
    truncated_variance: float
    period_sensitivity: PerTrial

    @staticmethod
    def from_pulses(pulses: Pulses) -> PulseLikelihood:
        """Linearize at the baseline period, with no noise and a curve of 0.

        Args:
            pulses: The trials.
        """
        period = pulses.baseline_period
        zeros = np.zeros(len(pulses.onsets))
        return PulseLikelihood(pulses, period, pulses.build_design(period), zeros, 0.0, zeros + 1)

    @cached_property
    def advance(self) -> PerTrial:
        return self.period - self.pulses.intervals / self.pulses.relative_periods

    def build_trials(self) -> Trials:
        """Return the regression, with the period integrated out."""
        pulses = self.pulses
        sensitivity = self.period_sensitivity
        # The period's error adds a term of rank 1 to the covariance, which this shrinkage whitens.
        relative_sd = math.sqrt(1 + sensitivity @ sensitivity / pulses.baseline_count)
        shrinkage = sensitivity / (pulses.baseline_count * relative_sd * (1 + relative_sd))
        design = self.design - np.outer(shrinkage, sensitivity @ self.design)
        response = self._response - shrinkage * (sensitivity @ self._response)
        regression = Regression.from_design(design, response)
        sum_of_squares = regression.sum_of_squares + self.truncated_variance
        return Trials(
            regression=regression._replace(sum_of_squares=sum_of_squares),
            design=self.design,
            advance=self.advance,
            period=self.period,
            unit=pulses.unit,
            excluded=pulses.excluded,
            phase=pulses.compute_phase(self.period),
            charge=pulses.amplitude * pulses.duration * pulses.shape.mean(),
        )

    def relinearize(self, coefficients: Coefficients, variance: float) -> PulseLikelihood:
        """Linearize at the solution of this regression, which is one Gauss-Newton step.

        Args:
            coefficients: The estimated curve.
            variance: The estimated variance s^2 of an unperturbed interval.
        """
        pulses = self.pulses
        sensitivity = self.period_sensitivity
        residuals = self.design @ coefficients - self._response
        period_precision = pulses.baseline_count + sensitivity @ sensitivity
        period = pulses.baseline_period + float(sensitivity @ residuals / period_precision)

        noise_sd = math.sqrt(variance)
        lower_limits = (pulses.onsets / pulses.relative_periods - period) / noise_sd
        hazard, hazard_slope = compute_hazard(lower_limits)
        # A longer period moves each pulse to an earlier phase.
        advance_slope = self.design @ differentiate_series(coefficients)
        phase_sensitivity = advance_slope * pulses.compute_phase(period) / period
        return replace(
            self,
            period=period,
            design=self.design if period == self.period else pulses.build_design(period),
            selection_delay=noise_sd * hazard,
            truncated_variance=variance * hazard_slope.sum(),
            period_sensitivity=1 - hazard_slope + phase_sensitivity,
        )

    def is_close(self, other: PulseLikelihood, variance: float) -> bool:
        """Return whether two linearizations give practically the same regression.

        Args:
            other: The other linearization.
            variance: The variance of the noise, which sets the scale.
        """
        # The sensitivity matters in proportion to the period's error, about s / sqrt(count).
        period_sd = math.sqrt(variance / self.pulses.baseline_count)
        changes = (
            np.abs(other.selection_delay - self.selection_delay).max(),
            abs(other.period - self.period),
            period_sd * np.std(other.period_sensitivity - self.period_sensitivity),
        )
        standard_error = math.sqrt(variance / len(self.design))
        return bool(max(changes) < CONVERGENCE_TOLERANCE * standard_error)

    @cached_property
    def _response(self) -> PerTrial:
        """The advances, relative to the truncated mean interval at the baseline period."""
        period_offset = self.pulses.baseline_period - self.period
        return self.advance + self.selection_delay + self.period_sensitivity * period_offset


def compute_hazard(lower_limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the standard normal distribution's hazard and its derivative.

    Truncated below, that distribution has the mean `hazard` and the variance 1 - `derivative`.

    Args:
        lower_limits: The points of truncation.
    """
    from scipy.special import erfcx

    hazard = math.sqrt(2 / math.pi) / erfcx(lower_limits / math.sqrt(2))
    return hazard, np.clip(hazard * (hazard - lower_limits), 0, 1)
