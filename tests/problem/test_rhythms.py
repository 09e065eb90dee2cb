"""Periodic orbits and the rhythm checks, against plain pacing for hundreds of beats."""

import re
from dataclasses import replace

import jax
import numpy as np
import pytest
from example_problems import FK, MS, simulate_raw_recording

import cardiax as cx
from cardiax.problem.fit_checks import FitStatistics
from cardiax.problem.forward_model import ForwardModel
from cardiax.problem.pacing import has_alternans
from cardiax.problem.rhythm_checks import check_rhythms
from cardiax.simulation.protocols import build_pacing_ramp

CALIBRATION = {"gain": 1.0, "offset": 0.0, "delay": 0.0, "smoothing": 0.0}
FK_NAMES = list(FK.params)
STABLE_ALTERNANS = [
    0.339,
    85.7,
    12.3,
    90.8,
    1.585,
    32.9,
    19.5,
    1299,
    129.9,
    0.083,
    0.008,
    0.552,
    3.757,
]
"""At 160 ms this cell alternates by 7 ms for ever."""
TRANSIENT_ALTERNANS = [0.284, 84.743, 9.9608, 90.441, 1.6987, 151.78, 38.555, 893.21, 93.819]
TRANSIENT_ALTERNANS += [0.083083, 0.047005, 0.54385, 3.8519]
"""At 160 ms this one alternates by 7 ms for tens of beats, and then by 93 ms."""


def name_values(values):
    return dict(zip(FK_NAMES, values, strict=True))


def record_fast_pacing(params):
    """Record ten beats of a Fenton-Karma cell after 200 at a cycle length of 160 ms."""
    protocol = cx.Pacing(160, 212, cx.Pulse(FK.safe_stimulus))
    times = 160 * 200.8 + np.arange(0, 1600, 0.5)
    voltage = np.asarray(cx.simulate(FK, protocol, params, times).voltage)
    return cx.Recording.from_arrays(-82 + 110 * voltage, dt=0.5, unit="mV")


def record_steady_rhythm(cycle_length):
    """Record eight beats of the nominal Mitchell-Schaeffer cell after 1000."""
    protocol = build_pacing_ramp(cycle_length, 1010, cx.Pulse(), pause=20)
    times = protocol.onsets[-10] + 0.95 * cycle_length + np.arange(0, 8 * cycle_length, 0.5)
    voltage = np.asarray(cx.simulate(MS, protocol, times=times, solver=cx.Solver(refine=4)).voltage)
    return cx.Recording.from_arrays(-82 + 110 * voltage, dt=0.5, unit="mV")


def pace_plainly(model, trial, params, added_count=1000):
    """Return the voltage at the trial's sample times, `added_count` beats later."""
    onsets = trial.protocol.onsets
    added_onsets = onsets[-1] + trial.cycle_length * np.arange(1, added_count + 2)
    protocol = replace(trial.protocol, times=np.append(onsets, added_onsets))
    times = trial.time + added_count * trial.cycle_length
    return np.asarray(
        cx.simulate(model, protocol, params, times, solver=cx.Solver(refine=4)).voltage
    )


def run_rhythm_checks(problem, params):
    def sample(count):
        return {name: np.full(count, value) for name, value in (params | CALIBRATION).items()}

    fit = FitStatistics(problem.observed, 1.0, 0.0, None, None, sample, problem.solver)
    return {check.name: check for check in check_rhythms(problem.model, problem.trials, fit)}


@pytest.fixture(scope="module")
def fast_problem():
    with jax.enable_x64(True):
        recording = record_fast_pacing(name_values(STABLE_ALTERNANS))
    # Without a trigger, the fit has the pulse that was recorded.
    return cx.Problem(replace(FK, trigger_stimulus=None), recording, solver=cx.Solver(refine=4))


@pytest.mark.slow
def test_orbit_equals_long_pacing_with_and_without_alternans(x64):
    """At 273 ms the cell alternates, and a perturbation takes about 30 beats to halve."""
    recordings = [record_steady_rhythm(cycle_length) for cycle_length in (400, 273, 340)]
    problem = cx.Problem(replace(MS, trigger_stimulus=None), recordings, solver=cx.Solver(refine=4))
    forward_model = ForwardModel.from_experiment(problem.experiment)
    prediction = jax.jit(lambda params: forward_model.predict(params, "u"))(MS.params | CALIBRATION)
    predictions = problem.experiment.split_by_trial(prediction[: len(problem.observed)])
    for trial, predicted in zip(problem.trials, predictions, strict=True):
        expected = pace_plainly(MS, trial, MS.params)
        orders = [expected, np.roll(expected, len(expected) // 2)]
        assert min(np.abs(predicted - order).max() for order in orders) < 0.005


@pytest.mark.slow
def test_constraints_accept_stable_alternans_and_reject_a_transient(x64, fast_problem):
    evaluate = jax.jit(ForwardModel.from_experiment(fast_problem.experiment).evaluate)
    # The last residual is that of excitability.
    penalties = [
        np.sum(evaluate(name_values(values) | CALIBRATION)[1][:-1] ** 2) / 2
        for values in (STABLE_ALTERNANS, TRANSIENT_ALTERNANS)
    ]
    assert penalties[0] < 1
    assert penalties[1] > 10


@pytest.mark.slow
def test_gradient_through_the_orbit_matches_finite_differences(x64):
    problem = cx.Problem(MS, simulate_raw_recording(276))
    assert "pulse_duration" in problem.priors
    density = problem.target()
    values = problem.prior_medians | dict(MS.params) | {"delay": 0.63, "pulse_scale": 1.0}
    (z,) = density.to_coordinates(np.array([[values[name] for name in problem.priors]]))
    gradient = jax.jit(jax.grad(lambda z: density.evaluate(z)[0].log_density))(z)
    steps = 1e-7 * np.eye(len(z))
    upper, lower = (density.compute_terms(z + sign * steps).log_density for sign in (1, -1))
    # The derivative by `delay` is that of the exact solution, and not that of the solver's steps.
    is_compared = np.array(list(problem.priors)) != "delay"
    np.testing.assert_allclose(
        gradient[is_compared], (upper - lower)[is_compared] / 2e-7, rtol=1e-3
    )


@pytest.mark.slow
def test_rhythm_checks_pass_the_recorded_cell(fast_problem):
    checks = run_rhythm_checks(fast_problem, name_values(STABLE_ALTERNANS))
    assert list(checks) == ["capture", "alternans", "apd"]
    assert all(check.passed for check in checks.values())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("params", "name", "message"),
    [
        (name_values(TRANSIENT_ALTERNANS), "alternans", "After 200 beats .* differ by 9"),
        (name_values(STABLE_ALTERNANS) | {"tau_r": 70.0}, "alternans", "differ by 0.0 to 0.0"),
    ],
)
def test_rhythm_checks_name_what_another_cell_misses(fast_problem, params, name, message):
    check = run_rhythm_checks(fast_problem, params)[name]
    assert not check.passed
    assert re.search(message, check.message)


@pytest.mark.slow
def test_capture_check_fails_a_cell_in_block():
    problem = cx.Problem(MS, simulate_raw_recording(340))
    check = run_rhythm_checks(problem, MS.params | {"tau_close": 300.0})["capture"]
    assert not check.passed
    assert "skip beats" in check.message


def test_has_alternans_tells_alternation_from_scatter():
    noise = np.random.default_rng(0).normal(0, 1, (200, 12))
    alternation = 2.0 * (-1) ** np.arange(12)
    assert np.mean([has_alternans(180 + 5 * row) for row in noise]) < 0.05
    assert np.mean([has_alternans(180 + alternation + row) for row in noise]) > 0.95
