"""Where a trial came from, with enough of its raw recording to check and draw the fit."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int

from cardiax.curves.apd import ApdLevel
from cardiax.curves.biomarkers import measure_beats
from cardiax.recordings.beats import Beats
from cardiax.recordings.sweep import Sweep

type Values = Float[np.ndarray, " point"]
type BeatTimes = Float[np.ndarray, " beat"]

MAX_EXCERPT_POINTS = 2**17
CONTEXT_BEATS = 10
"""An excerpt starts this many cycles before the first beat that was fitted."""


@dataclass(frozen=True, eq=False)
class DetectedBeats:
    """The beats within an excerpt. Times are in ms, on the recording's time axis.

    Attributes:
        denoised: The excerpt's voltage without noise and artifacts.
        onsets, peaks: A time on the upstroke of each beat, and the time of its peak.
        fitted_upstrokes: The upstroke times of the beats that were fitted.
        total_count: The number of beats in the whole sweep.
        rest_window: For how long before an upstroke its resting level is sought.
    """

    denoised: Values
    onsets: BeatTimes
    peaks: BeatTimes
    fitted_upstrokes: BeatTimes
    total_count: int
    rest_window: float


@dataclass(frozen=True, eq=False)
class Excerpt:
    """The samples of a raw sweep around what was fitted, in the recording's unit.

    Above `MAX_EXCERPT_POINTS` it is thinned: evenly if it was paced, which keeps the distribution
    of its noise, and otherwise to the extremes of short intervals, which keeps its spikes.

    Attributes:
        time: The sample times in ms.
        voltage: NaN inside stimulus artifacts. Hum and drift are removed from a paced sweep.
        beats: None for a sweep that was not paced.
    """

    time: Values
    voltage: Values
    beats: DetectedBeats | None = None

    @classmethod
    def from_sweep(cls, sweep: Sweep) -> Excerpt:
        """Keep the whole of `sweep`, as it was recorded."""
        return cls(sweep.time, sweep.voltage).thin(MAX_EXCERPT_POINTS)

    @classmethod
    def from_beats(cls, beats: Beats, fitted_upstrokes: BeatTimes) -> Excerpt:
        """Keep the end of a paced sweep.

        Args:
            beats: The sweep and its beats.
            fitted_upstrokes: The upstroke times of the beats that were fitted.
        """
        first_upstroke = fitted_upstrokes.min(initial=beats.time[-1])
        start = beats.time.searchsorted(first_upstroke - CONTEXT_BEATS * (beats.cycle_length or 0))
        voltage = np.where(beats.usable[start:], beats.voltage[start:], np.nan)
        time = beats.time[start:]

        trace = beats.denoised
        is_included = trace.time[trace.onsets] >= time[0]
        detected = DetectedBeats(
            denoised=np.interp(time, trace.time, trace.smooth),
            onsets=trace.time[trace.onsets[is_included]],
            peaks=trace.time[trace.peaks[is_included]],
            fitted_upstrokes=fitted_upstrokes,
            total_count=len(beats.upstrokes),
            rest_window=trace.diastole,
        )
        return cls(time, voltage, detected).thin(MAX_EXCERPT_POINTS)

    def thin(self, max_count: int) -> Excerpt:
        """Return a copy with fewer points.

        Args:
            max_count: The most points to keep.
        """
        if self.beats is None:
            indices = select_extrema(self.voltage, max_count)
            indices[0] = 0  # The trial's times count from this sample.
            return Excerpt(self.time[indices], self.voltage[indices])
        indices = np.arange(0, len(self.time), -(-len(self.time) // max_count))
        beats = replace(self.beats, denoised=self.beats.denoised[indices])
        return Excerpt(self.time[indices], self.voltage[indices], beats)

    def measure_apds(self, level: ApdLevel) -> BeatTimes:
        """Measure the APD of each beat.

        Args:
            level: The level to measure at, with any threshold in the recording's unit.
        """
        if self.beats is None:
            return np.empty(0)
        onset_indices, peak_indices = (
            np.minimum(self.time.searchsorted(times), len(self.time) - 1)
            for times in (self.beats.onsets, self.beats.peaks)
        )
        return measure_beats(
            self.time,
            self.beats.denoised,
            onset_indices,
            peak_indices,
            level.threshold,
            level.percent,
            self.beats.rest_window,
        ).apd


@dataclass(frozen=True, eq=False)
class Provenance:
    """The source of a trial.

    Attributes:
        unit: The unit of the data, if the source states one.
        notes: What was inferred or assumed in reading and preprocessing it.
        excerpt: None if the trial's own samples are all that there is.
    """

    unit: str | None = None
    notes: tuple[str, ...] = ()
    excerpt: Excerpt | None = None


def select_extrema(values: Values, max_count: int) -> Int[np.ndarray, " point"]:
    """Choose samples that draw the same envelope as all of them would.

    Args:
        values: The samples, which may be NaN.
        max_count: The most samples to keep.

    Returns:
        All indices or, above `max_count`, those of the minimum and maximum of equal intervals.
    """
    if len(values) <= max_count:
        return np.arange(len(values))
    width = -(-len(values) // (max_count // 2))
    intervals = np.pad(values, (0, -len(values) % width), mode="edge").reshape(-1, width)
    is_missing = np.isnan(intervals)
    lowest = np.where(is_missing, np.inf, intervals).argmin(axis=1)
    highest = np.where(is_missing, -np.inf, intervals).argmax(axis=1)
    starts = width * np.arange(len(intervals))
    return np.union1d(starts + lowest, starts + highest)
