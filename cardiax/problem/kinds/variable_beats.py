"""The known errors of the mean of spontaneous beats that come at irregular intervals.

Such beats differ far more while they repolarize than at rest, so no one scatter describes them.
"""

from dataclasses import dataclass, replace

import numpy as np

from cardiax.problem.averaging_error import AveragingError
from cardiax.problem.kinds.cycle_signal import CycleAveragingError
from cardiax.problem.time_axes import SteadyBeats, Times
from cardiax.problem.trial import Samples, Trial

POOLED_SAMPLE_COUNT = 8
"""The variance between beats is averaged over this many successive raw samples."""
ROUNDING_TOLERANCE_MS = 1e-6


@dataclass(frozen=True)
class VariableBeatError(AveragingError, kind="variable_beat_error"):
    """The errors of a mean beat whose scatter depends on the time from its upstroke.

    Attributes:
        offsets: Ascending times in ms from the upstroke.
        excess_scatter: At each, the SD that the raw samples have besides `scatter`.
        peak_offset: The time of the peak. No stimulus distorts that, so the trigger's error ends.
    """

    offsets: tuple[float, ...]
    excess_scatter: tuple[float, ...]
    peak_offset: float

    def compute_sd(self, trial: Trial) -> Samples:
        sd = super().compute_sd(trial)
        if not self.is_scatter:
            return sd
        excess = np.interp(self._convert_to_offsets(trial), self.offsets, self.excess_scatter)
        return np.hypot(sd, excess)

    def _compute_timing_sd(self, trial: Trial, upstroke_sd: float) -> Samples:
        offsets = self._convert_to_offsets(trial)
        is_rising = offsets < self.peak_offset - ROUNDING_TOLERANCE_MS
        return np.where(is_rising, super()._compute_timing_sd(trial, upstroke_sd), 0.0)

    def _convert_to_offsets(self, trial: Trial) -> Times:
        axis = trial.design.time_axis
        assert isinstance(axis, SteadyBeats)
        start = self.offsets[0] - ROUNDING_TOLERANCE_MS
        return start + (trial.time - axis.get_origin(trial.protocol) - start) % axis.cycle_length


@dataclass(frozen=True)
class VariableCycleError(VariableBeatError, CycleAveragingError, kind="variable_cycle_error"):
    """The same for a mean beat that a limit cycle is fitted to."""


def add_beat_variability(trial: Trial) -> Trial:
    """Measure the scatter of a trial's raw beats at each of its samples.

    Args:
        trial: The trial of a raw sweep with an irregular rhythm. Unless it is a mean of two or
            more beats, it is returned as it is.
    """
    axis = trial.design.time_axis
    error = trial.preprocessing_error
    excerpt = trial.provenance.excerpt
    if not (isinstance(axis, SteadyBeats) and isinstance(error, AveragingError)):
        return trial
    assert excerpt is not None and excerpt.beats is not None
    offsets = axis.split_repeats(trial.time)[0] - axis.get_origin(trial.protocol)
    # Interpolating between samples would average their noise.
    starts = excerpt.time.searchsorted(np.add.outer(excerpt.beats.fitted_upstrokes, offsets))
    indices = np.add.outer(starts, np.arange(POOLED_SAMPLE_COUNT))
    values = np.ma.masked_invalid(np.append(excerpt.voltage, np.nan).take(indices, mode="clip"))
    variances = values.var(axis=0, ddof=1).mean(axis=1)
    if not variances.count():
        return trial
    min_variance = variances.min()
    error_type = VariableCycleError if axis.get_oscillation_plan() else VariableBeatError
    variable_error = error_type(
        amplitude=error.amplitude,
        rise_time=error.rise_time,
        scatter=float(np.sqrt(min_variance)),
        standard_errors=error.standard_errors,
        offsets=tuple(offsets.tolist()),
        excess_scatter=tuple(np.sqrt(variances.filled(min_variance) - min_variance).tolist()),
        peak_offset=float(offsets[trial.observed[: len(offsets)].argmax()]),
    )
    return replace(trial, preprocessing_error=variable_error)
