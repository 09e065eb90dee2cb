"""The colors and axes that every figure shares. No global Matplotlib setting is changed."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from cardiax.errors import InputError

type Panels = Sequence[Axes] | np.ndarray
type Style = dict[str, Any]
"""Keyword arguments of a Matplotlib artist."""

# The palette of Okabe and Ito (2008) stays distinct under the common color vision deficiencies.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY_BLUE, BLACK = PALETTE
GRAY = "#777777"
"""For baselines and other references."""

LINE_STYLES = ("-", "--", ":", "-.")
LEGEND_STYLE: Style = {"frameon": False, "fontsize": "small"}
TICK_STEPS = (1, 2, 5, 10)
MAX_VECTOR_POINTS = 1500
"""More points than this are rasterized, even in a PDF or an SVG."""
MIN_FIGURE_WIDTH_INCHES = 4.2
LEGEND_HANDLE_WIDTH_INCHES = 0.62
LEGEND_CHARACTER_WIDTH_INCHES = 0.065
LEGEND_ROW_HEIGHT_INCHES = 0.2


def create_figure(
    rows: int = 1,
    columns: int = 1,
    *,
    sharex: bool = False,
    size: tuple[float, float] | None = None,
) -> tuple[Figure, np.ndarray]:
    """Create a figure, and return it with its axes in a flat array, in row-major order.

    Args:
        rows, columns: The shape of the grid of panels.
        sharex: Whether the panels share their horizontal axis.
        size: The figure's width and height in inches. By default it grows with the grid.
    """
    import matplotlib.pyplot as plt

    size = size or (1.0 + 3.8 * columns, 0.8 + 2.6 * rows)
    figure, grid = plt.subplots(
        rows, columns, figsize=size, sharex=sharex, squeeze=False, layout="constrained"
    )
    for ax in grid.flat:
        apply_style(ax)
    return figure, grid.ravel()


def apply_style(ax: Axes) -> None:
    """Give a panel the palette, and hide its top and right spines.

    Args:
        ax: The panel to modify.
    """
    ax.set_prop_cycle(color=PALETTE)
    ax.spines[["top", "right"]].set_visible(False)


def prepare_axes(ax: Axes | None = None) -> Axes:
    """Return the axes to draw a single panel on.

    Args:
        ax: The caller's axes. If it is None, a new figure is created.
    """
    if ax is not None:
        return ax
    _, panels = create_figure()
    return panels[0]


def prepare_panels(
    count: int, axes: Panels | None, max_columns: int, panel_size: tuple[float, float]
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its panels: the caller's, or balanced rows in a new figure.

    Args:
        count: The number of panels.
        axes: The caller's axes, if any.
        max_columns: The most panels in one row of a new figure.
        panel_size: The width and height in inches of each panel of a new figure.
    """
    if axes is not None:
        panels = list(np.ravel(np.asarray(axes, dtype=object)))
        if len(panels) < count:
            raise InputError(
                f"This figure has {count} panels, but axes has {len(panels)}. Give one for each "
                "panel, or omit axes."
            )
        return panels[0].figure, panels[:count]

    row_count = math.ceil(count / max_columns)
    column_count = math.ceil(count / row_count)
    width = max(panel_size[0] * column_count, MIN_FIGURE_WIDTH_INCHES) + 0.3
    height = panel_size[1] * row_count + (0.5 if column_count > 1 else 1.1)
    figure, grid = create_figure(row_count, column_count, size=(width, height))
    figure.set_layout_engine("constrained", wspace=0.06, hspace=0.06)
    for unused_ax in grid[count:]:
        unused_ax.remove()
    return figure, list(grid[:count])


def get_series_style(index: int) -> Style:
    """Return the color and the line style of one of several series. Black is reserved for data.

    Args:
        index: The position of the series, from 0.
    """
    cycle_index, color_index = divmod(index, len(PALETTE) - 1)
    return {"color": PALETTE[color_index], "linestyle": LINE_STYLES[cycle_index % len(LINE_STYLES)]}


def add_figure_legend(figure: Figure, axes: Panels | None = None) -> Figure:
    """Add one legend above the panels, and return the figure.

    Args:
        figure: The figure whose labeled artists are listed.
        axes: The caller's axes, if any. The legend is then left to the caller.
    """
    handles = {
        label: handle
        for ax in figure.axes
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    if axes is not None or not handles:
        return figure

    label_lengths = np.array(sorted(map(len, handles), reverse=True))
    entry_widths = LEGEND_HANDLE_WIDTH_INCHES + LEGEND_CHARACTER_WIDTH_INCHES * label_lengths
    max_columns = max(int(np.sum(np.cumsum(entry_widths) < figure.get_figwidth())), 1)
    row_count = math.ceil(len(handles) / max_columns)
    column_count = math.ceil(len(handles) / row_count)
    figure.set_figheight(figure.get_figheight() + LEGEND_ROW_HEIGHT_INCHES * (row_count - 1))
    style: Style = LEGEND_STYLE | {"loc": "outside upper center", "ncols": column_count}
    figure.legend(handles.values(), handles, **style)
    return figure


def set_axis_range(
    ax: Axes, axis_name: Literal["x", "y"], limits: tuple[float, float], is_logarithmic: bool
) -> None:
    """Set the range of one axis of a small panel, with few ticks and no offset or exponent.

    Args:
        ax: The panel.
        axis_name: Which of its axes to set.
        limits: The lower and the upper limit.
        is_logarithmic: Whether the scale is logarithmic.
    """
    scale = "log" if is_logarithmic else "linear"
    ax.set(**{f"{axis_name}scale": scale, f"{axis_name}lim": limits})
    axis = ax.xaxis if axis_name == "x" else ax.yaxis
    lower, upper = limits
    if is_logarithmic:
        mantissas = (1, 3) if np.log10(upper / lower) < 2.3 else (1,)
        axis.set_major_locator(LogLocator(subs=mantissas, numticks=5))
        axis.set_minor_locator(NullLocator())
    else:
        # Labels with many digits need fewer ticks.
        magnitude = np.abs(limits).max()
        significant_digits = np.log10(magnitude / abs(upper - lower))
        leading_zeros = max(-np.log10(magnitude), 0)
        max_intervals = 3 if significant_digits + leading_zeros > 1.3 else 4
        locator = MaxNLocator(max_intervals, steps=TICK_STEPS)
        if leading_zeros > 3:  # With only `TICK_STEPS`, four such labels can be the fewest.
            locator = MaxNLocator(2, steps=(1, 2, 3, 4, 5, 10))
        axis.set_major_locator(locator)
    axis.set_major_formatter(FuncFormatter(lambda value, _: format_number(value, ".8g")))


def format_number(value: float, format_spec: str) -> str:
    """Format a number with a typographic minus sign.

    Args:
        value: The number.
        format_spec: As in the built-in `format`.
    """
    return format(value, format_spec).replace("-", "\N{MINUS SIGN}")


def draw_points(ax: Axes, x: np.ndarray, y: np.ndarray, **style: Any) -> None:
    """Draw samples as markers whose size decreases with their number.

    Args:
        ax: The panel.
        x, y: The samples.
        style: Overrides of the default style.
    """
    marker_size = float(np.clip(30 / np.sqrt(max(len(x), 1)), 1.2, 4))
    defaults: Style = {"color": BLACK, "markersize": marker_size, "markeredgewidth": 0}
    ax.plot(x, y, "o", rasterized=len(x) > MAX_VECTOR_POINTS, **defaults | style)
