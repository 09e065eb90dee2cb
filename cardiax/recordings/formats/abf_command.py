"""The voltage waveforms of an ABF file, and the choice of its injected current."""

from dataclasses import dataclass, replace

import numpy as np

from cardiax.curves.crossings import Values
from cardiax.recordings.formats.abf_header import Header
from cardiax.recordings.formats.abf_waveform import UnknownWaveformError, build_waveforms
from cardiax.recordings.formats.channels import Block, Channel
from cardiax.recordings.formats.current_monitor import measure_offset
from cardiax.recordings.formats.options import format_option
from cardiax.recordings.units import MILLIVOLTS_PER_UNIT, PICOAMPERES_PER_UNIT

MAX_OFFSET_FRACTION = 0.05  # of the command's range; a smaller offset may be the monitor's own


@dataclass(frozen=True)
class _Signal:
    """An output or an input, over all sweeps.

    Attributes:
        sweeps: Its channel in each sweep. An unknown waveform has a `defect`, and is NaN.
    """

    sweeps: list[Channel]

    @property
    def name(self) -> str | None:
        return self.sweeps[0].name

    @property
    def is_current(self) -> bool:
        return self.sweeps[0].unit in PICOAMPERES_PER_UNIT

    @property
    def is_nonzero(self) -> bool:
        return any(channel.values.any() for channel in self.sweeps)

    @property
    def is_constant(self) -> bool:
        return all((channel.values == self.sweeps[0].values[0]).all() for channel in self.sweeps)

    def concatenate_picoamperes(self) -> Values:
        scale = PICOAMPERES_PER_UNIT[self.sweeps[0].unit or "pA"]
        return scale * np.concatenate([channel.values for channel in self.sweeps])


def attach_commands(blocks: list[Block], header: Header) -> list[Block]:
    """Give each block the injected current as its command, with notes on any that is not used.

    If no output applies a current, the command is that of output 0, which indicates voltage clamp.

    Args:
        blocks: The input channels of each sweep.
        header: The header of their file.
    """
    lengths = [block.channels[0].values.size for block in blocks]
    outputs = [
        _build_output_signal(header, index, lengths)
        for index, output in enumerate(header.outputs)
        if index == 0 or output.unit in PICOAMPERES_PER_UNIT
    ]
    outputs = [output for output in outputs if output.is_nonzero]
    outputs = [output for output in outputs if not output.is_constant] or outputs
    commands = [output for output in outputs if output.is_current]
    if not commands:
        return _set_command(blocks, outputs[0] if outputs else None, [])

    channels_by_sweep = (block.channels for block in blocks)
    inputs = [_Signal(list(sweeps)) for sweeps in zip(*channels_by_sweep, strict=True)]
    recorded = [signal for signal in inputs if signal.is_current]
    notes = [defect for command in commands if (defect := command.sweeps[0].defect)]
    if not notes and len(commands) == 1:
        return _set_command(blocks, _select_current(commands[0], recorded, header.dt, notes), notes)
    if not notes and not recorded:
        # As channels, several commands are left for the option `current` to choose from.
        return [
            replace(block, channels=[*block.channels, *(each.sweeps[index] for each in commands)])
            for index, block in enumerate(blocks)
        ]
    return _set_command(blocks, recorded[0] if len(recorded) == 1 else None, notes)


def attach_voltage_outputs(blocks: list[Block], header: Header) -> list[Block]:
    """Give each block the voltage waveforms that are not 0 throughout the file, or else the first.

    Args:
        blocks: The input channels of each sweep.
        header: The header of their file. An output in V, other than output 0, is a trigger.
    """
    lengths = [block.channels[0].values.size for block in blocks]
    outputs = [
        _build_output_signal(header, index, lengths)
        for index, output in enumerate(header.outputs)
        if output.unit == "mV" or (index == 0 and output.unit in MILLIVOLTS_PER_UNIT)
    ]
    outputs = [output for output in outputs if output.is_nonzero] or outputs[:1]
    return [
        replace(block, outputs=tuple(output.sweeps[index] for output in outputs))
        for index, block in enumerate(blocks)
    ]


def _build_output_signal(header: Header, index: int, lengths: list[int]) -> _Signal:
    output = header.outputs[index]
    name = f"output {index}"
    defect = None
    try:
        waveforms = build_waveforms(output, header.sweep_length, lengths)
    except UnknownWaveformError as error:
        defect = f"The waveform of {name} is not used, because {error}."
        waveforms = [np.broadcast_to(np.nan, length) for length in lengths]
    return _Signal([Channel(waveform, name, output.unit, defect=defect) for waveform in waveforms])


def _select_current(
    command: _Signal, recorded: list[_Signal], dt: float, notes: list[str]
) -> _Signal | None:
    """Select the command, which has no noise, unless the recorded currents contradict it.

    Args:
        command: The one output that applies a current.
        recorded: The inputs that are currents.
        dt: The sample interval in ms.
        notes: A list to which a difference between them is appended.

    Returns:
        The injected current, or None if it could be any of several inputs.
    """
    if not recorded:
        return command
    expected = command.concatenate_picoamperes()
    option = format_option("current")
    contradicting = []
    for signal in recorded:
        actual = signal.concatenate_picoamperes()
        offset = measure_offset(actual, expected, dt)
        if offset is None:
            offset = measure_offset(-actual, expected, dt)  # a monitor may have either polarity
        if offset is not None and abs(offset) <= MAX_OFFSET_FRACTION * np.ptp(expected):
            if offset:
                notes.append(
                    f"The recorded current {signal.name!r} has an offset of {offset:.0f} pA from "
                    f"{command.name}. To include that, choose it with {option}."
                )
            return command
        # An input that is constant while the command varies is taken to be disconnected.
        if offset is not None or measure_offset(actual, np.zeros(actual.size), dt) is None:
            contradicting.append(signal)
    if not contradicting:
        notes.append(
            f"The recorded current is constant, unlike {command.name}, and is taken to be "
            f"disconnected. If it is not, choose it with {option}."
        )
        return command
    notes.append(
        f"The waveform of {command.name} is not used, because the recorded current differs from it."
    )
    return contradicting[0] if len(contradicting) == 1 else None


def _set_command(blocks: list[Block], command: _Signal | None, notes: list[str]) -> list[Block]:
    return [
        replace(block, command=command.sweeps[index] if command else None, notes=tuple(notes))
        for index, block in enumerate(blocks)
    ]
