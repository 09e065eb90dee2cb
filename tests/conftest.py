"""Fixtures that the tests of several packages share."""

import math
import tempfile
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy import stats

import cardiax as cx
from cardiax.inference import budgets

LINE_MODEL = cx.Model(
    lambda y, p, current: {"x": p.slope},
    name="line",
    initial=lambda p: {"x": p.start},
    params={"start": 1.0, "slope": 0.5},
    priors={"start": {"normal": [0, 2]}, "slope": {"normal": [0, 1]}},
    step=1.0,
)


def pytest_configure(config):
    """Set the variables that xdist's workers inherit: one temporary disk cache for the run."""
    if hasattr(config, "workerinput"):
        return
    directory = tempfile.TemporaryDirectory(prefix="cardiax-cache-", ignore_cleanup_errors=True)
    config.add_cleanup(directory.cleanup)
    environment = pytest.MonkeyPatch()
    config.add_cleanup(environment.undo)
    environment.setenv("CARDIAX_CACHE_DIR", directory.name)
    environment.setenv("OPENBLAS_NUM_THREADS", "1")  # Idle threads would spin on the other cores.
    environment.delenv("CARDIAX_CACHE_MAX_MB", raising=False)


@pytest.fixture(autouse=True)
def disable_first_step_timeout(monkeypatch):
    """Make the outcome of a short `max_seconds` independent of the machine's load."""
    monkeypatch.setattr(budgets, "MIN_FIRST_STEP_TIMEOUT", math.inf)


@pytest.fixture(scope="session")
def line():
    """A straight line with normal priors and known noise, whose posterior is Gaussian."""
    times = np.linspace(0, 5, 12)
    sigma = 0.3
    prior_covariance = np.diag([4.0, 1.0])
    data = cx.synthesize(LINE_MODEL, cx.Stimuli([]), times=times, sigma=sigma, solver=cx.Solver())
    design = np.column_stack([np.ones_like(times), times])
    covariance = np.linalg.inv(np.linalg.inv(prior_covariance) + design.T @ design / sigma**2)
    marginal_covariance = design @ prior_covariance @ design.T + sigma**2 * np.eye(len(times))
    return SimpleNamespace(
        model=LINE_MODEL,
        data=data,
        design=design,
        problem=cx.Problem(LINE_MODEL, data, {"sigma": sigma}),
        mean=covariance @ design.T @ data.voltage / sigma**2,
        sd=np.sqrt(np.diag(covariance)),
        log_evidence=stats.multivariate_normal(cov=marginal_covariance).logpdf(data.voltage),
    )


@pytest.fixture(scope="session")
def line_posterior(line):
    return cx.fit(line.problem)


@pytest.fixture(scope="session")
def recordings():
    """The directory of real recordings beside the checkout, which may not be distributed."""
    directory = Path(__file__).parents[2] / "shared" / "recordings"
    if not directory.is_dir():
        pytest.skip("the real recordings are absent")
    return directory


@pytest.fixture(scope="session")
def problems():
    """The directory of synthetic tables, priors, reference values and stored posteriors."""
    return Path(__file__).parent / "data"


@pytest.fixture
def x64():
    """Double precision in JAX."""
    with jax.enable_x64(True):
        yield
