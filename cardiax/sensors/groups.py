"""Pairwise hypothesis tests between groups of experiments, with one score per experiment."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from cardiax._validation import require_count, require_known, to_finite_vector
from cardiax.errors import InputError
from cardiax.sensors.rank_tests import run_mann_whitney_test, run_wilcoxon_test

if TYPE_CHECKING:
    import pandas as pd

MAX_GROUP_SIZE = 5000
_MAX_COMPARISONS = 10**9
_NORMALITY_SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class GroupComparison:
    """The result of `compare_groups`.

    Attributes:
        values: The scores of each group.
        groups: A row for each group: its mean, the mean's 95% confidence interval, and the
            p-value of the Shapiro-Wilk test.
        pairs: A row for each pair: the test, its p-value before and after Bonferroni correction,
            and the Hodges-Lehmann estimate of the first group minus the second.
    """

    values: dict[str, np.ndarray]
    groups: "pd.DataFrame"
    pairs: "pd.DataFrame"

    def __repr__(self) -> str:
        return f"{self.groups.to_string()}\n\n{self.pairs.to_string()}"


def compare_groups(
    groups: Mapping[str, ArrayLike], *, test: str = "auto", comparisons: int | None = None
) -> GroupComparison:
    """Run a two-sided test on every pair of groups.

    Args:
        groups: The scores of two or more groups, by name.
        test: "welch", "mann-whitney", "wilcoxon" or "auto". "auto" uses Welch's test if both
            groups pass the Shapiro-Wilk test at the 0.05 level, and otherwise the Mann-Whitney
            test. The Wilcoxon signed-rank test is for values that are paired by index, such as
            each culture's accuracy and its baseline.
        comparisons: The family size of the Bonferroni correction, if it exceeds the number of
            pairs tested here.
    """
    import pandas as pd

    require_known("test", test, ("auto", *_TESTS))
    values = _validate_groups(groups)
    summaries = {name: _summarize_group(group) for name, group in values.items()}

    rows = {}
    for first, second in combinations(values, 2):
        test_name = _choose_test(summaries[first], summaries[second]) if test == "auto" else test
        statistic, p_value = _TESTS[test_name](values[first], values[second])
        shift = _estimate_shift(values[first], values[second], is_paired=test_name == "wilcoxon")
        rows[first, second] = (test_name, shift, statistic, p_value)

    family_size = len(rows) if comparisons is None else comparisons
    require_count("comparisons", family_size, len(rows), _MAX_COMPARISONS)
    index = pd.MultiIndex.from_tuples(rows, names=["first", "second"])
    pairs = pd.DataFrame(rows.values(), index, ["test", "hodges_lehmann", "statistic", "p"])
    pairs["corrected_p"] = np.minimum(1, family_size * pairs["p"])
    return GroupComparison(values, pd.DataFrame.from_dict(summaries, orient="index"), pairs)


def _validate_groups(groups: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    remedy = 'Pass two or more groups by name, as in {"a": [...], "b": [...]}.'
    if not isinstance(groups, Mapping):
        raise InputError(f"groups must be a mapping, not {type(groups).__name__}. {remedy}")
    if len(groups) < 2:
        raise InputError(f"groups has the keys {list(groups)}. {remedy}")
    values = {name: to_finite_vector(f"Group {name!r}", group) for name, group in groups.items()}
    for name, group in values.items():
        require_count(f"The number of values in group {name!r}", len(group), 2, MAX_GROUP_SIZE)
    return values


def _summarize_group(group: np.ndarray) -> dict[str, float]:
    size = len(group)
    mean = group.mean()
    half_width = scipy.stats.t.ppf(0.975, size - 1) * group.std(ddof=1) / np.sqrt(size)
    can_test_normality = size > 2 and np.ptp(group) > 0
    return {
        "n": size,
        "mean": mean,
        "lower": mean - half_width,
        "upper": mean + half_width,
        "shapiro_p": scipy.stats.shapiro(group).pvalue if can_test_normality else np.nan,
    }


def _choose_test(*summaries: dict[str, float]) -> str:
    if all(summary["shapiro_p"] > _NORMALITY_SIGNIFICANCE_LEVEL for summary in summaries):
        return "welch"
    return "mann-whitney"


def _estimate_shift(first: np.ndarray, second: np.ndarray, *, is_paired: bool) -> float:
    """Estimate the location of `first` minus that of `second` (Hodges and Lehmann 1963).

    Args:
        first, second: The values of the two groups.
        is_paired: If true, take the median of the Walsh averages of the paired differences, and
            otherwise the median of all differences between the groups.
    """
    if not is_paired:
        return np.median(first[:, None] - second)
    differences = first - second
    rows, columns = np.triu_indices(len(differences))
    return np.median((differences[rows] + differences[columns]) / 2)


def _run_welch_test(first: np.ndarray, second: np.ndarray) -> Any:
    return scipy.stats.ttest_ind(first, second, equal_var=False)


def _run_wilcoxon_test(first: np.ndarray, second: np.ndarray) -> Any:
    if len(first) != len(second):
        raise InputError(
            f'test="wilcoxon" is paired and needs groups of equal size, not {len(first)} and '
            f'{len(second)}. For unpaired values, use test="auto".'
        )
    return run_wilcoxon_test(first, second)


# Each test returns its statistic and its p-value.
_TESTS = {
    "welch": _run_welch_test,
    "mann-whitney": run_mann_whitney_test,
    "wilcoxon": _run_wilcoxon_test,
}
