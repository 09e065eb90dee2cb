"""The limit cycle of an ionic model at its nominal parameters, from which every solve starts.

Sodium and potassium take hundreds of beats to settle, and where they settle depends on the
conductances. A solve therefore starts from the nominal cell's state after long pacing, and corrects
it by the jumps of `simulation.extrapolation`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cardiax.curves.biomarkers import measure_biomarkers
from cardiax.models.model import Model, Values
from cardiax.problem.storable import Storable
from cardiax.simulation.extrapolation import Extrapolation, extrapolate_state
from cardiax.simulation.protocols import Pacing, Protocol, Pulse, build_pacing_ramp
from cardiax.simulation.schedule import Schedule
from cardiax.simulation.simulate import simulate

type State = Float[np.ndarray, " state"]
type Matrix = Float[np.ndarray, "state state"]

PERIOD_BEATS = 2
"""A period has two beats, so that alternans is not taken for drift."""
JUMP_COUNT = 3
EXTRAPOLATED_PERIODS = 250
"""A jump stands for this many periods. It is finite, since conserved charge has no fixed point."""
JUMP_LEAD_MS = 1e-3
"""The segment that ends a period is the one that covers this long before its end."""

NOMINAL_BEATS = 1000
RAMP_BEATS = 20
SETTLING_PERIODS = 10
"""After the ramp, the fast states settle for this long before the period map is linearized."""
NOMINAL_JUMP_PERIODS = 50
"""Of each this many periods, the nominal cell solves the first and the last."""
CYCLE_LENGTH_FACTORS = (1.0, 1.25, 1.5, 2.0, 3.0, 5.0)
"""The nominal cell is paced at the first of these multiples of a cycle length that it follows."""
CAPTURE_SAMPLES_PER_BEAT = 50
MIN_APD_RATIO = 0.2
"""Of two successive responses, one that is shorter than this fraction of the other is block."""

RELATIVE_DIFFERENCE_STEP = 1e-4
MIN_DIFFERENCE_STEP = 1e-8
MIN_SLOW_PERSISTENCE = 0.05
"""A state is slow if at least this fraction of a change in it remains after one period."""
MAX_CACHED_CYCLES = 256


@dataclass(frozen=True)
class LimitCycle(Storable, kind="limit_cycle", schema={"offset": "offset", "gain": "gain"}):
    """The nominal cell's limit cycle, with states in the order of `Model.states`.

    Attributes:
        offset: The state just before a stimulus, minus the initial state. As a difference it keeps
            the effect of any parameter on the initial state.
        gain: As in `Extrapolation`. The row of a fast state is zero.
    """

    offset: tuple[float, ...]
    gain: tuple[tuple[float, ...], ...]

    @property
    def has_slow_states(self) -> bool:
        return bool(np.any(self.gain))


class LimitCycleStart(NamedTuple):
    """A `LimitCycle` as arrays, with the times in ms at which a solve jumps."""

    offset: State
    gain: Matrix
    jump_times: Float[np.ndarray, " jump"]

    def apply(
        self, model: Model, initial_state: Values, schedule: Schedule
    ) -> tuple[dict[str, Array], Schedule]:
        """Return the state to start from, and the schedule with its jumps.

        Args:
            model: Supplies the order of the states.
            initial_state: The model's own state at time 0.
            schedule: The schedule of an even train.
        """
        start = {name: initial_state[name] + self.offset[i] for i, name in enumerate(model.states)}
        segment_ends = jnp.cumsum(schedule.segments.length)
        segment_indices = jnp.searchsorted(segment_ends, self.jump_times - JUMP_LEAD_MS)
        return start, schedule._replace(extrapolation=Extrapolation(segment_indices, self.gain))


def stack_limit_cycles(
    cycles: Sequence[LimitCycle], onsets: Sequence[Float[np.ndarray, " stimulus"]]
) -> LimitCycleStart:
    """Stack the starts of several trials along a leading axis.

    Args:
        cycles: The limit cycle of each trial.
        onsets: The stimulus times of each trial. Without slow states, they may end before a jump.
    """
    jump_indices = PERIOD_BEATS * np.arange(1, JUMP_COUNT + 1)
    return LimitCycleStart(
        np.array([cycle.offset for cycle in cycles]),
        np.array([cycle.gain for cycle in cycles]),
        np.array([times.take(jump_indices, mode="clip") for times in onsets]),
    )


def find_limit_cycle(model: Model, cycle_length: float) -> LimitCycle | None:
    """Pace the nominal cell with its own pulse, or return the cached result.

    Args:
        model: An ionic model.
        cycle_length: The pacing interval in ms. Equal rates differ slightly as measured, so it is
            rounded to two significant digits. The jumps correct for that too.

    Returns:
        None if the cell has no stable response to every stimulus, even at a fifth of the rate.
    """
    rounded_length = float(f"{cycle_length:.2g}")
    cycles = (_compute_limit_cycle(model, rounded_length * x) for x in CYCLE_LENGTH_FACTORS)
    return next(filter(None, cycles), None)


def linearize_limit_cycle(
    model: Model, advance_period: Callable[[State], State], state: State
) -> LimitCycle | None:
    """Compute the gain of the jumps about a fixed point of the period map.

    Args:
        model: Supplies the nominal initial state.
        advance_period: The period map, in double precision.
        state: Its fixed point.

    Returns:
        None if the fixed point is unstable.
    """
    jacobian = _differentiate_period_map(advance_period, state)
    gain = _compute_gain(jacobian, EXTRAPOLATED_PERIODS)
    if gain is None:
        return None
    offset = state - get_nominal_state(model)
    return LimitCycle(tuple(offset.tolist()), tuple(map(tuple, gain.tolist())))


def get_nominal_state(model: Model) -> State:
    """Return the initial state of `model` at its nominal parameters, as a vector."""
    values = model.start(model.params)
    return np.array([values[name] for name in model.states], dtype=float)


def simulate_nominal_states(
    model: Model, protocol: Protocol, state: State, times: Float[np.ndarray, " time"]
) -> Float[np.ndarray, "time state"]:
    """Simulate a model at its nominal parameters.

    Args:
        model, protocol, times: As in `simulate`.
        state: The state at time 0.
    """
    initial = dict(zip(model.states, state, strict=True))
    trace = simulate(model, protocol, times=times, initial=initial)
    return np.column_stack([trace[name] for name in model.states])


@lru_cache(maxsize=MAX_CACHED_CYCLES)
def _compute_limit_cycle(model: Model, cycle_length: float) -> LimitCycle | None:
    with jax.enable_x64(True):
        state = _pace_nominal_cell(model, cycle_length, get_nominal_state(model))
        if state is None:
            return None
        return linearize_limit_cycle(model, partial(_advance_periods, model, cycle_length), state)


def _pace_nominal_cell(model: Model, cycle_length: float, initial_state: State) -> State | None:
    """Return the state after about `NOMINAL_BEATS` beats, or None if the cell skips beats.

    Most beats are extrapolated (projective integration, Gear and Kevrekidis 2003).
    """
    ramp = build_pacing_ramp(cycle_length, RAMP_BEATS, Pulse())
    state = simulate_nominal_states(model, ramp, initial_state, ramp.onsets[-1:] + cycle_length)[-1]
    if not _follows_pacing(model, cycle_length, state):
        return None
    advance = partial(_advance_periods, model, cycle_length)
    state = advance(state, SETTLING_PERIODS)
    jacobian = _differentiate_period_map(advance, state)
    gain = _compute_gain(jacobian, NOMINAL_JUMP_PERIODS - 2)
    for _ in range(NOMINAL_BEATS // (PERIOD_BEATS * NOMINAL_JUMP_PERIODS)):
        if gain is None:  # A perturbation still grows, so the drift cannot be extrapolated.
            state = advance(state, NOMINAL_JUMP_PERIODS)
        else:
            state = advance(np.asarray(extrapolate_state(gain, state, advance(state))))
    return state if _follows_pacing(model, cycle_length, state) else None


def _follows_pacing(model: Model, cycle_length: float, state: State) -> bool:
    """Test whether each stimulus of a period evokes an action potential."""
    train = Pacing(cycle_length, PERIOD_BEATS + 2)
    # Quadratic spacing resolves the upstroke at any cycle length.
    offsets = cycle_length * np.linspace(0, 1, CAPTURE_SAMPLES_PER_BEAT, endpoint=False) ** 2
    times = np.add.outer(train.onsets, offsets).ravel()
    voltage = simulate_nominal_states(model, train, state, times)[:, 0]
    height = model.span[1] - model.span[0]
    biomarkers = measure_biomarkers(
        times, np.sign(height) * voltage, stimuli=train.onsets, height=abs(height)
    )
    apds = biomarkers.apd[1:-1]
    return bool(apds.min() > MIN_APD_RATIO * apds.max())


def _differentiate_period_map(advance_period: Callable[[State], State], state: State) -> Matrix:
    # Finite differences reuse the compiled solve. Compiling its derivative takes far longer.
    steps = np.maximum(RELATIVE_DIFFERENCE_STEP * np.abs(state), MIN_DIFFERENCE_STEP)
    ends = np.array([advance_period(start) for start in [state, *(state + np.diag(steps))]])
    return (ends[1:] - ends[0]).T / steps


def _compute_gain(jacobian: Matrix, period_count: int) -> Matrix | None:
    """Return the gain of a jump over `period_count` periods, or None if their drifts diverge."""
    max_multiplier = 1 + 1 / period_count
    if not np.isfinite(jacobian).all() or abs(np.linalg.eigvals(jacobian)).max() > max_multiplier:
        return None
    gain = np.zeros_like(jacobian)
    for _ in range(period_count):
        gain = jacobian + jacobian @ gain
    is_slow = np.diag(jacobian) >= MIN_SLOW_PERSISTENCE
    return np.where(is_slow[:, None], gain, 0.0)


def _advance_periods(
    model: Model, cycle_length: float, state: State, period_count: int = 1
) -> State:
    # Longer trains would not share one compiled solve.
    train = Pacing(cycle_length, PERIOD_BEATS)
    for _ in range(period_count):
        state = simulate_nominal_states(model, train, state, np.array([train.duration]))[-1]
    return state
