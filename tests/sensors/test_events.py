"""Artifacts, units and negative times of spikes and stimuli, and their histogram."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cardiax import InputError
from cardiax.sensors import bin_spikes, compute_peristimulus_histogram, decode

STIMULI = 1050.0 + 2000 * np.arange(200)
DURATION_MS = 402_000


def simulate_spikes(latency_range=None, spike_count=400):
    """Return 20 Poisson spike trains, which also fire once at a uniform latency if it is given."""
    rng = np.random.default_rng(0)
    trains = rng.uniform(0, DURATION_MS, (20, spike_count))
    if latency_range:
        trains = np.hstack([trains, STIMULI + rng.uniform(*latency_range, (20, len(STIMULI)))])
    return list(trains)


@pytest.mark.parametrize(
    ("latency_range", "blank"),
    [((-1.5, 1.5), None), ((0, 0), None), ((2, 4.5), None), ((-1.5, 1.5), 2), ((-1, 9), (1, 9))],
)
def test_decode_does_not_detect_artifacts(latency_range, blank):
    result = decode(bin_spikes(simulate_spikes(latency_range), STIMULI, blank=blank))
    assert result.true_positive_rate < 0.02
    assert result.roc_area == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize(("latency_range", "blank"), [((3, 30), None), ((-1.5, 1.5), 0)])
def test_decode_detects_spikes_that_are_kept(latency_range, blank):
    result = decode(bin_spikes(simulate_spikes(latency_range), STIMULI, blank=blank))
    assert result.true_positive_rate > 0.95


@pytest.mark.parametrize("latency_range", [None, (0, 1)])
def test_default_blank_leaves_no_silence_at_the_stimulus(latency_range):
    data = bin_spikes(simulate_spikes(latency_range, spike_count=20_000), STIMULI, bin_width=5)
    expected = -np.expm1(-5 * 20_000 / DURATION_MS)
    assert data.activity[data.stimulus].mean() == pytest.approx(expected, rel=0.15)


def test_default_blank_is_independent_of_spike_order():
    trains = simulate_spikes((0, 1), spike_count=20_000)
    expected = bin_spikes(trains, STIMULI).activity
    assert (bin_spikes([train[::-1] for train in trains], STIMULI).activity != expected).nnz == 0


@pytest.mark.parametrize(
    ("blank", "expected_columns"), [(2, [0, 4, 5]), ((0, 3), [0, 1, 2, 5]), ((3, 0), [3, 4, 5])]
)
def test_blank_window_includes_its_start_and_excludes_its_end(blank, expected_columns):
    data = bin_spikes([[7.5], [8], [9.9], [10], [12], [13]], [10], blank=blank)
    assert_array_equal(data.activity.nonzero()[1], expected_columns)


@pytest.mark.parametrize("blank", [-1, (-2, 5), (1, 2, 3), np.nan])
def test_bin_spikes_rejects_invalid_blank(blank):
    with pytest.raises(InputError, match="blank"):
        bin_spikes([[1]], [10], blank=blank)


def test_bin_spikes_drops_negative_times_with_a_warning():
    with pytest.warns(UserWarning, match="1 of the 3 times in (spikes|stimulus_times)") as record:
        data = bin_spikes({"time": [-0.4, 50, 250], "channel": [1, 2, 1]}, [-300, 120, 130])
    assert len(record) == 2
    assert_array_equal(data.activity.toarray(), [[0, 1], [0, 0], [1, 0]])
    assert_array_equal(data.stimulus, [0, 1, 0])


def test_bin_spikes_converts_time_unit():
    trains = simulate_spikes((6, 30))
    expected = bin_spikes(trains, STIMULI)
    data = bin_spikes([train / 1000 for train in trains], STIMULI / 1000, time_unit="s")
    assert_array_equal(data.activity.toarray(), expected.activity.toarray())
    assert_array_equal(data.stimulus, expected.stimulus)


@pytest.mark.parametrize("function", [bin_spikes, compute_peristimulus_histogram])
@pytest.mark.parametrize(
    ("spike_scale", "stimulus_scale", "message"),
    [
        (1e-3, 1e-3, 'time_unit="s"'),
        (1e-3, 1, "spikes may be in seconds"),
        (1, 1e-3, "stimulus_times may be in seconds"),
    ],
)
def test_times_in_seconds_are_rejected(function, spike_scale, stimulus_scale, message):
    with pytest.raises(InputError, match=message):
        function([train * spike_scale for train in simulate_spikes()], STIMULI * stimulus_scale)


def test_explicit_time_unit_accepts_rapid_stimuli():
    stimuli = 5.0 * np.arange(100)
    assert bin_spikes([stimuli + 2], stimuli, bin_width=1, time_unit="ms").stimulus.sum() == 100


def test_peristimulus_histogram_matches_all_pairwise_lags():
    rng = np.random.default_rng(0)
    trains = {"a": rng.uniform(-20, 3000, 500), "b": rng.uniform(0, 3000, 100), "silent": []}
    stimuli = rng.uniform(0, 3000, 40)
    histogram = compute_peristimulus_histogram(trains, stimuli, window=(-50, 195), bin_width=10)
    edges = np.arange(-50, 201, 10)
    expected = np.column_stack(
        [np.histogram(np.subtract.outer(train, stimuli), edges)[0] for train in trains.values()]
    )
    assert_allclose(histogram.edges, edges)
    assert_array_equal(histogram.counts, expected)
    assert_allclose(histogram.rates, expected / (40 * 0.01))
    assert histogram.electrodes == ("a", "b", "silent")


def test_peristimulus_histogram_assigns_edge_times_to_later_bin():
    histogram = compute_peristimulus_histogram(
        [[0.1, 0.3, 0.5]], [0.2], window=(-0.1, 0.3), bin_width=0.1
    )
    assert_array_equal(histogram.counts[:, 0], [1, 0, 1, 0])


@pytest.mark.parametrize(
    ("stimuli", "window", "message"),
    [([], (0, 5), "empty"), ([1], (20, 20), "start < stop"), ([1], (0, 1e12), "limit")],
)
def test_peristimulus_histogram_rejects_invalid_input(stimuli, window, message):
    with pytest.raises(InputError, match=message):
        compute_peristimulus_histogram([[1]], stimuli, window=window)
