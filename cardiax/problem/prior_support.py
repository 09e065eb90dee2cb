"""The bounds of a NumPyro distribution."""

import math
from typing import Any, TypeGuard

import jax
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float
from numpyro.distributions import constraints, transforms

type Bounds = tuple[float, float]
type ArrayBounds = tuple[Any, Any]
"""Numbers, or an array with an entry for each of a vector's."""


def get_support(prior: dist.Distribution) -> Bounds:
    """Return the lower and the upper bound of `prior`, which may be infinite."""
    low, high = _compute_bounds(prior)
    return float(low), float(high)


def get_joint_support(prior: dist.Distribution) -> Float[np.ndarray, "parameter 2"]:
    """Return the bounds of each entry of `prior`, or NaN if its support is not such a box."""
    return np.column_stack([np.broadcast_to(x, prior.shape()) for x in _compute_bounds(prior)])


def has_unmasked_parts(prior: dist.Distribution) -> bool:
    """Test whether the density of `prior` evaluates one of its parts outside that part's bounds.

    NumPyro masks such values only by validation, which a distribution loses as an argument of
    `jax.jit`. A uniform part then has a constant density everywhere.
    """
    if isinstance(prior, dist.MixtureGeneral) and getattr(prior, "_support", None) is None:
        first, *others = map(_compute_bounds, prior.component_distributions)
        return not all(_are_equal(first, bounds) for bounds in others)
    if isinstance(prior, dist.FoldedDistribution):
        low, high = _compute_bounds(prior.base_dist)
        if np.any(low != -high):
            return True
    return isinstance(prior, dist.TransformedDistribution) and has_unmasked_parts(prior.base_dist)


def _has_inferred_support(prior: dist.Distribution) -> TypeGuard[dist.TransformedDistribution]:
    # NumPyro reports the last transform's codomain for these, and ignores the base's bounds.
    inherits_support = type(prior).support is dist.TransformedDistribution.support
    return inherits_support or isinstance(prior, dist.FoldedDistribution)


def _compute_bounds(prior: dist.Distribution) -> ArrayBounds:
    if isinstance(prior, dist.Independent):
        return _compute_bounds(prior.base_dist)
    if not _has_inferred_support(prior):
        return _get_bounds(prior.support)
    bounds = _compute_bounds(prior.base_dist)
    for transform in prior.transforms:
        bounds = _transform_bounds(transform, *bounds)
    return bounds


def _get_bounds(constraint: constraints.Constraint) -> ArrayBounds:
    while isinstance(constraint, constraints.independent):
        constraint = constraint.base_constraint
    if constraint.is_discrete or constraint.event_dim:
        return math.nan, math.nan
    low = getattr(constraint, "lower_bound", -math.inf)
    high = getattr(constraint, "upper_bound", math.inf)
    return np.asarray(low, dtype=float), np.asarray(high, dtype=float)


def _transform_bounds(transform: transforms.Transform, low: Any, high: Any) -> ArrayBounds:
    if isinstance(transform, transforms.ComposeTransform):
        for part in transform.parts:
            low, high = _transform_bounds(part, low, high)
        return low, high
    if _are_equal((low, high), _get_bounds(transform.domain)):
        return _get_bounds(transform.codomain)
    if transform.domain.event_dim:  # It mixes the entries, so the image of a box is not one.
        return math.nan, math.nan
    if isinstance(transform, transforms.AbsTransform):
        return np.maximum(0.0, np.maximum(low, -high)), np.maximum(-low, high)
    with jax.enable_x64(True):
        ends = [np.asarray(transform(np.asarray(bound))) for bound in (low, high)]
    return np.minimum(*ends), np.maximum(*ends)


def _are_equal(first: ArrayBounds, second: ArrayBounds) -> bool:
    return bool(np.all((first[0] == second[0]) & (first[1] == second[1])))
