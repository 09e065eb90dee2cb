"""Two-sided rank tests whose p-values are exact with ties, unless the groups are large.

Tied values share their mean rank, so twice a rank is an integer. The null distribution of a sum of
such integers is counted by dynamic programming.
"""

import numpy as np
import scipy

MAX_EXACT_OPERATIONS = 100_000_000  # Beyond this, the normal approximation is used.
_TIE_DECIMALS = 12


def run_mann_whitney_test(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Return the U statistic of `first`, and the p-value.

    Args:
        first, second: The values of two independent groups.
    """
    ranks = _compute_doubled_ranks(np.append(first, second))
    first_ranks, second_ranks = np.split(ranks, [len(first)])
    statistic = (first_ranks.sum() - len(first) * (len(first) + 1)) / 2
    if np.ptp(ranks) == 0:
        # All values tie, as when no decoder ever predicts a stimulus. SciPy may return NaN.
        return statistic, 1.0
    smaller_ranks = min(first_ranks, second_ranks, key=len)
    size = len(smaller_ranks)
    max_sum = np.sort(ranks)[-size:].sum()
    if len(ranks) * size * max_sum > MAX_EXACT_OPERATIONS:
        return statistic, scipy.stats.mannwhitneyu(first, second, method="asymptotic").pvalue
    # `counts[k, total]` is the number of subsets of k ranks whose sum is `total`.
    counts = np.zeros((size + 1, max_sum + 1))
    counts[0, 0] = 1
    for rank in ranks:
        counts[1:, rank:] += counts[:-1, :-rank]
    return statistic, _compute_p_value(counts[size], smaller_ranks.sum())


def run_wilcoxon_test(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Return the smaller of the two signed rank sums, and the p-value. Equal pairs are dropped.

    Args:
        first, second: The values of two groups, paired by index.
    """
    # Rounding restores the ties between equal differences that floating-point subtraction breaks.
    scale = np.abs([first, second]).max() or 1
    differences = np.round((first - second) / scale, _TIE_DECIMALS)
    differences = differences[differences != 0]
    ranks = _compute_doubled_ranks(np.abs(differences))
    rank_sum = min(ranks[differences > 0].sum(), ranks[differences < 0].sum())
    if len(ranks) * ranks.sum() > MAX_EXACT_OPERATIONS:
        return rank_sum / 2, scipy.stats.wilcoxon(differences, method="asymptotic").pvalue
    # `counts[total]` is the number of subsets of the ranks whose sum is `total`.
    counts = np.zeros(ranks.sum() + 1)
    counts[0] = 1
    for rank in ranks:
        counts[rank:] += counts[:-rank]
    return rank_sum / 2, _compute_p_value(counts, rank_sum)


def _compute_doubled_ranks(values: np.ndarray) -> np.ndarray:
    return np.rint(2 * scipy.stats.rankdata(values)).astype(int)


def _compute_p_value(counts: np.ndarray, observed: int) -> float:
    """Return twice the smaller tail of the distribution `counts`, inclusive of `observed`."""
    smaller_tail = min(counts[: observed + 1].sum(), counts[observed:].sum())
    return min(2 * smaller_tail / counts.sum(), 1.0)
