"""The limits on the size of simulations. Each is checked before anything of that size exists."""

import numpy as np

from cardiax.errors import InputError
from cardiax.models.model import Model, Values
from cardiax.simulation.solver import Solver

MAX_STEP_COUNT = 1e9
MAX_SAMPLE_COUNT = 50_000_000
MAX_VALUE_COUNT = 2**29
"""The most values in the result of one call: 4 GiB in double precision."""
MAX_STATE_UPDATES = 1e12
"""The limit on the estimated work of an analysis. An update is one step of one state."""


def validate_step_count(model: Model, solver: Solver, end_time: float) -> None:
    """Reject a solve of more than `MAX_STEP_COUNT` steps.

    Args:
        model, solver: Determine the step size.
        end_time: The end of the solve in ms. Infinity, for an unknown end, is accepted.
    """
    step = solver.step or model.step
    if np.isfinite(end_time) and end_time * solver.refine / step > MAX_STEP_COUNT:
        raise InputError(
            f"Reaching {end_time:g} ms with step={step:g} and refine={solver.refine:g} takes more "
            f"than {MAX_STEP_COUNT:,.0f} steps. Check that times are in ms and count from the "
            "first stimulus, or increase step."
        )


def validate_sample_count(count: float) -> None:
    """Reject a solve whose `count` of samples is above `MAX_SAMPLE_COUNT`."""
    if count > MAX_SAMPLE_COUNT:
        raise InputError(
            f"The simulation has {count:,.0f} samples, and the limit is {MAX_SAMPLE_COUNT:,}. Pass "
            "times with fewer, such as those of the last beats, or shorten the protocol."
        )


def validate_value_count(simulation_count: int, sample_count: int, state_count: int = 1) -> None:
    """Reject a result of more than `MAX_VALUE_COUNT` values.

    Args:
        simulation_count, sample_count, state_count: The shape of the result.
    """
    value_count = simulation_count * sample_count * state_count
    if value_count > MAX_VALUE_COUNT:
        raise InputError(
            f"{simulation_count:,} simulations of {sample_count:,} samples hold {value_count:,} "
            f"values, and the limit is {MAX_VALUE_COUNT:,}. Use fewer times, or fewer parameter "
            "sets in each call."
        )


def validate_work(state_updates: float, description: str, remedy: str) -> None:
    """Reject an analysis of more than `MAX_STATE_UPDATES`.

    Args:
        state_updates: Its estimated work.
        description: The arguments that determine the work, as the subject of the message.
        remedy: The last sentence of the message.
    """
    if state_updates > MAX_STATE_UPDATES:
        raise InputError(
            f"{description} take about {state_updates:.1e} state updates, and the limit is "
            f"{MAX_STATE_UPDATES:.0e}. {remedy}"
        )


def compute_batch_shape(params: Values, initial: Values | None = None) -> tuple[int, ...]:
    """Return the shape that the inputs of a batch broadcast to.

    Args:
        params, initial: As in `simulate`.
    """
    named_values = [*params.items(), *(initial or {}).items()]
    shapes = [(name, shape) for name, value in named_values if (shape := np.shape(value))]
    try:
        return np.broadcast_shapes(*(shape for _, shape in shapes))
    except ValueError:
        arguments = "params and initial" if initial else "params"
        raise InputError(
            f"The arrays in {arguments} must broadcast together, but have shapes {dict(shapes)}."
        ) from None
