"""Conduction velocity in a figure, and in the report."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from cardiax.analysis.comparison import Posteriors, label_posteriors
from cardiax.analysis.conduction import (
    compute_conduction_velocity,
    measure_velocities,
    resolve_source,
)
from cardiax.analysis.restitution import MIN_CYCLE_LENGTH_MS, SUMMARY_QUANTILES
from cardiax.errors import InputError
from cardiax.plots import labels
from cardiax.plots.style import GRAY, LEGEND_STYLE, Style, get_series_style, prepare_axes
from cardiax.posterior.posterior import Posterior
from cardiax.simulation.propagation import Outcome, Tissue

DEFAULT_RATE_COUNT = 8
DEFAULT_RANGE_FACTORS = (0.8, 1.4)
"""The default cycle lengths span these multiples of the shortest and the longest recorded one."""
MIN_CONDUCTING_FRACTION = 0.5
"""A velocity is drawn where at least this fraction of the draws conduct."""
KEY_STYLE: Style = {"ha": "right", "va": "top", "fontsize": "x-small", "color": GRAY}

REPORT_DRAWS = 16
MIN_REPORT_DRAWS = 4
MAX_REPORT_STATES = 4
"""With more states, compiling the cable alone would take too long for a report."""
MAX_REPORT_STATE_UPDATES = 3.6e7


class ConductionRow(NamedTuple):
    """The cables of one condition at rest.

    Attributes:
        condition: "" if the fit has no conditions.
        draw_count: The number of cables.
        conducting_count, spontaneous_count, diverged_count: How many had each `Outcome`.
        quantiles: The median and the 95% interval of the conducting ones in cm/s, or NaN.
    """

    condition: str
    draw_count: int
    conducting_count: int
    spontaneous_count: int
    diverged_count: int
    quantiles: Float[np.ndarray, " 3"]


def conduction_velocity(
    posteriors: Posteriors,
    cycle_lengths: ArrayLike | None = None,
    *,
    draws: int = 16,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Plot conduction velocity against cycle length, as a median with its 95% interval.

    Both are of the draws that conduct. A percentage gives their share wherever some do not, and a
    cross on the axis marks a cycle length at which most do not.

    Args:
        posteriors: One or more fits, whose conditions each get a curve.
        cycle_lengths: By default, eight around those of the data.
        draws: The number of draws to simulate.
        ax: The axes to draw on. By default a new figure is created.
        options: Other keyword arguments of `cx.compute_conduction_velocity`.
    """
    fits = label_posteriors(posteriors)
    if cycle_lengths is None:
        cycle_lengths = _choose_cycle_lengths(list(fits.values()))
    velocities = {}
    for label, posterior in fits.items():
        for condition, fit in _split_conditions(posterior).items():
            names = [label, condition] if len(fits) > 1 else [condition]
            velocities[", ".join(filter(None, names)) or "fit"] = compute_conduction_velocity(
                fit, cycle_lengths, draws=draws, **options
            )

    lengths = np.atleast_1d(np.asarray(cycle_lengths, dtype=float))
    order = np.argsort(lengths)
    ax = prepare_axes(ax)
    for index, (label, values) in enumerate(velocities.items()):
        legend_label = labels.escape_text(label, labels.MAX_TITLE_LENGTH)
        _draw_velocities(
            ax, lengths[order], values[:, order], get_series_style(index), legend_label
        )
    if all(np.isnan(values).all() for values in velocities.values()):
        ax.text(0.5, 0.5, "No draw conducts", ha="center", transform=ax.transAxes)
        ax.set_yticks([])
    elif ax.texts:
        ax.text(1, 1, "% of draws that conduct", transform=ax.transAxes, **KEY_STYLE)
    ax.set(xlabel=labels.CYCLE_LENGTH_LABEL, ylabel="Conduction velocity (cm/s)")
    ax.set_ylim(0, max(1.2 * ax.get_ylim()[1], 1))
    if len(velocities) > 1:
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, **LEGEND_STYLE)
    return ax


def tabulate_conduction(posterior: Posterior) -> list[ConductionRow]:
    """Measure a few draws of each condition at rest, within the report's budget.

    Args:
        posterior: The fit.

    Raises:
        InputError: If the model is too costly. The message says how to compute the velocity.
    """
    fits = _split_conditions(posterior)
    model = posterior.model
    tissue = Tissue(model, posterior.experiment.solver)
    affordable_count = MAX_REPORT_STATE_UPDATES / (len(fits) * tissue.estimate_work(None, 1))
    draw_count = min(int(affordable_count), REPORT_DRAWS)
    if model.linearised or len(model.states) > MAX_REPORT_STATES or draw_count < MIN_REPORT_DRAWS:
        source = "posterior.condition(name)" if len(fits) > 1 else "posterior"
        raise InputError(
            "A cable of this model takes too long to simulate for a report. "
            f"cx.compute_conduction_velocity({source}) gives its velocity in cm/s."
        )

    rows = []
    for condition, fit in fits.items():
        _, _, parameters = resolve_source(fit, None, draw_count)
        outcomes, velocities = zip(*measure_velocities(tissue, parameters, [None]), strict=True)
        counted_outcomes = (Outcome.CONDUCTED, Outcome.SPONTANEOUS, Outcome.DIVERGED)
        conducting, spontaneous, diverged = map(outcomes.count, counted_outcomes)
        quantiles = _compute_quantiles(np.array(velocities))
        rows.append(
            ConductionRow(condition, len(outcomes), conducting, spontaneous, diverged, quantiles)
        )
    return rows


def _split_conditions(posterior: Posterior) -> dict[str, Posterior]:
    return {name: posterior.condition(name) for name in posterior.conditions} or {"": posterior}


def _choose_cycle_lengths(fits: list[Posterior]) -> Float[np.ndarray, " length"]:
    lengths = [trial.cycle_length for fit in fits for trial in fit.experiment.trials]
    recorded = list(filter(None, lengths))
    if not recorded:
        raise InputError(
            "cycle_lengths is None, and this fit was not to paced data. Give the cycle_lengths "
            "to predict at."
        )
    shortest, longest = np.multiply(DEFAULT_RANGE_FACTORS, [min(recorded), max(recorded)])
    # The velocity changes most at fast rates, so those are spaced more closely.
    grid = 1 / np.linspace(1 / shortest, 1 / longest, DEFAULT_RATE_COUNT)
    return np.unique(np.round(grid).clip(min=MIN_CYCLE_LENGTH_MS))


def _compute_quantiles(velocities: Float[np.ndarray, " draw"]) -> Float[np.ndarray, " 3"]:
    finite = velocities[np.isfinite(velocities)]
    return np.quantile(finite, SUMMARY_QUANTILES) if finite.size else np.full(3, np.nan)


def _draw_velocities(
    ax: Axes,
    lengths: Float[np.ndarray, " length"],
    velocities: Float[np.ndarray, "draw length"],
    style: Style,
    label: str,
) -> None:
    fractions = np.isfinite(velocities).mean(axis=0)
    is_drawn = fractions >= MIN_CONDUCTING_FRACTION
    quantiles = np.transpose([_compute_quantiles(column) for column in velocities.T])
    median, lower, upper = np.where(is_drawn, quantiles, np.nan)
    color = style["color"]
    ax.plot(lengths, median, marker="o", markersize=3.5, linewidth=1.3, label=label, **style)
    ax.fill_between(lengths, lower, upper, color=color, alpha=0.18, linewidth=0)
    ax.plot(lengths[~is_drawn], np.zeros(np.sum(~is_drawn)), "x", color=color, clip_on=False)
    for length, height, fraction in zip(lengths, np.nan_to_num(upper), fractions, strict=True):
        if 0 < fraction < 1:
            text_style: Style = {"ha": "center", "fontsize": "x-small", "color": color}
            position = (length, height)
            ax.annotate(
                f"{fraction:.0%}", position, (0, 6), textcoords="offset points", **text_style
            )
