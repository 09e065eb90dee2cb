"""Beat, spike and rhythm detection on synthetic traces."""

import numpy as np
import pytest
from scipy.signal import lfilter

from cardiax.recordings.beats import find_beats
from cardiax.recordings.measure import biomarkers
from cardiax.recordings.read import read
from cardiax.recordings.recording import Recording
from cardiax.recordings.sweep import Sweep

UPSTROKES = 100.3 + 400 * np.arange(10)
TIME = np.arange(0, 4050, 0.5)


def make_noise(sample_count, seed=0, correlation_length=0.0):
    # An AR(1) process of unit variance. The first 5000 samples are discarded as burn-in.
    coefficient = np.exp(-1 / correlation_length) if correlation_length else 0.0
    white = np.random.default_rng(seed).normal(size=sample_count + 5000)
    return lfilter([np.sqrt(1 - coefficient**2)], [1, -coefficient], white)[5000:]


def make_pulses(time, onsets, width=1.0):
    return sum(np.where((time >= onset) & (time < onset + width), 1.0, 0.0) for onset in onsets)


@pytest.mark.parametrize("dt", [0.025, 0.2, 1.0])
@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (1e-3, 0), (37, 9000), (-0.01, 2)])
def test_find_beats_measures_noise_free_beats_in_any_unit(beat_train, dt, gain, offset):
    time = np.arange(0, 2000, dt)
    beats = find_beats(Sweep(time, offset + gain * beat_train(time, UPSTROKES[:5], rise_time=4)))
    np.testing.assert_allclose(beats.upstrokes, UPSTROKES[:5], atol=0.05)
    np.testing.assert_allclose(beats.biomarkers().apd, 200, atol=0.3)
    np.testing.assert_allclose(beats.upstroke_rates, abs(gain) * 110 * np.log(9) / 8, rtol=0.05)
    assert beats.cycle_length == pytest.approx(400, abs=0.01)
    assert beats.rise_time == pytest.approx(4, rel=0.05)
    assert beats.peak - beats.rest == pytest.approx(110 * abs(gain), rel=0.005)
    assert beats.inverted == (gain < 0)
    assert (beats.irregularity, beats.stimuli, beats.hum, beats.drift) == (None, None, None, 0)
    assert beats.usable.all()


@pytest.mark.parametrize(("sd", "correlation_length"), [(2, 0), (12, 0), (5, 10)])
def test_find_beats_levels_and_durations_are_robust_to_noise(beat_train, sd, correlation_length):
    beats = find_beats(
        Sweep(TIME, beat_train(TIME, UPSTROKES) + sd * make_noise(TIME.size, 1, correlation_length))
    )
    np.testing.assert_allclose(beats.upstrokes, UPSTROKES, atol=1)
    assert np.median(beats.biomarkers().apd) == pytest.approx(200, abs=5)
    assert (beats.rest, beats.peak) == pytest.approx((-80, 30), abs=0.8 * sd)
    assert (beats.irregularity, beats.hum, beats.drift) == (None, None, 0)


@pytest.mark.parametrize("frequency", [49.93, 50, 60.04])
@pytest.mark.parametrize("hum_amplitude", [1, 30])
def test_find_beats_removes_hum_at_a_pacing_harmonic(beat_train, frequency, hum_amplitude):
    reference = beat_train(TIME, UPSTROKES) + 0.3 * make_noise(TIME.size)
    phase = 2 * np.pi * frequency * TIME / 1000
    hum = hum_amplitude * (np.sin(phase + 1) + 0.3 * np.sin(3 * phase))
    beats = find_beats(Sweep(TIME, reference + hum))
    assert beats.hum == round(frequency)
    assert np.std(beats.voltage - reference) < 0.1 + 0.04 * hum_amplitude


def test_find_beats_removes_drift_and_preserves_mean(beat_train):
    reference = beat_train(TIME, UPSTROKES) + make_noise(TIME.size)
    drifting = reference + 40 * np.exp(-TIME / 3000)
    beats = find_beats(Sweep(TIME, drifting))
    assert np.std(beats.voltage - reference) < 0.7
    assert beats.voltage.mean() == pytest.approx(drifting.mean())


def test_find_beats_preserves_trend_in_resting_level_only(beat_train):
    waveform = beat_train(TIME, UPSTROKES, rest=0, amplitude=1)
    voltage = 30 - (1 - waveform) * np.linspace(110, 95, TIME.size)
    np.testing.assert_array_equal(find_beats(Sweep(TIME, voltage)).voltage, voltage)


@pytest.mark.parametrize(
    "artifact",
    [
        lambda time: 300 * make_pulses(time, [0]),
        lambda time: -250 * make_pulses(time, [0], 2),
        lambda time: 200 * (make_pulses(time, [0], 2) - make_pulses(time, [2], 2)),
        lambda time: 150 * make_pulses(time, [0], 8),
        lambda time: np.where(time >= 0, 250 * np.exp(-np.abs(time) / 2), 0),
    ],
)
@pytest.mark.parametrize("latency", [20, 60])
def test_find_beats_masks_artifacts_and_infers_stimuli(beat_train, artifact, latency):
    stimuli = np.round(UPSTROKES) - latency
    artifacts = sum(artifact(TIME - stimulus) for stimulus in stimuli)
    beats = find_beats(Sweep(TIME, beat_train(TIME, UPSTROKES) + artifacts + make_noise(TIME.size)))
    np.testing.assert_allclose(beats.upstrokes, UPSTROKES, atol=0.2)
    np.testing.assert_allclose(beats.stimuli, stimuli)
    assert np.abs(artifacts[beats.usable]).max() < 8
    assert beats.usable.mean() > 0.96
    assert beats.peak == pytest.approx(30, abs=1.5)


@pytest.mark.parametrize("latency", [0, 1, 3])
def test_find_beats_excludes_upstroke_artifact_from_peak(beat_train, latency):
    voltage = beat_train(TIME, UPSTROKES) + 300 * make_pulses(TIME, UPSTROKES - latency)
    beats = find_beats(Sweep(TIME, voltage))
    np.testing.assert_allclose(beats.upstrokes, UPSTROKES, atol=1.5)
    np.testing.assert_allclose(beats.biomarkers().apd, 200, atol=2)
    assert voltage[beats.usable].max() < 31


@pytest.mark.parametrize(
    "waveform",
    [
        # Mouse ventricle.
        lambda elapsed: np.exp(-elapsed / 7),
        # A spike and a low plateau.
        lambda elapsed: 0.75 * np.exp(-elapsed / 4) + 0.25 * np.exp(-elapsed / 40),
        # A notch and a dome.
        lambda elapsed: (
            np.exp(-((elapsed / 220) ** 6)) * (1 - 0.35 * (elapsed / 10) * np.exp(1 - elapsed / 10))
        ),
        # An early afterdepolarization.
        lambda elapsed: (
            np.exp(-((elapsed / 150) ** 2)) + 0.3 * np.exp(-(((elapsed - 180) / 25) ** 2))
        ),
    ],
)
@pytest.mark.parametrize("offset", [0, 500])
def test_find_beats_counts_other_waveforms_once_without_masking(waveform, offset):
    time = np.arange(0, 4050, 0.1)
    elapsed = (time - 100) % 400
    activation = np.where(time > 100, np.minimum(elapsed, 1), 0)
    voltage = offset - 80 + 110 * waveform(elapsed) * activation
    beats = find_beats(Sweep(time, voltage + 0.3 * make_noise(time.size)))
    np.testing.assert_allclose(beats.upstrokes, 100.45 + 400 * np.arange(10), atol=0.15)
    assert beats.usable.all()


def test_find_beats_measures_pacemaker_cycle_length():
    phase = 2 * np.pi * TIME / 330
    voltage = -25 + 40 * np.sin(phase + 0.5 * np.cos(phase) - 1.5) + make_noise(TIME.size)
    assert find_beats(Sweep(TIME, voltage)).cycle_length == pytest.approx(330, abs=1)


def test_find_beats_classifies_jittered_alternans_as_regular(beat_train):
    sign = (-1) ** np.arange(10)
    upstrokes = UPSTROKES + 6 * sign + 2 * make_noise(10)
    beats = find_beats(Sweep(TIME, beat_train(TIME, upstrokes, 200 + 60 * sign)))
    assert beats.cycle_length == pytest.approx(400, abs=0.7)
    assert beats.irregularity is None
    np.testing.assert_allclose(beats.biomarkers().apd, 200 + 60 * sign, atol=0.5)


def test_find_beats_counts_partial_beats_by_upstroke(beat_train):
    time = np.arange(150, 1350, 1.0)
    beats = find_beats(Sweep(time, beat_train(time, UPSTROKES[:4])))
    np.testing.assert_allclose(beats.upstrokes, UPSTROKES[1:4], atol=0.1)
    np.testing.assert_allclose(beats.biomarkers().apd, [200, 200, np.nan], atol=0.3)


@pytest.mark.parametrize("dt", [0.1, 1.0])
def test_find_beats_detects_single_beat_at_sweep_start(beat_train, dt):
    time = np.arange(0, 400, dt)
    beats = find_beats(Sweep(time, beat_train(time, [1.5 * dt], rise_time=dt)))
    np.testing.assert_allclose(beats.upstrokes, [1.5 * dt], atol=0.05)
    assert (beats.cycle_length, beats.irregularity) == (None, None)


def test_find_beats_accepts_nonuniform_sampling(beat_train):
    time = np.unique(np.append(np.arange(0, 4050, 5.0), UPSTROKES[:, None] + np.arange(-4, 4, 0.2)))
    beats = find_beats(Sweep(time, beat_train(time, UPSTROKES)))
    np.testing.assert_allclose(beats.upstrokes, UPSTROKES, atol=0.05)
    assert beats.voltage.shape == beats.usable.shape == time.shape


@pytest.mark.parametrize(
    ("upstrokes", "given_cycle_length", "stimuli", "expected_cycle_length", "expected_text"),
    [
        (UPSTROKES, 400, None, 400, None),
        (UPSTROKES, 350, None, 350, "400 ms apart, not the given 350"),
        (UPSTROKES, 800, None, 800, "400 ms apart, not the given 800"),
        (UPSTROKES, 200, None, 200, "2:1 block"),
        (UPSTROKES[::2], None, UPSTROKES - 5, 400, "2:1 block"),
        (np.delete(UPSTROKES, 4), None, None, None, "skipped beats"),
        (np.delete(UPSTROKES, 4), None, UPSTROKES - 5, 400, "skipped beats"),
        (UPSTROKES, None, UPSTROKES[::2] - 5, 800, "unstimulated"),
        (UPSTROKES + 50 * np.sin(np.arange(10) * 2), None, None, None, "irregular rhythm"),
        (np.append(UPSTROKES[:-1], UPSTROKES[-1] - 80), None, None, None, "irregular rhythm"),
    ],
)
def test_find_beats_describes_irregularity(
    beat_train, upstrokes, given_cycle_length, stimuli, expected_cycle_length, expected_text
):
    beats = find_beats(
        Sweep(TIME, beat_train(TIME, upstrokes), cycle_length=given_cycle_length, stimuli=stimuli)
    )
    assert beats.cycle_length == pytest.approx(expected_cycle_length)
    if expected_text is None:
        assert beats.irregularity is None
    else:
        assert expected_text in beats.irregularity


def test_find_beats_infers_block_from_plateau_artifacts(beat_train):
    time = np.arange(0, 4000, 0.5)
    voltage = beat_train(time, UPSTROKES, 300) + 300 * make_pulses(time, 90 + 200 * np.arange(20))
    beats = find_beats(Sweep(time, voltage))
    assert (beats.upstrokes.size, beats.irregularity) == (10, "2:1 block")


@pytest.mark.parametrize("correlation_length", [0, 3, 30, 1000])
@pytest.mark.parametrize("sample_count", [400, 5000])
def test_find_beats_returns_no_beats_for_noise(correlation_length, sample_count):
    for seed in range(10):
        voltage = make_noise(sample_count, seed, correlation_length)
        beats = find_beats(Sweep(np.arange(sample_count), voltage))
        assert (beats.upstrokes.size, beats.cycle_length) == (0, None)


@pytest.mark.parametrize(
    "voltage",
    [
        np.zeros(1),
        np.arange(3.0),
        np.full(500, -80.0),
        np.linspace(0, 1, 500),
        np.sin(np.pi * np.arange(3000) / 10),
        np.round(0.3 * make_noise(3000)),
    ],
)
def test_find_beats_returns_no_beats_for_degenerate_traces(voltage):
    beats = find_beats(Sweep(np.arange(voltage.size), voltage))
    assert beats.upstrokes.size == beats.biomarkers().apd.size == 0


@pytest.mark.parametrize("step_amplitude", [10, 55])
@pytest.mark.parametrize("width", [0.3, 1.5])
@pytest.mark.parametrize("offset", [0, 500])
def test_find_beats_detects_spikes_on_current_step(step_amplitude, width, offset):
    time = np.arange(0, 1000, 0.05)
    peaks = 230 + np.cumsum([0, 8, 20, 40, 60, 80])
    voltage = (
        offset - 70 + step_amplitude * lfilter([0.005], [1, -0.995], make_pulses(time, [200], 500))
    )
    voltage += sum(
        (95 - step_amplitude) * np.exp(-0.5 * ((time - peak) / width) ** 2) for peak in peaks
    )
    beats = find_beats(Sweep(time, voltage + 0.3 * make_noise(time.size)))
    assert beats.spiking
    np.testing.assert_allclose(beats.upstrokes, peaks - width * np.sqrt(np.log(4)), atol=0.3)


@pytest.mark.parametrize("offset", [0, 500])
def test_find_beats_detects_contiguous_spikes(offset):
    time = np.arange(0, 400, 0.05)
    voltage = offset - 70 + 100 * np.sin(np.pi * time / 8) ** 6 + 0.3 * make_noise(time.size)
    beats = find_beats(Sweep(time, voltage))
    assert (beats.upstrokes.size, beats.cycle_length) == (50, pytest.approx(8, abs=0.01))


@pytest.mark.parametrize("step_amplitude", [20, -60])
def test_find_beats_ignores_passive_steps_and_glitches(step_amplitude):
    time = np.arange(0, 1000, 0.1)
    voltage = -70 + step_amplitude * lfilter([0.01], [1, -0.99], make_pulses(time, [200], 500))
    voltage[900] += 90
    assert find_beats(Sweep(time, voltage + make_noise(time.size), unit="mV")).upstrokes.size == 0


@pytest.mark.parametrize(
    ("name", "expected_counts"),
    [
        ("18425108.abf", [20]),  # one spike for each pulse, with an artifact as the pulse ends
        ("2020_03_02_0000.abf", [0] * 16),  # passive responses of up to 300 mV
    ],
)
def test_find_beats_explains_real_responses_by_their_current(recordings, name, expected_counts):
    sweeps = read(recordings / "neuron" / name).sweeps
    assert [find_beats(sweep).upstrokes.size for sweep in sweeps] == expected_counts


def test_biomarkers_agree_for_recordings_and_curves(beat_train):
    curves = np.array([beat_train(TIME, UPSTROKES, 150), beat_train(TIME, UPSTROKES[:3], 250)])
    recorded = biomarkers(Recording.from_arrays(curves, time=TIME), percent=50)
    simulated = biomarkers((TIME, curves), percent=50)
    assert recorded.apd.shape == (2, 10)
    for name, values in vars(simulated).items():
        np.testing.assert_allclose(getattr(recorded, name), values, rtol=1e-3, err_msg=name)
