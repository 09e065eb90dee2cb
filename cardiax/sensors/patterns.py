"""Counts of activity patterns. Every fit reads only these, so repeated patterns cost nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from cardiax.errors import InputError
from cardiax.sensors.binned import Binned, align_patterns, find_unique_rows


class InsufficientDataError(InputError):
    """The data are valid, but insufficient for a fit."""


@dataclass(frozen=True, eq=False)
class PatternCounts:
    """The contingency table of activity pattern and stimulus.

    Attributes:
        patterns: The unique patterns, as a Boolean (pattern, electrode) matrix.
        counts: The number of bins with each pattern, without (column 0) and with (column 1) a
            stimulus.
    """

    patterns: scipy.sparse.csr_array
    counts: Float[np.ndarray, "pattern 2"]

    @classmethod
    def from_binned(cls, data: Binned, shift: float) -> Self:
        """Count the patterns of a whole recording.

        Args:
            data: The recording.
            shift: The activity at t is paired with the stimulus at t + `shift` ms.
        """
        return cls.from_indices(*align_patterns(data, shift))

    @classmethod
    def from_indices(
        cls,
        patterns: scipy.sparse.csr_array,
        pattern_index: Int[np.ndarray, " bin"],
        stimulus: Bool[np.ndarray, " bin"],
    ) -> Self:
        """Count the patterns of any set of bins.

        Args:
            patterns: The unique patterns.
            pattern_index: The row of `patterns` that each bin shows.
            stimulus: Whether each bin has a stimulus.
        """
        require_both_classes(stimulus)
        cell_index = 2 * pattern_index + stimulus  # Row-major index into (pattern, stimulus).
        counts = np.bincount(cell_index, minlength=2 * patterns.shape[0])
        return cls(patterns, counts.reshape(-1, 2).astype(float))

    def select_columns(self, columns: Sequence[int]) -> PatternCounts:
        """Marginalize over all other electrodes.

        Args:
            columns: The indices of the electrodes to keep.
        """
        patterns, pattern_index = find_unique_rows(self.patterns[:, list(columns)])
        counts = [np.bincount(pattern_index, class_counts) for class_counts in self.counts.T]
        return PatternCounts(patterns, np.column_stack(counts))

    @property
    def bin_count(self) -> float:
        """The total number of bins."""
        return self.counts.sum()

    @property
    def electrode_count(self) -> int:
        """The number of columns of `patterns`."""
        return self.patterns.shape[1]

    @property
    def prior_log_odds(self) -> float:
        """The log odds of a stimulus, regardless of the activity."""
        negative_count, positive_count = self.counts.sum(axis=0)
        return np.log(positive_count / negative_count)

    @property
    def is_variable(self) -> Bool[np.ndarray, " electrode"]:
        """Whether each electrode is neither always silent nor always active."""
        is_observed = self.counts.any(axis=1).astype(int)
        active_pattern_count = is_observed @ self.patterns
        return (active_pattern_count > 0) & (active_pattern_count < is_observed.sum())


def require_both_classes(stimulus: Bool[np.ndarray, " bin"]) -> None:
    """Reject a constant stimulus.

    Args:
        stimulus: Whether each bin has a stimulus.
    """
    if stimulus.all() or not stimulus.any():
        cause = "occurs in all" if stimulus.any() else "never occurs in the"
        raise InsufficientDataError(
            f"The stimulus {cause} {len(stimulus):,} bins, so there is nothing to decode. Check "
            "its column or its times, and bin_width."
        )
