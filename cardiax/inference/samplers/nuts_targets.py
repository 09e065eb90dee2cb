"""What the trajectories of NUTS follow: the density under a transport map, or its surrogate."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from cardiax.inference.samplers.mixture import Mixture
from cardiax.inference.samplers.surrogate import Surrogate
from cardiax.problem.log_density import LogDensity, Points


class TransportedDensity(NamedTuple):
    """`density` in the standard coordinates x of the one component of `transport`.

    Its methods are those of `Surrogate`. The map's Jacobian determinant is constant.
    """

    density: LogDensity
    transport: Mixture

    def to_inputs(self, z: Points) -> Points:
        return self.transport.standardize(z)[:, 0]

    def to_points(self, x: Any) -> Any:
        return self.transport.unstandardize(x.__array_namespace__().zeros(len(x), int), x)

    def compute_log_density(self, x: Points) -> Float[np.ndarray, " point"]:
        return self.density.compute_terms_serially(self.to_points(x)).log_density

    def evaluate(self, x: Float[Array, " input"]) -> Float[Array, ""]:
        """Return the log density at one point, in JAX."""
        terms, _ = self.density.evaluate(self.to_points(x[None])[0])
        return terms.log_density


type Target = TransportedDensity | Surrogate
