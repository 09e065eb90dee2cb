"""Averaging or thinning another signal of a raw sweep, where its voltage is fitted."""

from dataclasses import dataclass, replace

import numpy as np

from cardiax.errors import InputError
from cardiax.problem.averaging import Offsets, Upstrokes, average_beats, measure_scatter
from cardiax.problem.averaging_error import AveragingError
from cardiax.problem.provenance import MAX_EXCERPT_POINTS, Excerpt
from cardiax.problem.time_axes import Times
from cardiax.problem.trial import Samples, Trial
from cardiax.recordings.beats import Beats, find_beats
from cardiax.recordings.detection.noise import estimate_white_noise_sd
from cardiax.recordings.sweep import Sweep

MIN_SAMPLES = 4
"""A gain, an offset and a noise SD need more samples than their number."""
MAX_INTERVAL_RATIO = 2.5
"""An interval of more than this many median ones is a gap, which is not interpolated."""
TIMING_SD_MS = 0.25
"""One `delay` aligns the upstrokes of all sweeps with the model's to about this accuracy."""
SLOPE_WINDOW_MS = 2.0
"""The slope that converts an error of timing is measured over this long."""
MIN_RELATIVE_SD = 0.001


@dataclass(frozen=True)
class AuxiliaryAveragingError(AveragingError, kind="auxiliary_averaging_error"):
    """The errors of a signal that the voltage aligns. `standard_errors` include that of timing."""

    def compute_sd(self, trial: Trial) -> Samples:
        min_sd = np.full(len(trial.time), MIN_RELATIVE_SD * self.amplitude)
        return np.hypot(min_sd, self.standard_errors or self.scatter)


def resample_raw_signal(trial: Trial, host: Trial, sweep: Sweep, samples_per_beat: int) -> Trial:
    """Move a signal to the time axis of its sweep's voltage.

    Args:
        trial: Every sample of the signal, on the time axis of the sweep.
        host: The trial of the voltage.
        sweep: The raw sweep.
        samples_per_beat: About how many samples to keep of each mean beat.
    """
    sweep_times = host.design.time_axis.to_sweep_time(host.time, sweep.time[0])
    if sweep_times is not None and host.observation.is_continuous:
        return _thin_samples(trial, host, sweep, sweep_times)
    if isinstance(host.preprocessing_error, AveragingError):
        return _average_cycles(trial, host, _replace_voltage(sweep, trial), samples_per_beat)
    raise InputError(
        f"{trial.name} cannot be fitted: a further signal needs a trace of the voltage, which "
        "spike features and the paper preset do not fit. Omit it from observe, or fit the trace: "
        "use the default preset, and dataclasses.replace(model, fits_spike_features=False)."
    )


def get_cycle_length(trial: Trial) -> float:
    """Return the interval between the beats of a `trial` of mean beats, paced or not."""
    return trial.cycle_length or trial.design.time_axis.get_duration(trial.time)


def require_sample_count(trial: Trial, sample_count: int) -> None:
    """Reject a signal's `trial` whose `sample_count` is too low to calibrate it."""
    if sample_count < MIN_SAMPLES:
        raise InputError(
            f"{trial.name} has {sample_count} samples within the fitted part of its sweep, and "
            f"needs at least {MIN_SAMPLES}. Leave the signal out of that sweep."
        )


def _thin_samples(trial: Trial, host: Trial, sweep: Sweep, sweep_times: Times) -> Trial:
    """Keep the last sample up to each of `sweep_times`, those of the `host`, if it is close."""
    indices = trial.time.searchsorted(sweep_times + 1e-9) - 1
    lags = sweep_times - trial.time[indices]
    is_close = (indices >= 0) & (lags < MAX_INTERVAL_RATIO * np.median(np.diff(trial.time)))
    time = host.time - lags
    # Where the host omits a stretch of the sweep, a lag can reach back past its previous sample.
    is_close &= time > np.append(host.time[0] - 1e-6, host.time[:-1] + 1e-6)
    require_sample_count(trial, int(is_close.sum()))
    indices = indices[is_close]

    span = slice(indices[0], indices[-1] + 1)
    excerpt = Excerpt(trial.time[span], trial.observed[span]).thin(MAX_EXCERPT_POINTS)
    provenance = replace(trial.provenance, excerpt=excerpt)
    thinned = replace(
        trial, time=time[is_close], observed=trial.observed[indices], provenance=provenance
    )
    if not isinstance(host.preprocessing_error, AveragingError):
        return thinned
    beats = _replace_voltage(sweep, trial)
    return _set_means(thinned, beats, [np.zeros(1)], trial.time[indices], beats.noise)


def _average_cycles(trial: Trial, host: Trial, beats: Beats, sample_count: int) -> Trial:
    """Average a signal over the cycles whose beats were averaged for the voltage.

    Args:
        trial, host: As in `resample_raw_signal`.
        beats: The result of `_replace_voltage`.
        sample_count: About how many samples to keep of each mean cycle.
    """
    excerpt = host.provenance.excerpt
    assert excerpt is not None and excerpt.beats is not None
    time_axis = host.design.time_axis
    repeats = time_axis.split_repeats(host.time)
    first, last = repeats[0, [0, -1]] - time_axis.get_origin(host.protocol)
    upstrokes = excerpt.beats.fitted_upstrokes
    parities = [upstrokes[index :: len(repeats)] for index in range(len(repeats))]

    # Intervals grow away from the upstroke, as a transient rises faster than it decays. None is
    # shorter than the signal's own.
    roots = np.linspace(np.sign(first) * abs(first) ** 0.5, last**0.5, sample_count)
    sample_interval = np.median(np.diff(beats.time))
    step_counts = np.maximum(roots * np.abs(roots) - first, 0) // sample_interval
    elapsed = sample_interval * np.unique(step_counts)
    require_sample_count(trial, len(elapsed))

    span = (beats.time >= excerpt.time[0]) & (beats.time <= excerpt.time[-1])
    scatter = measure_scatter(beats, parities, get_cycle_length(host))
    time = np.add.outer(repeats[:, 0], elapsed).ravel()
    trial = _set_means(replace(trial, time=time), beats, parities, first + elapsed, scatter)
    values = beats.voltage[span]
    own_excerpt = Excerpt(beats.time[span], values, replace(excerpt.beats, denoised=values))
    provenance = replace(trial.provenance, excerpt=own_excerpt.thin(MAX_EXCERPT_POINTS))
    return replace(trial, provenance=provenance)


def _set_means(
    trial: Trial, beats: Beats, parities: list[Upstrokes], offsets: Offsets, scatter: float
) -> Trial:
    """Give a trial its mean samples and their errors, and drop the times that have none.

    Args:
        trial: It has a time for each of `offsets` in each of `parities`.
        beats, parities, offsets: As in `average_beats`, for each group of upstrokes.
        scatter: The SD of the raw samples about the means.
    """
    averages = [average_beats(beats, parity, offsets) for parity in parities]
    means, standard_errors = np.swapaxes(averages, 0, 1)
    is_recorded = np.isfinite(means).all(axis=0)
    require_sample_count(trial, int(is_recorded.sum()))
    means = means[:, is_recorded]
    offsets = offsets[is_recorded]
    changes = [
        np.interp(offsets + SLOPE_WINDOW_MS / 2, offsets, row)
        - np.interp(offsets - SLOPE_WINDOW_MS / 2, offsets, row)
        for row in means
    ]
    timing_sd = np.abs(changes) * (TIMING_SD_MS / SLOPE_WINDOW_MS)
    error = AuxiliaryAveragingError(
        amplitude=float(np.ptp(means)),
        rise_time=float(beats.rise_time),
        scatter=float(scatter),
        standard_errors=tuple(
            np.hypot(standard_errors[:, is_recorded], timing_sd).ravel().tolist()
        ),
    )
    time = trial.time[np.tile(is_recorded, len(parities))]
    return replace(trial, time=time, observed=means.ravel(), preprocessing_error=error)


def _replace_voltage(sweep: Sweep, trial: Trial) -> Beats:
    """Return the beats of `sweep` with the samples of `trial`, which are unusable beside gaps."""
    intervals = np.diff(trial.time)
    is_gap = intervals > MAX_INTERVAL_RATIO * np.median(intervals)
    return replace(
        find_beats(sweep),
        time=trial.time,
        voltage=trial.observed,
        usable=~(np.append(is_gap, False) | np.append(False, is_gap)),
        noise=estimate_white_noise_sd(trial.observed),
    )
