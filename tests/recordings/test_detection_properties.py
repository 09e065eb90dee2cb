"""Seeded property tests of detection, on traces whose events are known by construction."""

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.signal import find_peaks, lfilter
from scipy.special import expit, exprel

from cardiax.cli import main
from cardiax.recordings.beats import find_beats
from cardiax.recordings.consensus import find_beats_by_sweep
from cardiax.recordings.measure import biomarkers
from cardiax.recordings.recording import Recording
from cardiax.recordings.sweep import Sweep


@pytest.fixture(params=range(6))
def rng(request):
    return np.random.default_rng(request.param)


def make_time(rng, duration, intervals=(0.05, 0.1)):
    return np.arange(0, duration, rng.choice(intervals))


def make_pulses(time, onsets, width):
    return sum(1.0 * ((time >= onset) & (time < onset + width)) for onset in onsets)


def make_spikes(time, peaks, heights, widths):
    """Sum Gaussians, whose `widths` are at half height."""
    return sum(
        height * 0.5 ** np.minimum((2 * (time - peak) / width) ** 2, 100)
        for peak, height, width in np.broadcast(peaks, heights, widths)
    )


def make_beats(time, onsets, corner_times, corner_heights):
    """Sum piecewise linear beats, which start and end at a height of 0."""
    return sum(np.interp(time - onset, corner_times, corner_heights) for onset in onsets)


def make_plain_beats(time, onsets, apd90=200.0):
    """Sum beats of 120 mV, whose upstrokes are at half height 0.5 ms after `onsets`."""
    end = apd90 + 0.5
    return make_beats(time, onsets, [0, 1, end - 52, end + 8], [0, 120, 90, 0])


def apply_low_pass(time, signal, time_constant):
    decay = np.exp(-(time[1] - time[0]) / time_constant)
    return lfilter([0, 1 - decay], [1, -decay], signal)


def add_noise(rng, signal, max_sd=0.3):
    return signal + rng.normal(0, rng.uniform(0.2, 1) * max_sd, signal.size)


def make_sweep(rng, time, voltage, current=None, **options):
    if current is not None:
        current = rng.uniform(-50, 50) + add_noise(rng, current, 0.01 * np.ptp(current))
    return Sweep(time, add_noise(rng, voltage), current=current, unit="mV", **options)


def draw_spike_times(rng, start, stop, count):
    spacing = (stop - start) / count
    return start + spacing * (np.arange(count) + rng.uniform(0.3, 0.7, count))


def assert_spikes(beats, peaks, tolerance=5):
    assert beats.spiking
    np.testing.assert_allclose(beats.upstrokes, peaks, atol=tolerance)


@pytest.mark.parametrize("has_current", [True, False])
@pytest.mark.parametrize("kind", ["plain", "first broad", "broadening", "small and broad"])
def test_spikes_survive_current_step(rng, kind, has_current):
    time = make_time(rng, 800)
    step = make_pulses(time, [100], rng.uniform(450, 600))
    count = rng.integers(1 if kind == "plain" else 6, 12)
    peaks = draw_spike_times(rng, 120, 540, count)
    level, heights, widths = rng.uniform(15, 45), rng.uniform(55, 80), rng.uniform(0.6, 2.5)
    if kind == "first broad":
        widths = np.append(rng.uniform(4, 8), np.full(count - 1, widths))
    elif kind == "broadening":
        widths = np.linspace(1, rng.uniform(5, 8), count)
    elif kind == "small and broad":
        level, heights, widths = rng.uniform(35, 45), rng.uniform(22, 30), rng.uniform(4, 7)
    voltage = -68 + level * apply_low_pass(time, step, rng.uniform(4, 15))
    voltage += make_spikes(time, peaks, heights, widths) + rng.uniform(-3, 3) * time / 800
    beats = find_beats(make_sweep(rng, time, voltage, 200 * step if has_current else None))
    assert_spikes(beats, peaks)


def test_broad_spikes_are_recognized_by_their_current_step(rng):
    time = make_time(rng, 800)
    step = make_pulses(time, [100], 600)
    peaks = draw_spike_times(rng, 150, 650, rng.integers(2, 8))
    voltage = -65 + rng.uniform(8, 20) * apply_low_pass(time, step, 10)
    voltage += make_spikes(time, peaks, 85, rng.uniform(5, 8))
    assert_spikes(find_beats(make_sweep(rng, time, voltage, 100 * step)), peaks)


@pytest.mark.parametrize("duration", [100, 1000])
def test_spikes_survive_unexplained_depolarization(rng, duration):
    time = make_time(rng, 1000)
    peaks = draw_spike_times(rng, 50, 700, rng.integers(4, 10))
    plateau = apply_low_pass(time, make_pulses(time, [800], duration), rng.uniform(0.1, 5))
    voltage = -70 + make_spikes(time, peaks, 90, 1.5) + rng.uniform(40, 70) * plateau
    assert_spikes(find_beats(make_sweep(rng, time, voltage)), peaks)


@pytest.mark.parametrize(
    "make_command",
    [
        lambda time, rng: make_pulses(time, [100], rng.uniform(30, 700)),
        lambda time, rng: make_pulses(time, [rng.uniform(100, 700)], 1000),
        lambda time, rng: make_pulses(time, [100, 400, 700], rng.uniform(8, 150)),
        lambda time, rng: make_pulses(time, [100], 600) + make_pulses(time, [300], 200),
        lambda time, rng: np.interp(time, [100, rng.uniform(180, 300), 400], [0, 1, 0]),
        lambda time, rng: np.sin(2 * np.pi * time / rng.uniform(100, 300)),
    ],
    ids=["step", "step to the end", "train", "staircase", "triangle", "sine"],
)
def test_passive_response_has_no_events(rng, make_command):
    time = make_time(rng, 1000, (0.1, 0.5))
    command = make_command(time, rng)
    response = apply_low_pass(time, command, rng.uniform(3, 30))
    sag = rng.uniform(0, 0.1) * apply_low_pass(time, response, 60)
    response += rng.uniform(0, 0.2) * command - sag
    voltage = -70 + rng.uniform(45, 90) * response / response.max()
    assert find_beats(make_sweep(rng, time, voltage, 150 * command)).upstrokes.size == 0


def test_beat_evoked_by_long_step_is_kept(rng):
    time = make_time(rng, 700)
    step = make_pulses(time, [100], rng.choice([30, 100, 170, 230, 500]))
    voltage = -85 + 15 * apply_low_pass(time, step, 8) + make_plain_beats(time, [115])
    beats = find_beats(make_sweep(rng, time, voltage, 300 * step))
    assert not beats.spiking
    np.testing.assert_allclose(beats.upstrokes, [115.5], atol=0.5)


def test_short_beats_evoked_by_pulses_are_kept(rng):
    time = make_time(rng, 1000)
    width = rng.choice([1, 2, 5, 10])
    stimuli = 50 + 200 * np.arange(5)
    pulses = make_pulses(time, stimuli, width)
    foot = apply_low_pass(time, pulses, 8)
    elapsed = (time - 50 - rng.uniform(0.7, 1.2) * width) % 200
    shape = np.minimum(elapsed, 1) * np.exp(-elapsed / rng.uniform(8, 30)) * (time > 50)
    voltage = -80 + 20 * foot / foot.max() + 100 * shape
    beats = find_beats(make_sweep(rng, time, voltage, 1000 * pulses))
    assert (beats.upstrokes.size, beats.spiking, beats.irregularity) == (5, False, None)


@pytest.mark.parametrize("is_rectifying", [True, False])
@pytest.mark.parametrize("is_neuron", [True, False])
def test_dynamic_clamp_current_does_not_explain_events(rng, is_neuron, is_rectifying):
    time = make_time(rng, 1500)
    onsets = draw_spike_times(rng, 0, 1500, 3) - 100
    height = make_spikes(time, onsets, 100, 1.5) if is_neuron else make_plain_beats(time, onsets)
    current = -height * np.exp(-height / 20) if is_rectifying else rng.choice([-1, 1]) * height
    beats = find_beats(make_sweep(rng, time, height - 80, current))
    assert beats.spiking == is_neuron
    np.testing.assert_allclose(beats.upstrokes, onsets, atol=1)


@pytest.mark.parametrize("notch_range", [(4, 6), (6, 30)])
def test_notched_beat_is_timed_from_its_spike(rng, notch_range):
    time = make_time(rng, 1500, (0.1, 0.25, 0.5))
    onsets = 50 + 500 * np.arange(3)
    notch_time = rng.uniform(*notch_range)
    corner_times = [0, 1, notch_time, notch_time + rng.uniform(20, 50), 200, 280]
    corner_heights = [0, 120, rng.uniform(32, 80), rng.uniform(95, 125), 90, 0]
    voltage = make_beats(time, onsets, corner_times, corner_heights) - 85
    beats = find_beats(make_sweep(rng, time, voltage))
    np.testing.assert_allclose(beats.upstrokes, onsets + 0.5, atol=0.3)
    np.testing.assert_allclose(beats.biomarkers().apd, 268.8, atol=3)
    assert beats.usable.all()


def test_stimulus_response_before_late_upstroke_is_not_a_spike_and_dome(rng):
    time = make_time(rng, 1500)
    stimuli = 50 + 500 * np.arange(3)
    onsets = stimuli + rng.uniform(10, 30)
    voltage = -85 + rng.uniform(60, 120) * make_pulses(time, stimuli, 2)
    corner_times = np.append([0, 2], onsets[0] - 50 + np.array([0, rng.uniform(1, 15), 150, 200]))
    voltage += make_beats(time, stimuli, corner_times, [0, 28, 30, 120, 90, 0])
    upstrokes = find_beats(make_sweep(rng, time, voltage)).upstrokes
    np.testing.assert_allclose(upstrokes, onsets + 3, atol=3)


@pytest.mark.parametrize("polarity", [1, -0.35], ids=["unbalanced", "overcompensated"])
def test_evoked_spike_is_counted_once(rng, polarity):
    time = make_time(rng, 300, (0.02, 0.04, 0.05))
    stimuli = np.arange(50, 250, 20)
    width = rng.choice([1, 2])
    pulses = make_pulses(time, stimuli, width)
    is_evoked = np.append(True, rng.random(stimuli.size - 1) < 0.7)
    peaks = stimuli[is_evoked] + (width + rng.uniform(0.9, 4) if polarity > 0 else width - 0.3)
    voltage = -70 + polarity * rng.uniform(45, 80) * apply_low_pass(time, pulses, 0.15)
    voltage += make_spikes(time, peaks, 90, 1.2 if polarity > 0 else 0.7)
    assert_spikes(find_beats(make_sweep(rng, time, voltage, 2000 * pulses)), peaks, tolerance=1)


def test_spike_that_peaks_as_its_pulse_ends_is_kept(rng):
    time = make_time(rng, 300, (0.02, 0.05))
    stimuli = np.arange(50, 250, 40)
    width = rng.uniform(1.5, 5)
    pulses = make_pulses(time, stimuli, width)
    peaks = stimuli + width + rng.uniform(-0.3, 0.3)
    voltage = -70 + 25 * apply_low_pass(time, pulses, width) + make_spikes(time, peaks, 85, 0.8)
    assert_spikes(find_beats(make_sweep(rng, time, voltage, 1000 * pulses)), peaks, tolerance=1)


@pytest.mark.parametrize("dt", [0.5, 1.0])
def test_spike_with_unresolved_rise_is_kept(rng, dt):
    time = np.arange(0, 200, dt)
    stimuli = np.array([20, 80, 140])
    voltage = make_beats(time, stimuli, [0, 1, 2, 4, 15], [0, 105, 75, -11, 0]) - 65
    current = 2000 * make_pulses(time, stimuli, 1)
    assert_spikes(find_beats(make_sweep(rng, time, voltage, current)), stimuli)


def simulate_hodgkin_huxley(time, current):
    """Integrate the squid axon model by the explicit Euler method, with `current` in uA/cm2."""
    voltage = np.full(time.size + 1, -65.0)
    gates = np.array([0.053, 0.596, 0.318])
    dt = time[1] - time[0]
    for index, injected in enumerate(current):
        v = voltage[index]
        m, h, n = gates
        opening = [1 / exprel(-(v + 40) / 10), 0.07 * np.exp(-(v + 65) / 20)]
        opening.append(0.1 / exprel(-(v + 55) / 10))
        closing = [4 * np.exp(-(v + 65) / 18), expit((v + 35) / 10), np.exp(-(v + 65) / 80) / 8]
        gates += dt * (opening * (1 - gates) - closing * gates)
        ionic = 120 * m**3 * h * (v - 50) + 36 * n**4 * (v + 77) + 0.3 * (v + 54.4)
        voltage[index + 1] = v + dt * (injected - ionic)
    return voltage[:-1]


@pytest.mark.parametrize(
    ("amplitude", "known", "offsets"),
    [(60, "stimuli", [0]), (70, "current", [0, 25, 50, 75]), (100, "current", [0, 25, 50, 75])],
)
def test_first_spike_of_strong_pulse_is_kept_at_1_khz(amplitude, known, offsets):
    time = np.arange(0, 130, 0.01)
    stimuli = np.array([10, 50, 90])
    current = amplitude * make_pulses(time, stimuli, 20)
    voltage = simulate_hodgkin_huxley(time, current)
    peaks = time[find_peaks(voltage, height=-30, prominence=20)[0]]
    assert peaks.size == 9
    for offset in offsets:
        samples = slice(offset, None, 100)
        options = {"current": current[samples]} if known == "current" else {"stimuli": stimuli}
        sweep = Sweep(time[samples], voltage[samples], unit="mV", **options)
        assert_spikes(find_beats(sweep), peaks, tolerance=2)


def test_spontaneous_spikes_that_coincide_with_weak_pulses_are_kept(rng):
    time = make_time(rng, 1000)
    stimuli = np.arange(50, 1000, 100)
    pulses = make_pulses(time, stimuli, 1)
    peaks = stimuli + np.append(rng.uniform(-0.5, 1.3, 3), rng.uniform(10, 40, 7))
    voltage = -60 + 20 * apply_low_pass(time, pulses, 10) + make_spikes(time, peaks, 80, 0.5)
    assert_spikes(find_beats(make_sweep(rng, time, voltage, 50 * pulses)), peaks)


@pytest.mark.parametrize("known", ["current", "stimuli"])
def test_artifacts_at_known_stimuli_are_not_spikes(rng, known):
    time = make_time(rng, 1000, (0.05, 0.1, 0.25))
    stimuli = np.sort(rng.choice(np.arange(50, 950, 100), 4, replace=False))
    pulses = make_pulses(time, stimuli, rng.choice([0.5, 1, 2, 4]))
    artifacts = apply_low_pass(time, pulses, rng.uniform(0.1, 2))
    voltage = -80 + rng.uniform(60, 140) * artifacts / artifacts.max()
    options = {"current": 1000 * pulses} if known == "current" else {"stimuli": stimuli}
    beats = find_beats(make_sweep(rng, time, voltage, **options))
    assert (beats.upstrokes.size, beats.spiking, beats.has_artifacts) == (0, False, True)


@pytest.mark.parametrize("shape", ["square", "biphasic", "oversized"])
def test_artifacts_without_beats_are_recognized_by_shape(rng, shape):
    time = make_time(rng, 2000, (0.05, 0.1, 0.25))
    stimuli = 100 + 400 * np.arange(5)
    if shape == "square":
        artifacts = rng.uniform(60, 140) * make_pulses(time, stimuli, rng.uniform(1, 8))
    elif shape == "biphasic":
        artifacts = make_spikes(time, stimuli, 100, 0.7)
        artifacts -= make_spikes(time, stimuli + 1, rng.uniform(45, 100), 0.7)
    else:
        artifacts = make_spikes(time, stimuli, rng.uniform(170, 400), 1)
    assert find_beats(make_sweep(rng, time, artifacts - 80)).upstrokes.size == 0


def test_spikes_with_fast_afterhyperpolarization_are_not_ringing(rng):
    time = make_time(rng, 500)
    peaks = draw_spike_times(rng, 20, 480, rng.integers(3, 60))
    voltage = -45 + make_spikes(time, peaks, 70, 0.5)
    voltage -= make_beats(time, peaks, [0, 0.7, 7], [0, rng.uniform(10, 25), 0])
    assert_spikes(find_beats(make_sweep(rng, time, voltage)), peaks, tolerance=1)


def test_beats_survive_blocked_stimuli_with_spike_like_artifacts(rng):
    time = make_time(rng, 4000, (0.1, 0.25))
    stimuli = 50 + rng.choice([150, 300]) * np.arange(12)
    onsets = stimuli[:: rng.choice([2, 3, 12])] + rng.uniform(8, 40)
    voltage = make_plain_beats(time, onsets) + make_spikes(time, stimuli, rng.uniform(60, 130), 1)
    beats = find_beats(make_sweep(rng, time, voltage - 85))
    assert not beats.spiking
    np.testing.assert_allclose(beats.upstrokes, onsets + 0.5, atol=0.3)


def test_paced_sweep_shows_that_other_sweeps_hold_only_artifacts(rng):
    time = make_time(rng, 500)
    artifact = make_spikes(time, [50], 1, rng.uniform(0.5, 2))
    beat = make_plain_beats(time, [50 + rng.uniform(8, 40)])
    voltage = [add_noise(rng, -85 + height * artifact) for height in np.linspace(60, 120, 7)]
    voltage[-1] += beat
    recording = Recording.from_arrays(voltage, time=time, unit="mV")
    assert find_beats(recording.sweeps[0]).spiking
    assert np.isfinite(biomarkers(recording).upstroke).sum(axis=1).tolist() == [0] * 6 + [1]


def test_spiking_sweeps_show_that_other_sweeps_hold_only_steps(rng):
    time = make_time(rng, 800)
    response = apply_low_pass(time, make_pulses(time, [100], 500), rng.uniform(5, 25))
    sweeps = [make_sweep(rng, time, -70 + level * response) for level in (20, 38, 42)]
    spikes = make_spikes(time, draw_spike_times(rng, 150, 580, 4), 55, 1.5)
    sweeps.append(make_sweep(rng, time, -70 + 45 * response + spikes))
    assert find_beats(sweeps[2]).upstrokes.size == 1
    assert [beats.upstrokes.size for beats in find_beats_by_sweep(sweeps)] == [0, 0, 0, 4]


def test_heart_cell_and_neuron_in_one_file_keep_their_events(rng):
    time = make_time(rng, 1000)
    peaks = draw_spike_times(rng, 20, 980, 20)
    neuron = make_sweep(rng, time, make_spikes(time, peaks, 90, 1) - 65)
    heart = make_sweep(rng, time, make_plain_beats(time, [100, 600]) - 85)
    results = find_beats_by_sweep([neuron, heart])
    assert [(beats.upstrokes.size, beats.spiking) for beats in results] == [(20, True), (2, False)]


def test_pacemaker_keeps_smaller_first_beat(rng):
    time = make_time(rng, 2500, (0.1, 0.5))
    onsets = np.array([rng.uniform(25, 120), 700, 1300, 2000])
    corner_times = [-250, -3, 3, 40, 160]
    voltage = make_beats(time, onsets[:1], corner_times, [0, 13, rng.uniform(60, 69), 55, 0])
    voltage += make_beats(time, onsets[1:], corner_times, [0, 13, 75, 62, 0])
    beats = find_beats(Sweep(time, add_noise(rng, voltage - 55, 0.1), unit="mV"))
    np.testing.assert_allclose(beats.upstrokes, onsets, atol=1)


@pytest.mark.parametrize("is_neuron", [True, False])
def test_crosstalk_in_idle_current_monitor_is_not_stimuli(rng, is_neuron):
    time = make_time(rng, 2000)
    onsets = draw_spike_times(rng, 0, 1800, 4)
    height = make_spikes(time, onsets, 90, 1.5)
    if not is_neuron:
        height = make_beats(time, onsets, [0, rng.uniform(1, 8), 40, 160], [0, 90, 75, 0])
    crosstalk = apply_low_pass(time, np.gradient(height, time), 0.03)
    sweep = make_sweep(rng, time, height - 65, crosstalk)
    beats = find_beats(sweep)
    assert sweep.stimuli.size == 4
    assert (beats.upstrokes.size, beats.spiking, beats.stimuli) == (4, is_neuron, None)


@pytest.mark.parametrize("is_biphasic", [True, False])
def test_pulses_that_coincide_with_upstrokes_are_stimuli(rng, is_biphasic):
    time = make_time(rng, 1300)
    stimuli = 50 + 250 * np.arange(5)
    current = make_pulses(time, stimuli, 1) - is_biphasic * make_pulses(time, stimuli + 1, 1)
    voltage = make_plain_beats(time, stimuli, rng.uniform(80, 230)) - 85
    beats = find_beats(make_sweep(rng, time, voltage, 1000 * current))
    np.testing.assert_allclose(beats.stimuli, stimuli, atol=0.11)


def test_pulse_is_a_stimulus_although_a_dynamic_clamp_withdraws_its_charge(rng):
    time = make_time(rng, 500)
    height = make_plain_beats(time, [52])
    current = 9000 * (make_pulses(time, [50], 1) + np.gradient(height, time).clip(max=0) / 120)
    beats = find_beats(make_sweep(rng, time, height - 85, current))
    np.testing.assert_allclose(beats.stimuli, [50], atol=0.11)


@pytest.mark.parametrize("is_neuron", [True, False])
def test_padding_is_left_out(rng, is_neuron):
    time = make_time(rng, 3000, (0.1, 0.25))
    onsets = 500 + 300 * np.arange(4)
    height = make_spikes(time, onsets, 100, 2) if is_neuron else make_plain_beats(time, onsets)
    voltage = height - 80 + rng.normal(0, 0.5, time.size)
    is_padding = (time < rng.choice([0, 20, 400])) | (time > rng.uniform(1650, 2900))
    voltage[is_padding] = rng.choice([0, -1000, 32.767, -80])
    beats = find_beats(Sweep(time, voltage, unit="mV"))
    np.testing.assert_allclose(beats.upstrokes, onsets, atol=1.2)
    np.testing.assert_array_equal(beats.usable, ~is_padding)
    assert (beats.spiking, beats.cycle_length) == (is_neuron, pytest.approx(300, abs=0.1))
    assert beats.noise == find_beats(Sweep(time[~is_padding], voltage[~is_padding])).noise


def test_beats_survive_drift_and_random_glitches(rng):
    time = make_time(rng, 3200, (0.1, 0.25))
    onsets = 50 + 400 * np.arange(8)
    glitches = rng.choice(onsets, 6, replace=False) + rng.uniform(230, 380, 6)
    voltage = make_plain_beats(time, onsets) + make_spikes(time, glitches, rng.uniform(40, 110), 1)
    beats = find_beats(make_sweep(rng, time, voltage - 85 + rng.uniform(-15, 15) * time / 3200))
    np.testing.assert_allclose(beats.upstrokes, onsets + 0.5, atol=0.3)
    np.testing.assert_allclose(beats.biomarkers().apd, 200, atol=2)


def test_inspect_remarks_on_beats_without_apd90(tmp_path):
    phase = (np.arange(2000) - 20) % 200
    signal = np.interp(phase, [0, 4, 60, 100, 104, 135, 170], [0, 1, 0.7, 0.2, 0.75, 0.45, 0])
    np.savetxt(tmp_path / "a.txt", add_noise(np.random.default_rng(0), signal, 0.005))
    result = CliRunner().invoke(main, ["inspect", str(tmp_path / "a.txt"), "--dt", "1"])
    assert "no APD90 for 10 of 20 beats" in result.stdout
