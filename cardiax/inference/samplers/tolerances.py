"""ABC's acceptance thresholds, and the schedules that tighten them between generations."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cardiax.inference.samplers.base import Draws
from cardiax.inference.samplers.log_weights import find_tempering_step
from cardiax.inference.samplers.particles import Particles, estimate_marginal_modes
from cardiax.problem.log_density import LogDensity

TOLERANCE_QUANTILE = 0.2
MIN_RELATIVE_REDUCTION = 1e-3
"""Distances that differ by less than this fraction are ties."""
STALLED_RELATIVE_REDUCTION = 0.02
MAX_GENERATIONS_BEFORE_FINAL = 14

MIN_ESS_FRACTION = 0.3
MAX_LOG_WEIGHT_DEFICIT = 3
"""Particles whose log weight is this far below the median do not limit the tempering step."""
LIKELIHOOD_QUANTILE = 0.9

HALVING_FIRST_TEMPERATURE = 1000
HALVING_FIRST_FRACTION = 0.75
MIN_HALVING_REDUCTION = 1.5625e-3


class Threshold(NamedTuple):
    """Accept any distance up to `tolerance`, and an excess with probability exp(-rate * excess).

    With a finite rate, exp(rate * (tolerance - distance)) exceeds 1 within the tolerance. It then
    multiplies the particle's weight, so that the target is exactly prior * exp(-rate * distance).
    """

    tolerance: float
    rate: float = math.inf
    is_final: bool = False

    def accept_particles(self, particles: Particles, rng: np.random.Generator) -> Particles:
        particles = particles.take(np.isfinite(particles.distance + particles.log_weight))
        if math.isinf(self.rate):
            return particles.take(particles.distance <= self.tolerance)
        log_kernel = self.rate * (self.tolerance - particles.distance)
        particles = particles._replace(log_weight=particles.log_weight + np.maximum(log_kernel, 0))
        return particles.take(log_kernel > -rng.standard_exponential(len(log_kernel)))


class Schedule(ABC):
    """A rule for each generation's threshold. A subclass is a frozen dataclass of its settings."""

    def get_first_threshold(self) -> Threshold:
        return Threshold(math.inf)

    def get_final_tolerance(self, density: LogDensity, previous: Draws | None) -> float | None:
        """Return the tolerance that the run must reach, or None if there is none.

        Args:
            density: Minus its log likelihood is the distance.
            previous: The result of the preceding stage.
        """
        return None

    @abstractmethod
    def tighten_threshold(
        self,
        density: LogDensity,
        completed: Sequence[Threshold],
        population: Particles,
        final_tolerance: float | None,
    ) -> Threshold | None:
        """Return the next threshold, or None if `population` is the result.

        Args:
            density: Minus its log likelihood is the distance.
            completed: The thresholds of the completed generations, of which there is at least one.
            population: The last completed generation.
            final_tolerance: The result of `get_final_tolerance`.
        """

    @abstractmethod
    def relax_threshold(
        self, failed: Threshold, completed: Sequence[Threshold]
    ) -> Threshold | None:
        """Return a threshold to retry with, or None to stop.

        Args:
            failed: A threshold that too few particles met.
            completed: As in `tighten_threshold`.
        """


@dataclass(frozen=True)
class QuantileSchedule(Schedule):
    """Each tolerance is a quantile of the last generation's distances.

    Attributes:
        tolerance: The final tolerance. If None, the run ends when the tolerances stall.
    """

    tolerance: float | None = None

    def get_final_tolerance(self, density: LogDensity, previous: Draws | None) -> float | None:
        return self.tolerance

    def tighten_threshold(
        self,
        density: LogDensity,
        completed: Sequence[Threshold],
        population: Particles,
        final_tolerance: float | None,
    ) -> Threshold | None:
        tolerance = population.compute_distance_quantile(TOLERANCE_QUANTILE)
        if final_tolerance is not None and tolerance <= final_tolerance:
            return Threshold(final_tolerance, is_final=True)

        last_tolerance = completed[-1].tolerance
        margin = MIN_RELATIVE_REDUCTION * abs(tolerance)
        if tolerance >= last_tolerance - margin:
            # The distances are discrete, so take the next smaller one.
            smaller = population.distance[population.distance < tolerance - margin]
            if not smaller.size:
                return None
            tolerance = max(smaller.max(), final_tolerance or -math.inf)

        has_stalled = tolerance > last_tolerance - STALLED_RELATIVE_REDUCTION * abs(tolerance)
        should_end = has_stalled or len(completed) >= MAX_GENERATIONS_BEFORE_FINAL
        return Threshold(tolerance, is_final=should_end and final_tolerance is None)

    def relax_threshold(self, failed: Threshold, completed: Sequence[Threshold]) -> Threshold:
        midpoint = (failed.tolerance + completed[-1].tolerance) / 2
        return Threshold(midpoint if math.isfinite(midpoint) else failed.tolerance)


class CalibratedSseSchedule(QuantileSchedule):
    """A `QuantileSchedule` for the SSE, whose final tolerance follows from a preceding search.

    For a linear model, the ellipsoid within that tolerance has the same covariance as the
    posterior under a Gaussian likelihood.
    """

    def get_final_tolerance(self, density: LogDensity, previous: Draws | None) -> float:
        assert previous is not None
        residual_degrees = max(density.observation_count - density.dimension, 1)
        return float(previous.stats["sse"].min()) * (1 + (density.dimension + 2) / residual_degrees)


@dataclass(frozen=True)
class LikelihoodSchedule(Schedule):
    """Acceptance by the likelihood (Wilkinson 2013), whose exponent, the rate, rises to 1."""

    def tighten_threshold(
        self,
        density: LogDensity,
        completed: Sequence[Threshold],
        population: Particles,
        final_tolerance: float | None,
    ) -> Threshold:
        exponent = self._get_exponent(completed)
        min_log_weight = np.median(population.log_weight) - MAX_LOG_WEIGHT_DEFICIT
        distances = population.distance[population.log_weight > min_log_weight]
        increment = find_tempering_step(-distances, MIN_ESS_FRACTION, 1 - exponent)
        log_weight = population.log_weight - increment * population.distance
        reweighted = population._replace(log_weight=log_weight)
        tolerance = reweighted.compute_distance_quantile(LIKELIHOOD_QUANTILE)
        if increment == 1 - exponent:
            return Threshold(tolerance, rate=1.0, is_final=True)
        return Threshold(tolerance, rate=exponent + increment)

    def relax_threshold(self, failed: Threshold, completed: Sequence[Threshold]) -> Threshold:
        return Threshold(failed.tolerance, rate=(failed.rate + self._get_exponent(completed)) / 2)

    def _get_exponent(self, completed: Sequence[Threshold]) -> float:
        # The first generation is the prior.
        return completed[-1].rate if len(completed) > 1 else 0.0


@dataclass(frozen=True)
class HalvingSchedule(Schedule):
    """The schedule of Nieto Ramos, Fenton and Cherry: each reduction is half the one before.

    Attributes:
        sigma: The noise's SD, which sets the tempered likelihood of the first generation.
    """

    sigma: float

    def get_first_threshold(self) -> Threshold:
        return Threshold(0.0, rate=1 / (2 * self.sigma**2 * HALVING_FIRST_TEMPERATURE))

    def tighten_threshold(
        self,
        density: LogDensity,
        completed: Sequence[Threshold],
        population: Particles,
        final_tolerance: float | None,
    ) -> Threshold | None:
        if len(completed) == 1:
            modes = estimate_marginal_modes(density.to_parameters(population.z), population.weights)
            sse_at_modes = density.compute_terms(density.to_coordinates(modes[None])).sse[0]
            return Threshold(HALVING_FIRST_FRACTION * min(sse_at_modes, population.distance.max()))
        last = completed[-1].tolerance
        preceding = completed[-2].tolerance if len(completed) > 2 else last / HALVING_FIRST_FRACTION
        return self._reduce_tolerance(last, (preceding - last) / 2)

    def relax_threshold(
        self, failed: Threshold, completed: Sequence[Threshold]
    ) -> Threshold | None:
        if len(completed) == 1:
            # This halves the first reduction, from 1/4 of the initial tolerance to 1/8.
            return Threshold(failed.tolerance * 7 / 6)
        last = completed[-1].tolerance
        return self._reduce_tolerance(last, (last - failed.tolerance) / 2)

    def _reduce_tolerance(self, tolerance: float, reduction: float) -> Threshold | None:
        return Threshold(tolerance - reduction) if reduction >= MIN_HALVING_REDUCTION else None
