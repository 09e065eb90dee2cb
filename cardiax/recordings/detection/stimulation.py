"""What a sweep's current and stimulus times show about how the cell was driven. Time is in ms."""

from dataclasses import dataclass

import numpy as np

from cardiax.curves.crossings import Values
from cardiax.recordings.detection.gaps import Times
from cardiax.recordings.detection.grid import Grid
from cardiax.recordings.detection.rhythm import STIMULUS_JITTER_MS, mark_coincident
from cardiax.recordings.sampling import MAX_PULSE_WIDTH_MS, find_pulse_onsets
from cardiax.recordings.sweep import Sweep

MAX_TESTED_PULSE_COUNT = 15
MAX_RESPONSE_TIME_MS = 1500.0  # of the beat or spike that accompanies a pulse
MAX_CROSSTALK_RESIDUAL = 0.3  # of the charge that accompanies an upstroke
MIN_WINDOW_SAMPLES = 8


@dataclass(frozen=True, eq=False)
class Stimulation:
    """The input to a cell, on the grid of its trace.

    Attributes:
        current: The injected current, if it was recorded and is not crosstalk.
        stimuli: The stimulus times, if they are known.
        onsets: The grid index of each stimulus within the trace.
        is_pulsed: Whether the stimuli are the pulses of `current`.
    """

    current: Values | None
    stimuli: Times | None
    onsets: np.ndarray
    is_pulsed: bool


def build_stimulation(sweep: Sweep, grid: Grid) -> Stimulation:
    """Collect the input to a cell, without a current that only reflects its voltage.

    Args:
        sweep: The trace.
        grid: The grid of `sweep`.
    """
    current = sweep.current
    stimuli = sweep.stimuli
    is_pulsed = False
    if current is not None and (pulses := find_pulse_onsets(sweep.time, current)) is not None:
        if stimuli is not None and stimuli.size:
            is_pulsed = bool(mark_coincident(stimuli, pulses, STIMULUS_JITTER_MS).mean() > 0.5)
        if is_crosstalk(sweep, pulses):
            current = None
            stimuli = None if is_pulsed else stimuli
            is_pulsed = False
    times = np.empty(0) if stimuli is None else stimuli
    times = times[(times >= grid.time[0]) & (times <= grid.time[-1])]
    return Stimulation(
        current=None if current is None else grid.resample_to_grid(current),
        stimuli=stimuli,
        onsets=grid.time.searchsorted(times - grid.dt / 2),
        is_pulsed=is_pulsed,
    )


def is_crosstalk(sweep: Sweep, pulses: Times) -> bool:
    """Return whether the pulses of a current are the voltage's upstrokes, coupled by a capacitance.

    Such a current is proportional to dV/dt, so its charge follows the voltage up and down. The
    charge of a stimulus is not withdrawn as the cell repolarizes.

    Args:
        sweep: A trace with a current.
        pulses: The onsets of the pulses in that current.
    """
    stride = 1 + pulses.size // MAX_TESTED_PULSE_COUNT
    next_onsets = np.append(pulses, np.inf)[1:]
    residuals = [
        _fit_capacitance(sweep, onset, next_onset)
        for onset, next_onset in zip(pulses[::stride], next_onsets[::stride], strict=True)
    ]
    measured = [residual for residual in residuals if residual is not None]
    return bool(measured and np.median(measured) < MAX_CROSSTALK_RESIDUAL)


def _fit_capacitance(sweep: Sweep, onset: float, next_onset: float) -> float | None:
    """Fit the charge to the voltage as it falls after one pulse, and test that on its rise too.

    Args:
        sweep: A trace with a current.
        onset, next_onset: The start times of one pulse and of the next.

    Returns:
        The largest residual over the charge of the rise, or None if the voltage does not rise
        and fall between those times.
    """
    assert sweep.current is not None
    edges = np.minimum(onset + np.array([0, MAX_PULSE_WIDTH_MS, MAX_RESPONSE_TIME_MS]), next_onset)
    start, peak_stop, stop = sweep.time.searchsorted(edges)
    if peak_stop == start:
        return None
    voltage = sweep.voltage[start:stop]
    peak = voltage[: peak_stop - start].argmax()
    is_repolarized = voltage[peak:] < (voltage[0] + voltage[peak]) / 2
    fall = slice(peak, peak + 4 * is_repolarized.argmax())
    if peak == 0 or voltage[fall].size < MIN_WINDOW_SAMPLES:
        return None
    time = sweep.time[start:stop] - onset
    current = sweep.current[start:stop]
    charge = np.append(0, np.cumsum((current[1:] + current[:-1]) / 2 * np.diff(time)))
    # A holding current adds a line to the charge.
    regressors = np.column_stack([voltage, time, np.ones_like(time)])
    coefficients = np.linalg.lstsq(regressors[fall], charge[fall])[0]
    rise_charge = charge[peak] - coefficients[1] * time[peak]
    residuals = (charge - regressors @ coefficients)[: fall.stop]
    return float(np.abs(residuals).max() / abs(rise_charge)) if rise_charge else None
