"""Detection on sweeps whose time axis has gaps, where samples are missing."""

import numpy as np
import pytest

from cardiax.recordings.beats import find_beats
from cardiax.recordings.sweep import Sweep

UPSTROKES = 100.3 + 400 * np.arange(10)
TIME = np.arange(0, 4050, 0.5)
NOISE = np.random.default_rng(0).normal(0, 0.1, TIME.size)


def mark_recorded(*gaps):
    return ~np.any([(start < TIME) & (stop > TIME) for start, stop in gaps], axis=0)


def find_beats_with_gaps(voltage, *gaps, **options):
    is_recorded = mark_recorded(*gaps)
    return find_beats(Sweep(TIME[is_recorded], (voltage + NOISE)[is_recorded], **options))


@pytest.fixture(params=range(12))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.mark.parametrize("known", ["nothing", "cycle_length", "stimuli", "current"])
def test_random_gaps_leave_every_measurement_right_or_nan(beat_train, rng, known):
    starts = rng.uniform(0, 4000, 4)
    gaps = np.column_stack([starts, starts + rng.choice([8, 30, 150, 450], 4)])
    is_recorded = mark_recorded(*gaps)
    pulses = 1000.0 * ((TIME - 95) % 400 < 2)
    options = {"cycle_length": 400, "stimuli": UPSTROKES - 5, "current": pulses[is_recorded]}
    options = {name: value for name, value in options.items() if name == known}
    beats = find_beats_with_gaps(beat_train(TIME, UPSTROKES), *gaps, **options)

    errors = np.abs(np.subtract.outer(beats.upstrokes, UPSTROKES))
    is_clear = [is_recorded[np.abs(TIME - upstroke) < 5].all() for upstroke in UPSTROKES]
    assert errors.min(axis=1).max() < 1
    assert errors.min(axis=0)[is_clear].max() < 1
    assert (beats.cycle_length, beats.irregularity) == (pytest.approx(400, abs=0.2), None)
    assert beats.noise == pytest.approx(0.1, rel=0.3)
    measured = beats.biomarkers()
    for durations in (measured.apd, measured.diastolic_interval):
        np.testing.assert_allclose(durations[np.isfinite(durations)], 200, atol=2)
    is_whole = [is_recorded[np.abs(TIME - time - 100) < 110].all() for time in beats.upstrokes]
    assert np.isfinite(measured.apd[is_whole]).all()


def test_scattered_missing_samples_are_interpolated(beat_train, rng):
    is_recorded = rng.random(TIME.size) > 0.15
    voltage = beat_train(TIME, UPSTROKES) + NOISE
    beats = find_beats(Sweep(TIME[is_recorded], voltage[is_recorded]))
    np.testing.assert_allclose(beats.upstrokes, UPSTROKES, atol=0.5)
    np.testing.assert_allclose(beats.biomarkers().apd, 200, atol=2)


@pytest.mark.parametrize("phase", [20, 195])
def test_short_gap_in_every_cycle_keeps_apd_and_cannot_be_interpolated(beat_train, phase):
    gaps = np.add.outer(UPSTROKES + phase, [0, 15])
    beats = find_beats_with_gaps(beat_train(TIME, UPSTROKES, 150), *gaps)
    assert (beats.cycle_length, beats.irregularity) == (pytest.approx(400, abs=0.1), None)
    np.testing.assert_allclose(beats.biomarkers().apd, [150] * 10, atol=1.5)
    assert not np.interp(gaps.mean(axis=1), beats.time, beats.usable).any()
    assert not beats.has_artifacts


def test_skipped_beat_is_reported_apart_from_hidden_one(beat_train):
    beats = find_beats_with_gaps(beat_train(TIME, np.delete(UPSTROKES, 2)), (2450, 2800))
    assert beats.irregularity.startswith("skipped beats, in 1 of")


def test_two_beats_around_a_gap_have_no_cycle_length(beat_train):
    beats = find_beats_with_gaps(beat_train(TIME, UPSTROKES), (480, 520), (1250, 5000))
    assert (beats.upstrokes.size, beats.cycle_length) == (2, None)


def test_long_gap_costs_no_resolution(beat_train):
    time = np.append(TIME, TIME + 4e9)
    hum = 3 * np.sin(2 * np.pi * 0.05 * time)
    beats = find_beats(Sweep(time, np.tile(beat_train(TIME, UPSTROKES) + NOISE, 2) + hum))
    np.testing.assert_allclose(beats.upstrokes, [*UPSTROKES, *UPSTROKES + 4e9], rtol=0, atol=0.1)
    assert (beats.cycle_length, beats.hum) == (pytest.approx(400, abs=0.01), 50)


def test_spikes_are_found_between_gaps():
    peaks = np.arange(100, 4000, 100)
    voltage = -65 + sum(90 * np.exp(-(((TIME - peak) / 1.5) ** 2)) for peak in peaks)
    beats = find_beats_with_gaps(voltage, (130, 170), (1050, 1350), unit="mV")
    assert beats.spiking
    np.testing.assert_allclose(beats.upstrokes, np.delete(peaks, [10, 11, 12]) - 1.25, atol=0.2)


@pytest.mark.parametrize("gap", [(1290, 1310), (1250, 2050), (1250, 2450)])
def test_preserve_parity_keeps_alternans_in_phase(beat_train, gap):
    voltage = beat_train(TIME, UPSTROKES, 200 + 30 * (-1) ** np.arange(10))
    apd = find_beats_with_gaps(voltage, gap).preserve_parity().biomarkers().apd
    assert apd.size >= 6
    np.testing.assert_allclose(apd, 200 + 30 * (-1) ** np.arange(apd.size), atol=2)
