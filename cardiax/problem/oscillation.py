"""The limit cycle of a model that beats without a stimulus, by iterating its Poincare map.

Every solve starts from the nominal cell's cycle. Slow states jump after the first beats, as those
of a paced cell do in `limit_cycle`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from cardiax.models.model import Model, Values
from cardiax.problem.limit_cycle import (
    JUMP_COUNT,
    MAX_CACHED_CYCLES,
    NOMINAL_BEATS,
    LimitCycle,
    Matrix,
    State,
    get_nominal_state,
    linearize_limit_cycle,
    simulate_nominal_states,
)
from cardiax.problem.storable import Storable
from cardiax.simulation.extrapolation import extrapolate_state
from cardiax.simulation.poincare import Flow, Section
from cardiax.simulation.protocols import Clamp, Protocol, Stimuli
from cardiax.simulation.scan import States, get_initial_state
from cardiax.simulation.schedule import PiecewiseStimulus, build_stimulus
from cardiax.simulation.solver import Solver

PERIOD = "cycle.period"
PERIOD_ERROR = "cycle.period_error"
PERIOD_CHANGE = "cycle.period_change"
"""A solve returns these beside the states: its last period in ms and, in SDs of the recorded
period, the differences of that from the recorded period and from the period before it."""

SETTLING_BEATS = 3
MAX_PERIOD_FACTOR = 2.0
"""A search ends at this multiple of the longer of the nominal and the recorded period."""

PROBE_DURATION_MS = 12_000.0
"""A model is simulated for this long to settle, and as long again to measure its range."""
PROBE_SAMPLE_COUNT = 250
"""With this count a probe shares its compiled solve with `find_limit_cycle`."""
DENSE_PROBE_COUNT = 100
"""An oscillator's peaks are resolved by dividing the duration among this many probes."""
MIN_RELATIVE_AMPLITUDE = 0.1
"""The voltage of an oscillator covers at least this fraction of the model's span."""
MAX_RELATIVE_PERIOD_CHANGE = 0.01
CONVERGENCE_TOLERANCE = 1e-7
"""The nominal cell has converged once a beat changes no state by this fraction."""


@dataclass(frozen=True)
class Oscillation(Storable, kind="oscillation"):
    """The unstimulated limit cycle of a model at its nominal parameters.

    Attributes:
        limit_cycle: Its state on the section, and the gain of the jumps.
        level, reset_level: As in `Section`.
        period: In ms.
    """

    limit_cycle: LimitCycle
    level: float
    reset_level: float
    period: float


class OscillationPlan(NamedTuple):
    """How to solve one trial of spontaneous beats, as arrays.

    Attributes:
        offset, gain: As in `LimitCycle`.
        section: Where a beat starts.
        has_jump: Whether the slow states jump, after each beat before the one that is sampled.
        period, period_sd: The recorded period in ms, and by how much the model's may differ.
    """

    offset: State
    gain: Matrix
    section: Section
    has_jump: Bool[np.ndarray, " beat"]
    period: Any
    period_sd: Any

    @classmethod
    def build(
        cls, oscillation: Oscillation, period: float, period_sd: float, settling_beats: int
    ) -> OscillationPlan:
        """Plan a solve that starts from the nominal cycle.

        Args:
            oscillation: That cycle.
            period, period_sd: The attributes of these names.
            settling_beats: The number of beats after the last jump.
        """
        jump_count = JUMP_COUNT if oscillation.limit_cycle.has_slow_states else 0
        max_period = MAX_PERIOD_FACTOR * max(period, oscillation.period)
        return cls(
            np.array(oscillation.limit_cycle.offset),
            np.array(oscillation.limit_cycle.gain),
            Section(oscillation.level, oscillation.reset_level, max_period),
            np.arange(jump_count + settling_beats) < jump_count,
            period,
            period_sd,
        )

    @property
    def work_factor(self) -> int:
        """About how many times as many steps the whole solve takes as its sampled part."""
        return 1 + self.has_jump.shape[-1]

    def solve(
        self,
        model: Model,
        solver: Solver,
        values: Values,
        stimulus: PiecewiseStimulus,
        times: Float[Array, " time"],
    ) -> States:
        """Solve one parameter set to its limit cycle, and sample that around a crossing.

        Args:
            model, solver: As in `scan.solve`.
            values: Every parameter of the fit.
            stimulus: Its last piece gives the constant current and the step.
            times: Ascending times in ms, in which the crossing is at the recorded `period`.
        """
        params = {name: values[name] for name in model.params}
        flow = Flow(model, solver, params, _select_last_piece(stimulus))

        def run_beat(start: Array, has_jump: Array) -> tuple[Array, tuple[Array, Array]]:
            end, period = flow.advance_beat(self.section, start)
            jumped = extrapolate_state(self.gain, start, end)
            return jnp.where(has_jump, jumped, end), (start, period)

        initial_state = flow.to_vector(get_initial_state(model, params, times.dtype))
        has_jump = jnp.asarray(self.has_jump)
        _, (starts, periods) = lax.scan(run_beat, initial_state + self.offset, has_jump)
        period = periods[-1]
        states = flow.sample(starts[-1], jnp.maximum(times + (period - self.period), 0.0))
        measurements = {
            PERIOD: period,
            PERIOD_ERROR: (period - self.period) / self.period_sd,
            PERIOD_CHANGE: (period - periods[-2]) / self.period_sd,
        }
        return states | {name: jnp.full_like(times, x) for name, x in measurements.items()}


def stack_oscillation_plans(plans: Sequence[OscillationPlan]) -> OscillationPlan:
    """Stack the `plans` of several trials along a leading axis, with equally many beats each."""
    has_jump = max((plan.has_jump for plan in plans), key=len)
    padded = [plan._replace(has_jump=has_jump) for plan in plans]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *padded)


def build_constant_protocol(current: float) -> Protocol:
    """Return the protocol of a cell that has a holding `current` and no stimulus."""
    return Clamp([0], [current]) if current else Stimuli([])


@lru_cache(maxsize=MAX_CACHED_CYCLES)
def find_oscillation(model: Model, current: float = 0.0) -> Oscillation | None:
    """Simulate the nominal cell from its initial state until its beats repeat.

    Args:
        model: The model.
        current: The holding current, in the model's unit.

    Returns:
        None if the cell comes to rest, or if its beats do not converge to one period.
    """
    protocol = build_constant_protocol(current)
    with jax.enable_x64(True):
        times = PROBE_DURATION_MS * np.linspace(1, 2, PROBE_SAMPLE_COUNT)
        states = simulate_nominal_states(model, protocol, get_nominal_state(model), times)
        if not MIN_RELATIVE_AMPLITUDE * np.ptp(model.span) < np.ptp(states[:, 0]) < np.inf:
            return None
        section = _choose_section(model, protocol, states[-1])
        stimulus = _select_last_piece(build_stimulus(model, protocol, Solver(), PROBE_DURATION_MS))
        advance_beat = partial(_advance_nominal_beat, model, stimulus, section)

        state, _ = jax.device_get(advance_beat(states[-1]))
        for _ in range(NOMINAL_BEATS):
            previous_state = state
            state, period = jax.device_get(advance_beat(state))
            if not period < section.max_period:
                return None
            if np.allclose(state, previous_state, rtol=CONVERGENCE_TOLERANCE, atol=0):
                break
        if abs(advance_beat(state)[1] / period - 1) > MAX_RELATIVE_PERIOD_CHANGE:
            return None
        cycle = linearize_limit_cycle(model, lambda x: np.asarray(advance_beat(x)[0]), state)
    if cycle is None:
        return None
    return Oscillation(cycle, section.level, section.reset_level, float(period))


def _choose_section(model: Model, protocol: Protocol, state: State) -> Section:
    """Place the section halfway up the beats that follow `state`."""
    times = np.linspace(0, PROBE_DURATION_MS / DENSE_PROBE_COUNT, PROBE_SAMPLE_COUNT)
    voltages = []
    for _ in range(DENSE_PROBE_COUNT):
        states = simulate_nominal_states(model, protocol, state, times)
        state = states[-1]
        voltages.append(states[:, 0])
    reset_level, level = np.min(voltages) + np.ptp(voltages) * np.array([0.25, 0.5])
    return Section(float(level), float(reset_level), PROBE_DURATION_MS)


@partial(jax.jit, static_argnums=0)
def _advance_nominal_beat(
    model: Model, stimulus: PiecewiseStimulus, section: Section, start: State
) -> tuple[Array, Array]:
    params = {name: jnp.asarray(value, float) for name, value in model.params.items()}
    return Flow(model, Solver(), params, stimulus).advance_beat(section, jnp.asarray(start))


def _select_last_piece(stimulus: PiecewiseStimulus) -> PiecewiseStimulus:
    return jax.tree.map(lambda values: values[-1:], stimulus)
