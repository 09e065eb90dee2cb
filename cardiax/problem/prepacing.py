"""Pacing a cell to its periodic orbit in few beats, and measuring how strongly that orbit attracts.

Near the onset of alternans a rhythm can take hundreds of beats to settle, but it does so along one
slow direction. Each round paces one period to damp the other directions, and a second to measure
the drift of the period map. A secant step then extrapolates that drift, as in projective
integration (Gear and Kevrekidis 2003). The step follows the drift, so it moves away from an
unstable orbit, to which Newton's method would converge.

A probe is a round whose first period starts late. Its result is discarded, but the secant between
it and the orbit is the contraction: the fraction of the perturbation that one period removes. For a
small perturbation that is 1 minus the orbit's Floquet multiplier.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from cardiax.models.model import Model, Values
from cardiax.problem.time_axes import Prepacing
from cardiax.simulation.protocols import Stimuli
from cardiax.simulation.schedule import Schedule, build_schedule, build_stimulus, pad_schedule
from cardiax.simulation.solver import Solver

type State = Float[Array, " state"]

EXTRAPOLATION_COUNT = 2
MAX_EXTRAPOLATED_PERIODS = 50.0
MAX_EXTRAPOLATED_CHANGE = 0.05
"""In units in which a gate, and the voltage of a beat, span 0 to 1."""
PROBE_DELAYS_MS = (3.0, 25.0)
"""The first tests the orbit's stability, and the second whether another rhythm lies close by."""
SECANT_REGULARIZATION = 1e-9
"""Gives the contraction 1 if two states are too close to measure it."""


class Iterate(NamedTuple):
    """The state, and the last point at which the drift over one period was measured."""

    state: State
    point: State
    drift: State


def select_orbit_rule(model: Model, solver: Solver) -> Solver:
    """Return `solver` with the rule "events" in place of the default, if that suits `model`."""
    is_explicit = model.rule == "midpoint" and not model.stiff
    if solver.rule is None and is_explicit and model.switches:
        return replace(solver, rule="events")
    return solver


def build_prepacing_schedules(
    model: Model, solver: Solver, prepacings: Sequence[Prepacing]
) -> Schedule:
    """Build schedules with the leading axes (trial, round, stage), which each end in one sample.

    Args:
        model, solver: Supply the pulse and the step sizes.
        prepacings: The pacing of each trial.
    """

    def build_stage(stimuli: Stimuli, duration: float) -> Schedule:
        stimulus = build_stimulus(model, stimuli, solver, duration)
        return build_schedule(stimulus, np.array([duration]))

    stages = []
    for approach, approach_duration, cycle, period in prepacings:
        cycle_stage = build_stage(cycle, period)
        first_stages = [
            build_stage(approach, approach_duration),
            *[cycle_stage] * EXTRAPOLATION_COUNT,
            *(
                build_stage(replace(cycle, times=cycle.onsets + delay), period + delay)
                for delay in PROBE_DELAYS_MS
            ),
        ]
        for first_stage in first_stages:
            stages += [first_stage, cycle_stage]
    segment_count = max(len(stage.segments.length) for stage in stages)
    return jax.tree.map(
        lambda *leaves: np.reshape(leaves, (len(prepacings), -1, 2, len(leaves[0]))),
        *(pad_schedule(stage, segment_count, 1) for stage in stages),
    )


def pace_to_orbit(
    model: Model,
    advance: Callable[[Values, Schedule], Values],
    initial_state: Values,
    schedules: Schedule,
) -> tuple[Values, Float[Array, " probe"]]:
    """Return the state on the orbit just before a stimulus, and the contraction of each probe.

    Args:
        model: Supplies the names of the states and the scale of the voltage.
        advance: Solves one stage from a state, and returns the state at its end.
        initial_state: The state at rest.
        schedules: One trial's part of `build_prepacing_schedules`.
    """
    scales = np.ones(len(model.states))
    scales[0] = model.span[1] - model.span[0]

    def to_vector(state: Values) -> State:
        return jnp.stack([state[name] for name in model.states]) / scales

    def to_state(vector: State) -> Values:
        return dict(zip(model.states, vector * scales, strict=True))

    def run_stage(start: State, schedule: Schedule) -> tuple[State, State]:
        end = to_vector(advance(to_state(start), schedule))
        return end, end

    def run_round(iterate: Iterate, inputs: tuple[Schedule, Any, Any]) -> tuple[Iterate, Array]:
        stages, max_periods, is_probe = inputs
        end, stage_ends = lax.scan(run_stage, iterate.state, stages)
        point = stage_ends[0]
        drift = end - point
        contraction = _estimate_contraction(iterate, point, drift)
        updated = Iterate(end + _extrapolate(drift, contraction, max_periods), point, drift)
        selected = jax.tree.map(lambda old, new: jnp.where(is_probe, old, new), iterate, updated)
        return selected, contraction

    # The approach has no earlier point to take a secant from, so it is not extrapolated.
    round_indices = np.arange(1 + EXTRAPOLATION_COUNT + len(PROBE_DELAYS_MS))
    max_periods = np.where(round_indices == 0, 1.0, MAX_EXTRAPOLATED_PERIODS)
    is_probe = round_indices > EXTRAPOLATION_COUNT
    rest = to_vector(initial_state)
    inputs = schedules, max_periods, is_probe
    final, contractions = lax.scan(run_round, Iterate(rest, rest, jnp.zeros_like(rest)), inputs)
    return to_state(final.state), contractions[1 + EXTRAPOLATION_COUNT :]


def _estimate_contraction(previous: Iterate, point: State, drift: State) -> Array:
    displacement = point - previous.point
    restoring_drift = jnp.sum((previous.drift - drift) * displacement)
    squared_distance = jnp.sum(displacement**2)
    return (restoring_drift + SECANT_REGULARIZATION) / (squared_distance + SECANT_REGULARIZATION)


def _extrapolate(drift: State, contraction: Array, max_periods: Array) -> State:
    # The drifts of all later periods form a geometric series with the ratio 1 - contraction.
    change = drift * (1 / jnp.clip(contraction, 1 / max_periods, 1) - 1)
    return change * lax.rsqrt(1 + jnp.sum(change**2) / MAX_EXTRAPOLATED_CHANGE**2)
