"""Checks of how closely a fit follows its data. Each observation chooses among them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from cardiax.checks import (
    MAX_RELATIVE_APD_ERROR,
    MAX_SPIKE_LATENCY_ERROR_MS,
    MIN_PSEUDO_R2,
    MIN_PSEUDO_R2_IF_AUTOCORRELATED,
    Check,
)
from cardiax.curves.spikes import summarize_spikes
from cardiax.models.model import Values
from cardiax.simulation.solver import Solver


class FitStatistics(NamedTuple):
    """What the checks know of a posterior.

    Attributes:
        observed: The samples of all trials.
        pseudo_r2, rms_error: Their medians over the draws.
        predict: Maps a number of draws, and optionally other trials, to each trial's predictions.
        sample_noise: Maps a trial and a number of draws to noise. None if the method ignores noise.
        sample: Maps a number of draws to the values of every parameter.
        solver: The numerics of the fit.
    """

    observed: Float[np.ndarray, " sample"]
    pseudo_r2: float
    rms_error: float
    predict: Callable[..., Sequence[Float[np.ndarray, "draw sample"]]]
    sample_noise: Callable[[Any, int], Float[np.ndarray, "draw sample"]] | None
    sample: Callable[[int], Values]
    solver: Solver


def check_pseudo_r2(fit: FitStatistics) -> Check:
    """Check the pseudo-R^2, which may be low if the residuals look like noise.

    Args:
        fit: The statistics of the posterior.
    """
    threshold = MIN_PSEUDO_R2
    is_ambiguous = MIN_PSEUDO_R2 <= fit.pseudo_r2 < MIN_PSEUDO_R2_IF_AUTOCORRELATED
    if is_ambiguous and _has_autocorrelated_residuals(fit):
        threshold = MIN_PSEUDO_R2_IF_AUTOCORRELATED
    passed = bool(fit.pseudo_r2 >= threshold)
    return Check("fit", fit.pseudo_r2, threshold, passed, _describe_fit(fit, passed))


def check_relative_apd_error(fit: FitStatistics) -> Check:
    """Check the RMS error as a fraction of the mean observed APD.

    Args:
        fit: The statistics of a posterior of durations.
    """
    relative_error = fit.rms_error / float(fit.observed.mean())
    passed = bool(relative_error <= MAX_RELATIVE_APD_ERROR)
    return Check("fit", relative_error, MAX_RELATIVE_APD_ERROR, passed, _describe_fit(fit, passed))


def _describe_fit(fit: FitStatistics, passed: bool) -> str:
    figures = f"pseudo-R^2 is {fit.pseudo_r2:.2f}, with residuals of SD {fit.rms_error:.3g}"
    if passed:
        return f"The model follows the data: {figures}."
    return (
        f"The model does not follow the data: {figures}. Check the units and the priors, or try "
        "another model."
    )


def _has_autocorrelated_residuals(fit: FitStatistics) -> bool:
    """Test whether the lag-1 autocorrelation is well above that of independent noise."""
    residuals = np.hstack(fit.predict(32)).mean(axis=0) - fit.observed
    max_correlation = min(0.3 + 2 / len(residuals) ** 0.5, 0.5)
    return residuals[1:] @ residuals[:-1] > max_correlation * residuals @ residuals


def find_spike_mismatch(
    name: str,
    time: Float[np.ndarray, " sample"],
    observed: Float[np.ndarray, " sample"],
    predicted: Float[np.ndarray, "draw sample"],
) -> str | None:
    """Compare the spike count and the first latency of one trial with their median predictions.

    Args:
        name: The trial's name in the result.
        time, observed: Its samples, in ms and mV.
        predicted: The same samples in several draws.

    Returns:
        A description of the mismatch, or None if there is none.
    """
    count, latency = summarize_spikes(time, observed)
    summaries = [summarize_spikes(time, voltage) for voltage in predicted]
    predicted_count, predicted_latency = np.median(summaries, axis=0)
    if predicted_count != count:
        return f"{name} has {count:.0f} spikes and the fit {predicted_count:.0f}"
    latency_error = predicted_latency - latency
    if count and abs(latency_error) > MAX_SPIKE_LATENCY_ERROR_MS:
        return f"in {name} the fit's first spike is {latency_error:+.1f} ms out"
    return None


def check_spike_mismatches(mismatches: Sequence[str]) -> Check:
    """Check that the spikes match, since least squares can prefer no spikes to mistimed ones.

    Args:
        mismatches: The results of `find_spike_mismatch` that are not None.
    """
    if not mismatches:
        return Check("spikes", 0, 0, True, "Each sweep's spike count and first spike match.")
    message = (
        f"The model does not spike as the cell does: {'; '.join(mismatches)}. "
        "Widen the priors, or try another model."
    )
    return Check("spikes", len(mismatches), 0, False, message)
