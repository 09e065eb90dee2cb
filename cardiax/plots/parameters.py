"""Figures of the parameters' distributions: marginals, pairs, and quantiles between fits."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cardiax._validation import require_count, require_known
from cardiax.analysis.comparison import (
    LabeledPosteriors,
    Posteriors,
    Truth,
    find_shared_parameters,
    label_posteriors,
    select_true_values,
)
from cardiax.analysis.identifiability import RankCorrelation, compute_rank_correlations
from cardiax.errors import InputError
from cardiax.plots import labels
from cardiax.plots.densities import Grid, build_grid, estimate_density, needs_log_scale
from cardiax.plots.style import (
    BLACK,
    GRAY,
    Panels,
    Style,
    add_figure_legend,
    create_figure,
    format_number,
    get_series_style,
    prepare_panels,
    set_axis_range,
)
from cardiax.posterior.record import compute_quantiles

DEFAULT_PAIRED_PARAMETERS = 6
MAX_PAIRED_PARAMETERS = 20
PAIR_DRAWS = 1000
PAIR_STYLE: Style = {"markersize": 2, "markeredgewidth": 0, "alpha": 0.35, "rasterized": True}
QQ_PROBABILITIES = np.linspace(0.02, 0.98, 25)
MAX_PRIOR_PEAK_RATIO = 1.5
"""A prior's density is clipped at this multiple of the highest posterior density."""


def marginals(
    posteriors: Posteriors,
    parameters: Sequence[str] | None = None,
    *,
    truth: Truth | None = None,
    prior: bool = True,
    axes: Panels | None = None,
) -> Figure:
    """Plot each parameter's marginal density.

    Prior and posterior share one scale, so a prior far wider than the panel is close to zero.
    An axis is logarithmic where the draws span more than a factor of ten, and are skewed.

    Args:
        posteriors: One or more fits.
        parameters: The names to show. By default all.
        truth: True values to mark.
        prior: Whether to show the first posterior's prior.
        axes: One for each parameter. By default a new figure is created.
    """
    fits = label_posteriors(posteriors)
    all_names = list(dict.fromkeys(name for fit in fits.values() for name in fit.draws))
    names = _select_parameters(parameters, all_names)
    true_values = select_true_values(truth, names)
    figure, panels = prepare_panels(len(names), axes, _choose_max_columns(names), (2.1, 1.6))
    for ax, name in zip(panels, names, strict=True):
        draw_marginal(ax, fits, name, true_values.get(name), prior)
    return add_figure_legend(figure, axes)


def qq(
    posteriors: Posteriors, parameters: Sequence[str] | None = None, *, axes: Panels | None = None
) -> Figure:
    """Plot the quantiles, from 2% to 98%, of each later posterior against those of the first.

    Points on the diagonal agree. A steeper line of points is a wider posterior.

    Args:
        posteriors: Two or more fits.
        parameters: The names to show. By default all that the fits share.
        axes: One for each parameter. By default a new figure is created.
    """
    fits = label_posteriors(posteriors)
    if len(fits) < 2:
        raise InputError(
            f"posteriors has only {next(iter(fits))!r}, but a q-q plot compares posteriors. Give "
            "two or more, in a list or a dict."
        )
    names = _select_parameters(parameters, find_shared_parameters(fits))
    figure, panels = prepare_panels(len(names), axes, _choose_max_columns(names), (2.3, 2.3))
    for ax, name in zip(panels, names, strict=True):
        _draw_quantiles(ax, fits, name)
    return add_figure_legend(figure, axes)


def pairs(
    posteriors: Posteriors, parameters: Sequence[str] | None = None, *, truth: Truth | None = None
) -> Figure:
    """Plot the draws of each pair of parameters, with their rank correlation in the first fit.

    Args:
        posteriors: One or more fits.
        parameters: The names to pair. By default the six most strongly correlated with another.
        truth: True values to mark.
    """
    fits = label_posteriors(posteriors)
    shared_names = find_shared_parameters(fits)
    ranked_pairs = compute_rank_correlations(next(iter(fits.values())))
    parameters = parameters or _select_most_correlated(ranked_pairs, shared_names)
    names = _select_parameters(parameters, shared_names)
    require_count("The number of parameters to pair", len(names), 2, MAX_PAIRED_PARAMETERS)
    true_values = select_true_values(truth, names)
    correlations = {frozenset((x, y)): correlation for x, y, correlation in ranked_pairs}

    row_count = len(names) - 1
    size = (1.45 * row_count + 1.6, 1.35 * row_count + 1.6)
    figure, panels = create_figure(row_count, row_count, size=size)
    for (row, column), ax in np.ndenumerate(panels.reshape(row_count, row_count)):
        if column > row:
            ax.remove()
            continue
        pair = (names[column], names[row + 1])
        draw_pair(ax, fits, RankCorrelation(*pair, correlations[frozenset(pair)]), true_values)
        ax.label_outer()
    return add_figure_legend(figure)


def draw_marginal(
    ax: Axes,
    fits: LabeledPosteriors,
    name: str,
    truth: float | None = None,
    with_prior: bool = True,
) -> None:
    """Draw the density of one parameter in each of the fits that infer it.

    Args:
        ax: The panel.
        fits: The posteriors.
        name: The parameter.
        truth: Its true value, if known.
        with_prior: Whether to draw its prior in the first of those fits.
    """
    samples = {label: fit[name].ravel() for label, fit in fits.items() if name in fit.draws}
    first = fits[next(iter(samples))]
    prior_draws = first.prior_draws[name] if with_prior else None
    is_logarithmic = needs_log_scale(list(samples.values()))
    grid = build_grid(list(samples.values()), is_logarithmic, prior_draws, truth)
    for index, label in enumerate(fits):
        if label in samples:
            density = estimate_density(samples[label], grid, is_logarithmic)
            legend_label = labels.escape_text(label) if len(fits) > 1 else "posterior"
            draw_density(ax, grid, density, index, legend_label, is_filled=len(fits) == 1)

    peak = ax.dataLim.ymax
    if prior_draws is not None:
        density = estimate_density(prior_draws, grid, is_logarithmic)
        peak = float(np.clip(density.max(), peak, MAX_PRIOR_PEAK_RATIO * peak))
        ax.fill_between(grid, density, color=GRAY, alpha=0.3, linewidth=0, label="prior", zorder=0)
    if truth is not None:
        ax.axvline(truth, color=BLACK, linestyle="--", linewidth=1, label="truth")
    format_density_axes(ax, grid, is_logarithmic, labels.format_variable_label(first.problem, name))
    ax.set_ylim(0, 1.05 * peak or 1)


def draw_density(
    ax: Axes, grid: Grid, density: Grid, series_index: int, label: str, *, is_filled: bool
) -> None:
    """Draw one density.

    Args:
        ax: The panel.
        grid, density: The points of the curve.
        series_index: Selects the color and the line style.
        label: The legend entry.
        is_filled: Whether to shade the area under the curve.
    """
    style = get_series_style(series_index)
    ax.plot(grid, density, linewidth=1.3, label=label, **style)
    if is_filled:
        ax.fill_between(grid, density, color=style["color"], alpha=0.15, linewidth=0)


def format_density_axes(ax: Axes, grid: Grid, is_logarithmic: bool, xlabel: str) -> None:
    """Hide the vertical axis of a density's panel, and set up its horizontal axis.

    Args:
        ax: The panel.
        grid: Supplies the range.
        is_logarithmic: Whether the horizontal scale is logarithmic.
        xlabel: Its label.
    """
    set_axis_range(ax, "x", (grid[0], grid[-1]), is_logarithmic)
    ax.set(xlabel=xlabel, yticks=[], ylim=(0, None))
    ax.spines["left"].set_visible(False)


def draw_pair(ax: Axes, fits: LabeledPosteriors, pair: RankCorrelation, truth: Truth) -> None:
    """Draw a scatter plot of two parameters.

    Args:
        ax: The panel.
        fits: The posteriors.
        pair: The horizontal and the vertical parameter, and the correlation to print.
        truth: True values by name. The point is marked if both are known.
    """
    x_name, y_name, correlation = pair
    for index, (label, fit) in enumerate(fits.items()):
        draws = fit.sample(PAIR_DRAWS)
        color = get_series_style(index)["color"]
        zorder = 2 - index / 100  # The first posterior is on top.
        ax.plot(draws[x_name], draws[y_name], "o", color=color, zorder=zorder, **PAIR_STYLE)
        if len(fits) > 1:
            ax.plot([], [], "o", markersize=4, color=color, label=labels.escape_text(label))
    if x_name in truth and y_name in truth:
        point = (truth[x_name], truth[y_name])
        ax.plot(*point, "+", color=BLACK, markersize=9, label="truth", zorder=3)
    _format_parameter_axis(ax, "x", fits, x_name, truth.get(x_name))
    _format_parameter_axis(ax, "y", fits, y_name, truth.get(y_name))

    # The text goes in the upper corner that the draws leave empty.
    corner: Style = {"x": 0.04, "ha": "left"} if correlation > 0 else {"x": 0.98, "ha": "right"}
    text = format_number(correlation, "+.2f")
    ax.text(y=0.98, s=text, va="top", fontsize="small", transform=ax.transAxes, **corner)


def _format_parameter_axis(
    ax: Axes, axis_name: Literal["x", "y"], fits: LabeledPosteriors, name: str, truth: float | None
) -> None:
    samples = [fit[name].ravel() for fit in fits.values()]
    is_logarithmic = needs_log_scale(samples)
    grid = build_grid(samples, is_logarithmic, truth=truth)
    set_axis_range(ax, axis_name, (grid[0], grid[-1]), is_logarithmic)
    problem = next(iter(fits.values())).problem
    ax.set(**{f"{axis_name}label": labels.format_variable_label(problem, name)})


def _draw_quantiles(ax: Axes, fits: LabeledPosteriors, name: str) -> None:
    reference_label, *other_labels = fits
    quantiles = [compute_quantiles(fit, name, QQ_PROBABILITIES) for fit in fits.values()]
    is_logarithmic = needs_log_scale(quantiles)
    grid = build_grid(quantiles, is_logarithmic)
    limits = (grid[0], grid[-1])
    ax.plot(limits, limits, color=GRAY, linewidth=0.8)
    for index, label in enumerate(other_labels, 1):
        legend_label = labels.escape_text(label) if len(other_labels) > 1 else None
        color = get_series_style(index)["color"]
        ax.plot(quantiles[0], quantiles[index], "o", markersize=3, color=color, label=legend_label)

    set_axis_range(ax, "x", limits, is_logarithmic)
    set_axis_range(ax, "y", limits, is_logarithmic)
    title = labels.format_variable_label(fits[reference_label].problem, name)
    ax.set_title(title, fontsize="medium")
    ylabel = other_labels[0] if len(other_labels) == 1 else "others"
    ax.set_xlabel(labels.escape_text(reference_label, labels.MAX_AXIS_LABEL_LENGTH))
    ax.set_ylabel(labels.escape_text(ylabel, labels.MAX_AXIS_LABEL_LENGTH))


def _choose_max_columns(names: Sequence[str]) -> int:
    return 3 if len(names) <= 9 else 5


def _select_most_correlated(ranked_pairs: list[RankCorrelation], names: list[str]) -> list[str]:
    """Keep, in their own order, those of `names` that occur first in `ranked_pairs`."""
    occurrences = (name for pair in ranked_pairs for name in (pair.parameter, pair.other))
    ranked_names = [name for name in dict.fromkeys(occurrences) if name in names]
    return [name for name in names if name in ranked_names[:DEFAULT_PAIRED_PARAMETERS]]


def _select_parameters(parameters: Sequence[str] | None, known_names: list[str]) -> list[str]:
    names = [parameters] if isinstance(parameters, str) else parameters or known_names
    for name in names:
        require_known("parameter", name, known_names)
    return list(dict.fromkeys(names))
