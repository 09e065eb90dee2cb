"""Raw paced sweeps, preprocessed as by Nieto Ramos, Fenton and Cherry (the "paper" preset)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cardiax.curves.apd import ApdLevel
from cardiax.models.model import Model, Values
from cardiax.problem.kinds.prepared import Signal
from cardiax.problem.pacing import (
    MAX_AVERAGED_BEATS,
    average_by_parity,
    measure_complete_apds,
    require_regular_beats,
    scale_level_to_extremes,
)
from cardiax.problem.provenance import Excerpt, Provenance
from cardiax.problem.trial import Design, Trial
from cardiax.recordings.beats import Beats
from cardiax.recordings.sweep import Sweep
from cardiax.simulation.protocols import Pacing

PACED_BEATS = 6
FITTED_BEATS = 2


@dataclass(frozen=True)
class NormalizedSignal(Signal, kind="normalized_signal"):
    """A voltage that was scaled to the range 0 to 1 by its own extremes."""

    description: ClassVar[str] = "raw recordings"

    def measure_apds(self, trial: Trial, level: ApdLevel, params: Values) -> np.ndarray:
        excerpt = trial.provenance.excerpt
        if excerpt is None:
            return super().measure_apds(trial, level, params)
        apds = excerpt.measure_apds(scale_level_to_extremes(level, excerpt))
        return average_by_parity(apds[-MAX_AVERAGED_BEATS:])


def select_last_pair(beats: Beats) -> np.ndarray:
    """Return the upstroke times of the last complete pair of `beats` whose first is the longer."""
    apds = measure_complete_apds(beats)
    beat_count = len(apds)
    if beat_count > FITTED_BEATS and apds[-1] > apds[-2]:
        beat_count -= 1  # From rest, a model's fifth beat is longer than its sixth.
    return beats.upstrokes[:beat_count][-FITTED_BEATS:]


def build_normalized_trial(
    name: str, sweep: Sweep, beats: Beats, state: str, model: Model, samples_per_beat: int
) -> Trial:
    """Match a sweep's last long beat and the next one with the last two of six beats from rest.

    Args:
        name: The trial's name.
        sweep, beats: A raw, paced sweep and its beats.
        state: The state that was recorded.
        model: Supplies the duration of the pulse.
        samples_per_beat: Unused, since the paper fixes the sample times.
    """
    beats, cycle_length = require_regular_beats(name, beats)
    upstrokes = select_last_pair(beats)
    starts = upstrokes - max(beats.rise_time / 2, model.stimulus_duration)

    offsets = np.r_[0:4:0.4, 4:8:1, 8 : cycle_length - 2 * beats.rise_time : 15]
    recorded_time = np.add.outer(starts, offsets).ravel()
    voltage = np.interp(recorded_time, beats.time, beats.voltage, left=np.nan, right=np.nan)
    usable_voltage = beats.voltage[beats.usable]
    normalized = (voltage - usable_voltage.min()) / np.ptp(usable_voltage)
    is_recorded = np.isfinite(voltage)

    protocol = Pacing(cycle_length, PACED_BEATS)
    time = np.add.outer(protocol.onsets[-len(starts) :], offsets).ravel()
    return Trial(
        name,
        Design(protocol, NormalizedSignal(state)),
        time[is_recorded],
        normalized[is_recorded],
        cycle_length,
        provenance=Provenance(excerpt=Excerpt.from_beats(beats, upstrokes)),
    )
