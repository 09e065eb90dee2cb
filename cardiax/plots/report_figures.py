"""The report's figures. Each is a single small panel, so that a narrow screen can stack them."""

import base64
import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cardiax.analysis.comparison import Truth
from cardiax.analysis.identifiability import RankCorrelation
from cardiax.curves.bands import Band
from cardiax.plots import labels
from cardiax.plots.firing import FEATURE_LABELS, FiringForecast, draw_active_sweep, draw_feature
from cardiax.plots.forecast import Forecast
from cardiax.plots.parameters import draw_marginal, draw_pair
from cardiax.plots.predictions import draw_band, draw_forecasts
from cardiax.plots.predictive_check import FitSeries, compute_autocorrelations
from cardiax.plots.style import (
    BLACK,
    LEGEND_STYLE,
    TICK_STEPS,
    VERMILION,
    apply_style,
    get_series_style,
)
from cardiax.plots.traces import draw_autocorrelation, draw_data, draw_fit, draw_residuals
from cardiax.posterior.posterior import Posterior
from cardiax.problem.experiment import Experiment
from cardiax.problem.provenance import select_extrema
from cardiax.problem.signal_label import ONLY_SIGNAL
from cardiax.problem.trial import Trial

MAX_RECORDING_POINTS = 4800
"""A longer recording is drawn by the extrema of short intervals."""
RIGHT_MARGIN_INCHES = 0.25
TOP_MARGIN_INCHES = 0.18
RASTER_DPI = 160


class PanelLayout(NamedTuple):
    """A panel's size and the margins for its labels, in inches."""

    width: float
    height: float
    left_margin: float = 0.85
    bottom_margin: float = 0.52


TRACE_LAYOUT = PanelLayout(3.8, 2.5)
RESTITUTION_LAYOUT = PanelLayout(4.6, 3.2)
PAIR_LAYOUT = PanelLayout(3.1, 2.6, 1.0, 0.65)
DENSITY_LAYOUT = PanelLayout(2.2, 1.6, 0.25, 0.62)


class EmbeddedFigure(NamedTuple):
    """An SVG image in a data URI, with its alternative text and its caption.

    The caption is HTML text, since a browser has fonts for every script that a name may use.
    """

    uri: str
    alt_text: str
    caption: str


def render_recording(experiment: Experiment, trial: Trial) -> EmbeddedFigure:
    """Render a trial's raw sweep with the fitted beats marked, or else its samples.

    Args:
        experiment: The trials of one signal, which supply the axis labels.
        trial: One of them.
    """
    ax = _create_panel(TRACE_LAYOUT)
    caption = _format_trial_caption(trial)
    excerpt = trial.provenance.excerpt
    if excerpt is None:
        observation = experiment.observation
        _draw_envelope(ax, trial.time, trial.observed, ".-")
        ax.set(xlabel=labels.TIME_LABEL, ylabel=labels.format_observation_label(experiment))
        return _embed_panel(ax, f"{observation.quantity} against time", caption)

    _draw_envelope(ax, excerpt.time, excerpt.voltage, "-")
    if excerpt.beats is not None:
        upstrokes = excerpt.beats.fitted_upstrokes
        _mark_beats(ax, upstrokes)
        caption += f": {len(upstrokes)} of {excerpt.beats.total_count} beats"
    quantity = trial.observation.quantity if trial.observation.get_host() else "Voltage"
    ylabel = labels.append_unit(labels.escape_text(quantity), trial.provenance.unit or "a.u.")
    ax.set(xlabel=labels.TIME_LABEL, ylabel=ylabel)
    return _embed_panel(ax, f"{quantity} against time", caption)


def render_fit(experiment: Experiment, series: FitSeries) -> EmbeddedFigure:
    """Render the data of one panel with their predictions.

    Args:
        experiment: Supplies the axis labels.
        series: The samples and their predictions.
    """
    ax = _create_panel(TRACE_LAYOUT)
    draw_data(ax, experiment, series)
    draw_fit(ax, series, get_series_style(0))
    return _embed_panel(ax, "The data and the fit", _format_series_caption(series))


def render_residuals(
    posterior: Posterior, all_series: Sequence[FitSeries]
) -> Iterator[EmbeddedFigure]:
    """Render the residuals of each series and, unless trials are pooled, their autocorrelation.

    Args:
        posterior: Supplies the axis labels and the fitted noise.
        all_series: The samples and their predictions.
    """
    for series in all_series:
        ax = _create_panel(TRACE_LAYOUT)
        draw_residuals(ax, posterior.experiment, series)
        yield _embed_panel(ax, "The data minus the fit", _format_series_caption(series))
    for signal, autocorrelation in compute_autocorrelations(posterior, all_series).items():
        ax = _create_panel(TRACE_LAYOUT)
        draw_autocorrelation(ax, autocorrelation)
        subject = f"the residuals of {signal.name}" if signal.name else "all residuals"
        yield _embed_panel(ax, "Autocorrelation against lag", f"Autocorrelation of {subject}")


def render_marginal(posterior: Posterior, name: str, truth: Truth) -> EmbeddedFigure:
    """Render the prior and the posterior density of one parameter.

    Args:
        posterior: The fit.
        name: The parameter.
        truth: True values by name, to mark.
    """
    ax = _create_panel(DENSITY_LAYOUT)
    draw_marginal(ax, {"": posterior}, name, truth.get(name))
    return _embed_panel(ax, f"The prior and the posterior of {name}")


def render_pair(posterior: Posterior, pair: RankCorrelation, truth: Truth) -> EmbeddedFigure:
    """Render a scatter plot of two parameters.

    Args:
        posterior: The fit.
        pair: The parameters and their correlation.
        truth: True values by name, to mark.
    """
    ax = _create_panel(PAIR_LAYOUT)
    draw_pair(ax, {"": posterior}, pair, truth)
    return _embed_panel(ax, f"Draws of {pair.other} against {pair.parameter}")


def render_restitution(forecasts: Sequence[Forecast]) -> EmbeddedFigure:
    """Render APD against cycle length in one panel.

    Args:
        forecasts: One for each condition.
    """
    ax = _create_panel(RESTITUTION_LAYOUT)
    draw_forecasts(ax, {forecast.condition or "fit": forecast for forecast in forecasts})
    if len(forecasts) > 1:
        ax.legend(**LEGEND_STYLE)
    return _embed_panel(ax, "APD against cycle length")


def render_firing(posterior: Posterior, forecast: FiringForecast) -> Iterator[EmbeddedFigure]:
    """Render each spike feature against the current, and the most active sweep.

    Args:
        posterior: The fit.
        forecast: Its f-I curves.
    """
    for feature, label in FEATURE_LABELS.items():
        ax = _create_panel(TRACE_LAYOUT)
        draw_feature(ax, forecast, feature)
        if feature == "rate":
            ax.legend(**LEGEND_STYLE)
        yield _embed_panel(ax, f"{label} against the current")
    ax = _create_panel(TRACE_LAYOUT)
    name = draw_active_sweep(ax, posterior)
    yield _embed_panel(ax, "Voltage against time", f"{name}, and one draw in blue")


def render_state(posterior: Posterior, name: str, band: Band) -> EmbeddedFigure:
    """Render the band of one state against time.

    Args:
        posterior: Supplies the state's unit.
        name: The state.
        band: Its band.
    """
    ax = _create_panel(TRACE_LAYOUT)
    draw_band(ax, band, labels.format_variable_label(posterior.problem, name))
    return _embed_panel(ax, f"The state {name} against time")


def _create_panel(layout: PanelLayout) -> Axes:
    """Create axes with fixed margins, which take a third of the time of an automatic layout."""
    figure = Figure((layout.width, layout.height))
    figure.subplots_adjust(
        left=layout.left_margin / layout.width,
        bottom=layout.bottom_margin / layout.height,
        right=1 - RIGHT_MARGIN_INCHES / layout.width,
        top=1 - TOP_MARGIN_INCHES / layout.height,
    )
    ax = figure.add_subplot()
    apply_style(ax)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=TICK_STEPS))
    return ax


def _embed_panel(ax: Axes, alt_text: str, caption: str = "") -> EmbeddedFigure:
    figure = ax.get_figure(root=True)
    assert figure is not None
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", dpi=RASTER_DPI, metadata={"Date": None})
    uri = "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
    return EmbeddedFigure(uri, alt_text, caption)


def _draw_envelope(ax: Axes, time: np.ndarray, values: np.ndarray, line_format: str) -> None:
    indices = select_extrema(values, MAX_RECORDING_POINTS)
    ax.plot(time[indices], values[indices], line_format, color=BLACK, linewidth=0.6, markersize=2.5)


def _mark_beats(ax: Axes, upstrokes: np.ndarray) -> None:
    ax.margins(y=0.1)
    heights = np.full(len(upstrokes), 0.98)  # as a fraction of the panel's height
    transform = ax.get_xaxis_transform()
    ax.plot(upstrokes, heights, "v", color=VERMILION, markersize=4, transform=transform)


def _format_trial_caption(trial: Trial) -> str:
    # The name of a trial with a host ends with that of its signal already.
    trial = replace(trial, signal=ONLY_SIGNAL) if trial.signal.host else trial
    title = labels.format_trial_title(trial).replace(" ms", "\N{NO-BREAK SPACE}ms")
    return f"{trial.name}, {title}" if trial.cycle_length else title


def _format_series_caption(series: FitSeries) -> str:
    return _format_trial_caption(series.trial) if series.trial else series.title
