import numpy as np
import pytest

from cardiax.curves.biomarkers import measure_apd, measure_biomarkers
from cardiax.errors import InputError

TIME = np.arange(0, 1200, 0.7)
REST_MV = -80
RISE_MS = 7


def make_triangular_beats(time, onsets, fall_ms, amplitude=100.0):
    """Return beats that rise linearly from `REST_MV` for `RISE_MS` and fall for `fall_ms`."""
    voltage = np.zeros(time.size)
    for onset in onsets:
        voltage += np.interp(time - onset, [0, RISE_MS, RISE_MS + fall_ms], [0, amplitude, 0])
    return REST_MV + voltage


def make_stimulus_artifact(onset, amplitude):
    return make_triangular_beats(TIME, [onset], RISE_MS, amplitude) - REST_MV


def test_measure_biomarkers_matches_closed_forms():
    voltage = make_triangular_beats(TIME, [70, 420, 770], 210)
    biomarkers = measure_biomarkers(TIME, voltage, percent=80)
    np.testing.assert_allclose(biomarkers.upstroke, [73.5, 423.5, 773.5])
    np.testing.assert_allclose(biomarkers.apd, 3.5 + 0.8 * 210)
    np.testing.assert_allclose(biomarkers.diastolic_interval, [np.nan, 178.5, 178.5])
    np.testing.assert_allclose(biomarkers.rest, REST_MV)
    np.testing.assert_allclose(biomarkers.amplitude, 100)
    np.testing.assert_allclose(biomarkers.upstroke_rate, 100 / RISE_MS)


def test_measure_apd_applies_threshold_to_batch_with_nonuniform_times():
    rng = np.random.default_rng(0)
    time = np.sort(np.append(np.arange(0, 1200, 0.25), rng.uniform(0, 1200, 500)))
    fall_times = rng.uniform(50, 300, (4, 30))
    curves = [make_triangular_beats(time, [33.3, 500], fall_ms) for fall_ms in fall_times.flat]
    voltage = np.reshape(curves, (4, 30, time.size))
    expected = np.repeat(0.87 * (RISE_MS + fall_times[..., None]), 2, axis=-1)
    np.testing.assert_allclose(measure_apd(time, voltage, threshold=-67), expected)


def test_measure_apd_returns_nan_for_missing_and_truncated_beats():
    unstable = np.where(TIME < 600, make_triangular_beats(TIME, [70], 210), np.inf)
    curves = [
        make_triangular_beats(TIME, [-70, 420, 1120], 210),
        make_triangular_beats(TIME, [70], 210),
        make_triangular_beats(TIME, [], 210),
        unstable,
        np.full(TIME.size, np.nan),
    ]
    expected = np.full((5, 2), np.nan)
    expected[:2, 0] = 192.5
    np.testing.assert_allclose(measure_apd(TIME, curves), expected)


def test_measure_apd_returns_nan_for_overlapping_beats():
    apd = measure_apd(TIME, make_triangular_beats(TIME, [70, 252], 210), threshold=-75)
    assert apd.shape == (2,)
    assert np.isnan(apd).all()


def test_measure_apd_aligns_beats_to_stimuli_with_nan_at_block():
    voltage = make_triangular_beats(TIME, [70, 770], 210) + make_stimulus_artifact(420, 70)
    apd = measure_apd(TIME, voltage, stimuli=[70, 420, 770])
    np.testing.assert_allclose(apd, [192.5, np.nan, 192.5])


def test_measure_biomarkers_ignores_stimulus_artifact_on_plateau():
    voltage = make_triangular_beats(TIME, [70], 700) + make_stimulus_artifact(210, 66)
    biomarkers = measure_biomarkers(TIME, voltage)
    np.testing.assert_allclose([biomarkers.upstroke, biomarkers.amplitude], [[73.5], [100]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"time": TIME[1:]}, "shape"),
        ({"time": TIME[::-1]}, "time must increase"),
        ({"percent": 100}, "percent"),
        ({"threshold": np.nan}, "threshold"),
        ({"stimuli": [5, 1]}, "stimuli must increase"),
    ],
)
def test_measure_apd_rejects_invalid_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        measure_apd(**{"time": TIME, "voltage": np.zeros(TIME.size), **arguments})
