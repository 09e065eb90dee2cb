"""Conduction velocity: how fast a wave travels along a cable of identical cells."""

import math
import warnings
from collections import Counter

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from cardiax._validation import (
    require_count,
    require_increasing,
    require_positive,
    to_finite_array,
)
from cardiax.analysis.restitution import validate_cycle_lengths
from cardiax.errors import InputError
from cardiax.models import get_model
from cardiax.models.model import Model, Values, require_initial_voltage_in_span
from cardiax.posterior.posterior import Posterior
from cardiax.simulation.limits import compute_batch_shape, validate_work
from cardiax.simulation.propagation import (
    DEFAULT_DIFFUSIVITY,
    DEFAULT_DX_CM,
    DEFAULT_POSITIONS_CM,
    Measurement,
    Outcome,
    Tissue,
    measure_cables,
)
from cardiax.simulation.solver import Solver

DEFAULT_DRAWS = 32
DEFAULT_BEATS = 20
MAX_CABLE_COUNT = 10**6
MAX_NODE_COUNT = 20_000
MIN_PROBE_SEPARATION_NODES = 8
MAX_DX_DIFFUSION_LENGTHS = 1.0
"""On a coarser grid than this multiple of sqrt(D * 1 ms), a front can stall between nodes."""
MIN_POSITION_DIFFUSION_LENGTHS = 12.0
"""A first position below this multiple of sqrt(D * 1 ms) leaves too little cable to stimulate."""


def compute_conduction_velocity(
    source: Posterior | Model | str,
    cycle_lengths: ArrayLike | None = None,
    params: Values | None = None,
    *,
    diffusivity: float = DEFAULT_DIFFUSIVITY,
    dx: float = DEFAULT_DX_CM,
    positions: tuple[float, float] = DEFAULT_POSITIONS_CM,
    beats: int = DEFAULT_BEATS,
    draws: int = DEFAULT_DRAWS,
) -> Float[np.ndarray, "draw length"]:
    """Compute the conduction velocity in a monodomain cable that is stimulated at one end.

    Args:
        source: A posterior, a model, or the name of a built-in model. Of a posterior with several
            conditions, pass `posterior.condition(name)`.
        cycle_lengths: The pacing intervals in ms, from 20 to 60,000. By default the result has one
            column, for a single wave in a cable at rest.
        params: For a model, the parameters that differ from their nominal values. Arrays are
            broadcast together and flattened, and give one row each.
        diffusivity: The diffusion coefficient D in cm^2/ms. The velocity is proportional to its
            square root.
        dx: The distance between nodes in cm. It is halved for a draw whose front is too steep.
        positions: The two distances from the stimulated end between which to measure, in cm.
        beats: The most stimuli at each cycle length. Pacing stops once the rhythm is periodic.
        draws: For a posterior, the number of draws to simulate.

    Returns:
        The velocity in cm/s, with shape (draw, cycle length). Under pacing it is the mean of the
        last two beats, which differ in alternans. It is NaN unless each stimulus gives exactly one
        wave: without conduction, in 2:1 or any other block, and if the cells fire by themselves.
    """
    lengths = [None] if cycle_lengths is None else validate_cycle_lengths(cycle_lengths).tolist()
    require_count("beats", beats, 6, 10_000)
    model, solver, rows = resolve_source(source, params, draws)
    tissue = Tissue(model, solver, diffusivity, dx, _validate_positions(positions))
    _validate_grid(tissue)
    measurements = measure_velocities(tissue, rows, lengths, beats)

    outcome_counts = Counter(measurement.outcome for measurement in measurements)
    if outcome_counts[Outcome.DIVERGED]:
        warnings.warn(
            f"{outcome_counts[Outcome.DIVERGED]} of {len(measurements)} cables diverged, and their "
            f"velocity is NaN. Check the parameters of {model.name}, and list its gates in stiff=.",
            RuntimeWarning,
            stacklevel=2,
        )
    velocities = [measurement.velocity for measurement in measurements]
    return np.reshape(velocities, (len(rows), len(lengths)))


def resolve_source(
    source: Posterior | Model | str, params: Values | None, draws: int
) -> tuple[Model, Solver, Float[np.ndarray, "draw parameter"]]:
    """Return the model, its numerics, and a row of all its parameters for each cable.

    Args:
        source, params, draws: As in `compute_conduction_velocity`.
    """
    if not isinstance(source, Posterior):
        model = get_model(source)
        solver = Solver()
    elif params is None:
        model = source.model
        solver = source.experiment.solver
        params = source.params(draws)
    else:
        raise InputError(
            f"params sets {list(params)}, but source is a posterior, which supplies the "
            "parameters. Omit params, or pass a model."
        )
    values = {
        name: to_finite_array(f"params[{name!r}]", value)
        for name, value in model.with_nominal(params).items()
    }
    shape = compute_batch_shape(values)
    row_count = math.prod(shape)
    require_count("The number of parameter sets", row_count, 1, MAX_CABLE_COUNT)
    rows = np.empty((row_count, len(values)))
    for index, value in enumerate(values.values()):
        rows[:, index] = np.broadcast_to(value, shape).ravel()
    return model, solver, rows


def measure_velocities(
    tissue: Tissue,
    rows: Float[np.ndarray, "draw parameter"],
    cycle_lengths: list[float] | list[None],
    beat_count: int = DEFAULT_BEATS,
) -> list[Measurement]:
    """Call `measure_cables`, unless the model has no usable span or the work is over the limit.

    Args:
        tissue: The cable.
        rows: The model's parameters, as `resolve_source` returns them.
        cycle_lengths: The pacing intervals in ms, or `[None]` for a wave at rest.
        beat_count: The most stimuli at each cycle length.
    """
    require_initial_voltage_in_span(tissue.model, "For a cable")
    work = len(rows) * sum(tissue.estimate_work(length, beat_count) for length in cycle_lengths)
    validate_work(
        work,
        f"{len(rows):,} draws at {len(cycle_lengths)} cycle lengths with beats={beat_count} and "
        f"dx={tissue.dx:g}",
        "Use fewer draws, cycle_lengths or beats, or a larger dx.",
    )
    return measure_cables(tissue, rows, cycle_lengths, beat_count)


def _validate_positions(positions: ArrayLike) -> tuple[float, float]:
    values = to_finite_array("positions", positions)
    if values.shape != (2,):
        raise InputError(f"positions must be two distances in cm, not {positions!r}.")
    require_increasing("positions", values)
    return float(values[0]), float(values[1])


def _validate_grid(tissue: Tissue) -> None:
    require_positive(diffusivity=tissue.diffusivity, dx=tissue.dx)
    near, far = tissue.positions
    diffusion_length = tissue.diffusivity**0.5
    min_position = MIN_POSITION_DIFFUSION_LENGTHS * diffusion_length
    if near < min_position:
        raise InputError(
            f"positions must start at {min_position:.3g} cm or more for "
            f"diffusivity={tissue.diffusivity:g} cm^2/ms, not at {near:g}, so that a wave forms "
            "before it is measured. Scale positions and dx with the square root of diffusivity."
        )
    max_dx = min(
        MAX_DX_DIFFUSION_LENGTHS * diffusion_length, (far - near) / MIN_PROBE_SEPARATION_NODES
    )
    if tissue.dx > max_dx:
        raise InputError(
            f"dx must be at most {max_dx:.3g} cm for diffusivity={tissue.diffusivity:g} cm^2/ms "
            f"and positions={tissue.positions}, not {tissue.dx:g}."
        )
    if tissue.length > MAX_NODE_COUNT * tissue.dx:
        raise InputError(
            f"dx={tissue.dx:g} divides a cable of {tissue.length:g} cm into more than "
            f"{MAX_NODE_COUNT:,} nodes. Use a larger dx, or smaller positions."
        )
