"""Trials of equal structure, stacked into arrays so that one compiled loop solves them all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from cardiax._parallel.padding import pad_axis
from cardiax.models.model import Model, Values
from cardiax.models.pulse_scale import select_paced_model
from cardiax.problem.experiment import Experiment
from cardiax.problem.limit_cycle import LimitCycleStart, stack_limit_cycles
from cardiax.problem.oscillation import OscillationPlan, stack_oscillation_plans
from cardiax.problem.parameters import qualify_name
from cardiax.problem.prepacing import build_prepacing_schedules, pace_to_orbit, select_orbit_rule
from cardiax.problem.solution import SamplePoints, Solution
from cardiax.problem.trial import BASELINE, Constraint, Observation, PointTimes, Trial
from cardiax.simulation.scan import States, get_initial_state
from cardiax.simulation.schedule import (
    PiecewiseStimulus,
    Schedule,
    build_schedule,
    build_stimulus,
    count_steps,
    pad_schedule,
)
from cardiax.simulation.solver import Solver

type TrialParameterNames = tuple[tuple[str, tuple[str | None, ...]], ...]

STATIC = {"static": True}
MAX_PADDED_POINT_COUNT = 32
"""Samples that each read more points than this are too costly to pad."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TrialGroup:
    """Trials with equal observations and constraints, and one type of time axis.

    Every axis but that of trials is padded, so that data of similar size share compiled code.

    Attributes:
        observation, constraints: Those of every trial.
        trial_parameter_names: For each parameter that differs between trials, its base name and its
            name in each trial. None stands for the value 0.
        locates_events: That of every trial's time axis.
        plans: Each trial's schedule or, if a delay moves its samples, its stimulus.
        prepacing: The schedules that take each trial to its periodic orbit first, if any.
        limit_cycles: The limit cycle that each trial starts from, if any.
        oscillations: The unstimulated limit cycle that each trial samples, if any.
        solver_times: The ascending times at which each trial's states are recorded.
        points, constraint_points: The points that the observation and each constraint read.
        trial_indices: The trial of each sample.
        is_observed: False for the samples that are padding.
        observed: The data.
        alternative_order: A permutation of the samples within each trial, which is applied to a
            trial's predictions if it brings them closer to the data.
        step_count: The solver steps of one parameter set.
    """

    observation: Observation = field(metadata=STATIC)
    constraints: tuple[Constraint, ...] = field(metadata=STATIC)
    trial_parameter_names: TrialParameterNames = field(metadata=STATIC)
    locates_events: bool = field(metadata=STATIC)
    plans: Schedule | PiecewiseStimulus
    prepacing: Schedule | None
    limit_cycles: LimitCycleStart | None
    oscillations: OscillationPlan | None
    solver_times: Float[np.ndarray, "trial time"]
    points: SamplePoints
    constraint_points: tuple[SamplePoints, ...]
    trial_indices: Int[np.ndarray, " sample"]
    is_observed: Bool[np.ndarray, " sample"]
    observed: Float[np.ndarray, " sample"]
    alternative_order: Int[np.ndarray, " sample"] | None
    step_count: float

    def solve(self, model: Model, solver: Solver, params: Values) -> Solution:
        """Solve every trial for one parameter set.

        Args:
            model, solver: The equations and the step rule.
            params: Every parameter, by name.
        """
        if self.locates_events:
            solver = select_orbit_rule(model, solver)

        def solve_trial(inputs: tuple[Any, ...]) -> tuple[States, Array]:
            own_params, plan, prepacing, limit_cycle, times, oscillation = inputs
            values = {**params, **own_params}
            if self.observation.delay_parameter is not None:
                times = jnp.maximum(times + values[self.observation.delay_parameter], 0.0)
                if oscillation is not None:
                    return oscillation.solve(model, solver, values, plan, times), jnp.zeros(0)
                plan = build_schedule(plan, times)
            paced_model, model_params = select_paced_model(model, values)
            integrate = partial(self.observation.solve, paced_model, solver, model_params)

            def advance(start: Values, schedule: Schedule) -> Values:
                return jax.tree.map(jnp.squeeze, integrate(start, schedule, jnp.zeros(1)))

            command = plan.segments.voltage
            start: Values = get_initial_state(model, model_params, times.dtype, command)
            contractions = jnp.zeros(0)
            if limit_cycle is not None:
                start, plan = limit_cycle.apply(model, start, plan)
            if prepacing is not None:
                start, contractions = pace_to_orbit(model, advance, start, prepacing)
            return integrate(start, plan, times), contractions

        trial_params = self.select_trial_params(params)
        inputs = trial_params, self.plans, self.prepacing, self.limit_cycles, self.solver_times
        states, contractions = lax.map(solve_trial, (*inputs, self.oscillations))
        return Solution(
            model,
            params,
            trial_params,
            states,
            self.points,
            self.trial_indices,
            self.is_observed,
            contractions,
        )

    def select_trial_params(self, params: Values) -> Values:
        """Stack each trial's value of those `params` that differ between the trials."""
        return {
            base_name: jnp.stack([params[name] if name else 0.0 for name in names])
            for base_name, names in self.trial_parameter_names
        }

    def align(self, prediction: Array, values: Array) -> Array:
        """Reorder the samples of each trial whose alternative order is closer to the data.

        Args:
            prediction: The predicted samples, which decide the order.
            values: The samples to reorder.
        """
        if self.alternative_order is None:
            return values
        error = prediction - self.observed
        alternative_error = prediction[self.alternative_order] - self.observed
        improvement = jax.ops.segment_sum(
            error**2 - alternative_error**2, self.trial_indices, len(self.solver_times)
        )
        return jnp.where(
            improvement[self.trial_indices] > 0, values[self.alternative_order], values
        )


def build_trial_group(
    experiment: Experiment, extra_times: Float[np.ndarray, "trial time"] | None = None
) -> TrialGroup:
    """Stack trials into padded arrays.

    Args:
        experiment: Trials with equal observations and constraints.
        extra_times: Further solver times at which to record the states of each trial.
    """
    trials = experiment.trials
    design = trials[0].design
    shifts = [trial.design.time_axis.shift_to_solver_time(trial.protocol) for trial in trials]
    protocols, time_offsets = zip(*shifts, strict=True)

    # One list for the observation and one for each constraint, with an entry for each trial.
    readers: list[Observation | Constraint] = [design.observation, *design.constraints]
    point_times = [[reader.get_sample_times(trial) for trial in trials] for reader in readers]
    solver_times = [
        np.unique(_shift_times(np.concatenate([times[i].ravel() for times in point_times]), offset))
        for i, offset in enumerate(time_offsets)
    ]
    if extra_times is not None:
        solver_times = list(map(np.union1d, solver_times, extra_times, strict=True))
    stimuli = [
        build_stimulus(experiment.model, protocol, experiment.solver, times[-1])
        for protocol, times in zip(protocols, solver_times, strict=True)
    ]
    round_up_length = design.time_axis.round_up_length
    time_count = round_up_length(max(map(len, solver_times)))

    sample_counts = [len(trial.time) for trial in trials]
    sample_count = sum(sample_counts)
    is_cheap_to_pad = point_times[0][0].shape[1] <= MAX_PADDED_POINT_COUNT
    padded_count = round_up_length(sample_count) if is_cheap_to_pad else sample_count

    def locate_points(times_by_trial: Sequence[PointTimes]) -> SamplePoints:
        indices = [
            i * time_count + solver_times[i].searchsorted(_shift_times(times, time_offsets[i]))
            for i, times in enumerate(times_by_trial)
        ]
        return SamplePoints(
            pad_axis(np.concatenate(times_by_trial), padded_count),
            pad_axis(np.concatenate(indices), padded_count),
        )

    step_count = sum(map(count_steps, stimuli, solver_times, strict=True))
    prepacing = None
    prepacings = [trial.design.time_axis.get_prepacing(trial.protocol) for trial in trials]
    if any(prepacings):
        prepacing = build_prepacing_schedules(
            experiment.model, experiment.solver, list(filter(None, prepacings))
        )
        step_count += float(np.ceil(prepacing.segments.length / prepacing.segments.step).sum())

    limit_cycles = None
    cycles = [trial.design.time_axis.get_limit_cycle() for trial in trials]
    if any(cycles):
        onsets = [protocol.onsets for protocol in protocols]
        limit_cycles = stack_limit_cycles(list(filter(None, cycles)), onsets)

    oscillations = None
    oscillation_plans = [trial.design.time_axis.get_oscillation_plan() for trial in trials]
    if any(oscillation_plans):
        oscillations = stack_oscillation_plans(list(filter(None, oscillation_plans)))
        step_count *= oscillations.work_factor

    schedule_times = solver_times if design.observation.delay_parameter is None else None
    return TrialGroup(
        observation=design.observation,
        constraints=design.constraints,
        trial_parameter_names=_list_trial_parameter_names(experiment),
        locates_events=design.time_axis.locates_events,
        plans=_stack_plans(stimuli, schedule_times, time_count, round_up_length),
        prepacing=prepacing,
        limit_cycles=limit_cycles,
        oscillations=oscillations,
        solver_times=np.stack([pad_axis(times, time_count) for times in solver_times]),
        points=locate_points(point_times[0]),
        constraint_points=tuple(map(locate_points, point_times[1:])),
        trial_indices=pad_axis(np.repeat(np.arange(len(trials)), sample_counts), padded_count),
        is_observed=np.arange(padded_count) < sample_count,
        observed=pad_axis(experiment.observed, padded_count, fill=0),
        alternative_order=_stack_alternative_orders(trials, padded_count),
        step_count=step_count / design.observation.mean_step_factor,
    )


def _list_trial_parameter_names(experiment: Experiment) -> TrialParameterNames:
    trials = experiment.trials
    names: dict[str, tuple[str | None, ...]] = {
        base_name: tuple(qualify_name(base_name, trial.condition) for trial in trials)
        for base_name in experiment.differ
    }
    if any(trial.baseline_parameter for trial in trials):
        names[BASELINE] = tuple(trial.baseline_parameter for trial in trials)
    return tuple(names.items())


def _shift_times(times: np.ndarray, offset: float) -> np.ndarray:
    # Before the solver's time 0, the cell is in its initial state.
    return np.maximum(times + offset, 0.0)


def _stack_plans(
    stimuli: Sequence[PiecewiseStimulus],
    solver_times: Sequence[np.ndarray] | None,
    time_count: int,
    round_up_length: Callable[[int], int],
) -> Schedule | PiecewiseStimulus:
    """Pad and stack the schedules at `solver_times` or, without those, the `stimuli` themselves."""
    if any(stimulus.slope is not None for stimulus in stimuli):
        stimuli = [
            stimulus._replace(slope=0 * stimulus.start) if stimulus.slope is None else stimulus
            for stimulus in stimuli
        ]
    plans: list[Any]
    if solver_times is None:
        piece_count = round_up_length(max(len(stimulus.start) for stimulus in stimuli))
        plans = jax.tree.map(lambda values: pad_axis(values, piece_count), list(stimuli))
    else:
        plans = list(map(build_schedule, stimuli, solver_times, strict=True))
        segment_count = round_up_length(max(len(plan.segments.length) for plan in plans))
        plans = [pad_schedule(plan, segment_count, time_count) for plan in plans]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *plans)


def _stack_alternative_orders(trials: Sequence[Trial], padded_count: int) -> np.ndarray | None:
    orders = [trial.design.time_axis.get_alternative_order(len(trial.time)) for trial in trials]
    if all(order is None for order in orders):
        return None
    stacked = np.arange(padded_count)
    start = 0
    for trial, order in zip(trials, orders, strict=True):
        if order is not None:
            stacked[start : start + len(order)] = start + order
        start += len(trial.time)
    return stacked
