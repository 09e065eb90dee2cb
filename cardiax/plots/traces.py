"""Figures of the data with the fit, and of the residuals."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cardiax._validation import require_count
from cardiax.analysis.comparison import LabeledPosteriors, Posteriors, label_posteriors
from cardiax.errors import InputError
from cardiax.plots import labels
from cardiax.plots.predictive_check import (
    DEFAULT_DRAWS,
    Autocorrelation,
    FitSeries,
    PredictiveDraws,
    compute_autocorrelations,
    predict_series,
)
from cardiax.plots.style import (
    BLACK,
    BLUE,
    GRAY,
    TICK_STEPS,
    Panels,
    Style,
    add_figure_legend,
    draw_points,
    get_series_style,
    prepare_panels,
)
from cardiax.posterior.posterior import Posterior
from cardiax.problem.experiment import Experiment
from cardiax.problem.trial import Observation

PANEL_SIZE_INCHES = (2.7, 2.1)
MAX_COLUMNS = 3
NOISE_STYLE: Style = {"color": BLUE, "alpha": 0.15, "linewidth": 0}


def fit(
    posteriors: Posteriors,
    *,
    trials: Sequence[int] | None = None,
    lines: int = 0,
    axes: Panels | None = None,
) -> Figure:
    """Plot the data of each trial, with the median fit and its pointwise 95% interval.

    For a single posterior, a lighter band contains about 95% of new samples, noise included.

    Args:
        posteriors: One or more fits to the same data.
        trials: The indices of the trials to show. By default all, or 24 spread evenly over them.
        lines: Plot this many individual draws instead of the bands.
        axes: One for each panel. By default a new figure is created.
    """
    require_count("lines", lines, 0, 1000)
    fits = label_posteriors(posteriors)
    _require_same_data(fits)
    experiment = next(iter(fits.values())).experiment
    series_by_label = {
        label: predict_series(posterior, trials, lines or DEFAULT_DRAWS)
        for label, posterior in fits.items()
    }
    first_series = next(iter(series_by_label.values()))

    figure, panels = prepare_panels(len(first_series), axes, MAX_COLUMNS, PANEL_SIZE_INCHES)
    for ax, series in zip(panels, first_series, strict=True):
        draw_data(ax, experiment, series)
    for index, (label, all_series) in enumerate(series_by_label.items()):
        legend_label = labels.escape_text(label) if len(fits) > 1 else None
        for ax, series in zip(panels, all_series, strict=True):
            draw_fit(ax, series, get_series_style(index), legend_label, as_lines=bool(lines))
    _add_titles(panels, first_series)
    if axes is None:
        _share_vertical_axes(panels, first_series)
    return add_figure_legend(figure, axes)


def residuals(
    posterior: Posterior, *, trials: Sequence[int] | None = None, axes: Panels | None = None
) -> Figure:
    """Plot the data minus the median fit in each trial and, in a last panel, their autocorrelation.

    Both are drawn over their 95% interval under the fitted noise. Each signal has its own
    autocorrelation, and durations have none.

    Args:
        posterior: The fit.
        trials, axes: As in `fit`.
    """
    experiment = posterior.experiment
    all_series = predict_series(posterior, trials)
    autocorrelations = compute_autocorrelations(posterior, all_series)
    panel_count = len(all_series) + len(autocorrelations)

    figure, panels = prepare_panels(panel_count, axes, MAX_COLUMNS, PANEL_SIZE_INCHES)
    for signal, autocorrelation in reversed(autocorrelations.items()):
        ax = panels.pop()
        draw_autocorrelation(ax, autocorrelation)
        ax.set_title(labels.escape_text(signal.name, labels.MAX_TITLE_LENGTH), fontsize="medium")
    for ax, series in zip(panels, all_series, strict=True):
        draw_residuals(ax, experiment, series)
    _add_titles(panels, all_series)
    if axes is None:
        _share_vertical_axes(panels, all_series)
    return add_figure_legend(figure, axes)


def draw_data(ax: Axes, experiment: Experiment, series: FitSeries) -> None:
    """Draw the fitted samples, and label the axes.

    Args:
        ax: The panel.
        experiment: Supplies the axis labels.
        series: The samples.
    """
    experiment = experiment.select_signal(series.signal)
    draw_points(ax, series.points.x, series.observed, label="data", zorder=3)
    _label_abscissa(ax, experiment.observation)
    ax.set_ylabel(labels.format_observation_label(experiment))


def draw_fit(
    ax: Axes, series: FitSeries, style: Style, label: str | None = None, as_lines: bool = False
) -> None:
    """Draw the predictions of one posterior, as error bars if the series has no curve.

    Args:
        ax: The panel.
        series: The predictions.
        style: The color and the line style.
        label: The posterior's label if it is one of several. It then gets no predictive band.
        as_lines: Whether to draw each draw of a curve, instead of bands.
    """
    if series.curve is None:
        _draw_error_bars(ax, series.points, style, label)
    elif as_lines:
        _draw_lines(ax, series.curve, style, label)
    else:
        _draw_bands(ax, series.curve, style, label)


def draw_residuals(ax: Axes, experiment: Experiment, series: FitSeries) -> None:
    """Draw residuals over the 95% interval of the fitted noise, and label the axes.

    Args:
        ax: The panel.
        experiment: Supplies the axis labels.
        series: The samples and their predictions.
    """
    experiment = experiment.select_signal(series.signal)
    draw_points(ax, series.points.x, series.residuals, label="residuals", zorder=3)
    predicted = series.curve or series.points
    half_width = predicted.noise_half_width
    label = "95% of the fitted noise"
    ax.fill_between(predicted.x, -half_width, half_width, label=label, **NOISE_STYLE)
    ax.axhline(0, color=GRAY, linewidth=0.6)
    _label_abscissa(ax, experiment.observation)
    ax.set_ylabel(labels.append_unit("Data \N{MINUS SIGN} fit", experiment.unit))


def draw_autocorrelation(ax: Axes, autocorrelation: Autocorrelation) -> None:
    """Draw the autocorrelation of residuals as stems, over bars of its interval.

    Args:
        ax: The panel.
        autocorrelation: The result of `compute_autocorrelation`.
    """
    lags, values, (lower, upper) = autocorrelation
    ax.bar(lags, upper - lower, width=1, bottom=lower, **NOISE_STYLE)
    ax.axhline(0, color=GRAY, linewidth=0.6)
    ax.vlines(lags, 0, values, color=BLACK, linewidth=0.8)
    draw_points(ax, lags, values, markersize=3.5)
    ax.set(xlabel="Lag (samples)", ylabel="Autocorrelation", ylim=(-1, 1))
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=TICK_STEPS))


def _label_abscissa(ax: Axes, observation: Observation) -> None:
    ax.set_xlabel(observation.abscissa_label)
    if ticks := observation.abscissa_ticks:
        ax.set_xticks(range(len(ticks)), ticks, fontsize="x-small")


def _draw_error_bars(ax: Axes, points: PredictiveDraws, style: Style, label: str | None) -> None:
    median, credible_interval, _ = points.compute_intervals()
    errors = np.abs(credible_interval - median)
    label = label or "fit, 95% interval"
    ax.errorbar(points.x, median, errors, fmt="_", markersize=10, color=style["color"], label=label)


def _draw_lines(ax: Axes, curve: PredictiveDraws, style: Style, label: str | None) -> None:
    alpha = float(np.clip(3 / len(curve.values), 0.08, 0.8))
    ax.plot(curve.x, curve.values.T, linewidth=0.7, alpha=alpha, **style)
    ax.plot([], [], linewidth=1, label=label or "draws", **style)  # one opaque legend entry


def _draw_bands(ax: Axes, curve: PredictiveDraws, style: Style, label: str | None) -> None:
    median, credible_interval, predictive_interval = curve.compute_intervals()
    ax.plot(curve.x, median, linewidth=1.1, label=label or "fit", **style)
    fill: Style = {"color": style["color"], "linewidth": 0}
    credible_band = ax.fill_between(curve.x, *credible_interval, alpha=0.4, **fill)
    if label is None:
        credible_band.set_label("95% of fits")
        ax.fill_between(curve.x, *predictive_interval, alpha=0.15, label="95% of new data", **fill)


def _require_same_data(fits: LabeledPosteriors) -> None:
    (first_label, first), *others = fits.items()
    for label, posterior in others:
        if not np.array_equal(posterior.experiment.observed, first.experiment.observed):
            raise InputError(
                f"The posteriors {first_label!r} and {label!r} were fitted to different data. "
                "Plot each separately."
            )


def _add_titles(panels: Sequence[Axes], all_series: Sequence[FitSeries]) -> None:
    """Title each panel. A single panel gets a title only if that states a cycle length."""
    for ax, series in zip(panels, all_series, strict=True):
        if len(panels) > 1 or (series.trial and series.trial.cycle_length):
            title = labels.escape_text(series.title, labels.MAX_TITLE_LENGTH)
            ax.set_title(title, fontsize="medium")


def _share_vertical_axes(panels: Sequence[Axes], all_series: Sequence[FitSeries]) -> None:
    """Give the `panels` of each signal one vertical range, which is labeled once in each row."""
    pairs = zip(panels, all_series, strict=True)
    for _, group in groupby(pairs, key=lambda pair: pair[1].signal):
        own_panels = [ax for ax, _ in group]
        lower_limits, upper_limits = np.transpose([ax.get_ylim() for ax in own_panels])
        for index, ax in enumerate(own_panels):
            ax.set_ylim(lower_limits.min(), upper_limits.max())
            subplot_spec = ax.get_subplotspec()
            if index and subplot_spec and not subplot_spec.is_first_col():
                ax.set_ylabel("")
                ax.tick_params(labelleft=False)
