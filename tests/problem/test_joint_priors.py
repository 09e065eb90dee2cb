"""Joint priors: their densities against SciPy's, their short forms, storage and digests."""

import json
import pickle

import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import transforms
from scipy import special, stats

import cardiax as cx
from cardiax.cohort.config import CohortConfig
from cardiax.posterior.storage.prior_schema import decode_priors, encode_priors
from cardiax.problem.priors import MissingPrior, resolve_priors
from cardiax.problem.unconstrained_prior import UnconstrainedPrior

NAMES = ("slope", "start")
MEAN = np.array([0.25, 1.0])
COVARIANCE = np.array([[0.04, -0.099], [-0.099, 0.25]])
NORMAL = dist.MultivariateNormal(MEAN, COVARIANCE)
SCIPY_NORMAL = stats.multivariate_normal(MEAN, COVARIANCE)
LOW = np.array([-1.0, 2.0])
WIDTH = np.array([3.0, 5.0])
TO_BOX = [transforms.SigmoidTransform(), transforms.AffineTransform(LOW, WIDTH)]


def compute_box_log_density(x):
    fractions = (x - LOW) / WIDTH
    log_jacobian = np.log(WIDTH * fractions * (1 - fractions)).sum(axis=1)
    return SCIPY_NORMAL.logpdf(special.logit(fractions)) - log_jacobian


CASES = {
    "normal": (NORMAL, SCIPY_NORMAL.logpdf),
    "log-normal": (
        {"multivariate_log_normal": [MEAN.tolist(), COVARIANCE.tolist()]},
        lambda x: SCIPY_NORMAL.logpdf(np.log(x)) - np.log(x).sum(axis=1),
    ),
    "cauchy": (
        dist.MultivariateStudentT(1.0, MEAN, np.linalg.cholesky(COVARIANCE)),
        stats.multivariate_t(MEAN, COVARIANCE, df=1).logpdf,
    ),
    "box": (dist.TransformedDistribution(NORMAL, TO_BOX), compute_box_log_density),
    "independent": (
        dist.Uniform(LOW, LOW + WIDTH).to_event(1),
        lambda x: np.full(len(x), -np.log(WIDTH).sum()),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_stored_joint_prior_has_scipy_density(x64, case):
    prior, compute_expected = CASES[case]
    records = json.loads(json.dumps(encode_priors(resolve_priors({NAMES: prior}))))
    space = UnconstrainedPrior.from_priors(decode_priors(records))
    points = space.sample_parameters(np.random.default_rng(0), 5)
    z = space.to_coordinates(points)
    parameters, log_derivative = space.transform(z)
    actual = [space.compute_log_density(point) for point in z] - log_derivative.sum(axis=1)
    np.testing.assert_allclose(parameters, points, rtol=1e-9)
    np.testing.assert_allclose(actual, compute_expected(points), atol=1e-4)


def test_joint_prior_is_uncorrelated_in_sampler_coordinates(x64, line):
    problem = line.problem.with_priors({NAMES: NORMAL})
    z = problem.space.sample_coordinates(np.random.default_rng(1), 4096)
    np.testing.assert_allclose(np.cov(z.T), np.eye(2), atol=0.1)


def test_joint_prior_is_zero_outside_its_bounds(line):
    problem = line.problem.with_priors({NAMES: CASES["box"][0]})
    terms = problem.evaluate_log_density({"slope": [0.7, 2.1, 0.7], "start": [5.6, 5.6, 1.9]})
    expected = [compute_box_log_density(np.array([[0.7, 5.6]]))[0], -np.inf, -np.inf]
    np.testing.assert_allclose(terms.log_prior, expected, atol=1e-4)


def test_replacing_one_parameter_leaves_marginal_of_other(line):
    problem = line.problem.with_priors({NAMES: NORMAL}).with_priors({"slope": 0.5})
    draws = problem.prior_draws["start"]
    assert (draws.mean(), draws.std()) == pytest.approx((1, 0.5), abs=0.025)


def test_priors_file_holds_joint_prior(line, tmp_path):
    path = tmp_path / "priors.toml"
    path.write_text(
        f"sigma = 0.3\n[[joint]]\nparameters = {list(NAMES)}\n"
        f"multivariate_normal = [{MEAN.tolist()}, {COVARIANCE.tolist()}]"
    )
    draws = cx.Problem(line.model, line.data, path).prior_draws
    np.testing.assert_allclose(np.cov([draws[name] for name in NAMES]), COVARIANCE, rtol=0.1)


def test_joint_prior_of_own_class_loads_as_description():
    class OwnNormal(dist.MultivariateNormal):
        pass

    priors = resolve_priors({NAMES: OwnNormal(MEAN, COVARIANCE)})
    decoded = decode_priors(encode_priors(priors))
    assert decoded["start"] == MissingPrior(repr(priors["start"]))


def test_cohort_digest_identifies_joint_prior():
    def build_config(names, mean):
        priors = {names: dist.MultivariateNormal(mean, COVARIANCE)}
        return CohortConfig.from_arguments("logistic", priors, "fit", {})

    config = build_config(("r", "K"), MEAN)
    others = [build_config(("K", "r"), MEAN), build_config(("r", "K"), 2 * MEAN)]
    assert pickle.loads(config.serialize()).compute_digest() == config.compute_digest()
    assert config.compute_digest() not in [other.compute_digest() for other in others]


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({NAMES: dist.Dirichlet(np.ones(2))}, "interval of its own"),
        ({NAMES: dist.Poisson(np.ones(2))}, "interval of its own"),
        ({NAMES: NORMAL.mask(False)}, "proper prior"),
        ({NAMES: NORMAL, "slope": 1}, "two priors for slope"),
        ({("slope", "slope"): NORMAL}, "two priors for slope"),
        ({("slope", "strat"): NORMAL}, "Did you mean 'start'"),
        ({("slope", "sigma"): NORMAL}, "sigma allows negative"),
        ({"slope": NORMAL}, "tuple of names"),
        ({NAMES: 1.0}, "is a float"),
        ({NAMES: {"multivariate_normal": [[0, 0], [[1, 2], [2, 1]]]}}, "positive definite"),
        ({NAMES: {"multivariate_normal": [[0, 0], [[1, 0.5], [0, 1]]]}}, "symmetric"),
        ({NAMES: {"multivariate_normal": [0, 1]}}, r"\[means, covariance\]"),
        ("posterior.nc", r"cx\.load"),
    ],
)
def test_invalid_joint_prior_raises_input_error(line, priors, message):
    with pytest.raises(cx.InputError, match=message):
        cx.Problem(line.model, line.data, priors)


def test_joint_prior_on_parameter_that_differs_must_name_condition(line):
    data = {"control": line.data, "drug": line.data}
    with pytest.raises(cx.InputError, match=r"under the name 'slope\[control\]'"):
        cx.Problem(line.model, data, {NAMES: NORMAL}, differ=["slope"])
    priors = {("slope[control]", "slope[drug]"): NORMAL}
    problem = cx.Problem(line.model, data, priors, differ=["slope"]).select_condition("drug")
    assert problem.prior_draws["slope"].mean() == pytest.approx(MEAN[1], abs=0.03)
