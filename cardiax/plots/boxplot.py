"""The statistics of the functional boxplot of Sun and Genton (2011)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cardiax.curves.depth import (
    Curve,
    Curves,
    band_depth,
    compute_envelope,
    outlying_curves,
    to_curves,
)

MIN_CURVE_COUNT = 5


class FunctionalBoxplot(NamedTuple):
    """The parts of a functional boxplot.

    Attributes:
        time: The time of each point.
        median: The deepest curve.
        box: The envelope of the deeper half of the curves that are not outliers.
        whiskers: The envelope of all the curves that are not outliers.
        outliers: The outlying curves.
    """

    time: Curve
    median: Curve
    box: tuple[Curve, Curve]
    whiskers: tuple[Curve, Curve]
    outliers: Curves


def compute_functional_boxplot(
    curves: ArrayLike, times: ArrayLike | None = None
) -> FunctionalBoxplot:
    """Order curves by band depth, and summarize them.

    Args:
        curves: An array of shape (draw, time).
        times: The time of each column. By default its index.
    """
    curves = to_curves(curves, MIN_CURVE_COUNT, "A functional boxplot")
    depth = band_depth(curves, times=times)
    is_outlier = outlying_curves(curves, times=times)
    # If every curve is an outlier, the envelopes cover all of them.
    is_included = is_outlier if is_outlier.all() else ~is_outlier
    is_central = is_included & (depth >= np.median(depth[is_included]))
    return FunctionalBoxplot(
        time=np.asarray(np.arange(curves.shape[1]) if times is None else times, dtype=float),
        median=curves[depth.argmax()],
        box=compute_envelope(curves[is_central]),
        whiskers=compute_envelope(curves[is_included]),
        outliers=curves[is_outlier],
    )
