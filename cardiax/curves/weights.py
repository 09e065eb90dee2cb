"""Importance weights: their effective sample size, and resampling by them."""

import numpy as np
from jaxtyping import Float, Int

type Weights = Float[np.ndarray, " point"]


def compute_kish_ess(weights: Weights) -> float:
    """Return Kish's (1965) effective sample size, which is 0 if no point has weight.

    Args:
        weights: Non-negative weights, which need not be normalized.
    """
    total = weights.sum()
    return float(total**2 / np.sum(weights**2)) if total > 0 else 0.0


def resample_systematic(offset: float, weights: Weights, count: int) -> Int[np.ndarray, " count"]:
    """Draw indices by systematic resampling (Kitagawa 1996).

    The indices ascend, so copies of a point are adjacent and show as autocorrelation.

    Args:
        offset: A number from 0 to 1. A uniform draw makes the resampling unbiased.
        weights: Non-negative weights, which need not be normalized.
        count: The number of indices.
    """
    cumulative = np.cumsum(weights)
    positions = (offset + np.arange(count)) / count * cumulative[-1]
    return np.minimum(cumulative.searchsorted(positions, side="right"), len(weights) - 1)


def select_evenly(available: int, count: int) -> Int[np.ndarray, " count"]:
    """Return evenly spaced indices that include both ends.

    Args:
        available: The length of the axis to index.
        count: The most indices to return.
    """
    return np.linspace(0, available - 1, min(count, available)).round().astype(int)
