"""A new kind of data is one `Observation`, which every method can fit without changes."""

from dataclasses import dataclass

import numpy as np
import pytest

import cardiax as cx
from cardiax.problem.trial import Design, Observation, Trial

EXPOSURE_MS = 2.0


@dataclass(frozen=True)
class ExposureMean(Observation):
    """A camera's frame: the mean of a state over the preceding exposure, plus a `drift` in time."""

    def get_sample_times(self, trial):
        return trial.time[:, None] - np.linspace(EXPOSURE_MS, 0, 5)

    def predict(self, time, states, params):
        return states[self.state].mean() + params["drift"] * time[-1] ** 2

    def get_default_priors(self, model, trials):
        return {"drift": {"normal": [0, 0.1]}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "options"),
    [(cx.fit, {}), (cx.nuts, {"draws": 2000}), (cx.abc_smc, {"particles": 2000})],
)
def test_new_observation_matches_closed_form(line, method, options):
    # For a straight line the frames are linear in (start, slope, drift), whose priors are normal.
    time = np.linspace(2, 10, 16)
    sigma = 0.2
    design_matrix = np.column_stack([np.ones_like(time), time - EXPOSURE_MS / 2, time**2])
    observed = np.random.default_rng(0).normal(design_matrix @ [1.0, 0.5, 0.03], sigma)
    prior_precision = np.diag(np.array([2.0, 1.0, 0.1]) ** -2)
    covariance = np.linalg.inv(prior_precision + design_matrix.T @ design_matrix / sigma**2)
    expected_mean = covariance @ design_matrix.T @ observed / sigma**2
    expected_sd = np.sqrt(np.diag(covariance))

    trial = Trial("frames", Design(cx.Stimuli([]), ExposureMean("x")), time, observed)
    posterior = method(cx.Problem(line.model, trial, {"sigma": sigma}), **options)
    summary = posterior.summary().loc[["start", "slope", "drift"]]
    assert posterior.ok
    assert np.abs((summary["mean"] - expected_mean) / expected_sd).max() < 0.12
    np.testing.assert_allclose(summary["sd"], expected_sd, rtol=0.08)
