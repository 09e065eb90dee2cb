"""The outcomes of a fit, and the thresholds that decide them."""

import math
from dataclasses import dataclass
from enum import StrEnum

MAX_R_HAT = 1.01
MIN_ESS = 400
MIN_PARTICLE_ESS = 200
MAX_DIVERGENT_FRACTION = 0.01
MAX_NUMERICAL_SHIFT = 0.25
"""How far a finer solve may move a posterior mean, in posterior SDs."""
MAX_MODES = 24
"""The search keeps this many modes, so a posterior with as many may have more."""
MIN_PSEUDO_R2 = 0.3
MIN_PSEUDO_R2_IF_AUTOCORRELATED = 0.9
MAX_RELATIVE_APD_ERROR = 0.05
MAX_ALTERNANS_ERROR_MS = 4.0
MIN_RHYTHM_PROBABILITY = 0.9
"""The fraction of the draws that must keep a recording's capture and alternans."""
MIN_CONDUCTION_PROBABILITY = 0.95
MAX_RELATIVE_RESIDUAL = 0.1
MAX_STANDARDIZED_RESIDUAL = 4.0
"""A residual fails if it is over both: as a fraction of the amplitude, and in predictive SDs."""
COVERAGE_RANGE = (0.9, 0.99)
"""The fraction of the raw samples that the 95% predictive interval must hold."""
MAX_SPIKE_LATENCY_ERROR_MS = 2.0


class Status(StrEnum):
    """Why a run ended."""

    COMPLETE = "complete"
    BUDGET_EXHAUSTED = "budget_exhausted"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Check:
    """One test of whether a posterior can be trusted.

    Attributes:
        name: What was tested, such as "r_hat".
        value: The measured statistic, or NaN if the test has none.
        threshold: The limit that `value` was compared with, or NaN.
        passed: The outcome.
        message: The result in a sentence. For a failure, its cause and its remedy.
    """

    name: str
    value: float
    threshold: float
    passed: bool
    message: str

    @classmethod
    def from_failure(cls, name: str, message: str) -> Check:
        """Build a failed check that has no statistic.

        Args:
            name, message: The attributes of these names.
        """
        return cls(name, math.nan, math.nan, False, message)
