"""Fits of the cardiac models, against reference posteriors and known parameters."""

import json
from functools import partial

import numpy as np
import pytest

import cardiax as cx
from cardiax.problem.prediction import predict_samples
from cardiax.simulation.protocols import build_pacing_ramp

MS = cx.models.mitchell_schaeffer
FK = cx.models.fenton_karma
FINE_SOLVER = cx.Solver(refine=32)

pytestmark = pytest.mark.slow


def load_published_problem(directory, name):
    model_name, _, _ = name.partition("-")
    model = {"ms": MS, "fk": FK}[model_name]
    data = cx.read(directory / f"{model_name}.csv")
    return cx.Problem(model, data, directory / f"{name}.toml", preset="paper")


def simulate_raw_recording(
    cycle_length, params=None, *, skipped_beats=0, dt=0.5, seed=0, amplitude=None
):
    """Simulate a steadily paced cell in mV. The recording starts mid-beat and has no stimulus."""
    protocol = build_pacing_ramp(cycle_length, 101, cx.Pulse(amplitude), pause=10)
    start = protocol.onsets[90 + skipped_beats] + 0.6 * cycle_length
    times = start + np.arange(0, 8 * cycle_length, dt)
    voltage = np.asarray(cx.simulate(MS, protocol, params, times).voltage)
    noise = np.random.default_rng(seed).normal(0, 1, voltage.shape)
    return cx.Recording.from_arrays(-82 + 110 * voltage + noise, dt=dt, unit="mV")


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("ms-informative", cx.fit),
        ("ms-wide", cx.fit),
        ("fk-informative", cx.fit),
        ("ms-informative", cx.nuts),
    ],
)
def test_method_matches_reference_posterior(problems, name, method):
    posterior = method(load_published_problem(problems, name))
    assert posterior.ok
    summary = posterior.summary()
    reference = json.loads((problems / "reference.json").read_text())[name]
    for parameter, expected in reference.items():
        assert summary.at[parameter, "mean"] == pytest.approx(
            expected["mean"], abs=expected["sd"] / 4
        )
        assert summary.at[parameter, "sd"] == pytest.approx(expected["sd"], rel=0.2)


def test_optimize_finds_narrow_mode_under_wide_priors(problems):
    optima = cx.optimize(load_published_problem(problems, "fk-wide"))
    assert optima.sse < 0.15
    assert any(optimum.sse > 0.2 for optimum in optima)


def test_optimize_converges_despite_solver_error():
    """This cell oscillates spontaneously. Its many threshold crossings make the density rough."""
    params = {"tau_in": 0.31, "tau_out": 9.84, "tau_open": 80.4, "tau_close": 180, "u_gate": 0.328}
    protocols = [cx.Pacing(cycle_length) for cycle_length in (400, 350, 310)]
    data = cx.synthesize(MS, protocols, params, sigma=0.011, solver=cx.Solver(refine=16))
    priors = {name: {"uniform": [0.7 * value, 1.4 * value]} for name, value in params.items()}
    problem = cx.Problem(MS, data, priors | {"sigma": 0.011})
    chi_square = cx.optimize(problem, starts=32).sse / 0.011**2
    assert chi_square < 1.3 * len(problem.observed)


def test_abc_under_paper_preset_halves_tolerance_reductions(problems):
    posterior = cx.abc_smc(load_published_problem(problems, "ms-wide"))
    reductions = -np.diff(posterior.generations["tolerance"].to_numpy()[1:])
    halving_counts = np.log2(reductions[:-1] / reductions[1:])
    assert halving_counts == pytest.approx(np.maximum(halving_counts.round(), 1))
    assert reductions.min() >= 1.5625e-3


def test_hybrid_centers_priors_on_abc_modes(problems):
    posterior = cx.hybrid(load_published_problem(problems, "ms-wide"))
    assert posterior.priors["tau_in"].startswith("FoldedDistribution(Normal(")
    assert np.median(posterior.stats["sse"]) < 0.145
    assert any("twice" in note for note in posterior.notes)


def test_refinement_removes_bias_of_coarse_solver():
    protocols = [cx.Pacing(400, 2), cx.Pacing(310, 2)]
    data = cx.synthesize(MS, protocols, sigma=0.001, solver=FINE_SOLVER)
    posterior = cx.fit(cx.Problem(MS, data, solver=cx.Solver("euler", smooth=True)))
    assert posterior.ok
    assert posterior.experiment.solver.rule != "euler"
    for name, expected in MS.params.items():
        assert abs(posterior[name].mean() - expected) < 4 * posterior[name].std()


def test_optimize_fits_raw_alternans_in_either_order(x64):
    simulate = partial(simulate_raw_recording, amplitude=MS.trigger_stimulus)
    problem, swapped = (
        cx.Problem(MS, [simulate(450), simulate(276, skipped_beats=count)], {"tau_in": 0.3})
        for count in (1, 0)
    )
    assert problem.trials[1].design.time_axis.beat_count == 2
    assert [trial.cycle_length for trial in problem.trials] == pytest.approx([450, 276], abs=0.1)
    best = cx.optimize(problem)[0]
    assert best.pseudo_r2 > 0.999
    assert best.params == pytest.approx(MS.params, rel=0.05, abs=0.04)
    assert (best.nuisance["gain"], best.nuisance["offset"]) == pytest.approx((110, -82), abs=3)
    swapped_sse = swapped.evaluate_log_density({**best.params, **best.nuisance}).sse
    assert swapped.compute_pseudo_r2(swapped_sse) > 0.999


def test_paper_preset_normalizes_trace_by_its_range(x64):
    (trial,) = cx.Problem(MS, simulate_raw_recording(350), preset="paper").trials
    assert trial.protocol.beats == 6
    assert trial.time[:16] - 1400 == pytest.approx(
        [*np.arange(10) * 0.4, 4, 5, 6, 7, 8, 23], abs=0.05
    )
    assert 0 <= trial.observed.min() < 0.06
    assert 0.94 < trial.observed.max() <= 1


def test_fit_of_coarsely_sampled_conditions_is_unbiased(x64, tmp_path):
    data = {
        "control": simulate_raw_recording(500, dt=1.0),
        "drug": simulate_raw_recording(500, {"tau_close": 195}, dt=1.0, seed=1),
    }
    problem = cx.Problem(MS, data, {"tau_open": 120, "u_gate": 0.13}, differ=["tau_close"])
    cx.fit(problem).save(tmp_path / "posterior.nc")
    posterior = cx.load(tmp_path / "posterior.nc")
    control = posterior.condition("control")
    for name in ("tau_in", "tau_out", "tau_close"):
        assert abs(control[name].mean() - MS.params[name]) < 2.5 * control[name].std()
    table = cx.contrast(posterior, draws=64).loc["drug"]
    expected_apds = cx.restitution(MS, [500], {"tau_close": [150, 195]}).apd.mean(axis=(1, 2))
    expected_change = expected_apds[1] - expected_apds[0]
    assert table.at["tau_close ratio", "median"] == pytest.approx(1.3, abs=0.02)
    assert table.at["apd90 change", "median"] == pytest.approx(expected_change, abs=2)
    with pytest.raises(cx.InputError, match=r"condition\('control'\)"):
        cx.restitution(posterior, [500])


def test_fit_of_durations_predicts_other_cycle_lengths():
    compute_restitution = partial(cx.restitution, percent=80, beats=30)
    fitted_lengths = [700, 450, 340]
    held_out_lengths = [550, 380]
    apds = compute_restitution(MS, fitted_lengths).apd[0, :, 1]
    data = cx.Durations(dict(zip(fitted_lengths, apds, strict=True)), percent=80)
    posterior = cx.fit(
        cx.Problem(MS, data, {"tau_in": 0.3, "u_gate": 0.13, "tau_out": 6, "sigma": 1})
    )
    assert posterior.ok
    predicted = np.median(compute_restitution(posterior, held_out_lengths, draws=128).apd, axis=0)
    expected = compute_restitution(MS, held_out_lengths).apd[0]
    np.testing.assert_allclose(predicted, expected, atol=0.5)


def test_constraint_penalizes_rest_above_threshold(problems, x64):
    depolarized = {**FK.params, "k": 1.0, "tau_0": 20.0}
    trace = cx.simulate(FK, cx.Stimuli([]), depolarized, [300.0])
    assert trace.voltage[0] > FK.params["u_c"] * 0.95
    forward_model = cx.Problem(FK, cx.read(problems / "fk.csv")).target().forward_model
    _, nominal_residual = forward_model.evaluate(dict(FK.params))
    _, depolarized_residual = forward_model.evaluate(depolarized)
    assert nominal_residual == 0
    assert depolarized_residual > 5


def test_unstable_solve_gives_infinite_terms_not_nan(problems, x64):
    problem = load_published_problem(problems, "ms-wide")
    density = problem.with_priors({"tau_in": {"uniform": [0.01, 0.2]}}).target()
    terms = density.compute_terms(density.sample_prior(np.random.default_rng(0), 512))
    assert np.isinf(terms.sse).any()
    assert not np.isnan(terms).any()


def test_optimize_fits_endocardial_series(recordings):
    directory = recordings / "cardiac" / "endo_20061205"
    cycle_lengths = [400, 220]
    data = [cx.read(directory / f"ap{length}b.dat", dt=1) for length in cycle_lengths]
    problem = cx.Problem(MS, data)
    assert [trial.cycle_length for trial in problem.trials] == pytest.approx(cycle_lengths, abs=0.2)
    best = cx.optimize(problem, starts=16)[0]
    draws = {name: np.array([value]) for name, value in {**best.params, **best.nuisance}.items()}
    errors = predict_samples(problem.experiment, draws)[0] - problem.observed
    # The model cannot follow the spike of an upstroke, whose samples have large known errors.
    is_scored = problem.experiment.preprocessing_sd < 0.01 * np.ptp(problem.observed)
    assert 1 - np.mean(errors[is_scored] ** 2) / problem.observed[is_scored].var() > 0.93
