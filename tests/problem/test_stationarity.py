"""The stretch of beats that is fitted, on series and recordings whose drift is known."""

import numpy as np
import pytest
from example_problems import MS

import cardiax as cx
from cardiax.curves.apd import ApdLevel
from cardiax.problem.recorded_apds import measure_recorded_apds
from cardiax.problem.stationarity import find_stationary_stretch

MAX_BEATS = 20
CYCLE_LENGTH_MS = 500.0


def find_stretch(rng, apds, amplitudes=100.0, relative_sd=0.002):
    """Add independent noise to both series, and return the start and the stop of their stretch."""
    series = np.array(np.broadcast_arrays(apds, amplitudes))
    series = series * rng.normal(1, relative_sd, series.shape)
    stretch = find_stationary_stretch(*series, MAX_BEATS)
    return stretch.start, stretch.stop


def build_alternans(beat_count, half_difference):
    return 200 + half_difference * (-1.0) ** np.arange(beat_count)


def build_recording(apd50s):
    """Build triangular beats with noise of SD 0.5 mV, whose upstrokes are 51 ms into each cycle."""
    phase = np.arange(0, CYCLE_LENGTH_MS, 0.5) - 50
    beats = [np.interp(phase, [0, 2, 2 * apd], [-80, 20, -80]) for apd in apd50s]
    voltage = np.concatenate(beats) + np.random.default_rng(0).normal(0, 0.5, np.size(beats))
    return cx.Recording.from_arrays(voltage, dt=0.5, unit="mV", name="cell")


@pytest.mark.parametrize("beat_count", [8, 12, 20, 60])
@pytest.mark.parametrize("relative_sd", [0.003, 0.01, 0.04])
def test_stretch_has_few_false_alarms_on_noisy_stationary_beats(beat_count, relative_sd):
    rng = np.random.default_rng(beat_count)
    expected = (max(beat_count - MAX_BEATS, 0), beat_count)
    stretches = [
        find_stretch(rng, build_alternans(beat_count, half_difference), relative_sd=relative_sd)
        for half_difference in rng.choice([0, 2, 30], 300)
    ]
    assert np.mean([stretch != expected for stretch in stretches]) <= 0.01


@pytest.mark.parametrize("beat_count", range(8))
def test_stretch_keeps_all_of_a_few_stationary_beats(beat_count):
    rng = np.random.default_rng(0)
    for _ in range(50):
        assert find_stretch(rng, build_alternans(beat_count, 10)) == (0, beat_count)


@pytest.mark.parametrize("quantity", ["apd", "amplitude", "alternans"])
def test_stretch_starts_at_a_step(quantity):
    rng = np.random.default_rng(0)
    for _ in range(100):
        beat_count = rng.integers(12, 40)
        start = beat_count - rng.integers(3, min(beat_count, MAX_BEATS))
        change = rng.choice([-1, 1]) * rng.uniform(0.05, 0.3) * (np.arange(beat_count) < start)
        apds, amplitudes = {
            "apd": (200 * (1 + change), 100),
            "amplitude": (build_alternans(beat_count, 10), 100 * (1 + change)),
            "alternans": (build_alternans(beat_count, 200 * change), 100),
        }[quantity]
        assert find_stretch(rng, apds, amplitudes) == (start, beat_count)


def test_stretch_is_the_last_pair_under_continuous_drift():
    rng = np.random.default_rng(0)
    for _ in range(100):
        beat_count = rng.integers(10, 40)
        growth = 1 + rng.choice([-1, 1]) * rng.uniform(0.01, 0.03)
        apds = 200 * growth ** np.arange(beat_count)
        assert find_stretch(rng, apds, relative_sd=0.0005) == (beat_count - 2, beat_count)


def test_stretch_bounds_the_bias_of_an_exponential_transient():
    rng = np.random.default_rng(0)
    for time_constant in rng.uniform(1, 5, 100):
        apds = 200 + 60 * np.exp(-np.arange(20) / time_constant)
        start, stop = find_stretch(rng, apds)
        assert stop - start >= 4
        assert apds[start:stop].mean() == pytest.approx(apds[-1], rel=0.02)


@pytest.mark.parametrize("beat_count", [4, 5, 6])
@pytest.mark.parametrize("half_difference", [0, 10])
def test_stretch_omits_first_of_few_beats_after_rest(beat_count, half_difference):
    apds = build_alternans(beat_count, half_difference)
    apds[0] += 4
    assert find_stretch(np.random.default_rng(0), apds, relative_sd=1e-4) == (1, beat_count)


def test_stretch_ignores_a_precise_drift_below_the_tolerance():
    apds = np.linspace(200, 202, 20)
    assert find_stretch(np.random.default_rng(0), apds, relative_sd=0) == (0, 20)


@pytest.mark.parametrize("outlier_index", [28, 29])
def test_stretch_ends_before_a_final_outlier(outlier_index):
    apds = np.where(np.arange(30) == outlier_index, 260, 200)
    assert find_stretch(np.random.default_rng(0), apds) == (outlier_index - 20, outlier_index)


def test_stretch_keeps_the_parity_across_missing_apds():
    apds = build_alternans(20, 20)
    apds[[0, 7, 9]] = np.nan
    assert find_stretch(np.random.default_rng(0), apds) == (0, 20)


def test_problem_fits_and_names_the_beats_after_a_step():
    recording = build_recording([100] * 18 + [130] * 8)
    problem = cx.Problem(MS, recording)
    (note,) = problem.notes
    assert "cell: " in note
    assert "beats 19 to 26 of 26, with upstrokes from 9051 to 12551 ms" in note
    for data in (None, recording):
        rows = measure_recorded_apds(problem.experiment, ApdLevel(50), {}, data)
        assert rows[:, 1] == pytest.approx([129, 129], abs=2)

    (trial,) = problem.trials
    phase = (trial.time - trial.protocol.onsets[-2] + 51) % CYCLE_LENGTH_MS - 50
    expected = np.interp(phase, [0, 2, 260], [-80, 20, -80])
    assert np.median(np.abs(trial.observed - expected)) < 0.2


@pytest.mark.parametrize("apd50s", [[100] * 7, [100, 130] * 15, [160] * 5 + [100] * 20])
def test_problem_has_no_note_if_the_last_beats_are_stationary(apd50s):
    assert cx.Problem(MS, build_recording(apd50s)).notes == ()


def test_paper_preset_does_not_test_for_drift():
    assert cx.Problem(MS, build_recording(np.linspace(100, 160, 12)), preset="paper").notes == ()


@pytest.mark.parametrize("cycle_length", [400, 220, 160])
def test_endocardial_recordings_are_stationary(recordings, cycle_length):
    recording = cx.read(next(recordings.rglob(f"ap{cycle_length}b.dat")), dt=1)
    assert not any("drifts" in note for note in cx.Problem(MS, recording).notes)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::cardiax.FitWarning")
def test_fit_of_drifting_beats_recovers_the_constant_parameters():
    params = {"tau_close": np.linspace(140, 170, 20)}
    beats = cx.simulate(MS, cx.Stimuli([50.0]), params, np.arange(0, 800, 0.5)).voltage
    voltage = -82 + 115 * np.ravel(beats) + np.random.default_rng(0).normal(0, 1, beats.size)
    recording = cx.Recording.from_arrays(voltage, dt=0.5, unit="mV")
    posterior = cx.fit(cx.Problem(MS, recording, priors={"tau_open": 120, "u_gate": 0.13}))
    assert abs(posterior["tau_out"].mean() - 6) < 3 * posterior["tau_out"].std()
