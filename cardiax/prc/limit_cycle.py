"""The limit cycle of a model under a constant current, by the shooting method."""

from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cardiax.curves.spikes import mark_spike_onsets
from cardiax.errors import InputError
from cardiax.models.model import Model, Values
from cardiax.simulation.protocols import Clamp
from cardiax.simulation.rules import evaluate_vector_field
from cardiax.simulation.simulate import simulate
from cardiax.simulation.solver import Solver

type State = Float[np.ndarray | Array, " state"]
type Trajectory = Float[np.ndarray, "time state"]
type Jacobians = Float[np.ndarray, "segment state state"]

# Simulations of these lengths are tried in turn. The first half of each is a discarded transient.
SETTLING_SAMPLE_COUNTS = (2**14, 2**17, 2**20)
STEPS_PER_SAMPLE = 4
REST_TOLERANCE = 1e-9
MAX_RELATIVE_INTERVAL_RANGE = 0.01
MAX_AMPLITUDE_DECAY = 0.2

SEGMENT_COUNT = 2048
STEPS_PER_SEGMENT = 128
MAX_NEWTON_ITERATIONS = 12
NEWTON_TOLERANCE = 1e-8
NEWTON_RCOND = 1e-9
MAX_PERIOD_RATIO = 2  # Newton's method has diverged once the period changes by this factor.


class AutonomousSystem(NamedTuple):
    """A model under a constant current, with its state as a vector whose first entry is voltage."""

    model: Model
    params: Values
    current: float

    def simulate_states(
        self, initial: Values | None, times: np.ndarray, step: float | None = None
    ) -> Float[Array, "time state"]:
        protocol = Clamp([0], [self.current])
        solver = Solver(step=step)
        trace = simulate(self.model, protocol, self.params, times, solver=solver, initial=initial)
        return jnp.stack([trace[name] for name in self.model.states], axis=-1)

    def evaluate_rates(self, trajectory: Trajectory) -> tuple[Trajectory, Trajectory]:
        """Return the vector field, and its derivative with respect to the current.

        Args:
            trajectory: The states at which to evaluate both.
        """
        rates, sensitivities = _evaluate_rates(self.model, self.params, self.current, trajectory)
        return np.asarray(rates), np.asarray(sensitivities)

    def unpack_state(self, state: State) -> Values:
        return dict(zip(self.model.states, state, strict=True))

    def make_error(self, reason: str) -> InputError:
        return InputError(
            f"The model {self.model.name!r} does not oscillate steadily at current="
            f"{self.current:g}: {reason}. Change current, params or initial."
        )


class LimitCycle(NamedTuple):
    """One period of a periodic orbit, starting at a spike.

    Attributes:
        trajectory: The state at the boundaries of `SEGMENT_COUNT` equal segments.
        period: The period in ms.
        jacobians: The Jacobian of the flow across each segment.
    """

    trajectory: Trajectory
    period: float
    jacobians: Jacobians

    @property
    def monodromy_matrix(self) -> Float[np.ndarray, "state state"]:
        return reduce(np.matmul, self.jacobians[::-1])


def find_limit_cycle(
    system: AutonomousSystem, initial: Values | None, threshold: float | None
) -> LimitCycle:
    """Simulate until the firing is periodic, then refine the orbit by Newton's method.

    Args:
        system: The model and its current.
        initial, threshold: As for `adjoint`.
    """
    state, period = _approximate_cycle(system, initial, threshold)
    return _refine_cycle(system, state, period)


def locate_spikes(
    voltage: Float[np.ndarray, " sample"], threshold: float, trough: float
) -> Float[np.ndarray, " spike"]:
    """Return the fractional index of each spike.

    Args:
        voltage: The samples.
        threshold: A spike is an upward crossing of this voltage.
        trough: The cycle's minimum. Before each spike the voltage must fall halfway to it.
    """
    reset_level = (threshold + trough) / 2
    indices = np.flatnonzero(mark_spike_onsets(voltage, threshold, reset_level)) + 1
    indices = indices[indices > np.argmax(voltage < reset_level)]
    return indices - (voltage[indices] - threshold) / (voltage[indices] - voltage[indices - 1])


def _approximate_cycle(
    system: AutonomousSystem, initial: Values | None, threshold: float | None
) -> tuple[State, float]:
    """Simulate until the intervals are equal, and return the state at a spike and the period.

    Args:
        system, initial, threshold: As for `find_limit_cycle`.
    """
    dt = STEPS_PER_SAMPLE * system.model.step
    voltage_name = system.model.states[0]
    for sample_count in SETTLING_SAMPLE_COUNTS:
        times = dt * np.arange(sample_count // 2, sample_count)
        trajectory = np.asarray(system.simulate_states(initial, times))
        if not np.isfinite(trajectory).all():
            raise system.make_error("its solution is not finite")
        voltage = trajectory[:, 0]
        trough = voltage.min()
        peak = voltage.max()
        if _is_at_rest(trajectory):
            raise system.make_error(f"it comes to rest at {voltage_name} = {peak:.4g}")
        level = _choose_threshold(system.model, trough, peak) if threshold is None else threshold
        spikes = locate_spikes(voltage, level, trough)
        intervals = np.diff(spikes)
        if len(intervals) < 2:
            reason = (
                f"{voltage_name} ranges from {trough:.4g} to {peak:.4g} without repeatedly "
                f"crossing the threshold {level:.4g}"
            )
        # One sample is allowed for the error in the spike times.
        elif np.ptp(intervals) > MAX_RELATIVE_INTERVAL_RANGE * intervals.mean() + 1:
            reason = f"its intervals differ by up to {dt * np.ptp(intervals):.3g} ms"
        elif voltage[int(spikes[-2]) :].max() < peak - MAX_AMPLITUDE_DECAY * (peak - trough):
            reason = "its oscillation decays"
        else:
            indices = np.arange(len(trajectory))
            other_states = [np.interp(spikes[-1], indices, column) for column in trajectory.T[1:]]
            return np.append(level, other_states), float(dt * intervals.mean())
    raise system.make_error(reason)


def _is_at_rest(trajectory: Trajectory) -> bool:
    magnitudes = REST_TOLERANCE + np.abs(trajectory).max(axis=0)
    return bool((np.ptp(trajectory, axis=0) <= REST_TOLERANCE * magnitudes).all())


def _choose_threshold(model: Model, trough: float, peak: float) -> float:
    has_overshoot = model.units.get(model.states[0]) == "mV" and trough < 0 < peak
    return 0.0 if has_overshoot else (trough + peak) / 2


def _refine_cycle(system: AutonomousSystem, state: State, initial_period: float) -> LimitCycle:
    """Solve for the state and the period of a closed orbit by Newton's method.

    Args:
        system: The model and its current.
        state: The approximate state at a spike.
        initial_period: The approximate period in ms.
    """
    period = initial_period
    for _ in range(MAX_NEWTON_ITERATIONS):
        cycle = _linearize_flow(system, state, period)
        # The last two terms keep the scale of a constant state positive.
        state_scales = np.ptp(cycle.trajectory, axis=0) + 1e-3 * np.abs(state) + 1e-12
        residual = (cycle.trajectory[-1] - state) / state_scales
        if np.abs(residual).max() < NEWTON_TOLERANCE:
            return cycle
        # The voltage is fixed at the threshold, and the period replaces it as the first unknown.
        jacobian = cycle.monodromy_matrix - np.eye(len(state))
        rates, _ = system.evaluate_rates(cycle.trajectory)
        jacobian[:, 0] = rates[-1]
        if not np.isfinite(jacobian).all():
            break
        unknown_scales = np.append(period, state_scales[1:])
        scaled_jacobian = jacobian * unknown_scales / state_scales[:, None]
        update = unknown_scales * np.linalg.lstsq(scaled_jacobian, -residual, NEWTON_RCOND)[0]
        state = state + np.append(0, update[1:])
        period += float(update[0])
        if not initial_period / MAX_PERIOD_RATIO < period < MAX_PERIOD_RATIO * initial_period:
            break
    raise system.make_error("its trajectory does not converge to a closed orbit")


def _linearize_flow(system: AutonomousSystem, state: State, period: float) -> LimitCycle:
    """Simulate one `period` from `state`, and differentiate the flow across each segment."""
    times = np.linspace(0, period, SEGMENT_COUNT + 1)
    step = min(times[1] / STEPS_PER_SEGMENT, system.model.step)
    trajectory = np.asarray(system.simulate_states(system.unpack_state(state), times, step))

    def advance_segment(start: State) -> Array:
        return system.simulate_states(system.unpack_state(start), times[1:2], step)[0]

    jacobians = np.asarray(jax.vmap(jax.jacfwd(advance_segment))(trajectory[:-1]))
    return LimitCycle(trajectory, period, jacobians)


@partial(jax.jit, static_argnums=0)
def _evaluate_rates(
    model: Model, params: Values, current: float, trajectory: Trajectory
) -> tuple[Array, Array]:
    def evaluate_field(state: State, current: Array) -> Array:
        states = dict(zip(model.states, state, strict=True))
        rates = evaluate_vector_field(model, states, params, current, False)
        return jnp.array([rates[name] for name in model.states])

    def differentiate_field(state: State) -> tuple[Array, Array]:
        return jax.jvp(partial(evaluate_field, state), (current,), (1.0,))

    return jax.vmap(differentiate_field)(trajectory)
