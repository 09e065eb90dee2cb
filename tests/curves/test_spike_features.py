"""Spike features against eFEL, and the epochs of a current."""

import jax
import numpy as np
import pytest

import cardiax as cx
from cardiax.curves.epochs import MAX_CHARGE_ERROR_FC, find_epochs, simplify_current
from cardiax.curves.spike_features import SpikeAccumulator
from cardiax.curves.spike_measurement import measure_epochs

TIME = np.arange(0, 800, 0.05)
STEP = np.where((TIME > 99.99) & (TIME < 599.99), 150.0, 0.0)

# From eFEL 5.7.34 with interp_step=0.05 and spike_skipf=0. benchmarks/spike_features.py has the
# names of its features.
EFEL_FEATURES = {
    (): (0, np.nan, np.nan, np.nan, np.nan, np.nan, np.nan, -55.0),
    (180.0,): (1, 80.0, np.nan, np.nan, 39.7253, 1.45, -64.0136, -55.0),
    (122.0, 129.5, 141.0): (3, 22.0, 9.5, np.nan, 35.0069, 1.35, -67.2322, -55.0),
    (118.3, 140.0, 181.2, 250.7, 344.1, 451.9, 571.3): (
        7,
        18.3,
        75.5,
        0.167,
        33.9923,
        1.35,
        -67.9967,
        -56.464,
    ),
}
TOLERANCES = {
    "spike_count": 0,
    "latency": 0.051,
    "mean_interval": 0.05,
    "adaptation": 0.002,
    "height": 0.01,
    "width": 0.051,
    "ahp": 0.01,
    "steady_voltage": 0.02,
}


def build_voltage(spike_times):
    """Add asymmetric spikes, each lower than the last, to the passive response to `STEP`."""
    voltage = -70 - 15 * np.expm1(-np.clip(TIME - 100, 0, 500) / 20) * np.exp(
        -np.maximum(TIME - 600, 0) / 20
    )
    for index, spike_time in enumerate(spike_times):
        lag = TIME - spike_time
        voltage += (95 - 4 * index) * np.exp(-((lag / np.where(lag < 0, 0.4, 1.1)) ** 2))
        voltage -= 3 * np.maximum(lag, 0) * np.exp(-np.maximum(lag, 0) / 8)
    return voltage


def measure_sweep(voltage, current=STEP):
    recording = cx.Recording.from_arrays(voltage, time=TIME, current=current, unit="mV")
    return cx.measure_spike_features(recording).loc[0]


def find_sampled_epochs(current):
    return find_epochs(*simplify_current(TIME, current), TIME[-1])


@pytest.mark.parametrize("spike_times", EFEL_FEATURES)
def test_features_agree_with_efel(spike_times):
    table = measure_sweep(build_voltage(spike_times))
    assert table["start"].tolist() == pytest.approx([0, 100, 600])
    assert table.loc[0, "steady_voltage"] == pytest.approx(-70)
    for (name, tolerance), expected in zip(
        TOLERANCES.items(), EFEL_FEATURES[spike_times], strict=True
    ):
        assert table.loc[1, name] == pytest.approx(expected, abs=tolerance, nan_ok=True), name


def test_accumulator_agrees_with_array_measurement(x64):
    time = TIME[2000:12001:4] - 100
    voltage = build_voltage([122.0, 129.5, 141.0, 260.3, 571.3])[2000:12001:4]
    actual, _ = jax.lax.scan(
        lambda epoch, sample: (epoch.add_sample(*sample, time[-1]), None),
        SpikeAccumulator.from_voltage(voltage[0]),
        (np.diff(time), voltage[1:]),
    )
    expected, _ = measure_epochs(time, voltage, time[[0, -1]])
    assert expected.count == 5
    np.testing.assert_allclose(actual, np.ravel(expected), rtol=1e-9)


@pytest.mark.parametrize("offset", [30, 35, 50])
def test_spikes_on_raised_plateau_keep_their_times(offset):
    voltage = build_voltage([122.0, 150.0, 241.0, 420.0])
    expected = measure_sweep(voltage)
    noise = np.random.default_rng(0).normal(0, 0.2, len(TIME))
    electrode_voltage = offset * np.roll(STEP, 1) / STEP.max()
    actual = measure_sweep(voltage + electrode_voltage + noise)
    assert actual["spike_count"].tolist() == [0, 4, 0]
    timing = ["latency", "mean_interval", "adaptation"]
    np.testing.assert_allclose(actual.loc[1, timing], expected.loc[1, timing], rtol=0.01)


def test_noise_at_the_threshold_adds_no_spike():
    slow_spike = -70 + 90 * np.exp(-(((TIME - 300) / 10) ** 2))
    noise = np.random.default_rng(0).normal(0, 0.8, len(TIME))
    assert measure_sweep(slow_spike + noise)["spike_count"].tolist() == [0, 1, 0]


def test_spike_across_an_edge_counts_once():
    assert measure_sweep(build_voltage([600.0]))["spike_count"].tolist() == [0, 1, 0]


def test_sweep_without_current_is_one_epoch():
    assert measure_sweep(build_voltage([150, 300]), None)["spike_count"].tolist() == [2]


def test_measure_spike_features_rejects_other_units():
    with pytest.raises(cx.InputError, match="voltage in mV"):
        cx.measure_spike_features(cx.Recording.from_arrays(TIME / 800, time=TIME))


def test_measure_spike_features_rejects_voltage_clamp():
    recording = cx.Recording.from_arrays(STEP - 80, time=TIME, current=STEP, clamp="voltage")
    with pytest.raises(cx.InputError, match="is in voltage clamp"):
        cx.measure_spike_features(recording)


def test_noisy_filtered_step_has_three_epochs():
    filtered = np.convolve(STEP, np.full(6, 1 / 6))[: len(TIME)]
    current = filtered + np.random.default_rng(0).normal(0, 3, len(TIME))
    epochs = find_sampled_epochs(current)
    assert epochs.edges == pytest.approx([0, 100, 600, 800], abs=1)
    assert epochs.current == pytest.approx([0, 150, 0], abs=1)
    assert epochs.is_constant.all()


def test_ramp_is_thinned_and_keeps_its_charge():
    current = 0.3 * np.maximum(TIME - 100, 0)
    times, levels = simplify_current(TIME, current)
    thinned = levels[times.searchsorted(TIME, side="right") - 1]
    assert len(times) < len(TIME) / 100
    assert np.abs(np.cumsum(thinned - current)[:-1] * 0.05).max() <= MAX_CHARGE_ERROR_FC + 1e-3
    assert find_sampled_epochs(current).is_constant.tolist() == [False]


def test_short_pulse_starts_an_epoch():
    current = np.where((TIME % 300 > 99.99) & (TIME % 300 < 101.99), 2000.0, 0.0)
    epochs = find_sampled_epochs(current)
    assert epochs.edges[:-1] == pytest.approx([0, 100, 400, 700])
    assert epochs.is_constant.tolist() == [True, False, False, False]
