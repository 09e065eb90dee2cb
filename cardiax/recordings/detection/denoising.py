"""The denoised trace on which biomarkers are measured, and its baseline drift."""

from dataclasses import dataclass, replace

import numpy as np

from cardiax.curves.apd import REST_WINDOW_MS
from cardiax.curves.biomarkers import Biomarkers, measure_beats
from cardiax.curves.crossings import Indices, Values
from cardiax.recordings.detection.decomposition import TRANSIENT_WIDTH_MS
from cardiax.recordings.detection.events import Events
from cardiax.recordings.detection.gaps import Gaps
from cardiax.recordings.detection.noise import estimate_white_noise_sd
from cardiax.recordings.sampling import MAX_STATISTIC_SAMPLES

MAX_SMOOTHING_WINDOW_MS = 100
TARGET_NOISE_FRACTION = 0.006  # of the beat amplitude, after smoothing
HALF_NORMAL_75TH_PERCENTILE = 1.15
MIN_COMPLETE_AMPLITUDE_FRACTION = 0.92  # of the median; a smaller beat at an end may be truncated
MAX_TRUNCATED_FOOT_RATIO = 5  # of the times from the start to 50%, and from 50% to 75%
MIN_DRIFT_BEAT_COUNT = 4
MIN_DRIFT_FRACTION = 0.04  # of the beat amplitude


@dataclass(frozen=True, eq=False)
class DenoisedTrace:
    """A trace without noise and artifacts, and the location of its beats.

    Attributes:
        time: The sample times in ms, which are uniform outside `gaps`.
        smooth: The denoised voltage.
        onsets: A sample index on the upstroke of each beat.
        peaks: The sample index of each peak.
        diastole: The time in ms before an upstroke over which the resting level is measured.
        gaps: Where `smooth` is only interpolated.
    """

    time: Values
    smooth: Values
    onsets: Indices
    peaks: Indices
    diastole: float
    gaps: Gaps

    def measure_biomarkers(self, threshold: float | None = None, percent: float = 90) -> Biomarkers:
        """Measure each beat.

        Args:
            threshold: Measure APD as the time above this voltage.
            percent: Without a threshold, measure APD to this percentage of repolarization.
        """
        measured = measure_beats(
            self.time, self.smooth, self.onsets, self.peaks, threshold, percent, self.diastole
        )
        interval = measured.diastolic_interval
        has_gap = self.gaps.overlap(measured.upstroke - interval, measured.upstroke)
        return replace(
            measured,
            apd=self.gaps.mask_durations(measured.upstroke, measured.apd),
            diastolic_interval=np.where(has_gap, np.nan, interval),
        )

    def select(self, is_selected: np.ndarray) -> DenoisedTrace:
        """Return the trace with only the beats where `is_selected` is True."""
        return replace(self, onsets=self.onsets[is_selected], peaks=self.peaks[is_selected])


def denoise_trace(
    time: Values, events: Events, dt: float, gaps: Gaps
) -> tuple[DenoisedTrace, Biomarkers]:
    """Smooth a cardiac trace, and keep the beats whose upstroke is complete.

    Args:
        time: The times of the grid in ms.
        events: The beats or spikes. Spikes are not smoothed.
        dt: The sample interval in ms.
        gaps: The gaps of the sweep.

    Returns:
        The denoised trace, and its default biomarkers.
    """
    has_cardiac_beats = events.onsets.size > 0 and not events.is_spiking
    smooth = _smooth_between_upstrokes(events, dt) if has_cardiac_beats else events.repaired
    spans = zip(events.onsets, events.peak_stops, strict=True)
    peaks = np.array([onset + smooth[onset:end].argmax() for onset, end in spans], int)
    diastole = TRANSIENT_WIDTH_MS if events.is_spiking else REST_WINDOW_MS
    denoised = DenoisedTrace(time, smooth, events.onsets, peaks, diastole, gaps)
    biomarkers = denoised.measure_biomarkers()

    is_complete = _find_complete_upstrokes(denoised, biomarkers)
    if is_complete.all():
        return denoised, biomarkers
    denoised = denoised.select(is_complete)
    return denoised, denoised.measure_biomarkers()


def estimate_drift(time: Values, biomarkers: Biomarkers, noise_sd: float) -> Values | None:
    """Estimate the slow drift that is common to the beats' resting levels and peaks.

    Args:
        time: The sample times in ms.
        biomarkers: The measurements of each beat.
        noise_sd: The standard deviation of the noise.

    Returns:
        The drift at each sample, with zero mean, or None if it is small or not common to both.
    """
    if biomarkers.upstroke.size < MIN_DRIFT_BEAT_COUNT:
        return None
    rest = _average_adjacent_beats(biomarkers.rest)
    peak = _average_adjacent_beats(biomarkers.rest + biomarkers.amplitude)
    min_range = max(MIN_DRIFT_FRACTION * np.median(biomarkers.amplitude), 1.5 * noise_sd)
    # Subtracting a common drift must reduce the SD of the peaks by at least 30%.
    if not np.ptp(rest) > min_range or np.std(peak - rest) > 0.7 * np.std(peak):
        return None
    # Odd reflection extrapolates the first and last slopes by two beats, to the ends of the sweep.
    knot_times, knot_values = (
        np.pad(knots, 2, mode="reflect", reflect_type="odd")
        for knots in (_average_adjacent_beats(biomarkers.upstroke), rest)
    )
    drift = np.interp(time, knot_times, knot_values)
    return drift - drift.mean()


def _average_adjacent_beats(values: Values) -> Values:
    return (values[1:] + values[:-1]) / 2  # cancels alternans


def _find_complete_upstrokes(denoised: DenoisedTrace, biomarkers: Biomarkers) -> np.ndarray:
    """Return a mask that excludes upstrokes truncated by the sweep or a gap, which cannot be timed.

    Args:
        denoised: The trace with all of its beats.
        biomarkers: The measurements of those beats.
    """
    upstrokes = biomarkers.upstroke
    is_complete = np.isfinite(upstrokes) & ~denoised.gaps.overlap(upstrokes, upstrokes)
    if denoised.onsets.size <= 2:
        return is_complete
    median_amplitude = np.median(biomarkers.amplitude)
    is_small = biomarkers.amplitude < MIN_COMPLETE_AMPLITUDE_FRACTION * median_amplitude
    first_onset = denoised.onsets[0]
    first_rise = denoised.smooth[first_onset : denoised.peaks[0] + 1] - biomarkers.rest[0]
    upper_rise_length = 1 + np.argmax(first_rise > 0.75 * biomarkers.amplitude[0])
    # A pacemaker also rises from the first sample, but far more slowly than in its upstroke.
    starts_on_upstroke = (
        denoised.smooth[: first_onset + 1].argmin() <= first_onset / 10
        and first_onset <= MAX_TRUNCATED_FOOT_RATIO * upper_rise_length
    )
    last_rise_length = denoised.peaks[-1] - denoised.onsets[-1]
    ends_on_upstroke = denoised.smooth.size - denoised.peaks[-1] <= 1 + last_rise_length / 5
    if is_small[0] and starts_on_upstroke:
        is_complete[0] = False
    if is_small[-1] and ends_on_upstroke:
        is_complete[-1] = False
    return is_complete


def _choose_smoothing_width(events: Events, dt: float) -> int:
    """Choose an odd window length in samples from the noise level and the beat duration.

    Args:
        events: At least one beat.
        dt: The sample interval in ms.
    """
    from scipy.ndimage import median_filter

    max_width = min(np.median(events.ends - events.onsets) / 2.5, MAX_SMOOTHING_WINDOW_MS / dt)
    # A median filter preserves monotonic segments, so its residual is noise, correlated or white.
    stride = 1 + int(max_width / 100)  # limits the filter to 100 samples
    samples = events.repaired[::stride][:MAX_STATISTIC_SAMPLES]
    residual = samples - median_filter(samples, int(max_width / stride) | 1)
    noise_sd = np.percentile(np.abs(residual), 75) / HALF_NORMAL_75TH_PERCENTILE
    white_noise_sd = max(estimate_white_noise_sd(events.repaired), 1e-3 * noise_sd, 1e-300)
    correlation_length = np.clip(noise_sd / white_noise_sd, 1, None) ** 2
    target_sd = TARGET_NOISE_FRACTION * events.amplitude
    required_width = correlation_length * (noise_sd / target_sd) ** 2
    # Wide windows bias the waveform, so the exponent below 1 leaves more noise in them.
    return int(min(3 * required_width**0.8, max_width)) | 1


def _smooth_between_upstrokes(events: Events, dt: float) -> Values:
    """Apply a moving average between upstrokes, and an edge-preserving median across them.

    Args:
        events: At least one beat.
        dt: The sample interval in ms.
    """
    from scipy.ndimage import median_filter, uniform_filter1d

    values = events.repaired
    width = _choose_smoothing_width(events, dt)
    if width < 3:
        return values
    margin = max(1, width // 4)
    smooth = values.copy()
    segment_starts = [0, *events.onsets + margin]
    segment_stops = [*events.onsets - margin, values.size]
    for start, stop in zip(segment_starts, segment_stops, strict=True):
        if stop > start:
            # Twicing (Tukey, 1977) preserves the curvature that one moving average flattens.
            averaged = uniform_filter1d(values[start:stop], width)
            smooth[start:stop] = 2 * averaged - uniform_filter1d(averaged, width)
    for onset in events.onsets:
        start = max(0, onset - margin)
        stop = onset + margin
        lower_bound = smooth[start - 1] if start else -np.inf
        upstroke = median_filter(values[start:stop], margin | 1, mode="nearest")
        smooth[start:stop] = np.maximum(upstroke, lower_bound)
    return smooth
