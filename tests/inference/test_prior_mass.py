"""The normalization of the evidence by the prior mass that the constraints keep."""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import cardiax as cx
from cardiax.inference import driver, prior_mass
from cardiax.inference.prior_mass import ROUND_SIZE, estimate_prior_mass
from cardiax.problem.log_density import LogDensity, LogDensityTerms
from cardiax.problem.trial import Constraint

DIMENSION = 12
PRIOR_SD = np.geomspace(0.5, 4, DIMENSION)
SIMULATION_BUDGET = 4096
RESIDUAL_FUNCTIONS = {
    "ramp": lambda x, bound: 1e3 * jnp.maximum(bound - x, 0),
    "plateau": lambda x, bound: jnp.where(x > bound, 0.0, 20.0),
    "nan": lambda x, bound: jnp.where(x > bound, 0.0, jnp.nan),
    "gaussian": lambda x, sd: x / sd,
}
SLOPE_CONSTRAINT_MEAN = 0.5
SLOPE_CONSTRAINT_SD = 1e-3


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ConstrainedDensity(LogDensity):
    """A normal prior, with one constraint on a standard normal combination of four coordinates."""

    shape: str = field(metadata={"static": True})
    setting: float
    log_likelihood: float = 0.0

    @property
    def prior_scale(self):
        return PRIOR_SD

    @property
    def data_residual_count(self):
        return 1

    def sample_prior(self, rng, count):
        return PRIOR_SD * rng.standard_normal((count, DIMENSION))

    def evaluate(self, z):
        residual = RESIDUAL_FUNCTIONS[self.shape]((z / PRIOR_SD)[:4].sum() / 2, self.setting)
        log_prior = jax.scipy.stats.norm.logpdf(z, scale=PRIOR_SD).sum() - residual**2 / 2
        log_prior = jnp.where(jnp.isnan(log_prior), -jnp.inf, log_prior)
        terms = LogDensityTerms(log_prior, self.log_likelihood, 0.0)
        return terms, jnp.stack([self.log_likelihood, residual])


@dataclass(frozen=True)
class SlopeConstraint(Constraint, kind="test_slope"):
    def compute_residuals(self, solution, points):
        deviation = solution.params["slope"] - SLOPE_CONSTRAINT_MEAN
        return jnp.atleast_1d(deviation / SLOPE_CONSTRAINT_SD)


def add_slope_constraint(problem):
    (trial,) = problem.trials
    trial = replace(trial, design=replace(trial.design, constraints=(SlopeConstraint(),)))
    return problem._replace(experiment=problem.experiment.with_trials([trial]))


def estimate_mass(density, feasible_value):
    feasible = PRIOR_SD * np.where(np.arange(DIMENSION) < 4, feasible_value / 2, 1.0)
    return estimate_prior_mass(density, feasible[None], np.random.default_rng(0), SIMULATION_BUDGET)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("expected_mass", [0.6, 1e-3])
@pytest.mark.parametrize("shape", ["ramp", "plateau", "nan"])
def test_prior_mass_matches_normal_tail(shape, expected_mass):
    bound = stats.norm.isf(expected_mass)
    mass = estimate_mass(ConstrainedDensity(shape, bound), bound + 0.3)
    assert mass.log_mass == pytest.approx(np.log(expected_mass), abs=0.15)
    assert 0 < mass.standard_error < 0.08


@pytest.mark.usefixtures("x64")
def test_prior_mass_matches_thin_oblique_region():
    mass = estimate_mass(ConstrainedDensity("gaussian", 1e-3), 0.0)
    assert mass.log_mass == pytest.approx(np.log(1e-3), abs=0.15)


@pytest.mark.usefixtures("x64")
def test_prior_mass_includes_points_whose_likelihood_fails():
    density = ConstrainedDensity("plateau", 3.0)
    failing = replace(density, log_likelihood=-np.inf)
    assert estimate_mass(failing, 3.3) == estimate_mass(density, 3.3)


@pytest.mark.usefixtures("x64")
def test_prior_mass_respects_simulation_budget(monkeypatch):
    point_counts = []
    compute_penalties = LogDensity.compute_penalties

    def record_point_count(density, z):
        point_counts.append(len(z))
        return compute_penalties(density, z)

    monkeypatch.setattr(LogDensity, "compute_penalties", record_point_count)
    estimate_mass(ConstrainedDensity("plateau", 3.0), 3.3)
    assert set(point_counts) == {ROUND_SIZE}
    assert sum(point_counts) <= SIMULATION_BUDGET


@pytest.mark.parametrize("method", [cx.fit, cx.smc])
def test_log_evidence_matches_constrained_gaussian_prior(line, method):
    # The product of the slope's standard normal prior and the constraint is normal.
    variance = 1 / (1 + SLOPE_CONSTRAINT_SD**-2)
    mean = np.array([0, variance * SLOPE_CONSTRAINT_MEAN / SLOPE_CONSTRAINT_SD**2])
    covariance = line.design @ np.diag([4, variance]) @ line.design.T
    covariance += line.problem.fixed["sigma"] ** 2 * np.eye(len(covariance))
    expected = stats.multivariate_normal(line.design @ mean, covariance).logpdf(line.data.voltage)

    posterior = method(add_slope_constraint(line.problem))
    assert posterior.log_evidence == pytest.approx(expected, abs=0.1)
    assert abs(posterior.log_evidence - expected) < 4 * posterior.log_evidence_se < 0.2
    assert posterior.info["log_prior_mass"] < np.log(1e-3) + 0.1


def test_normalization_changes_no_draws_and_compiles_nothing(line, monkeypatch, pop_compilations):
    # New equations, so that no other test has compiled anything for them.
    model = replace(line.model, field=lambda y, p, current: {"x": p.slope})
    problem = add_slope_constraint(cx.Problem(model, line.data, line.problem.fixed))
    with monkeypatch.context() as patch:
        patch.setattr(driver, "normalize_evidence", lambda density, draws, *arguments: draws)
        unnormalized = cx.fit(problem)
    assert pop_compilations()
    posterior = cx.fit(problem)
    assert pop_compilations() == []
    np.testing.assert_array_equal(posterior["start"], unnormalized["start"])
    expected = unnormalized.log_evidence - posterior.info["log_prior_mass"]
    assert posterior.log_evidence == pytest.approx(expected, abs=1e-9)


def test_fit_without_constraints_estimates_no_prior_mass(line, monkeypatch):
    monkeypatch.delattr(prior_mass, "estimate_prior_mass")
    posterior = cx.fit(line.problem)
    assert posterior.log_evidence == pytest.approx(line.log_evidence, abs=0.03)
    assert "log_prior_mass" not in posterior.info


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("model_name", "preset", "expected_count"),
    [
        ("fenton-karma", "default", 1),
        ("fenton-karma", "paper", 0),
        ("mitchell-schaeffer", "default", 0),
    ],
)
def test_constraint_residual_count_of_prepared_data(problems, model_name, preset, expected_count):
    problem = cx.Problem(model_name, cx.read(problems / "ms.csv"), preset=preset)
    assert problem.target().count_constraint_residuals() == expected_count
