"""Figures for the results of `cardiax.sensors`."""

import math
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from cardiax._validation import require_known
from cardiax.plots.style import BLUE, GRAY, VERMILION, create_figure, prepare_axes
from cardiax.sensors.binned import Binned
from cardiax.sensors.capacity import Capacity
from cardiax.sensors.channel import Estimator, Sensor
from cardiax.sensors.groups import GroupComparison
from cardiax.sensors.ising import Ising
from cardiax.sensors.peristimulus import PeristimulusHistogram
from cardiax.sensors.scores import Decoding
from cardiax.sensors.selection import Selection
from cardiax.sensors.sweeps import Decodings

_SCORE_LABELS = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "true_positive_rate": "true positive rate",
    "true_negative_rate": "true negative rate",
    "roc_area": "ROC area",
    "log_loss": "log-loss (bits/bin)",
}
_WHITE_TEXT_THRESHOLD = 0.6  # A cell of the confusion matrix is dark above this value.
_MAX_ELECTRODE_LABELS = 12
_LOG_AXIS_SPACING_RATIO = 30  # A grid is logarithmic if its spacing grows by more than this.


def response(sensor: Sensor, *, ax: Axes | None = None) -> Axes:
    """Plot the probability of each state against the environment.

    Args:
        sensor: The sensor.
        ax: The axes to draw on. By default, those of a new figure.
    """
    ax = prepare_axes(ax)
    line_styles = cycle(("-", "--", ":", "-."))
    for state, probability in zip(sensor.states, sensor.probability.T, strict=True):
        ax.plot(sensor.grid, probability, linestyle=next(line_styles), label=state)
    _configure_environment_axis(ax, sensor.grid, sensor.environment)
    ax.set_ylabel("p(state | environment)")
    ax.legend(frameon=False)
    return ax


def error(estimator: Estimator, capacity: Capacity) -> Figure:
    """Plot an estimator's error, and the input distribution that achieves the capacity.

    Args:
        estimator: The result of `Sensor.estimator`.
        capacity: The result of `Sensor.capacity`, for the same sensor.
    """
    figure, (error_ax, input_ax) = create_figure(columns=2)
    grid = estimator.grid
    error_ax.plot(grid, estimator.mse, label="MSE")
    error_ax.plot(grid, estimator.bias**2, "--", label="bias²")
    error_ax.plot(grid, estimator.variance, ":", label="variance")
    error_ax.set_ylabel("squared error (x-axis unit²)")
    error_ax.legend(frameon=False)
    input_ax.vlines(grid, 0, capacity.distribution, color=BLUE, linewidth=2)
    input_ax.set(ylabel="optimal input probability", title=f"capacity {capacity.bits:.4g} bits")
    input_ax.set_ylim(bottom=0)
    for ax in (error_ax, input_ax):
        _configure_environment_axis(ax, grid, estimator.environment)
    return figure


def raster(data: Binned, *, ax: Axes | None = None) -> Axes:
    """Plot the active bins of each electrode, below a marker at each stimulus.

    Args:
        data: The recording. Slice a long one first, as in `data[:600]`.
        ax: The axes to draw on. By default, those of a new figure.
    """
    ax = prepare_axes(ax)
    bins, columns = data.activity.nonzero()
    ax.plot(bins * data.bin_width, columns, "s", color=BLUE, markersize=1, rasterized=True)
    stimulus_times = np.flatnonzero(data.stimulus) * data.bin_width
    marker_y = np.full(len(stimulus_times), 1.05 * len(data.electrodes))
    ax.plot(stimulus_times, marker_y, "v", color=VERMILION, markersize=4)
    ax.set(xlabel="time (ms); triangles mark stimuli", ylabel="electrode (column)")
    ax.locator_params(axis="y", integer=True)
    return ax


def peristimulus_histogram(histogram: PeristimulusHistogram) -> Figure:
    """Plot the mean firing rate around a stimulus, above that of each electrode.

    The rates are on log scales, so that an artifact does not hide the response.

    Args:
        histogram: The result of `compute_peristimulus_histogram`.
    """
    figure, (mean_ax, electrode_ax) = create_figure(rows=2, sharex=True, size=(6.0, 5.0))
    edges = histogram.edges
    rates = histogram.rates
    electrode_count = len(histogram.electrodes)
    one_spike_rate = 1000 / (histogram.stimulus_count * (edges[1] - edges[0]))
    mean_rates = rates.mean(axis=1)
    # The limits are explicit, because a log scale cannot derive them from an empty histogram.
    max_mean_rate = max(mean_rates.max(), one_spike_rate)
    min_mean_rate = mean_rates[mean_rates > 0].min(initial=max_mean_rate)
    mean_ax.set(yscale="log", ylim=(min_mean_rate / 3, max_mean_rate * 3), ylabel="mean rate (Hz)")
    mean_ax.stairs(mean_rates, edges, fill=True, color=BLUE)
    mean_ax.axvline(0, color=VERMILION, linewidth=0.8, linestyle="--")

    norm = LogNorm(one_spike_rate / 2, max(rates.max(), 10 * one_spike_rate))
    rows = np.arange(electrode_count + 1) - 0.5
    mesh = electrode_ax.pcolormesh(edges, rows, rates.T, cmap="Blues", norm=norm, rasterized=True)
    figure.colorbar(mesh, ax=electrode_ax, label="rate (Hz)")
    ticks = range(0, electrode_count, math.ceil(electrode_count / _MAX_ELECTRODE_LABELS))
    labels = [str(histogram.electrodes[tick]) for tick in ticks]
    electrode_ax.set_yticks(ticks, labels, parse_math=False)
    electrode_ax.set(xlabel="time after stimulus (ms)", ylabel="electrode", xlim=edges[[0, -1]])
    return figure


def couplings(model: Ising, *, ax: Axes | None = None) -> Axes:
    """Plot J without its diagonal, whose fields would dominate the color scale.

    Args:
        model: The Ising model.
        ax: The axes to draw on. By default, those of a new figure.
    """
    ax = prepare_axes(ax)
    off_diagonal = np.ma.masked_where(np.eye(len(model.couplings), dtype=bool), model.couplings)
    color_limit = np.abs(off_diagonal).max() or 1
    image = ax.imshow(off_diagonal, cmap="RdBu_r", vmin=-color_limit, vmax=color_limit)
    ax.figure.colorbar(image, ax=ax, label="coupling $J_{ij}$")
    ax.set(xlabel="unit j (stimulus last)", ylabel="unit i")
    ax.locator_params(integer=True)
    return ax


def selection(result: Selection, *, ax: Axes | None = None) -> Axes:
    """Plot the training log-loss after the addition of each electrode.

    Args:
        result: The result of `select_electrodes`.
        ax: The axes to draw on. By default, those of a new figure.
    """
    ax = prepare_axes(ax)
    steps = range(len(result.electrodes))
    ax.plot(steps, result.log_loss, "o-", color=BLUE)
    ax.set_xticks(steps, [str(name) for name in result.electrodes], parse_math=False)
    ax.set(xlabel="electrode added", ylabel=f"training {_SCORE_LABELS['log_loss']}")
    return ax


def confusion(result: Decoding, *, ax: Axes | None = None) -> Axes:
    """Plot the confusion matrix. Each column is a true class, and sums to 1.

    Args:
        result: The result of `decode`.
        ax: The axes to draw on. By default, those of a new figure.
    """
    ax = prepare_axes(ax)
    fractions = result.confusion
    counts = result.counts
    ax.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    for (row, column), fraction in np.ndenumerate(fractions):
        text = f"{fraction:.2%}\n{counts[row, column]:,} bins"
        color = "white" if fraction > _WHITE_TEXT_THRESHOLD else "black"
        ax.text(column, row, text, ha="center", va="center", color=color)
    ax.set_xticks([0, 1], ["none", "stimulus"])
    ax.set_yticks([0, 1], ["none", "stimulus"])
    ax.set(xlabel="truth", ylabel="guess")
    return ax


def roc(result: Decoding, *, ax: Axes | None = None) -> Axes:
    """Plot the ROC curve and the decoder's operating point.

    The false positive rate is on a log axis, which resolves rare false positives.

    Args:
        result: The result of `decode`.
        ax: The axes to draw on. By default, those of a new figure.
    """
    ax = prepare_axes(ax)
    # A log axis cannot show 0, so rates are clipped to that of one false positive.
    min_rate = 1 / max(2, result.counts[:, 0].sum())
    false_positive_rates, true_positive_rates = result.roc
    label = f"area {result.roc_area:.3f}"
    (curve,) = ax.plot(np.maximum(false_positive_rates, min_rate), true_positive_rates, label=label)
    false_positive_rate = max(1 - result.true_negative_rate, min_rate)
    ax.plot(false_positive_rate, result.true_positive_rate, "o", color=curve.get_color())
    chance_rates = np.geomspace(min_rate, 1)
    ax.plot(chance_rates, chance_rates, "--", color=GRAY)
    ax.set(xscale="log", xlabel="false positive rate", ylabel="true positive rate")
    ax.legend(frameon=False)
    return ax


def sweep(results: Decodings, score: str = "accuracy", *, ax: Axes | None = None) -> Axes:
    """Plot a score with its 95% interval and its baseline.

    Args:
        results: The result of a sweep, or of `controls`.
        score: The name of a row of `Decoding.summary`.
        ax: The axes to draw on. By default, those of a new figure.
    """
    require_known("score", score, _SCORE_LABELS)
    ax = prepare_axes(ax)
    table = results.summary()[score]
    is_categorical = table.index.inferred_type == "string"
    if is_categorical:
        value_format = "o"
        baseline_format = "_"
    else:
        table = table.sort_index()
        value_format = "o-"
        baseline_format = "--"
    x = table.index
    ax.plot(x, table["value"], value_format, color=BLUE, markersize=4, label="held out")
    ax.vlines(x, table["lower"], table["upper"], color=BLUE)
    ax.plot(x, table["baseline"], baseline_format, color=GRAY, markersize=24, label="baseline")
    ax.set(xlabel=results.variable, ylabel=_SCORE_LABELS[score])
    ax.ticklabel_format(axis="y", useOffset=False)
    if is_categorical:
        ax.margins(x=0.15)
    elif x.inferred_type == "integer":
        ax.locator_params(axis="x", integer=True)
    ax.legend()  # The frame distinguishes the legend's markers from data.
    return ax


def groups(result: GroupComparison, score: str = "score", *, ax: Axes | None = None) -> Axes:
    """Plot each experiment's value, beside its group's mean and 95% interval.

    Args:
        result: The result of `compare_groups`.
        score: The label of the y axis.
        ax: The axes to draw on. By default, those of a new figure.
    """
    ax = prepare_axes(ax)
    table = result.groups
    tick_x = np.arange(len(table))
    # The values are spread out to the left of each tick, and the mean is to its right.
    for x, values in zip(tick_x, result.values.values(), strict=True):
        ax.plot(x + np.linspace(-0.2, 0, len(values)), values, "o", color=BLUE, markersize=4)
    mean_x = tick_x + 0.12
    ax.plot(mean_x, table["mean"], "s", color=VERMILION, label="mean, 95% interval")
    ax.vlines(mean_x, table["lower"], table["upper"], color=VERMILION)
    ax.set_xticks(tick_x, [str(name) for name in table.index], parse_math=False)
    ax.set(ylabel=score, xlim=(-0.6, len(table) - 0.4))
    ax.legend()
    return ax


def _configure_environment_axis(ax: Axes, grid: np.ndarray, label: str) -> None:
    spacings = np.diff(grid)
    is_logarithmic = spacings[-1] > _LOG_AXIS_SPACING_RATIO * spacings[0]
    if is_logarithmic and grid[0] > 0:
        ax.set_xscale("log")
    elif is_logarithmic and grid[0] == 0:
        # The linear segment of a symlog axis keeps 0 visible.
        ax.set_xscale("symlog", linthresh=grid[1])
        ax.set_xlim(-grid[1] / 2, grid[-1] * 1.5)
    ax.set_xlabel(label)
