"""Figures of a neuron's response to steps of current."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from cardiax.analysis.firing import FiCurve, compute_fi_curve, select_clamped_signal
from cardiax.plots import labels
from cardiax.plots.predictions import RECORDED_APD_STYLE
from cardiax.plots.style import (
    BLACK,
    BLUE,
    LEGEND_STYLE,
    Panels,
    add_figure_legend,
    draw_points,
    get_series_style,
    prepare_axes,
    prepare_panels,
)
from cardiax.posterior.posterior import Posterior
from cardiax.problem.provenance import select_extrema
from cardiax.problem.trial import Trial

FEATURE_LABELS = {
    "rate": "Firing rate (Hz)",
    "latency": "First latency (ms)",
    "mean_interval": "Mean interval (ms)",
    "adaptation": "Adaptation index",
    "height": "Spike peak (mV)",
    "width": "Spike width (ms)",
    "ahp": "AHP (mV)",
    "steady_voltage": "Steady voltage (mV)",
}
PANEL_SIZE_INCHES = (2.7, 2.1)
MAX_SIMULATED_POINTS = 100_000
MAX_DRAWN_POINTS = 4800


class FiringForecast(NamedTuple):
    """The f-I curves of a posterior, by condition or as "fit", and the unit of their currents."""

    curves: Mapping[str, FiCurve]
    current_unit: str | None


def plot_fi_curve(
    posterior: Posterior,
    currents: ArrayLike | None = None,
    *,
    duration: float | None = None,
    draws: int = 128,
    ax: Axes | None = None,
) -> Axes:
    """Plot the firing rate against the current, as a median with its 95% interval, and the data.

    Args:
        posterior: The fit. Each of its conditions gets a curve.
        currents, duration, draws: As in `cx.compute_fi_curve`.
        ax: The axes to draw on. By default a new figure is created.
    """
    forecast = predict_firing(posterior, currents, duration, draws)
    ax = prepare_axes(ax)
    draw_feature(ax, forecast, "rate")
    ax.legend(**LEGEND_STYLE)
    return ax


def plot_spike_features(
    posterior: Posterior,
    currents: ArrayLike | None = None,
    *,
    duration: float | None = None,
    draws: int = 128,
    axes: Panels | None = None,
) -> Figure:
    """Plot each spike feature against the current, as `plot_fi_curve` plots the rate.

    Args:
        posterior, currents, duration, draws: As in `plot_fi_curve`.
        axes: One for each of the eight features. By default a new figure is created.
    """
    forecast = predict_firing(posterior, currents, duration, draws)
    figure, panels = prepare_panels(len(FEATURE_LABELS), axes, 3, PANEL_SIZE_INCHES)
    for ax, feature in zip(panels, FEATURE_LABELS, strict=True):
        draw_feature(ax, forecast, feature)
    return add_figure_legend(figure, axes)


def predict_firing(
    posterior: Posterior, currents: ArrayLike | None, duration: float | None, draws: int
) -> FiringForecast:
    """Compute the f-I curve of each condition.

    Args:
        posterior, currents, duration, draws: As in `plot_fi_curve`.
    """
    fits = {name: posterior.condition(name) for name in posterior.conditions} or {"fit": posterior}
    curves = {
        label: compute_fi_curve(fit, currents, duration=duration, draws=draws)
        for label, fit in fits.items()
    }
    return FiringForecast(curves, select_clamped_signal(posterior).model.units.get("current"))


def draw_active_sweep(ax: Axes, posterior: Posterior) -> str:
    """Draw the most active raw sweep with the simulation of one draw, and return its name.

    Args:
        ax: The panel.
        posterior: A fit of at least one raw sweep in current clamp.
    """
    trials = posterior.experiment.trials
    index = int(np.argmax(list(map(_measure_activity, trials))))
    excerpt = trials[index].provenance.excerpt
    assert excerpt is not None
    recorded_time = excerpt.time - excerpt.time[0]
    point_count = min(int(recorded_time[-1] / posterior.model.step), MAX_SIMULATED_POINTS)
    times = np.linspace(0, recorded_time[-1], point_count)
    _, (simulated,) = posterior.curves(trial=index, times=times, draws=1)
    for time, voltage, color in (recorded_time, excerpt.voltage, BLACK), (times, simulated, BLUE):
        indices = select_extrema(voltage, MAX_DRAWN_POINTS)
        ax.plot(time[indices], voltage[indices], color=color, linewidth=0.6)
    ax.set(xlabel=labels.TIME_LABEL, ylabel="Voltage (mV)")
    return trials[index].name


def _measure_activity(trial: Trial) -> float:
    excerpt = trial.provenance.excerpt
    return -np.inf if excerpt is None else float(np.abs(np.diff(excerpt.voltage)).sum())


def draw_feature(ax: Axes, forecast: FiringForecast, feature: str) -> None:
    """Draw the prediction and the data of one feature against the current.

    Args:
        ax: The panel.
        forecast: The curves.
        feature: A key of `FEATURE_LABELS`.
    """
    for index, (label, curve) in enumerate(forecast.curves.items()):
        style = get_series_style(index)
        table = curve.summarize(feature).sort_index()
        ax.plot(table.index, table["median"], label=labels.escape_text(label), **style)
        band_style = {"color": style["color"], "alpha": 0.25, "linewidth": 0}
        ax.fill_between(table.index, table["2.5%"], table["97.5%"], **band_style)
        if len(curve.recorded):
            recorded = curve.recorded["current"].to_numpy(), curve.recorded[feature].to_numpy()
            point_label = None if index else "data"
            draw_points(
                ax, *recorded, color=style["color"], label=point_label, **RECORDED_APD_STYLE
            )
    ax.set_xlabel(labels.append_unit("Current", forecast.current_unit))
    ax.set_ylabel(FEATURE_LABELS[feature])
