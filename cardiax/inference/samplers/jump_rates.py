"""How fast each kind of proposal moves each parameter, and so how the moves are shared."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

type Rates = Float[np.ndarray, " parameter"]
"""The mean squared jump of one move, over twice the variance. Independent draws give 1."""

SURROGATE_SHARES = np.linspace(0.1, 0.9, 9)
"""Both kinds stay in use, so that their rates stay current."""
SURROGATE_PREFERENCE = 2
"""The surrogate's rates count this many times, since its moves also improve it."""
MOVES_PER_INVERSE_RATE = 25
"""The moves of a whole run, times the rate of its slowest parameter."""


class JumpRates(NamedTuple):
    """The recent rates of the two kinds of proposal. They are NaN until they are measured."""

    mixture: Rates
    surrogate: Rates

    @classmethod
    def from_dimension(cls, dimension: int) -> JumpRates:
        return cls(*np.full((2, dimension), np.nan))

    def estimate_move_count(self) -> float:
        """Return about how many moves a run would take with the mixtures alone."""
        return MOVES_PER_INVERSE_RATE / max(self.mixture.min(), 1e-9)

    def choose_surrogate_share(self) -> float:
        """Return the surrogate's share of the moves at which the slowest parameter is fastest."""
        shares = SURROGATE_SHARES[:, None]
        rates = shares * SURROGATE_PREFERENCE * self.surrogate + (1 - shares) * self.mixture
        return float(SURROGATE_SHARES[rates.min(axis=1).argmax()])


def update_jump_rates(
    rates: Rates, z: Float[np.ndarray, "record walker parameter"], stride: int
) -> Rates:
    """Average the earlier rates with those of new records.

    Args:
        rates: The earlier rates.
        z: Successive records, all reached by one kind of proposal.
        stride: The number of moves between them.
    """
    squared_jumps = np.mean(np.diff(z, axis=0) ** 2, axis=(0, 1))
    measured = squared_jumps / (2 * stride * z.var(axis=(0, 1)) + 1e-300)
    return np.where(np.isnan(rates), measured, (rates + measured) / 2)
