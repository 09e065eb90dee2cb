"""`Stage`: one sampler of a run, with the choice and the check of its numerics."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cardiax.inference.grading import choose_coarsening, select_test_points
from cardiax.inference.refinement import REFERENCE_FACTOR, Resolution, compute_numerical_shift
from cardiax.inference.samplers.base import Draws, Sampler
from cardiax.problem.log_density import LogDensity
from cardiax.simulation.solver import Coarsening


class Stage(NamedTuple):
    """One sampler of a run.

    Attributes:
        sampler: The algorithm and its settings.
        get_density: Returns its density at a resolution. It is called at every step.
        device: The JAX device of its steps, or None for the default one.
    """

    sampler: Sampler
    get_density: Callable[[Resolution], LogDensity]
    device: Any = None

    def measure_shift(
        self, resolution: Resolution, draws: Draws, rng: np.random.Generator
    ) -> float:
        """Estimate how far a finer solver would move any posterior mean, in SDs.

        Args:
            resolution: The resolution to test.
            draws, rng: As in `compute_numerical_shift`.
        """
        reference = self.get_density(resolution._replace(level=REFERENCE_FACTOR * resolution.level))
        return compute_numerical_shift(self.get_density(resolution), reference, draws, rng)

    def grade_steps(
        self, level: float, previous: Draws, rng: np.random.Generator
    ) -> tuple[Coarsening, int]:
        """Return the coarsening that the sampler tolerates, and the simulations that this took.

        Args:
            level: The refinement level.
            previous: The draws that initialize the sampler.
            rng: Selects the test points.
        """
        is_search = self.sampler.is_search
        density = self.get_density(Resolution(level))
        return choose_coarsening(
            lambda coarsening: self.get_density(Resolution(level, coarsening)),
            select_test_points(density, previous, rng, is_search=is_search),
            self.sampler.numerical_tolerance / level,
            is_relative=is_search,
        )
