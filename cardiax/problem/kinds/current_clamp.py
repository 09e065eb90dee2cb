"""Raw sweeps in current clamp, whose recorded current drives the model."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from cardiax.errors import InputError
from cardiax.models.model import Model
from cardiax.models.whole_cell import HOLDING_TIME_MS, to_whole_cell
from cardiax.problem.kinds.prepared import Signal
from cardiax.problem.provenance import Excerpt, Provenance
from cardiax.problem.time_axes import TimeAfterHolding
from cardiax.problem.trial import Design, Trial
from cardiax.recordings.sweep import Sweep
from cardiax.simulation.protocols import Clamp

VOLTAGE_STEP_MV = 15.0
"""A sample is kept each ms, and one more for each fast change of this size."""
MIN_CHANGE_TO_NOISE_RATIO = 6.0
"""A change between samples is fast if it is this many times the median change."""


@dataclass(frozen=True)
class ClampedSignal(Signal, kind="clamped_signal"):
    """The voltage of a whole cell, whose current is in pA."""

    description: ClassVar[str] = "raw recordings in current clamp"
    default_noise: ClassVar[str] = "correlated"

    def restore_samples(self, trial: Trial) -> Trial:
        excerpt = trial.provenance.excerpt
        if excerpt is None:
            return trial
        is_recorded = np.isfinite(excerpt.voltage)
        recorded_time = excerpt.time[is_recorded] - excerpt.time[0]
        time, indices = np.unique(np.append(trial.time, recorded_time), return_index=True)
        observed = np.append(trial.observed, excerpt.voltage[is_recorded])[indices]
        return replace(trial, time=time, observed=observed)

    def adapt_model(self, model: Model) -> Model:
        return adapt_to_picoamperes(model)


def adapt_to_picoamperes(model: Model) -> Model:
    """Return `model` as a whole cell, unless its current is already in pA."""
    return model if model.units.get("current") == "pA" else to_whole_cell(model)


def require_clamp_units(name: str, sweep: Sweep, current_unit: str | None) -> None:
    """Reject a sweep that is not in mV and pA.

    Args:
        name: The sweep's name in the message.
        sweep: A sweep that has a current.
        current_unit: The unit of that current.
    """
    if (sweep.unit, current_unit) != ("mV", "pA"):
        raise InputError(
            f"To drive the model, {name} must be in mV and pA, not {sweep.unit or 'no unit'} and "
            f"{current_unit or 'no unit'}. State the voltage's unit with --unit or unit=, or "
            "convert the arrays and use cx.Recording.from_arrays."
        )


def build_current_clamp_trial(
    name: str, sweep: Sweep, state: str, current_unit: str | None
) -> Trial:
    """Thin a sweep, and make a protocol of its current.

    Args:
        name: The trial's name.
        sweep: A raw sweep in mV that has a current.
        state: The state that was recorded.
        current_unit: The unit of that current, which must be pA.
    """
    assert sweep.current is not None
    require_clamp_units(name, sweep, current_unit)
    time = sweep.time - sweep.time[0]
    changes = np.abs(np.diff(sweep.voltage))
    fast_changes = np.where(changes > MIN_CHANGE_TO_NOISE_RATIO * np.median(changes), changes, 0)
    arc_length = np.append(0, np.cumsum(np.diff(time) + fast_changes / VOLTAGE_STEP_MV))
    _, indices = np.unique(np.floor(arc_length + 1e-6), return_index=True)

    is_edge = np.diff(sweep.current, prepend=np.inf) != 0
    protocol = Clamp(time[is_edge], sweep.current[is_edge])
    design = Design(protocol, ClampedSignal(state), time_axis=TimeAfterHolding(HOLDING_TIME_MS))
    provenance = Provenance(excerpt=Excerpt.from_sweep(sweep))
    return Trial(name, design, time[indices], sweep.voltage[indices], provenance=provenance)
