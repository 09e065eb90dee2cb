"""A proposal for the region of the prior that satisfies the constraints.

Coordinates here are standardized: the prior has about the median 0 and the SD 1 in each. A
`Mixture` is not used, since its quadratic terms cannot be fitted to so few points.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import softmax

from cardiax.curves.weights import compute_kish_ess
from cardiax.inference.samplers.log_weights import LogWeights
from cardiax.problem.log_density import Points

CLIPPED_WEIGHT_COUNT = 48
"""This many of the largest weights are made equal (Koblents and Miguez 2015). While few points
satisfy the constraints, that selects those which violate them least."""
MIN_ANCHOR_WEIGHT = 0.05
NARROW_ANCHOR_SD = 0.15
MAX_FITTED_COORDINATE = 6.0
"""Coordinates are clipped to this for fitting, since a heavy-tailed prior may have no variance."""
MIN_Z_SCORE = 3.0
"""A coordinate is fitted if one of its moments differs this much from the prior's."""
SD_INFLATION = 1.3
MIN_SD = 1e-5


class ConstraintProposal(NamedTuple):
    """A mixture of a fitted Gaussian and a component around a point that satisfies the constraints.

    The latter locates the region if the penalty is constant outside it. Each of its coordinates
    has, with equal probability, the SD 1 or `NARROW_ANCHOR_SD`.

    Attributes:
        anchor, anchor_weight: That point, and the weight of its component.
        mean, directions, sds: The Gaussian's mean, its principal axes in columns, and their SDs.
    """

    anchor: Float[np.ndarray, " parameter"]
    anchor_weight: float
    mean: Float[np.ndarray, " parameter"]
    directions: Float[np.ndarray, "parameter axis"]
    sds: Float[np.ndarray, " axis"]

    def sample(self, rng: np.random.Generator, count: int) -> Points:
        """Draw `count` points with `rng`."""
        normal = rng.standard_normal((count, len(self.mean)))
        anchor_sds = rng.choice([1.0, NARROW_ANCHOR_SD], normal.shape)
        return np.where(
            rng.random((count, 1)) < self.anchor_weight,
            self.anchor + anchor_sds * normal,
            self.mean + (self.sds * normal) @ self.directions.T,
        )

    def compute_log_density(self, x: Points) -> Float[np.ndarray, " point"]:
        """Return the normalized log density at each row of `x`."""
        offsets = x - self.anchor
        log_anchored = np.logaddexp(
            _compute_normal_log_density(offsets, 1.0),
            _compute_normal_log_density(offsets, NARROW_ANCHOR_SD),
        ) - math.log(2)
        log_gaussian = _compute_normal_log_density((x - self.mean) @ self.directions, self.sds)
        return np.logaddexp(
            math.log(self.anchor_weight) + log_anchored.sum(axis=1),
            math.log1p(-self.anchor_weight) + log_gaussian.sum(axis=1),
        )


def fit_constraint_proposal(
    x: Points, log_weights: LogWeights, anchor: Float[np.ndarray, " parameter"]
) -> ConstraintProposal:
    """Fit a proposal to weighted points. The fewer they are, the more weight the anchor has.

    Args:
        x: Any number of points, including none.
        log_weights: Their finite log importance weights for the constrained prior.
        anchor: A point that satisfies the constraints.
    """
    dimension = len(anchor)
    anchor_weight = float(
        np.clip(1 - len(x) / CLIPPED_WEIGHT_COUNT, MIN_ANCHOR_WEIGHT, 1 - MIN_ANCHOR_WEIGHT)
    )
    proposal = ConstraintProposal(
        anchor, anchor_weight, np.zeros(dimension), np.eye(dimension), np.ones(dimension)
    )
    if not len(x):
        return proposal

    max_log_weight = np.sort(log_weights)[-CLIPPED_WEIGHT_COUNT:][0]
    weights = softmax(np.minimum(log_weights, max_log_weight))
    effective_sample_size = compute_kish_ess(weights)
    x = x.clip(-MAX_FITTED_COORDINATE, MAX_FITTED_COORDINATE)
    mean = weights @ x
    covariance = (x - mean).T * weights @ (x - mean)

    is_fitted = _find_constrained_coordinates(mean, covariance, effective_sample_size)
    block = np.ix_(is_fitted, is_fitted)
    variances, proposal.directions[block] = np.linalg.eigh(covariance[block])
    sds = np.sqrt(np.maximum(variances, MIN_SD**2))
    # Sampling error alone spreads the SDs this far from 1 (Marchenko and Pastur 1967).
    sd_error = math.sqrt(len(sds) / effective_sample_size)
    proposal.sds[is_fitted] = np.where(np.abs(sds - 1) > sd_error, SD_INFLATION * sds, 1.0)
    proposal.mean[is_fitted] = mean[is_fitted]
    return proposal


def _find_constrained_coordinates(
    mean: np.ndarray, covariance: np.ndarray, effective_sample_size: float
) -> Bool[np.ndarray, " parameter"]:
    # Constraints involve few of the parameters, and fitting the others would only add noise.
    identity = np.eye(len(mean))
    covariance_deviations = np.abs(covariance - identity) / np.sqrt(1 + identity)
    deviations = np.maximum(np.abs(mean), covariance_deviations.max(axis=1))
    z_scores = deviations * math.sqrt(effective_sample_size)

    # A thin, oblique region hardly changes those moments, but has large partial correlations.
    precision = np.linalg.inv(covariance + MIN_SD**2 * identity)
    norms = np.sqrt(np.diag(precision))
    partial_correlations = np.abs(precision / np.outer(norms, norms) - identity).max(axis=1)
    degrees_of_freedom = max(effective_sample_size - len(mean) - 1, 0)
    return np.maximum(z_scores, partial_correlations * math.sqrt(degrees_of_freedom)) > MIN_Z_SCORE


def _compute_normal_log_density(offsets: np.ndarray, sd: np.ndarray | float) -> np.ndarray:
    return -((offsets / sd) ** 2 + math.log(2 * math.pi)) / 2 - np.log(sd)
