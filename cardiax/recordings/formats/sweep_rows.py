"""Division of a table's rows into sweeps."""

import itertools
from collections.abc import Sequence

import numpy as np

from cardiax.curves.crossings import Values

type Rows = slice | np.ndarray

MIN_SWEEP_SAMPLES = 20
MAX_RESTART_OFFSET = 0.1  # a sweep starts within this fraction of the previous one's duration
MIN_INTERLEAVED_REPEAT_FRACTION = 0.3  # two interleaved sweeps repeat half of the times


def find_sweep_rows(time: Values, groups: Sequence[Values]) -> list[Rows]:
    """Find the rows of each sweep, from where time restarts or else from the sweep numbers.

    Args:
        time: The finite values of a time column.
        groups: Columns that say to which sweep each row belongs.

    Returns:
        The rows of each sweep. Times that are out of order in any other way give a single sweep,
        which `Sweep` then rejects.
    """
    sweeps = _split_at_restarts(time)
    if groups and (not sweeps or np.mean(time[1:] == time[:-1]) > MIN_INTERLEAVED_REPEAT_FRACTION):
        return list(group_rows(groups))
    return sweeps or [slice(None)]


def group_rows(columns: Sequence[Values]) -> list[np.ndarray]:
    """Find the rows that have each combination of values, in order of first appearance.

    Args:
        columns: At least one column.
    """
    order = np.lexsort(columns)
    keys = np.nan_to_num(np.array(columns)[:, order], nan=np.inf)
    starts = np.flatnonzero((keys[:, 1:] != keys[:, :-1]).any(axis=0)) + 1
    return sorted(np.split(order, starts), key=lambda rows: rows[0])


def compose_rows(outer: Rows, inner: Rows, row_count: int) -> Rows:
    """Return the rows that `column[outer][inner]` selects, as a slice if both are slices.

    Args:
        outer, inner: The two selections.
        row_count: The length of the column.
    """
    if not isinstance(outer, slice):
        return outer[inner]
    indices = range(row_count)[outer]
    if isinstance(inner, slice):
        return slice(indices[inner].start, indices[inner].stop)
    return indices.start + inner


def _split_at_restarts(time: Values) -> list[Rows]:
    """Split at each decrease of time, or return no sweeps if one is not a restart."""
    restarts = np.flatnonzero(time[1:] < time[:-1]) + 1
    edges = np.concatenate([[0], restarts, [time.size]])
    starts = time[edges[:-1]]
    durations = time[edges[1:] - 1] - starts
    is_misplaced = np.abs(np.diff(starts)) > MAX_RESTART_OFFSET * durations[:-1]
    if restarts.size and (is_misplaced.any() or np.diff(edges).min() < MIN_SWEEP_SAMPLES):
        return []
    return [slice(start, stop) for start, stop in itertools.pairwise(edges.tolist())]
