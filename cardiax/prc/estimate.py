"""Bayesian estimates of a phase response curve, from pulse trials or from spike times."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from cardiax._validation import require_count, require_known, to_finite_array
from cardiax.curves.bands import Band, band
from cardiax.errors import FitWarning
from cardiax.prc.curve import PhaseResponse, evaluate_fourier_basis, format_response_unit
from cardiax.prc.evidence import CoefficientPosterior, maximize_evidence, sample_marginal
from cardiax.prc.intervals import PerTrialArrays, extract_intervals
from cardiax.prc.model_error import sample_model_error
from cardiax.prc.pulse_likelihood import PulseLikelihood
from cardiax.prc.pulses import extract_pulses
from cardiax.prc.roughness import build_periodic_roughness, build_reset_roughness
from cardiax.prc.spikes import build_spike_trials
from cardiax.prc.trials import Regression, Trials, require_signal

Prior = Literal["periodic", "reset", "best"]

MAX_HARMONIC_COUNT = 50
MAX_DERIVATIVE_ORDER = 3
MAX_DRAW_COUNT = 100_000
BAND_PHASE_COUNT = 201
MAX_LINEARIZATION_COUNT = 30

MIN_LOG_BAYES_FACTOR = 3.0  # Below this, the curve is not distinguishable from zero.
MIN_DESIGN_RANK = 5
RANK_TOLERANCE = 1e-4  # Relative to the largest eigenvalue of the Gram matrix.


class _Optimum(NamedTuple):
    """The prior with the most evidence, and the result of `maximize_evidence` under it."""

    prior: str
    posterior: CoefficientPosterior
    names_on_bound: list[str]


@dataclass(frozen=True, eq=False)
class Estimate(PhaseResponse):
    """A posterior over phase response curves. Called on phases, it gives the posterior mean.

    Attributes:
        map: The maximum a posteriori curve.
        sigma: The intrinsic noise, as a white current with <xi(t) xi(s)> = 2 sigma^2 delta(t - s).
        log_bayes_factor: The log evidence of this model minus that of a curve that is 0.
        prior: The name of the prior that was used.
        trials: The intervals that were used, and the counts of those that were excluded.
        problems: The checks that failed. Each was also a `FitWarning`.
        posterior: The chosen `variance`, `smoothness` and `power`, and their `log_evidence`.
    """

    map: PhaseResponse = field(repr=False)
    sigma: float
    log_bayes_factor: float
    prior: str
    trials: Trials = field(repr=False)
    problems: tuple[str, ...]
    posterior: CoefficientPosterior = field(repr=False)

    def __repr__(self) -> str:
        exclusions = "".join(
            f"; {count:,} excluded: {reason}" for reason, count in self.trials.excluded.items()
        )
        return "\n".join(
            [
                f"Phase response curve in {self.unit}, positive for an advance",
                f"{len(self.trials):,} intervals{exclusions}",
                f"period {self.period:.4g} ms, sigma {self.sigma:.3g}, {self.prior} prior, "
                f"log Bayes factor {self.log_bayes_factor:.1f}",
                *self.problems,
            ]
        )

    def draws(
        self, phase: ArrayLike, count: int = 4000, *, seed: int = 0
    ) -> Float[np.ndarray, "draw ..."]:
        """Curves from the posterior, with the hyperparameters integrated out.

        For pulse trials, they also allow for the error of the linear model.

        Args:
            phase: The phases at which to evaluate the curves, in cycles.
            count: The number of curves.
            seed: The random seed.
        """
        require_count("count", count, 1, MAX_DRAW_COUNT)
        rng = np.random.default_rng(seed)
        posterior = self.posterior
        coefficients = sample_marginal(posterior.regression, posterior.roughness, count, rng)
        if self.trials.charge is not None:
            coefficients += sample_model_error(
                coefficients, self.trials.charge, self.period, posterior.variance, rng
            )
        harmonic_count = posterior.regression.harmonic_count
        basis = evaluate_fourier_basis(to_finite_array("phase", phase), harmonic_count, self.period)
        return np.inner(coefficients, basis)

    def band(self, level: float = 0.95, *, count: int = 4000, seed: int = 0) -> Band:
        """A simultaneous band of the curve. Its `time` is the phase.

        Args:
            level: The probability that the band contains the whole curve.
            count, seed: As for `draws`.
        """
        phase = np.linspace(0, 1, BAND_PHASE_COUNT)
        # The draws are independent and unbounded, so the smoothest method is valid.
        return band(self.draws(phase, count, seed=seed), level, method="conformal", times=phase)


def from_pulses(
    onsets: ArrayLike,
    intervals: ArrayLike,
    unperturbed: ArrayLike,
    *,
    amplitude: ArrayLike,
    duration: float,
    shape: ArrayLike = 1.0,
    current_unit: str | None = None,
    harmonics: int = 10,
    prior: Prior = "periodic",
    order: int = 2,
) -> Estimate:
    """Estimate the curve from trials that each apply one pulse between two spikes.

    Args:
        onsets: The time from a spike to the start of each pulse, in ms.
        intervals: The time from that spike to the next, in ms, or NaN if there was none.
        unperturbed: The exact period as a scalar, or an array of intervals without a pulse, whose
            number sets the uncertainty of the period. If there is one value or one row for each
            trial, in the order of recording, then the period may drift.
        amplitude: The pulse's current, or one for each trial. Positive current depolarizes.
        duration: The pulse's duration in ms.
        shape: The pulse's current relative to `amplitude`, in equal segments of `duration`.
        current_unit: Such as "pA". It only labels the result.
        harmonics: The number of harmonics in the Fourier series.
        prior: "periodic" is equally smooth at all phases. "reset" is near 0 at the spike and may
            be steep close to it, as real cells' curves are. "best" selects by the evidence.
        order: The order of the derivative that the periodic prior penalizes.
    """
    require_count("harmonics", harmonics, 1, MAX_HARMONIC_COUNT)
    unit = format_response_unit(current_unit)
    pulses = extract_pulses(
        onsets, intervals, unperturbed, amplitude, duration, shape, harmonics, unit
    )
    likelihood = PulseLikelihood.from_pulses(pulses)
    require_signal(likelihood.design, likelihood.advance, likelihood.period)
    for _ in range(MAX_LINEARIZATION_COUNT):
        trials = likelihood.build_trials()
        optimum = _select_prior(trials, prior, order)
        posterior = optimum.posterior
        updated = likelihood.relinearize(posterior.mean, posterior.variance)
        if updated.is_close(likelihood, posterior.variance):
            break
        likelihood = updated
    return _build_estimate(trials, optimum)


def from_spikes(
    spike_times: PerTrialArrays,
    currents: PerTrialArrays,
    dt: float,
    *,
    current_unit: str | None = None,
    harmonics: int = 20,
    prior: Prior = "best",
    order: int = 2,
) -> Estimate:
    """Estimate the curve from spikes under any current: pulses, noise or sinusoids.

    The firing rate may differ between trials, and drift slowly within one.

    Args:
        spike_times: An array for each trial, in ms from the start of its current.
        currents: An array for each trial, or one for all. Each value is held for `dt` ms.
        dt: The currents' sampling interval in ms.
        current_unit, harmonics, prior, order: As for `from_pulses`.
    """
    require_count("harmonics", harmonics, 1, MAX_HARMONIC_COUNT)
    intervals = extract_intervals(spike_times, currents, dt)
    trials = build_spike_trials(intervals, harmonics, format_response_unit(current_unit))
    return _build_estimate(trials, _select_prior(trials, prior, order))


def _select_prior(trials: Trials, prior: Prior, order: int) -> _Optimum:
    require_known("prior", prior, get_args(Prior))
    require_count("order", order, 1, MAX_DERIVATIVE_ORDER)
    regression = trials.regression
    roughness_matrices = {
        "periodic": build_periodic_roughness(regression.harmonic_count, trials.period, order),
        "reset": build_reset_roughness(regression.harmonic_count, trials.period),
    }
    optima = [
        _Optimum(name, *maximize_evidence(regression, roughness))
        for name, roughness in roughness_matrices.items()
        if prior in (name, "best")
    ]
    return max(optima, key=lambda optimum: optimum.posterior.log_evidence)


def _build_estimate(trials: Trials, optimum: _Optimum) -> Estimate:
    regression = trials.regression
    selected_prior, posterior, names_on_bound = optimum
    mode, is_degenerate = posterior.find_mode()
    null_variance = regression.sum_of_squares / regression.degrees_of_freedom
    null_log_likelihood = regression.compute_null_log_likelihood(null_variance)
    log_bayes_factor = float(posterior.log_evidence - null_log_likelihood)
    problems = tuple(_check_estimate(regression, log_bayes_factor, names_on_bound, is_degenerate))
    for problem in problems:
        warnings.warn(problem, FitWarning, stacklevel=3)
    return Estimate(
        coefficients=posterior.mean,
        period=trials.period,
        unit=trials.unit,
        map=PhaseResponse(mode, trials.period, trials.unit),
        sigma=math.sqrt(posterior.variance / (2 * posterior.power)),
        log_bayes_factor=log_bayes_factor,
        prior=selected_prior,
        trials=trials,
        problems=problems,
        posterior=posterior,
    )


def _check_estimate(
    regression: Regression, log_bayes_factor: float, names_on_bound: list[str], is_degenerate: bool
) -> Iterator[str]:
    """Yield a warning message for each failed check.

    Args:
        regression: The sufficient statistics of the trials.
        log_bayes_factor: As in `Estimate`.
        names_on_bound: The hyperparameters whose optimum is on a bound.
        is_degenerate: Whether a component of the mode has an undetermined sign.
    """
    eigenvalues = np.linalg.eigvalsh(regression.gram)
    design_rank = np.sum(eigenvalues > RANK_TOLERANCE * eigenvalues[-1])
    if log_bayes_factor < MIN_LOG_BAYES_FACTOR:
        yield (
            f"No signal: the intervals do not clearly depend on the input (log Bayes factor "
            f"{log_bayes_factor:.1f}), so the curve and sigma are unreliable. Check that the input "
            "is aligned with the spikes, or use more trials or a stronger stimulus."
        )
    elif design_rank < min(MIN_DESIGN_RANK, len(eigenvalues)):
        yield (
            f"The input constrains only {design_rank} components of the curve, and the prior "
            "determines the rest. Use pulses at more phases, sinusoids at more frequencies, or "
            "noise."
        )
    elif names_on_bound:
        yield (
            f"The search for the {' and the '.join(names_on_bound)} ended on a bound, as it does "
            "for a flat curve or trials without noise. Do not rely on sigma or the band."
        )
    if is_degenerate:
        yield (
            "The trials do not determine the sign of one component of the most probable curve, "
            "`map`. Use the posterior mean, or stimulate at more phases."
        )
