"""Kernel density estimates of draws, and the grids to draw them on."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

type Draws = Float[np.ndarray, " draw"]
type Grid = Float[np.ndarray, " point"]

GRID_POINTS = 200
GRID_MARGIN_FRACTION = 0.12
MIN_LOG_SCALE_RATIO = 10.0
"""A logarithmic axis needs a 95% interval whose limits differ by more than this factor."""
MAX_LOG_SCALE_MEDIAN_POSITION = 0.35
"""It also needs a median within this fraction of that interval from its lower limit."""
MAX_PRIOR_RANGE_RATIO = 3.0
"""A grid covers the prior only if that widens it by less than this factor."""
MIN_TAIL_LENGTH_IN_SDS = 0.3
"""Draws whose outermost 5% span less than this are taken to end at a bound."""
KDE_OPTIONS = {"bw": "silverman", "bw_fct": 1.3, "grid_len": 1024}


def needs_log_scale(samples: Sequence[Draws]) -> bool:
    """Test whether draws are positive, span more than a decade, and are right-skewed.

    Args:
        samples: The draws of one parameter in each posterior.
    """
    lower, upper = _compute_range(samples, 0.025)
    min_median, _ = _compute_range(samples, 0.5)
    is_positive = min(draws.min() for draws in samples) > 0
    is_skewed = min_median - lower < MAX_LOG_SCALE_MEDIAN_POSITION * (upper - lower)
    return bool(is_positive and upper > MIN_LOG_SCALE_RATIO * lower and is_skewed)


def estimate_density(draws: Draws, grid: Grid, is_logarithmic: bool) -> Grid:
    """Evaluate ArviZ's kernel density estimate, with the bandwidth rule of Silverman (1986).

    Args:
        draws: The sample. Values that are not finite are ignored.
        grid: The points to evaluate at.
        is_logarithmic: Whether the density is per unit of log(x), and not of x.
    """
    draws = draws[np.isfinite(draws)]
    if np.ptp(draws) == 0:  # A constant sample is drawn as a point mass.
        nearest_point = grid[np.abs(grid - draws[0]).argmin()]
        return np.where(grid == nearest_point, len(grid) / np.ptp(grid), 0)

    with np.errstate(all="ignore"):
        if draws.min() > 0 and (is_logarithmic or needs_log_scale([draws])):
            density_of_log = _evaluate_kde(np.log(draws), np.log(grid))
            density = density_of_log if is_logarithmic else density_of_log / grid
        else:
            density = _evaluate_kde(draws, grid)
            if is_logarithmic:
                density = density * grid
        return np.nan_to_num(density)


def build_grid(
    samples: Sequence[Draws],
    is_logarithmic: bool,
    prior_draws: Draws | None = None,
    truth: float | None = None,
) -> Grid:
    """Build an even grid that covers some samples, with a margin.

    Args:
        samples: The draws of one parameter in each posterior.
        is_logarithmic: Whether the grid is even in log(x).
        prior_draws: Draws to cover too, unless they would make the samples too narrow to read.
        truth: A value to cover too.
    """
    transform: np.ufunc = np.log if is_logarithmic else np.positive
    covered = transform(_compute_range(samples, 0.002))
    if prior_draws is not None and _suits_scale(prior_draws, is_logarithmic):
        with_prior = np.append(covered, transform(_compute_range([prior_draws], 0.01)))
        if np.ptp(with_prior) < MAX_PRIOR_RANGE_RATIO * np.ptp(covered):
            covered = with_prior
    if truth is not None and (truth > 0 or not is_logarithmic):
        covered = np.append(covered, transform(truth))

    margin = GRID_MARGIN_FRACTION * np.ptp(covered)
    if margin == 0:
        margin = 0.05 * abs(covered[0]) or 1.0
    grid = np.linspace(covered.min() - margin, covered.max() + margin, GRID_POINTS)
    return np.exp(grid) if is_logarithmic else grid


def _suits_scale(draws: Draws, is_logarithmic: bool) -> bool:
    if is_logarithmic:
        return bool(draws.min() > 0)
    return not needs_log_scale([draws])


def _evaluate_kde(values: Draws, points: Grid) -> Grid:
    from arviz_stats.base import array_stats

    knots, density, _ = array_stats.kde(values, custom_lims=_choose_support(values), **KDE_OPTIONS)
    return np.interp(points, knots, density, left=0, right=0)


def _choose_support(values: Draws) -> list[float]:
    """End the estimate at the extreme value where there is a bound, and else one SD beyond it."""
    extremes = np.array([values.min(), values.max()])
    sd = values.std()
    has_tail = np.abs(_compute_range([values], 0.05) - extremes) > MIN_TAIL_LENGTH_IN_SDS * sd
    return np.where(has_tail, extremes + np.array([-sd, sd]), extremes).tolist()


def _compute_range(samples: Sequence[Draws], tail_probability: float) -> Float[np.ndarray, " 2"]:
    """Return the range that covers the equal-tailed interval of each of `samples`."""
    probabilities = [tail_probability, 1 - tail_probability]
    limits = np.array([np.quantile(draws[np.isfinite(draws)], probabilities) for draws in samples])
    return np.array([limits[:, 0].min(), limits[:, 1].max()])
