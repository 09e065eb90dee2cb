"""The class weights and the ridge penalty, which all fitting methods share."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from cardiax._validation import require_non_negative
from cardiax.errors import InputError
from cardiax.sensors.patterns import PatternCounts


@dataclass(frozen=True)
class Objective:
    """The settings of a weighted, penalized loss.

    Attributes:
        gamma: Each class is weighted by its frequency to the power -gamma.
        ridge: The penalty is ridge / 2 times the sum of (2 J_ij)². None selects the default.
    """

    gamma: float = 0.0
    ridge: float | None = None

    def __post_init__(self) -> None:
        require_non_negative(ridge=self.ridge)
        if not 0 <= self.gamma <= 1:
            raise InputError(
                f"gamma must lie from 0 (unweighted) to 1 (balanced classes), not {self.gamma}."
            )

    def compute_weights(self, data: PatternCounts) -> Float[np.ndarray, "pattern 2"]:
        """Compute the frequencies times p(class)^-gamma, normalized to sum to 1.

        Args:
            data: The training data.
        """
        weights = data.counts / data.counts.sum(axis=0) ** self.gamma
        return weights / weights.sum()

    def resolve_ridge(self, data: PatternCounts) -> float:
        """Return `ridge`, or its default: a standard normal prior on each log odds ratio.

        Args:
            data: The training data.
        """
        return 1 / data.bin_count if self.ridge is None else float(self.ridge)

    def compute_log_odds_offset(self, data: PatternCounts) -> float:
        """Compute the term that class weighting adds to the log odds of a stimulus.

        Args:
            data: The training data.
        """
        return -self.gamma * data.prior_log_odds
