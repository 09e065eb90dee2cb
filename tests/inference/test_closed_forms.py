"""Every public method against posteriors that are known exactly."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import cardiax as cx
from cardiax.problem.noise import NOISE_MODELS

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (cx.fit, {}),
        (cx.smc, {"particles": 512}),
        (cx.abc_smc, {"particles": 2000}),
        pytest.param(cx.nuts, {"draws": 2000}, marks=slow),
        pytest.param(cx.nuts, {"draws": 3000, "warmup": 300, "start": {"slope": 2.0}}, marks=slow),
    ],
)
def test_method_matches_gaussian_posterior(line, method, options):
    posterior = method(line.problem, **options)
    summary = posterior.summary()
    assert posterior.ok
    assert np.abs((summary["mean"] - line.mean) / line.sd).max() < 0.12
    np.testing.assert_allclose(summary["sd"], line.sd, rtol=0.08)
    if method in (cx.fit, cx.smc):
        assert posterior.log_evidence == pytest.approx(line.log_evidence, abs=0.03)


def test_optimize_finds_gaussian_mode(line):
    (optimum,) = cx.optimize(line.problem)
    assert np.abs((list(optimum.params.values()) - line.mean) / line.sd).max() < 0.02


def compute_mean_and_rise(time, voltage):
    return voltage.mean(), voltage[-1] - voltage[0]


def compute_max_difference(simulated, observed):
    return jnp.abs(simulated - observed).max()


@slow
@pytest.mark.parametrize("distance_kind", ["sse", "custom"])
def test_abc_with_tolerance_matches_rejection_sampling(line, distance_kind):
    prior_draws = np.random.default_rng(0).normal(size=(1_000_000, 2)) * [2, 1]
    errors = prior_draws @ line.design.T - line.data.voltage
    if distance_kind == "sse":
        options = {"tolerance": 2.0}
        distances = np.sum(errors**2, axis=1)
    else:
        options = {
            "tolerance": 0.3,
            "summaries": compute_mean_and_rise,
            "distance": compute_max_difference,
            "search": False,
        }
        distances = np.maximum(np.abs(errors.mean(axis=1)), np.abs(errors[:, -1] - errors[:, 0]))
    expected = prior_draws[distances <= options["tolerance"]]

    posterior = cx.abc_smc(line.problem, particles=2000, **options)
    summary = posterior.summary()
    assert np.abs((summary["mean"] - expected.mean(axis=0)) / expected.std(axis=0)).max() < 0.1
    np.testing.assert_allclose(summary["sd"], expected.std(axis=0), rtol=0.06)
    assert posterior.generations["tolerance"].iloc[-1] == options["tolerance"]
    assert len(np.unique(posterior.particles["slope"])) == 2000


@slow
def test_abc_calibrates_sse_tolerance_and_estimates_sigma(line):
    posterior = cx.abc_smc(cx.Problem(line.model, line.data), distance="sse")
    _, (min_sse,), _, _ = np.linalg.lstsq(line.design, line.data.voltage)
    expected_tolerance = min_sse * (1 + (2 + 2) / (12 - 2))
    assert posterior.generations["tolerance"].iloc[-1] == pytest.approx(expected_tolerance, 0.01)
    assert posterior.problem.fixed["sigma"] == pytest.approx(np.sqrt(min_sse / 12), rel=0.01)


@slow
def test_abc_with_unreachable_tolerance_keeps_last_generation(line):
    with pytest.warns(cx.FitWarning, match="stopped short|below the noise"):
        posterior = cx.abc_smc(line.problem, tolerance=1e-3)
    assert {x.name for x in posterior.checks if not x.passed} == {"abc_tolerance", "abc_width"}
    assert posterior.particles["distance"].max() <= posterior.generations["tolerance"].iloc[-1]
    assert posterior.ess["slope"] > 200


@slow
@pytest.mark.parametrize("method", [cx.fit, cx.smc, cx.nuts, cx.abc_smc])
def test_method_weights_modes_by_prior_mass(method):
    """The data depend only on a^2, so the odds of the two signs are the prior's at a = +-1."""
    model = cx.Model(lambda y, p, _: {"x": p.a**2}, initial={"x": 0.0}, params={"a": 1.0}, step=1.0)
    data = cx.synthesize(
        model, cx.Stimuli([]), times=np.arange(12.0), sigma=0.1, solver=cx.Solver()
    )
    posterior = method(cx.Problem(model, data, {"a": {"normal": [0.5, 1]}, "sigma": 0.1}))
    assert np.mean(posterior["a"] > 0) == pytest.approx(1 / (1 + np.exp(-1)), abs=0.05)


@slow
def test_fit_weights_eight_symmetric_modes_equally():
    model = cx.Model(
        lambda y, p, _: {"x": y.v, "v": p.c**2},
        initial=lambda p: {"x": p.a**2, "v": p.b**2},
        params=dict.fromkeys("abc", 1.0),
        priors={name: {"normal": [0, 1]} for name in "abc"},
        step=1.0,
    )
    data = cx.synthesize(
        model, cx.Stimuli([]), times=np.arange(12) / 3, sigma=0.03, solver=cx.Solver()
    )
    posterior = cx.fit(cx.Problem(model, data, {"sigma": 0.03}))
    octant = sum(2**bit * (posterior[name].ravel() > 0) for bit, name in enumerate("abc"))
    assert np.bincount(octant) / octant.size == pytest.approx(np.full(8, 1 / 8), abs=0.03)


@slow
def test_fit_returns_prior_of_unidentified_parameters(line):
    priors_and_references = [
        ({"uniform": [-1, 3]}, stats.uniform(-1, 4)),
        ({"uniform": [0.1, 3]}, stats.uniform(0.1, 2.9)),
        ({"log_uniform": [0.1, 30]}, stats.loguniform(0.1, 30)),
        ({"normal": [1000, 0.01]}, stats.norm(1000, 0.01)),
        ({"folded_normal": [1, 2]}, stats.foldnorm(0.5, scale=2)),
        ({"half_normal": 3}, stats.halfnorm(scale=3)),
        ({"log_normal": [1, 0.5]}, stats.lognorm(0.5, scale=np.e)),
        ({"gamma": [3, 2]}, stats.gamma(3, scale=0.5)),
        (dist.TruncatedNormal(0.0, 1.0, low=-1.0), stats.truncnorm(-1, np.inf)),
        (dist.TruncatedNormal(0.0, 1.0, high=0.5), stats.truncnorm(-np.inf, 0.5)),
    ]
    priors, references = zip(*priors_and_references, strict=True)
    names = [f"p{index}" for index in range(len(priors))]
    params = {**line.model.params, **dict.fromkeys(names, 1.0)}
    model = cx.Model(line.model.field, initial=line.model.initial, params=params, step=1.0)
    priors_by_name = dict(zip(names, priors, strict=True))
    posterior = cx.fit(cx.Problem(model, line.data, priors_by_name | {"sigma": 0.3}))
    for name, reference in zip(names, references, strict=True):
        assert stats.kstest(posterior[name].ravel(), reference.cdf).statistic < 0.05
    assert cx.identifiability(posterior).undetermined == names
    assert not posterior.notes


def test_noise_models_match_reference_densities(x64):
    rng = np.random.default_rng(0)
    trial_times = [np.sort(rng.uniform(0, 50, count)) for count in (9, 6)]
    intervals = np.concatenate([np.diff(times, prepend=-np.inf) for times in trial_times])
    times = np.concatenate([trial_times[0], 1e6 + trial_times[1]])  # The trials are independent.
    covariance = 0.16 * (0.8 * np.exp(-np.abs(times[:, None] - times) / 7) + 0.2 * np.eye(15))
    errors = rng.normal(size=15)
    params = {"sigma": 0.4, "correlation_time": 7, "white_share": 0.2}

    def compute_log_likelihood(name, known_sd=None):
        noise = NOISE_MODELS[name]
        whitened, log_normalizers = noise.whiten(jnp.asarray(errors), params, intervals, known_sd)
        return np.sum(log_normalizers - whitened**2 / 2)

    for name, expected in {
        "independent": stats.norm(0, 0.4).logpdf(errors).sum(),
        "student-t": stats.t(4, 0, 0.4).logpdf(errors).sum(),
        "correlated": stats.multivariate_normal(cov=covariance).logpdf(errors),
    }.items():
        assert compute_log_likelihood(name) == pytest.approx(expected)

    known_sd = rng.choice([0, 0.7], 15)
    noise_covariances = {"independent": 0.16 * np.eye(15), "correlated": covariance}
    for name, noise_covariance in noise_covariances.items():
        reference = stats.multivariate_normal(cov=noise_covariance + np.diag(known_sd**2))
        assert compute_log_likelihood(name, known_sd) == pytest.approx(reference.logpdf(errors))

    param_columns = {name: np.full((50_000, 1), value) for name, value in params.items()}
    draws = NOISE_MODELS["correlated"].sample(rng, param_columns, intervals)
    np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.005)
