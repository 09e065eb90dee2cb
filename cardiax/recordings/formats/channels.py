"""`Channel` and `Block`: the intermediate form into which every file format is loaded."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from cardiax.errors import InputError
from cardiax.recordings.formats.options import format_option
from cardiax.recordings.missing import drop_non_finite

MAX_LISTED_CHANNELS = 8
MAX_LISTED_LABEL_LENGTH = 40


class Interval(NamedTuple):
    """A sample interval, and its normalized unit of time if the file states one."""

    value: float
    unit: str | None


@dataclass(frozen=True, eq=False)
class Channel:
    """A column of a table, or a channel of an amplifier.

    Attributes:
        values: The samples, in `unit`, with NaN for those that are missing.
        name: The name without the unit, or None if the file has no header.
        unit: The normalized unit, if the file states one.
        container: The sheet, struct or cell that holds the channel, such as "control" or "{2}".
        interval: The sample interval, if the file states one for this channel.
        defect: The error message for a cell that is not a number, or for a waveform that is
            unknown. It is raised only if the channel is used.
    """

    values: Float[np.ndarray, " sample"]
    name: str | None = None
    unit: str | None = None
    container: str = ""
    interval: Interval | None = None
    defect: str | None = None

    @property
    def path(self) -> str:
        """The container and the name, such as "control.Vm"."""
        return ".".join(filter(None, [self.container, self.name]))

    @property
    def label(self) -> str:
        """The path and the unit, such as "Vm (mV)"."""
        return " ".join(filter(None, [self.path, self.unit and f"({self.unit})"]))

    @cached_property
    def stem(self) -> str:
        """The letters of the name in lowercase, which the sweeps of a table share."""
        return re.sub(r"[\d\W_]+", "", self.name or "").lower()

    @cached_property
    def words(self) -> frozenset[str]:
        """The words and numbers of the path in lowercase, such as "t" and "2" for "t2"."""
        path = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.path)
        return frozenset(re.findall(r"\d+|[^\W\d_]+", path.lower()))

    @cached_property
    def present_values(self) -> Float[np.ndarray, " present_sample"]:
        """The samples that are not missing."""
        return drop_non_finite(self.values)

    def require_numbers(self) -> None:
        """Raise the channel's `defect`, if it has one."""
        if self.defect is not None:
            raise InputError(self.defect)

    def has_name(self, pattern: str) -> bool:
        """Return whether the whole name matches, ignoring case and reading "_" and "." as spaces.

        Args:
            pattern: A regular expression.
        """
        if self.name is None:
            return False
        name = re.sub(r"[_.]", " ", self.name).strip()
        return re.fullmatch(pattern, name, re.IGNORECASE) is not None


@dataclass(frozen=True, eq=False)
class Block:
    """The channels of one record of an amplifier, or all the columns or arrays of a file.

    Attributes:
        channels: The channels, in the order of the file. Those of a table may differ in length.
        dt: The sample interval in ms, if the file states it separately from the channels.
        command: The command waveform of the amplifier.
        outputs: The voltage waveforms of the protocol, of which one may be the command of a
            voltage clamp.
        is_table: Whether several channels of one kind are sweeps, as the columns of a table are.
        notes: What the loader inferred or left out. They become notes of the recording.
    """

    channels: list[Channel]
    dt: float | None = None
    command: Channel | None = None
    outputs: tuple[Channel, ...] = ()
    is_table: bool = False
    notes: tuple[str, ...] = ()

    @cached_property
    def indices(self) -> dict[Channel, int]:
        """The index of each channel, and after them of each output."""
        return {channel: index for index, channel in enumerate([*self.channels, *self.outputs])}

    def select_channels(self, selector: int | str | None) -> list[Channel]:
        """Return the channels that an option of `read` selects.

        Args:
            selector: An index from 0, or a name, path or label, which several channels may share.
                None selects no channel.
        """
        if selector is None:
            return []
        if selected := self.find_channels(selector):
            return selected
        raise InputError(
            f"The file has no column {selector!r}. "
            f"Choose from: {self.format_channels(self.channels)}."
        )

    def find_channels(self, selector: int | str) -> list[Channel]:
        """Return the channels that a `selector` of `select_channels` matches, which may be none."""
        key = str(selector).strip().lower()
        if key.isdecimal() and int(key) < len(self.channels):
            return [self.channels[int(key)]]
        return [channel for channel in self.channels if key in _list_aliases(channel)]

    def require_trace(self, channel: Channel) -> None:
        """Reject a channel that has a `defect`, or fewer than two samples.

        Args:
            channel: A channel or an output of this block.
        """
        channel.require_numbers()
        if channel.present_values.size < 2:
            raise InputError(
                f"Column {self.format_channels([channel])} has fewer than two samples "
                f"({channel.present_values.size}). Give a whole trace."
            )

    def format_channels(self, channels: list[Channel]) -> str:
        """List indices and labels for an error message.

        Args:
            channels: Channels of this block.
        """
        entries = [
            f"{self.indices[channel]} {channel.label[:MAX_LISTED_LABEL_LENGTH]}".strip()
            for channel in channels[:MAX_LISTED_CHANNELS]
        ]
        if len(channels) > MAX_LISTED_CHANNELS:
            entries.append("...")
        return ", ".join(entries)

    def describe_unused_channels(
        self, used: Collection[Channel | None], role: str = "voltage", option: str = "column"
    ) -> list[str]:
        """Return a note on the channels that are left out, or no note if all are used.

        Args:
            used: The channels that have a role.
            role, option: The role that another channel could have, and the option that assigns it.
        """
        unused = [channel for channel in self.channels if channel not in used]
        if not unused:
            return []
        return [
            f"These columns are left out: {self.format_channels(unused)}. To read one as the "
            f"{role}, use {format_option(option)}."
        ]


def _list_aliases(channel: Channel) -> list[str]:
    aliases = [channel.name, channel.path, channel.label, replace(channel, container="").label]
    return [alias.lower() for alias in aliases if alias]
