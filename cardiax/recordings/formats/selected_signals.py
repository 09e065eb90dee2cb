"""The columns or channels that the argument `signals` of `read` selects."""

from collections.abc import Callable, Mapping

import numpy as np

from cardiax.errors import InputError
from cardiax.recordings.formats.channels import Block, Channel
from cardiax.recordings.formats.pairing import Pairs
from cardiax.recordings.formats.sweep_rows import Rows
from cardiax.recordings.signals import SignalSamples

type Selectors = Mapping[str, int | str]
"""The column of each signal, by the signal's name."""


class OptionalColumn(str):
    """The name of a column that some of several files may lack."""


def drop_absent_signals(block: Block, selectors: Selectors) -> Selectors:
    """Return `selectors` without each `OptionalColumn` that `block` lacks."""
    return {
        name: selector
        for name, selector in selectors.items()
        if not isinstance(selector, OptionalColumn) or block.find_channels(selector)
    }


def list_signal_channels(block: Block, selectors: Selectors) -> list[Channel]:
    """Return the channels of `block` that `selectors` select, which can have no other role."""
    return [channel for x in selectors.values() for channel in block.select_channels(x)]


def pair_signal_channels(
    block: Block,
    selectors: Selectors,
    voltages: list[Channel],
    pair: Callable[[list[Channel]], Pairs],
) -> dict[Channel, dict[str, Channel]]:
    """Return the channel of each signal that was recorded with each voltage.

    Args:
        block: The channels.
        selectors: The columns of the signals.
        voltages: The channels of the voltage, of which a table may have one for each sweep.
        pair: Finds for each voltage the one of some channels that has the same times.
    """
    paired: dict[Channel, dict[str, Channel]] = {voltage: {} for voltage in voltages}
    for name, selector in selectors.items():
        pairs = pair(block.select_channels(selector))
        partners = [pairs.get(voltage) for voltage in voltages]
        if len(set(partners) - {None, *voltages}) < len(voltages):
            raise InputError(
                f"The signal {name!r} must have a column of its own for each trace, "
                f"{block.format_channels(voltages)}, with the same times."
            )
        for voltage in voltages:
            pairs[voltage].require_numbers()
            paired[voltage][name] = pairs[voltage]
    return paired


def read_signals(
    channels: Mapping[str, Channel], rows: Rows, time: np.ndarray
) -> dict[str, SignalSamples]:
    """Return the signals of one sweep.

    Args:
        channels: The channel of each signal, by name.
        rows, time: The sweep's rows, and their times in ms.
    """
    return {
        name: SignalSamples.from_values(time, channel.values[rows], channel.unit)
        for name, channel in channels.items()
    }
