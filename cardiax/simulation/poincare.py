"""The Poincare map of an unstimulated cell, from one upstroke to the next.

A search without derivatives brackets the next crossing of the section between two steps. A
differentiable solve then ends there, and one Newton step in time moves its end on to the section,
which gives the derivatives of the implicit function theorem.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from cardiax.models.model import Model, Values
from cardiax.simulation.rules import evaluate_vector_field
from cardiax.simulation.scan import States, solve
from cardiax.simulation.schedule import PiecewiseStimulus, build_schedule
from cardiax.simulation.solver import Solver

SEARCH_CHUNK_STEPS = 128


class Section(NamedTuple):
    """The Poincare section: the voltage rises through `level` after it was below `reset_level`.

    Attributes:
        level, reset_level: In the model's unit. Two levels keep a notch from counting as a beat.
        max_period: A search without a crossing ends after this many ms.
    """

    level: Any
    reset_level: Any
    max_period: Any


class Search(NamedTuple):
    """The progress of the search for a crossing. `crossing_time` is infinite until it is found."""

    state: Array
    elapsed: Array
    is_reset: Array
    crossing_time: Array


class Flow(NamedTuple):
    """One parameter set of a model under a constant current, with its state as a vector."""

    model: Model
    solver: Solver
    params: Values
    stimulus: PiecewiseStimulus

    def to_vector(self, states: Values) -> Array:
        return jnp.stack([states[name] for name in self.model.states])

    def sample(self, start: Array, times: Array) -> States:
        """Return each state at `times` ms after the state `start`."""
        initial = dict(zip(self.model.states, start, strict=True))
        schedule = build_schedule(self.stimulus, lax.stop_gradient(times))
        return solve(self.model, self.solver, self.params, initial, schedule, times)

    def advance_beat(self, section: Section, start: Array) -> tuple[Array, Array]:
        """Return the state at the next crossing after `start`, and the time until then.

        Without a crossing of `section`, they are the state at its `max_period` and that time.
        """
        fixed_flow = self._replace(params=lax.stop_gradient(self.params))
        crossing_time = fixed_flow._search_crossing(section, lax.stop_gradient(start))
        duration = jnp.minimum(crossing_time, section.max_period)
        end = {name: values[0] for name, values in self.sample(start, duration[None]).items()}
        current = self.stimulus.current[0]
        rates = self.to_vector(
            evaluate_vector_field(self.model, end, self.params, current, self.solver.smooth)
        )
        has_crossed = (crossing_time == duration) & (rates[0] > 0)
        shift = (section.level - end[self.model.states[0]]) / jnp.where(has_crossed, rates[0], 1)
        step = self.stimulus.step[0]
        shift = jnp.where(has_crossed, jnp.clip(shift, -step, step), 0)
        return self.to_vector(end) + shift * rates, duration + shift

    def _search_crossing(self, section: Section, start: Array) -> Array:
        step = self.stimulus.step[0]
        times = step * jnp.arange(SEARCH_CHUNK_STEPS + 1)

        def search_chunk(search: Search) -> Search:
            states = self.to_vector(self.sample(search.state, times))
            voltage = states[0]
            is_low = voltage < section.reset_level
            reset_index = jnp.where(is_low.any(), is_low.argmax(), len(times))
            is_reset = search.is_reset | (jnp.arange(len(times)) >= reset_index)
            is_above = is_reset & (voltage >= section.level)
            index = is_above.argmax()
            excess = (voltage[index] - section.level) / (voltage[index] - voltage[index - 1])
            time = jnp.where(is_above.any(), search.elapsed + step * (index - excess), jnp.inf)
            return Search(states[:, -1], search.elapsed + times[-1], is_reset[-1], time)

        def is_searching(search: Search) -> Array:
            return jnp.isinf(search.crossing_time) & (search.elapsed < section.max_period)

        zero = jnp.zeros_like(step)
        initial = Search(start, zero, jnp.array(False), zero + jnp.inf)
        return lax.while_loop(is_searching, search_chunk, initial).crossing_time
