"""Sampling a posterior again from its own draws, with all its data or without one fold."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from cardiax.checks import Status
from cardiax.errors import FitWarning
from cardiax.inference import budgets
from cardiax.inference.methods import WALKER_COUNT
from cardiax.inference.options import Options
from cardiax.inference.plan import FitPlan, run_plan
from cardiax.inference.samplers.base import CHAIN_COUNT, Draws, Sampler
from cardiax.inference.samplers.ensemble_mcmc import EnsembleMcmc
from cardiax.inference.samplers.mixture import Mixture
from cardiax.inference.samplers.randomized_map import RandomizedMap
from cardiax.posterior.posterior import Posterior
from cardiax.problem.folds import build_training_density
from cardiax.problem.log_density import LogDensity, Points

START_COUNT = 8


class WarmStartState(NamedTuple):
    """A stage without steps is complete from its start."""

    progress: float = 1.0
    simulation_count: int = WALKER_COUNT


@dataclass(frozen=True, eq=False)
class WarmStart(Sampler[WarmStartState]):
    """Replaces the search. `RandomizedMap` then optimizes some draws `z` of a similar density."""

    z: Points

    label: ClassVar[str] = "refitting"
    state_type: ClassVar[type] = WarmStartState
    is_open_ended: ClassVar[bool] = False

    def init(
        self, density: LogDensity, previous: Draws | None, rng: np.random.Generator
    ) -> WarmStartState:
        return WarmStartState()

    def step(
        self, density: LogDensity, state: WarmStartState, rng: np.random.Generator
    ) -> WarmStartState:
        return state

    def get_draws(self, density: LogDensity, state: WarmStartState) -> Draws:
        rng = np.random.default_rng(0)
        z = np.resize(rng.permutation(self.z), (WALKER_COUNT, density.dimension))
        axes = np.tile(np.diag(1 / density.prior_scale), (START_COUNT, 1, 1))
        return Draws(
            z=z.reshape(CHAIN_COUNT, -1, density.dimension),
            stats={"sse": density.compute_terms(z).sse.reshape(CHAIN_COUNT, -1)},
            mode_mixture=Mixture.from_affine(np.ones(START_COUNT), z[:START_COUNT], axes),
            is_provisional=True,
        )


class RefitMcmc(EnsembleMcmc):
    """Stops earlier than a fit. The evidence needs less mixing than each parameter's tails do."""

    label: ClassVar[str] = "refitting"
    max_r_hat: ClassVar[float] = 1.05


def refit_posterior(
    posterior: Posterior, omitted_fold: int | None, seed: int, options: Options
) -> Posterior:
    """Run the default sampler from the draws of a posterior, without the checks of the data.

    Args:
        posterior: Supplies the problem, and draws of its parameters. These may come from any
            method, and from a slightly different problem.
        omitted_fold: The fold whose likelihood is left out, if any.
        seed, options: As in `fit`.

    Raises:
        KeyboardInterrupt: On Ctrl-C, where a fit would return its partial draws.
    """
    problem = posterior.problem
    if problem.preset.refines_numerics:  # Only an unrefined solver gets graded steps.
        problem = problem.with_solver(replace(problem.solver, refine=1.0))
    values = np.column_stack([posterior.draws[name].ravel() for name in problem.priors])
    z = problem.space.to_coordinates(values)
    # Format 1 rounded the bounds of the priors, which may now exclude a draw.
    z = z[np.isfinite(z).all(axis=1)]
    samplers = [
        WarmStart(z),
        # Chains that start at `z` spread too slowly to a wider posterior, and still seem converged.
        RandomizedMap(budgets.RANDOMIZED_MAP_COST),
        RefitMcmc(WALKER_COUNT, cost_budget=0, surrogate_cost=budgets.SURROGATE_COST),
    ]
    plan = FitPlan("refit", problem, samplers, skips_data_checks=True)
    if omitted_fold is not None:
        plan = replace(plan, build_density=partial(build_training_density, problem, omitted_fold))
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        refit = run_plan(plan, seed, options)
    if refit.status is Status.INTERRUPTED:
        raise KeyboardInterrupt
    return refit
