"""Simulation, fitting, storage and export of imported models."""

import pickle
import sys
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest

import cardiax as cx
from cardiax.cli.models import resolve_model
from cardiax.models.whole_cell import to_whole_cell

myokit = pytest.importorskip("myokit")

TIMES = np.r_[1.5, 3, 6:400:6]
ONE_BEAT = cx.Pacing(400, beats=1)
MARKOV_CHAIN_REPLACEMENTS = {
    "ik.n = 0.01": "ik.n = 0.01\nik.a = 0.5\nik.b = 0.49",
    "dot(n) = alpha * (1 - n) - 0.0005 * exp(-V / 20) * n": """
k = 40 * exp(V / 60)
dot(a) = 90 * b - k * a
dot(b) = k * a - 90 * b - 3 * alpha * b + 0.0005 * exp(-V / 20) * n
dot(n) = 3 * alpha * b - 0.0005 * exp(-V / 20) * n""",
}


@pytest.fixture(scope="module")
def posterior(cell_model, write_model_file, solve_reference):
    """A fit of two conductances to data whose gK is 0.06, 1.5 times the nominal value."""
    voltage = solve_reference(write_model_file({"gK = 0.02": "gK = 0.03"}), TIMES)
    noise = np.random.default_rng(0).normal(0, 1, len(TIMES))
    sweep = cx.Sweep(TIMES, voltage + noise, ONE_BEAT)
    priors = {name: cell_model.priors[name] for name in ("ik.gK", "ina.gNa")}
    return cx.fit(cx.Problem(cell_model, sweep, priors | {"sigma": 1}))


def read_exported_model(path):
    """Read a file with Myokit, and bind an embedded stimulus to pace again.

    Args:
        path: A file that `export_model` wrote.
    """
    if path.suffix == ".mmt":
        return myokit.load_model(str(path))
    model = myokit.formats.importer("cellml").model(str(path))
    assert model.get("engine.stimulus_duration").eval() > 0
    model.get("engine.pace").set_binding("pace")
    return model


def test_simulate_matches_reference_solution(cell_model, write_model_file, solve_reference):
    assert cell_model.states[0] == "membrane.V"
    assert cell_model.stimulus == 50
    assert cell_model.stimulus_duration == 1
    expected = solve_reference(write_model_file(), TIMES)
    assert expected.max() > 0
    assert expected[-1] < -80
    actual = cx.simulate(cell_model, ONE_BEAT, times=TIMES).voltage
    np.testing.assert_allclose(actual, expected, atol=0.7)


def test_simulate_in_single_precision_rounds_result_and_supports_jit(cell_model):
    def simulate_voltage():
        return cx.simulate(cell_model, ONE_BEAT, times=TIMES).voltage

    with jax.enable_x64(True):
        expected = np.asarray(simulate_voltage())
    np.testing.assert_array_equal(simulate_voltage(), expected.astype(np.float32), strict=True)
    np.testing.assert_allclose(jax.jit(simulate_voltage)(), expected, atol=0.05)


def test_stiff_markov_chain_takes_long_steps_and_conserves_sum(
    write_model_file, solve_reference, x64
):
    path = write_model_file(MARKOV_CHAIN_REPLACEMENTS)
    model = cx.load_model(path)
    trace = cx.simulate(model, ONE_BEAT, times=TIMES)
    assert model.step >= 0.25
    np.testing.assert_allclose(trace["ik.a"] + trace["ik.b"] + trace["ik.n"], 1, atol=1e-9)
    np.testing.assert_allclose(trace.voltage, solve_reference(path, TIMES), atol=0.7)


@pytest.mark.slow
def test_threshold_gradient_matches_finite_difference(write_model_file, x64):
    path = write_model_file({"V < -40": "V < threshold", "gNa = 3": "threshold = -40\ngNa = 3"})
    model = cx.load_model(path)

    def sum_gate(threshold):
        return cx.simulate(model, ONE_BEAT, {"ina.threshold": threshold}, TIMES)["ina.h"].sum()

    expected = float(sum_gate(-39.0) - sum_gate(-41.0)) / 2
    assert abs(expected) > 1e-5
    assert float(jax.grad(sum_gate)(-40.0)) == pytest.approx(expected, rel=0.1)


def test_model_identity_is_preserved_by_reload_and_pickle(cell_model, write_model_file):
    assert resolve_model(str(write_model_file())) is cell_model
    assert pickle.loads(pickle.dumps(cell_model)) is cell_model
    assert pickle.loads(pickle.dumps(to_whole_cell(cell_model))) is to_whole_cell(cell_model)
    assert pickle.loads(pickle.dumps(replace(cell_model, step=0.01))).step == 0.01


def test_problem_infers_conductances_unless_given_other_priors(cell_model, tmp_path):
    sweep = cx.Sweep(TIMES, 60 * np.sin(TIMES) - 20, ONE_BEAT)
    problem = cx.Problem(cell_model, sweep, {"ik.gK": 0.1})
    assert set(problem.priors) == {"ina.gNa", "ik.IK1_scale", "sigma"}

    priors_path = tmp_path / "priors.toml"
    priors_path.write_text("ik.half = { normal = [-10, 5] }\nik.K_o = 5\n")
    problem = cx.Problem(cell_model, sweep, priors_path)
    assert list(problem.priors) == ["ik.half", "sigma"]
    assert problem.fixed["ik.K_o"] == 5


@pytest.mark.slow
def test_fit_recovers_conductances(posterior):
    assert posterior.ok
    for name, expected in {"ik.gK": 0.06, "ina.gNa": 3}.items():
        assert abs(posterior[name].mean() - expected) < 4 * posterior[name].std() < 0.3 * expected


@pytest.mark.slow
def test_load_rebuilds_model_and_reads_draws_without_myokit(posterior, tmp_path, monkeypatch):
    path = tmp_path / "cell.nc"
    posterior.save(path)
    monkeypatch.setattr("cardiax.exchange.assembly._model_cache", {})
    loaded = cx.load(path)
    assert loaded.model is not posterior.model
    np.testing.assert_allclose(loaded.predict(3)[0].voltage, posterior.predict(3)[0].voltage)

    monkeypatch.setitem(sys.modules, "myokit", None)
    loaded = cx.load(path)
    np.testing.assert_array_equal(loaded["ik.gK"], posterior["ik.gK"])
    with pytest.raises(cx.InputError, match="pip install myokit"):
        loaded.predict()
    with pytest.raises(cx.InputError, match="pip install myokit"):
        cx.load_model("cell.mmt")


@pytest.mark.slow
def test_export_table_writes_draws_and_escapes_cell_names(posterior, tmp_path):
    path = tmp_path / "population.csv"
    cx.export_table({"=a": posterior, "b": posterior}, path, draws=5)
    table = pd.read_csv(path)
    assert sorted(table) == ["cell", "draw", "ik.gK", "ina.gNa"]
    assert table["cell"].tolist() == ["'=a"] * 5 + ["b"] * 5
    np.testing.assert_allclose(table["ik.gK"], posterior["ik.gK"].ravel()[table["draw"]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suffix", "version"), [(".mmt", "1.0"), (".cellml", "1.0"), (".cellml", "2.0")]
)
def test_export_model_writes_selected_draw(posterior, tmp_path, suffix, version):
    path = tmp_path / f"model{suffix}"
    cx.export_model(posterior, path, draw=7, cellml_version=version)
    exported = read_exported_model(path)
    for name in ("ik.gK", "ina.gNa"):
        assert exported.get(name).eval() == pytest.approx(posterior[name].ravel()[7])


@pytest.mark.parametrize("suffix", [".mmt", ".cellml"])
@pytest.mark.parametrize("model", cx.models.BUILT_IN_MODELS.values(), ids=cx.models.BUILT_IN_MODELS)
def test_export_model_preserves_built_in_equations(model, suffix, tmp_path, x64):
    path = tmp_path / f"model{suffix}"
    params = {name: 1.1 * value for name, value in model.params.items()}
    cx.export_model(model, path, params)
    exported = read_exported_model(path)
    names = [state.name() for state in exported.states()]
    initial_state = model.start(params)
    np.testing.assert_allclose(
        exported.initial_values(as_floats=True), [initial_state[name] for name in names]
    )

    rng = np.random.default_rng(0)
    for _ in range(5):
        state = dict(zip(names, rng.uniform(size=len(names)), strict=True))
        state[model.states[0]] = rng.uniform(*model.span)
        arguments = model.switch_arguments(state, params)
        switches = {name: 1.0 if argument >= 0 else 0.0 for name, argument in arguments.items()}
        rates = model.derivative(state, params, model.stimulus, switches)
        actual = exported.evaluate_derivatives(list(state.values()), {"pace": 1})
        np.testing.assert_allclose(actual, [rates[name] for name in names], rtol=1e-9, atol=1e-12)


def test_export_model_round_trips_through_load_model(tmp_path):
    path = tmp_path / "model.cellml"
    model = cx.models.mitchell_schaeffer
    cx.export_model(model, path)
    expected = cx.simulate(model, ONE_BEAT, times=TIMES).voltage
    actual = cx.simulate(cx.load_model(path), ONE_BEAT, times=TIMES).voltage
    np.testing.assert_allclose(actual, expected, atol=0.01)


@pytest.mark.slow
def test_beeler_reuter_apd_matches_reference_in_both_formats(recordings, solve_reference):
    mmt_path = recordings / "models/beeler-1977-model.mmt"
    times = np.arange(2.0, 400)
    apd90_level_mv = -73
    expected_apd = np.sum(solve_reference(mmt_path, times, duration=2.0) > apd90_level_mv)
    pacing = cx.Pacing(400, 1, cx.Pulse(25, 2))
    for path in (mmt_path, mmt_path.with_name("br-1977.cellml")):
        voltage = cx.simulate(cx.load_model(path), pacing, times=times).voltage
        assert np.sum(voltage > apd90_level_mv) == pytest.approx(expected_apd, rel=0.01)
