"""What `cardiax inspect` shows of a voltage clamp."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cardiax.curves.crossings import find_runs
from cardiax.recordings.detection.noise import estimate_white_noise_sd
from cardiax.recordings.recording import Recording
from cardiax.recordings.sweep import Sweep

MIN_STEP_MV = 2.5  # between two samples; also the range of a segment that counts as constant
MIN_SEGMENT_SAMPLES = 3
MAX_LISTED_SEGMENTS = 10
COLUMN_TITLES = ("sweep", "start", "length", "holding", "min", "max", "noise", "command")
ROW_FORMAT = "{:>5} {:>9} {:>9} {:>9} {:>10} {:>10} {:>8}  {}"


def summarize_clamp(recording: Recording) -> dict[str, Any]:
    """Return the output of `--json`.

    Args:
        recording: A voltage clamp.
    """
    return {
        "dt": recording.dt,
        "unit": recording.unit,
        "clamp": "voltage",
        "current_unit": recording.current_unit,
        "sweeps": list(map(_summarize_sweep, recording.sweeps)),
    }


def format_clamp_rows(recording: Recording) -> Iterator[str]:
    """Yield the header, and a row for each sweep.

    Args:
        recording: A voltage clamp.
    """
    yield ROW_FORMAT.format(*COLUMN_TITLES)
    for index, sweep in enumerate(recording.sweeps):
        summary = _summarize_sweep(sweep)
        segments = list(map(_format_segment, summary["segments"]))
        if len(segments) > MAX_LISTED_SEGMENTS:
            segments[MAX_LISTED_SEGMENTS:] = [f"and {len(segments) - MAX_LISTED_SEGMENTS} more"]
        yield ROW_FORMAT.format(
            index if sweep.number is None else sweep.number,
            f"{sweep.time[0]:.0f} ms",
            f"{np.ptp(sweep.time):.0f} ms",
            f"{summary['holding']:.4g} mV" if sweep.has_command else "-",
            f"{summary['min_current']:.5g}",
            f"{summary['max_current']:.5g}",
            f"{summary['noise']:.3g}",
            ", ".join(segments) if sweep.has_command else "unknown",
        )


def _summarize_sweep(sweep: Sweep) -> dict[str, Any]:
    assert sweep.current is not None
    return {
        "holding": float(sweep.command.voltage[0]) if sweep.has_command else None,
        "segments": list(_iterate_segments(sweep)) if sweep.has_command else [],
        "min_current": float(sweep.current.min()),
        "max_current": float(sweep.current.max()),
        "noise": float(estimate_white_noise_sd(sweep.current)),
    }


def _iterate_segments(sweep: Sweep) -> Iterator[dict[str, float]]:
    """Yield the start time and the voltage range of each part of the command between two steps."""
    time, voltage = sweep.command
    starts, stops = find_runs(np.abs(np.diff(voltage)) < MIN_STEP_MV)
    for start, last in zip(starts.tolist(), stops.tolist(), strict=True):
        if last - start + 1 >= MIN_SEGMENT_SAMPLES and time[last] > sweep.time[0]:
            values = voltage[start : last + 1]
            limits = [values.min(), values.max()]
            if np.ptp(np.percentile(values, [1, 99])) < MIN_STEP_MV:
                limits = [np.median(values)] * 2
            lowest, highest = np.round(limits, 1).tolist()
            yield {"start": round(float(time[start]), 6), "min": lowest, "max": highest}


def _format_segment(segment: dict[str, float]) -> str:
    level = f"{segment['min']:g}"
    if segment["max"] != segment["min"]:
        level += f"..{segment['max']:g}"
    return f"{level} from {segment['start']:g} ms"
