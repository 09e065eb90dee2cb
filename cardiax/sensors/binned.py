"""Binary activity and stimulus in time bins: the input of every network analysis."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy
from jaxtyping import Bool, Int
from numpy.typing import ArrayLike

from cardiax._validation import require_count, require_positive
from cardiax.errors import InputError

MAX_BINS = 100_000_000


@dataclass(frozen=True, eq=False, init=False)
class Binned:
    """Which electrodes fired, and whether a stimulus occurred, in each time bin.

    Args:
        activity: A (bin, electrode) array of 0 and 1, dense or sparse.
        stimulus: A (bin,) array of 0 and 1.
        bin_width: The width of a bin, in ms.
        electrodes: A unique name for each column. By default they are numbered from 0.
    """

    activity: scipy.sparse.csr_array
    stimulus: Bool[np.ndarray, " bin"]
    bin_width: float
    electrodes: tuple[Hashable, ...]

    def __init__(
        self,
        activity: ArrayLike,
        stimulus: ArrayLike,
        bin_width: float = 100.0,
        electrodes: Sequence[Hashable] | None = None,
    ) -> None:
        require_positive(bin_width=bin_width)
        matrix = to_activity_matrix(activity)
        vector = _to_stimulus_vector(stimulus)
        _require_equal_bin_counts(matrix, vector)
        electrode_count = matrix.shape[1]
        names = tuple(range(electrode_count) if electrodes is None else electrodes)
        if not len(names) == len(set(names)) == electrode_count:
            raise InputError(
                f"electrodes has {len(names)} names, {len(set(names))} of them unique. Pass one "
                f"unique name for each of the {electrode_count} columns of activity."
            )
        vars(self).update(activity=matrix, stimulus=vector, bin_width=bin_width, electrodes=names)

    def __len__(self) -> int:
        return len(self.stimulus)

    def __repr__(self) -> str:
        return (
            f"Binned({len(self):,} bins of {self.bin_width:g} ms, {len(self.electrodes):,} "
            f"electrodes, a stimulus in {self.stimulus.sum():,} bins)"
        )

    def __getitem__(self, bins: slice) -> Binned:
        """Select a range of bins.

        Args:
            bins: A slice of step 1, as in `data[:36_000]`.
        """
        if not isinstance(bins, slice) or bins.step not in (None, 1):
            raise InputError(
                f"The index must be a slice of consecutive bins, not {bins!r}. For the arrays, "
                "use .activity and .stimulus."
            )
        return Binned(self.activity[bins], self.stimulus[bins], self.bin_width, self.electrodes)

    def subset(self, electrodes: Sequence[Hashable]) -> Binned:
        """Select electrodes.

        Args:
            electrodes: The names of the electrodes, in the order of the result's columns.
        """
        columns = {name: column for column, name in enumerate(self.electrodes)}
        if unknown_names := [name for name in electrodes if name not in columns]:
            raise InputError(
                f"The data have no electrode {unknown_names[0]!r}. Choose from `.electrodes`."
            )
        activity = self.activity[:, [columns[name] for name in electrodes]]
        return Binned(activity, self.stimulus, self.bin_width, electrodes)

    def shifted(self, shift: float) -> Binned:
        """Pair the activity at t with the stimulus at t + `shift`, and drop the unpaired bins.

        Args:
            shift: A multiple of the bin width, in ms.
        """
        activity_bins, stimulus_bins = self._compute_overlap(shift)
        activity = self.activity[activity_bins]
        return Binned(activity, self.stimulus[stimulus_bins], self.bin_width, self.electrodes)

    def coarsened(self, bin_width: float) -> Binned:
        """Merge consecutive bins. A merged bin is 1 if any of its parts is.

        Args:
            bin_width: The new width in ms, a multiple of the current one.
        """
        require_positive(bin_width=bin_width)
        fine_index = np.arange(len(self))
        coarse_index = fine_index // self._to_bin_count("bin_width", bin_width)
        merge_matrix = scipy.sparse.csr_array(
            (np.ones(len(self), bool), (coarse_index, fine_index))
        )
        activity = merge_matrix @ self.activity
        return Binned(activity, merge_matrix @ self.stimulus, bin_width, self.electrodes)

    @cached_property
    def _unique_rows(self) -> tuple[scipy.sparse.csr_array, Int[np.ndarray, " bin"]]:
        return find_unique_rows(self.activity)

    def _compute_overlap(self, shift: float) -> tuple[slice, slice]:
        # The first slice indexes the activity and the second the stimulus.
        shift_bins = self._to_bin_count("shift", shift)
        if abs(shift_bins) >= len(self):
            raise InputError(
                f"shift={shift:g} ms leaves no bins of a recording of "
                f"{len(self) * self.bin_width:g} ms. Use a shorter shift."
            )
        leading_bins = slice(len(self) - abs(shift_bins))
        trailing_bins = slice(abs(shift_bins), None)
        if shift_bins > 0:
            return leading_bins, trailing_bins
        return trailing_bins, leading_bins

    def _to_bin_count(self, name: str, duration: float) -> int:
        bin_count = duration / self.bin_width
        if not math.isfinite(bin_count) or not math.isclose(bin_count, round(bin_count)):
            raise InputError(
                f"{name}={duration:g} ms is not a whole number of {self.bin_width:g} ms bins. "
                "Pass a multiple of the bin width in ms, or bin the spikes more finely."
            )
        return round(bin_count)


def align_patterns(
    data: Binned, shift: float
) -> tuple[scipy.sparse.csr_array, Int[np.ndarray, " bin"], Bool[np.ndarray, " bin"]]:
    """Pair the activity pattern at t with the stimulus at t + `shift`.

    Args:
        data: The recording. It caches its unique patterns, so all shifts share them.
        shift: A multiple of the bin width, in ms.

    Returns:
        The unique patterns, the pattern index of each paired bin, and its stimulus.
    """
    patterns, pattern_index = data._unique_rows
    activity_bins, stimulus_bins = data._compute_overlap(shift)
    return patterns, pattern_index[activity_bins], data.stimulus[stimulus_bins]


def find_unique_rows(
    activity: scipy.sparse.csr_array,
) -> tuple[scipy.sparse.csr_array, Int[np.ndarray, " bin"]]:
    """Deduplicate rows by a 64-bit hash.

    Among a million unique rows, the probability of a collision is about 1 in 40 million.

    Args:
        activity: A Boolean (bin, electrode) matrix.

    Returns:
        The unique rows, and the index into them of each row of `activity`.
    """
    import pandas as pd

    column_keys = np.random.default_rng(0).integers(2**64, size=activity.shape[1], dtype=np.uint64)
    inverse_index, unique_hashes = pd.factorize(activity @ column_keys)
    representative_rows = np.empty(len(unique_hashes), int)
    representative_rows[inverse_index] = np.arange(len(inverse_index))
    return activity[representative_rows], inverse_index


def require_binned(data: object) -> None:
    """Reject anything but a `Binned`.

    Args:
        data: The argument of that name of a public function.
    """
    if not isinstance(data, Binned):
        raise InputError(
            f"data must be a Binned, not {type(data).__name__}. Create one with "
            "Binned(activity, stimulus, bin_width) or bin_spikes."
        )


def to_activity_matrix(activity: Any) -> scipy.sparse.csr_array:
    """Validate activity, and copy it into a sparse Boolean matrix.

    Args:
        activity: A (bin, electrode) array of 0 and 1, dense or sparse.
    """
    activity = _to_numeric_array("activity", activity)
    if activity.ndim != 2 or 0 in activity.shape:
        raise InputError(
            "activity must have a row for each bin and a column for each electrode, but its "
            f"shape is {activity.shape}. For one electrode, pass activity[:, None]."
        )
    require_count("The number of bins", activity.shape[0], 1, MAX_BINS)
    if not scipy.sparse.issparse(activity):
        _require_binary("activity", activity)
        return scipy.sparse.csr_array(activity != 0)
    matrix = scipy.sparse.csr_array(activity, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    _require_binary("activity", matrix.data)
    return matrix.astype(bool, copy=False)


def _to_stimulus_vector(stimulus: Any) -> Bool[np.ndarray, " bin"]:
    stimulus = _to_numeric_array("stimulus", stimulus)
    if stimulus.ndim == 0 or math.prod(stimulus.shape) != max(stimulus.shape):
        raise InputError(
            f"stimulus has the shape {stimulus.shape}. Pass a vector with one value per bin."
        )
    if scipy.sparse.issparse(stimulus):
        stimulus = stimulus.toarray()
    _require_binary("stimulus", stimulus)
    return stimulus.ravel().astype(bool)


def _to_numeric_array(name: str, values: Any) -> Any:
    if scipy.sparse.issparse(values):
        return values
    try:
        array = np.asarray(values)
        return array if array.dtype.kind in "biuf" else array.astype(float)
    except TypeError, ValueError:
        raise InputError(
            f"{name} must be an array of 0 and 1, but this {type(values).__name__} is ragged or "
            "not numeric. For event times, use bin_spikes."
        ) from None


def _require_binary(name: str, values: np.ndarray) -> None:
    is_invalid = (values != 0) & (values != 1)
    if is_invalid.any():
        raise InputError(
            f"{name} must hold only 0 and 1, but holds {values.flat[is_invalid.argmax()]:g}. "
            f"For counts or -1 and 1, pass `{name} > 0`; for event times, use bin_spikes."
        )


def _require_equal_bin_counts(activity: scipy.sparse.csr_array, stimulus: np.ndarray) -> None:
    bin_count, electrode_count = activity.shape
    if bin_count != len(stimulus):
        is_transposed = electrode_count == len(stimulus)
        remedy = "Transpose activity." if is_transposed else "Truncate both to the same length."
        raise InputError(
            f"stimulus has {len(stimulus):,} bins, but activity has {bin_count:,} bins of "
            f"{electrode_count:,} electrodes. {remedy}"
        )
