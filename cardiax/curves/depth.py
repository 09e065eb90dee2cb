"""Modified band depth, a measure of the centrality of each curve in a sample.

Lopez-Pintado and Romo (2009), "On the concept of depth for functional data".
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from cardiax._validation import require_increasing, require_positive, to_finite_vector
from cardiax.errors import InputError

type Curves = Float[np.ndarray, "draw time"]
type Curve = Float[np.ndarray, " time"]
type Limits = tuple[Curve, Curve]
type Counts = Int[np.ndarray, "column draw"]

MAX_VALUE_COUNT = 250_000_000
BLOCK_VALUE_COUNT = 2**17  # Blocks of this size are ranked within the CPU cache.
MIN_BLOCK_COLUMNS = 8
MIN_BOXPLOT_CURVES = 5


def band_depth(
    curves: ArrayLike, *, times: ArrayLike | None = None
) -> Float[np.ndarray, "*chain draw"]:
    """The fraction of time that each curve lies between two curves, averaged over all pairs.

    The pairs include the curve itself, and ties are counted exactly.

    Args:
        curves: An array of shape (draw, time) or (chain, draw, time).
        times: The sample times of a non-uniform grid. With them the fraction is one of time, and
            without them one of samples.
    """
    sample = to_curves(curves)
    curve_count, time_count = sample.shape
    weights = _compute_time_weights(times, time_count)
    excluding_pairs = np.zeros(curve_count)
    for columns, below, above in count_below_and_above(sample):
        # A pair excludes a curve only if both members are strictly below it or strictly above.
        pair_counts = below * (below - 1) + above * (above - 1)
        excluding_pairs += np.einsum("t,td->d", weights[columns], pair_counts)
    depth = 1 - excluding_pairs / (curve_count * (curve_count - 1) * weights.sum())
    return depth.reshape(np.shape(curves)[:-1])


def functional_median(curves: ArrayLike, *, times: ArrayLike | None = None) -> Curve:
    """The curve of maximum band depth. Unlike the pointwise median, it is one of the curves.

    Args:
        curves, times: As for `band_depth`.
    """
    median_index = np.argmax(band_depth(curves, times=times))
    return to_curves(curves)[median_index].copy()


def outlying_curves(
    curves: ArrayLike, *, factor: float = 1.5, times: ArrayLike | None = None
) -> Bool[np.ndarray, "*chain draw"]:
    """A mask of the curves that cross the fences of the functional boxplot (Sun and Genton 2011).

    The box is the envelope of the deeper half of the curves. Each curve is tested against a box
    that excludes it, because a brief excursion barely reduces its depth.

    Args:
        curves, times: As for `band_depth`.
        factor: The distance from the box to the fences, in box heights.
    """
    require_positive(factor=factor)
    sample = to_curves(curves, MIN_BOXPLOT_CURVES, "The search for outlying curves")
    depth = band_depth(sample, times=times)
    is_central = depth >= np.median(depth)
    box = np.sort(sample[is_central], axis=0)
    lower = np.where(is_central[:, None] & (sample == box[0]), box[1], box[0])
    upper = np.where(is_central[:, None] & (sample == box[-1]), box[-2], box[-1])
    margin = factor * (upper - lower)
    is_outlier = ~is_within_limits(sample, lower - margin, upper + margin)
    return is_outlier.reshape(np.shape(curves)[:-1])


def compute_envelope(curves: Curves) -> Limits:
    """Return the pointwise minimum and maximum.

    Args:
        curves: An array of shape (draw, time).
    """
    return curves.min(axis=0), curves.max(axis=0)


def is_within_limits(curves: Curves, lower: Curve, upper: Curve) -> Bool[np.ndarray, " draw"]:
    """Test whether each curve lies within the limits at every time.

    Args:
        curves: An array of shape (..., time).
        lower, upper: The inclusive limits.
    """
    return np.all((lower <= curves) & (curves <= upper), axis=-1)


def count_below_and_above(curves: Curves) -> Iterator[tuple[slice, Counts, Counts]]:
    """Count the curves strictly below and strictly above each value, with one sort a column.

    Args:
        curves: An array of shape (draw, time).

    Yields:
        A slice of columns, and its two counts, each of shape (column, draw).
    """
    curve_count, time_count = curves.shape
    columns_per_block = max(MIN_BLOCK_COLUMNS, BLOCK_VALUE_COUNT // curve_count)
    for start in range(0, time_count, columns_per_block):
        columns = slice(start, start + columns_per_block)
        block = np.ascontiguousarray(curves[:, columns].T)
        row_starts = curve_count * np.arange(len(block), dtype=np.int64)[:, None]
        order = (np.argsort(block) + row_starts).ravel()
        sorted_values = block.take(order)
        # Ties form a run. The values before a run are below it, and those after it are above.
        is_run_start = np.append(True, sorted_values[1:] != sorted_values[:-1])
        is_run_start[::curve_count] = True
        run_edges = np.append(np.flatnonzero(is_run_start), block.size)
        run_indices = np.empty(block.shape, dtype=np.int64)
        run_indices.ravel()[order] = np.cumsum(is_run_start) - 1
        below = run_edges.take(run_indices) - row_starts
        above = row_starts + curve_count - run_edges[1:].take(run_indices)
        yield columns, below, above


def to_curves(curves: ArrayLike, min_count: int = 2, purpose: str = "Band depth") -> Curves:
    """Validate `curves`, and concatenate its chains into one float array of shape (draw, time).

    Args:
        curves: An array of shape (draw, time) or (chain, draw, time).
        min_count: The minimum number of curves.
        purpose: The subject of the error messages.
    """
    try:
        array = np.asarray(curves)
        if array.size <= MAX_VALUE_COUNT:
            array = array.astype(float, casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError("curves must be real numbers, all on one grid of times.") from error
    if array.ndim not in (2, 3) or not array.shape[-1]:
        raise InputError(
            f"curves must have the shape (draw, time) or (chain, draw, time), not {array.shape}."
        )
    if array.size > MAX_VALUE_COUNT:
        raise InputError(
            f"curves has {array.size:,} values, and the limit is {MAX_VALUE_COUNT:,}. "
            "Use fewer draws or a coarser grid."
        )
    array = array.reshape(-1, array.shape[-1])
    non_finite_rows = np.flatnonzero(~np.isfinite(array).all(axis=1))
    if non_finite_rows.size:
        raise InputError(
            f"{non_finite_rows.size:,} of {len(array):,} curves are not finite (the first has "
            f"index {non_finite_rows[0]}). {purpose} needs at least {min_count:,} curves, all "
            "finite: drop the failed ones, or simulate them again with a smaller step."
        )
    if len(array) < min_count:
        raise InputError(
            f"{purpose} needs at least {min_count:,} curves, and there are {len(array):,}. "
            "Give more curves, one in each row."
        )
    return array


def _compute_time_weights(times: ArrayLike | None, time_count: int) -> Curve:
    """Return the trapezoid rule's weights, or equal weights if `times` is None."""
    if times is None:
        return np.ones(time_count)
    times = to_finite_vector("times", times)
    if times.size != time_count:
        raise InputError(
            f"times has {times.size:,} values and curves has {time_count:,} columns. "
            "Give one time for each column."
        )
    require_increasing("times", times)
    return np.convolve(np.diff(times), [0.5, 0.5]) if time_count > 1 else np.ones(1)
