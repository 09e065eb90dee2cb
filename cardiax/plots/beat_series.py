"""Splitting a fit into its beats, and finding each in the raw recording."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from cardiax.errors import InputError
from cardiax.plots.predictive_check import (
    FitSeries,
    PredictiveDraws,
    predict_curve_series,
    refine_sample_times,
    select_trials,
)
from cardiax.posterior.posterior import Posterior
from cardiax.problem.provenance import Excerpt
from cardiax.problem.trial import Trial
from cardiax.simulation.protocols import PulseProtocol

type Samples = Float[np.ndarray, " sample"]

MIN_SAMPLES_PER_BEAT = 3
MAX_LEAD_FRACTION = 1 / 8
"""Samples up to this fraction of a cycle before a stimulus can belong to its beat."""
UPSTROKE_OFFSETS_MS = np.sinh(np.linspace(-3, 4, 141))
"""Extra times around each stimulus: from -10 to 27 ms, and 0.05 ms apart near 0."""
MAX_UPSTROKE_COUNT = 12
"""A trial with more beats than this gets no extra times."""
MAX_RELATIVE_MISMATCH = 0.015
"""A recording has the unit and the time origin of the fitted samples if its RMS difference from
them is below this fraction of their range."""
SHIFT_COUNT = 2001


@dataclass(frozen=True, eq=False)
class Beat:
    """One beat of a trial.

    Attributes:
        trial: The trial.
        onset: The time of the beat's stimulus or spontaneous upstroke, on the trial's abscissa.
        series: Its samples and predictions, with times that count from `onset`.
    """

    trial: Trial
    onset: float
    series: FitSeries

    @property
    def interval(self) -> tuple[float, float]:
        """The first and the last time of the predicted curve."""
        times = (self.series.curve or self.series.points).x
        return float(times[0]), float(times[-1])


@dataclass(frozen=True, eq=False)
class RecordedBeat:
    """A recording in the unit of the fitted samples, and the position of one beat in it.

    Attributes:
        time, voltage: The whole recording.
        origin: The time in the recording of the beat's time 0.
        is_raw: False if the recording consists of the fitted samples.
        rise_time: The duration of the beat's upstroke in ms, or 0 if it is unknown.
    """

    time: Samples
    voltage: Samples
    origin: float
    is_raw: bool = False
    rise_time: float = 0.0

    def select_interval(self, start: float, stop: float) -> tuple[Samples, Samples]:
        """Return the times from `origin` and the voltages between two such times."""
        time = self.time - self.origin
        is_selected = (time >= start) & (time <= stop)
        return time[is_selected], self.voltage[is_selected]


def predict_beats(
    posterior: Posterior, trial_indices: Sequence[int] | None, draws: int
) -> list[list[Beat]]:
    """Predict each sampled beat of some trials, densely around its upstroke.

    Args:
        posterior: The fit.
        trial_indices: As in `select_trials`, but by default of the first signal only.
        draws: The number of draws to simulate.
    """
    if not isinstance(posterior, Posterior):
        raise InputError(f"posterior must be one posterior, not a {type(posterior).__name__}.")
    experiment = posterior.experiment
    if trial_indices is None:
        signal = experiment.signals[0]
        experiment = experiment.with_trials([x for x in experiment.trials if x.signal == signal])
    trials = select_trials(experiment, trial_indices)
    onsets_by_trial = list(map(_find_sampled_onsets, trials))
    dense_trials = []
    for trial, onsets in zip(trials, onsets_by_trial, strict=True):
        extra_times = np.add.outer(onsets[-MAX_UPSTROKE_COUNT:], UPSTROKE_OFFSETS_MS)
        dense_trials.append(refine_sample_times(trial, posterior.model.step, extra_times))
    all_series = predict_curve_series(posterior, trials, dense_trials, draws)
    return list(map(_split_series, trials, onsets_by_trial, all_series, strict=True))


def locate_recorded_beat(beats: Sequence[Beat], index: int) -> RecordedBeat:
    """Find the last recorded beat that a fitted beat stands for.

    Args:
        beats: The beats of one trial. The recording's fitted upstrokes cycle through them.
        index: The index of one of them.
    """
    beat = beats[index]
    trial = beat.trial
    excerpt = trial.provenance.excerpt
    if excerpt is None or excerpt.beats is None or len(excerpt.beats.fitted_upstrokes) <= index:
        return RecordedBeat(trial.observation.get_abscissa(trial), trial.observed, beat.onset)

    upstrokes = excerpt.beats.fitted_upstrokes[index :: len(beats)]
    is_complete = upstrokes + beat.interval[1] <= excerpt.time[-1]
    upstroke = upstrokes[is_complete][-1] if is_complete.any() else upstrokes[-1]
    shift, gain, offset = _register_recording(excerpt, upstrokes, beat)
    nearest_index = np.abs(excerpt.beats.onsets - upstroke).argmin()
    rise_time = min(excerpt.beats.peaks[nearest_index] - upstroke, _measure_foot(excerpt, upstroke))
    voltage = offset + gain * excerpt.voltage
    return RecordedBeat(excerpt.time, voltage, upstroke + shift, True, float(rise_time))


def _measure_foot(excerpt: Excerpt, upstroke: float) -> float:
    """Measure twice the time in which the voltage rises the last 80% of the way to `upstroke`."""
    assert excerpt.beats is not None
    window = slice(*excerpt.time.searchsorted([upstroke - excerpt.beats.rest_window, upstroke]))
    voltage = excerpt.beats.denoised[window]
    if not voltage.size:
        return 0.0
    is_low = voltage <= voltage.min() + 0.2 * np.ptp(voltage)
    return 2 * (upstroke - excerpt.time[window][is_low][-1])


def _find_sampled_onsets(trial: Trial) -> Float[np.ndarray, " beat"]:
    if trial.design.time_axis.get_oscillation_plan():
        return np.zeros(1)  # The times of a limit cycle count from its upstroke.
    if trial.observation.is_continuous and isinstance(trial.protocol, PulseProtocol):
        onsets = trial.design.time_axis.get_beat_onsets(trial.protocol)
        sample_counts = np.diff(trial.time.searchsorted(_get_beat_edges(trial, onsets)))
        if (sample_counts >= MIN_SAMPLES_PER_BEAT).any():
            return onsets[sample_counts >= MIN_SAMPLES_PER_BEAT]
    raise InputError(
        f"Trial {trial.name!r} is not a trace of stimulated beats. Use cx.plots.fit to show it."
    )


def _get_beat_edges(trial: Trial, onsets: np.ndarray) -> Float[np.ndarray, " beat+1"]:
    """Divide the time axis shortly before each onset, by as much as the samples lead the first."""
    if trial.design.time_axis.get_oscillation_plan():
        return np.array([-np.inf, np.inf])
    lead_time = 0.0
    later_onsets = onsets[onsets >= trial.time[0]]
    if later_onsets.size and trial.cycle_length:
        lead_time = later_onsets[0] - trial.time[0]
        if lead_time > MAX_LEAD_FRACTION * trial.cycle_length + 1e-6:
            lead_time = 0.0
    return np.append(onsets - lead_time - 1e-6, np.inf)


def _split_series(trial: Trial, onsets: np.ndarray, series: FitSeries) -> list[Beat]:
    assert series.curve is not None
    origin = trial.design.time_axis.get_origin(trial.protocol)
    edges = _get_beat_edges(trial, onsets) - origin
    beats = []
    for index, onset in enumerate(onsets - origin):
        samples = slice(*series.points.x.searchsorted(edges[index : index + 2]))
        curve_points = slice(*series.curve.x.searchsorted(edges[index : index + 2]))
        beat_series = replace(
            series,
            observed=series.observed[samples],
            points=_select_points(series.points, samples, onset),
            curve=_select_points(series.curve, curve_points, onset),
        )
        beats.append(Beat(trial, float(onset), beat_series))
    return beats


def _select_points(draws: PredictiveDraws, indices: slice, origin: float) -> PredictiveDraws:
    return PredictiveDraws(
        draws.x[indices] - origin, draws.values[:, indices], draws.noise_half_width[indices]
    )


def _register_recording(
    excerpt: Excerpt, upstrokes: np.ndarray, beat: Beat
) -> tuple[float, float, float]:
    """Find the time shift, gain and offset that map recorded beats to the fitted samples.

    They are 0, 1 and 0 unless the preprocessing normalized the samples.

    Args:
        excerpt: The recording.
        upstrokes: The upstroke times of the recorded beats that `beat` stands for.
        beat: Supplies the fitted samples.
    """
    observed = beat.series.observed
    is_usable = np.isfinite(excerpt.voltage)
    time = excerpt.time[is_usable]
    voltage = excerpt.voltage[is_usable]

    def average_beats(shift: float) -> Samples:
        sample_times = np.add.outer(upstrokes + shift, beat.series.points.x)
        return np.median(np.interp(sample_times, time, voltage), axis=0)

    mismatch = np.sqrt(np.mean((average_beats(0.0) - observed) ** 2))
    if mismatch < MAX_RELATIVE_MISMATCH * np.ptp(observed):
        return 0.0, 1.0, 0.0
    max_shift = MAX_LEAD_FRACTION * (beat.interval[1] - beat.interval[0])
    shifts = np.linspace(-max_shift, max_shift, SHIFT_COUNT)
    shift = max(shifts, key=lambda shift: np.corrcoef(average_beats(shift), observed)[0, 1])
    gain, offset = np.polyfit(average_beats(shift), observed, 1)
    return float(shift), float(gain), float(offset)
