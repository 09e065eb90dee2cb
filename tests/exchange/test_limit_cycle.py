"""An ionic model is fitted on its limit cycle. The reference is plain, long pacing."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import cardiax as cx
from cardiax.problem.forward_model import ForwardModel
from cardiax.problem.limit_cycle import (
    NOMINAL_BEATS,
    find_limit_cycle,
    get_nominal_state,
    simulate_nominal_states,
)
from cardiax.problem.prediction import predict_curves

CYCLE_LENGTH = 500.0
LONG_BEAT_COUNT = 600
PULSE = cx.Pulse(30.0, 2.0)
TRUE_CONDUCTANCE = 0.028
# Sodium enters while the cell is depolarized, relaxes over about 100 beats, and drives a pump.
SLOW_SODIUM = {
    "ik.n = 0.01": "ik.n = 0.01\nsodium.Na = 4",
    "ik.IK1 + i_stim": "ik.IK1 + sodium.pump + i_stim",
    "[[protocol]]": (
        "[sodium]\n"
        "activation = 1 / (1 + exp(-(membrane.V + 40) / 5))\n"
        "pump = 0.0004 * Na^3 * activation\n"
        "dot(Na) = (30 * activation - Na) / 50000\n\n"
        "[[protocol]]"
    ),
}


def pace(model, params, beat_count, offsets):
    """Return the voltage at `offsets` from the last but one of `beat_count` stimuli."""
    times = (beat_count - 2) * CYCLE_LENGTH + offsets
    with jax.enable_x64(True):
        trace = cx.simulate(model, cx.Pacing(CYCLE_LENGTH, beat_count, PULSE), params, times)
    return np.asarray(trace.voltage)


def measure_apd(times, voltage):
    """Return the time from the first upstroke to the next downstroke, both at -60 mV."""
    indices = np.flatnonzero(np.diff(voltage > -60))[:2]
    slopes = (voltage[indices + 1] - voltage[indices]) / (times[indices + 1] - times[indices])
    return np.diff(times[indices] + (-60 - voltage[indices]) / slopes).item()


@pytest.fixture(scope="module")
def model(write_model_file):
    return cx.load_model(write_model_file(SLOW_SODIUM))


@pytest.fixture(scope="module")
def recording(model):
    offsets = np.arange(-1050, 950, 0.25)
    voltage = pace(model, {"ik.gK": TRUE_CONDUCTANCE}, LONG_BEAT_COUNT, offsets)
    current = PULSE.amplitude * (offsets % CYCLE_LENGTH < PULSE.duration)
    recording = cx.Recording.from_arrays(voltage, dt=0.25, current=current, unit="mV")
    return replace(recording, current_unit="pA/pF")


@pytest.fixture(scope="module")
def problem(model, recording):
    priors = {"ik.gK": {"uniform": [0.02, 0.06]}, "offset": 0.0, "sigma": 2.0}
    return cx.Problem(model, recording, priors, noise="independent")


@pytest.fixture(scope="module")
def posterior(problem):
    return cx.fit(problem, progress=False)


def test_prediction_matches_long_pacing_of_perturbed_cells(model, problem):
    conductances = np.array([0.02, 0.06])
    values = problem.fixed | problem.prior_medians | {"delay": PULSE.duration, "smoothing": 0.0}
    draws = {name: np.full(2, value) for name, value in values.items()} | {"ik.gK": conductances}
    times, curves = predict_curves(problem.experiment, problem.trials[0], draws, "membrane.V", None)
    offsets = np.arange(-10, CYCLE_LENGTH, 0.5)
    for conductance, curve in zip(conductances, curves, strict=True):
        params = {"ik.gK": conductance}
        expected = measure_apd(offsets, pace(model, params, LONG_BEAT_COUNT, offsets))
        unsettled = measure_apd(offsets, pace(model, params, 11, offsets))
        assert abs(unsettled - expected) > 1
        assert measure_apd(times, curve) == pytest.approx(expected, abs=0.3)


def test_gradient_through_jumps_matches_finite_difference(problem, x64):
    forward_model = ForwardModel.from_experiment(problem.experiment)
    values = problem.fixed | problem.prior_medians

    @jax.jit
    def compute_mean(conductance):
        return forward_model.predict(values | {"ik.gK": conductance}).mean()

    expected = (compute_mean(0.03 + 1e-7) - compute_mean(0.03 - 1e-7)) / 2e-7
    assert float(jax.grad(compute_mean)(0.03)) == pytest.approx(float(expected), rel=1e-3)


def test_fit_recovers_conductance_and_restitution_agrees(model, posterior):
    assert np.median(posterior["ik.gK"]) == pytest.approx(TRUE_CONDUCTANCE, rel=0.03)
    times, curves = posterior.curves(draws=8)
    fitted_apds = [measure_apd(times, curve) for curve in curves]
    predicted = cx.restitution(posterior, [CYCLE_LENGTH], threshold=-60, draws=8)
    np.testing.assert_allclose(predicted.apd[:, 0, 0], fitted_apds, atol=1.5)


def test_load_restores_limit_cycle_and_pulse(posterior, tmp_path):
    posterior.save(tmp_path / "posterior.nc")
    loaded = cx.load(tmp_path / "posterior.nc")
    assert loaded.pulse == PULSE
    assert loaded.problem.trials[0].design.time_axis == posterior.problem.trials[0].design.time_axis
    np.testing.assert_array_equal(loaded.predict(8)[0].voltage, posterior.predict(8)[0].voltage)


def test_export_model_writes_recorded_pulse(posterior, tmp_path):
    cx.export_model(posterior, tmp_path / "fitted.mmt")
    exported = cx.load_model(tmp_path / "fitted.mmt")
    assert (exported.stimulus, exported.stimulus_duration) == pytest.approx((30, 2))


def test_find_limit_cycle_slows_a_rate_that_the_nominal_cell_cannot_follow(model):
    limit_cycle = find_limit_cycle(model, 100.0)
    assert model.initial["membrane.V"] + limit_cycle.offset[0] < -60


def test_find_limit_cycle_matches_plain_pacing(model):
    train = cx.Pacing(CYCLE_LENGTH, NOMINAL_BEATS)
    with jax.enable_x64(True):
        expected = simulate_nominal_states(model, train, get_nominal_state(model), [train.duration])
    state = get_nominal_state(model) + find_limit_cycle(model, CYCLE_LENGTH).offset
    np.testing.assert_allclose(state, expected[0], rtol=1e-3)


def test_problem_notes_a_nominal_cell_that_does_not_fire(model, recording):
    problem = cx.Problem(replace(model, stimulus=0.1), recording)
    assert problem.trials[0].design.time_axis.get_limit_cycle() is None
    assert any("no stable response" in note for note in problem.notes)


def test_paper_preset_paces_durations_from_rest(model):
    durations = cx.Durations({CYCLE_LENGTH: [200.0, 201.0]})
    axes = [
        cx.Problem(model, durations, preset=preset).trials[0].design.time_axis
        for preset in ("default", "paper")
    ]
    assert [axis.get_limit_cycle() is None for axis in axes] == [False, True]
