"""Simulation in double precision while JAX is set to single, also under `jit`, `vmap` and `grad`.

JAX batches, differentiates and lowers a traced function after `jax.enable_x64` has exited, and then
truncates its operations. The simulation is therefore one primitive, whose rules enter that context.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import Tracer
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import batching, mlir
from jaxtyping import Array

from cardiax.models.model import Values

type TracedInputs = dict[tuple[str, str], Array]
"""The inputs that are tracers, by the name of their argument and their key in it."""
type SampleFunction = Callable[[TracedInputs], Any]
"""Returns a pytree of arrays with the batch axes of the inputs, and time as the last axis."""

TIMES_KEY = ("times", "")


def has_tracer(values: Any) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(values))


def is_tracing(*values: Any) -> bool:
    # Under `jit` even an operation on a constant is traced, though all of `values` are concrete.
    return has_tracer((values, lax.neg(np.float32(1))))


def simulate_in_double_precision(
    simulate: Callable[..., Any], params: Values, times: Any, initial: Values
) -> Any:
    """Call `simulate` in double precision, and round its `Trace` to single.

    Args:
        simulate: Takes the other three arguments by keyword.
        params, initial: As in `simulation.simulate`.
        times: The sample times.
    """
    inputs = {
        TIMES_KEY: times,
        **{("params", name): value for name, value in params.items()},
        **{("initial", name): value for name, value in initial.items()},
    }

    def compute_samples(traced_inputs: TracedInputs) -> Any:
        values = inputs | traced_inputs
        trace = simulate(
            params={name: values["params", name] for name in params},
            times=values[TIMES_KEY],
            initial={name: values["initial", name] for name in initial},
        )
        return replace(trace, time=None)

    traced_inputs = {
        key: jnp.asarray(value, np.float32) for key, value in inputs.items() if has_tracer(value)
    }
    trace = _compute_rounded_samples(compute_samples, traced_inputs)
    return replace(trace, time=jnp.asarray(times, np.float32))


def _call_and_round(function: Callable[[Any], Any], inputs: Any) -> Any:
    def call_function(inputs: Any) -> Any:
        return jax.tree.map(lambda values: values.astype(np.float32), function(inputs))

    with jax.enable_x64(True):
        if not is_tracing(inputs):
            return call_function(inputs)
        jaxpr, output_shapes = jax.make_jaxpr(call_function, return_shape=True)(inputs)
    outputs = _call_primitive.bind(
        *jax.tree.leaves(inputs), body=jaxpr_as_fun(jaxpr), output_types=tuple(jaxpr.out_avals)
    )
    return jax.tree.unflatten(jax.tree.structure(output_shapes), outputs)


def _evaluate_call(*inputs: Array, body: Callable[..., Any], **_: Any) -> list[Array]:
    with jax.enable_x64(True):
        return body(*inputs)


def _lower_call(context: Any, *inputs: Any, body: Callable[..., Any], **_: Any) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(body, multiple_results=True)(context, *inputs)


def _batch_call(inputs: Any, in_axes: Any, body: Callable[..., Any], **_: Any) -> tuple[Any, Any]:
    batched_body = jax.vmap(body, tuple(in_axes))
    outputs = _call_and_round(lambda inputs: batched_body(*inputs), inputs)
    return outputs, [0] * len(outputs)


_call_primitive = Primitive("call_in_double_precision")
_call_primitive.multiple_results = True
_call_primitive.def_impl(_evaluate_call)
_call_primitive.def_abstract_eval(lambda *_, body, output_types: output_types)
mlir.register_lowering(_call_primitive, _lower_call)
batching.primitive_batchers[_call_primitive] = _batch_call

_compute_rounded_samples = jax.custom_jvp(_call_and_round, nondiff_argnums=(0,))


@partial(_compute_rounded_samples.defjvp, symbolic_zeros=True)
def _compute_samples_jvp(function: SampleFunction, primals: Any, tangents: Any) -> tuple[Any, Any]:
    """Multiply the tangents by rounded derivatives, so that a backward pass is in single precision.

    Each sample depends on one element of each input. Its derivative with respect to that element
    therefore equals its derivative with respect to an offset of the whole input.
    """
    aligned_tangents = {
        key: tangent if key == TIMES_KEY else tangent[..., None]
        for key, tangent in tangents[0].items()
        if not isinstance(tangent, SymbolicZero)
    }

    def compute_slopes(inputs: TracedInputs) -> tuple[Any, Any]:
        def call_with_offsets(offsets: TracedInputs) -> tuple[Any, Any]:
            samples = function(inputs | {key: inputs[key] + offsets[key] for key in offsets})
            return samples, samples

        return jax.jacfwd(call_with_offsets, has_aux=True)(dict.fromkeys(aligned_tangents, 0.0))

    def compute_tangent(_: Array, slopes: TracedInputs) -> Any:
        return sum(slopes[key] * tangent for key, tangent in aligned_tangents.items())

    slopes, samples = _compute_rounded_samples(compute_slopes, primals[0])
    return samples, jax.tree.map(compute_tangent, samples, slopes)
