"""Figures of sampler statistics: the goodness of fit of the draws, and the generations of ABC."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cardiax.analysis.comparison import LabeledPosteriors, Posteriors, label_posteriors
from cardiax.errors import InputError
from cardiax.plots.densities import build_grid, estimate_density
from cardiax.plots.labels import escape_text
from cardiax.plots.parameters import draw_density, format_density_axes
from cardiax.plots.style import (
    LEGEND_STYLE,
    Panels,
    add_figure_legend,
    get_series_style,
    prepare_axes,
    prepare_panels,
    set_axis_range,
)
from cardiax.posterior.posterior import Posterior

COLUMN_LABELS = {
    "tolerance": "Tolerance",
    "rate": "Likelihood power",
    "acceptance": "Share accepted",
    "ess": "ESS",
    "simulations": "Simulations",
}
"""The axis label of each column of `Posterior.generations`."""
MAX_LINEAR_RATIO = 20
"""Values that span a larger ratio get a logarithmic axis."""


def pseudo_r2(posteriors: Posteriors, *, ax: Axes | None = None) -> Axes:
    """Plot the density of the draws' pseudo-R^2, which is 1 for a perfect fit.

    Args:
        posteriors: One or more fits.
        ax: The axes to draw on. By default a new figure is created.
    """
    fits = label_posteriors(posteriors)
    samples = {label: fit.stats["pseudo_r2"].ravel() for label, fit in fits.items()}
    # The union of separate grids resolves a narrow density beside a wide one.
    grid = np.unique([build_grid([draws], is_logarithmic=False) for draws in samples.values()])
    ax = prepare_axes(ax)
    for index, (label, draws) in enumerate(samples.items()):
        density = estimate_density(draws, grid, is_logarithmic=False)
        draw_density(ax, grid, density, index, escape_text(label), is_filled=len(fits) == 1)
    format_density_axes(ax, grid, is_logarithmic=False, xlabel="Pseudo-$R^2$")
    if len(fits) > 1:
        ax.legend(loc="upper left", **LEGEND_STYLE)
    return ax


def generations(posteriors: Posteriors, *, axes: Panels | None = None) -> Figure:
    """Plot ABC's tolerance, acceptance, effective sample size and cost in each generation.

    A run that accepts by the noise model has the power of its likelihood instead of a tolerance.

    Args:
        posteriors: One or more results of `cx.abc_smc`.
        axes: One for each panel. By default a new figure is created.
    """
    fits = label_posteriors(posteriors)
    for label, fit in fits.items():
        if fit.generations.empty:
            raise InputError(
                f"Only ABC has generations, and the posterior {label!r} has none. Give posteriors "
                "from cx.abc_smc."
            )
    columns = [
        column
        for column in COLUMN_LABELS
        if any(_uses_column(fit, column) for fit in fits.values())
    ]
    max_columns = 2 if len(columns) == 4 else 3
    figure, panels = prepare_panels(len(columns), axes, max_columns, (2.8, 1.9))
    for ax, column in zip(panels, columns, strict=True):
        _draw_column(ax, fits, column)
    return add_figure_legend(figure, axes)


def _uses_column(fit: Posterior, column: str) -> bool:
    unused_column = "tolerance" if fit.info.get("uses_noise") else "rate"
    return column != unused_column


def _draw_column(ax: Axes, fits: LabeledPosteriors, column: str) -> None:
    for index, (label, fit) in enumerate(fits.items()):
        if _uses_column(fit, column):
            values = fit.generations[column]
            values = values.where(np.isfinite(values) & (values > 0))
            legend_label = escape_text(label) if len(fits) > 1 else None
            style = get_series_style(index)
            ax.plot(values, marker="o", markersize=3.5, label=legend_label, **style)

    minimum, maximum = ax.dataLim.intervaly
    if 0 < MAX_LINEAR_RATIO * minimum < maximum < np.inf:
        set_axis_range(ax, "y", (minimum / 1.5, maximum * 1.5), is_logarithmic=True)
    elif column != "tolerance":
        ax.set_ylim(0, 1.08 * maximum if np.isfinite(maximum) else 1)
    generation_count = max(len(fit.generations) for fit in fits.values())
    ax.set(xlabel="Generation", ylabel=COLUMN_LABELS[column], xlim=(-0.5, generation_count - 0.5))
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
