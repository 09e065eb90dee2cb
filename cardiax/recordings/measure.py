"""`biomarkers`: one entry point for the biomarkers of recordings and of simulations."""

from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from cardiax.curves.biomarkers import Biomarkers, arrange_by_curve, measure_biomarkers
from cardiax.errors import InputError
from cardiax.recordings.consensus import find_beats_by_sweep
from cardiax.recordings.recording import Recording
from cardiax.recordings.sweep import Sweep


@runtime_checkable
class VoltageCurves(Protocol):
    """Noise-free curves on a common time axis, such as the result of `simulate`."""

    @property
    def time(self) -> ArrayLike: ...
    @property
    def voltage(self) -> ArrayLike: ...


def biomarkers(
    source: Recording | Sweep | VoltageCurves | tuple[ArrayLike, ArrayLike],
    *,
    threshold: float | None = None,
    percent: float = 90,
    stimuli: ArrayLike | None = None,
) -> Biomarkers:
    """Measure the APD, amplitude, upstroke rate and diastolic interval of each beat.

    Args:
        source: A recording, which gives arrays of shape (sweep, beat), or a sweep, which gives
            (beat,); both are measured without their noise and artifacts. Or noise-free curves, as
            `simulate` returns them or as a pair `(time, voltage)`, which give (..., beat).
        threshold: Measure APD as the time above this voltage.
        percent: Without a threshold, measure APD from the upstroke to this percentage of
            repolarization.
        stimuli: Return one entry for each of these times, with NaN where no beat followed.
    """
    if isinstance(source, Recording | Sweep):
        sweeps = source.sweeps if isinstance(source, Recording) else (source,)
        batch_shape = (len(sweeps),) if isinstance(source, Recording) else ()
        per_sweep = [
            beats.biomarkers(threshold=threshold, percent=percent)
            for beats in find_beats_by_sweep(sweeps)
        ]
        beat_counts = [measured.upstroke.size for measured in per_sweep]
        sweep_indices = np.repeat(np.arange(len(sweeps)), beat_counts)
        return arrange_by_curve(per_sweep, sweep_indices, batch_shape, stimuli)

    nominal_amplitude = getattr(source, "height", 0.0)  # only a simulation has one
    if isinstance(source, VoltageCurves):
        source = (source.time, source.voltage)
    if not isinstance(source, tuple) or len(source) != 2:
        raise InputError(
            "source must be a recording, a sweep, a simulation, or a pair (time, voltage), not "
            f"this {type(source).__name__}."
        )
    return measure_biomarkers(
        *source, threshold=threshold, percent=percent, stimuli=stimuli, height=nominal_amplitude
    )
