"""`Sweep`: one continuous trace of a recording. Time is in ms."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from cardiax._validation import (
    require_increasing,
    require_known,
    require_positive,
    to_finite_vector,
    to_float_array,
)
from cardiax.errors import InputError
from cardiax.recordings.missing import (
    average_across_gaps,
)
from cardiax.recordings.sampling import estimate_sample_interval, find_pulse_onsets
from cardiax.recordings.signals import convert_signals
from cardiax.simulation.protocols import Protocol

CLAMP_MODES = ("current", "voltage")


class Command(NamedTuple):
    """The samples of a voltage clamp's command: times in ms, and voltages in mV."""

    time: Float[np.ndarray, " command_sample"]
    voltage: Float[np.ndarray, " command_sample"]


@dataclass(frozen=True, eq=False)
class Sweep:
    """One continuous trace.

    A sweep with a `protocol` is *prepared*: its time counts from the start of that protocol,
    with the cell at rest, and its voltage is fitted without preprocessing. A sweep without one is
    *raw*, and cardiax detects its beats, aligns it and scales it.

    In voltage clamp, `voltage` is the command in mV, and `current` is the measured signal. Such a
    sweep has no protocol, cycle length or stimuli. A model is driven by its `command`. If the file
    has no command, `voltage` is NaN throughout.

    Attributes:
        time: The sample times in ms, strictly increasing.
        voltage: One value for each time.
        protocol: The stimulation protocol of a prepared sweep.
        cycle_length: The pacing interval in ms, if known.
        current: The injected current, positive where it depolarizes. In voltage clamp, the
            recorded current, with the sign that it has in the file.
        stimuli: The stimulus times, on the same axis as `time`. By default, the onsets of the
            short pulses in `current`, if it has any.
        unit: The unit of `voltage`. A `Recording` converts it to its own, or relabels it if
            either is not electrical.
        number: The index of the sweep in its file, if only some sweeps were read.
        clamp: "voltage" in voltage clamp, and otherwise "current".
        full_command: In voltage clamp, the command with the samples that the sweep leaves out:
            those before a window, and those at which the current is missing. None if there are
            none.
        signals: Other signals by name, such as a dye's. Give each as one value for each time, with
            NaN where it is missing. Each is then held as its own `time`, `values` and `unit`.
    """

    time: Float[np.ndarray, " sample"]
    voltage: Float[np.ndarray, " sample"]
    protocol: Protocol | None = None
    cycle_length: float | None = None
    current: Float[np.ndarray, " sample"] | None = None
    stimuli: Float[np.ndarray, " stimulus"] | None = None
    unit: str | None = None
    number: int | None = None
    clamp: str = field(default="current", metadata={"optional": True})
    full_command: Command | None = field(default=None, metadata={"optional": True})
    signals: Mapping[str, Any] = field(default_factory=dict, metadata={"optional": True})

    def __post_init__(self) -> None:
        require_positive(cycle_length=self.cycle_length)
        require_known("clamp", self.clamp, CLAMP_MODES)
        for name in ("time", "voltage", "current", "stimuli"):
            values = getattr(self, name)
            if name == "voltage" and self.clamp == "voltage" and not self.has_command:
                object.__setattr__(self, name, to_float_array(name, values))
            elif values is not None or name in ("time", "voltage"):
                object.__setattr__(self, name, to_finite_vector(name, values))
        self._validate_samples()
        object.__setattr__(self, "signals", convert_signals(self.time, self.signals))
        if self.clamp == "voltage":
            self._validate_voltage_clamp()
        elif self.stimuli is not None:
            require_increasing("stimuli", self.stimuli)
        elif self.current is not None:
            object.__setattr__(self, "stimuli", find_pulse_onsets(self.time, self.current))

    @property
    def dt(self) -> float | None:
        """The typical sample interval in ms, or None if there is only one sample."""
        return estimate_sample_interval(self.time) if self.time.size > 1 else None

    @property
    def has_command(self) -> bool:
        """Whether the sweep is a voltage clamp whose command is known."""
        if self.clamp != "voltage":
            return False
        return not np.isnan(to_float_array("voltage", self.voltage)).all()

    @property
    def command(self) -> Command:
        """The command of a voltage clamp from the start of the sweep, without gaps."""
        if not self.has_command:
            raise InputError(
                "The sweep has no voltage command, so no model can be clamped to it. Export the "
                "command or the recorded voltage with the current, or give the command to "
                'Recording.from_arrays(command, time=..., current=..., clamp="voltage").'
            )
        return self.full_command or Command(self.time, self.voltage)

    def _validate_voltage_clamp(self) -> None:
        if self.current is None:
            raise InputError('clamp="voltage" requires current, the recorded current in pA.')
        for name in ("protocol", "cycle_length", "stimuli"):
            if getattr(self, name) is not None:
                raise InputError(f"{name} does not apply to voltage clamp. Omit it.")

    def _validate_samples(self) -> None:
        for name, values in (("voltage", self.voltage), ("current", self.current)):
            if values is not None and values.size != self.time.size:
                raise InputError(
                    f"There are {self.time.size} times but {values.size} values of {name}. "
                    f"Give time and {name} the same length."
                )
        if self.time.size == 0:
            raise InputError("The sweep has no samples. Give at least one time and voltage.")
        require_increasing("time (ms)", self.time)
        if self.protocol is not None and self.time[0] < 0:
            raise InputError(
                f"time starts at {self.time[0]:g} ms, which is too early: a prepared sweep counts "
                "from its first stimulus. Drop the samples before 0."
            )


def build_sweep_with_gaps(
    time: np.ndarray, voltage: np.ndarray, current: np.ndarray | None, **fields: Any
) -> Sweep:
    """Build a sweep of the samples that are not missing. Stimuli and steps within a gap are kept.

    Args:
        time, voltage, current: As in `Sweep`, but `voltage` may have NaN for missing samples, and
            in voltage clamp so may `current`.
        fields: The other arguments of `Sweep`.
    """
    if fields.get("clamp") == "voltage" and current is not None:
        return _build_voltage_clamp_sweep(time, voltage, current, **fields)
    is_present = np.isfinite(voltage)
    if is_present.all():
        return Sweep(time, voltage, current=current, **fields)
    if not is_present.any():
        raise InputError("Every voltage of a sweep is missing. Remove that sweep.")
    whole = Sweep(time, np.where(is_present, voltage, 0), current=current, **fields)
    return replace(
        whole,
        time=whole.time[is_present],
        voltage=whole.voltage[is_present],
        current=None if whole.current is None else average_across_gaps(whole.current, is_present),
    )


def _build_voltage_clamp_sweep(
    time: np.ndarray, voltage: np.ndarray, current: np.ndarray, **fields: Any
) -> Sweep:
    is_commanded = np.isfinite(voltage)
    filled = np.nan_to_num(voltage) if is_commanded.any() else voltage
    whole = Sweep(time, filled, current=np.nan_to_num(current), **fields)
    is_present = np.isfinite(current)
    if whole.has_command:
        is_present &= is_commanded
    if is_present.all():
        return whole
    if not is_present.any():
        raise InputError("Every current of a sweep is missing. Remove that sweep.")
    command = Command(whole.time[is_commanded], voltage[is_commanded])
    return replace(
        whole,
        time=whole.time[is_present],
        voltage=voltage[is_present],
        current=current[is_present],
        full_command=command if whole.has_command else None,
    )
