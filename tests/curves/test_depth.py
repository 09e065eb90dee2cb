from itertools import combinations

import numpy as np
import pytest

from cardiax.curves.depth import band_depth, functional_median, outlying_curves
from cardiax.errors import InputError

REFERENCE_CURVES = np.array([(0, 1, 2, 1), (0, 2, 2, 3), (0, 3, 1, 2), (0, 2, 5, 0), (0, 0, 2, 4)])


def compute_enclosing_fraction(curves):
    """Return, for each curve and time, the fraction of all pairs that enclose it."""
    is_enclosed = [
        (np.minimum(*pair) <= curves) & (curves <= np.maximum(*pair))
        for pair in combinations(curves, 2)
    ]
    return np.mean(is_enclosed, axis=0)


def test_band_depth_matches_reference_values():
    np.testing.assert_allclose(band_depth(REFERENCE_CURVES), [0.85, 0.9, 0.65, 0.675, 0.7])
    row, column = np.ogrid[:39, :3]
    depth = band_depth((row * (column + 2) + column**2) % 41)
    np.testing.assert_allclose(depth[:3], [0.11515969, 0.24246514, 0.34367971], atol=5e-9)


@pytest.mark.parametrize("seed", range(20))
def test_band_depth_matches_pair_enumeration_with_ties(seed):
    rng = np.random.default_rng(seed)
    curves = rng.integers(rng.integers(1, 12), size=rng.integers([2, 1], [25, 15]))
    np.testing.assert_allclose(band_depth(curves), compute_enclosing_fraction(curves).mean(axis=1))


def test_band_depth_integrates_over_nonuniform_times():
    rng = np.random.default_rng(0)
    curves = rng.normal(size=(6, 30_000)).round(1)
    times = rng.exponential(size=30_000).cumsum()
    expected = np.trapezoid(compute_enclosing_fraction(curves), times) / np.ptp(times)
    np.testing.assert_allclose(band_depth(curves, times=times), expected)


def test_band_depth_does_not_overflow_with_many_curves():
    count = 70_000
    rank = np.arange(1.0, count + 1)
    expected = ((rank - 1) * (count - rank) + count - 1) / (count * (count - 1) / 2)
    np.testing.assert_allclose(band_depth(np.outer(rank, np.arange(1, 11))), expected)


def test_functional_median_returns_deepest_curve():
    np.testing.assert_array_equal(functional_median(REFERENCE_CURVES), REFERENCE_CURVES[1])


def test_outlying_curves_detects_brief_excursion_and_preserves_chain_axis():
    curves = np.random.default_rng(0).uniform(-1, 1, size=(2, 50, 1)) + np.sin(np.arange(40))
    curves[1, 7, 20] += 10
    assert np.argwhere(outlying_curves(curves)).tolist() == [[1, 7]]


@pytest.mark.parametrize(
    ("curves", "times", "message"),
    [
        (np.ones(5), None, "shape"),
        (np.ones((1, 5)), None, "at least 2 curves"),
        ([[1, 2], [1, np.nan]], None, "1 of 2 curves are not finite"),
        ([[1, 2], [1]], None, "one grid"),
        (REFERENCE_CURVES * 1j, None, "real numbers"),
        (np.broadcast_to(0.0, (10**6, 10**4)), None, "limit"),
        (REFERENCE_CURVES, [0, 2, 1, 3], "times must increase"),
        (REFERENCE_CURVES, [0, 1, 2], "times has 3 values and curves has 4 columns"),
    ],
)
def test_band_depth_rejects_invalid_arguments(curves, times, message):
    with pytest.raises(InputError, match=message):
        band_depth(curves, times=times)
