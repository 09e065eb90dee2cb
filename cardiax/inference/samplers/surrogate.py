"""A neural network that approximates a log density, at about a thousandth of the cost of a solve.

A posterior is a thin, curved ridge, which a network could not learn from its height alone. But the
residuals that form the ridge are smooth and nearly linear, and every solve gives all of them. So
the network predicts their leading principal components c and a slowly varying remainder:

    log density = remainder(z) - |c(z)|^2 / 2 - |z / prior_scale|^2 / 2

The methods accept NumPy and JAX arrays alike.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from cardiax.problem.log_density import Points

HIDDEN_WIDTH = 64


class Network(NamedTuple):
    """Three hidden layers, and a linear path that bypasses them.

    The last row of each matrix but `last` is a bias.
    """

    first: Float[np.ndarray, "input_and_bias hidden"]
    middle: list[Float[np.ndarray, "hidden_and_bias hidden"]]
    last: Float[np.ndarray, "hidden output"]
    bypass: Float[np.ndarray, "input_and_bias output"]

    @classmethod
    def from_random_weights(
        cls, rng: np.random.Generator, input_count: int, output_count: int
    ) -> Network:
        """Build a network whose output is 0.

        Args:
            rng: The source of the hidden layers' weights.
            input_count, output_count: The lengths of its input and of its output.
        """
        return cls(
            first=rng.normal(0, 0.5 * input_count**-0.5, (input_count + 1, HIDDEN_WIDTH)),
            middle=list(rng.normal(0, HIDDEN_WIDTH**-0.5, (2, HIDDEN_WIDTH + 1, HIDDEN_WIDTH))),
            last=np.zeros((HIDDEN_WIDTH, output_count)),
            bypass=np.zeros((input_count + 1, output_count)),
        )

    def predict(self, x: Float[Any, "point input"]) -> Float[Any, "point output"]:
        hidden = x
        for layer in (self.first, *self.middle):
            hidden = _activate(_apply_affine(layer, hidden))
        return hidden @ self.last + _apply_affine(self.bypass, x)


class Surrogate(NamedTuple):
    """The approximation, as a function of the coordinates x = (z - origin) @ whitening.

    Attributes:
        network: Its outputs are the remainder and then c.
        origin, whitening: Define x.
        prior_map: (x, 1) @ prior_map is z / prior_scale.
    """

    network: Network
    origin: Float[np.ndarray, " parameter"]
    whitening: Float[np.ndarray, "parameter input"]
    prior_map: Float[np.ndarray, "input_and_bias parameter"]

    @classmethod
    def from_network(cls, network: Network, prior_scale: np.ndarray) -> Surrogate:
        """Wrap `network` as a function of z itself, for a prior of SD `prior_scale`."""
        dimension = len(prior_scale)
        prior_map = np.eye(dimension + 1, dimension) / prior_scale
        return cls(network, np.zeros(dimension), np.eye(dimension), prior_map)

    def to_inputs(self, z: Points) -> Points:
        return (z - self.origin) @ self.whitening

    def to_points(self, x: Any) -> Any:
        return self.origin + x.__array_namespace__().linalg.solve(self.whitening.T, x.T).T

    def change_coordinates(self, origin: np.ndarray, whitening: np.ndarray) -> Surrogate:
        """Return the same function of z, with the attributes `origin` and `whitening` replaced."""
        # The old (x, 1) is the new (x, 1) @ conversion.
        conversion = np.eye(len(origin) + 1)
        conversion[:-1, :-1] = np.linalg.solve(whitening, self.whitening)
        conversion[-1, :-1] = self.to_inputs(origin)
        network = self.network._replace(
            first=conversion @ self.network.first, bypass=conversion @ self.network.bypass
        )
        return Surrogate(network, origin, whitening, conversion @ self.prior_map)

    def compute_log_density(self, x: Float[Any, "point input"]) -> Float[Any, " point"]:
        """Approximate the log density at `x`, less a constant."""
        return combine_outputs(self.network.predict(x)) - self.compute_prior_penalty(x)

    def evaluate(self, x: Float[Any, " input"]) -> Float[Any, ""]:
        """Apply `compute_log_density` to one point."""
        return self.compute_log_density(x[None])[0]

    def compute_prior_penalty(self, x: Float[Any, "point input"]) -> Float[Any, " point"]:
        return (_apply_affine(self.prior_map, x) ** 2).sum(axis=1) / 2


def combine_outputs(outputs: Float[Any, "point output"]) -> Float[Any, " point"]:
    """Return remainder - |c|^2 / 2, for each row of `outputs`."""
    return outputs[:, 0] - (outputs[:, 1:] ** 2).sum(axis=1) / 2


def cast_to_single_precision[T](tree: T) -> T:
    return jax.tree.map(lambda values: np.asarray(values, np.float32), tree)


def _apply_affine(matrix: Any, x: Any) -> Any:
    return x @ matrix[:-1] + matrix[-1]


def _activate(x: Any) -> Any:
    # A smooth rectifier with no exponential (Barron 2021), shifted to pass through 0.
    return (x + x.__array_namespace__().sqrt(x**2 + 1) - 1) / 2
