"""The statistics of one condition, for straight lines whose residuals are known in closed form."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import cardiax as cx

TIMES = np.linspace(0, 5, 12)
OBSERVED = {"control": 1 + 0.5 * TIMES + 0.1 * np.sin(9 * TIMES), "drug": 1 + 2 * TIMES}


@pytest.fixture(scope="module")
def joint_posterior(line):
    data = {name: cx.Sweep(TIMES, values, cx.Stimuli([])) for name, values in OBSERVED.items()}
    problem = cx.Problem(line.model, data, {"start": 1, "sigma": 0.3}, differ=["slope"])
    rng = np.random.default_rng(0)
    draws = {name: rng.normal(1, 0.5, (4, 300)) for name in problem.priors}
    stats = {name: np.ones((4, 300)) for name in ("sse", "pseudo_r2", "lp")}
    info = {"seed": 3, "log_evidence": -4.0}
    return cx.Posterior(problem, "auto", draws, stats, problem.prior_draws, info, [])


def compute_sse(condition, slopes):
    return np.sum((1 + slopes[..., None] * TIMES - OBSERVED[condition]) ** 2, axis=-1)


@pytest.mark.parametrize("condition", OBSERVED)
def test_condition_has_its_own_statistics_and_no_evidence(joint_posterior, condition):
    posterior = joint_posterior.condition(condition)
    sse = compute_sse(condition, posterior["slope"])
    pseudo_r2 = 1 - sse / (len(TIMES) * OBSERVED[condition].var())
    np.testing.assert_allclose(posterior.stats["sse"], sse, atol=1e-9)
    np.testing.assert_allclose(posterior.stats["pseudo_r2"], pseudo_r2, atol=1e-9)
    assert posterior.log_evidence is None
    assert posterior.info == {"seed": 3}
    assert joint_posterior.log_evidence == -4


def test_condition_has_its_own_particle_statistics(joint_posterior):
    particle_draws = {name: np.array([0.0, 3.0]) for name in joint_posterior.draws}
    particle_stats = {"sse": np.ones(2), "weight": np.array([0.3, 0.7])}
    joint = replace(joint_posterior, particle_draws=particle_draws, particle_stats=particle_stats)
    particles = joint.condition("drug").particles
    np.testing.assert_allclose(particles["sse"], compute_sse("drug", particles["slope"]))
    np.testing.assert_array_equal(particles["weight"], [0.3, 0.7])


def test_condition_does_not_simulate_until_statistics_are_read(joint_posterior, monkeypatch):
    monkeypatch.delattr("cardiax.posterior.condition_statistics.predict_samples")
    posterior = joint_posterior.condition("drug")
    assert len(posterior.params(10)["slope"]) == 10
    assert "sse" in posterior.stats


def test_condition_saves_its_own_statistics(joint_posterior, tmp_path):
    posterior = joint_posterior.condition("drug")
    posterior.save(tmp_path / "drug.nc")
    expected = compute_sse("drug", posterior["slope"])
    np.testing.assert_allclose(cx.load(tmp_path / "drug.nc").stats["sse"], expected, atol=1e-9)


def test_condition_without_model_prints_and_has_unknown_statistics(joint_posterior, tmp_path):
    joint_posterior.save(tmp_path / "joint.nc")
    posterior = cx.load(tmp_path / "joint.nc").condition("drug")
    assert np.isnan(pickle.loads(pickle.dumps(posterior)).stats["sse"]).all()
    assert "pseudo-R^2 needs the model" in str(posterior)
