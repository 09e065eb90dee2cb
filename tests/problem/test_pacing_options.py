"""Stated pre-pacing, and the pulse of a recorded current."""

from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.ndimage import gaussian_filter1d

import cardiax as cx
from cardiax.analysis.restitution import get_default_beat_count
from cardiax.cli.fit import run_fit
from cardiax.cohort.config import CohortConfig
from cardiax.posterior.storage.problem_schema import decode_problem, encode_problem
from cardiax.problem.prediction import predict_samples
from cardiax.recordings.detection.pulses import measure_pulse

MODEL = cx.models.mitchell_schaeffer
CYCLE_LENGTH = 600.0
TIME = np.arange(0, 4 * CYCLE_LENGTH, 0.1)
ONSETS = 100 + CYCLE_LENGTH * np.arange(4)


def build_pulse_train(amplitude, duration, delay=0.0):
    elapsed = np.subtract.outer(TIME + 1e-6, ONSETS + delay)
    return amplitude * ((elapsed >= 0) & (elapsed < duration)).any(axis=1)


@pytest.fixture(scope="module")
def voltage():
    return -80 + 110 * np.asarray(cx.simulate(MODEL, cx.Stimuli(ONSETS), times=TIME).voltage)


@pytest.fixture(scope="module")
def recording(voltage):
    return cx.Recording.from_arrays(voltage, time=TIME, unit="mV")


def add_current(recording, current, unit):
    sweep = replace(recording.sweeps[0], current=current)
    return replace(recording, sweeps=(sweep,), current_unit=unit)


@pytest.mark.parametrize("prepacing", [3, 40])
def test_prepacing_predicts_the_stated_beats(recording, prepacing):
    # This state counts the charge of all stimuli, so it shows how many there were.
    def compute_rates(y, p, current, **switches):
        return {**MODEL.field(y, p, current, **switches), "charge": current}

    model = replace(MODEL, field=compute_rates, initial={**MODEL.initial, "charge": 0.0})
    problem = cx.Problem(model, recording, prepacing=prepacing)
    values = problem.fixed | problem.prior_medians
    draws = {name: np.array([value]) for name, value in values.items()}
    charge = predict_samples(problem.experiment, draws, "charge")[0]
    pulse = problem.trials[0].protocol.pulse
    assert np.ptp(charge) > 0
    assert problem.trials[0].design.time_axis.beat_count == 1
    assert charge.max() / (pulse.amplitude or model.stimulus) == pytest.approx(prepacing + 1)


def test_prepacing_keeps_sample_phases_and_is_stored(recording):
    default = cx.Problem(MODEL, recording)
    problem = decode_problem(*encode_problem(cx.Problem(MODEL, recording, prepacing=2000)))
    assert (default.prepacing, problem.prepacing) == (None, 2000)
    phases = [x.trials[0].observation.get_abscissa(x.trials[0]) for x in (default, problem)]
    np.testing.assert_allclose(*phases, atol=1e-8)


def test_restitution_paces_as_the_fit_stated():
    # At this rate the APD still alternates after four beats, so another count would differ.
    train = cx.Pacing(330, 6)
    apds = cx.biomarkers(cx.simulate(MODEL, train), stimuli=train.onsets).apd[-2:]
    durations = cx.Durations({330: list(apds)}, percent=90)
    priors = {**MODEL.params, "tau_close": {"uniform": [149, 151]}, "sigma": 1.0}
    problem = cx.Problem(MODEL, durations, priors, prepacing=4)
    posterior = cx.fit(problem, progress=False)
    assert get_default_beat_count(posterior) == 6
    predicted = cx.restitution(posterior, [330], draws=8).apd[:, 0]
    assert np.ptp(apds) > 2
    np.testing.assert_allclose(predicted, posterior.predict(8)[0].voltage, atol=0.5)


@pytest.mark.parametrize("prepacing", [0, 2, 2001, 10.5, True, "many"])
def test_problem_rejects_invalid_prepacing(recording, prepacing):
    with pytest.raises(cx.InputError, match="prepacing must be a whole number from 3 to 2,000"):
        cx.Problem(MODEL, recording, prepacing=prepacing)


def test_problem_rejects_prepacing_that_applies_to_no_trial(recording):
    prepared = cx.synthesize(MODEL, cx.Pacing(400), solver=cx.Solver())
    for data, preset in [(recording, "paper"), (prepared, "default")]:
        with pytest.raises(cx.InputError, match="prepacing=10 applies to raw"):
            cx.Problem(MODEL, data, preset=preset, prepacing=10)


def test_fit_command_passes_prepacing(voltage, tmp_path):
    path = tmp_path / "cell.csv"
    np.savetxt(path, np.c_[TIME, voltage], delimiter=",", header="t (ms),V (mV)", comments="")
    options = ["--model", "mitchell-schaeffer", "--out", str(tmp_path / "out"), "--prepacing", "1"]
    result = CliRunner().invoke(run_fit, [str(path), *options])
    assert "prepacing must be" in str(result.exception)


def test_cohort_digest_depends_on_prepacing():
    def compute_digest(**options):
        return CohortConfig.from_arguments(MODEL, None, "fit", options).compute_digest()

    assert compute_digest() == compute_digest(prepacing=None)
    assert len({compute_digest(), compute_digest(prepacing=10), compute_digest(prepacing=11)}) == 3
    with pytest.raises(cx.InputError, match="prepacing must be"):
        compute_digest(prepacing=0)


@pytest.mark.parametrize("duration", [0.5, 2.0, 10.0])
@pytest.mark.parametrize("filter_sd_samples", [0.01, 1.0])
def test_measure_pulse_recovers_filtered_noisy_pulse(duration, filter_sd_samples):
    current = gaussian_filter1d(build_pulse_train(20.0, duration), filter_sd_samples) - 3
    current += np.random.default_rng(0).normal(0, 0.1, TIME.size)
    pulse = measure_pulse(TIME, current, ONSETS + 2)
    assert (pulse.amplitude, pulse.duration) == pytest.approx((20, duration), rel=0.05)
    assert not pulse.biphasic


def test_measure_pulse_detects_biphasic_pulse():
    current = build_pulse_train(20.0, 2) - build_pulse_train(20.0, 2, delay=2)
    assert measure_pulse(TIME, current, ONSETS + 2) == cx.Pulse(20, 2, biphasic=True)


def test_measure_pulse_ignores_pulses_that_evoked_no_given_beat():
    current = build_pulse_train(20.0, 2) + build_pulse_train(15.0, 8, delay=400)
    assert measure_pulse(TIME, current, ONSETS + 2) == cx.Pulse(20, 2)
    assert measure_pulse(TIME, current, ONSETS + 300) is None


@pytest.mark.parametrize("unit", ["pA/pF", "A/F", "uA/uF", "uA/cm^2"])
def test_problem_takes_amplitude_of_current_density(recording, unit):
    model = replace(MODEL, units={"current": "uA/uF"})
    problem = cx.Problem(model, add_current(recording, build_pulse_train(0.4, 2), unit))
    assert problem.trials[0].protocol.pulse == cx.Pulse(0.4, 2)
    assert any(f"recorded pulse, 0.4 {unit} for 2 ms" in note for note in problem.notes)


@pytest.mark.parametrize(("amplitude", "is_subthreshold"), [(0.4, False), (0.01, True)])
def test_problem_notes_subthreshold_recorded_pulse(recording, amplitude, is_subthreshold):
    model = replace(MODEL, units={"current": "uA/uF"})
    problem = cx.Problem(model, add_current(recording, build_pulse_train(amplitude, 2), "A/F"))
    assert any("does not excite" in note for note in problem.notes) == is_subthreshold


@pytest.mark.parametrize(
    ("model", "unit"),
    [
        (MODEL, "pA/pF"),
        (cx.models.fenton_karma, None),
        (replace(MODEL, units={"current": "uA/uF"}), "pA"),
    ],
)
def test_problem_keeps_charge_if_unit_does_not_convert(recording, model, unit):
    own = cx.Problem(model, recording).trials[0].protocol.pulse
    charge = (own.amplitude or model.stimulus) * (own.duration or model.stimulus_duration)
    problem = cx.Problem(model, add_current(recording, build_pulse_train(900.0, 4), unit))
    pulse = problem.trials[0].protocol.pulse
    assert (pulse.amplitude, pulse.duration) == pytest.approx((charge / 4, 4))
    assert any("charge of the model's own pulse" in note for note in problem.notes)


@pytest.mark.parametrize(("amplitude", "preset"), [(0.0, "default"), (900.0, "paper")])
def test_problem_keeps_own_pulse_without_pulses_or_under_paper(recording, amplitude, preset):
    data = add_current(recording, build_pulse_train(amplitude, 4), "pA")
    problem = cx.Problem(MODEL, data, preset=preset)
    expected = cx.Problem(MODEL, recording, preset=preset).trials[0].protocol.pulse
    assert problem.trials[0].protocol.pulse == expected
    assert any("its own pulse" in note for note in problem.notes)


def test_problem_measures_pulse_of_real_recording(recordings):
    data = cx.read(recordings / "cardiac/ipsc_christini/pre-drug_paced.csv", cycle_length=1000)
    assert cx.Problem(MODEL, data).trials[0].protocol.pulse.duration == pytest.approx(1, abs=0.05)
