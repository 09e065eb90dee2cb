"""`Sampler`, the interface between an algorithm and the driver, and `Draws`, its result."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float

from cardiax.checks import Check
from cardiax.curves.weights import resample_systematic
from cardiax.inference.optimizers.multistart import Modes
from cardiax.inference.samplers.mixture import Mixture
from cardiax.inference.samplers.surrogate import Surrogate
from cardiax.problem.log_density import LogDensity, Points

CHAIN_COUNT = 4
"""Population methods store their draws as this many chains."""


@dataclass(frozen=True)
class Draws:
    """A sampler's result so far, and the input of the next sampler.

    Attributes:
        z: The draws, in unconstrained coordinates.
        stats: Statistics of each draw, "sse" among them.
        weights: Normalized importance weights, or None if the draws are equally weighted.
        mode_mixture: The Laplace approximation at every mode, for later samplers to propose from.
        proposal_mixture: A mixture that has been fitted to the whole posterior.
        surrogate: The sampler's approximation of the density, if it needed one, in coordinates in
            which Hamiltonian steps of about unit length are stable.
        info: Statistics of the run, in types that JSON holds. "log_evidence" is the log integral
            of the density, from which the driver subtracts the log of the prior's mass.
        checks: The sampler's own checks that failed.
        is_provisional: Whether these only initialize the next sampler, so that the driver need
            not check their numerical error.
        modes: The optima, if these are a search's result, which cannot stand for a posterior.
    """

    z: Float[np.ndarray, "chain draw parameter"]
    stats: Mapping[str, Float[np.ndarray, "chain draw"]]
    weights: Float[np.ndarray, "chain draw"] | None = None
    mode_mixture: Mixture | None = None
    proposal_mixture: Mixture | None = None
    surrogate: Surrogate | None = None
    info: Mapping[str, Any] = field(default_factory=dict)
    checks: tuple[Check, ...] = ()
    is_provisional: bool = False
    modes: Modes | None = None

    @property
    def points(self) -> Points:
        """The draws of all chains, one in each row."""
        return self.z.reshape(-1, self.z.shape[-1])

    def resample(self, rng: np.random.Generator, count: int) -> Points:
        """Return equally weighted points, by systematic resampling.

        Args:
            rng: The source of the resampling offset.
            count: The number of points.
        """
        weights = np.ones(len(self.points)) if self.weights is None else self.weights.ravel()
        return self.points[resample_systematic(rng.random(), weights, count)]


class Sampler[State](ABC):
    """An algorithm as pure functions of a state. A subclass is a frozen dataclass of its settings.

    A state is a NamedTuple of arrays, numbers and other such tuples, so that a checkpoint can hold
    it. Its field `simulation_count` counts the density evaluations since `init`, and its field
    `progress` reaches 1 when the sampler is done.

    Attributes:
        label: The text beside the progress bar.
        state_type: The class of the state.
        is_open_ended: Whether only the driver's default budget guarantees termination.
        is_search: Whether the stage only finds optima for the next one.
        numerical_tolerance: As `tolerance` in `choose_coarsening`. For a search it is relative.
    """

    label: ClassVar[str]
    state_type: ClassVar[type]
    is_open_ended: ClassVar[bool]
    is_search: ClassVar[bool] = False
    numerical_tolerance: ClassVar[float] = 0.25

    @property
    def population_size(self) -> int:
        """The number of walkers or particles, which decides the device and the minimum budget."""
        return 1

    @abstractmethod
    def init(self, density: LogDensity, previous: Draws | None, rng: np.random.Generator) -> State:
        """Build the first state.

        Args:
            density: The density to sample.
            previous: The result of the preceding sampler, or of this one under a coarser solver.
            rng: The generator of this call.
        """

    @abstractmethod
    def step(self, density: LogDensity, state: State, rng: np.random.Generator) -> State:
        """Do about a second of work, and return the next state.

        Args:
            density: The density to sample.
            state: The current state, which is not modified.
            rng: The generator of this call.
        """

    @abstractmethod
    def get_draws(self, density: LogDensity, state: State) -> Draws | None:
        """Return the draws so far, or None if there are none yet.

        Args:
            density: The density that is sampled.
            state: The current state.
        """

    def precompile(self, density: LogDensity) -> None:  # noqa: B027
        """Fill JAX's caches. The driver calls this in the background while earlier stages run.

        Args:
            density: The density that will be sampled.
        """
