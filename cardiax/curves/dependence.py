"""Cross-validation folds and the effective sample size of duplicated or autocorrelated curves."""

import math

import numpy as np
from jaxtyping import Bool, Int

from cardiax.curves.depth import Curves

# An autocorrelation below this many standard errors is consistent with independent draws.
MIN_AUTOCORRELATION_Z_SCORE = 3.5


def split_folds(curves: Curves, max_fold_count: int) -> list[Bool[np.ndarray, " draw"]]:
    """Return a mask for each fold of consecutive curves. Duplicates join their first occurrence.

    Args:
        curves: An array of shape (draw, time), in sampling order.
        max_fold_count: The number of folds, unless there are fewer distinct curves.
    """
    labels = _label_distinct_curves(curves)
    fold_indices = labels * max_fold_count // (labels.max() + 1)
    return [fold_indices == index for index in np.unique(fold_indices)]


def estimate_effective_draws(curves: Curves) -> float:
    """Estimate the effective sample size from the lag-1 autocorrelation, as for an AR(1) process.

    The result is at most the number of distinct curves, unless all curves are identical.

    Args:
        curves: An array of shape (draw, time), in sampling order.
    """
    curve_count = len(curves)
    deviations = curves - curves[0]
    if not deviations.any():
        return curve_count
    deviations /= np.ptp(deviations)  # Prevents overflow and underflow of the squares.
    deviations -= deviations.mean(axis=0)
    squared_norms = np.einsum("nt,nt->n", deviations, deviations)
    lag_product = np.einsum("nt,nt", deviations[1:], deviations[:-1])
    squared_differences = np.sum(squared_norms[1:] + squared_norms[:-1]) - 2 * lag_product
    autocorrelation = 1 - squared_differences / (curve_count - 1) / (2 * squared_norms.mean())
    distinct_count = _label_distinct_curves(curves).max() + 1
    if autocorrelation < MIN_AUTOCORRELATION_Z_SCORE / math.sqrt(curve_count):
        return float(distinct_count)
    effective_count = curve_count * (1 - autocorrelation) / (1 + autocorrelation)
    return float(np.clip(effective_count, 1, distinct_count))


def _label_distinct_curves(curves: Curves) -> Int[np.ndarray, " draw"]:
    """Number the distinct curves in order of first occurrence."""
    labels: dict[int, int] = {}
    return np.array([labels.setdefault(hash(curve.tobytes()), len(labels)) for curve in curves])
