"""Figures of what a fit predicts: APD at other rates, and whole curves of any state."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from cardiax.analysis.comparison import Posteriors, label_posteriors
from cardiax.analysis.restitution import Restitution
from cardiax.curves.apd import ApdLevel
from cardiax.curves.bands import Band
from cardiax.plots import labels
from cardiax.plots.boxplot import FunctionalBoxplot, compute_functional_boxplot
from cardiax.plots.forecast import Forecast, predict_restitution
from cardiax.plots.predictive_check import select_trials
from cardiax.plots.style import (
    BLACK,
    BLUE,
    LEGEND_STYLE,
    VERMILION,
    Panels,
    Style,
    add_figure_legend,
    draw_points,
    get_series_style,
    prepare_axes,
    prepare_panels,
)
from cardiax.posterior.posterior import Posterior
from cardiax.problem.data import Data
from cardiax.problem.experiment import Experiment
from cardiax.simulation.protocols import Protocol

MAX_DEFAULT_STATES = 6
MAX_DRAWN_OUTLIERS = 30
BAND_STYLE: Style = {"color": BLUE, "linewidth": 0}
OUTLIER_STYLE: Style = {"color": VERMILION, "linewidth": 0.6, "alpha": 0.7, "zorder": 0}
RECORDED_APD_STYLE: Style = {
    "markersize": 4.5,
    "markerfacecolor": "white",
    "markeredgewidth": 1.1,
    "zorder": 3,
}


def restitution(
    source: Posteriors | Restitution,
    cycle_lengths: ArrayLike | None = None,
    *,
    data: Data | None = None,
    percent: float | None = None,
    threshold: float | None = None,
    beats: int | None = None,
    draws: int = 128,
    ax: Axes | None = None,
) -> Axes:
    """Plot APD against cycle length, as a median with its 95% interval, and the data's APDs.

    The curve bifurcates at alternans, and a cross marks its end where most draws block.

    Args:
        source: Posteriors, whose conditions each get a curve. Or a result of `cx.restitution`,
            which is drawn as it is.
        cycle_lengths: By default, a range around those of the data.
        data: Recordings or `Durations` to show, fitted or not. By default APDs are measured on
            the raw beats that the posterior stores, or else on the fitted samples, whose spacing
            and noise can cause errors of several ms.
        percent, threshold: As in `cx.restitution`. By default 90%, or as in any `Durations`.
        beats: At each rate. By default as in the data if they start from rest, and else 100.
        draws: The number of draws to simulate.
        ax: The axes to draw on. By default a new figure is created.
    """
    if isinstance(source, Restitution):
        ax = prepare_axes(ax)
        _draw_restitution(ax, source, get_series_style(0), None)
        return ax

    level = None
    if percent is not None:
        level = ApdLevel(percent, threshold)
    elif threshold is not None:
        level = ApdLevel(threshold=threshold)
    fits = label_posteriors(source)
    forecasts = {}
    for label, fit in fits.items():
        for forecast in predict_restitution(
            fit, cycle_lengths, data, level, beat_count=beats, draw_count=draws
        ):
            names = [label, forecast.condition] if len(fits) > 1 else [forecast.condition]
            forecasts[", ".join(filter(None, names)) or "fit"] = forecast
    ax = prepare_axes(ax)
    draw_forecasts(ax, forecasts)
    ax.legend(loc="lower right", **LEGEND_STYLE)
    return ax


def bands(
    posterior: Posterior,
    states: Sequence[str] | None = None,
    *,
    level: float = 0.95,
    method: str = "calibrated",
    trial: int = 0,
    protocol: Protocol | None = None,
    times: Any = None,
    draws: int = 1000,
    axes: Panels | None = None,
) -> Figure:
    """Plot the simultaneous band of each state, around its deepest curve.

    Args:
        posterior: The fit.
        states: The names to show. By default the first six.
        level, method, trial, protocol, times, draws: As in `Posterior.band`.
        axes: One for each state. By default a new figure is created.
    """
    if isinstance(states, str):
        states = [states]
    states = states or posterior.model.states[:MAX_DEFAULT_STATES]
    state_bands = [
        posterior.band(
            state, level, method=method, trial=trial, protocol=protocol, times=times, draws=draws
        )
        for state in states
    ]
    experiment = _select_trial(posterior, trial)
    figure, panels = prepare_panels(len(states), axes, 2, (3.4, 2.0))
    for ax, state, band in zip(panels, states, state_bands, strict=True):
        if protocol is None and _is_observed_curve(experiment, state):
            draw_band(ax, band, labels.format_observation_label(experiment))
            (fitted_trial,) = experiment.trials
            draw_points(ax, fitted_trial.time, fitted_trial.observed, label="data", zorder=1)
        else:
            draw_band(ax, band, labels.format_variable_label(posterior.problem, state))
    return add_figure_legend(figure, axes)


def functional_boxplot(
    source: Posterior | ArrayLike,
    times: ArrayLike | None = None,
    *,
    state: str | None = None,
    trial: int = 0,
    draws: int = 500,
    ax: Axes | None = None,
) -> Axes:
    """Plot the deepest curve, the envelopes of the deeper half and of the rest, and outliers.

    This is the functional boxplot of Sun and Genton (2011).

    Args:
        source: An array of shape (draw, time), or a posterior.
        times: The time of each column of an array, or the times to predict a posterior at.
        state, trial, draws: For a posterior, as in `Posterior.curves`.
        ax: The axes to draw on. By default a new figure is created.
    """
    axis_labels = {}
    if isinstance(source, Posterior):
        experiment = _select_trial(source, trial)
        state = state or experiment.observation.state
        if _is_observed_curve(experiment, state):
            ylabel = labels.format_observation_label(experiment)
        else:
            ylabel = labels.format_variable_label(source.problem, state)
        axis_labels = {"xlabel": labels.TIME_LABEL, "ylabel": ylabel}
        times, source = source.curves(state, trial=trial, times=times, draws=draws)
    boxplot = compute_functional_boxplot(source, times)
    ax = prepare_axes(ax)
    _draw_boxplot(ax, boxplot)
    ax.set(**axis_labels)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, **LEGEND_STYLE)
    return ax


def draw_forecasts(ax: Axes, forecasts: Mapping[str, Forecast]) -> None:
    """Draw restitution curves with their data, which are black or in their condition's color.

    Args:
        ax: The panel.
        forecasts: The curves, by legend label.
    """
    drawn_conditions = set()
    for index, (label, forecast) in enumerate(forecasts.items()):
        style = get_series_style(index)
        legend_label = labels.escape_text(label, labels.MAX_TITLE_LENGTH)
        _draw_restitution(ax, forecast.curves, style, legend_label)
        if not forecast.recorded.size or forecast.condition in drawn_conditions:
            continue
        drawn_conditions.add(forecast.condition)
        if forecast.condition:
            ax.plot(*forecast.recorded.T, "o", color=style["color"], **RECORDED_APD_STYLE)
        else:
            ax.plot(*forecast.recorded.T, "o", color=BLACK, label="data", **RECORDED_APD_STYLE)


def draw_band(ax: Axes, band: Band, ylabel: str) -> None:
    """Draw a band and its median against time.

    Args:
        ax: The panel.
        band: The band.
        ylabel: The label of the vertical axis.
    """
    ax.plot(band.time, band.median, color=BLUE, linewidth=1, label="deepest curve")
    kind = "pointwise" if band.method == "pointwise" else "simultaneous"
    label = f"{100 * band.level:g}% {kind} band"
    ax.fill_between(band.time, band.lower, band.upper, alpha=0.3, label=label, **BAND_STYLE)
    ax.set(xlabel=labels.TIME_LABEL, ylabel=ylabel)


def _select_trial(posterior: Posterior, index: int) -> Experiment:
    experiment = posterior.experiment
    return experiment.with_trials(select_trials(experiment, [index]))


def _is_observed_curve(experiment: Experiment, state: str) -> bool:
    """Test whether the curves of `state` over a fitted trial are in the unit of the data."""
    observation = experiment.observation
    return observation.is_continuous and state == observation.state


def _draw_restitution(ax: Axes, curves: Restitution, style: Style, label: str | None) -> None:
    order = np.argsort(curves.cycle_lengths)
    lengths = curves.cycle_lengths[order]
    median, lower, upper = curves.branches()[:, order]
    branch_count = median.shape[1]
    color = style["color"]
    for branch in range(branch_count):
        branch_label = label if branch == 0 else None
        ax.plot(lengths, median[:, branch], linewidth=1.3, label=branch_label, **style)
        interval = (lower[:, branch], upper[:, branch])
        ax.fill_between(lengths, *interval, color=color, alpha=0.18, linewidth=0)

    is_blocked = np.isnan(median[:, 0])
    last_captured_indices = np.flatnonzero(is_blocked[:-1] & ~is_blocked[1:]) + 1
    for index in last_captured_indices:
        ax.plot(np.full(branch_count, lengths[index]), median[index], "x", color=color)
    if is_blocked.all():
        ax.text(0.5, 0.5, "Most draws block", ha="center", transform=ax.transAxes)
    ax.set_xlabel(labels.CYCLE_LENGTH_LABEL if curves.s1 is None else "S1-S2 interval (ms)")
    ax.set_ylabel(labels.format_apd_label(ApdLevel(curves.percent, curves.threshold)))


def _draw_boxplot(ax: Axes, boxplot: FunctionalBoxplot) -> None:
    time = boxplot.time
    ax.plot(time, boxplot.median, color=BLACK, linewidth=1, label="median", zorder=3)
    ax.fill_between(time, *boxplot.box, alpha=0.55, label="deeper half", **BAND_STYLE)
    ax.fill_between(time, *boxplot.whiskers, alpha=0.2, label="all but outliers", **BAND_STYLE)
    if len(boxplot.outliers):
        lines = ax.plot(time, boxplot.outliers[:MAX_DRAWN_OUTLIERS].T, **OUTLIER_STYLE)
        lines[0].set_label(f"outliers ({len(lines)} of {len(boxplot.outliers)})")
