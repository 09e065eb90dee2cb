"""`Problem`: its density at any parameters, its groups of trials, and its excerpts."""

import dataclasses

import numpy as np
import pytest
from example_problems import build_problem
from scipy import stats

import cardiax as cx
from cardiax.curves.apd import ApdLevel
from cardiax.problem.data import MAX_TOTAL_EXCERPT_POINTS
from cardiax.problem.forward_model import ForwardModel
from cardiax.problem.provenance import MAX_EXCERPT_POINTS, select_extrema

MS = cx.models.mitchell_schaeffer


@pytest.fixture(scope="module")
def logistic_problem():
    times = np.linspace(0, 10, 26)
    data = cx.synthesize("logistic", cx.Stimuli([]), times=times, sigma=3, solver=cx.Solver())
    first, second, *others = cx.models.logistic.params
    priors = {name: cx.models.logistic.params[name] for name in others}
    priors |= {
        first: {"gamma": [3, 2]},
        second: {"uniform": [1, 5000]},
        "sigma": {"half_normal": 5},
    }
    return cx.Problem("logistic", data, priors)


def test_evaluate_log_density_matches_scipy(x64, logistic_problem):
    first, second, _ = logistic_problem.priors
    params = {first: np.array([[0.8], [1.1]]), second: np.array([200.0, 300.0, 400.0])}
    terms = logistic_problem.evaluate_log_density(params | {"sigma": 4.0})
    (trial,) = logistic_problem.trials
    curves = cx.simulate("logistic", trial.protocol, params, trial.time).voltage
    expected_log_prior = (
        stats.gamma(3, scale=0.5).logpdf(params[first])
        + stats.uniform(1, 4999).logpdf(params[second])
        + stats.halfnorm(scale=5).logpdf(4)
    )
    expected_log_likelihood = stats.norm(curves, 4).logpdf(trial.observed).sum(axis=-1)
    np.testing.assert_allclose(terms.log_prior, expected_log_prior, atol=1e-6)
    np.testing.assert_allclose(terms.log_likelihood, expected_log_likelihood, rtol=1e-9)


def test_evaluate_log_density_is_minus_infinity_outside_the_prior(logistic_problem):
    params = logistic_problem.prior_medians | {"sigma": [-1, 1]}
    log_density = logistic_problem.evaluate_log_density(params).log_density
    assert np.isfinite(log_density).tolist() == [False, True]
    assert log_density[0] == -np.inf


def test_evaluate_log_density_names_bad_parameters(logistic_problem):
    medians = logistic_problem.prior_medians
    with pytest.raises(cx.InputError, match="no value for sigma"):
        logistic_problem.evaluate_log_density(dict(list(medians.items())[:2]))
    with pytest.raises(cx.InputError, match="Did you mean 'sigma'"):
        logistic_problem.evaluate_log_density(medians | {"sigm": 1})
    with pytest.raises(cx.InputError, match="sigma is fixed at 2"):
        logistic_problem.with_priors({"sigma": 2}).evaluate_log_density(medians)
    with pytest.raises(cx.InputError, match="broadcast"):
        logistic_problem.evaluate_log_density(
            {name: np.ones(size) for size, name in enumerate(medians, 2)}
        )


def test_problem_is_immutable(logistic_problem):
    with pytest.raises(dataclasses.FrozenInstanceError):
        logistic_problem.noise = None
    assert "sigma" in logistic_problem.with_priors({"sigma": 2}).fixed
    assert "sigma" in logistic_problem.priors


@pytest.mark.slow
def test_forward_model_keeps_the_order_of_trials_of_different_kinds(x64):
    experiments = [build_problem(name).experiment for name in ("prepared", "durations", "raw")]
    trials = [experiment.trials[index] for index in (0, 1) for experiment in experiments]
    params = {**MS.params, "gain": 100.0, "offset": -80.0, "delay": 1.0, "smoothing": 0.1}

    def predict(trials):
        experiment = experiments[0].with_trials(trials)
        forward_model = ForwardModel.from_experiment(experiment)
        return forward_model.predict(params)[: len(experiment.observed)], len(forward_model.groups)

    prediction, group_count = predict(trials)
    assert group_count == 4  # Of the raw trials, the alternating one is a periodic orbit.
    expected = np.concatenate([predict([trial])[0] for trial in trials])
    np.testing.assert_allclose(prediction, expected, atol=1e-10)


def test_excerpt_measures_the_apds_of_its_recording():
    time = np.arange(0, 40_000, 0.05)  # Longer and denser than an excerpt.
    phase = (time - 50) % 400
    duration = np.where((time - 50) // 400 % 2, 180, 220)
    voltage = -80 + 100 * np.clip(np.minimum(phase / 2, 1 - (phase - 2) / duration), 0, 1)
    voltage += np.random.default_rng(0).normal(0, 0.5, time.shape)
    (trial,) = cx.Problem(MS, cx.Recording.from_arrays(voltage, dt=0.05, unit="mV")).trials
    excerpt = trial.provenance.excerpt
    assert len(excerpt.time) <= MAX_EXCERPT_POINTS
    assert (len(excerpt.beats.fitted_upstrokes), excerpt.beats.total_count) == (20, 100)
    apds = trial.observation.measure_apds(trial, ApdLevel(50), {})
    assert sorted(apds) == pytest.approx([91, 111], abs=1)


def test_select_extrema_keeps_the_envelope_and_the_gaps():
    rng = np.random.default_rng(0)
    for length in rng.integers(101, 5000, 20):
        values = rng.normal(size=length)
        values[length // 3 : length // 2] = np.nan
        selected = values[select_extrema(values, 100)]
        assert len(selected) <= 100
        assert (np.nanmin(selected), np.nanmax(selected)) == (np.nanmin(values), np.nanmax(values))
        assert np.isnan(selected).any()


def test_excerpts_share_one_point_budget():
    voltage = np.random.default_rng(0).normal(-65, 1, (40, 20_000))
    recording = cx.Recording.from_arrays(voltage, dt=0.05, current=np.ones(20_000), unit="mV")
    trials = cx.Problem("hodgkin-huxley", recording).trials
    assert sum(len(trial.provenance.excerpt.time) for trial in trials) <= MAX_TOTAL_EXCERPT_POINTS
    assert [trial.provenance.excerpt.voltage.max() for trial in trials] == list(voltage.max(axis=1))


def test_problem_from_its_own_trials_has_the_same_designs():
    problem = build_problem("conditions")
    rebuilt = cx.Problem(MS, problem.trials, differ=problem.experiment.differ)
    assert rebuilt.priors.keys() >= problem.priors.keys()
    assert rebuilt.trials[0].design.constraints == problem.trials[0].design.constraints
