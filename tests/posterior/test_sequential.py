"""An earlier posterior as a prior, for straight lines whose posteriors have closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import cardiax as cx
from cardiax.checks import Check
from cardiax.cli.priors import read_prior_files
from cardiax.problem.joint_prior import Marginal

SIGMA = 0.3
LATER_TIMES = np.linspace(4, 8, 12)


@pytest.fixture(scope="module")
def later_data(line):
    protocol = cx.Stimuli([])
    return cx.synthesize(
        line.model, protocol, times=LATER_TIMES, sigma=SIGMA, seed=1, solver=cx.Solver()
    )


@pytest.fixture(scope="module")
def later_posterior(line, line_posterior, later_data):
    priors = line_posterior.to_priors() | {"sigma": SIGMA}
    return cx.fit(cx.Problem(line.model, later_data, priors))


def build_posterior(problem, checks=()):
    """Make a posterior of independent prior draws, which takes no sampler."""
    draws = {name: values.reshape(4, -1) for name, values in problem.prior_draws.items()}
    statistics = dict.fromkeys(["sse", "pseudo_r2"], np.ones((4, 1024)))
    return cx.Posterior(problem, "auto", draws, statistics, problem.prior_draws, {}, list(checks))


def test_sequential_fits_match_closed_form_of_joint_fit(line, later_data, later_posterior):
    design = np.vstack([line.design, np.column_stack([np.ones_like(LATER_TIMES), LATER_TIMES])])
    observed = np.append(line.data.voltage, later_data.voltage)
    prior_covariance = np.diag([4.0, 1.0])
    covariance = np.linalg.inv(np.linalg.inv(prior_covariance) + design.T @ design / SIGMA**2)
    mean = covariance @ design.T @ observed / SIGMA**2
    marginal = design @ prior_covariance @ design.T + SIGMA**2 * np.eye(len(observed))
    log_evidence = stats.multivariate_normal(cov=marginal).logpdf(observed) - line.log_evidence

    draws = np.array([later_posterior[name].ravel() for name in ("start", "slope")])
    assert later_posterior.ok
    assert np.all(np.abs(draws.mean(axis=1) - mean) < 0.15 * np.sqrt(np.diag(covariance)))
    np.testing.assert_allclose(np.cov(draws), covariance, rtol=0.15)
    assert later_posterior.log_evidence == pytest.approx(log_evidence, abs=0.15)


def test_loaded_fit_has_density_of_earlier_posterior(line, later_posterior, tmp_path):
    later_posterior.save(tmp_path / "later.nc")
    loaded = cx.load(tmp_path / "later.nc", line.model)
    points = later_posterior.sample(10)
    expected = later_posterior.problem.evaluate_log_density(points).log_prior
    np.testing.assert_array_equal(loaded.problem.evaluate_log_density(points).log_prior, expected)
    assert loaded.priors == later_posterior.priors


def test_to_priors_keeps_fixed_values_and_bounds_but_not_nuisance_parameters(line):
    problem = cx.Problem(line.model, line.data, {"start": 2, "slope": {"uniform": [1, 3]}})
    posterior = build_posterior(problem)
    later = cx.Problem(line.model, line.data, posterior)
    assert later.fixed == {"start": 2}
    assert not isinstance(later.priors["sigma"], Marginal)
    assert stats.kstest(later.prior_draws["slope"], stats.uniform(1, 2).cdf).statistic < 0.04
    assert 1 < later.prior_draws["slope"].min() < later.prior_draws["slope"].max() < 3
    assert isinstance(posterior.to_priors(["slope", "sigma"])["sigma"], Marginal)


def test_to_priors_warns_of_failed_check(line):
    posterior = build_posterior(line.problem, [Check("r_hat", 2, 1.01, False, "R-hat is 2.")])
    with pytest.warns(cx.FitWarning, match="R-hat is 2"):
        posterior.to_priors()


def test_to_priors_rejects_repeated_draws(line):
    posterior = build_posterior(line.problem)
    draws = {name: np.resize(values[0, :7], (4, 1024)) for name, values in posterior.draws.items()}
    with pytest.raises(cx.InputError, match="7 effective draws"):
        replace(posterior, draws=draws).to_priors()


def test_later_prior_file_overrides_posterior_file(line, tmp_path):
    build_posterior(cx.Problem("logistic", line.data, {"X0": 7})).save(tmp_path / "posterior.nc")
    (tmp_path / "priors.toml").write_text("r = 2")
    priors = read_prior_files([tmp_path / "posterior.nc", tmp_path / "priors.toml"])
    assert isinstance(priors.pop("K"), Marginal)
    assert priors == {"X0": 7, "r": 2}
