import numpy as np
import pytest
from pytest import approx

from cardiax import FitWarning, sensors
from cardiax.sensors import Binned


@pytest.fixture(scope="module")
def interrupted_recording(culture_factory):
    # Just over 3 hours of 3000 bins each, with a latency of one bin and no stimulus in hour 1.
    data = culture_factory(bin_count=9400)
    hour_index = np.arange(9400) // 3000
    stimulus = np.roll(data.stimulus, -1) & (hour_index != 1)
    stimulus[2999] = False  # Its response would fall in hour 1.
    return Binned(data.activity, stimulus, bin_width=1200)


def test_sweep_shift_and_sweep_bin_width_find_delayed_response(culture_factory):
    data = culture_factory()
    delayed_data = Binned(data.activity, np.roll(data.stimulus, -2), bin_width=25)
    roc_areas = sensors.sweep_shift(delayed_data, [-50, 0, 50]).summary()["roc_area", "value"]
    assert roc_areas[-50] > 0.9
    assert list(roc_areas[[0, 50]]) == approx([0.5, 0.5], abs=0.04)
    results = sensors.sweep_bin_width(delayed_data, [25, 100], shift=-50)
    assert results[25].roc_area == approx(roc_areas[-50])
    assert results[100].baseline_accuracy == approx(0.95**4, abs=0.02)


def test_sweep_size_selects_responsive_electrodes(culture_factory):
    results = sensors.sweep_size(culture_factory(), [1, 4, 8])
    assert all(set(electrodes) == {0, 1, 2, 3} for electrodes in results[4].selected)
    assert results[1].log_loss > results[4].log_loss


def test_sweep_hour_omits_unstimulated_window(interrupted_recording):
    with pytest.warns(FitWarning, match="hour 1 are omitted.*never occurs"):
        results = sensors.sweep_hour(interrupted_recording, shift=-1200)
    assert list(results) == [0, 2]
    assert results[2].roc_area > 0.9


def test_sweep_hour_without_refit_partitions_full_decoding(interrupted_recording):
    results = sensors.sweep_hour(interrupted_recording, shift=-1200, refit=False)
    assert [len(result.stimulus) for result in results.values()] == [2999, 3000, 3400]
    assert np.isnan(results[1].true_positive_rate)
    assert results[1].baseline_accuracy == 1
    expected_counts = sensors.decode(interrupted_recording, shift=-1200).counts
    assert (sum(result.counts for result in results.values()) == expected_counts).all()


def test_controls_score_at_baseline_for_periodic_stimulus():
    stimulus = np.arange(20_000) % 10 == 0
    probability = np.where(stimulus[:, None], 0.52, 0.02)
    activity = np.random.default_rng(0).random((20_000, 20)) < probability
    results = sensors.controls(Binned(activity, stimulus))
    assert results["data"].true_positive_rate > 0.99
    for name in ("circular shift", "independent"):
        assert results[name].confusion == approx(np.array([[1, 1], [0, 0]]))
    assert results["coins"].confusion == approx(np.full((2, 2), 0.5), abs=0.15)
