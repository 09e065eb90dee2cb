"""Simulated experiments on a noisy cell, by its phase equation or by its full model.

The intrinsic noise is a white current with <xi(t) xi(s)> = 2 sigma^2 delta(t - s). It is held
constant over each time step, which converges to the Stratonovich interpretation of the equations.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from cardiax._parallel.batches import jit_for_platform
from cardiax._parallel.devices import use_double_precision
from cardiax._validation import (
    require_known,
    require_non_negative,
    require_positive,
    to_finite_array,
)
from cardiax.errors import InputError
from cardiax.models.model import Model, Names, Values
from cardiax.prc.curve import PhaseResponse
from cardiax.prc.limit_cycle import locate_spikes
from cardiax.prc.oscillator import Oscillator
from cardiax.simulation.scan import solve
from cardiax.simulation.schedule import Schedule, Segments
from cardiax.simulation.solver import Solver

Equations = Literal["phase", "full"]
type TrialIndices = Int[np.ndarray, " trial"]
type Currents = Float[np.ndarray, "trial sample"]
type Spikes = Float[np.ndarray, " spike"]

STEPS_PER_CYCLE = 500
TIMEOUT_CYCLES = 3  # A pulse trial with no spike within this many periods gives NaN.
LOOKUP_TABLE_SIZE = 4096  # The phase equation interpolates its curve between this many phases.
MAX_BATCH_TRIALS = 64
MAX_BATCH_STEPS = 2**22  # A longer trial is simulated alone.
MAX_TRIAL_STEPS = 20_000_000
MAX_TOTAL_STEPS = 2_000_000_000


class _System(NamedTuple):
    """The equations to solve, and the function that locates spikes in their first state."""

    model: Model
    params: Values
    initial: Values
    holding_current: float
    locate_spikes: Callable[[np.ndarray], Spikes]


def simulate_spikes(
    cell: PhaseResponse,
    currents: ArrayLike,
    dt: float,
    *,
    sigma: float,
    equations: Equations = "phase",
    seed: int = 0,
) -> list[Spikes]:
    """Each trial's spike times in ms, as `from_spikes` takes them. A trial starts at a spike.

    Args:
        cell: Any curve. For the "full" equations, the result of `adjoint`.
        currents: An array of shape (trial, sample), which is added to the cell's constant current.
        dt: The time for which each sample is held, in ms.
        sigma: The cell's intrinsic noise, as in `Estimate.sigma`.
        equations: "phase" is dphase/dt = (1 + Z(phase) current) / period, and "full" the model.
        seed: The random seed of the intrinsic noise.
    """
    require_positive(dt=dt)
    samples = np.atleast_2d(to_finite_array("currents", currents))
    if samples.ndim != 2 or not samples.size:
        raise InputError(f"currents must have the shape (trial, sample), not {samples.shape}.")
    steps_per_sample = math.ceil(dt * STEPS_PER_CYCLE / cell.period)

    def build_currents(trial_indices: TrialIndices) -> Currents:
        return samples[trial_indices].repeat(steps_per_sample, axis=1)

    shape = (len(samples), samples.shape[1] * steps_per_sample)
    step = dt / steps_per_sample
    spike_trains = _simulate_trials(cell, build_currents, shape, step, sigma, equations, seed)
    return [np.append(0, times) for times in spike_trains]


def simulate_pulses(
    cell: PhaseResponse,
    onsets: ArrayLike,
    *,
    amplitude: ArrayLike,
    duration: float,
    sigma: float,
    equations: Equations = "phase",
    seed: int = 0,
) -> Float[np.ndarray, "*batch"]:
    """The interspike interval in ms of each pulse trial, or NaN if it exceeds three periods.

    Args:
        onsets: The time from a spike to the start of each pulse, in ms, of any shape.
        amplitude: The current of each pulse, broadcast with `onsets`. 0 gives an unperturbed
            interval.
        duration: The pulse's duration in ms.
        cell, sigma, equations, seed: As for `simulate_spikes`.
    """
    require_positive(duration=duration)
    onset_times, amplitudes = np.broadcast_arrays(
        to_finite_array("onsets", onsets), to_finite_array("amplitude", amplitude)
    )
    dt = cell.period / STEPS_PER_CYCLE
    step_count = TIMEOUT_CYCLES * STEPS_PER_CYCLE
    step_edges = np.arange(step_count + 1) * dt

    def build_currents(trial_indices: TrialIndices) -> Currents:
        elapsed = np.clip(step_edges - onset_times.flat[trial_indices][:, None], 0, duration)
        return amplitudes.flat[trial_indices][:, None] * np.diff(elapsed) / dt

    shape = (onset_times.size, step_count)
    spike_trains = _simulate_trials(cell, build_currents, shape, dt, sigma, equations, seed)
    intervals = [times[0] if times.size else np.nan for times in spike_trains]
    return np.reshape(intervals, onset_times.shape)


def _simulate_trials(
    cell: PhaseResponse,
    build_currents: Callable[[TrialIndices], Currents],
    shape: tuple[int, int],
    dt: float,
    sigma: float,
    equations: Equations,
    seed: int,
) -> Iterator[Spikes]:
    """Yield the spike times of each trial, simulated in batches.

    Args:
        build_currents: Returns the current at each step of the given trials.
        shape: The number of trials and the number of steps in each.
        dt: The duration of a step in ms.
        cell, sigma, equations, seed: As for `simulate_spikes`.
    """
    require_known("equations", equations, get_args(Equations))
    require_non_negative(sigma=sigma)
    trial_count, step_count = shape
    if step_count > MAX_TRIAL_STEPS or trial_count * step_count > MAX_TOTAL_STEPS:
        raise InputError(
            f"{trial_count:,} trials of {step_count:,} steps exceed the limits of "
            f"{MAX_TRIAL_STEPS:,} steps per trial and {MAX_TOTAL_STEPS:,} in total. Check that dt "
            "is in ms, or split the experiment."
        )
    system = _build_system(cell, equations)
    solver_step = min(dt, system.model.step)
    batch_size = max(min(trial_count, MAX_BATCH_STEPS // step_count, MAX_BATCH_TRIALS), 1)
    # A separate stream, so that the noise is independent of a stimulus drawn from the same seed.
    rng = np.random.default_rng([seed, *b"cell noise"])
    for start in range(0, trial_count, batch_size):
        # The last batch repeats its last trial, so that every batch uses the same compiled code.
        trial_indices = np.minimum(np.arange(start, start + batch_size), trial_count - 1)
        currents = system.holding_current + build_currents(trial_indices)
        currents += sigma * math.sqrt(2 / dt) * rng.standard_normal(currents.shape)
        with use_double_precision():
            traces = np.asarray(
                _solve_batch(system.model, system.params, system.initial, currents, dt, solver_step)
            )
        if not np.isfinite(traces).all():
            raise InputError(
                f"The simulation is unstable. Use a weaker current, or a sigma below {sigma:g}."
            )
        for trace in traces[: trial_count - start]:
            yield dt * system.locate_spikes(trace)


def _build_system(cell: PhaseResponse, equations: Equations) -> _System:
    if equations == "phase":
        # Two extra entries, because `phase % 1` can round to 1.
        table = cell(np.arange(LOOKUP_TABLE_SIZE + 2) / LOOKUP_TABLE_SIZE)
        params = {"table": table, "period": float(cell.period)}
        return _System(PHASE_MODEL, params, {"phase": 0.0}, 0.0, _locate_cycle_ends)
    if not isinstance(cell, Oscillator):
        raise InputError(
            f"equations='full' needs a model, but cell is a {type(cell).__name__}. "
            "Pass the result of cx.prc.adjoint."
        )
    threshold = cell.state[cell.model.states[0]]
    locate = partial(locate_spikes, threshold=threshold, trough=cell.trough)
    return _System(cell.model, cell.params, cell.state, cell.current, locate)


def _compute_phase_rate(y: Names, p: Names, current: Array) -> Values:
    position = y.phase % 1 * LOOKUP_TABLE_SIZE
    index = position.astype(jnp.int32)
    response = p.table[index] + (position - index) * (p.table[index + 1] - p.table[index])
    return {"phase": (1 + response * current) / p.period}


# The model's step is large, so that `STEPS_PER_CYCLE` alone determines the step.
PHASE_MODEL = Model(_compute_phase_rate, name="phase", initial={"phase": 0.0}, params={}, step=1e9)


def _locate_cycle_ends(phase: Float[np.ndarray, " sample"]) -> Spikes:
    """Invert the running maximum of `phase` at 1, 2, 3, ..., as fractional indices."""
    cycles = np.arange(1, int(phase.max()) + 1)
    indices = np.searchsorted(np.maximum.accumulate(phase), cycles)
    return indices - (phase[indices] - cycles) / (phase[indices] - phase[indices - 1])


@partial(jit_for_platform, static_argnums=0)
def _solve_batch(
    model: Model, params: Values, initial: Values, currents: Array, dt: float, solver_step: float
) -> Float[Array, "trial sample"]:
    """Return the model's first state in each trial, with one segment for each current sample.

    Args:
        model, params, initial: As in `_System`.
        currents: The total current, of shape (trial, sample).
        dt: The duration of a sample in ms.
        solver_step: The maximum integration step in ms.
    """
    name = model.states[0]
    sample_indices = jnp.arange(currents.shape[1])
    durations = jnp.full(sample_indices.shape, dt)
    steps = jnp.full(sample_indices.shape, solver_step)

    def solve_trial(current: Array) -> Array:
        schedule = Schedule(Segments(durations, steps, current, None), sample_indices)
        states = solve(model, Solver(), params, initial, schedule, durations)
        return jnp.append(initial[name], states[name])

    return jax.vmap(solve_trial)(currents)
