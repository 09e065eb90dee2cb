"""The prior of all parameters, in the unconstrained coordinates z that every method works in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import Distribution

from cardiax.problem.bijection import SPREAD_PROBABILITIES, Bijection, replace_boundary_coordinates
from cardiax.problem.joint_density import JointDensity
from cardiax.problem.joint_prior import Marginal, build_joint_densities
from cardiax.problem.log_density import Points
from cardiax.problem.prior_support import get_support
from cardiax.problem.random_keys import draw_key_data, wrap_key

type Columns = tuple[tuple[int, ...], ...]
"""The indices in z of the members of each group of parameters."""

DRAW_BATCH_SIZE = 4096


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class UnconstrainedPrior:
    """Independent and joint priors, and the bijection from z to the parameters.

    Attributes:
        names: The parameters, in the order of z.
        families: The independent priors, stacked by type so that each type is compiled once.
        family_columns: The indices in z of each family's members.
        bijection: The map of the independent parameters. It is the identity for the others.
        scale: The approximate SD of each z under its prior.
        joints: The joint priors, each with its own map.
        joint_columns: The indices in z of each joint prior's parameters.
    """

    names: tuple[str, ...] = field(metadata={"static": True})
    families: tuple[Distribution, ...]
    family_columns: Columns = field(metadata={"static": True})
    bijection: Bijection
    scale: Float[np.ndarray, " parameter"]
    joints: tuple[JointDensity, ...]
    joint_columns: Columns = field(metadata={"static": True})

    @classmethod
    def from_priors(cls, priors: Mapping[str, Distribution | Marginal]) -> UnconstrainedPrior:
        """Fit the bijection to the bounds and the draws of the priors.

        Args:
            priors: The prior of each free parameter, by name.
        """
        names = tuple(priors)
        independent = {i: x for i, x in enumerate(priors.values()) if not isinstance(x, Marginal)}
        families, family_columns = _stack_by_type(independent)
        rng = np.random.default_rng(0)
        draws = _sample_families(families, family_columns, rng, DRAW_BATCH_SIZE, len(names))

        # These bounds and quantiles give the identity.
        bounds = np.tile([-np.inf, np.inf], (len(names), 1))
        quantiles = np.tile([[-1.0], [0.0], [1.0]], len(names))
        for column, prior in independent.items():
            bounds[column] = get_support(prior)
            quantiles[:, column] = np.quantile(draws[:, column], SPREAD_PROBABILITIES)
        bijection = Bijection.from_quantiles(names, bounds, quantiles)
        lower_z, upper_z = bijection.to_coordinates(quantiles[[0, 2]])
        scale = np.abs(upper_z - lower_z) / 2

        densities = build_joint_densities(priors)
        joints = tuple(densities.values())
        joint_columns = tuple(tuple(map(names.index, members)) for members in densities)
        return cls(names, families, family_columns, bijection, scale, joints, joint_columns)

    def to_parameters(self, z: Any) -> Any:
        """Map `z` to the parameters, in NumPy or JAX as `z` is."""
        prior = jax.device_get(self) if isinstance(z, np.ndarray) else self
        return prior.transform(z)[0]

    def transform(self, z: Any) -> tuple[Any, Any]:
        """Return the parameters, and the logarithm of the derivative of each by its coordinate.

        The Jacobian is triangular in some order, so the latter sum to its log determinant.

        Args:
            z: Coordinates on the last axis, in NumPy or JAX.
        """
        parameters, log_derivative = self.bijection.transform(z)
        for joint, columns in zip(self.joints, self.joint_columns, strict=True):
            joint_parameters, joint_log_derivative = joint.transform(z[..., np.array(columns)])
            parameters = _replace_columns(parameters, columns, joint_parameters)
            log_derivative = _replace_columns(log_derivative, columns, joint_log_derivative)
        return parameters, log_derivative

    def to_coordinates(self, parameters: Points) -> Points:
        """Map `parameters` to z, which is not finite for a value outside its prior's support."""
        prior = jax.device_get(self)
        z = prior.bijection.to_coordinates(parameters)
        for joint, columns in zip(prior.joints, self.joint_columns, strict=True):
            z[..., columns] = joint.to_coordinates(parameters[..., columns])
        return z

    def compute_log_density(self, z: Float[Array, " parameter"]) -> Float[Array, ""]:
        """Return the log prior density of `z`, in JAX."""
        parameters, log_derivative = self.bijection.transform(z)
        compute_log_prob = jax.vmap(lambda prior, value: prior.log_prob(value))
        log_density = log_derivative.sum() + sum(
            compute_log_prob(family, parameters[np.array(columns)]).sum()
            for family, columns in zip(self.families, self.family_columns, strict=True)
        )
        for joint, columns in zip(self.joints, self.joint_columns, strict=True):
            log_density += joint.compute_log_density(z[np.array(columns)])
        return log_density

    def sample_parameters(self, rng: np.random.Generator, count: int) -> Points:
        """Draw parameter sets from the prior.

        Args:
            rng: The source of random numbers.
            count: The number of sets.
        """
        draws = _sample_families(self.families, self.family_columns, rng, count, len(self.names))
        for joint, columns in zip(jax.device_get(self.joints), self.joint_columns, strict=True):
            draws[:, columns] = joint.sample_parameters(rng, count)
        return draws

    def sample_coordinates(self, rng: np.random.Generator, count: int) -> Points:
        """Draw points z from the prior. A draw that rounds onto a bound is moved just inside it.

        Args:
            rng: The source of random numbers.
            count: The number of points.
        """
        return replace_boundary_coordinates(self.to_coordinates(self.sample_parameters(rng, count)))


def _replace_columns(array: Any, columns: tuple[int, ...], values: Any) -> Any:
    """Return a copy of `array` with `values` at `columns` of its last axis, in NumPy or JAX."""
    indices = np.arange(array.shape[-1])
    indices[list(columns)] = len(indices) + np.arange(len(columns))
    return array.__array_namespace__().concat([array, values], axis=-1)[..., indices]


def _sample_families(
    families: tuple[Distribution, ...],
    family_columns: Columns,
    rng: np.random.Generator,
    count: int,
    dimension: int,
) -> Points:
    """Draw `count` points, with NaN in the columns that belong to no family."""
    batch_count = -(-count // DRAW_BATCH_SIZE)
    draws = np.full((batch_count, DRAW_BATCH_SIZE, dimension), np.nan)
    for batch in draws:
        for family, columns in zip(families, family_columns, strict=True):
            key_data = draw_key_data(rng, len(columns))
            batch[:, columns] = np.asarray(_sample_family(family, key_data)).T
    return draws.reshape(-1, dimension)[:count]


def _stack_by_type(
    priors: Mapping[int, Distribution],
) -> tuple[tuple[Distribution, ...], Columns]:
    columns_by_type: dict[Any, list[int]] = {}
    for column, prior in priors.items():
        columns_by_type.setdefault(jax.tree.structure(prior), []).append(column)
    families = tuple(
        jax.tree.map(lambda *leaves: np.array(leaves, dtype=float), *(priors[i] for i in columns))
        for columns in columns_by_type.values()
    )
    return families, tuple(map(tuple, columns_by_type.values()))


@jax.jit
def _sample_family(family: Distribution, key_data: Array) -> Array:
    sample = jax.vmap(lambda prior, key: prior.sample(wrap_key(key), (DRAW_BATCH_SIZE,)))
    return sample(family, key_data)
