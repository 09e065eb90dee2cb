"""Level crossings of sampled curves, vectorized over many index ranges (spans).

Positions are fractional indices into a flat array, so a batch of curves is searched in one pass.
"""

import numpy as np
from jaxtyping import Bool, Float, Int

type Values = Float[np.ndarray, " sample"]
type Indices = Int[np.ndarray, " span"]
type PerSpan = Float[np.ndarray, " span"]

EXTREMA_BLOCK_SIZE = 16


def find_runs(mask: Bool[np.ndarray, " sample"]) -> tuple[Indices, Indices]:
    """Return the start index and the exclusive stop index of each run of True.

    Args:
        mask: The vector to search.
    """
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[::2], edges[1::2]


def reduce_spans(reduction: np.ufunc, values: Values, starts: Indices, stops: Indices) -> PerSpan:
    """Reduce `values[start:stop]` for each span. An empty span gives `values[start]`.

    Args:
        reduction: A binary ufunc, such as `np.minimum`.
        values: The samples.
        starts, stops: The first index and the exclusive last index of each span.
    """
    if starts.size == 0:
        return np.empty(0)
    edges = np.column_stack([starts, stops]).ravel()
    # reduceat rejects the index values.size, so spans that stop there are reduced separately.
    result = reduction.reduceat(values, np.minimum(edges, values.size - 1))[::2]
    for span in np.flatnonzero(stops >= values.size):
        result[span] = reduction.reduce(values[starts[span] :])
    return result


def find_crossings(
    values: Values,
    levels: PerSpan,
    starts: Indices,
    stops: Indices,
    *,
    rising: bool,
    last: bool = False,
) -> PerSpan:
    """Locate one crossing of a level in each span `values[start:stop]`.

    Args:
        values: The samples.
        levels: The level of each span.
        starts, stops: The first index and the exclusive last index of each span. Spans must be
            sorted, and each may share only its last sample with the next.
        rising: Whether to search for upward crossings, or else downward ones.
        last: Whether to return the last crossing of each span, or else the first.

    Returns:
        Linearly interpolated fractional indices, with NaN for a span that has no crossing.
    """
    if starts.size == 0:
        return np.empty(0)
    repeat_counts = np.diff(starts, prepend=0, append=values.size)
    sample_levels = np.repeat(np.append(np.nan, levels), repeat_counts)
    lower = values[:-1] if rising else values[1:]
    upper = values[1:] if rising else values[:-1]
    crossings = np.flatnonzero((lower < sample_levels[:-1]) & (upper >= sample_levels[:-1]))
    # The sentinels at both ends lie outside every span.
    crossings = np.concatenate([[-1], crossings, [values.size]])
    if last:
        index = crossings[crossings.searchsorted(stops - 1) - 1]
    else:
        index = crossings[crossings.searchsorted(starts)]
    has_crossing = (index >= starts) & (index < stops - 1)
    index = index[has_crossing]
    fraction = (sample_levels[index] - values[index]) / (values[index + 1] - values[index])
    positions = np.full(starts.size, np.nan)
    positions[has_crossing] = index + fraction
    return positions


def find_swings(values: Values, min_rise: float, min_fall: float) -> tuple[Indices, Indices]:
    """Detect trough-to-peak rises with hysteresis, which needs no fixed threshold.

    Args:
        values: The samples.
        min_rise: The smallest increase from a trough that counts as a rise.
        min_fall: The decrease from a peak that ends the rise. Smaller fluctuations are ignored.

    Returns:
        The trough index and the peak index of each rise.
    """
    slope_sign = np.sign(np.diff(values))
    local_extrema = np.flatnonzero(slope_sign[1:] != slope_sign[:-1]) + 1
    candidates = np.concatenate([[0], local_extrema, [values.size - 1]])
    candidates = candidates[_mark_relevant_extrema(values[candidates], min(min_rise, min_fall))]
    troughs: list[int] = []
    peaks: list[int] = []
    is_rising = False
    trough = 0
    extremum = values[0]
    for index, value in zip(candidates.tolist(), values[candidates].tolist(), strict=True):
        if is_rising:
            if value > extremum:
                peaks[-1] = index
                extremum = value
            elif value <= extremum - min_fall:
                is_rising = False
                trough = index
                extremum = value
        elif value <= extremum:
            trough = index
            extremum = value
        elif value >= extremum + min_rise:
            is_rising = True
            extremum = value
            troughs.append(trough)
            peaks.append(index)
    return np.array(troughs, dtype=int), np.array(peaks, dtype=int)


def _mark_relevant_extrema(extrema: Values, min_swing: float) -> Bool[np.ndarray, " sample"]:
    """Mark all but the values that lie between the extremes of a block with no swing in it.

    Args:
        extrema: The values at the local extrema of a curve, which are mostly its noise.
        min_swing: The smallest change that counts as a rise or a fall.
    """
    blocks = extrema[: extrema.size - extrema.size % EXTREMA_BLOCK_SIZE].reshape(
        -1, EXTREMA_BLOCK_SIZE
    )
    minima = blocks.min(axis=1, keepdims=True)
    maxima = blocks.max(axis=1, keepdims=True)
    is_relevant = (maxima - minima >= min_swing) | (blocks == minima) | (blocks == maxima)
    return np.pad(is_relevant.ravel(), (0, extrema.size - blocks.size), constant_values=True)
