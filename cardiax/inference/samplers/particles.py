"""ABC's weighted particles."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from cardiax.problem.log_density import Points

MODE_GRID_SIZE = 256


class Particles(NamedTuple):
    """Points with their unnormalized log weights, distances and sums of squared errors."""

    z: Points
    log_weight: Float[np.ndarray, " particle"]
    distance: Float[np.ndarray, " particle"]
    sse: Float[np.ndarray, " particle"]

    @classmethod
    def from_points(cls, z: Points) -> Particles:
        """Build equally weighted particles whose distances are 0.

        Args:
            z: Their positions.
        """
        return cls(z, *np.zeros((3, len(z))))

    @property
    def weights(self) -> Float[np.ndarray, " particle"]:
        """The normalized weights."""
        return softmax(self.log_weight)

    def take(self, index: np.ndarray | slice) -> Particles:
        return Particles(*(array[index] for array in self))

    def concatenate(self, other: Particles) -> Particles:
        return Particles(*map(np.concatenate, zip(self, other, strict=True)))

    def compute_distance_quantile(self, probability: float) -> float:
        return float(
            np.quantile(self.distance, probability, weights=self.weights, method="inverted_cdf")
        )


def thin_particles(particles: Particles, count: int, rng: np.random.Generator) -> Particles:
    """Select distinct particles by the optimal resampling of Fearnhead and Clifford (2003).

    A particle above a cutoff weight is kept as it is. Each other one is kept with probability
    weight / cutoff, and then has the cutoff as its weight.

    Args:
        particles: At least `count` particles.
        count: How many to keep.
        rng: The source of the systematic resampling's offset.
    """
    weights = particles.weights
    descending = np.sort(weights)[::-1]
    # cutoffs[k] is the cutoff if exactly the k heaviest particles exceed it.
    tail_sums = np.cumsum(descending[::-1])[::-1]
    cutoffs = tail_sums[:count] / np.arange(count, 0, -1)
    cutoff = cutoffs[np.argmax(descending[:count] <= cutoffs * (1 + 1e-12))]

    inclusion_probabilities = np.minimum(weights / cutoff, 1)
    cumulative_counts = np.floor(np.cumsum(inclusion_probabilities) + rng.random())
    selected = np.flatnonzero(np.diff(cumulative_counts, prepend=0))[:count]
    return particles._replace(log_weight=np.log(np.maximum(weights, cutoff))).take(selected)


def estimate_marginal_modes(values: Points, weights: np.ndarray) -> Float[np.ndarray, " parameter"]:
    """Return the maximum of a Gaussian kernel density estimate of each column.

    Args:
        values: One particle in each row.
        weights: The particles' weights.
    """
    from scipy.stats import gaussian_kde

    modes = []
    for column in values.T:
        grid = np.linspace(column.min(), column.max(), MODE_GRID_SIZE)
        modes.append(grid[gaussian_kde(column, weights=weights)(grid).argmax()])
    return np.array(modes)
