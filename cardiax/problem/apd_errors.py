"""The errors of a fit's APDs, as linear combinations of the errors of its samples.

A likelihood of the waveform alone lets a model trade a few ms of APD for a closer plateau, although
APDs are what a cardiac model is used to predict. So the APDs of each mean beat are fitted too.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from cardiax.problem.averaging_error import AveragingError
from cardiax.problem.time_axes import SteadyBeats
from cardiax.problem.trial import Samples, Trial

PERCENTS = (50, 75, 90)
RELATIVE_SD = 0.01
"""The model may miss an APD by about this fraction, besides the error of measuring it."""


class ApdErrors(NamedTuple):
    """For each APD, the samples at rest, at the peak and around the crossing of its level.

    Attributes:
        indices: Their indices among the samples of all trials.
        weights: The derivative of the APD by each, divided by the APD's SD.
    """

    indices: Int[np.ndarray, "apd 4"]
    weights: Float[np.ndarray, "apd 4"]

    @classmethod
    def from_trials(cls, trials: Sequence[Trial]) -> ApdErrors | None:
        """Linearize the APDs of the mean beats among `trials`, if there are any."""
        rows = []
        start = 0
        for trial in trials:
            # A signal that has a host is no action potential, so it has no APDs to fit.
            is_steady = isinstance(trial.design.time_axis, SteadyBeats) and not trial.signal.host
            if is_steady and isinstance(trial.preprocessing_error, AveragingError):
                for beat in trial.design.time_axis.split_repeats(np.arange(len(trial.time))):
                    rows += [(start + i, weights) for i, weights in _linearize_apds(trial, beat)]
            start += len(trial.time)
        return cls(*map(np.array, zip(*rows, strict=True))) if rows else None

    def standardize(self, errors: Float[Array, " sample"]) -> Float[Array, " apd"]:
        """Return the error of each APD in SDs.

        Args:
            errors: The predictions less the data.
        """
        return (errors[self.indices] * self.weights).sum(axis=1)


def _linearize_apds(
    trial: Trial, beat: Int[np.ndarray, " sample"]
) -> Iterator[tuple[np.ndarray, Samples]]:
    voltage = trial.observed[beat]
    time = trial.time[beat]
    known_sd = trial.preprocessing_sd[beat]
    peak = voltage.argmax()
    upstroke = known_sd.argmax()
    # A recording may begin on the foot of its only upstroke.
    rest = 0 if known_sd[0] < known_sd[upstroke] / 4 else -1
    for percent in PERCENTS:
        fraction = percent / 100
        level = fraction * voltage[rest] + (1 - fraction) * voltage[peak]
        after = peak + np.argmax(voltage[peak:] < level)
        if after == peak:  # The beat does not repolarize so far within its samples.
            yield beat[:4], np.zeros(4)
            continue
        drop = voltage[after - 1] - voltage[after]
        position = (voltage[after - 1] - level) / drop
        interval = time[after] - time[after - 1]
        apd = time[after - 1] + position * interval - time[upstroke]

        indices = np.array([rest, peak, after - 1, after])
        derivatives = interval / drop * np.array([-fraction, fraction - 1, 1 - position, position])
        sd = np.hypot(RELATIVE_SD * apd, np.linalg.norm(derivatives * known_sd[indices]))
        yield beat[indices], derivatives / sd
