"""Soft requirements on a paced cell, which count as part of the prior."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from cardiax.models.model import Model, Names, Values
from cardiax.problem.solution import SamplePoints, Solution
from cardiax.problem.trial import Constraint, Observation, PointTimes, Trial
from cardiax.simulation.excitability import compute_safety_factor
from cardiax.simulation.rules import evaluate_vector_field
from cardiax.simulation.scan import get_initial_state

MAX_RESTING_FRACTION = 0.8
"""A paced cell must rest within this fraction of the way to its threshold."""
MAX_RESTING_RESIDUAL = 20.0
SAFETY_FACTOR_SD = 0.04


@dataclass(frozen=True)
class RestBelowThreshold(Constraint, kind="rest_below_threshold"):
    """An unstimulated cell stops depolarizing before it nears the model's `threshold`, if any."""

    def compute_residuals(
        self, solution: Solution, points: SamplePoints
    ) -> Float[Array, " residual"]:
        if solution.model.threshold is None:
            return jnp.zeros(0)
        penalties = solution.map_trials(
            lambda params: _compute_resting_penalty(solution.model, params)
        )
        return penalties.max(keepdims=True)


def _compute_resting_penalty(model: Model, values: Values) -> Array:
    assert model.threshold is not None
    params = {name: values[name] for name in model.params}
    state = get_initial_state(model, params, jnp.result_type(float))
    voltage_name = model.states[0]
    rest = state[voltage_name]
    limit = rest + MAX_RESTING_FRACTION * (model.threshold(Names(**params)) - rest)

    def compute_rate(voltage: Array) -> Array:
        shifted = {**state, voltage_name: voltage}
        return evaluate_vector_field(model, shifted, params, 0.0, smooth=False)[voltage_name]

    rate_at_limit = compute_rate(limit)
    scale = jnp.abs(compute_rate(rest)) + jnp.abs(rate_at_limit) + 1e-30
    return MAX_RESTING_RESIDUAL * jnp.maximum(rate_at_limit, 0) / scale


@dataclass(frozen=True)
class Periodicity(
    Constraint,
    kind="periodicity",
    schema={"observation": "observation", "tolerance": "tolerance"},
):
    """Each sample repeats the one a period earlier, so a transient cannot pass for alternans.

    Attributes:
        observation: What is compared, in the model's unit.
        tolerance: The SD of the permitted difference, as a multiple of the observation's scale.
    """

    observation: Observation
    tolerance: float

    def get_sample_times(self, trial: Trial) -> PointTimes:
        period = trial.design.time_axis.get_duration(trial.time)
        # An observation that extends the compared one may read more points than are needed here.
        is_extension = isinstance(trial.observation, type(self.observation))
        observation = self.observation if is_extension else trial.observation
        return observation.get_sample_times(trial) - period

    def compute_residuals(
        self, solution: Solution, points: SamplePoints
    ) -> Float[Array, " sample"]:
        current = solution.map_samples(self.observation.predict, solution.points)
        previous = solution.map_samples(self.observation.predict, points)
        return (current - previous) / (self.tolerance * self.observation.get_scale(solution.model))


@dataclass(frozen=True)
class OrbitStability(
    Constraint, kind="orbit_stability", schema={"min_contraction": "min_contraction"}
):
    """A periodic orbit attracts. A fit could otherwise put the cell on an unstable one.

    Attributes:
        min_contraction: The fraction of a perturbation that one period must remove.
    """

    min_contraction: float

    relative_sd: ClassVar[float] = 0.25
    """The SD of a shortfall, as a fraction of `min_contraction`."""

    def compute_residuals(
        self, solution: Solution, points: SamplePoints
    ) -> Float[Array, " residual"]:
        shortfall = 1 - solution.orbit_contractions.ravel() / self.min_contraction
        return jnp.maximum(shortfall, 0) / self.relative_sd


@dataclass(frozen=True)
class StrictOrbitStability(OrbitStability, kind="strict_orbit_stability"):
    """A neutral orbit costs 50 in log density, which is more than fitting the alternans gains."""

    relative_sd: ClassVar[float] = 0.1


@dataclass(frozen=True)
class Excitability(
    Constraint, kind="excitability", schema={"min_safety_factor": "min_safety_factor"}
):
    """The upstroke is regenerative, so that the cell conducts in tissue.

    Attributes:
        min_safety_factor: The least result of `compute_safety_factor` without a penalty.
    """

    min_safety_factor: float

    def compute_residuals(
        self, solution: Solution, points: SamplePoints
    ) -> Float[Array, " residual"]:
        model = solution.model
        safety_factors = solution.map_trials(
            lambda values: compute_safety_factor(model, {x: values[x] for x in model.params})
        )
        shortfall = self.min_safety_factor - safety_factors.min(keepdims=True)
        return jnp.maximum(shortfall, 0) / SAFETY_FACTOR_SD
