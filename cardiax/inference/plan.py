"""`FitPlan`: the link between a `Problem`, the driver and the `Posterior`."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from cardiax._parallel.devices import select_device
from cardiax.checks import Status
from cardiax.errors import FitWarning
from cardiax.inference.checkpoint import open_checkpoint
from cardiax.inference.driver import Run, RunResult, use_device
from cardiax.inference.evidence_numerics import correct_evidence
from cardiax.inference.options import Options
from cardiax.inference.refinement import REFERENCE_FACTOR, Resolution, build_solver, refine_solver
from cardiax.inference.samplers.base import Sampler
from cardiax.inference.stage import Stage
from cardiax.posterior.assembly import build_posterior, estimate_sigmas
from cardiax.posterior.posterior import Posterior
from cardiax.posterior.record import drop_evidence
from cardiax.problem.log_density import LogDensity
from cardiax.problem.problem import Problem
from cardiax.problem.signal_label import SignalLabel
from cardiax.simulation.solver import Solver

MAX_CACHED_DENSITIES = 4


@dataclass(frozen=True)
class FitPlan:
    """What a method runs.

    Attributes:
        method: The value of `Posterior.method`.
        problem: The problem to fit. A search always uses its own density and solver.
        samplers: The stages, in order.
        build_density: Builds the samplers' density for a solver. By default, `problem.target`.
        fixed_solver: If given, the samplers use it without refinement.
        info: Entries to add to `Posterior.info`.
        estimated_signals: The signals whose fixed `sigma` is their RMS error in the best draw.
        skips_data_checks: As in `run_checks`.
    """

    method: str
    problem: Problem
    samplers: Sequence[Sampler]
    build_density: Callable[[Solver], LogDensity] | None = None
    fixed_solver: Solver | None = None
    info: Mapping[str, Any] = field(default_factory=dict)
    estimated_signals: Sequence[SignalLabel] = ()
    skips_data_checks: bool = False

    @property
    def solver(self) -> Solver:
        """The samplers' solver before any refinement."""
        return self.fixed_solver or self.problem.solver

    @property
    def refines_numerics(self) -> bool:
        return self.problem.preset.refines_numerics and self.fixed_solver is None


def run_plan(plan: FitPlan, seed: int, options: Options) -> Posterior:
    """Run the samplers, check the posterior, and warn the method's caller of each failed check.

    Args:
        plan: What to run.
        seed: The source of all random numbers.
        options: The user's options.
    """
    # Outside `use_device`, whose default device would override the choice by population size.
    stages = _build_stages(plan, options.get("device"))
    with (
        use_device(options.get("device")),
        open_checkpoint(options.get("checkpoint")) as checkpoint,
    ):
        run = Run(
            stages,
            seed,
            options,
            checkpoint=checkpoint,
            refines_numerics=plan.refines_numerics,
            identity=(plan.problem.model, plan.solver),
        )
        result = _finalize_evidence(plan, stages[-1], run.run_stages())
        posterior = _assemble_posterior(plan, result, np.random.default_rng(seed))
    for failure in posterior.failures:
        warnings.warn(failure, FitWarning, stacklevel=3)
    return posterior


def _build_stages(plan: FitPlan, device_name: str | None) -> list[Stage]:
    build_density = plan.build_density or plan.problem.target

    def get_solver(solver: Solver, resolution: Resolution) -> Solver:
        return build_solver(solver, resolution) if plan.refines_numerics else solver

    @lru_cache(MAX_CACHED_DENSITIES)
    def get_sampler_density(resolution: Resolution) -> LogDensity:
        return build_density(get_solver(plan.solver, resolution))

    @lru_cache(MAX_CACHED_DENSITIES)
    def get_search_density(resolution: Resolution) -> LogDensity:
        return plan.problem.target(get_solver(plan.problem.solver, resolution))

    return [
        Stage(
            sampler,
            get_search_density if sampler.is_search else get_sampler_density,
            select_device(sampler.population_size, device_name),
        )
        for sampler in plan.samplers
    ]


def _finalize_evidence(plan: FitPlan, last_stage: Stage, result: RunResult) -> RunResult:
    draws = result.draws
    if result.status is not Status.COMPLETE:  # Its draws may be those of a coarser solver.
        draws = replace(draws, info=drop_evidence(draws.info))
    elif plan.refines_numerics and "log_evidence" in draws.info:
        resolution = Resolution(REFERENCE_FACTOR * result.refinement_level)
        draws = correct_evidence(draws, last_stage.get_density(resolution))
    return result._replace(draws=draws)


def _assemble_posterior(plan: FitPlan, result: RunResult, rng: np.random.Generator) -> Posterior:
    draws = result.draws
    problem = plan.problem.with_solver(refine_solver(plan.solver, result.refinement_level))
    values = problem.space.to_parameters(draws.z)
    if plan.estimated_signals:
        problem = estimate_sigmas(problem, plan.estimated_signals, values, draws.stats["sse"])
    return build_posterior(
        problem,
        plan.method,
        values,
        draws.stats,
        draws.weights,
        {**draws.info, **plan.info},
        draws.checks,
        result.status,
        rng,
        skips_data_checks=plan.skips_data_checks or result.is_out_of_time,
    )
