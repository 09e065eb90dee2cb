"""The one loop around every sampler: devices, progress, budgets, refinement and checkpoints."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from cardiax import __version__
from cardiax._parallel.batches import submit_background_task
from cardiax._parallel.deadline import DeadlineError, use_deadline
from cardiax._parallel.devices import use_double_precision
from cardiax._validation import require_count
from cardiax.checks import MAX_NUMERICAL_SHIFT, Check, Status
from cardiax.errors import InputError
from cardiax.inference.budgets import PRIOR_MASS_COST_FRACTION, Budget, compute_default_limit
from cardiax.inference.checkpoint import Checkpoint, restore_value
from cardiax.inference.identity import compute_digest
from cardiax.inference.options import Options
from cardiax.inference.prior_mass import normalize_evidence
from cardiax.inference.progress import show_progress
from cardiax.inference.refinement import MAX_LEVEL, Resolution, choose_next_level
from cardiax.inference.samplers.base import Draws, Sampler
from cardiax.inference.stage import Stage
from cardiax.problem.log_density import LogDensity
from cardiax.simulation.solver import NO_COARSENING

MAX_SEED = 2**63 - 1
MAX_EARLY_SHIFT = 0.7 * MAX_NUMERICAL_SHIFT
"""Refinement is cheap before the last stage, so it has a stricter threshold there."""
MAX_PROVISIONAL_SHIFT = 2 * MAX_NUMERICAL_SHIFT
"""The shift is only roughly known from draws that are not yet those of the posterior."""
SAMPLER_STREAM = 0
REFINEMENT_STREAM = 1
PRIOR_MASS_STREAM = 2
GRADING_STREAM = 3
EARLY_STOP_CAUSES = {
    Status.BUDGET_EXHAUSTED: "The budget ended",
    Status.INTERRUPTED: "The run was interrupted",
}


class RunProgress(NamedTuple):
    """The position of a run.

    Attributes:
        stage_index: The current stage.
        step_index: The samplers' steps so far. It and the seed give each step's random numbers.
        refinement_level: How many times finer the solver is than at the start.
        simulation_count: The simulations of the finished stages, and of choosing `coarsening`.
        coarsening: That of the current stage.
    """

    stage_index: int = 0
    step_index: int = 0
    refinement_level: float = 1.0
    simulation_count: int = 0
    coarsening: np.ndarray = np.array(NO_COARSENING)


class RunResult(NamedTuple):
    """The last stage's draws or, unless `status` is complete, the latest that were available.

    `is_out_of_time` is whether the user or `max_seconds` stopped the run.
    """

    draws: Draws
    status: Status
    refinement_level: float
    is_out_of_time: bool = False


@contextmanager
def use_device(device: str | None = None) -> Iterator[None]:
    """Compute in double precision, with one BLAS thread, since the samplers fill the cores.

    Args:
        device: As in `Options`.
    """
    with use_double_precision(name=device), threadpool_limits(1, "blas"):
        yield


class Run:
    """Stages in sequence, each initialized from the draws of the one before.

    Args:
        stages: The samplers and their densities.
        seed: The source of all random numbers.
        options: The user's options.
        checkpoint: The result of `open_checkpoint`. The run resumes from it, and updates it.
        refines_numerics: Whether to check each stage's draws against a finer solver, and to repeat
            the stage at a higher refinement level until they pass.
        identity: Further values that a checkpoint must match, in a form for `compute_digest`.
    """

    def __init__(
        self,
        stages: Sequence[Stage],
        seed: int,
        options: Options,
        *,
        checkpoint: Checkpoint | None = None,
        refines_numerics: bool = False,
        identity: Any = None,
    ) -> None:
        require_count("seed", seed, 0, MAX_SEED)
        if unknown_names := options.keys() - Options.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {unknown_names.pop()!r}")
        self.stages = stages
        self.seed = seed
        self.options = options
        self.checkpoint = checkpoint
        self.refines_numerics = refines_numerics
        self.identity = identity
        self.budget = Budget(options.get("max_simulations"), options.get("max_seconds"))

        self.progress = RunProgress()
        self.state: Any = None
        self.previous_draws: Draws | None = None
        self.numerical_shift = math.nan
        self.has_advanced = False
        self.start_time = time.monotonic()
        if checkpoint and (arrays := checkpoint.start_run(self.digest)):
            self.progress = restore_value(RunProgress, "progress", arrays)
            self.state = restore_value(self.sampler.state_type, "state", arrays)

    @cached_property
    def digest(self) -> str:
        """The identity of the data, the priors, the equations, the settings and the seed."""
        samplers = [stage.sampler for stage in self.stages]
        density = self.stages[-1].get_density(Resolution())
        return compute_digest(__version__, self.identity, density, samplers, str(self.seed))

    @property
    def stage(self) -> Stage:
        return self.stages[self.progress.stage_index]

    @property
    def sampler(self) -> Sampler:
        return self.stage.sampler

    @property
    def resolution(self) -> Resolution:
        return Resolution(self.progress.refinement_level, tuple(self.progress.coarsening.tolist()))

    @property
    def density(self) -> LogDensity:
        return self.stage.get_density(self.resolution)

    @property
    def stage_simulation_count(self) -> int:
        return self.state.simulation_count if self.state else 0

    @property
    def simulation_count(self) -> int:
        return self.progress.simulation_count + self.stage_simulation_count

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self.start_time

    def run_stages(self) -> RunResult:
        """Run until the last stage is done, the budget ends or the user interrupts."""
        submit_background_task(import_module, "arviz_stats.base")
        for stage in self.stages[self.progress.stage_index + 1 :]:
            density = stage.get_density(self.resolution)
            submit_background_task(stage.sampler.precompile, density)
        try:
            with show_progress(self.options.get("progress")) as report_progress:
                while True:
                    fraction = min(self.state.progress, 1) if self.state else 0
                    report_progress(self.sampler.label, fraction, self.simulation_count)
                    if fraction == 1:
                        if draws := self._finish_stage():
                            return self._finalize(draws)
                    elif self._is_budget_exhausted() and (draws := self._get_partial_draws()):
                        self._save_checkpoint()
                        return self._finalize_early(draws, Status.BUDGET_EXHAUSTED)
                    else:
                        self._try_step()
        except KeyboardInterrupt:
            self._save_checkpoint()
            if draws := self._get_partial_draws():
                return self._finalize_early(draws, Status.INTERRUPTED)
            raise

    def _make_rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.progress.step_index, stream])

    def _measure_shift(self, draws: Draws) -> float:
        return self.stage.measure_shift(self.resolution, draws, self._make_rng(REFINEMENT_STREAM))

    def _choose_level(self, shift: float, max_shift: float) -> float:
        level = self.progress.refinement_level
        return choose_next_level(level, shift) if shift > max_shift and level < MAX_LEVEL else level

    def _choose_resolution(self, previous: Draws) -> None:
        level = self.progress.refinement_level
        if previous.is_provisional and not previous.modes:
            # A stage that would clearly have to be repeated starts with the finer solver.
            level = self._choose_level(self._measure_shift(previous), MAX_PROVISIONAL_SHIFT)
        coarsening, count = self.stage.grade_steps(level, previous, self._make_rng(GRADING_STREAM))
        self.progress = self.progress._replace(
            refinement_level=level,
            coarsening=np.array(coarsening),
            simulation_count=self.simulation_count + count,
        )

    def _try_step(self) -> None:
        # One step of a large model can take minutes. An abandoned one leaves the state unchanged.
        is_first_step = self.state is None and self.previous_draws is None
        timeout = self.budget.max_seconds or math.inf
        if is_first_step:
            timeout = self.budget.first_step_timeout
        elif not self.has_advanced or self.elapsed_seconds > timeout:
            # A resumed run must make progress, and so must a sampler that has no draws yet.
            timeout = math.inf
        try:
            with use_deadline(self.start_time + timeout):
                self._take_step()
            self.has_advanced = True
        except DeadlineError:
            if is_first_step:
                raise InputError(
                    f"Compiling the model and its first simulations took more than {timeout:.0f} "
                    "s, so there is no fit yet. Give a larger max_seconds."
                ) from None

    def _take_step(self) -> None:
        sampler = self.sampler
        if self.state is None and self.previous_draws and self.refines_numerics:
            self._choose_resolution(self.previous_draws)
        density = self.density
        rng = self._make_rng(SAMPLER_STREAM)
        with jax.default_device(self.stage.device):
            if self.state is None:
                self.state = sampler.init(density, self.previous_draws, rng)
            else:
                self.state = sampler.step(density, self.state, rng)
        # A search is not counted, so the next sampler has the same random numbers without one.
        if not sampler.is_search:
            self.progress = self.progress._replace(step_index=self.progress.step_index + 1)
        if self.checkpoint:
            contents = {"progress": self.progress, "state": self.state}
            self.checkpoint.update_run(self.digest, contents)

    def _finish_stage(self) -> Draws | None:
        # Advances to a finer solver or to the next stage. Returns the draws if there is neither.
        draws = self.sampler.get_draws(self.density, self.state)
        assert draws is not None
        if self.refines_numerics and not draws.is_provisional:
            self.numerical_shift = self._measure_shift(draws)

        stage_index = self.progress.stage_index
        is_last_stage = stage_index == len(self.stages) - 1
        max_shift = MAX_NUMERICAL_SHIFT if is_last_stage else MAX_EARLY_SHIFT
        level = self._choose_level(self.numerical_shift, max_shift)
        if level == self.progress.refinement_level:
            if is_last_stage:
                return draws
            stage_index += 1
        progress = RunProgress(stage_index, self.progress.step_index, level, self.simulation_count)
        self.previous_draws = draws
        self.state = None
        self.progress = progress
        return None

    def _is_budget_exhausted(self) -> bool:
        if self.budget.is_default:
            unrefined_cost = self.density.cost / self.progress.refinement_level
            return self.stage_simulation_count > compute_default_limit(self.sampler, unrefined_cost)
        return self.budget.is_exhausted(self.simulation_count, self.elapsed_seconds)

    def _get_partial_draws(self) -> Draws | None:
        draws = self.sampler.get_draws(self.density, self.state) if self.state else None
        return draws or self.previous_draws

    def _finalize(self, draws: Draws) -> RunResult:
        result = self._build_result(draws, Status.COMPLETE)
        if self.checkpoint:
            self.checkpoint.is_complete = True
        return result

    def _finalize_early(self, draws: Draws, status: Status) -> RunResult:
        remedy = "Resume from the checkpoint" if self.checkpoint else "Run again"
        message = (
            f"{EARLY_STOP_CAUSES[status]} before the draws were complete. {remedy}, with a larger "
            "budget if needed."
        )
        if draws.is_provisional:
            message += " These draws are the best fit so far, and their spread is not its error."
        is_interrupted = status is Status.INTERRUPTED
        is_out_of_time = is_interrupted or self.budget.is_out_of_time(self.elapsed_seconds)
        if is_out_of_time:
            message += " They were not checked against the data."
        self.numerical_shift = math.nan  # It was measured on other draws.
        checks = (Check.from_failure("completion", message), *draws.checks)
        result = self._build_result(replace(draws, checks=checks), status)
        return result._replace(is_out_of_time=is_out_of_time)

    def _normalize_evidence(self, draws: Draws) -> Draws:
        # The finished stages may have run at level 1, where a simulation is cheaper.
        finished_count = self.progress.simulation_count / self.progress.refinement_level
        budget = PRIOR_MASS_COST_FRACTION * (finished_count + self.stage_simulation_count)
        return normalize_evidence(self.density, draws, self._make_rng(PRIOR_MASS_STREAM), budget)

    def _build_result(self, draws: Draws, status: Status) -> RunResult:
        draws = self._normalize_evidence(draws)
        info = {
            **draws.info,
            "seed": int(self.seed),
            "simulations": int(self.simulation_count),
            "seconds": self.elapsed_seconds,
        }
        if not math.isnan(self.numerical_shift):
            info["numerical_shift"] = self.numerical_shift
        return RunResult(replace(draws, info=info), status, self.progress.refinement_level)

    def _save_checkpoint(self) -> None:
        if self.checkpoint:
            self.checkpoint.save()
