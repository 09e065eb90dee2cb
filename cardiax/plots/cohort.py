"""The figure of a cohort."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cardiax.plots.style import (
    BLUE,
    GRAY,
    VERMILION,
    add_figure_legend,
    prepare_panels,
    set_axis_range,
)

MAX_COLUMNS = 6
MAX_CELL_LABELS = 100
"""A larger cohort has a label on every n-th row."""
MAX_LABEL_LENGTH = 28
MAX_LINEAR_RATIO = 30
"""Positive values that span a larger ratio get a logarithmic axis."""
STATUS_STYLES = {
    "ok": (BLUE, "o", "mean and 95% interval"),
    "failed": (VERMILION, "X", "the same, of a fit that failed a check"),
}
"""The color, marker and legend label of each status that has estimates."""


def estimates(table: pd.DataFrame) -> Figure:
    """Plot each cell's posterior mean and 95% interval, with a panel for each parameter.

    Args:
        table: The `table` of a cohort.
    """
    parameters = [column.removesuffix("_mean") for column in table if column.endswith("_mean")]
    labeled_rows = np.arange(0, len(table), math.ceil(len(table) / MAX_CELL_LABELS))
    panel_size_inches = (2.3, 0.7 + 0.14 * max(len(labeled_rows), 4))
    figure, axes = prepare_panels(len(parameters), None, MAX_COLUMNS, panel_size_inches)
    for ax, parameter in zip(axes, parameters, strict=True):
        _draw_intervals(ax, table, parameter)
        ax.set(ylim=(len(table) - 0.3, -0.7), yticks=[])
        subplot_spec = ax.get_subplotspec()
        if subplot_spec and subplot_spec.is_first_col():
            _label_rows(ax, table, labeled_rows)
    return add_figure_legend(figure)


def _draw_intervals(ax: Axes, table: pd.DataFrame, parameter: str) -> None:
    mean = table[f"{parameter}_mean"].to_numpy(float)
    lower = table[f"{parameter}_lower"].to_numpy(float)
    upper = table[f"{parameter}_upper"].to_numpy(float)
    marker_size = 4 if len(table) <= 2 * MAX_CELL_LABELS else 1.5
    for status, (color, marker, label) in STATUS_STYLES.items():
        rows = np.flatnonzero(table["status"] == status)
        if rows.size:
            ax.hlines(rows, lower[rows], upper[rows], color=color, linewidth=marker_size / 4)
            ax.plot(mean[rows], rows, marker, color=color, markersize=marker_size, label=label)
    if len(table) <= MAX_CELL_LABELS:
        _shade_alternate_rows(ax, len(table))
    _set_x_range(ax, np.nanmin([lower, mean]), np.nanmax([upper, mean]))
    ax.set_title(parameter, fontsize="medium", parse_math=False)


def _shade_alternate_rows(ax: Axes, row_count: int) -> None:
    rows = np.arange(0, row_count, 2)
    ax.barh(rows, 1, height=1, color=GRAY, alpha=0.08, transform=ax.get_yaxis_transform())


def _set_x_range(ax: Axes, minimum: float, maximum: float) -> None:
    is_logarithmic = 0 < MAX_LINEAR_RATIO * minimum < maximum
    if is_logarithmic:
        limits = (minimum / 1.3, maximum * 1.3)
    else:
        margin = (maximum - minimum) / 20 or 1
        limits = (minimum - margin, maximum + margin)
    set_axis_range(ax, "x", limits, is_logarithmic)


def _label_rows(ax: Axes, table: pd.DataFrame, rows: np.ndarray) -> None:
    labels = [
        _truncate_name(cell) + ("" if status in STATUS_STYLES else f" ({status})")
        for cell, status in table["status"].iloc[rows].items()
    ]
    ax.set_yticks(rows, labels, fontsize=8, parse_math=False, usetex=False)
    ax.tick_params(axis="y", length=0)


def _truncate_name(name: str) -> str:
    """Collapse whitespace, and replace the middle of a long name by an ellipsis."""
    name = " ".join(name.split())
    if len(name) <= MAX_LABEL_LENGTH:
        return name
    half_length = MAX_LABEL_LENGTH // 2
    return f"{name[: half_length - 1]}…{name[-half_length:]}"
