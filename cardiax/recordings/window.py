"""Cutting a raw recording to a window of its own time axis. Time is in ms."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from cardiax._validation import to_float_array
from cardiax.errors import InputError
from cardiax.recordings.formats.options import format_option
from cardiax.recordings.recording import Recording
from cardiax.recordings.sweep import Command, Sweep

MIN_WINDOW_SAMPLES = 2
EDGE_TOLERANCE_MS = 1e-6  # covers the rounding error of times that were converted from seconds


def validate_window(window: ArrayLike) -> tuple[float, float]:
    """Convert a window to its start and its stop.

    Args:
        window: Two increasing times, either of which may be infinite.
    """
    times = to_float_array("window", window)
    if times.shape != (2,) or np.isnan(times).any():
        raise InputError(f"window must be two times in ms, (start, stop), not {window!r}.")
    start, stop = times.tolist()
    if start >= stop:
        raise InputError(
            f"window starts at {start:.10g} ms and stops at {stop:.10g} ms. Give "
            f"{format_option('window')} a start that is less than its stop."
        )
    return start, stop


def select_window(recording: Recording, start: float, stop: float) -> Recording:
    """Keep the samples and the stimuli of each sweep with `start` <= time < `stop`.

    Args:
        recording: A raw recording. Its times are not shifted.
        start, stop: The result of `validate_window`.
    """
    if recording.sweeps[0].protocol is not None:
        raise InputError(
            "window is for raw recordings, and this is a prepared table, which is fitted as it "
            f"stands. Omit {format_option('window')}, and delete rows of the table instead."
        )
    sweeps = tuple(
        _cut_sweep(sweep, name, start, stop)
        for sweep, name in zip(recording.sweeps, recording.sweep_names, strict=True)
    )
    return replace(recording, sweeps=sweeps)


def _cut_sweep(sweep: Sweep, name: str, start: float, stop: float) -> Sweep:
    edges = np.array([start, stop]) - EDGE_TOLERANCE_MS

    def select_samples(values: np.ndarray, times: np.ndarray = sweep.time) -> np.ndarray:
        # A view would keep the whole file in memory.
        return values[slice(*times.searchsorted(edges))].copy()

    time = select_samples(sweep.time)
    if time.size < MIN_WINDOW_SAMPLES:
        raise InputError(
            f"window, from {start:.10g} to {stop:.10g} ms, holds {time.size} of the samples of "
            f"{name}, whose times run from {sweep.time[0]:.10g} to {sweep.time[-1]:.10g} ms. Give "
            f"{format_option('window')} a range that holds at least {MIN_WINDOW_SAMPLES}."
        )
    full_command = None
    if sweep.has_command:  # the state at `start` depends on the command before it
        count = sweep.command.time.searchsorted(edges[1])
        if count > time.size:
            full_command = Command(*(values[:count].copy() for values in sweep.command))
    return replace(
        sweep,
        full_command=full_command,
        time=time,
        voltage=select_samples(sweep.voltage),
        current=None if sweep.current is None else select_samples(sweep.current),
        stimuli=None if sweep.stimuli is None else select_samples(sweep.stimuli, sweep.stimuli),
    )
