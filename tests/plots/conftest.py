"""Posteriors with synthetic draws, so that no test of a figure runs a sampler."""

from dataclasses import dataclass, replace

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest

import cardiax as cx
from cardiax.problem.trial import Design, Observation, Trial

matplotlib.use("agg")

DRAW_SHAPE = (4, 250)
NUISANCE_VALUES = {"sigma": 0.03, "gain": 110, "offset": -80, "delay": 0.7}


@dataclass(frozen=True)
class SquaredState(Observation):
    """A user's observation that defines only `predict`."""

    def predict(self, time, states, params):
        return states[self.state][0] ** 2


@pytest.fixture(autouse=True)
def figure_cleanup():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def posterior_factory():
    """A function that builds a posterior, log-normal around the model's nominal values."""

    def build_posterior(problem, log_sd=0.01, seed=0):
        rng = np.random.default_rng(seed)
        medians = {**problem.model.params, **NUISANCE_VALUES}
        draws = {}
        for name, prior_median in problem.prior_medians.items():
            median = medians.get(problem.parameters[name].base_name, prior_median)
            draws[name] = median * np.exp(log_sd * rng.standard_normal(DRAW_SHAPE))
        sse = 0.15 + rng.gamma(3, 0.002, DRAW_SHAPE)
        return cx.Posterior(
            problem=problem,
            method="auto",
            draws=draws,
            stats={"sse": sse, "pseudo_r2": problem.compute_pseudo_r2(sse)},
            prior_draws=problem.prior_draws,
            info={"seed": seed, "seconds": 2.0, "simulations": 1000},
            checks=[],
        )

    return build_posterior


@pytest.fixture(scope="session")
def problem(problems):
    table = cx.read(problems / "ms.csv")
    return cx.Problem("mitchell-schaeffer", table, problems / "ms-informative.toml", preset="paper")


@pytest.fixture(scope="session")
def posterior(posterior_factory, problem):
    return posterior_factory(problem)


@pytest.fixture(scope="session")
def posterior_with_markup(posterior_factory, problem, problems):
    """A posterior whose file and condition names are markup to a browser or to Matplotlib."""
    table = cx.read(problems / "ms.csv")
    file_names = {r"$\bad{$ <i>": "<b>x.csv", "_drug": "a$b$.csv"}
    data = {
        condition: replace(table, name=file_name, sweeps=table.sweeps[:1])
        for condition, file_name in file_names.items()
    }
    return posterior_factory(
        cx.Problem(problem.model, data, problem.priors, differ="tau_close", preset="paper")
    )


@pytest.fixture(scope="session")
def duration_posterior(posterior_factory):
    durations = cx.Durations({500: 255, 275: [220, 160]}, 75)
    return posterior_factory(cx.Problem("mitchell-schaeffer", durations))


@pytest.fixture(scope="session")
def custom_posterior(posterior_factory, problem):
    """A posterior of two trials with the observation `SquaredState`."""
    trials = [
        Trial(
            f"run {number}",
            Design(trial.protocol, SquaredState("u")),
            trial.time,
            trial.observed**2,
        )
        for number, trial in enumerate(problem.trials[:2], 1)
    ]
    return posterior_factory(cx.Problem(problem.model, trials, problem.priors, preset="paper"))


@pytest.fixture(scope="session")
def raw_recording():
    """Ten short beats, then twenty with alternans, at a cycle length of 400 ms."""
    beat_index, elapsed = np.divmod(np.arange(0, 12_100.0) - 50, 400)
    time_constant = np.where(beat_index < 10, 100, np.where(beat_index % 2, 150, 190))
    shape = np.clip(elapsed / 2, 0, 1) * np.exp(-((elapsed / time_constant) ** 4))
    return cx.Recording.from_arrays(-80 + 110 * shape, dt=1, unit="mV")


@pytest.fixture(scope="session")
def raw_posterior(posterior_factory, raw_recording):
    return posterior_factory(cx.Problem("mitchell-schaeffer", raw_recording))
