"""Priors on several parameters together. Each of those parameters has a `Marginal` as its prior."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float

from cardiax._validation import require_count, require_known, to_finite_array
from cardiax.errors import InputError
from cardiax.problem.joint_density import (
    MAX_FITTED_DRAWS,
    EstimatedDensity,
    ExactDensity,
    JointDensity,
)
from cardiax.problem.prior_support import get_joint_support

MAX_JOINT_SIZE = 64
MAX_NAMES_LENGTH = 40
"""Of the list of names in a description."""
JOINT_FAMILIES = {
    "multivariate_normal": lambda normal: normal,
    "multivariate_log_normal": lambda normal: dist.TransformedDistribution(
        normal, dist.transforms.ExpTransform()
    ),
}
"""The short forms, as functions of the normal distribution that their numbers define."""


@dataclass(frozen=True, eq=False, repr=False)
class JointPrior:
    """A distribution of a vector of parameters.

    Attributes:
        names: The parameters that it was given for. A problem may know them by other names.
        distribution: A NumPyro distribution, or an estimate from draws.
        bounds: The lower and the upper bound of each parameter, which may be infinite.
        label: What descriptions call it.
    """

    names: tuple[str, ...]
    distribution: dist.Distribution | EstimatedDensity
    bounds: Float[np.ndarray, "parameter 2"]
    label: str

    def split(self) -> dict[str, Marginal]:
        """Return the prior of each parameter, by name."""
        return {name: Marginal(self, index) for index, name in enumerate(self.names)}

    def build_density(self, indices: Sequence[int]) -> JointDensity:
        """Return the density of some parameters, with the others integrated out.

        That integral has no closed form in general, so it is estimated from draws.

        Args:
            indices: Their positions in `names`, in ascending order.
        """
        density: JointDensity
        if isinstance(self.distribution, EstimatedDensity):
            density = self.distribution
        else:
            density = ExactDensity.from_distribution(self.names, self.distribution)
        if len(indices) == len(self.names):
            return density
        draws = density.sample_parameters(np.random.default_rng(0), MAX_FITTED_DRAWS)[:, indices]
        names = [self.names[index] for index in indices]
        return EstimatedDensity.from_draws(names, self.bounds[list(indices)], draws, len(draws))


@dataclass(frozen=True, repr=False)
class Marginal:
    """The prior of the parameter at `index` in a `joint` prior, on whose others it depends."""

    joint: JointPrior
    index: int

    def __repr__(self) -> str:
        names = textwrap.shorten(", ".join(self.joint.names), MAX_NAMES_LENGTH, placeholder=" ...")
        return f"{self.joint.label}({names})"


def parse_joint_prior(names: tuple[str, ...], specification: Any) -> JointPrior:
    """Convert a joint prior in any accepted form.

    Args:
        names: Its parameters, in the order of its vector.
        specification: A NumPyro distribution of one vector, or a family such as
            `{"multivariate_normal": [means, covariance]}`.
    """
    subject = f"The joint prior of {', '.join(names)}"
    require_count("The number of parameters in a joint prior", len(names), 1, MAX_JOINT_SIZE)
    if isinstance(specification, Mapping) and len(specification) == 1:
        ((family_name, arguments),) = specification.items()
        require_known("family for a joint prior:", family_name, JOINT_FAMILIES)
        distribution = JOINT_FAMILIES[family_name](_build_normal(subject, len(names), arguments))
        label = family_name.title().replace("_", "")
    elif isinstance(specification, dist.Distribution):
        distribution = specification
        label = type(distribution).__name__
    else:
        raise InputError(
            f"{subject} is a {type(specification).__name__}. Give a multivariate NumPyro "
            "distribution, or {'multivariate_normal': [means, covariance]}."
        )
    if distribution.shape() != (len(names),):
        raise InputError(
            f"{subject} must have the shape ({len(names)},), with one entry for each name, not "
            f"{distribution.shape()}."
        )
    bounds = get_joint_support(distribution)
    if np.isnan(bounds).any():
        raise InputError(
            f"{subject}, {label}, must let each parameter vary over an interval of its own, unlike "
            "a distribution of integers, of ordered values or on a simplex."
        )
    return JointPrior(names, distribution, bounds, label)


def _build_normal(subject: str, dimension: int, arguments: Any) -> dist.MultivariateNormal:
    usage = (
        f"{subject} takes [means, covariance]: {dimension} numbers, and a symmetric, positive "
        f"definite matrix of {dimension} by {dimension}."
    )
    try:
        mean, covariance = (to_finite_array(subject, values) for values in arguments)
        cholesky = np.linalg.cholesky(covariance)
    except (TypeError, ValueError) as error:
        raise InputError(usage) from error
    has_valid_shapes = mean.shape == (dimension,) and covariance.shape == (dimension, dimension)
    if not (has_valid_shapes and np.allclose(covariance, covariance.T, atol=0)):
        raise InputError(usage)
    return dist.MultivariateNormal(mean, scale_tril=cholesky)


def group_marginals(priors: Mapping[str, Any]) -> dict[JointPrior, dict[int, str]]:
    """Return the parameters of each joint prior, by their index in it.

    Args:
        priors: Priors of any type, by parameter name.
    """
    groups: dict[JointPrior, dict[int, str]] = {}
    for name, prior in priors.items():
        if not isinstance(prior, Marginal):
            continue
        first_name = groups.setdefault(prior.joint, {}).setdefault(prior.index, name)
        if first_name != name:
            raise InputError(
                f"{first_name} and {name} cannot both be {prior.joint.names[prior.index]} of a "
                "joint prior or a posterior. Give it to one of them, under the name "
                f"{first_name!r}."
            )
    return {joint: dict(sorted(names.items())) for joint, names in groups.items()}


def build_joint_densities(priors: Mapping[str, Any]) -> dict[tuple[str, ...], JointDensity]:
    """Return the density of each group of dependent parameters, by their names in its order.

    Args:
        priors: Priors of any type, by parameter name.
    """
    return {
        tuple(names.values()): joint.build_density(list(names))
        for joint, names in group_marginals(priors).items()
    }
