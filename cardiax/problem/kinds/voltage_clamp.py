"""Raw sweeps in voltage clamp: the command drives the model, and a current is observed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Array, Bool, Float

from cardiax._current_units import parse_current_unit
from cardiax._validation import require_count, require_non_negative
from cardiax.errors import InputError
from cardiax.models.currents import select_current
from cardiax.models.model import MEMBRANE_CURRENT, Model, Values
from cardiax.problem.binning import BINNED_NOISE_MODELS, average_bins, get_bin_times
from cardiax.problem.command_edges import build_protocol, find_edges, measure_elapsed_time
from cardiax.problem.noise import Noise, build_wide_sigma_prior
from cardiax.problem.provenance import Provenance
from cardiax.problem.trial import Design, Observation, PointTimes, Samples, Trial
from cardiax.recordings.recording import Recording
from cardiax.recordings.sweep import Sweep
from cardiax.simulation.limits import MAX_SAMPLE_COUNT

CAPACITIVE_MASK_MS = 5.0
MIN_KEPT_FRACTION = 0.1
CAPACITANCE = "capacitance"
CAPACITANCE_PRIOR = {"log_normal": [math.log(50.0), 1.0]}
"""In pF. 95% of it is between a small cell line's 7 and a large myocyte's 350."""

RELATIVE_BIN_WIDTH = 0.1
"""Of the time since the last edge. That resolves a relaxation with any time constant."""
MIN_BIN_COUNT = 128
BIN_VOLTAGE_CHANGE_MV = 4.0
MAX_VOLTAGE_BIN_COUNT = 4000
"""A command that would get more bins for its changes gets wider ones."""
MAX_RELATIVE_INTERVAL = 1.5
"""A longer interval between samples, relative to their median, is a gap that no bin spans."""
TIME_TOLERANCE_MS = 1e-6


@dataclass(frozen=True)
class ClampCurrent(Observation, kind="clamp_current"):
    """The mean over a bin of factor * capacitance^capacitance_power * the model's current.

    Attributes:
        factor: Converts the prefix of the model's unit to that of the recording's.
        capacitance_power: 1 if only the model's current is a density, -1 if only the recording's
            is, and otherwise 0.
    """

    factor: float
    capacitance_power: int

    description: ClassVar[str] = "recordings in voltage clamp"
    preprocessing_description: ClassVar[str] = (
        "The capacitive spikes were left out, and the current was averaged in bins that are "
        "shortest after each step."
    )
    default_noise: ClassVar[str] = "discrepancy"
    is_continuous: ClassVar[bool] = True

    def get_sample_times(self, trial: Trial) -> PointTimes:
        return get_bin_times(trial)

    def predict(self, time: Float[Array, " 2"], states: Values, params: Values) -> Float[Array, ""]:
        gain, _ = self.get_calibration(params)
        return gain * states[self.state].mean()

    def get_calibration(self, params: Values) -> tuple[Any, Any]:
        if not self.capacitance_power:
            return self.factor, 0.0
        return self.factor * params[CAPACITANCE] ** self.capacitance_power, 0.0

    def adapt_noise(self, noise: Noise) -> Noise:
        return BINNED_NOISE_MODELS.get(noise.name, noise)

    def get_default_priors(self, model: Model, trials: Sequence[Trial]) -> dict[str, Any]:
        return {CAPACITANCE: CAPACITANCE_PRIOR} if self.capacitance_power else {}

    def get_default_sigma_prior(self, observed: Samples) -> Any:
        return build_wide_sigma_prior(observed)

    @property
    def quantity(self) -> str:
        return "Current"


def build_voltage_clamp_trial(
    name: str, sweep: Sweep, recording: Recording, model: Model, state: str, mask: float | None
) -> Trial:
    """Make a protocol of a sweep's command, and average its current outside capacitive spikes.

    Args:
        name: The trial's name.
        sweep: A sweep in voltage clamp.
        recording: Its recording, which states the unit of the current.
        model: The model to fit.
        state: As `name` in `select_current`.
        mask: For how many ms after each edge of the command the current is left out.
    """
    assert sweep.current is not None
    mask = CAPACITIVE_MASK_MS if mask is None else mask
    require_non_negative(capacitive_mask=mask)
    if sweep.unit != "mV":
        raise InputError(f"The command of {name} must be in mV, not {sweep.unit or 'no unit'}.")
    require_count(f"The number of samples of {name}", len(sweep.time), 2, MAX_SAMPLE_COUNT)
    unit = recording.current_unit
    observation, notes = _build_observation(model, select_current(model, state), unit)

    command_time = sweep.command.time - sweep.command.time[0]
    edges = find_edges(command_time, sweep.command.voltage)
    time = sweep.time - sweep.command.time[0]
    elapsed = measure_elapsed_time(command_time, edges, time)
    is_kept = elapsed >= mask - TIME_TOLERANCE_MS
    if is_kept.sum() < max(MIN_KEPT_FRACTION * len(time), 2):
        raise InputError(
            f"Leaving out {mask:g} ms after each step leaves {is_kept.sum()} of the {len(time)} "
            f"samples of {name}. Check that its times are in ms, or shorten capacitive_mask."
        )
    if not is_kept.all():
        notes.append(
            f"the capacitive spikes, {mask:g} ms after each step of the command, were left out. "
            "For a faster current, shorten capacitive_mask."
        )

    is_first = _find_bin_starts(time[is_kept], sweep.voltage[is_kept], elapsed[is_kept])
    bin_times, means, error = average_bins(time[is_kept], sweep.current[is_kept], is_first)
    protocol = build_protocol(command_time, sweep.command.voltage, edges.is_jump)
    all_notes = tuple(f"{recording.name}: {note}" for note in (*recording.notes, *notes))
    return Trial(
        name,
        Design(protocol, observation),
        bin_times,
        means,
        preprocessing_error=error,
        provenance=Provenance(unit, all_notes),
    )


def average_signal(trial: Trial, sweep: Sweep) -> Trial:
    """Average another signal of a voltage clamp in bins. It has no capacitive spikes to leave out.

    Args:
        trial: The samples of the signal within the sweep, on the sweep's time axis.
        sweep: The sweep, which supplies the command.
    """
    command = sweep.command
    elapsed = measure_elapsed_time(command.time, find_edges(*command), trial.time)
    is_first = _find_bin_starts(trial.time, np.interp(trial.time, *command), elapsed)
    bin_times, means, error = average_bins(trial.time - command.time[0], trial.observed, is_first)
    return replace(trial, time=bin_times, observed=means, preprocessing_error=error)


def _build_observation(
    model: Model, state: str, recorded_unit: str | None
) -> tuple[ClampCurrent, list[str]]:
    """Return the conversion from the model's current to the recorded one, and what it assumes."""
    model_unit = model.units.get(state) or model.units.get(MEMBRANE_CURRENT)
    source = parse_current_unit(model_unit)
    target = parse_current_unit(recorded_unit)
    if state in model.states or (model_unit and source is None):
        raise InputError(
            f"A voltage clamp records a current, but observe={state!r} is not a current of "
            f"{model.name}. Name an output in a unit such as nA or uA/uF."
        )
    if source is None or target is None:
        note = f"the current and {state} were taken to be in one unit, as one of them states none."
        return ClampCurrent(state, 1.0, 0), [note]
    power = int(source.is_density) - int(target.is_density)
    note = (
        f"the current is in {recorded_unit} and {state} in {model_unit}, so the cell's "
        f"{CAPACITANCE} in pF is a parameter. Fix it if it was measured."
    )
    return ClampCurrent(state, source.multiple / target.multiple, power), [note] if power else []


def _find_bin_starts(
    time: Samples, voltage: Samples, elapsed: Samples
) -> Bool[np.ndarray, " sample"]:
    """Choose bins from the command alone, so that the current's noise cannot bias their means.

    Args:
        time, voltage: The samples of the command.
        elapsed: The result of `measure_elapsed_time`.
    """
    intervals = np.diff(time)
    changes = np.abs(np.diff(voltage))
    widths = np.minimum(RELATIVE_BIN_WIDTH * elapsed[1:], np.ptp(time) / MIN_BIN_COUNT)
    max_change = max(BIN_VOLTAGE_CHANGE_MV, changes.sum() / MAX_VOLTAGE_BIN_COUNT)
    increments = np.maximum(intervals / np.maximum(widths, intervals), changes / max_change)
    is_gap = intervals > MAX_RELATIVE_INTERVAL * np.median(intervals)
    position = np.cumsum(np.append(0, increments))
    return np.append(True, is_gap | (increments >= 1) | (np.diff(np.floor(position)) > 0))
