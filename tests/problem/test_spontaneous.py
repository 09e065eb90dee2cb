"""Spontaneous cells: the limit cycle of an oscillator, against SciPy's solution."""

import json
from dataclasses import replace
from types import SimpleNamespace

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import cardiax as cx
from cardiax.problem.oscillation import PERIOD, find_oscillation
from cardiax.problem.period_check import PeriodPrediction, check_periods
from cardiax.problem.prediction import predict_samples
from cardiax.problem.spontaneity import is_pacemaker
from cardiax.problem.storable import decode_storable
from cardiax.recordings.beats import find_beats


def compute_derivatives(y, p, current):
    """Morris-Lecar, whose leak reversal is a state that relaxes to `EL` over about 40 beats."""
    rates = cx.models.morris_lecar.field(y, SimpleNamespace(**vars(p) | {"EL": y.leak}), current)
    return {**rates, "leak": (p.EL - y.leak) / 4000}


# A leak reversal 50 mV higher equals a current of 100 uA/cm^2.
OSCILLATOR = replace(
    cx.models.morris_lecar,
    field=compute_derivatives,
    initial={"V": -60.0, "n": 0.0, "leak": -10.0},
    name="oscillator",
    params={**cx.models.morris_lecar.params, "EL": -10.0},
    priors={name: cx.models.morris_lecar.priors[name] for name in ("gCa", "gK", "phi")},
    step=0.25,
)
TRUTH = {"gCa": 4.1, "gK": 7.5, "phi": 0.03}
GAIN = 0.02
OFFSET = 3.0
DRAW_COUNT = 21


def solve_reference(params, duration=1500.0):
    """Return SciPy's voltage and gate after a transient, and the period."""
    p = OSCILLATOR.with_nominal(params)

    def compute_rates(_, state):
        voltage, gate = state
        calcium = p["gCa"] * (1 + np.tanh((voltage + 1.2) / 18)) / 2 * (voltage - 120)
        current = calcium + p["gK"] * gate * (voltage + 84) + 2 * (voltage - p["EL"])
        steady_gate = (1 + np.tanh((voltage - 2) / 30)) / 2
        return [-current / 20, p["phi"] * (steady_gate - gate) * np.cosh((voltage - 2) / 60)]

    time = np.arange(500, 500 + duration, 0.2)
    solution = solve_ivp(
        compute_rates, (0, time[-1]), [-60, 0], t_eval=time, events=lambda _, y: y[0], rtol=1e-9
    )
    crossings = solution.t_events[0]
    return solution.y, crossings[-1] - crossings[-3]


def record(voltage, **options):
    noise = np.random.default_rng(0).normal(0, 0.5, len(voltage))
    return cx.Recording.from_arrays(OFFSET + GAIN * (voltage + noise), dt=0.2, **options)


@pytest.fixture(scope="module")
def reference():
    return solve_reference(TRUTH)


@pytest.fixture(scope="module")
def problem(reference):
    return cx.Problem(OSCILLATOR, record(reference[0][0]))


@pytest.fixture(scope="module")
def true_values(problem):
    calibration = {"gain": GAIN, "offset": OFFSET, "delay": 0.0, "smoothing": 1e-3}
    return problem.fixed | problem.prior_medians | TRUTH | calibration


def predict(problem, values, state=None):
    # One number of draws for all tests, so that they share compiled code.
    draws = {name: np.resize(value, DRAW_COUNT) for name, value in values.items()}
    return predict_samples(problem.experiment, draws, state)


def test_find_oscillation_matches_scipy_period():
    _, expected_period = solve_reference({}, duration=300)
    assert find_oscillation(OSCILLATOR).period == pytest.approx(expected_period, rel=1e-3)


def test_find_oscillation_is_none_for_excitable_cell():
    assert find_oscillation(cx.models.mitchell_schaeffer) is None


def test_problem_measures_period_and_notes_limit_cycle(problem, reference):
    axis = problem.trials[0].design.time_axis
    assert axis.cycle_length == pytest.approx(reference[1], rel=1e-3)
    assert problem.trials[0].protocol.onsets.size == 0
    assert any("limit cycle" in note for note in problem.notes)


def test_limit_cycle_at_truth_matches_mean_beat_and_period(problem, reference, true_values):
    # The section is the nominal cell's, so the true delay is small but not 0.
    errors = (
        predict(problem, true_values | {"delay": np.linspace(-1, 1, DRAW_COUNT)}) - problem.observed
    )
    assert np.abs(errors).max(axis=1).min() < 0.6 * GAIN
    assert predict(problem, true_values, PERIOD)[0, 0] == pytest.approx(reference[1], rel=1e-3)


def test_log_density_gradient_matches_finite_differences(problem, true_values, x64):
    density = problem.target()
    z = problem.space.to_coordinates(np.array([[true_values[name] for name in problem.priors]]))[0]
    z[list(problem.priors).index("smoothing")] = 0.0
    direction = np.random.default_rng(0).normal(size=len(z))
    differentiate = jax.jit(lambda z: jax.jvp(lambda x: density.evaluate(x)[1], (z,), (direction,)))
    step = 1e-5
    after, before = (differentiate(z + sign * step * direction)[0] for sign in (1, -1))
    expected = (after - before) / (2 * step)
    np.testing.assert_allclose(differentiate(z)[1], expected, atol=0.01 * np.abs(expected).max())


def test_resting_cell_gets_longest_period_and_fails_check(problem, true_values):
    axis = problem.trials[0].design.time_axis
    periods = predict(problem, true_values | {"gCa": 1.0}, PERIOD)[:, 0]
    np.testing.assert_allclose(periods, 2 * axis.cycle_length)
    resting = PeriodPrediction("cell", axis.cycle_length, axis.period_sd, periods)
    assert not check_periods([resting]).passed
    assert check_periods([resting._replace(predicted=periods / 2)]).passed


def test_jumps_reach_limit_cycle_of_slow_state(problem, reference, true_values):
    _, expected_period = solve_reference(TRUTH | {"EL": -7.0}, duration=400)
    period = predict(problem, true_values | {"EL": -7.0}, PERIOD)[0, 0]
    assert abs(reference[1] / expected_period - 1) > 0.03
    assert period == pytest.approx(expected_period, rel=2e-3)


def test_cycle_trial_is_stored(problem):
    trial = problem.trials[0]
    restored = decode_storable(json.loads(json.dumps(trial.design.time_axis.encode())))
    assert restored == trial.design.time_axis


def test_priors_of_other_state_hold_its_calibration(reference):
    problem = cx.Problem(OSCILLATOR, record(200 * reference[0][1]), observe="n")
    low, high = np.quantile(problem.prior_draws["gain"], [0.1, 0.9])
    assert low < 200 * GAIN < high
    assert 5 < problem.prior_medians["delay"] < 25


@pytest.mark.parametrize(
    "options", [{"cycle_length": 102.7}, {"stimuli": 20 + 102.7 * np.arange(14)}]
)
def test_problem_paces_oscillator_if_pacing_is_stated(reference, options):
    problem = cx.Problem(OSCILLATOR, record(reference[0][0], **options))
    assert problem.trials[0].protocol.onsets.size > 0


def cut_cycle(reference, fraction):
    """Return a fraction of one period, which starts 20 ms after a trough."""
    (voltage, _), period = reference
    start = voltage[:600].argmin() + 100
    return voltage[start : start + round(fraction * period / 0.2)]


@pytest.mark.parametrize("fraction", [0.95, 1.0, 1.05])
@pytest.mark.parametrize("model", [OSCILLATOR, cx.models.mitchell_schaeffer])
def test_problem_measures_period_of_single_cycle(reference, model, fraction):
    problem = cx.Problem(model, record(cut_cycle(reference, fraction)))
    assert problem.trials[0].design.time_axis.cycle_length == pytest.approx(reference[1], rel=0.03)


def test_problem_rejects_single_beat_without_period_unless_stated(reference):
    voltage = np.pad(cut_cycle(reference, 0.8), 500, mode="edge")
    with pytest.raises(cx.InputError, match="does not show its period"):
        cx.Problem(OSCILLATOR, record(voltage))
    problem = cx.Problem(OSCILLATOR, record(voltage, cycle_length=300, stimuli=[]))
    assert problem.trials[0].design.time_axis.get_oscillation_plan().period == 300


def test_problem_paces_excitable_model_at_upstrokes_without_ramps(reference):
    problem = cx.Problem(cx.models.mitchell_schaeffer, record(reference[0][0]))
    trial = problem.trials[0]
    assert trial.cycle_length == pytest.approx(reference[1], rel=1e-3)
    assert any("paced at the recorded upstrokes" in note for note in problem.notes)
    offsets = trial.observation.get_abscissa(trial)
    assert offsets.min() > -trial.preprocessing_error.rise_time
    assert offsets.max() < 0.8 * reference[1]


INTERVALS = np.random.default_rng(0).uniform(400, 750, 12)


def record_irregular_beats(apd50s, foot_height):
    """Return triangular beats after flat diastoles, each of which ends in a rise over 50 ms."""
    upstrokes = 200 + np.append(0, INTERVALS.cumsum())
    time = np.arange(0, upstrokes[-1] + 350, 0.5)
    voltage = np.random.default_rng(0).normal(-70, 0.3, len(time))
    for upstroke, apd in zip(upstrokes, apd50s, strict=True):
        voltage += np.interp(time - upstroke, [-50, -1, 1, 2 * apd], [0, foot_height, 100, 0])
    return cx.Recording.from_arrays(voltage, dt=0.5, unit="mV")


RANDOM_APDS = np.random.default_rng(1).normal(100, 6, len(INTERVALS) + 1)
RESTITUTION_APDS = 40 + np.append(600, INTERVALS) / 10


def test_problem_averages_irregular_beats_with_random_apds():
    problem = cx.Problem(cx.models.mitchell_schaeffer, record_irregular_beats(RANDOM_APDS, 15))
    (trial,) = problem.trials
    np.testing.assert_allclose(np.diff(trial.protocol.onsets), INTERVALS.mean(), rtol=1e-3)
    offsets = trial.observation.get_abscissa(trial)
    expected = np.mean([np.interp(offsets, [1, 2 * x], [30, -70]) for x in RANDOM_APDS], axis=0)
    assert offsets.max() > 250
    np.testing.assert_allclose(trial.observed[offsets > 3], expected[offsets > 3], atol=0.5)
    assert any("vary mostly at random" in note for note in problem.notes)


@pytest.mark.parametrize("model", [OSCILLATOR, cx.models.mitchell_schaeffer])
def test_scatter_of_irregular_beats_follows_their_variation(model):
    (trial,) = cx.Problem(model, record_irregular_beats(RANDOM_APDS, 15)).trials
    offsets = trial.observation.get_abscissa(trial)
    beats = [np.interp(offsets, [1, 2 * x], [30, -70]) for x in RANDOM_APDS]
    expected = np.hypot(np.std(beats, axis=0, ddof=1), 0.3)
    scatter = trial.resample(trial.time).preprocessing_sd
    np.testing.assert_allclose(scatter[offsets > 3], expected[offsets > 3], rtol=0.1, atol=0.2)
    error = trial.preprocessing_error
    assert decode_storable(json.loads(json.dumps(error.encode()))) == error


@pytest.mark.parametrize(("apd50s", "foot_height"), [(RESTITUTION_APDS, 15), (RANDOM_APDS, 0)])
def test_problem_fits_each_beat_if_apds_follow_intervals_or_cell_may_be_paced(apd50s, foot_height):
    problem = cx.Problem(cx.models.mitchell_schaeffer, record_irregular_beats(apd50s, foot_height))
    np.testing.assert_allclose(np.diff(problem.trials[0].protocol.onsets), INTERVALS[1:], atol=1)


def test_problem_fits_limit_cycle_to_irregular_beats_after_flat_diastoles():
    problem = cx.Problem(OSCILLATOR, record_irregular_beats(RANDOM_APDS, 15))
    plan = problem.trials[0].design.time_axis.get_oscillation_plan()
    assert plan.period == pytest.approx(INTERVALS.mean(), rel=1e-3)


@pytest.mark.parametrize(("trough_phase", "expected"), [(80, True), (150, False)])
def test_is_pacemaker_ignores_foot_of_upstroke_under_fast_pacing(trough_phase, expected):
    phase = (np.arange(0, 1800, 0.5) + 60) % 160
    voltage = np.interp(phase, [0, 1, trough_phase, 160], [-72, 30, -80, -72])
    (sweep,) = cx.Recording.from_arrays(voltage, dt=0.5, unit="mV").sweeps
    assert is_pacemaker(find_beats(sweep)) is expected


def test_problem_does_not_probe_model_without_sign_of_pacemaker():
    call_count = sum(find_oscillation.cache_info()[:2])
    cx.Problem(cx.models.mitchell_schaeffer, record_irregular_beats(RANDOM_APDS, 0))
    assert sum(find_oscillation.cache_info()[:2]) == call_count


def test_enlarge_beat_shows_whole_limit_cycle(problem, true_values):
    posterior = cx.Posterior(
        problem=problem,
        method="auto",
        draws={name: np.full((1, DRAW_COUNT), true_values[name]) for name in problem.priors},
        stats={},
        prior_draws=problem.prior_draws,
        info={},
        checks=[],
    )
    beat_ax, _ = cx.plots.enlarge_beat(posterior).axes
    lines = {line.get_label(): line.get_xydata().T for line in beat_ax.lines}
    plt.close("all")
    np.testing.assert_allclose(lines["samples"], [problem.trials[0].time, problem.observed])
    time, voltage = lines["recording"]
    assert time[0] < -20 < beat_ax.child_axes[0].get_xlim()[0]
    assert np.abs(np.interp(time, *lines["fit"]) - voltage).max() < 4 * GAIN


@pytest.mark.parametrize(
    "path", ["spontaneous_abf/19114001.abf", "ipsc_christini/pre-drug_spont.csv"]
)
def test_real_spontaneous_recordings_need_no_option(recordings, path):
    problem = cx.Problem("mitchell-schaeffer", cx.read(recordings / "cardiac" / path))
    assert any("paced at the recorded upstrokes" in note for note in problem.notes)
