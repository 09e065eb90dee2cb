"""Simultaneous bands, which contain whole curves with a given probability."""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from jaxtyping import Bool
from numpy.typing import ArrayLike

from cardiax._validation import require_known, require_probability
from cardiax.curves import envelopes
from cardiax.curves.calibrated import compute_calibrated_limits
from cardiax.curves.dependence import estimate_effective_draws, split_folds
from cardiax.curves.depth import (
    Curve,
    Curves,
    Limits,
    functional_median,
    is_within_limits,
    to_curves,
)
from cardiax.curves.weights import compute_kish_ess, resample_systematic
from cardiax.errors import FitWarning, InputError

type Method = Callable[[Curves, float], Limits]

METHODS: dict[str, Method] = {
    "calibrated": compute_calibrated_limits,
    "pointwise": envelopes.compute_pointwise_limits,
    "depth": envelopes.compute_depth_limits,
    "rank": envelopes.compute_rank_limits,
    "erl": envelopes.compute_erl_limits,
    "conformal": envelopes.compute_conformal_limits,
}

MIN_CURVE_COUNT = 3
MIN_TRAINING_CURVE_COUNT = 2
MIN_RELATIVE_HALF_WIDTH = 1e-6
"""Relative to the band's largest magnitude. It exceeds the rounding error of single precision."""
COVERAGE_FOLD_COUNT = 5
COVERAGE_THREAD_COUNT = 2  # Each thread holds copies of the curves.


@dataclass(frozen=True, eq=False)
class Band:
    """Limits at each `time`, and the `median`, which is the curve of maximum band depth.

    `coverage` is the fraction of held-out curves that were inside at every time, in 5-fold
    cross-validation. `effective_draws` estimates the effective sample size of the curves.
    """

    lower: Curve = field(repr=False)
    upper: Curve = field(repr=False)
    median: Curve = field(repr=False)
    time: Curve = field(repr=False)
    level: float
    method: str
    coverage: float
    effective_draws: int

    def contains(self, curves: ArrayLike) -> Bool[np.ndarray, "*batch"]:
        """Whether each curve is inside the band at every time.

        Where the curves of the band coincide, as at a shared initial state, it allows for
        rounding: up to 1e-6 of the band's largest magnitude.

        Args:
            curves: One curve, or an array of shape (..., time).
        """
        curves = np.asarray(curves)
        if curves.shape[-1:] != self.lower.shape:
            raise InputError(
                f"The band has {self.lower.size:,} times, so the last axis of curves must have "
                f"that length. Their shape is {curves.shape}."
            )
        min_half_width = MIN_RELATIVE_HALF_WIDTH * np.abs([self.lower, self.upper]).max()
        margin = np.maximum(min_half_width - (self.upper - self.lower) / 2, 0)
        return is_within_limits(curves, self.lower - margin, self.upper + margin)


def band(
    curves: ArrayLike,
    level: float = 0.95,
    *,
    method: str = "calibrated",
    weights: ArrayLike | None = None,
    times: ArrayLike | None = None,
) -> Band:
    """A band that contains a new curve, at every time, with probability `level`.

    Args:
        curves: An array of shape (draw, time) or (chain, draw, time), in sampling order.
        level: The fraction of whole curves to cover.
        method: The default attains its level for autocorrelated draws too, and stays within the
            range of the curves if there are enough. "rank" and "conformal" attain it for
            independent draws. "pointwise", "depth" (the published envelope) and "erl" (extreme
            rank length) do not attain it in general: see `Band.coverage`.
        weights: One weight for each curve, for importance samples and particles.
        times: The sample times, which affect depth if they are non-uniform. By default 0, 1, 2, ...
    """
    require_known("method", method, METHODS)
    require_probability(level=level)
    description = f"A {100 * level:g}% {method} band"
    min_effective_count = max(envelopes.ceil_count(level / (1 - level)), 2)
    # The conformal method calibrates on only half of the curves.
    min_count = 2 * min_effective_count - 1 if method == "conformal" else min_effective_count
    sample = to_curves(curves, max(min_count, MIN_CURVE_COUNT), description)
    if weights is not None:
        weights = _to_weights(weights, np.shape(curves)[:-1], min_count, description)
        sample = sample[resample_systematic(0.5, weights, len(sample))]
    if method == "rank":
        _require_rank_sample_size(sample, level, description)
    effective_count = estimate_effective_draws(sample)
    if effective_count < min_effective_count:
        warnings.warn(
            f"{description} needs {min_effective_count:,} independent curves, and duplicates or "
            f"autocorrelation reduce the effective sample size to about {effective_count:.0f}. "
            "Run the chains longer, or shuffle curves that are independent but sorted.",
            FitWarning,
            stacklevel=2,
        )
    median = functional_median(sample, times=times)
    compute_limits = METHODS[method]
    if method == "depth":
        compute_limits = partial(envelopes.compute_depth_limits, times=times)
    lower, upper = compute_limits(sample, level)
    return Band(
        lower=lower,
        upper=upper,
        median=median,
        time=np.arange(median.size, dtype=float) if times is None else np.array(times, float),
        level=level,
        method=method,
        coverage=_estimate_coverage(compute_limits, sample, level),
        effective_draws=round(effective_count),
    )


def _estimate_coverage(compute_limits: Method, curves: Curves, level: float) -> float:
    """Return the fraction of held-out curves that are covered in cross-validation.

    Args:
        compute_limits: The band method, which is applied to each training set.
        curves: An array of shape (draw, time), in sampling order.
        level: The simultaneous coverage.
    """
    folds = split_folds(curves, COVERAGE_FOLD_COUNT)
    folds = [fold for fold in folds if (~fold).sum() >= MIN_TRAINING_CURVE_COUNT]
    if not folds:  # All curves are identical.
        return 1.0

    def evaluate_fold(fold: Bool[np.ndarray, " draw"]) -> Bool[np.ndarray, " held_out"]:
        return is_within_limits(curves[fold], *compute_limits(curves[~fold], level))

    with ThreadPoolExecutor(COVERAGE_THREAD_COUNT) as pool:
        is_covered = np.concatenate(list(pool.map(evaluate_fold, folds)))
    return float(is_covered.mean())


def _require_rank_sample_size(curves: Curves, level: float, description: str) -> None:
    min_count = envelopes.compute_min_rank_sample_size(curves, level)
    if len(curves) < min_count:
        raise InputError(
            f"{description} needs at least {min_count:,} curves of this shape, and there are "
            f"{len(curves):,}. Draw more, or use the default method."
        )


def _to_weights(
    weights: ArrayLike, shape: tuple[int, ...], min_effective_count: int, description: str
) -> np.ndarray:
    """Validate `weights`, and return them as a vector whose maximum is 1.

    Args:
        weights: The argument of `band`.
        shape: The expected shape.
        min_effective_count: The minimum effective sample size.
        description: The subject of the error message.
    """
    weights = np.asarray(weights, float)
    if weights.shape != shape:
        raise InputError(
            f"weights must have the shape {shape}, one for each curve, not {weights.shape}."
        )
    if not np.isfinite(weights).all() or weights.min() < 0 or not weights.any():
        raise InputError(
            "weights must be finite, non-negative and not all 0, but range from "
            f"{weights.min():g} to {weights.max():g}. Exponentiate log weights first."
        )
    weights = weights.ravel() / weights.max()
    effective_count = compute_kish_ess(weights)
    if effective_count < min_effective_count:
        raise InputError(
            f"{description} needs at least {min_effective_count:,} curves, and weights gives an "
            f"effective sample size of {effective_count:.1f}. Draw more, or use a proposal that "
            "is closer to the posterior."
        )
    return weights
