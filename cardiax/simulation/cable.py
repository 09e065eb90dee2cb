"""A monodomain cable with sealed ends: dV/dt = f(V, gates) + D d^2V/dx^2.

By the method of lines, a cable is a `Model` whose states are vectors with one entry for each node,
and `scan.solve` integrates it by the midpoint rule. No schedule can be built in advance, since the
time that a wavefront spends in the cable is the unknown. So the step size is chosen from the state
before each block of steps.
"""

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from cardiax._parallel.batches import jit_for_platform
from cardiax.models.model import Model, Names, Values
from cardiax.simulation.rules import evaluate_vector_field
from cardiax.simulation.scan import solve
from cardiax.simulation.schedule import Schedule, Segments
from cardiax.simulation.solver import Solver


class Stencil(NamedTuple):
    """A second difference: the sum over k of `weights[k - 1]` (V[i + k] - 2 V[i] + V[i - k]).

    Attributes:
        weights: For k = 1, 2 and 3.
        spectral_radius: The largest decay rate of a Fourier mode, in units of D / dx^2.
    """

    weights: tuple[float, float, float]
    spectral_radius: float


FRONT_STENCIL = Stencil((3 / 2, -3 / 20, 1 / 90), 6.05)
"""Of sixth order, for wavefronts that are a few nodes wide."""
SMOOTH_STENCIL = Stencil((1 / 14, 1 / 14, 1 / 14), 0.62)
"""Of second order, and stable at a tenfold step. It applies while there is no wavefront."""
MAX_SMOOTH_DIFFUSION_RATE = 0.01
"""There is no wavefront if D d^2V/dx^2 is everywhere below this many amplitudes per ms."""
WEIGHTS_PARAMETER = "cable.weights"

STABILITY_LIMIT = 1.8
"""The largest product of the step and a decay rate. The midpoint rule is stable up to 2."""
VOLTAGE_CHANGE_PER_STEP = 0.1
"""The target change in amplitudes, for each unit of dx / sqrt(D * 1 ms): 3% on the default grid."""
MAX_VOLTAGE_CHANGE_PER_SAMPLE = 0.5
"""A block with a larger change between two samples, in amplitudes, is repeated."""
MAX_CHATTER = 0.002
"""A voltage that slides along a switch oscillates in proportion to the step. The step is reduced
until that adds less than this many amplitudes to the voltage's total variation in a block."""
STEP_FACTOR = 4.0
"""The step grows by at most this factor after a block, and shrinks by it before a repetition."""
MIN_STEP_FRACTION = 1e-3
"""A solution that needs a step below this fraction of `Cable.front_step` has diverged."""

STEPS_PER_SAMPLE = 4
SAMPLES_PER_BLOCK = 8
MAX_BLOCKS_PER_CALL = 256
TIME_TOLERANCE_MS = 1e-9
FAST_COMPILE_OPTIONS: dict[str, Any] = {
    "xla_backend_optimization_level": 1,
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
    "xla_llvm_disable_expensive_passes": True,
}
"""A report waits for the compilation. These shorten it, and do not slow the loop."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cable:
    """The discretization of a cable.

    Attributes:
        diffusivity: D in cm^2/ms.
        dx: The distance between nodes in cm. Node i is at (i + 1/2) dx.
        max_step: The largest step in ms.
        probe_indices: The nodes whose voltage is sampled.
    """

    diffusivity: float
    dx: float
    max_step: float
    probe_indices: np.ndarray

    @property
    def coupling_rate(self) -> float:
        """D / dx^2, per ms."""
        return self.diffusivity / self.dx**2

    @property
    def front_step(self) -> float:
        """The largest stable step in ms while there is a wavefront."""
        return STABILITY_LIMIT / (FRONT_STENCIL.spectral_radius * self.coupling_rate)

    @property
    def smooth_step(self) -> float:
        """The largest stable step in ms while there is none."""
        return STABILITY_LIMIT / (SMOOTH_STENCIL.spectral_radius * self.coupling_rate)


class CableSolution(NamedTuple):
    """The result of `advance_cable`.

    Attributes:
        state: Each state variable at each node, at the end.
        time: The sample times in ms, after 0 and up to the duration.
        voltage: The voltage at each probe.
    """

    state: Values
    time: Float[np.ndarray, " sample"]
    voltage: Float[np.ndarray, "sample probe"]


class _LoopState(NamedTuple):
    state: Values
    time: Array
    step: Array
    block_count: Array
    samples: Float[Array, "block sample 1+probe"]


def advance_cable(
    model: Model, smooth: bool, cable: Cable, params: Values, state: Values, duration: float
) -> CableSolution:
    """Integrate a cable without a stimulus, in the precision that JAX is set to.

    Args:
        model: The model of each node.
        smooth: As in `Solver`.
        cable: The discretization.
        params: The value of every parameter, which all nodes share.
        state: Each state variable at each node, at time 0.
        duration: The time to integrate for, in ms.

    Raises:
        FloatingPointError: If the solution diverges.
    """
    time = 0.0
    samples = []
    min_step = MIN_STEP_FRACTION * min(cable.front_step, cable.max_step)
    while time < duration - TIME_TOLERANCE_MS:
        result = _run_blocks(model, smooth, cable, params, state, time, float(duration), min_step)
        state = {name: np.asarray(values) for name, values in result.state.items()}
        time = float(result.time)
        if float(result.step) < min_step:
            raise FloatingPointError(f"The cable diverges at a step of {min_step:.2g} ms.")
        samples.append(np.asarray(result.samples)[: int(result.block_count)])
    table = np.concatenate(samples).reshape(-1, 1 + len(cable.probe_indices))
    return CableSolution(state, table[:, 0], table[:, 1:])


@cache
def to_cable_model(model: Model, smooth: bool) -> Model:
    """Vectorize a model over nodes, and add diffusion to the derivative of its voltage.

    The result takes the stencil's weights times D / dx^2 as the parameter `WEIGHTS_PARAMETER`.
    It evaluates its switches at each stage of a step, which is short wherever a front crosses one.

    Args:
        model: The model of each node.
        smooth: As in `Solver`.
    """
    voltage_name = model.states[0]

    def compute_derivatives(y: Names, p: Names, current: Array) -> Values:
        rates = _compute_node_rates(model, smooth, vars(p), vars(y))
        diffusion = _apply_stencil(getattr(p, WEIGHTS_PARAMETER), getattr(y, voltage_name))
        return {**rates, voltage_name: rates[voltage_name] + diffusion}

    def compute_jacobian(y: Names, p: Names, current: Array) -> Any:
        def compute_node_jacobian(state: Values) -> Any:
            assert model.linearised is not None
            arguments = model.switch_arguments(state, vars(p))
            switches = {name: (x >= 0).astype(x.dtype) for name, x in arguments.items()}
            return dict(model.linearised(Names(**state), p, current, **switches))

        return jax.vmap(compute_node_jacobian)(vars(y))

    return replace(
        model,
        field=compute_derivatives,
        linearised=model.linearised and compute_jacobian,
        switches=None,
        rule="midpoint",
    )


def _compute_node_rates(model: Model, smooth: bool, params: Values, state: Values) -> Values:
    def compute_rates(node_state: Values) -> Values:
        return dict(evaluate_vector_field(model, node_state, params, 0.0, smooth))

    return jax.vmap(compute_rates)(state)


def _apply_stencil(weights: Array, voltage: Array) -> Array:
    # A node exchanges no current with a neighbor beyond an end, which seals the ends.
    radius = len(weights)
    node_count = len(voltage)
    node_index = np.arange(node_count)
    # This compiles and runs faster than `jnp.pad`.
    zeros = jnp.zeros(node_count + 2 * radius, voltage.dtype)
    padded = lax.dynamic_update_slice(zeros, voltage, (radius,))
    inflow = jnp.zeros_like(voltage)
    diagonal = jnp.zeros_like(voltage)
    for offset in range(1, radius + 1):
        left = padded[radius - offset :][:node_count]
        right = padded[radius + offset :][:node_count]
        has_both_neighbors = (node_index >= offset) & (node_index < node_count - offset)
        inflow += weights[offset - 1] * (left + right)
        diagonal += weights[offset - 1] * np.where(has_both_neighbors, 2.0, 1.0)
    return inflow - diagonal * voltage


def _compute_max_decay_rate(model: Model, smooth: bool, params: Values, state: Values) -> Any:
    """Compute the largest -df/dV of any node, or 0 if the voltage is updated exponentially."""
    voltage_name = model.states[0]
    if model.linearised or voltage_name in model.stiff:
        return 0.0

    def compute_voltage_rate(voltage: Array) -> Array:
        rates = _compute_node_rates(model, smooth, params, {**state, voltage_name: voltage})
        return jnp.asarray(rates[voltage_name], voltage.dtype)

    voltage = state[voltage_name]
    _, slope = jax.jvp(compute_voltage_rate, (voltage,), (jnp.ones_like(voltage),))
    return jnp.max(-slope, initial=0.0)


@partial(jit_for_platform, options_by_platform={"cpu": FAST_COMPILE_OPTIONS}, static_argnums=(0, 1))
def _run_blocks(
    model: Model,
    smooth: bool,
    cable: Cable,
    params: Values,
    state: Values,
    start_time: Array,
    end_time: Array,
    min_step: Array,
) -> _LoopState:
    """Integrate until `end_time`, until the buffer of samples is full, or until divergence."""
    voltage_name = model.states[0]
    amplitude = model.span[1] - model.span[0]
    target_change = VOLTAGE_CHANGE_PER_STEP * amplitude / jnp.sqrt(cable.coupling_rate)

    def should_continue(loop: _LoopState) -> Array:
        has_capacity = loop.block_count < MAX_BLOCKS_PER_CALL
        return has_capacity & (loop.time < end_time - TIME_TOLERANCE_MS) & (loop.step >= min_step)

    def run_block(loop: _LoopState) -> _LoopState:
        voltage = loop.state[voltage_name]
        diffusion_rate = cable.coupling_rate * jnp.abs(jnp.diff(voltage, 2)).max()
        is_smooth = diffusion_rate < MAX_SMOOTH_DIFFUSION_RATE * amplitude
        weights, spectral_radius = (
            cable.coupling_rate * jnp.where(is_smooth, np.array(first), np.array(second))
            for first, second in zip(SMOOTH_STENCIL, FRONT_STENCIL, strict=True)
        )
        decay_rate = spectral_radius + _compute_max_decay_rate(model, smooth, params, loop.state)
        step = jnp.fmin(jnp.minimum(loop.step, cable.max_step), STABILITY_LIMIT / decay_rate)
        remaining_step = (end_time - loop.time) / (SAMPLES_PER_BLOCK * STEPS_PER_SAMPLE)
        interval = STEPS_PER_SAMPLE * jnp.minimum(step, remaining_step)

        block_params = {**params, WEIGHTS_PARAMETER: weights}
        states = _solve_block(to_cable_model(model, smooth), block_params, loop.state, interval)
        times = loop.time + interval * np.arange(1, SAMPLES_PER_BLOCK + 1)
        samples = jnp.column_stack([times, states[voltage_name][:, cable.probe_indices]])

        differences = jnp.diff(states[voltage_name], axis=0)
        change = jnp.where(jnp.isnan(differences), jnp.inf, jnp.abs(differences)).max()
        is_accepted = change < MAX_VOLTAGE_CHANGE_PER_SAMPLE * amplitude
        next_step = jnp.fmin(STEP_FACTOR * step, interval * target_change / change)
        # The last node is the farthest from a stimulus, and so at rest for the longest.
        chatter = _measure_chatter(states[voltage_name][:, -1])
        chatter_step = jnp.maximum(step * MAX_CHATTER * amplitude / chatter, cable.front_step / 2)
        next_step = jnp.minimum(next_step, chatter_step)
        return _LoopState(
            {name: jnp.where(is_accepted, states[name][-1], loop.state[name]) for name in states},
            jnp.where(is_accepted, times[-1], loop.time),
            jnp.where(is_accepted, next_step, step / STEP_FACTOR),
            loop.block_count + is_accepted.astype(jnp.int32),
            lax.dynamic_update_index_in_dim(loop.samples, samples, loop.block_count, 0),
        )

    buffer = jnp.zeros((MAX_BLOCKS_PER_CALL, SAMPLES_PER_BLOCK, 1 + len(cable.probe_indices)))
    first_step = jnp.minimum(cable.front_step, cable.max_step) / STEP_FACTOR
    start = _LoopState(state, start_time, first_step, jnp.int32(0), buffer)
    return lax.while_loop(should_continue, run_block, start)


def _measure_chatter(voltage: Float[Array, " sample"]) -> Array:
    """Measure by how much the total variation of a node's voltage exceeds its net change."""
    excess = jnp.abs(jnp.diff(voltage)).sum() - jnp.abs(voltage[-1] - voltage[0])
    return jnp.abs(excess)


def _solve_block(cable_model: Model, params: Values, state: Values, interval: Array) -> Values:
    lengths = jnp.full(SAMPLES_PER_BLOCK, interval)
    segments = Segments(lengths, lengths / STEPS_PER_SAMPLE, jnp.zeros_like(lengths), None)
    schedule = Schedule(segments, np.arange(SAMPLES_PER_BLOCK))
    return solve(cable_model, Solver(), params, state, schedule, lengths.cumsum())
