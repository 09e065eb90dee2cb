"""Band limits from the literature, for independent and equally weighted curves.

With too few curves for its level, each method returns its widest band. `band` rejects such input.
"""

import math

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

from cardiax.curves.depth import Curves, Limits, band_depth, compute_envelope, count_below_and_above

MIN_WIDTH_FRACTION = 0.01  # Of a band's mean half-width, so that it can be scaled at every time.


def compute_pointwise_limits(curves: Curves, level: float) -> Limits:
    """Return the central interval at each time, which has no simultaneous coverage guarantee.

    Args:
        curves: An array of shape (draw, time).
        level: The probability of each interval.
    """
    lower, upper = np.quantile(curves, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return lower, upper


def compute_depth_limits(curves: Curves, level: float, times: ArrayLike | None = None) -> Limits:
    """Return the envelope of the deepest curves. Few curves undercover, and many overcover.

    Args:
        curves: An array of shape (draw, time).
        level: The fraction of the curves to include.
        times: As for `band_depth`.
    """
    order = np.argsort(-band_depth(curves, times=times), kind="stable")
    return compute_envelope(curves[order[: ceil_count(level * len(curves))]])


def compute_rank_limits(curves: Curves, level: float) -> Limits:
    """Return the k-th smallest and largest value at each time (after Myllymaki et al. 2017).

    Args:
        curves: An array of shape (draw, time).
        level: The simultaneous coverage, which determines k.
    """
    extreme_ranks = np.sort(_compute_two_sided_ranks(curves).min(axis=1))
    total_count = len(curves) + 1  # The sample and one new curve.
    max_outside_count = max(total_count - ceil_count(level * total_count), 1)
    rank = max(extreme_ranks[max_outside_count - 1] - 1, 1)
    sorted_values = np.sort(curves, axis=0)
    return sorted_values[rank - 1].copy(), sorted_values[-rank].copy()


def compute_min_rank_sample_size(curves: Curves, level: float) -> int:
    """Return the number of curves that `compute_rank_limits` needs to attain its level.

    It grows with the number of curves that are the unique minimum or maximum at some time.

    Args:
        curves: An array of shape (draw, time).
        level: The simultaneous coverage.
    """
    is_extreme = curves == np.array(compute_envelope(curves))[:, None]
    is_unique_extreme = is_extreme & (is_extreme.sum(axis=1, keepdims=True) == 1)
    extreme_curve_count = is_unique_extreme.any(axis=(0, 2)).sum()
    return ceil_count((extreme_curve_count + 1) / (1 - level)) - 1


def compute_erl_limits(curves: Curves, level: float) -> Limits:
    """Return the extreme rank length (ERL) envelope (Myllymaki et al. 2017).

    It is the envelope of the curves that have the fewest samples at extreme ranks.

    Args:
        curves: An array of shape (draw, time).
        level: The fraction of the curves to include.
    """
    sorted_ranks = np.sort(_compute_two_sided_ranks(curves))
    order = np.lexsort(-sorted_ranks.T[::-1])
    return compute_envelope(curves[order[: ceil_count(level * len(curves))]])


def compute_conformal_limits(curves: Curves, level: float) -> Limits:
    """Return a split conformal band.

    The pointwise band of the first half of the curves is scaled about its median until it covers
    the second half.

    Args:
        curves: An array of shape (draw, time).
        level: The simultaneous coverage.
    """
    training, calibration = np.split(curves, [max(len(curves) // 2, 1)])
    median = np.median(training, axis=0)
    lower, upper = compute_pointwise_limits(training, level)
    min_width = max(
        MIN_WIDTH_FRACTION * np.mean(upper - lower) / 2,
        1e-12 * np.ptp(curves),  # For identical training curves.
        np.finfo(float).tiny,  # For constant curves.
    )
    lower_width = np.maximum(median - lower, min_width)
    upper_width = np.maximum(upper - median, min_width)
    deviations = calibration - median
    scores = np.sort(np.maximum(-deviations / lower_width, deviations / upper_width).max(axis=1))
    scale = scores[: ceil_count(level * (len(scores) + 1))].max(initial=0.0)
    return median - scale * lower_width, median + scale * upper_width


def ceil_count(value: float) -> int:
    """Round up to a count of at least 1.

    Args:
        value: A product whose rounding error is ignored, so that 0.07 * 100 gives 7.
    """
    return max(math.ceil(value - 1e-9), 1)


def _compute_two_sided_ranks(curves: Curves) -> Int[np.ndarray, "draw time"]:
    """Rank each value from the nearer end of its column. A unique extreme has rank 1."""
    ranks = np.empty(curves.shape, dtype=np.int32)
    for columns, below, above in count_below_and_above(curves):
        ranks[:, columns] = len(curves) - np.maximum(below, above).T
    return ranks
