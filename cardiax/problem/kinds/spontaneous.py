"""Raw sweeps without a stimulus, whose mean beat and period are those of a model's limit cycle."""

import math
from dataclasses import replace

import numpy as np

from cardiax._validation import require_cycle_in_milliseconds
from cardiax.errors import InputError
from cardiax.models.model import Model
from cardiax.problem.apd_errors import RELATIVE_SD
from cardiax.problem.averaging import (
    Offsets,
    average_beats,
    choose_offsets,
    get_rise_time,
    measure_scatter,
)
from cardiax.problem.kinds.cycle_signal import (
    CycleAveragingError,
    CyclePeriod,
    CycleSignal,
    CycleTime,
)
from cardiax.problem.notes import add_note
from cardiax.problem.oscillation import Oscillation, build_constant_protocol, find_oscillation
from cardiax.problem.pacing import (
    describe_averaged_beats,
    measure_complete_apds,
    select_averaged_beats,
)
from cardiax.problem.provenance import Excerpt, Provenance
from cardiax.problem.recorded_pulse import is_model_unit
from cardiax.problem.spontaneity import (
    exclude_upstroke_foot,
    is_pacemaker,
    is_unstimulated,
    measure_period,
    select_intervals,
)
from cardiax.problem.trial import Design, Trial
from cardiax.recordings.beats import Beats
from cardiax.recordings.sweep import Sweep

LEADING_SAMPLE_FRACTION = 0.2
"""This many samples, relative to `samples_per_beat`, lie on the depolarization before a beat."""


def build_cycle_trial(
    name: str,
    sweep: Sweep,
    beats: Beats,
    current_unit: str | None,
    state: str,
    model: Model,
    samples_per_beat: int,
) -> Trial | None:
    """Match the mean beat and the mean period of a sweep with a model's limit cycle.

    Args:
        name: The trial's name.
        sweep, beats: A raw sweep and its beats.
        current_unit: The unit of its current. One that converts to the model's holds the cell.
        state: The state that was recorded.
        model: The model to fit.
        samples_per_beat: About how many samples to keep of the mean beat.

    Returns:
        None if the sweep may have been paced or has no complete beat, or if the model does not
        oscillate.
    """
    if not (is_unstimulated(sweep, beats) and measure_complete_apds(beats).size):
        return None
    if beats.upstrokes.size > 1 and not is_pacemaker(beats):
        return None
    current = 0.0
    if sweep.current is not None and is_model_unit(current_unit, model):
        current = float(np.median(sweep.current)) * math.copysign(1, model.stimulus)
    oscillation = find_oscillation(model, current)
    if oscillation is None:
        return None
    trial = _build_trial(name, beats, state, oscillation, current, samples_per_beat)
    if sweep.current is None or not sweep.current.any():
        return trial
    if current:
        return add_note(trial, f"{name}: the model was held at {current:.3g} {current_unit}.")
    return add_note(trial, f"{name}: the recorded current was not applied to the model.")


def _build_trial(
    name: str,
    beats: Beats,
    state: str,
    oscillation: Oscillation,
    current: float,
    samples_per_beat: int,
) -> Trial:
    upstrokes = select_averaged_beats(beats)
    intervals = select_intervals(beats, upstrokes)
    measured = measure_period(beats, intervals)
    if measured is None:
        raise InputError(
            f"{name} has one beat and no stimulus, and does not show its period. If it was paced, "
            "give --cycle-length (cycle_length= in Python). If it is spontaneous, give the period "
            "as cycle_length= with stimuli=[] to cx.Recording.from_arrays."
        )
    period, standard_error = measured
    require_cycle_in_milliseconds(**{f"The period of {name}": period})

    beats = replace(exclude_upstroke_foot(beats), cycle_length=period)
    shortest_interval = intervals.min(initial=period)
    offsets = _choose_cycle_offsets(beats, upstrokes, shortest_interval, samples_per_beat)
    means, standard_errors = average_beats(beats, upstrokes, offsets)
    is_recorded = np.isfinite(means)
    error = CycleAveragingError(
        amplitude=float(np.ptp(means[is_recorded])),
        rise_time=get_rise_time(beats),
        scatter=measure_scatter(beats, [upstrokes], float(offsets[-1] + 2 * get_rise_time(beats))),
        standard_errors=tuple(standard_errors[is_recorded].tolist()),
    )
    period_sd = float(np.hypot(standard_error, RELATIVE_SD * period))
    design = Design(
        build_constant_protocol(current),
        CycleSignal(state),
        (CyclePeriod(),),
        CycleTime(1, period, oscillation, period_sd),
    )
    note = (
        f"{name} has no stimulus, so the model's limit cycle was fitted to its mean beat and to "
        f"its period, {period:.4g} ms with an SD of {period_sd:.2g} ms."
    )
    provenance = Provenance(
        notes=(*describe_averaged_beats(name, beats, upstrokes), note),
        excerpt=Excerpt.from_beats(beats, upstrokes),
    )
    return Trial(
        name,
        design,
        offsets[is_recorded],
        means[is_recorded],
        preprocessing_error=error,
        provenance=provenance,
    )


def _choose_cycle_offsets(
    beats: Beats, upstrokes: np.ndarray, shortest_interval: float, sample_count: int
) -> Offsets:
    """Choose times from the upstroke that cover one cycle, from the middle of the diastole on.

    Intervals vary, so a late diastole is sharp only if it is aligned on the upstroke that ends it.
    """
    apds = measure_complete_apds(beats)[beats.upstrokes.searchsorted(upstrokes)]
    longest_apd = min(float(np.nanmax(apds)), shortest_interval)
    end = min((longest_apd + shortest_interval) / 2, beats.time[-1] - upstrokes[0])
    offsets = choose_offsets(get_rise_time(beats), shortest_interval, longest_apd, sample_count)
    offsets = offsets[1 : offsets.searchsorted(end)]
    start = max(end - shortest_interval, beats.time[0] - upstrokes[-1])
    if start >= offsets[0]:
        return offsets
    # The intervals grow with the distance from the upstroke, as the voltage straightens.
    fractions = np.linspace(1, 0, int(LEADING_SAMPLE_FRACTION * sample_count) + 1, endpoint=False)
    return np.append(offsets[0] + (start - offsets[0]) * fractions**2, offsets)
