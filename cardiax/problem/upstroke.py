"""Aligning a simulated beat on its own upstroke, and smoothing that upstroke.

Recorded beats are aligned on their upstrokes. A simulated one is solved at times from its stimulus,
and its latency depends on the rate and on the pulse. So each sample also reads the solution at
knots around the upstroke, which locate it, and at two neighbors, which move it by the difference.
"""

import math
from itertools import pairwise

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

type Knots = list[Array]
"""Scalars. Operations on them fuse into one kernel, which is faster than reducing a short axis."""

KNOT_OFFSETS = np.array([-2, -1.4, -0.9, -0.6, -0.3, -0.12, 0, 0.12, 0.3, 0.6, 0.9, 1.4, 2])
NEIGHBOR_OFFSETS = np.array([0, -0.5, 0.5])
"""In rise times: from the recorded upstroke, and from a sample."""
UPSTROKE_ALIGNMENT = 0.8
"""The upstroke's own samples move by only this fraction. The rest determines `delay`, which keeps
the upstroke among the knots."""


def build_point_times(
    time: Float[np.ndarray, " sample"], upstrokes: Float[np.ndarray, " sample"], rise_time: float
) -> Float[np.ndarray, "sample point"]:
    """Return the times that `read_sample` needs: the sample's own, its neighbors and the knots.

    Args:
        time: The sample times.
        upstrokes: The time of the upstroke that is nearest to each.
        rise_time: The rise time of those upstrokes.
    """
    neighbors = build_neighbor_times(time, rise_time)
    return np.hstack([neighbors, np.add.outer(upstrokes, rise_time * KNOT_OFFSETS)])


def build_neighbor_times(
    time: Float[np.ndarray, " sample"], rise_time: float
) -> Float[np.ndarray, "sample point"]:
    """Return the times that `read_sample` needs to smooth a beat that it does not align.

    Args:
        time, rise_time: As in `build_point_times`.
    """
    return np.add.outer(time, rise_time * NEIGHBOR_OFFSETS)


def read_sample(time: Float[Array, " point"], values: Float[Array, " point"], sd: Array) -> Array:
    """Return one sample of the aligned and smoothed beat.

    Args:
        time, values: The solution at one row of `build_point_times` or `build_neighbor_times`.
        sd: The SD in ms of the triangular kernel that smooths the upstroke.
    """
    own, before, after, *knot_values = values
    if not knot_values:  # A kernel of three points with the same SD.
        squared_spacing = jnp.where(time[2] > time[0], (time[2] - time[0]) ** 2, jnp.inf)
        return own + (before - 2 * own + after) * sd**2 * (0.5 / squared_spacing)
    knots = list(time[len(NEIGHBOR_OFFSETS) :] - time[0])
    lag = _locate_midpoint(knots, values[len(NEIGHBOR_OFFSETS) :]) - (knots[0] + knots[-1]) / 2

    position = lag * (1 / (time[2] - time[0]))
    parabola = own + position * (after - before + position * (after - 2 * own + before)) / 2
    is_upstroke = (knots[1] < 0) & (knots[-2] > 0)
    reciprocals = list(1 / jnp.diff(time[len(NEIGHBOR_OFFSETS) :]))
    moved_knots = [knot - UPSTROKE_ALIGNMENT * lag for knot in knots]
    line, rounding = _smooth_polyline(moved_knots, knot_values, reciprocals, sd)
    return jnp.where(is_upstroke, line, parabola) + rounding


def _locate_midpoint(knots: Knots, values: Float[Array, " knot"]) -> Array:
    """Return the time at which a polyline is halfway from its first value to its last."""
    heights = values - (values[0] + values[-1]) / 2
    # The mean sign of the height over each interval. Each scalar division would be a kernel.
    signs = (heights[:-1] + heights[1:]) / (jnp.abs(heights[:-1]) + jnp.abs(heights[1:]) + 1e-12)
    intervals = [end - start for start, end in pairwise(knots)]
    integral = sum(sign * interval for sign, interval in zip(signs, intervals, strict=True))
    return (knots[0] + knots[-1] - jnp.sign(values[-1] - values[0]) * integral) / 2


def _smooth_polyline(
    knots: Knots, values: Knots, reciprocals: Knots, sd: Array
) -> tuple[Array, Array]:
    """Return a polyline at time 0, and what a convolution with a triangle adds to it.

    Args:
        knots, values: Its corners.
        reciprocals: 1 divided by each interval between the knots.
        sd: The SD of the triangle.
    """
    half_width = math.sqrt(6) * sd + 1e-12
    slopes = [(b - a) * scale for (a, b), scale in zip(pairwise(values), reciprocals, strict=True)]
    line = values[0] - slopes[0] * knots[0]
    rounding = jnp.zeros_like(line)
    # A polyline is a sum of ramps, and the kernel rounds the corner of each.
    for knot, (left, right) in zip(knots[1:-1], pairwise(slopes), strict=True):
        overlap = half_width - jnp.abs(knot)
        line -= jnp.where(knot < 0, (right - left) * knot, 0)
        rounding += jnp.where(overlap > 0, (right - left) * overlap**3, 0)
    return line, rounding / (6 * half_width**2)
