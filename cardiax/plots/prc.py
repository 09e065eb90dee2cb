"""Figures of phase response curves."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cardiax.curves.bands import Band
from cardiax.plots.style import BLUE, GRAY, VERMILION, create_figure
from cardiax.prc.curve import PhaseResponse
from cardiax.prc.estimate import Estimate

MAX_POINT_COUNT = 5000
DENSE_POINT_COUNT = 1000  # From this many points up, markers are more transparent.
MIN_RELATIVE_CHARGE = 1e-9  # Of the largest charge. A smaller one counts as no pulse.


def phase_response(
    estimate: Estimate, *, band: Band | None = None, truth: PhaseResponse | None = None
) -> Figure:
    """The estimate with its band, and each trial's measured advance against its predicted one.

    Pulse trials are also drawn at their phases.

    Args:
        estimate: The result of `from_pulses` or `from_spikes`.
        band: The band to draw. By default it is `estimate.band()`.
        truth: A reference curve, such as the result of `adjoint`.
    """
    figure, (curve_ax, prediction_ax) = create_figure(1, 2)
    _draw_curve(curve_ax, estimate, band or estimate.band(), truth)
    _draw_predictions(prediction_ax, estimate)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def _draw_curve(ax: Axes, estimate: Estimate, band: Band, truth: PhaseResponse | None) -> None:
    trials = estimate.trials
    if trials.phase is not None and trials.charge is not None:
        has_pulse = np.abs(trials.charge) > MIN_RELATIVE_CHARGE * np.abs(trials.charge).max()
        is_shown = has_pulse & (trials.phase <= 1)
        responses = trials.advance[is_shown] / trials.charge[is_shown]
        _draw_points(ax, trials.phase[is_shown], responses, "trials")
    phase = band.time
    ax.axhline(0, color=GRAY, linewidth=0.5)
    ax.plot(phase, estimate(phase), color=BLUE, label="estimate")
    label = f"{100 * band.level:g}% simultaneous band"
    ax.fill_between(phase, band.lower, band.upper, color=BLUE, alpha=0.2, linewidth=0, label=label)
    if truth is not None:
        ax.plot(phase, truth(phase), "--", color=VERMILION, label="truth")
    ax.set(xlabel="Phase", xlim=(0, 1))
    ax.set_ylabel(f"Advance per charge\n{estimate.unit}", parse_math=False)


def _draw_predictions(ax: Axes, estimate: Estimate) -> None:
    trials = estimate.trials
    predicted = trials.design @ estimate.coefficients
    stride = len(trials) // MAX_POINT_COUNT + 1
    _draw_points(ax, predicted[::stride], trials.advance[::stride])
    ax.axline((0, 0), slope=1, color=BLUE, linewidth=1)
    ax.set(xlabel="Predicted advance (ms)", ylabel="Measured advance (ms)")


def _draw_points(ax: Axes, x: np.ndarray, y: np.ndarray, label: str | None = None) -> None:
    alpha = 0.6 if len(x) < DENSE_POINT_COUNT else 0.2
    ax.scatter(x, y, s=8, color=GRAY, alpha=alpha, linewidths=0, label=label)
