"""The check that the draws keep beating by themselves, at the recorded period."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from cardiax.checks import MIN_RHYTHM_PROBABILITY, Check

MAX_PERIOD_Z_SCORE = 4.0


class PeriodPrediction(NamedTuple):
    """The period of one trial, in ms.

    Attributes:
        name: The trial's name.
        recorded, sd: The recorded period, and by how much the model's may differ from it.
        predicted: That of each draw, after many more beats than the fit solved.
    """

    name: str
    recorded: float
    sd: float
    predicted: Float[np.ndarray, " draw"]

    @property
    def probability(self) -> float:
        """The fraction of the draws that have the recorded period."""
        errors = np.abs(self.predicted - self.recorded)
        return float(np.mean(errors <= MAX_PERIOD_Z_SCORE * self.sd))


def check_periods(predictions: Sequence[PeriodPrediction]) -> Check:
    """Check the worst of `predictions`, which has one entry for each trial."""
    worst = min(predictions, key=lambda prediction: prediction.probability)
    passed = worst.probability >= MIN_RHYTHM_PROBABILITY
    message = f"{worst.probability:.0%} or more of the draws keep beating at each recorded period."
    if not passed:
        message = (
            f"{worst.name} beats every {worst.recorded:.4g} ms, but {1 - worst.probability:.0%} of "
            "the draws come to rest or settle at another period. Widen the priors, or try another "
            "model."
        )
    return Check("period", worst.probability, MIN_RHYTHM_PROBABILITY, passed, message)
