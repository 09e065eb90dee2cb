"""`Recording`: the sweeps of one file, in one unit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from cardiax._validation import (
    require_positive,
    to_float_array,
)
from cardiax.errors import InputError
from cardiax.recordings.missing import (
    describe_missing_samples,
)
from cardiax.recordings.signals import split_signals
from cardiax.recordings.sweep import Command, Sweep, build_sweep_with_gaps
from cardiax.recordings.units import MILLIVOLTS_PER_UNIT, normalize_unit


@dataclass(frozen=True, eq=False)
class Recording:
    """The sweeps of one file.

    Attributes:
        sweeps: At least one `Sweep`.
        name: The label in messages and figures.
        unit: "mV" for any electrical unit, and None for an uncalibrated signal. By default, that of
            the sweeps. Raw sweeps in V or uV are converted to mV.
        current_unit: The unit of the sweeps' current: "pA", or a density such as "pA/pF".
        notes: What the reader inferred because the file did not state it, and which option
            overrides each inference, and what it left out.
    """

    sweeps: tuple[Sweep, ...]
    name: str = "recording"
    unit: str | None = None
    current_unit: str | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        sweeps = tuple(_convert_voltage(sweep, self.unit) for sweep in self.sweeps)
        if not sweeps:
            raise InputError(f"{self.name} has no sweeps. Give at least one in sweeps.")
        object.__setattr__(self, "sweeps", sweeps)
        units = {sweep.unit for sweep in sweeps}
        object.__setattr__(self, "unit", units.pop() if len(units) == 1 else None)

    @classmethod
    def from_arrays(
        cls,
        voltage: ArrayLike,
        *,
        dt: float | None = None,
        time: ArrayLike | None = None,
        cycle_length: float | None = None,
        current: ArrayLike | None = None,
        stimuli: ArrayLike | None = None,
        unit: str | None = None,
        name: str = "recording",
        clamp: str = "current",
        signals: Mapping[str, ArrayLike] | None = None,
        capacitance: float | None = None,
    ) -> Recording:
        """Build a raw recording from arrays. Give either `dt` or `time`.

        Args:
            voltage: An array of shape (sample,) or (sweep, sample). NaN and masked entries are
                missing samples, which are left out.
            dt: The sample interval in ms.
            time: The sample times in ms.
            cycle_length: The pacing interval in ms.
            current: The injected current in pA: one row for all sweeps, or one for each.
            stimuli: The stimulus times in ms.
            unit: The unit of `voltage`. V and uV are converted to mV.
            name: The label in messages and figures.
            clamp: "voltage" if `voltage` is a command, by default in mV, and `current` is the
                recorded current. That may have missing samples, and several rows for one command.
            signals: Other signals by name, such as a dye's, each with the shape of `voltage`.
            capacitance: The cell's capacitance in pF, which converts `current` to pA/pF.
        """
        require_positive(dt=dt)
        if (dt is None) == (time is None):
            raise InputError("Give either dt, the sample interval in ms, or time, but not both.")
        traces = np.atleast_2d(to_float_array("voltage", voltage))
        if traces.ndim != 2 or traces.shape[0] > traces.shape[1] > 0:
            raise InputError(
                f"voltage has shape {traces.shape}. Give one trace, or one row for each sweep."
            )
        times = to_float_array("time", time) if dt is None else np.arange(traces.shape[1]) * dt
        onsets = None if stimuli is None else np.atleast_1d(to_float_array("stimuli", stimuli))
        if clamp == "voltage":
            unit = unit or "mV"
            if len(traces) == 1 and current is not None:
                row_count = len(np.atleast_2d(to_float_array("current", current)))
                traces = np.broadcast_to(traces, (row_count, traces.shape[1]))
        currents = _broadcast_current(current, len(traces))
        fields = {"cycle_length": cycle_length, "stimuli": onsets, "clamp": clamp}
        sweeps = tuple(
            build_sweep_with_gaps(times, trace, row, signals=own, **fields)
            for trace, row, own in zip(
                traces, currents, split_signals(signals, len(traces)), strict=True
            )
        )
        notes = describe_missing_samples([times.size - sweep.time.size for sweep in sweeps])
        recording = cls(sweeps, name, unit, None if current is None else "pA", tuple(notes))
        return divide_by_capacitance(recording, capacitance)

    @property
    def sweep_names(self) -> list[str]:
        """The label of each sweep in messages and figures."""
        if len(self.sweeps) == 1 and self.sweeps[0].number is None:
            return [self.name]
        return [
            f"{self.name}, sweep {index if sweep.number is None else sweep.number}"
            for index, sweep in enumerate(self.sweeps)
        ]

    @property
    def dt(self) -> float | None:
        """The sample interval of the first sweep."""
        return self.sweeps[0].dt

    @property
    def time(self) -> Float[np.ndarray, " sample"]:
        """The sample times of a recording that has one sweep."""
        return self._get_only_sweep().time

    @property
    def voltage(self) -> Float[np.ndarray, " sample"]:
        """The voltage of a recording that has one sweep."""
        return self._get_only_sweep().voltage

    @property
    def current(self) -> Float[np.ndarray, " sample"] | None:
        """The current of a recording that has one sweep."""
        return self._get_only_sweep().current

    def _get_only_sweep(self) -> Sweep:
        if len(self.sweeps) > 1:
            raise InputError(
                f"{self.name} has {len(self.sweeps)} sweeps. Choose one, as in recording.sweeps[0]."
            )
        return self.sweeps[0]


def divide_by_capacitance(recording: Recording, capacitance: float | None) -> Recording:
    """Convert the current of `recording` from pA to pA/pF, unless `capacitance` (pF) is None."""
    if capacitance is None:
        return recording
    require_positive(capacitance=capacitance)
    if recording.current_unit != "pA":
        raise InputError(
            f"capacitance={capacitance:g} converts a current in pA, but {recording.name} has "
            f"{'one in ' + recording.current_unit if recording.current_unit else 'none'}. Omit it."
        )
    sweeps = tuple(
        sweep if sweep.current is None else replace(sweep, current=sweep.current / capacitance)
        for sweep in recording.sweeps
    )
    return replace(recording, sweeps=sweeps, current_unit="pA/pF")


def _convert_voltage(sweep: Sweep, unit: str | None) -> Sweep:
    """Express a sweep in the unit of its recording.

    Args:
        sweep: The sweep. If it is raw, every electrical unit becomes mV.
        unit: The unit of the recording, or None for that of the sweep.
    """
    target = unit or sweep.unit
    target_scale = MILLIVOLTS_PER_UNIT.get(normalize_unit(target or ""))
    if target_scale is None:
        return sweep if target == sweep.unit else replace(sweep, unit=target)
    scale = MILLIVOLTS_PER_UNIT.get(normalize_unit(sweep.unit or ""), target_scale)
    if sweep.protocol is None:
        target = "mV"
    else:  # it is fitted as it stands, so it may be in the unit of a model
        scale /= target_scale
    if target == sweep.unit:
        return sweep
    command = sweep.full_command and Command(sweep.command.time, sweep.command.voltage * scale)
    return replace(sweep, voltage=sweep.voltage * scale, unit=target, full_command=command)


def _broadcast_current(current: ArrayLike | None, sweep_count: int) -> list[np.ndarray | None]:
    if current is None:
        return [None] * sweep_count
    rows: list[np.ndarray | None] = list(np.atleast_2d(to_float_array("current", current)))
    if len(rows) not in (1, sweep_count):
        raise InputError(
            f"current has {len(rows)} rows, but voltage has {sweep_count}. Give one row, or one "
            "for each sweep."
        )
    return rows * sweep_count if len(rows) == 1 else rows
