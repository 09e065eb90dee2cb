"""Figures of single beats: one enlarged over its recording, or those of all rates overlaid."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cardiax._validation import require_count
from cardiax.errors import InputError
from cardiax.plots import labels
from cardiax.plots.beat_series import Beat, RecordedBeat, locate_recorded_beat, predict_beats
from cardiax.plots.predictive_check import DEFAULT_DRAWS
from cardiax.plots.style import (
    BLUE,
    LEGEND_STYLE,
    TICK_STEPS,
    Panels,
    Style,
    add_figure_legend,
    create_figure,
    draw_points,
    get_series_style,
    prepare_axes,
    prepare_panels,
)
from cardiax.plots.traces import draw_fit
from cardiax.posterior.posterior import Posterior
from cardiax.problem.provenance import select_extrema

FIGURE_SIZE_INCHES = (7.0, 4.8)
PANEL_HEIGHT_RATIOS = (4, 1)
INSET_BOUNDS = (0.71, 0.5, 0.28, 0.44)
"""The left, bottom, width and height of the inset, as fractions of its panel."""
INSET_CLEARANCE = 0.62
"""The time axis is extended until the beat is below the inset from this fraction of it onwards."""
MIN_INSET_HALF_WIDTH_MS = 3.0
MAX_RECORDING_POINTS = 4800
RECORDING_STYLE: Style = {"color": "#555555", "linewidth": 0.7}
OVERLAID_BEAT_COUNT = 2


def enlarge_beat(
    posterior: Posterior,
    *,
    trial: int = 0,
    beat: int = -1,
    draws: int = DEFAULT_DRAWS,
    axes: Panels | None = None,
) -> Figure:
    """Plot the fit of one beat over every recorded sample, with an inset of its upstroke.

    A second panel marks that beat in the recording. Where the posterior stores no raw recording,
    both panels show the fitted samples.

    Args:
        posterior: A fit to paced or spontaneous beats.
        trial: The index of the trial.
        beat: The index among the trial's fitted beats, of which a mean beat is the only one.
        draws: The number of draws to simulate.
        axes: Two, for the beat and for the recording. By default a new figure is created.
    """
    (beats,) = predict_beats(posterior, [trial], draws)
    require_count("beat", beat, -len(beats), len(beats) - 1)
    selected = beats[beat]
    recorded = locate_recorded_beat(beats, beat % len(beats))

    if axes is None:
        figure, (beat_ax, recording_ax) = create_figure(2, size=FIGURE_SIZE_INCHES)
        beat_ax.get_gridspec().set_height_ratios(PANEL_HEIGHT_RATIOS)
    else:
        figure, (beat_ax, recording_ax) = prepare_panels(2, axes, 1, FIGURE_SIZE_INCHES)
    ylabel = labels.format_observation_label(posterior.experiment.with_trials([selected.trial]))

    _draw_beat(beat_ax, selected, recorded)
    title = labels.escape_text(selected.series.title, labels.MAX_TITLE_LENGTH)
    beat_ax.set_title(title, fontsize="medium")
    beat_ax.set(xlabel="Time in the beat (ms)", ylabel=ylabel)
    _add_upstroke_inset(beat_ax, selected, recorded)
    _draw_recording(recording_ax, selected, recorded)
    return add_figure_legend(figure, axes)


def overlay_rates(
    posterior: Posterior,
    *,
    trials: Sequence[int] | None = None,
    draws: int = DEFAULT_DRAWS,
    ax: Axes | None = None,
) -> Axes:
    """Plot the last two beats of each trial on one time axis, in a color for each trial.

    Dots are the data, lines the median fit, and bands its pointwise 95% interval.

    Args:
        posterior: A fit to paced or spontaneous beats.
        trials: The indices of the trials to show. By default those of the first signal, or 24
            spread evenly over them. All must belong to one signal.
        draws: The number of draws to simulate.
        ax: The axes to draw on. By default a new figure is created.
    """
    beats_by_trial = predict_beats(posterior, trials, draws)
    experiment = posterior.experiment.with_trials([beats[0].trial for beats in beats_by_trial])
    if len(experiment.signals) > 1:
        names = " and ".join(signal.name for signal in experiment.signals)
        raise InputError(f"trials belong to the signals {names}. Choose those of one signal.")
    ax = prepare_axes(ax)
    for index, beats in enumerate(beats_by_trial):
        style = get_series_style(index)
        label: str | None = labels.escape_text(beats[0].series.title, labels.MAX_TITLE_LENGTH)
        for beat in beats[-OVERLAID_BEAT_COUNT:]:
            series = beat.series
            draw_fit(ax, series, style, label or "_nolegend_")
            draw_points(ax, series.points.x, series.observed, color=style["color"], markersize=2.8)
            label = None
    ax.set_xlabel("Time in the beat (ms)")
    ax.set_ylabel(labels.format_observation_label(experiment))
    ax.legend(loc="upper right", **LEGEND_STYLE)
    return ax


def _draw_beat(ax: Axes, beat: Beat, recorded: RecordedBeat) -> None:
    series = beat.series
    if recorded.is_raw:
        time, voltage = recorded.select_interval(*beat.interval)
        indices = select_extrema(voltage, MAX_RECORDING_POINTS)
        ax.plot(time[indices], voltage[indices], label="recording", **RECORDING_STYLE)
    draw_fit(ax, series, get_series_style(0))
    label = "samples" if recorded.is_raw else "data"
    draw_points(ax, series.points.x, series.observed, label=label, zorder=3, markersize=3.5)


def _add_upstroke_inset(ax: Axes, beat: Beat, recorded: RecordedBeat) -> None:
    start, stop = beat.interval
    curve = beat.series.curve
    assert curve is not None
    median = np.median(curve.values, axis=0)
    height = (median - median.min()) / (np.ptp(median) or 1)

    # The inset must not cover a long plateau.
    left, right = ax.get_xlim()
    plateau_end = curve.x[height >= INSET_BOUNDS[1] - 0.15].max(initial=start)
    ax.set_xlim(left, max(right, left + (plateau_end - left) / INSET_CLEARANCE))

    rise_start, center, rise_end = (
        curve.x[np.argmax(height >= level)] for level in (0.1, 0.5, 0.8)
    )
    # A pacemaker passes the lowest level in its diastole, long before its upstroke.
    rise_time = min(rise_end - rise_start, 3 * (rise_end - center))
    half_width = 1.5 * max(rise_time, recorded.rise_time)
    half_width = max(half_width, MIN_INSET_HALF_WIDTH_MS)
    limits = (max(center - half_width, start), min(center + 1.5 * half_width, stop))

    inset = ax.inset_axes(INSET_BOUNDS)
    _draw_beat(inset, beat, recorded)
    inset.set(xlim=limits, ylim=ax.get_ylim())
    inset.set_title("Upstroke", fontsize="small", pad=3)
    inset.tick_params(labelsize="x-small")
    for axis in (inset.xaxis, inset.yaxis):
        axis.set_major_locator(MaxNLocator(4, steps=TICK_STEPS))


def _draw_recording(ax: Axes, beat: Beat, recorded: RecordedBeat) -> None:
    indices = select_extrema(recorded.voltage, MAX_RECORDING_POINTS)
    ax.plot(recorded.time[indices], recorded.voltage[indices], **RECORDING_STYLE)
    start, stop = np.add(beat.interval, recorded.origin)
    ax.axvspan(start, stop, color=BLUE, alpha=0.2, linewidth=0)
    ax.set_xlabel("Time in the recording (ms)")
    ax.margins(x=0.01)
