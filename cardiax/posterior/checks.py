"""The convergence, fit and numerics checks of a posterior."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from cardiax.checks import (
    MAX_DIVERGENT_FRACTION,
    MAX_NUMERICAL_SHIFT,
    MAX_R_HAT,
    MIN_ESS,
    MIN_PARTICLE_ESS,
    Check,
)
from cardiax.models.model import Values
from cardiax.posterior.record import PosteriorRecord
from cardiax.problem.fit_checks import FitStatistics
from cardiax.problem.prediction import compute_signal_sse, predict_samples, sample_noise
from cardiax.problem.signal_label import SignalLabel
from cardiax.problem.trial import Trial

CONVERGENCE_REMEDY = "Allow more draws, or narrow the priors."
SIGNAL_SSE_DRAWS = 64
MIN_ABC_RELATIVE_WIDTH = 0.7
MIN_ABC_NARROWING = 0.3
"""Particles that are narrowed less than this in every parameter are as wide as the prior."""


def run_checks(record: PosteriorRecord, *, skips_data_checks: bool = False) -> Iterator[Check]:
    """Make every check that needs nothing from the sampler.

    Args:
        record: The draws and their problem.
        skips_data_checks: Whether to omit the checks of the data, which simulate for many seconds.
    """
    yield from check_convergence(record)
    yield from check_abc_width(record)
    if not skips_data_checks:
        yield from check_data(record)
    yield from check_numerics(record)


def check_convergence(record: PosteriorRecord) -> Iterator[Check]:
    """Check the R-hat, the effective sample size and any divergences of `record`."""
    name, r_hat = max(record.r_hat.items(), key=lambda item: item[1])
    if r_hat > MAX_R_HAT:
        message = f"R-hat is {r_hat:.3f} for {name}, above {MAX_R_HAT}. {CONVERGENCE_REMEDY}"
        yield Check("r_hat", r_hat, MAX_R_HAT, False, message)
    elif not np.isnan(r_hat):
        yield Check("r_hat", r_hat, MAX_R_HAT, True, f"R-hat is at most {r_hat:.3f}.")

    name, ess = min(record.ess.items(), key=lambda item: item[1])
    min_ess = MIN_ESS if record.particle_stats is None else MIN_PARTICLE_ESS
    passed = ess >= min_ess
    message = f"The effective sample size is at least {ess:.0f}."
    if not passed:
        message = f"The effective sample size is {ess:.0f} for {name}, below {min_ess}. "
        message += CONVERGENCE_REMEDY
    yield Check("ess", ess, min_ess, passed, message)

    if "diverging" in record.stats:
        yield _check_divergences(record.stats["diverging"])


def _check_divergences(is_divergent: np.ndarray) -> Check:
    fraction = float(is_divergent.mean())
    passed = fraction <= MAX_DIVERGENT_FRACTION
    message = f"{is_divergent.sum()} of {is_divergent.size} transitions diverged"
    if not passed:
        message += (
            ", so part of the posterior may be missing. Use the default method, or raise "
            "target_accept"
        )
    return Check("divergences", fraction, MAX_DIVERGENT_FRACTION, passed, f"{message}.")


def check_abc_width(record: PosteriorRecord) -> Iterator[Check]:
    """Check that ABC to a tolerance is not much narrower than the noise of `record` allows.

    In a linear model with d parameters, the particles fill the ellipsoid in which the SSE exceeds
    its minimum by at most r. Their covariance is r / ((d + 2) sigma^2) times the posterior's, and
    their mean distance from the largest SSE is 2 r / (d + 2). So that distance gives the ratio
    without d or the minimum. Another distance than the SSE spreads the SSEs further, and passes
    unless it has collapsed in every direction.
    """
    if record.particle_stats is None or record.info.get("uses_noise", True):
        return
    sse = record.particle_stats["sse"]
    if sse.min() == 0 or max(record.narrowing.values()) < MIN_ABC_NARROWING:
        return
    noise_variance = sse.min() / max(len(record.problem.observed) - len(record.draws), 1)
    margin = np.average(sse.max() - sse, weights=record.particle_stats["weight"])
    relative_width = float(np.sqrt(margin / (2 * noise_variance)))
    passed = relative_width >= MIN_ABC_RELATIVE_WIDTH
    message = "ABC's tolerance is not below the noise."
    if not passed:
        min_sse = sse.min() + (len(record.draws) + 2) * noise_variance
        message = (
            f"ABC's tolerance is below the noise, so its particles are only {relative_width:.0%} "
            "as wide as the posterior. Use distance='noise', or a tolerance that accepts an SSE of "
            f"about {min_sse:.4g}."
        )
    yield Check("abc_width", relative_width, MIN_ABC_RELATIVE_WIDTH, passed, message)


def check_data(record: PosteriorRecord) -> Iterator[Check]:
    """Check the predictions of `record` against each signal, by its observation's own checks."""
    draws = record.sample(SIGNAL_SSE_DRAWS)
    sse_by_signal = compute_signal_sse(record.problem.experiment, draws, record.stats["sse"])
    for signal, sse in sse_by_signal.items():
        for check in _check_signal(record, signal, sse):
            message = check.message if signal.is_primary else f"{signal.name}: {check.message}"
            yield replace(check, name=signal.qualify_name(check.name), message=message)


def _check_signal(record: PosteriorRecord, signal: SignalLabel, sse: np.ndarray) -> Iterator[Check]:
    """Check one signal as if the problem had no other.

    Args:
        record: The posterior.
        signal: One of its signals.
        sse: The sum of that signal's squared errors in some draws.
    """
    problem = record.problem
    experiment = problem.experiment.select_signal(signal)
    observed = experiment.observed
    uses_noise = record.info.get("uses_noise", True)

    def sample(count: int) -> Values:
        return signal.select_parameters(record.sample(count), experiment.model.params)

    def predict(count: int, trials: Sequence[Trial] = experiment.trials) -> list[np.ndarray]:
        selected = experiment.with_trials(trials)
        return selected.split_by_trial(predict_samples(selected, sample(count)))

    def sample_trial_noise(trial: Trial, count: int) -> np.ndarray:
        draws = {name: np.resize(values, count) for name, values in record.sample(count).items()}
        selected = problem.experiment.with_trials([replace(trial, signal=signal)])
        return sample_noise(selected, problem.noise, draws, np.random.default_rng(0))

    fit = FitStatistics(
        observed,
        pseudo_r2=float(experiment.compute_pseudo_r2(np.median(sse))),
        rms_error=float(np.sqrt(np.median(sse) / len(observed))),
        predict=predict,
        sample_noise=sample_trial_noise if uses_noise else None,
        sample=sample,
        solver=experiment.solver,
    )
    # With a tolerance that the user or the preset chose, that tolerance sets ABC's residuals.
    if not record.info.get("loose"):
        if signal.qualify_name("sigma") in problem.fixed and uses_noise:
            yield _check_fixed_sigma(record, signal, fit)
        yield experiment.observation.check_fit(fit)
    yield from experiment.observation.check_features(experiment.model, experiment.trials, fit)


def _check_fixed_sigma(record: PosteriorRecord, signal: SignalLabel, fit: FitStatistics) -> Check:
    sigma = record.problem.fixed[signal.qualify_name("sigma")]
    noise = record.problem.noise.select_signal(signal)
    max_rms_error = sigma * (noise.max_rms_ratio + 3 / len(fit.observed) ** 0.5)
    passed = fit.rms_error <= max_rms_error
    message = f"The residuals have SD {fit.rms_error:.3g}, and sigma is fixed at {sigma:.3g}."
    if not passed:
        message = (
            f"The residuals have SD {fit.rms_error:.3g}, but sigma is fixed at {sigma:.3g}, so the "
            "posterior is too narrow. Give sigma a prior."
        )
    return Check("noise", fit.rms_error, max_rms_error, passed, message)


def check_numerics(record: PosteriorRecord) -> Iterator[Check]:
    """Check how far a finer solve moves the means of `record`, if that was measured."""
    shift = record.info.get("numerical_shift")
    if shift is None:
        return
    passed = bool(shift <= MAX_NUMERICAL_SHIFT)
    message = f"A finer solve shifts each posterior mean by at most {shift:.2f} SD."
    if not passed:
        message = (
            f"Even at the finest step, numerical_shift is {shift:.2g} posterior SDs, above "
            f"{MAX_NUMERICAL_SHIFT}. Give a solver with a shorter step, or the noise's true SD."
        )
    yield Check("numerics", shift, MAX_NUMERICAL_SHIFT, passed, message)
