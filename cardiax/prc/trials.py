"""Trials as the linear regression that every estimator solves."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from cardiax.errors import InputError
from cardiax.prc.curve import Coefficients

type PerTrial = Float[np.ndarray, " trial"]
type DesignMatrix = Float[np.ndarray, "trial coefficient"]

MIN_TRIAL_COUNT = 10
MAX_TRIAL_COUNT = 1_000_000
# An interval outside these multiples of the typical interval is not a single cycle.
MIN_INTERVAL_RATIO = 0.4
MAX_INTERVAL_RATIO = 1.8
MIN_RELATIVE_ADVANCE = 1e-9  # Of the period. A smaller advance is rounding error.
MIN_RESIDUAL_FRACTION = 1e-12  # Of y'y, so that the residual's logarithm is finite.


class Regression(NamedTuple):
    """The sufficient statistics of y = A z + noise.

    Attributes:
        gram: A'A.
        moment: A'y.
        sum_of_squares: y'y.
        degrees_of_freedom: The number of independent observations.
    """

    gram: Float[np.ndarray, "coefficient coefficient"]
    moment: Coefficients
    sum_of_squares: float
    degrees_of_freedom: int

    @staticmethod
    def from_design(design: DesignMatrix, advance: PerTrial) -> Regression:
        return Regression(design.T @ design, advance @ design, advance @ advance, len(advance))

    @property
    def harmonic_count(self) -> int:
        return len(self.moment) // 2

    def solve_least_squares(
        self, harmonic_count: int, rcond: float = 1e-14
    ) -> tuple[Coefficients, float]:
        """Return the least-squares coefficients, and the residual sum of squares.

        Args:
            harmonic_count: The number of leading harmonics to fit.
            rcond: The relative cutoff for the singular values of `gram`.
        """
        size = 2 * harmonic_count + 1
        coefficients = np.linalg.lstsq(self.gram[:size, :size], self.moment[:size], rcond)[0]
        squared_error = self.sum_of_squares - coefficients @ self.moment[:size]
        return coefficients, max(squared_error, MIN_RESIDUAL_FRACTION * self.sum_of_squares)

    def compute_null_log_likelihood(self, variance: float) -> float:
        """Return the log likelihood of z = 0.

        Args:
            variance: The variance of the noise.
        """
        log_determinant = self.degrees_of_freedom * np.log(2 * np.pi * variance)
        return -(log_determinant + self.sum_of_squares / variance) / 2


@dataclass(frozen=True, eq=False)
class Trials:
    """The interspike intervals that an estimate is based on.

    Attributes:
        regression: The statistics that the estimators use.
        design: The matrix that maps a curve's coefficients to the predicted `advance`.
        advance: How many ms each interval is shorter than the period.
        period: The mean period in ms.
        unit: The unit of the curve.
        excluded: The number of excluded intervals, by reason.
        phase: For pulse trials, the phase of each pulse's midpoint.
        charge: For pulse trials, the charge of each pulse.
    """

    regression: Regression = field(repr=False)
    design: DesignMatrix = field(repr=False)
    advance: PerTrial = field(repr=False)
    period: float
    unit: str
    excluded: Mapping[str, int]
    phase: PerTrial | None = field(default=None, repr=False)
    charge: PerTrial | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.advance)


def require_signal(design: DesignMatrix, advance: PerTrial, period: float) -> None:
    """Reject trials in which the intervals or the input do not vary.

    Args:
        design, advance, period: As in `Trials`.
    """
    if np.abs(advance).max() < MIN_RELATIVE_ADVANCE * period:
        raise InputError(
            f"There is no signal: every interval equals the period of {period:.4g} ms. "
            "Check the spike times, or use a stronger stimulus."
        )
    if not design.any():
        raise InputError(
            "There is no signal: no current varies between the spikes. "
            "Give the injected current, on the same time axis as the spikes."
        )


def select_trials(
    exclusion_masks: Mapping[str, Bool[np.ndarray, " trial"]],
) -> tuple[Bool[np.ndarray, " trial"], dict[str, int]]:
    """Apply exclusion criteria, and check the number of trials.

    Args:
        exclusion_masks: For each reason, a mask of the trials that it excludes.

    Returns:
        A mask of the included trials, and the count for each reason that excludes any.
    """
    is_included = ~np.any(list(exclusion_masks.values()), axis=0)
    excluded = {reason: int(mask.sum()) for reason, mask in exclusion_masks.items() if mask.any()}
    if is_included.sum() < MIN_TRIAL_COUNT:
        details = "".join(
            f", after excluding {count:,} with {reason!r}" for reason, count in excluded.items()
        )
        raise InputError(
            f"Too few trials: {is_included.sum()} intervals can be used{details}. An estimate "
            f"needs at least {MIN_TRIAL_COUNT}, and an accurate one about 100."
        )
    if len(is_included) > MAX_TRIAL_COUNT:
        raise InputError(
            f"There are {len(is_included):,} intervals, and the limit is {MAX_TRIAL_COUNT:,}. "
            "Split them into several estimates."
        )
    return is_included, excluded
