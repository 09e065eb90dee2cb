"""What precedes the fitted beats of a paced trial: stated beats, or a limit cycle."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cardiax._validation import require_count
from cardiax.errors import InputError
from cardiax.models.model import Model
from cardiax.problem.limit_cycle import JUMP_COUNT, PERIOD_BEATS, LimitCycle, find_limit_cycle
from cardiax.problem.notes import add_note
from cardiax.problem.time_axes import (
    BeatTrain,
    LimitCycleBeats,
    LimitCycleTrain,
    PrepacedBeats,
    PrepacedTrain,
    SteadyBeats,
)
from cardiax.problem.trial import Trial
from cardiax.recordings.formats.options import format_option
from cardiax.simulation.protocols import Pacing, Stimuli

MIN_PREPACING_BEATS = 3
"""The fitted pair is compared with the pair before it, which needs a preceding diastole."""
MAX_PREPACING_BEATS = 2000
"""Every simulation of a fit paces all these beats, and holds a few states for each."""


def validate_prepacing(prepacing: int | None) -> None:
    """Check the argument `prepacing` of `Problem`."""
    if prepacing is not None:
        require_count("prepacing", prepacing, MIN_PREPACING_BEATS, MAX_PREPACING_BEATS)


def get_stated_prepacing(trials: Sequence[Trial]) -> int | None:
    """Return the value of `prepacing` that `trials` were built with, if any."""
    counts = (trial.design.time_axis.get_stated_prepacing() for trial in trials)
    return next(filter(None, counts), None)


def require_prepacing_used(trials: Sequence[Trial], prepacing: int | None) -> None:
    """Reject a `prepacing` that applies to none of `trials`."""
    if prepacing is not None and get_stated_prepacing(trials) != prepacing:
        raise InputError(
            f"prepacing={prepacing} applies to raw, paced recordings and to APDs, under the "
            "default preset. Omit it for prepared data, current clamp and the paper preset."
        )


def set_pacing_history(trial: Trial, model: Model, prepacing: int | None) -> Trial:
    """Replace the train that precedes a trial's beats, if its default does not suffice.

    Args:
        trial: Any trial. One without steady beats or a `BeatTrain` is returned as it is.
        model: The model to fit. An ionic one starts from its limit cycle by default.
        prepacing: The number of beats from the model's initial state, if the user stated it.
    """
    axis = trial.design.time_axis
    if not isinstance(axis, SteadyBeats | BeatTrain) or axis.get_oscillation_plan():
        return trial
    if prepacing is not None:
        note = f"The model was paced for {prepacing} beats from its initial state, as stated."
        return add_note(_prepace(trial, axis, int(prepacing)), note)
    cycle_length = _get_leading_cycle_length(axis)
    if not model.linearised or cycle_length is None:
        return trial

    limit_cycle = find_limit_cycle(model, cycle_length)
    remedy = f"To state the number of beats, use {format_option('prepacing')}."
    if limit_cycle is None:
        return add_note(
            trial,
            f"{trial.name}: the nominal model has no stable response to every stimulus, so it was "
            f"paced for only a few beats from its initial state. {remedy}",
        )
    note = (
        "The model was started from its nominal limit cycle, and its slow states were "
        f"extrapolated for each parameter set. {remedy}"
    )
    return add_note(_start_from_limit_cycle(trial, axis, limit_cycle), note)


def _get_leading_cycle_length(axis: SteadyBeats | BeatTrain) -> float | None:
    """Return the steady interval before the fitted beats, or None if the cell was at rest."""
    if isinstance(axis, SteadyBeats):
        return axis.cycle_length
    return axis.approach[-1] if axis.approach else None


def _prepace(trial: Trial, axis: SteadyBeats | BeatTrain, count: int) -> Trial:
    if isinstance(axis, SteadyBeats):
        return _replace_train(
            trial, PrepacedBeats(axis.beat_count, axis.cycle_length, count), count
        )
    intervals = (
        axis.leading_intervals or np.diff(axis.solved.onsets).tolist() or [trial.cycle_length]
    )
    axis = replace(axis, approach=(intervals[0],) * count, transition=axis.leading_intervals)
    return _replace_axis(trial, PrepacedTrain(**vars(axis)))


def _start_from_limit_cycle(
    trial: Trial, axis: SteadyBeats | BeatTrain, limit_cycle: LimitCycle
) -> Trial:
    jump_beat_count = JUMP_COUNT * PERIOD_BEATS
    if isinstance(axis, SteadyBeats):
        cycle_axis = LimitCycleBeats(axis.beat_count, axis.cycle_length, limit_cycle)
        assert isinstance(trial.protocol, Stimuli)
        # A train is even, and not paced down, if the recorded diastole is long.
        is_even = np.allclose(np.diff(trial.protocol.onsets), axis.cycle_length)
        if is_even and not limit_cycle.has_slow_states:
            jump_beat_count = PERIOD_BEATS
        # After the jumps come one beat for the fast states, and the period that is compared.
        return _replace_train(trial, cycle_axis, jump_beat_count + 1 + axis.beat_count)
    axis = replace(axis, approach=axis.approach[-1:] * jump_beat_count)
    return _replace_axis(trial, LimitCycleTrain(**vars(axis), limit_cycle=limit_cycle))


def _replace_axis(trial: Trial, axis: BeatTrain) -> Trial:
    return replace(trial, design=replace(trial.design, time_axis=axis))


def _replace_train(trial: Trial, axis: SteadyBeats, leading_count: int) -> Trial:
    """Return the trial with `leading_count` evenly spaced stimuli before its fitted beats."""
    assert isinstance(trial.protocol, Stimuli)
    onsets = Pacing(axis.cycle_length, leading_count + axis.beat_count).onsets
    protocol = replace(trial.protocol, times=onsets)
    time = trial.time - axis.get_origin(trial.protocol) + axis.get_origin(protocol)
    design = replace(trial.design, protocol=protocol, time_axis=axis)
    return replace(trial, design=design, time=time)
