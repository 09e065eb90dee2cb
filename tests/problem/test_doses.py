"""Known values and Hill block, for straight lines whose slopes have closed forms."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import stats

import cardiax as cx
from cardiax.cli.doses import name_dose_conditions
from cardiax.posterior.prior_notes import find_prior_conflicts
from cardiax.problem.hill_block import compute_unblocked_fraction

TIMES = np.linspace(0, 5, 12)
SIGMA = 0.02
DOSES = {"control": 0, "low": 1, "middle": 3, "high": 10}
TRUTH = {"slope": 0.8, "slope_ic50": 2.5, "slope_hill": 1.4}
PRIORS = {"start": 1, "sigma": SIGMA}


def compute_slope(values, dose):
    return values["slope"] / (1 + (dose / values["slope_ic50"]) ** values["slope_hill"])


def simulate_lines(slopes):
    rng = np.random.default_rng(0)
    return {
        name: cx.Sweep(TIMES, 1 + slope * TIMES + rng.normal(0, SIGMA, 12), cx.Stimuli([]))
        for name, slope in slopes.items()
    }


DATA = simulate_lines({name: compute_slope(TRUTH, dose) for name, dose in DOSES.items()})


def build_posterior(problem):
    """Make a posterior of prior draws, which takes no sampler."""
    draws = {name: values[:64].reshape(4, -1) for name, values in problem.prior_draws.items()}
    statistics = dict.fromkeys(["sse", "pseudo_r2"], np.ones((4, 16)))
    return cx.Posterior(problem, "auto", draws, statistics, problem.prior_draws, {}, [])


@pytest.fixture(scope="module")
def problem(line):
    return cx.Problem(line.model, DATA, PRIORS, doses=DOSES, block="slope")


@pytest.fixture(scope="module")
def posterior(problem):
    return cx.fit(problem)


def test_likelihood_follows_hill_curve(problem):
    expected = sum(
        stats.norm(1 + compute_slope(TRUTH, dose) * TIMES, SIGMA).logpdf(DATA[name].voltage).sum()
        for name, dose in DOSES.items()
    )
    assert problem.evaluate_log_density(TRUTH).log_likelihood == pytest.approx(expected)


def test_dose_series_recovers_truth(posterior):
    assert posterior.ok
    assert not posterior.notes
    for name, value in TRUTH.items():
        assert abs(posterior[name].mean() - value) < 3 * posterior[name].std() < 0.1 * value


def test_condition_predicts_unseen_dose(posterior):
    unseen = posterior.condition(dose=5)
    slopes = compute_slope(posterior.sample(50), 5)
    np.testing.assert_allclose(unseen.params(50)["slope"], slopes)
    np.testing.assert_allclose(unseen.predict(50)[0].voltage, 1 + np.outer(slopes, TIMES))
    assert abs(slopes.mean() - compute_slope(TRUTH, 5)) < 3 * slopes.std()
    assert "prediction at dose = 5" in unseen.notes[-1]


def test_recorded_condition_has_blocked_values(posterior):
    values = posterior.sample()
    np.testing.assert_allclose(values["slope[high]"], compute_slope(values, 10))
    np.testing.assert_allclose(posterior.condition("high").sample()["slope"], values["slope[high]"])
    np.testing.assert_array_equal(posterior.condition("control")["slope"], posterior["slope"])
    assert np.isfinite(posterior.problem.evaluate_log_density(posterior.sample(5)).sse).all()


def test_dose_series_and_its_prediction_survive_storage(line, posterior, tmp_path):
    posterior.save(tmp_path / "series.nc")
    unseen = cx.load(tmp_path / "series.nc", line.model).condition(dose=5)
    unseen.save(tmp_path / "unseen.nc")
    loaded = cx.load(tmp_path / "unseen.nc")
    np.testing.assert_array_equal(loaded["slope"], posterior.condition(dose=5)["slope"])


def test_ic50_above_every_dose_gets_note(posterior):
    draws = posterior.draws | {"slope_ic50": 1000 * posterior["slope_ic50"]}
    (note,) = find_prior_conflicts(replace(posterior, draws=draws))
    assert "slope_ic50 lies above every dose" in note
    assert "At a dose of 10 the block is 0% to 0%" in note


def test_fixed_conductance_is_inferred_under_drug(problem):
    posterior = build_posterior(problem.with_priors({"slope": 0.8}))
    expected = compute_slope(posterior.sample(), 2)
    np.testing.assert_allclose(posterior.condition(dose=2)["slope"].ravel(), expected)
    assert posterior.condition(dose=0).problem.fixed["slope"] == 0.8


@pytest.mark.parametrize(
    ("name", "units", "factor"),
    [("g", {}, 0.5), ("tau_out", {}, 2), ("lifetime", {"lifetime": "ms"}, 2)],
)
def test_time_constant_is_divided(line, name, units, factor):
    model = replace(line.model, params={**line.model.params, name: 3.0}, units=units)
    priors = PRIORS | {f"{name}_ic50": 10, f"{name}_hill": 1}
    problem = cx.Problem(model, DATA, priors, doses=DOSES, block=name)
    assert problem.select_condition("high").fixed[name] == pytest.approx(3 * factor)


def test_hill_curve_has_zero_gradient_without_drug():
    assert jax.grad(compute_unblocked_fraction, (1, 2))(0.0, 2.0, 0.5) == (0, 0)


def test_known_value_holds_in_each_condition_and_at_new_value(line):
    data = simulate_lines({"slow": 0.2, "fast": 0.9})
    priors = {"slope[slow]": 0.2, "slope[fast]": 0.9, "sigma": SIGMA}
    posterior = build_posterior(cx.Problem(line.model, data, priors, differ="slope"))
    start = posterior.sample(3)["start"][:, None]
    np.testing.assert_allclose(posterior.predict(3)[1].voltage, start + 0.9 * TIMES)
    np.testing.assert_allclose(
        posterior.condition(slope=4).predict(3)[0].voltage, start + 4 * TIMES
    )


def test_doses_set_dose_parameter_of_model(line):
    model = replace(line.model, params={**line.model.params, "dose": 0.0})
    posterior = build_posterior(cx.Problem(model, DATA, PRIORS, doses=DOSES))
    assert posterior.condition("middle").params(1)["dose"] == 3
    assert posterior.condition(dose=7).params(1)["dose"] == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"doses": None}, "the dose of each"),
        ({"block": ()}, "doses has no effect"),
        ({"block": "slop"}, "Did you mean 'slope'"),
        ({"differ": "slope"}, "both block and differ"),
        ({"doses": {"control": 0}}, "no value for 'low'"),
        ({"doses": DOSES | {"top": 30}}, "Unknown condition"),
        ({"doses": DOSES | {"low": -1}}, "from 0 up"),
        ({"doses": DOSES | {"low": "1 uM"}}, "finite number"),
        ({"doses": dict.fromkeys(DOSES, 0)}, "at least two doses"),
        ({"priors": {"slope_ic50": {"normal": [1, 1]}}}, "slope_ic50 must be positive"),
        ({"priors": {"slope_hill": 0}}, "slope_hill must be positive"),
        ({"priors": {"start": 1}, "differ": "start"}, "cannot differ"),
    ],
)
def test_invalid_dose_series_raises_input_error(line, arguments, message):
    with pytest.raises(cx.InputError, match=message):
        cx.Problem(line.model, DATA, **{"doses": DOSES, "block": "slope"} | arguments)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "name of a condition"),
        ({"dose": -1}, "from 0 up"),
        ({"dose": [1, 2]}, "one finite number"),
        ({"does": 1}, "Did you mean 'dose'"),
        ({"slope": 1}, "was inferred"),
        ({"start": 2}, "slope differs by condition"),
    ],
)
def test_invalid_known_value_raises_input_error(problem, values, message):
    with pytest.raises(cx.InputError, match=message):
        build_posterior(problem).condition(**values)


def test_dose_series_has_no_single_parameter_set(problem):
    with pytest.raises(cx.InputError, match="differ by condition"):
        build_posterior(problem).params()
    with pytest.raises(cx.InputError, match="differ by condition"):
        cx.restitution(build_posterior(problem), [500])


def test_dose_options_name_conditions():
    conditions, doses = name_dose_conditions((), (0, 0.1, 0.1), 3)
    assert conditions == ("dose 0", "dose 0.1", "dose 0.1")
    assert doses == {"dose 0": 0, "dose 0.1": 0.1}
    with pytest.raises(cx.InputError, match="2 times for 3 files"):
        name_dose_conditions((), (0, 1), 3)
    with pytest.raises(cx.InputError, match="'drug' has the doses 1 and 2"):
        name_dose_conditions(("drug", "drug"), (1, 2), 2)


def test_pulse_ignores_pulse_scale_of_model(line):
    model = replace(line.model, params={**line.model.params, "pulse_scale": 3.0})
    sweep = cx.Sweep(TIMES, TIMES, cx.Stimuli([1], cx.Pulse(0.5)))
    assert build_posterior(cx.Problem(model, sweep)).pulse.amplitude == 0.5
