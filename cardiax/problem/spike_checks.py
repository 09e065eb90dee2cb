"""The checks of a fit to spike features. Errors are in units of each feature's scale."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Shaped

from cardiax.checks import Check

MAX_RMS_ERROR = 2.0
MAX_FEATURE_RMS_ERROR = 3.0
MAX_COUNT_ERROR = 1
MAX_RELATIVE_COUNT_ERROR = 0.2
"""A sweep's spike count fails if its error exceeds both limits."""
REMEDY = "Widen the priors, or try another model."


def check_rms_error(rms_error: float) -> Check:
    """Check the `rms_error` of all features together."""
    passed = bool(rms_error <= MAX_RMS_ERROR)
    figures = f"the spike features have an RMS error of {rms_error:.2f} scales"
    message = f"The model follows the data: {figures}."
    if not passed:
        message = f"The model does not follow the data: {figures}. {REMEDY}"
    return Check("fit", rms_error, MAX_RMS_ERROR, passed, message)


def check_feature_errors(
    names: Shaped[np.ndarray, " sample"], errors: Float[np.ndarray, " sample"]
) -> Check:
    """Check the RMS error of each feature, since many good features can hide a bad one.

    Args:
        names: The feature of each sample.
        errors: The median prediction of each sample, minus the data.
    """
    distinct_names = np.unique(names)
    rms_errors = np.sqrt([np.mean(errors[names == name] ** 2) for name in distinct_names])
    name = distinct_names[rms_errors.argmax()]
    rms_error = float(rms_errors.max())
    passed = rms_error <= MAX_FEATURE_RMS_ERROR
    message = f"The worst feature is {name}, with an RMS error of {rms_error:.1f} scales."
    if not passed:
        message = f"The model misses the cell's {name} by {rms_error:.1f} scales. {REMEDY}"
    return Check("features", rms_error, MAX_FEATURE_RMS_ERROR, passed, message)


def check_spike_counts(
    names: Sequence[str],
    recorded: Float[np.ndarray, " sweep"],
    predicted: Float[np.ndarray, " sweep"],
) -> Check:
    """Check the spike count of each sweep.

    Args:
        names: The sweeps' names.
        recorded, predicted: Their spike counts, and the medians over draws.
    """
    tolerances = np.maximum(MAX_COUNT_ERROR, MAX_RELATIVE_COUNT_ERROR * recorded)
    mismatches = [
        f"{names[index]} has {recorded[index]:.0f} spikes and the fit {predicted[index]:.0f}"
        for index in np.flatnonzero(~(np.abs(predicted - recorded) <= tolerances)).tolist()
    ]
    message = (
        f"Each sweep's spike count is within {MAX_COUNT_ERROR} or "
        f"{MAX_RELATIVE_COUNT_ERROR:.0%} of the recorded one."
    )
    if mismatches:
        message = f"The model does not spike as the cell does: {'; '.join(mismatches)}. {REMEDY}"
    return Check("spike_counts", len(mismatches), 0, not mismatches, message)
