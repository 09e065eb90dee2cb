"""A paced model under the whole recorded current, and the capacitance that scales it."""

from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from click.testing import CliRunner
from scipy.integrate import solve_ivp

import cardiax as cx
from cardiax.cli.inspect import inspect
from cardiax.posterior.storage.problem_schema import decode_problem, encode_problem
from cardiax.problem.prediction import predict_samples

MODEL = replace(cx.models.mitchell_schaeffer, units={"current": "uA/uF"})
CYCLE_LENGTH = 700.0
TIME = np.arange(0, 4 * CYCLE_LENGTH, 0.1)
CAPACITANCE = 150.0


def compute_current(time):
    """Return a pulse from 100 ms, a holding current and a half sine during the plateau."""
    elapsed = (time - 100 + 1e-6) % CYCLE_LENGTH
    plateau = np.sin(np.pi * np.clip(elapsed - 20, 0, 200) / 200)
    return 0.3 * (elapsed < 1) - 0.002 - 0.03 * plateau


@pytest.fixture(scope="module")
def voltage():
    def compute_rates(time, state):
        u, h = state
        gate_rate = (1 - h) / 120 if u < 0.13 else -h / 150
        return [h * u**2 * (1 - u) / 0.3 - u / 6 + compute_current(time), gate_rate]

    solution = solve_ivp(compute_rates, TIME[[0, -1]], [0, 1], t_eval=TIME, max_step=0.9, rtol=1e-6)
    return -80 + 110 * solution.y[0]


@pytest.fixture(scope="module")
def recording(voltage):
    current = CAPACITANCE * compute_current(TIME)
    return cx.Recording.from_arrays(
        voltage, time=TIME, current=current, unit="mV", capacitance=CAPACITANCE
    )


def test_background_restarts_at_each_stimulus():
    integrator = cx.Model(
        lambda y, p, current: {"charge": current}, initial={"charge": 0}, params={}
    )
    protocol = cx.Stimuli([10, 20, 23], cx.Pulse(100, 1), cx.Clamp([1, 5], [2, -1]))
    trace = cx.simulate(integrator, protocol, times=[10, 11, 15, 20, 23, 30])
    np.testing.assert_allclose(trace["charge"], [-10, 90, 98, 93, 197, 303], rtol=1e-5)


def test_background_rejects_ramp():
    with pytest.raises(cx.InputError, match="ramp=False"):
        cx.Stimuli([0], background=cx.Clamp([0, 1], [0, 1], ramp=True))


def test_recorded_current_reproduces_scipy_beat(recording):
    problem = cx.Problem(MODEL, recording, prepacing=4)
    calibration = {"gain": 110, "offset": -80, "delay": 1.5, "pulse_scale": 1, "smoothing": 0.01}
    draws = {name: np.full(1, float(x)) for name, x in (MODEL.params | calibration).items()}
    trial = problem.trials[0]
    pulse_only = replace(trial.design, protocol=replace(trial.protocol, background=None))
    experiment = problem.experiment.with_trials([trial, replace(trial, design=pulse_only)])
    errors = predict_samples(experiment, draws).reshape(2, -1) - trial.observed
    is_after_upstroke = trial.observation.get_abscissa(trial) > 10
    # The first beat follows rest and is 4 ms longer. Averaging it in would add 1.7 mV.
    assert len(trial.provenance.excerpt.beats.fitted_upstrokes) == 3
    # The steps of the background leave a ripple of 0.05 mV.
    assert np.abs(errors[0, is_after_upstroke]).max() < 0.1
    # On the upstroke, 1 mV is 0.03 ms.
    assert np.abs(errors[0]).max() < 1
    assert np.abs(errors[1, is_after_upstroke]).max() > 5


@pytest.mark.parametrize("drop", [0, 60])
def test_problem_omits_pulse_only_if_electrode_adds_voltage(recording, drop):
    (sweep,) = recording.sweeps
    is_pulse = sweep.current > 0
    sweep = replace(sweep, voltage=sweep.voltage + drop * is_pulse)
    (trial,) = cx.Problem(MODEL, replace(recording, sweeps=(sweep,))).trials
    is_omitted = np.isnan(trial.provenance.excerpt.voltage[is_pulse])
    assert is_omitted.mean() == (1 if drop else 0)


def test_background_is_stored(recording):
    problem = cx.Problem(cx.models.mitchell_schaeffer, recording)
    assert problem.trials[0].protocol.background is None  # Its current has no unit.
    trials = cx.Problem(MODEL, recording).trials
    problem = problem.with_experiment(problem.experiment.with_trials(trials))
    restored = decode_problem(*encode_problem(problem)).trials[0].protocol.background
    np.testing.assert_array_equal(restored.current, trials[0].protocol.background.current)


def test_capacitance_is_estimated_from_charging_slope():
    # Mitchell-Schaeffer in mV. Its pulse stays below threshold for most of its duration.
    def compute_rates(y, p, current, g):
        rates = MODEL.field(SimpleNamespace(u=(y.u + 80) / 110, h=y.h), p, current / 110, g)
        return {"u": 110 * rates["u"], "h": rates["h"]}

    model = replace(
        MODEL,
        field=compute_rates,
        switches=lambda y, p: {"g": (y.u + 80) / 110 - p.u_gate},
        initial={"u": -80.0, "h": 1.0},
        span=(-80, 30),
        stimulus=20.0,
        trigger_stimulus=None,
    )
    stimuli = cx.Stimuli(100 + CYCLE_LENGTH * np.arange(4), cx.Pulse(15, 1))
    with jax.enable_x64(True):
        voltage = np.asarray(cx.simulate(model, stimuli, times=TIME).voltage)
    current = 15 * CAPACITANCE * (compute_current(TIME) > 0)
    recording = cx.Recording.from_arrays(voltage, time=TIME, current=current, unit="mV")
    problem = cx.Problem(model, recording)
    assert problem.trials[0].protocol.pulse.amplitude == pytest.approx(15, rel=0.05)
    assert any("slope during the pulse gave" in note for note in problem.notes)


def test_read_divides_current_by_capacitance(tmp_path, voltage):
    path = tmp_path / "cell.csv"
    columns = np.column_stack([TIME, voltage, 2000 * compute_current(TIME)])[:8000]
    np.savetxt(path, columns, "%g", ",", header="t (ms),Vm (mV),I (pA)", comments="")
    recording = cx.read(path, capacitance=200)
    assert recording.current_unit == "pA/pF"
    np.testing.assert_allclose(recording.sweeps[0].current, columns[:, 2] / 200, atol=1e-4)
    assert CliRunner().invoke(inspect, [str(path), "--capacitance", "200"]).exit_code == 0


@pytest.mark.parametrize(
    ("current", "capacitance", "message"), [(None, 100, "has none"), ([0, 1], -1, "capacitance")]
)
def test_capacitance_rejects_invalid_use(current, capacitance, message):
    with pytest.raises(cx.InputError, match=message):
        cx.Recording.from_arrays([0, 1], dt=1, current=current, capacitance=capacitance)
