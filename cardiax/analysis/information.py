"""The mutual information between draws and their noisy predictions, in nats.

The predictions f are whitened, so that the data are y = f + e with standard normal e. If f is
Gaussian with the covariance C, the information is log det(I + C) / 2, however large that is. Nested
Monte Carlo cannot exceed the logarithm of its number of draws.

Real predictions lie on curved or separate manifolds, as where some draws alternate or block. So
the draws are split recursively into regions, in each of which the Gaussian formula is applied. A
split is kept if it lowers the formula's entropy, which is an upper bound in any partition.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import linalg, special, stats

type Matrix = Float[np.ndarray, "draw column"]
type Indices = Int[np.ndarray, " member"]

MIN_COMPONENT_COUNT = 48
"""Predictions are projected on this many directions, or on two for each parameter."""
MIN_REGION_SIZE = 32
MIN_DRAWS_PER_DIMENSION = 2
MIN_SPLIT_VARIANCE = 10.0
"""A region whose predictions vary by less than this in every direction is not split."""
MIN_SPLIT_IMPROVEMENT = 0.05
"""In nats, for a split into halves. Less may be Monte Carlo error."""
MAX_DEPTH = 64
MIN_NORMAL_CORRELATION = 0.99
"""A target that correlates less with its normal scores is replaced by them."""
MIN_DEGREES_OF_FREEDOM = 4


class Estimate(NamedTuple):
    """The entropy of a region, in nats.

    Attributes:
        bound: The value by which partitions are compared.
        value: The value that is reported.
    """

    bound: float
    value: float


class Region(NamedTuple):
    """Some of the draws, and the principal components of their predictions.

    Attributes:
        indices: The draws.
        scores: Their centered predictions, in the basis of those components.
        variances: The variance of each component, in descending order.
    """

    indices: Indices
    scores: Matrix
    variances: Float[np.ndarray, " column"]

    @property
    def resolved_fractions(self) -> Float[np.ndarray, " column"]:
        """The fraction of each component's variance that the data would remove."""
        return self.variances / (1 + self.variances)


def estimate_total_information(predictions: Matrix, parameter_count: int) -> float:
    """Estimate the information about all parameters: the entropy of y less that of the noise.

    Args:
        predictions: The finite, whitened prediction of each draw.
        parameter_count: The number of parameters that they depend on. A region's further components
            are only the curvature of its manifold, so they count only towards its bound.
    """

    def evaluate(region: Region) -> Estimate:
        return Estimate(*(_compute_gaussian_gain(region, x) for x in (None, parameter_count)))

    rng = np.random.default_rng(0)
    tree = _Tree(
        _project_predictions(predictions, parameter_count, rng), evaluate, rng, counts_label=True
    )
    return max(tree.estimate_entropy(np.arange(len(predictions))).value, 0.0)


def estimate_target_information(
    predictions: Matrix, targets: Matrix, parameter_count: int
) -> float:
    """Estimate the information about some quantities: their entropy less that given y.

    The latter is that of the residuals of a linear regression on y in each region.

    Args:
        predictions, parameter_count: As in `estimate_total_information`.
        targets: The result of `standardize_targets`.
    """
    rng = np.random.default_rng(0)
    evaluate = partial(_compute_residual_entropy, targets)
    tree = _Tree(
        _project_predictions(predictions, parameter_count, rng), evaluate, rng, counts_label=False
    )
    indices = np.arange(len(targets))
    uninformed = Region(indices, np.empty((len(targets), 0)), np.empty(0))
    return max(evaluate(uninformed).value - tree.estimate_entropy(indices).value, 0.0)


def standardize_targets(values: Matrix) -> Matrix:
    """Map quantities to uncorrelated ones of about normal shape, which hold the same information.

    Args:
        values: A column for each quantity. NaN is a value of its own, below all others. Constant
            and linearly dependent columns are dropped.
    """
    rng = np.random.default_rng(0)
    columns = [_normalize_column(column, rng) for column in values.T if len(np.unique(column)) > 1]
    if not columns:
        return np.empty((len(values), 0))
    return linalg.orth(stats.zscore(np.column_stack(columns)))


def _normalize_column(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    # Ties are broken at random. That makes a discrete quantity continuous, and adds no information.
    order = np.lexsort((rng.random(len(values)), values, ~np.isnan(values)))
    scores = special.ndtri((order.argsort() + 0.5) / len(values))
    is_continuous = np.isfinite(values).all() and len(np.unique(values)) > len(values) / 2
    # The scores are a rough function of the values, and that would limit the information to 3 nats.
    if is_continuous and np.corrcoef(values, scores)[0, 1] > MIN_NORMAL_CORRELATION:
        return values
    return scores


@dataclass(frozen=True)
class _Tree:
    """The search for the partition with the lowest bound.

    Attributes:
        predictions: Those of all draws.
        evaluate: Gives the entropy of one region.
        rng: Draws the noise. A split is made on noisy data, which is all that a recording gives.
        counts_label: Whether the entropy includes that of the choice of a region.
    """

    predictions: Matrix
    evaluate: Callable[[Region], Estimate]
    rng: np.random.Generator
    counts_label: bool

    def estimate_entropy(
        self, indices: Indices, parent: Estimate | None = None, depth: int = 0
    ) -> Estimate:
        """Return the entropy of the draws `indices`, or that of `parent` if they are too few."""
        if parent and len(indices) < MIN_REGION_SIZE:
            return parent
        region = _build_region(self.predictions, indices)
        if parent and len(indices) < MIN_DRAWS_PER_DIMENSION * region.resolved_fractions.sum():
            return parent
        whole = self.evaluate(region)
        if region.variances[0] < MIN_SPLIT_VARIANCE or depth == MAX_DEPTH:
            return whole

        is_upper = _split_by_variance(region.scores[:, 0] + self.rng.standard_normal(len(indices)))
        parts = indices[is_upper], indices[~is_upper]
        shares = np.array([len(part) for part in parts]) / len(indices)
        means = shares @ [self.estimate_entropy(part, whole, depth + 1) for part in parts]
        if self.counts_label:
            means += special.entr(shares).sum()
        split = Estimate(*means.tolist())
        min_improvement = MIN_SPLIT_IMPROVEMENT * 2 * shares.min()
        return split if split.bound < whole.bound - min_improvement else whole


def _project_predictions(
    predictions: Matrix, parameter_count: int, rng: np.random.Generator
) -> Matrix:
    """Keep the directions that vary most, by a randomized range finder (Halko et al. 2011)."""
    centered = predictions - np.median(predictions, axis=0)
    component_count = max(MIN_COMPONENT_COUNT, 2 * parameter_count)
    # Scaling the draws keeps a few distant ones from taking all the directions.
    directions = centered / (1 + np.linalg.norm(centered, axis=1, keepdims=True))
    sketch = directions.T @ rng.standard_normal((len(centered), component_count))
    return centered @ np.linalg.qr(sketch).Q


def _build_region(predictions: Matrix, indices: Indices) -> Region:
    centered = predictions[indices] - predictions[indices].mean(axis=0)
    scores = centered @ np.linalg.eigh(centered.T @ centered).eigenvectors[:, ::-1]
    return Region(indices, scores, scores.var(axis=0, ddof=1))


def _split_by_variance(values: np.ndarray) -> Bool[np.ndarray, " member"]:
    """Mark the values above the threshold that explains most of their variance (Otsu 1979)."""
    ordered = np.sort(values)
    counts = np.arange(1, len(values))
    explained = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (counts * counts[::-1])
    return values > ordered[explained.argmax()]


def _compute_gaussian_gain(region: Region, component_count: int | None) -> float:
    """Return log det(I + C) / 2 over the leading components, less its bias to first order."""
    fractions = region.resolved_fractions[:component_count]
    bias = -(fractions.sum() ** 2 + fractions @ fractions) / (2 * (len(region.indices) - 1))
    return float(np.log1p(region.variances[:component_count]).sum() - bias) / 2


def _compute_residual_entropy(targets: Matrix, region: Region) -> Estimate:
    """Return log det(S) / 2 less its bias, where S is the covariance of `targets` given y."""
    values = targets[region.indices] - targets[region.indices].mean(axis=0)
    divisor = len(values) - 1
    slopes = region.scores.T @ values / divisor / (1 + region.variances[:, None])
    # The rows are the errors of the regression on the predictions, and those that the noise adds.
    errors = np.vstack([(values - region.scores @ slopes) / divisor**0.5, slopes])
    degrees_of_freedom = divisor - region.resolved_fractions.sum() - np.arange(values.shape[1])
    if degrees_of_freedom.min() < MIN_DEGREES_OF_FREEDOM:
        return Estimate(np.inf, np.nan)
    biases = special.digamma(degrees_of_freedom / 2) - np.log(divisor / 2)
    entropy = float(np.sum(np.log(np.linalg.svdvals(errors)) - biases / 2))
    return Estimate(entropy, entropy)
