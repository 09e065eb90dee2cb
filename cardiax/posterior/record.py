"""The contents of a posterior, without the methods that predict, print or save it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from cardiax._validation import require_count, require_probability
from cardiax.checks import Check, Status
from cardiax.curves.weights import compute_kish_ess, select_evenly
from cardiax.posterior.diagnostics import compute_bulk_ess, compute_r_hat
from cardiax.posterior.predictive import PredictiveDraws, simulate_predictive_draws
from cardiax.problem.hill_block import add_blocked_values
from cardiax.problem.problem import Problem

type PerDraw = Mapping[str, Float[np.ndarray, "chain draw"]]
type PerParticle = Mapping[str, Float[np.ndarray, " particle"]]


@dataclass(frozen=True, eq=False, repr=False)
class PosteriorRecord:
    """The fields of `Posterior`, and their statistics. Checks, summaries and storage read this."""

    problem: Problem
    method: str
    draws: PerDraw
    stats: PerDraw
    prior_draws: Mapping[str, Float[np.ndarray, " draw"]]
    info: Mapping[str, Any]
    checks: list[Check]
    status: Status = Status.COMPLETE
    notes: tuple[str, ...] = ()
    particle_draws: PerParticle | None = None
    particle_stats: PerParticle | None = None
    stored_predictive_draws: PredictiveDraws | None = None

    @property
    def failures(self) -> tuple[str, ...]:
        """The messages of the checks that failed."""
        return tuple(check.message for check in self.checks if not check.passed)

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return not self.failures

    @property
    def log_evidence(self) -> float | None:
        """The log of the data's marginal likelihood, from `fit` or `smc`."""
        return self.info.get("log_evidence")

    @property
    def log_evidence_se(self) -> float | None:
        """The Monte Carlo standard error of `log_evidence`."""
        return self.info.get("log_evidence_se")

    @cached_property
    def predictive_draws(self) -> PredictiveDraws | None:
        """The groups `log_likelihood` and `posterior_predictive`, which take a simulation.

        They are None if the run was stopped early, or a file holds neither them nor its model.
        """
        can_simulate = self.status is Status.COMPLETE and self.problem.experiment.available_model
        if self.stored_predictive_draws or not can_simulate:
            return self.stored_predictive_draws
        chain_count = len(next(iter(self.draws.values())))
        return simulate_predictive_draws(self.problem, self.sample(), chain_count)

    @property
    def particles(self) -> PerParticle | None:
        """ABC's distinct particles, with their `weight`. Summaries use these.

        If a parameter has the name of a statistic, the latter is in `particle_stats` alone.
        """
        if self.particle_draws is None or self.particle_stats is None:
            return None
        return {**self.particle_draws, **self.particle_stats, **self.particle_draws}

    @cached_property
    def narrowing(self) -> dict[str, float]:
        """1 - posterior width / prior width, between their 16% and 84% points.

        A positive parameter is taken by its logarithm.
        """
        return {
            name: _compute_narrowing(draws, self.prior_draws[name])
            for name, draws in self.draws.items()
        }

    @cached_property
    def ess(self) -> dict[str, float]:
        """The bulk effective sample size or, for ABC, that of the distinct particles' weights."""
        if self.particle_stats is not None:
            return dict.fromkeys(self.draws, compute_kish_ess(self.particle_stats["weight"]))
        chains = np.stack(list(self.draws.values()), axis=-1)
        return dict(zip(self.draws, compute_bulk_ess(chains).tolist(), strict=True))

    @cached_property
    def r_hat(self) -> dict[str, float]:
        """The rank-normalized split R-hat. It is NaN for ABC, which has no chains."""
        if self.particle_stats is not None:
            return dict.fromkeys(self.draws, np.nan)
        chains = np.stack(list(self.draws.values()), axis=-1)
        return dict(zip(self.draws, compute_r_hat(chains).tolist(), strict=True))

    def sample(self, draws: int | None = None) -> dict[str, Float[np.ndarray, " draw"]]:
        """Return every parameter, free or fixed, in draws spread evenly over the chains.

        A blocked parameter has its drug-free value, and one in each condition, such as `gK[high]`.

        Args:
            draws: The most draws to return. By default all.
        """
        indices = select_draw_indices(self, draws)
        fixed = {name: np.full(len(indices), value) for name, value in self.problem.fixed.items()}
        free = {name: values.ravel()[indices] for name, values in self.draws.items()}
        return add_blocked_values(fixed | free, self.problem.experiment.blocks)


def select_draw_indices(record: PosteriorRecord, count: int | None) -> Int[np.ndarray, " draw"]:
    """Return the flat indices of the draws that `sample` returns.

    Args:
        record: The posterior.
        count: The argument `draws` of `sample`.
    """
    total = next(iter(record.draws.values())).size
    count = total if count is None else count
    require_count("draws", count, 1, 10**9)
    return select_evenly(total, count)


def get_weighted_values(record: PosteriorRecord, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the values of one parameter, and their weights if they are ABC's particles.

    Args:
        record: The posterior.
        name: A free parameter.
    """
    if record.particle_draws is None or record.particle_stats is None:
        return record.draws[name].ravel(), None
    return record.particle_draws[name], record.particle_stats["weight"]


def compute_quantiles(record: PosteriorRecord, name: str, probabilities: ArrayLike) -> np.ndarray:
    """Return quantiles of one parameter, weighted if the draws are.

    Args:
        record: The posterior.
        name: A free parameter.
        probabilities: One or more values from 0 to 1.
    """
    values, weights = get_weighted_values(record, name)
    return np.quantile(values, np.asarray(probabilities), weights=weights, method="inverted_cdf")


def get_tail_probabilities(level: float) -> np.ndarray:
    """Return the probabilities at the two ends of an equal-tailed interval at `level`."""
    require_probability(level=level)
    return np.array([1 - level, 1 + level]) / 2


def compute_interval(record: PosteriorRecord, name: str, level: float) -> np.ndarray:
    """Return the equal-tailed interval of one parameter.

    Args:
        record: The posterior.
        name: A free parameter.
        level: The probability within the interval.
    """
    return compute_quantiles(record, name, get_tail_probabilities(level))


def _compute_narrowing(draws: np.ndarray, prior_draws: np.ndarray) -> float:
    intervals = np.array([np.quantile(values, [0.16, 0.84]) for values in (draws, prior_draws)])
    if min(draws.min(), prior_draws.min()) > 0:
        intervals = np.log(intervals)
    posterior_width, prior_width = np.ptp(intervals, axis=1)
    return float(1 - posterior_width / prior_width)


def drop_evidence(info: Mapping[str, Any]) -> dict[str, Any]:
    """Return `info` without the evidence, the prior mass and their standard errors."""
    prefixes = "log_evidence", "log_prior_mass"
    return {key: value for key, value in info.items() if not key.startswith(prefixes)}
