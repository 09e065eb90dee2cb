import numpy as np
import pytest

from cardiax.curves.bands import METHODS, band
from cardiax.errors import FitWarning, InputError

pytestmark = pytest.mark.filterwarnings("error")

TIME = np.linspace(0, 10, 61)


def make_spike_curves(z):
    """Map each three standard normal numbers to a spike's delay, amplitude and baseline."""
    delay, amplitude, baseline = np.moveaxis(z[..., None], -2, 0)
    spike = np.exp(-(((TIME - 5 - 0.3 * delay) / 0.5) ** 2))
    return spike * (1 + 0.1 * amplitude) + 0.05 * baseline * np.sin(TIME)


def compute_mean_coverage(bands, curves):
    return np.mean([result.contains(curves).mean() for result in bands])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def independent_curves():
    return make_spike_curves(np.random.default_rng(1).normal(size=(4000, 3)))


@pytest.mark.parametrize(
    ("method", "lower", "upper"),
    [
        ("pointwise", (7.6, 7.6, 8.6), (30.4, 30.4, 31.4)),
        ("erl", (3, 3, 5), (35, 35, 36)),
        ("rank", (2, 2, 3), (36, 37, 38)),
        ("conformal", (1, 1.722222, 3.944444), (35, 37.925926, 37.944444)),
    ],
)
def test_band_matches_reference_values(method, lower, upper):
    row, column = np.ogrid[:39, :3]
    result = band((row * (column + 2) + column**2) % 41, 0.6, method=method)
    np.testing.assert_allclose([result.lower, result.upper], [lower, upper], atol=1e-6)


def test_depth_band_matches_reference_envelope_and_median():
    curves = [(0, 1, 2, 1), (0, 2, 2, 3), (0, 3, 1, 2), (0, 2, 5, 0), (0, 0, 2, 4)]
    result = band(curves, 0.6, method="depth")
    np.testing.assert_array_equal([result.lower, result.upper], [(0, 0, 2, 1), (0, 2, 2, 4)])
    np.testing.assert_array_equal(result.median, curves[1])


@pytest.mark.slow
@pytest.mark.parametrize(("count", "level"), [(19, 0.95), (200, 0.95), (200, 0.5), (500, 0.8)])
def test_calibrated_band_attains_level(rng, independent_curves, count, level):
    bands = [band(make_spike_curves(rng.normal(size=(count, 3))), level) for _ in range(30)]
    assert level - 0.01 < compute_mean_coverage(bands, independent_curves) < level + 0.035


def test_calibrated_band_stays_within_envelope_or_global_range(rng):
    large_sample = make_spike_curves(rng.normal(size=(2000, 3)))
    result = band(large_sample)
    assert (large_sample.min(axis=0) <= result.lower).all()
    assert (result.upper <= large_sample.max(axis=0)).all()

    small_sample = large_sample[:100]
    result = band(small_sample)
    assert (result.upper > small_sample.max(axis=0)).any()
    assert small_sample.min() <= result.lower.min()
    assert result.upper.max() <= small_sample.max()


@pytest.mark.slow
def test_calibrated_band_attains_level_for_autocorrelated_chains(rng, independent_curves):
    z = rng.normal(size=(15, 4, 250, 3))
    for draw in range(1, 250):
        z[:, :, draw] = 0.95 * z[:, :, draw - 1] + np.sqrt(1 - 0.95**2) * z[:, :, draw]
    bands = [band(chains) for chains in make_spike_curves(z)]
    assert 0.94 < compute_mean_coverage(bands, independent_curves) < 0.985
    assert all(20 < result.effective_draws < 70 for result in bands)


def test_calibrated_band_attains_level_for_shuffled_duplicates(rng, independent_curves):
    samples = make_spike_curves(rng.normal(size=(15, 100, 3)))
    bands = [band(rng.permutation(curves.repeat(8, axis=0))) for curves in samples]
    assert 0.94 < compute_mean_coverage(bands, independent_curves) < 0.98


def test_weighted_band_covers_target_distribution(rng, independent_curves):
    noise = rng.normal(size=(15, 1000, 3))
    z = 1 + 1.5 * noise
    importance_weights = np.exp((noise**2 - z**2).sum(axis=-1) / 2)
    bands = [
        band(curves, weights=weights)
        for curves, weights in zip(make_spike_curves(z), importance_weights, strict=True)
    ]
    assert 0.935 < compute_mean_coverage(bands, independent_curves) < 0.97
    assert np.mean([result.median.argmax() for result in bands]) == pytest.approx(30, abs=0.5)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_band_is_scale_equivariant(independent_curves, scale):
    curves = independent_curves[:100]
    np.testing.assert_allclose(band(curves * scale).upper / scale, band(curves).upper)


def test_band_is_unchanged_by_equal_weights(independent_curves):
    curves = independent_curves[:300]
    weights = np.full(300, 1e-300)
    np.testing.assert_array_equal(band(curves, weights=weights).upper, band(curves).upper)


@pytest.mark.parametrize("method", METHODS)
def test_band_coverage_matches_that_of_independent_curves(rng, independent_curves, method):
    result = band(make_spike_curves(rng.normal(size=(1500, 3))), method=method)
    expected = result.contains(independent_curves).mean()
    standard_error = np.sqrt(expected * (1 - expected) * (1 / 1500 + 1 / len(independent_curves)))
    assert result.coverage == pytest.approx(expected, abs=3 * standard_error)


@pytest.mark.parametrize("method", METHODS)
def test_band_of_identical_curves_has_zero_width(method):
    result = band(np.tile(TIME, (50, 1)), method=method)
    np.testing.assert_allclose([result.lower, result.upper], [TIME, TIME])
    assert result.coverage == 1


def test_band_warns_of_low_effective_sample_size(independent_curves):
    curves = independent_curves[:8]
    with pytest.warns(FitWarning, match="Run the chains longer"):
        result = band(curves.repeat(50, axis=0))
    assert result.contains(curves).all()


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (18, {}, "at least 19 curves, and there are 18"),
        (50, {"level": 0.99}, "at least 99 curves"),
        (36, {"method": "conformal"}, "at least 37 curves"),
        (100, {"method": "rank"}, r"at least \d{3} curves of this shape"),
        (50, {"weights": 0.5 ** np.arange(50)}, "at least 19 curves.* sample size of 3.0"),
        (50, {"weights": -np.ones(50)}, "log weights"),
        (50, {"weights": np.ones(49)}, "shape"),
        (50, {"level": 95}, "between 0 and 1"),
        (50, {"method": "conformel"}, "Did you mean 'conformal'"),
    ],
)
def test_band_rejects_invalid_arguments(independent_curves, count, options, message):
    with pytest.raises(InputError, match=message):
        band(independent_curves[:count], **options)


def test_band_reports_count_of_non_finite_curves(independent_curves):
    with pytest.raises(InputError, match=r"2 of 52 curves are not finite.*at least 19"):
        band(np.vstack([independent_curves[:50], np.full((2, 61), np.inf)]))


@pytest.mark.parametrize("scale", [1e-6, 1, 80])
def test_contains_allows_rounding_only_where_band_has_no_width(scale):
    slopes = np.random.default_rng(0).normal(0, 0.1, (100, 1))
    result = band(scale * (1 + slopes * np.arange(3)))
    assert result.contains(result.median + scale * np.array([2e-8, 0, 0]))
    assert not result.contains(result.median + scale * np.array([1e-4, 0, 0]))
    assert not result.contains(result.upper + scale * np.array([0, 0, 2e-8]))
