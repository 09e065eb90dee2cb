"""`simulate`: a model's response to a protocol."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jaxtyping import Array, ArrayLike, Float

from cardiax._parallel.devices import select_device
from cardiax._validation import require_increasing, require_known, to_finite_array
from cardiax.errors import InputError
from cardiax.models import get_model
from cardiax.models.model import Model, Values, Variables
from cardiax.simulation import dispatch
from cardiax.simulation.limits import (
    compute_batch_shape,
    validate_sample_count,
    validate_step_count,
    validate_value_count,
)
from cardiax.simulation.precision import has_tracer, is_tracing, simulate_in_double_precision
from cardiax.simulation.protocols import Protocol, VoltageClamp, validate_protocol
from cardiax.simulation.schedule import Schedule, build_schedule, build_stimulus
from cardiax.simulation.solver import Solver


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Trace:
    """The result of a simulation. `trace["h"]` is the state or output h, with time last.

    Attributes:
        time: The sample times in ms.
        states: The values of each state, by name.
        voltage_name: The name of the state that is the voltage.
        height: The approximate amplitude of the model's action potential.
        model, params: What evaluates an output when it is read. None if there is none.
    """

    time: Float[Array, " time"]
    states: dict[str, Float[Array, "*batch time"]]
    voltage_name: str = field(metadata={"static": True})
    height: float = field(metadata={"static": True})
    model: Model | None = field(default=None, metadata={"static": True})
    params: dict[str, Float[Array, "*#batch 1"]] | None = field(default=None, repr=False)

    @property
    def voltage(self) -> Float[Array, "*batch time"]:
        return self.states[self.voltage_name]

    def __getitem__(self, state: str) -> Float[Array, "*batch time"]:
        if self.model is None or self.params is None or state in self.states:
            require_known("state", state, self.states)
            return self.states[state]
        variables = Variables(self.model, self.states, self.params)
        if not isinstance(self.voltage, np.ndarray):
            return variables[state]
        with jax.enable_x64(self.voltage.dtype == np.float64):
            return jax.device_get(variables[state])


def simulate(
    model: Model | str,
    protocol: Protocol,
    params: Values | None = None,
    times: Any = None,
    *,
    solver: Solver | None = None,
    initial: Values | None = None,
) -> Trace:
    """Solve `model` under `protocol`, in the precision that JAX is set to.

    Works under `jit`, `vmap` and `grad`. An imported model or a voltage clamp is always solved in
    double precision, and only the result is rounded. An unstable solve gives NaN or infinity.

    Args:
        model: A model, or the name of a built-in one.
        protocol: The stimulus, such as `Pacing(300)`, or a `VoltageClamp`.
        params: Values that differ from the nominal ones. Arrays are broadcast together and add
            leading batch axes to the result; a large batch runs on all cores.
        times: Non-decreasing sample times in ms, which need not lie on the step grid. By default
            every step of the model, to the end of the protocol.
        solver: The numerical method. By default it is of second order, with exact switches.
        initial: States at time 0 that differ from the model's own. They may be arrays too.
    """
    model = get_model(model)
    solver = solver or Solver()
    for name in initial or {}:
        require_known("state", name, model.states)
    if times is None:
        validate_protocol(protocol)
        validate_step_count(model, solver, protocol.duration)
        validate_sample_count(protocol.duration / model.step)
        times = np.arange(0, protocol.duration, model.step)
    times = validate_sample_times(times)
    simulate_states = partial(_simulate_states, model, protocol, solver)
    requires_double = model.linearised or isinstance(protocol, VoltageClamp)
    if requires_double and jnp.result_type(float) != np.float64:
        # In single precision, published equations can evaluate to 0/0, and the increments of slow
        # concentrations are lost to rounding.
        trace = simulate_in_double_precision(simulate_states, params or {}, times, initial or {})
    else:
        trace = simulate_states(params, times, initial)
    if not (model.outputs or isinstance(protocol, VoltageClamp)):
        return trace
    columns = {
        name: _to_default_float(value)[..., None]
        for name, value in model.with_nominal(params).items()
    }
    return replace(trace, model=model, params=columns)


def _simulate_states(
    model: Model,
    protocol: Protocol,
    solver: Solver,
    params: Values | None,
    times: Any,
    initial: Values | None,
) -> Trace:
    if isinstance(times, Tracer):
        times = _to_default_float(times)
    params = {name: _to_default_float(value) for name, value in model.with_nominal(params).items()}
    initial = {name: _to_default_float(value) for name, value in (initial or {}).items()}
    batch_shape = compute_batch_shape(params, initial)
    validate_value_count(math.prod(batch_shape), len(times), len(model.states))

    end_time = np.inf if isinstance(times, Tracer) else times[-1]
    schedule = build_schedule(build_stimulus(model, protocol, solver, end_time), times)
    times = _to_default_float(times)
    return _compute_trace(model, solver.method, (params, initial), batch_shape, schedule, times)


def validate_sample_times(times: Any) -> Any:
    """Convert sample times to a vector of floats.

    Args:
        times: Finite, non-negative and non-decreasing times in ms. Only the shape of a tracer is
            checked.
    """
    if not isinstance(times, Tracer):
        times = np.asarray(times, dtype=float)
    if times.ndim != 1 or times.size == 0:
        raise InputError(f"times must be a list of one or more times, not shape {times.shape}.")
    validate_sample_count(times.size)
    if isinstance(times, Tracer):
        return _to_default_float(times)
    times = to_finite_array("times", times)
    require_increasing("times", times, strict=False)
    if times[0] < 0:
        raise InputError(f"times must start at 0 ms or later, not at {times[0]:g} ms.")
    return times


def _compute_trace(
    model: Model,
    solver: Solver,
    inputs: dispatch.Inputs,
    batch_shape: tuple[int, ...],
    schedule: Schedule,
    times: Any,
) -> Trace:
    if batch_shape:
        inputs = jax.tree.map(lambda value: _flatten_batch_axes(value, batch_shape), inputs)

    solve_inputs: Any
    device_context: Any
    if is_tracing(inputs, times):
        solve_inputs = dispatch.solve_batch if batch_shape else dispatch.solve_single
        device_context = nullcontext()
    else:
        solve_inputs = dispatch.solve_in_batches if batch_shape else dispatch.solve_padded
        device_context = jax.default_device(select_device(math.prod(batch_shape)))

    with device_context:
        flat_states = solve_inputs(model, solver, inputs, schedule, times)
        states = {
            name: jnp.asarray(values.reshape(*batch_shape, len(times)))
            for name, values in flat_states.items()
        }
        return Trace(jnp.asarray(times), states, model.states[0], model.span[1] - model.span[0])


def _to_default_float(value: ArrayLike) -> Any:
    xp: Any = jnp if has_tracer(value) else np
    # Always copy: JAX caches its conversion of a NumPy array, even across precisions.
    return xp.array(value, dtype=jnp.result_type(float))


def _flatten_batch_axes(value: Any, batch_shape: tuple[int, ...]) -> Any:
    return value.__array_namespace__().broadcast_to(value, batch_shape).reshape(-1)
