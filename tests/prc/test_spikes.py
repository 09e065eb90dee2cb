import zipfile

import numpy as np
import pytest
from scipy.signal import lfilter

from cardiax import FitWarning, InputError, prc
from cardiax.prc.curve import compute_fourier_coefficients

pytestmark = pytest.mark.filterwarnings("error::cardiax.FitWarning")

DT = 0.2
TRIAL_COUNT = 12
TIME = np.arange(20_000) * DT
NOISE = np.random.default_rng(1).normal(size=(TRIAL_COUNT, len(TIME)))
CURRENTS = {
    "white noise": 40 * NOISE,
    "filtered noise": lfilter([2.5], [1, -0.95], NOISE),
    "pulses": np.where((TIME + 7 * np.arange(TRIAL_COUNT)[:, None]) % 71 < 1, 50.0, 0.0),
    "square waves": 6 * np.sign(np.sin(np.outer(np.linspace(0.03, 0.5, TRIAL_COUNT), TIME))),
    "sinusoids": 8 * np.sin(2 * np.pi * np.outer(np.linspace(3, 100, TRIAL_COUNT), TIME / 1000)),
}
VALID_SPIKE_TIMES = 30 * np.arange(100) + np.sin(np.arange(100))


@pytest.mark.parametrize("waveform", CURRENTS)
def test_from_spikes_recovers_curve_despite_holding_current(true_curve, relative_error, waveform):
    spikes = prc.simulate_spikes(true_curve, CURRENTS[waveform], DT, sigma=3)
    estimate = prc.from_spikes(spikes, CURRENTS[waveform] + 200, DT)
    assert relative_error(estimate, true_curve) < 0.1
    assert estimate.sigma == pytest.approx(3, rel=0.25)


def test_from_spikes_recovers_curve_from_noise_on_current_step(true_curve, relative_error):
    spikes = prc.simulate_spikes(true_curve, CURRENTS["white noise"], DT, sigma=3)
    currents = np.pad(CURRENTS["white noise"] + 200, [(0, 0), (20_000, 20_000)])
    estimate = prc.from_spikes((times + 4000 for times in spikes), currents, DT)
    assert relative_error(estimate, true_curve) < 0.1


def test_from_spikes_allows_different_rate_in_each_trial(true_curve, relative_error, rng):
    currents = CURRENTS["sinusoids"]
    spikes = []
    for index, factor in enumerate(rng.permutation(np.linspace(0.8, 1.2, TRIAL_COUNT))):
        rescaled = prc.PhaseResponse(true_curve.coefficients * factor**1.5, 30 * factor, "")
        upsampled_current = currents[index].repeat(2)[:30_000]
        spikes += prc.simulate_spikes(rescaled, upsampled_current, DT / 2, sigma=3, seed=index)
    assert relative_error(prc.from_spikes(spikes, currents, DT), true_curve) < 0.1


def test_from_spikes_allows_rate_drift_within_trial(true_curve, relative_error, rng):
    current = 10 * rng.normal(size=120_000)
    drift = np.linspace(-3, 3, current.size)
    (spikes,) = prc.simulate_spikes(true_curve, current + drift, 1, sigma=1)
    estimate = prc.from_spikes(spikes, current, 1)
    assert relative_error(estimate, true_curve) < 0.1
    assert estimate.sigma < 2


def test_from_spikes_selects_reset_prior_for_sawtooth_curve(relative_error):
    phase = np.arange(256) / 256
    values = 0.05 * phase * -np.expm1(30 * (phase - 1))
    sawtooth = prc.PhaseResponse(compute_fourier_coefficients(values, 30), 30, "")
    currents = CURRENTS["white noise"]
    estimate = prc.from_spikes(prc.simulate_spikes(sawtooth, currents, DT, sigma=3), currents, DT)
    assert estimate.prior == "reset"
    assert relative_error(estimate, sawtooth) < 0.1


def test_from_spikes_excludes_and_counts_detection_errors(true_curve, relative_error):
    currents = CURRENTS["pulses"]
    spikes = prc.simulate_spikes(true_curve, currents, DT, sigma=3)
    spikes[0] = np.delete(spikes[0], [10, 50])
    spikes[1] = np.insert(spikes[1], 11, spikes[1][10] + 0.1)
    spikes[2] = []
    estimate = prc.from_spikes(spikes, currents, DT)
    assert estimate.trials.excluded == {"missed spike or pause": 2, "extra spike": 1}
    assert relative_error(estimate, true_curve) < 0.1


def test_weighted_average_recovers_curve_from_white_noise(true_curve, relative_error):
    currents = CURRENTS["white noise"]
    spikes = prc.simulate_spikes(true_curve, currents, DT, sigma=3)
    assert relative_error(prc.baselines.weighted_average(spikes, currents, DT), true_curve) < 0.2


@pytest.mark.parametrize("waveform", CURRENTS)
def test_from_spikes_warns_of_no_signal_for_independent_spikes(rng, waveform):
    spikes = rng.normal(30, 3, (TRIAL_COUNT, 120)).cumsum(axis=1)
    with pytest.warns(FitWarning, match="No signal"):
        prc.from_spikes(spikes, CURRENTS[waveform], DT)


def test_simulate_spikes_noise_differs_from_stimulus_with_same_seed(true_curve, relative_error):
    currents = np.random.default_rng(0).normal(0, 20, (TRIAL_COUNT, 30_000))
    spikes = prc.simulate_spikes(true_curve, currents, 0.05, sigma=3, seed=0)
    assert relative_error(prc.from_spikes(spikes, currents, 0.05), true_curve) < 0.25


def test_from_spikes_warns_of_single_frequency(true_curve):
    current = CURRENTS["sinusoids"][2]
    spikes = prc.simulate_spikes(true_curve, [current] * TRIAL_COUNT, DT, sigma=3)
    with pytest.warns(FitWarning, match="more frequencies"):
        prc.from_spikes(spikes, current, DT)


@pytest.mark.parametrize(
    ("spikes", "currents", "message"),
    [
        ([VALID_SPIKE_TIMES, VALID_SPIKE_TIMES[::-1]], NOISE[:2], "trial 1 must increase"),
        (VALID_SPIKE_TIMES[:6], NOISE[0], "Too few trials: 5"),
        ([], [], "Too few trials: 0"),
        ([VALID_SPIKE_TIMES] * 3, NOISE[:2], "3 trials of spike_times and 2 of currents"),
        (VALID_SPIKE_TIMES * 2, NOISE[0], "check dt"),
        (VALID_SPIKE_TIMES / 1000, NOISE[0], "not seconds"),
        (VALID_SPIKE_TIMES, np.full(len(TIME), 5.0), "no current varies"),
        (30 * np.arange(100), NOISE[0], "every interval equals"),
        (VALID_SPIKE_TIMES, NOISE[0] * np.nan, "NaN"),
        ([[VALID_SPIKE_TIMES]], NOISE[0], "one list of numbers for each trial"),
    ],
)
def test_from_spikes_rejects_invalid_arguments(spikes, currents, message):
    with pytest.raises(InputError, match=message):
        prc.from_spikes(spikes, currents, DT)


@pytest.mark.slow
@pytest.mark.parametrize("cell_number", [5, 8, 11])
def test_from_spikes_matches_published_curves_of_pallidal_neurons(recordings, cell_number):
    directory = recordings / "prc" / "gpe_sine"
    frequencies = np.arange(1, 101)
    with zipfile.ZipFile(directory / f"cell_{cell_number}.zip") as archive:
        spikes = [
            1000 * np.loadtxt(archive.open(f"cell{cell_number}/spk_{frequency}.txt"))
            for frequency in frequencies
        ]
    currents = 20 * np.sin(2 * np.pi * np.outer(frequencies, np.arange(0, 10, 1e-4)))
    estimate = prc.from_spikes(spikes, currents, dt=0.1)
    actual = 1000 * estimate((np.arange(50) + 0.5) / 50) / estimate.period
    expected = np.loadtxt(directory / "prcs_lr.txt")[cell_number - 1]
    assert np.corrcoef(actual, expected)[0, 1] > 0.8
    assert actual.mean() == pytest.approx(expected.mean(), rel=0.25)
