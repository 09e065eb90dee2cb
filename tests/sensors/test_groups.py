import numpy as np
import pytest
from pytest import approx
from scipy import stats

from cardiax import InputError
from cardiax.sensors import compare_groups

HIGH_SCORES = [99.1, 99.6, 99.3, 98.2, 99.7, 99.5, 99.4, 99.8]
LOW_SCORES = [97.8, 97.9, 97.85, 97.7, 98.4, 97.82, 97.88, 97.75, 97.95, 97.81]


def test_compare_groups_matches_reference_values():
    result = compare_groups({"a": HIGH_SCORES, "b": LOW_SCORES}, comparisons=3)
    row = result.pairs.loc["a", "b"]
    assert (row.test, row.statistic) == ("mann-whitney", 79)
    assert (row.p, row.corrected_p) == approx((9.1412e-5, 2.74236e-4), rel=1e-4)
    assert row.hodges_lehmann == approx(1.585, rel=1e-4)
    expected_interval = stats.ttest_1samp(HIGH_SCORES, 0).confidence_interval()
    assert list(result.groups.loc["a", ["lower", "upper"]]) == approx(list(expected_interval))


def test_compare_groups_uses_corrected_welch_test_for_normal_groups():
    quantiles = stats.norm.ppf(np.linspace(0.05, 0.95, 10))
    pairs = compare_groups({"a": quantiles, "b": 2 * quantiles + 2, "c": quantiles}).pairs
    assert set(pairs.test) == {"welch"}
    assert pairs.statistic.iloc[0] == approx(-2 / np.sqrt(5 * quantiles.var(ddof=1) / 10))
    assert list(pairs.corrected_p[:2]) == approx([3 * pairs.p.iloc[0], 1])


def test_wilcoxon_test_detects_small_paired_difference():
    groups = {"model": np.add(HIGH_SCORES, np.arange(1, 9) / 1000), "baseline": HIGH_SCORES}
    row = compare_groups(groups, test="wilcoxon").pairs.iloc[0]
    assert (row.p, row.hodges_lehmann) == approx((2 / 2**8, 0.0045))
    assert compare_groups(groups).pairs.p.iloc[0] > 0.5


@pytest.mark.parametrize("test", ["auto", "wilcoxon"])
def test_compare_groups_returns_p_of_1_for_equal_constant_groups(test):
    assert compare_groups({"a": [1] * 4, "b": [1] * 4}, test=test).pairs.p.iloc[0] == 1


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"a": HIGH_SCORES}, "two or more"),
        ([HIGH_SCORES, LOW_SCORES], "mapping, not list"),
        ({"a": HIGH_SCORES, "b": [1]}, "group 'b'"),
        ({"a": HIGH_SCORES, "b": [1, np.nan]}, "finite"),
        ({"a": HIGH_SCORES, "b": LOW_SCORES}, "8 and 10"),
    ],
)
def test_compare_groups_rejects_invalid_input(groups, message):
    with pytest.raises(InputError, match=message):
        compare_groups(groups, test="wilcoxon")


def test_mann_whitney_test_is_exact_for_constant_groups():
    assert compare_groups({"a": [0, 0, 0], "b": [1, 1, 1]}).pairs.p.iloc[0] == approx(0.1)


def test_mann_whitney_test_of_binary_values_matches_hypergeometric_tail():
    groups = {"a": [1, 1, 0], "b": [1] * 5 + [0] * 295}
    p_value = compare_groups(groups, test="mann-whitney").pairs.p.iloc[0]
    assert p_value == approx(2 * stats.hypergeom.sf(1, 303, 7, 3))


@pytest.mark.parametrize("sizes", [(2, 7), (6, 3), (5, 5)])
def test_mann_whitney_test_with_ties_matches_enumeration(sizes):
    rng = np.random.default_rng(0)
    first, second = (rng.integers(3, size=size) + index for index, size in enumerate(sizes))
    expected = stats.mannwhitneyu(first, second, method=stats.PermutationMethod(np.inf))
    row = compare_groups({"a": first, "b": second}, test="mann-whitney").pairs.iloc[0]
    assert (row.statistic, row.p) == approx(tuple(expected))


def test_wilcoxon_test_of_equal_magnitudes_matches_sign_test():
    groups = {"a": [1] * 13 + [-1] * 4 + [0] * 2, "b": [0] * 19}
    p_value = compare_groups(groups, test="wilcoxon").pairs.p.iloc[0]
    assert p_value == approx(stats.binomtest(13, 17).pvalue)


@pytest.mark.parametrize(
    ("test", "run_reference"), [("mann-whitney", stats.mannwhitneyu), ("wilcoxon", stats.wilcoxon)]
)
def test_rank_tests_of_large_groups_use_normal_approximation(test, run_reference):
    first, second = np.random.default_rng(0).normal(size=(2, 1000))
    row = compare_groups({"a": first, "b": second}, test=test).pairs.iloc[0]
    assert (row.statistic, row.p) == approx(tuple(run_reference(first, second)))
