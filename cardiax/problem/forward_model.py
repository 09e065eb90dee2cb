"""From parameters to what the recordings would show, for every trial on the one simulator."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cardiax.models.model import Model, Values
from cardiax.problem.experiment import Experiment
from cardiax.problem.kinds.prepared import Signal
from cardiax.problem.shared_solve import (
    align_with_host,
    build_shared_groups,
    list_sweeps,
    read_solution,
)
from cardiax.problem.signal_label import SignalLabel
from cardiax.problem.solution import Solution
from cardiax.problem.trial_group import STATIC, TrialGroup
from cardiax.simulation.protocols import VoltageClamp
from cardiax.simulation.solver import Solver


class GroupContext(NamedTuple):
    """What a group of trials is predicted from.

    Attributes:
        model: The model, as the group's observation adapts it.
        signal: The signal of its trials.
        host_index: The group whose solve it reads, if it has no own.
    """

    model: Model
    signal: SignalLabel
    host_index: int | None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ForwardModel:
    """An experiment as a pytree, whose methods are JAX functions of one parameter set.

    Its results have the samples of all trials in order, followed by zeros for padding.

    Attributes:
        model, solver: The equations and the step rule. Step sizes are in the groups.
        contexts: One for each group.
        groups: The trials, by structure. A host precedes the groups that read its solve.
        sample_order: Takes the groups' concatenated samples to that order. One group needs none.
    """

    model: Model = field(metadata=STATIC)
    solver: Solver = field(metadata=STATIC)
    contexts: tuple[GroupContext, ...] = field(metadata=STATIC)
    groups: tuple[TrialGroup, ...]
    sample_order: Int[np.ndarray, " sample"] | None

    @classmethod
    def from_experiment(cls, experiment: Experiment) -> ForwardModel:
        """Group the trials of `experiment` by observation, constraints and type of time axis."""
        trials = experiment.trials
        members: dict[Any, list[list[int]]] = {}
        for sweep in list_sweeps(trials):
            design = trials[sweep[0]].design
            is_clamped = isinstance(design.protocol, VoltageClamp)
            structure = design.observation, design.constraints, type(design.time_axis), is_clamped
            signals = tuple(trials[index].signal for index in sweep)
            members.setdefault((structure, signals), []).append(sweep)

        groups: list[TrialGroup] = []
        contexts = []
        trial_indices = []
        for (_, signals), sweeps in members.items():
            host_index = len(groups)
            parts = []
            for signal, indices in zip(signals, zip(*sweeps, strict=True), strict=True):
                part = experiment.with_trials([trials[i] for i in indices]).select_signal(signal)
                contexts.append(GroupContext(part.model, signal, host_index if parts else None))
                parts.append(part)
                trial_indices.append(indices)
            groups += build_shared_groups(*parts)
        sample_order = None
        if len(groups) > 1:
            sort_keys = [
                np.where(group.is_observed, np.take(indices, group.trial_indices), np.inf)
                for group, indices in zip(groups, trial_indices, strict=True)
            ]
            sample_order = np.argsort(np.concatenate(sort_keys), kind="stable")
        solver = experiment.solver.method
        return cls(experiment.model, solver, tuple(contexts), tuple(groups), sample_order)

    @property
    def observed(self) -> Float[Array, " sample"]:
        return self._concatenate([group.observed for group in self.groups])

    @property
    def padded_sample_count(self) -> int:
        return sum(len(group.observed) for group in self.groups)

    @property
    def working_set_size(self) -> int:
        """How many numbers the solves of one parameter set hold in memory."""
        segment_count = sum(
            group.solver_times.size + jax.tree.leaves(group.plans)[0].size for group in self.groups
        )
        return segment_count * (len(self.model.states) + 4)

    def evaluate(self, params: Values) -> tuple[Float[Array, " sample"], Float[Array, " residual"]]:
        """Return the prediction, and the residuals of all constraints.

        Args:
            params: Every parameter, by name.
        """
        solutions = self._solve(params)
        residuals = [
            constraint.compute_residuals(solution, points)
            for group, solution in zip(self.groups, solutions, strict=True)
            for constraint, points in zip(group.constraints, group.constraint_points, strict=True)
        ]
        return self._observe(solutions, None), jnp.concatenate([jnp.zeros(0), *residuals])

    def predict(self, params: Values, state: str | None = None) -> Float[Array, " sample"]:
        """Predict each sample.

        Args:
            params: Every parameter, by name.
            state: A state to return in place of the observation, with its beats in the same order.
        """
        return self._observe(self._solve(params), state)

    def _solve(self, params: Values) -> list[Solution]:
        solutions: list[Solution] = []
        for group, (model, signal, host_index) in zip(self.groups, self.contexts, strict=True):
            values = signal.select_parameters(params, model.params)
            if host_index is None:
                solutions.append(group.solve(model, self.solver, values))
            else:
                solutions.append(read_solution(group, solutions[host_index], values))
        return solutions

    def _observe(self, solutions: list[Solution], state: str | None) -> Float[Array, " sample"]:
        predictions = []
        parts = []
        for group, context, solution in zip(self.groups, self.contexts, solutions, strict=True):
            values = solution.map_samples(group.observation.predict, group.points)
            predictions.append(values)
            if state is not None:
                values = solution.map_samples(Signal(state).predict, group.points)
            if (index := context.host_index) is None:
                parts.append(group.align(predictions[-1], values))
            else:
                parts.append(align_with_host(group, values, self.groups[index], predictions[index]))
        return self._concatenate(parts)

    def _concatenate(self, parts: list[Any]) -> Float[Array, " sample"]:
        values = jnp.concatenate(parts)
        return values if self.sample_order is None else values[self.sample_order]
