"""The default band: the narrowest of a nested family that attains its level in cross-validation.

The family is indexed by a rank. It runs from the pointwise band through more extreme order
statistics to the envelope of all curves at rank 1, and is extrapolated below rank 1. A fold holds
consecutive curves and all their duplicates, so that autocorrelated or resampled draws do not leak
from the training set into the held-out set.
"""

import bisect
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from jaxtyping import Float

from cardiax.curves.dependence import estimate_effective_draws, split_folds
from cardiax.curves.depth import Curve, Curves, Limits, compute_envelope, is_within_limits
from cardiax.curves.envelopes import MIN_WIDTH_FRACTION, ceil_count, compute_min_rank_sample_size

FOLD_COUNT = 20
MIN_FOLD_COUNT = 3  # With fewer distinct curves, a training set has no spread.
RANK_GRID_SIZE = 2**12
EXTRAPOLATED_RANKS = 1 - np.geomspace(1e-6, 1e12, RANK_GRID_SIZE)


def compute_calibrated_limits(curves: Curves, level: float) -> Limits:
    """Return limits that contain a new curve with probability `level`.

    Args:
        curves: An array of shape (draw, time), in sampling order.
        level: The simultaneous coverage.
    """
    curve_count = len(curves)
    effective_count = estimate_effective_draws(curves)
    folds = split_folds(curves, FOLD_COUNT)
    if len(folds) < MIN_FOLD_COUNT:
        return compute_envelope(curves)
    pointwise_rank = max((curve_count + 1) * (1 - level) / 2, 1)
    pooled_tails, training_tails = _merge_fold_tails(
        [Tails.from_curves(curves[fold], int(pointwise_rank) + 1) for fold in folds]
    )

    # The family is nested, so a curve within its narrowest band needs no further test.
    candidates = [
        _select_uncovered(curves[fold], tails.compute_limits(pointwise_rank, clip=False))
        for fold, tails in zip(folds, training_tails, strict=True)
    ]

    def count_covered(rank: float, clip: bool) -> int:
        uncovered_count = 0
        for held_out, tails in zip(candidates, training_tails, strict=True):
            is_covered = is_within_limits(held_out, *tails.compute_limits(rank, clip=clip))
            uncovered_count += (~is_covered).sum()
        return curve_count - uncovered_count

    # The finite-sample correction of conformal prediction, at the effective sample size.
    required_count = min(ceil_count(curve_count * level * (1 + 1 / effective_count)), curve_count)
    ranks = np.append(np.geomspace(pointwise_rank, 1, RANK_GRID_SIZE), EXTRAPOLATED_RANKS)
    clip = count_covered(ranks[-1], clip=True) >= required_count
    index = bisect.bisect_left(ranks[:-1], required_count, key=lambda x: count_covered(x, clip))
    needs_extrapolation = ranks[index] < 1
    if (
        needs_extrapolation
        and effective_count == curve_count
        and compute_min_rank_sample_size(curves, level) <= curve_count
    ):
        # The envelope of the full sample attains the level, though that of a training set does not.
        return compute_envelope(curves)
    return pooled_tails.compute_limits(ranks[index], clip=clip)


@dataclass(frozen=True, eq=False)
class Tails:
    """The extreme order statistics of a set of curves. Addition gives those of the union.

    Attributes:
        values: The most extreme values at each time, with the outermost last. The lower side is
            negated, so that both sides ascend.
        curve_sum: The sum of the curves.
        curve_count: The number of curves.
        max_rank: The maximum number of values that are stored for each side and time.
    """

    values: Float[np.ndarray, "side time rank"]
    curve_sum: Curve
    curve_count: int
    max_rank: int

    @staticmethod
    def from_curves(curves: Curves, max_rank: int) -> Tails:
        sorted_values = np.sort(np.ascontiguousarray(curves.T))
        lower_tail = -sorted_values[:, :max_rank][:, ::-1]
        upper_tail = sorted_values[:, -max_rank:]
        return Tails(np.stack([lower_tail, upper_tail]), curves.sum(axis=0), len(curves), max_rank)

    def __add__(self, other: Tails) -> Tails:
        if self.values.shape[-1] == other.values.shape[-1] == self.max_rank:
            # One step of a bitonic merge selects the larger half.
            values = np.maximum(self.values, other.values[..., ::-1])
            values.sort()
        else:
            values = np.sort(np.concatenate([self.values, other.values], axis=-1))
            values = values[..., -self.max_rank :]
        curve_count = self.curve_count + other.curve_count
        return Tails(values, self.curve_sum + other.curve_sum, curve_count, self.max_rank)

    def compute_limits(self, rank: float, *, clip: bool) -> Limits:
        """Return the order statistics of a given rank from each end.

        Args:
            rank: A fractional rank is interpolated. Below 1, the envelope is extended in
                proportion to its distance from the mean.
            clip: Whether to clip the limits to the minimum and maximum over all curves and times.
        """
        if rank >= 1:
            stored_count = self.values.shape[-1]
            outer = self.values[..., -min(int(rank), stored_count)]
            inner = self.values[..., -min(int(rank) + 1, stored_count)]
            limits = outer + rank % 1 * (inner - outer)
        else:
            envelope = self.values[..., -1]
            mean = self.curve_sum / self.curve_count
            widths = envelope - [-mean, mean]
            limits = envelope + (1 - rank) * np.maximum(widths, MIN_WIDTH_FRACTION * widths.mean())
            if clip:
                limits = np.minimum(limits, envelope.max(axis=1, keepdims=True))
        return -limits[0], limits[1]


def _merge_fold_tails(fold_tails: list[Tails]) -> tuple[Tails, list[Tails]]:
    """Merge the tails of the folds by prefix and suffix sums.

    Args:
        fold_tails: The tails of each fold. The list is emptied, to release their memory early.

    Returns:
        The tails of all folds, and for each fold those of all other folds.
    """
    suffix_sums = list(accumulate(fold_tails[:0:-1]))
    prefix_sum = fold_tails.pop(0)
    training_tails = [suffix_sums.pop()]
    while fold_tails:
        training_tails.append(prefix_sum + suffix_sums.pop() if suffix_sums else prefix_sum)
        prefix_sum += fold_tails.pop(0)
    return prefix_sum, training_tails


def _select_uncovered(curves: Curves, limits: Limits) -> Curves:
    return curves[~is_within_limits(curves, *limits)]
