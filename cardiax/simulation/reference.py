"""The adaptive reference solver: Diffrax's Tsit5 (Tsitouras 2011)."""

import jax.numpy as jnp

from cardiax.models.model import Model, Values
from cardiax.simulation.rules import evaluate_vector_field
from cardiax.simulation.schedule import Segments, compute_current
from cardiax.simulation.solver import Solver

MAX_STEPS_PER_SEGMENT = 1_000_000
MIN_TOLERANCE_EPSILONS = 10
"""The smallest tolerance, as a multiple of the machine epsilon."""


def integrate_segment_adaptively(
    model: Model, solver: Solver, params: Values, state: Values, segment: Segments
) -> Values:
    """Integrate over one segment with adaptive steps.

    Args:
        model: The model.
        solver: The tolerance and the treatment of switches.
        params: The value of every parameter.
        state: The state at the start of the segment.
        segment: One segment, whose fields are scalars. Its step is the initial step size.

    Returns:
        The state at the end of the segment, or NaN if the solve fails.
    """
    import diffrax

    def compute_rates(elapsed: float, y: Values, _: None) -> Values:
        current = compute_current(segment, elapsed)
        rates = evaluate_vector_field(model, y, params, current, solver.smooth)
        return {name: jnp.asarray(rates[name], y[name].dtype) for name in y}

    epsilon = float(jnp.finfo(segment.length.dtype).eps)
    tolerance = max(solver.tolerance, MIN_TOLERANCE_EPSILONS * epsilon)
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(compute_rates),
        diffrax.Tsit5(),
        t0=0.0,
        t1=segment.length,
        dt0=segment.step,
        y0=state,
        stepsize_controller=diffrax.PIDController(rtol=tolerance, atol=tolerance),
        adjoint=diffrax.ForwardMode(),
        max_steps=MAX_STEPS_PER_SEGMENT,
        throw=False,
    )
    is_successful = solution.result == diffrax.RESULTS.successful
    return {
        name: jnp.where(is_successful, values[-1], jnp.nan) for name, values in solution.ys.items()
    }
