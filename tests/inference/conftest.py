"""Plain densities whose posteriors have closed forms."""

from dataclasses import dataclass
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from cardiax.inference.checkpoint import open_checkpoint
from cardiax.inference.driver import Run, use_device
from cardiax.inference.stage import Stage
from cardiax.problem.log_density import LogDensity, LogDensityTerms


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class QuadraticDensity(LogDensity):
    """A standard normal prior in two dimensions, and the log likelihood -|r|^2 / 2.

    The residuals are r = linear @ z + quadratic @ z^2 - observed. All instances have the same
    shapes, so the tests share one compilation.
    """

    linear: np.ndarray
    quadratic: np.ndarray
    observed: np.ndarray

    @property
    def prior_scale(self):
        return np.ones(2)

    @property
    def data_residual_count(self):
        return len(self.observed)

    def sample_prior(self, rng, count):
        return rng.standard_normal((count, 2))

    def evaluate(self, z):
        residuals = self.linear @ z + self.quadratic @ z**2 - self.observed
        sse = jnp.sum(residuals**2)
        return LogDensityTerms(jax.scipy.stats.norm.logpdf(z).sum(), -sse / 2, sse), residuals


@pytest.fixture(scope="session")
def gaussian():
    """A Gaussian posterior with a correlation of -0.97."""
    linear = np.array([[10.0, 10.0], [1.0, -0.5]])
    observed = np.array([8.0, 1.0])
    covariance = np.linalg.inv(np.eye(2) + linear.T @ linear)
    marginal = stats.multivariate_normal(cov=np.eye(2) + linear @ linear.T)
    return SimpleNamespace(
        density=QuadraticDensity(linear, np.zeros((2, 2)), observed),
        mean=covariance @ linear.T @ observed,
        covariance=covariance,
        log_evidence=marginal.logpdf(observed) + np.log(2 * np.pi),
    )


def integrate_first_coordinate(compute_log_likelihood):
    """Return a grid of x, its posterior probabilities and the log evidence, by quadrature."""
    x, spacing = np.linspace(-6, 6, 24_001, retstep=True)
    masses = stats.norm.pdf(x) * np.exp(compute_log_likelihood(x)) * spacing
    return x, masses / masses.sum(), np.log(masses.sum())


@pytest.fixture(scope="session")
def banana():
    """A thin ridge along y = x^2 / 2 - 1. Given x, y is Gaussian, so only x needs quadrature."""
    width = 0.05
    linear = np.array([[0, 1 / width], [0, 0]])
    quadratic = np.array([[-0.5 / width, 0], [0, 0]])
    variance = 1 + width**2

    def compute_marginal_log_likelihood(x):
        return np.log(width / np.sqrt(variance)) - (x**2 / 2 - 1) ** 2 / (2 * variance)

    x, probabilities, log_evidence = integrate_first_coordinate(compute_marginal_log_likelihood)
    points = np.array([x, (x**2 / 2 - 1) / variance])
    conditional_covariance = np.diag([0, width**2 / variance])
    return SimpleNamespace(
        density=QuadraticDensity(linear, quadratic, np.array([-1 / width, 0])),
        mean=points @ probabilities,
        covariance=np.cov(points, aweights=probabilities, ddof=0) + conditional_covariance,
        log_evidence=log_evidence,
    )


@pytest.fixture(scope="session")
def two_modes():
    """Narrow modes at x = 0.5 and x = -1.5, which the prior weights about e to 1. y is free."""
    linear = np.array([[20.0, 0], [0, 0]])
    x, probabilities, log_evidence = integrate_first_coordinate(
        lambda x: -((20 * (x - 0.5) * (x + 1.5)) ** 2) / 2
    )
    mean = x @ probabilities
    return SimpleNamespace(
        density=QuadraticDensity(linear, linear, np.array([15.0, 0])),
        mean=np.array([mean, 0]),
        covariance=np.diag([(x - mean) ** 2 @ probabilities, 1]),
        log_evidence=log_evidence,
        positive_probability=probabilities[x > 0].sum(),
    )


@pytest.fixture(scope="session")
def run_samplers():
    """A function that runs samplers in sequence on one density, and returns the `RunResult`."""

    def run(density, samplers, seed=0, checkpoint=None, **options):
        with use_device(), open_checkpoint(checkpoint) as opened_checkpoint:
            stages = [Stage(sampler, lambda resolution: density) for sampler in samplers]
            return Run(stages, seed, options, checkpoint=opened_checkpoint).run_stages()

    return run


@pytest.fixture
def pop_compilations(caplog):
    """A function that returns the log messages of the compilations since its last call."""

    def pop_messages():
        messages = [message for message in caplog.messages if message.startswith("Compiling")]
        caplog.clear()
        return messages

    jax.config.update("jax_log_compiles", True)  # `jax.log_compiles` would miss other threads.
    yield pop_messages
    jax.config.update("jax_log_compiles", False)
