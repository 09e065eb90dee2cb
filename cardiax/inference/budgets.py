"""Limits on the work of a run.

A cost is a number of simulations times `LogDensity.cost`, in steps of a small model. Every default
limit is a cost, so that neither the clock nor the number of cores changes a result. The driver
enforces `Budget`. The other limits are arguments of the samplers, which plan their work by them.
"""

import math
import sys
from dataclasses import dataclass

from cardiax._validation import require_positive
from cardiax.inference.samplers.base import Sampler

SEARCH_COST = 4e9
"""A costly problem gets fewer starts in the search."""
RANDOMIZED_MAP_COST = 3e8
"""A costly problem gets fewer randomized optima."""
PILOT_COST = 2e9
"""The pilot run before SMC and NUTS ends here."""
FULL_ESS_COST = 5e8
"""Beyond this, the ensemble's target ESS falls toward the minimum that passes."""
SURROGATE_COST = 8e8
"""An ensemble that would need more trains a surrogate. For less, that would outweigh the gain."""
NUTS_COST = 1.5e9
"""With no number of draws given, NUTS continues until it converges or reaches this."""
DEFAULT_STAGE_COST = 6e10
"""The limit on each open-ended stage, if the user gives none."""
PRIOR_MASS_COST_FRACTION = 0.035
"""The share of a run's cost that may be added to normalize its evidence."""

MIN_SIMULATION_COST = 1e4
"""The overhead of a simulation makes a cheaper one count as this."""
MIN_SIMULATIONS_PER_PARTICLE = 128

MIN_FIRST_STEP_TIMEOUT = 25.0
"""In seconds. A small model has a best fit by then, however short `max_seconds` is."""


@dataclass(frozen=True)
class Budget:
    """The user's limits on a whole run. If both are None, each stage has a default limit."""

    max_simulations: float | None = None
    max_seconds: float | None = None

    def __post_init__(self) -> None:
        require_positive(max_seconds=self.max_seconds, max_simulations=self.max_simulations)

    @property
    def is_default(self) -> bool:
        return self.max_simulations is None and self.max_seconds is None

    @property
    def first_step_timeout(self) -> float:
        """The seconds after which a run that has no fit yet is abandoned."""
        return max(self.max_seconds or math.inf, MIN_FIRST_STEP_TIMEOUT)

    def is_exhausted(self, simulation_count: int, seconds: float) -> bool:
        """Return whether either of the user's limits has been reached.

        Args:
            simulation_count: The simulations of all stages so far.
            seconds: The time since the run started or resumed.
        """
        max_simulations = self.max_simulations or math.inf
        return simulation_count >= max_simulations or self.is_out_of_time(seconds)

    def is_out_of_time(self, seconds: float) -> bool:
        """Return whether `seconds` exceeds `max_seconds`."""
        return seconds > (self.max_seconds or math.inf)

    def subtract(self, simulation_count: int, seconds: float) -> Budget:
        """Return what remains for a later run. An exhausted limit stops that after one step.

        Args:
            simulation_count, seconds: What the earlier run took.
        """

        def subtract_from_limit(limit: float | None, used: float) -> float | None:
            return None if limit is None else max(limit - used, sys.float_info.min)

        return Budget(
            subtract_from_limit(self.max_simulations, simulation_count),
            subtract_from_limit(self.max_seconds, seconds),
        )


def compute_default_limit(sampler: Sampler, simulation_cost: float) -> float:
    """Return how many simulations one stage may make if the user sets no budget.

    Args:
        sampler: The stage's sampler.
        simulation_cost: The cost of one simulation before any refinement, so that refinement
            makes simulations slower but not fewer.
    """
    if not sampler.is_open_ended:
        return math.inf
    affordable_count = DEFAULT_STAGE_COST / max(simulation_cost, MIN_SIMULATION_COST)
    return max(affordable_count, MIN_SIMULATIONS_PER_PARTICLE * sampler.population_size)
