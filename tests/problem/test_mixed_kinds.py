"""Problems that combine kinds of data, and recordings that could be taken for another kind."""

from dataclasses import replace

import numpy as np
import pytest

import cardiax as cx
from cardiax._current_units import parse_current_unit
from cardiax.checks import Status
from cardiax.posterior.assembly import build_posterior
from cardiax.recordings.units import normalize_unit

NEURON = cx.models.hodgkin_huxley
COMMAND = cx.VoltageClamp([0, 20], [-65, -20])


def build_constant_posterior(problem, **values):
    """Return a posterior whose draws all have `values`, or else nominal or median ones."""
    point = problem.prior_medians | dict(problem.model.params) | values
    rng = np.random.default_rng(0)
    draws = np.array([point[name] for name in problem.priors]) * rng.normal(1, 1e-9, (4, 4, 1))
    stats = {"sse": np.ones((4, 4))}
    arguments = problem, "auto", draws, stats, None, {}, [], Status.COMPLETE, rng
    return build_posterior(*arguments, skips_data_checks=True)


@pytest.fixture(scope="module")
def clamped_posterior():
    """A neuron of 10,000 um^2 in current clamp, and then in voltage clamp."""
    time = np.arange(0, 60, 0.1)
    current = np.where((time >= 20) & (time < 50), 1000.0, 0.0)
    voltage = cx.simulate(NEURON, cx.Clamp(time, current / 100), times=time).voltage
    stepped = cx.Recording.from_arrays(voltage, time=time, current=current, unit="mV")
    clamped = cx.Recording.from_arrays(
        np.where(time < 20, -65, -20), time=time, current=time, clamp="voltage"
    )
    problem = cx.Problem(NEURON, [stepped, clamped])
    (capacitance_name,) = (name for name in problem.priors if name.endswith("capacitance"))
    return build_constant_posterior(problem, area=1e4, **{capacitance_name: 100.0})


def test_fi_curve_takes_picoamperes_beside_voltage_clamp(clamped_posterior):
    # 100 pA is 1 uA/cm^2, which is below the rheobase. 100 uA/cm^2 would cause a spike.
    curve = cx.compute_fi_curve(clamped_posterior, [100, 1000], duration=30, draws=4)
    silent_count, firing_count = curve.features["spike_count"][0]
    assert silent_count == 0
    assert firing_count >= 2


def test_iv_curve_uses_capacitance_of_second_signal(clamped_posterior):
    per_capacitance = cx.compute_iv_curve(NEURON, [-20.0])
    predicted = cx.compute_iv_curve(clamped_posterior, [-20.0], draws=4)
    np.testing.assert_allclose(predicted[0], 100 * per_capacitance, rtol=1e-3)


def test_condition_without_one_signal_is_stored(tmp_path):
    model = cx.models.mitchell_schaeffer
    trace = cx.synthesize(model, cx.Pacing(400, 3), solver=cx.Solver())
    data = {"control": [trace, cx.Durations({500: 280, 400: 260})], "drug": trace}
    posterior = build_constant_posterior(cx.Problem(model, data, differ=["tau_close"]))
    posterior.condition("drug").save(tmp_path / "drug.nc")
    np.testing.assert_array_equal(cx.load(tmp_path / "drug.nc").problem.observed, trace.voltage)


def test_synthesize_records_voltage_after_voltage_clamp():
    options = {"times": np.arange(30.0), "sigma": 0, "solver": cx.Solver()}
    _, paced = cx.synthesize(NEURON, [COMMAND, cx.Pacing(30, 1)], **options).sweeps
    expected = cx.synthesize(NEURON, cx.Pacing(30, 1), **options)
    np.testing.assert_array_equal(paced.voltage, expected.voltage)


def test_current_density_is_parsed_as_the_reader_normalizes_it():
    assert parse_current_unit(normalize_unit("µA/cm^2")) == parse_current_unit("pA/pF")


@pytest.mark.parametrize("undershoot", [0, 8])
def test_flat_diastole_is_paced_whatever_the_model(undershoot):
    # An afterhyperpolarization recovers early, unlike a pacemaker's depolarization.
    time = np.arange(0, 3000, 0.5)
    phase = (time - 100) % 500
    beat = np.clip(phase / 2, 0, 1) * np.clip((200 - phase) / 100, 0, 1)
    voltage = -80 + 100 * beat - undershoot * (phase > 200) * np.exp((200 - phase).clip(max=0) / 30)
    oscillator = replace(cx.models.morris_lecar, params=cx.models.morris_lecar.params | {"EL": -10})
    problem = cx.Problem(oscillator, cx.Recording.from_arrays(voltage, time=time))
    assert problem.trials[0].cycle_length == pytest.approx(500)
    assert problem.trials[0].protocol.onsets.size > 0
    assert not any("no stimulus" in note for note in problem.notes)
