"""Reconstruction of the waveform that an analog output of an ABF file played."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from cardiax.curves.crossings import Values

HOLDING_FRACTION = 64  # the first 1/64 of a sweep precedes the epochs


class UnknownWaveformError(Exception):
    """The header does not determine the waveform. The message is the reason."""


class EpochType(IntEnum):
    """The values of nEpochType."""

    DISABLED = 0
    STEP = 1
    RAMP = 2
    PULSE_TRAIN = 3
    TRIANGLE_TRAIN = 4
    COSINE_TRAIN = 5
    BIPHASIC_TRAIN = 7


@dataclass(frozen=True)
class Epoch:
    """A column of the epoch table. Times are in samples, and increments are per sweep."""

    type: int
    level: float
    level_increment: float
    duration: int
    duration_increment: int
    pulse_period: int
    pulse_width: int


@dataclass(frozen=True)
class Output:
    """An analog output.

    Attributes:
        unit: The normalized unit of the levels.
        holding_level: The level outside the epochs.
        epochs: The epoch table, which is empty if it is not played.
        keeps_last_level: Whether the level of the last epoch is held until the next sweep's first.
        post_train_level: The level at which a conditioning train leaves each sweep to start.
        unknown_reason: Why the other attributes do not determine the waveform, if they do not.
    """

    unit: str
    holding_level: float
    epochs: tuple[Epoch, ...] = ()
    keeps_last_level: bool = False
    post_train_level: float | None = None
    unknown_reason: str | None = None


def build_waveforms(output: Output, sweep_length: int, lengths: list[int]) -> list[Values]:
    """Build the waveform of each sweep.

    Args:
        output: The analog output.
        sweep_length: The number of samples in a complete sweep.
        lengths: The number of samples that each sweep has.

    Raises:
        UnknownWaveformError: If `output` does not determine what was played.
    """
    if output.unknown_reason is not None:
        raise UnknownWaveformError(output.unknown_reason)
    if not output.epochs:
        return [np.broadcast_to(output.holding_level, length) for length in lengths]
    waveforms = []
    level = output.holding_level
    for sweep_index, length in enumerate(lengths):
        if output.post_train_level is not None:
            level = output.post_train_level
        waveform = np.full(length, level)
        start = sweep_length // HOLDING_FRACTION
        for epoch in output.epochs:
            duration = epoch.duration + sweep_index * epoch.duration_increment
            if start + duration > sweep_length:
                raise UnknownWaveformError("its epochs are longer than a sweep")
            if duration > 0:
                previous_level = level
                level = epoch.level + sweep_index * epoch.level_increment
                samples = waveform[start : start + duration]
                shape = _build_shape(epoch, duration, np.arange(samples.size))
                samples[:] = (1 - shape) * previous_level + shape * level
                start += duration
        if not output.keeps_last_level:
            level = output.holding_level
        waveform[start:] = level
        waveforms.append(waveform)
    return waveforms


def _build_shape(epoch: Epoch, duration: int, indices: np.ndarray) -> Values:
    """Build an epoch on a scale from 0, the previous epoch's level, to 1, its own level.

    Args:
        epoch: The epoch.
        duration: Its number of samples in this sweep.
        indices: The samples to build, counted from its start.
    """
    if epoch.type == EpochType.STEP:
        return np.ones(indices.size)
    if epoch.type == EpochType.RAMP:
        return indices / max(duration - 1, 1)
    period = epoch.pulse_period
    width = period if epoch.type == EpochType.COSINE_TRAIN else epoch.pulse_width
    if min(period, width) <= 0:
        raise UnknownWaveformError("the header has no period or width for its train")
    phase = indices % period
    match epoch.type:
        case EpochType.PULSE_TRAIN:
            shape = np.ones(indices.size)
        case EpochType.BIPHASIC_TRAIN:
            shape = np.where(phase < width // 2, 1.0, -1.0)
        case EpochType.COSINE_TRAIN:
            shape = (1 - np.cos(2 * np.pi * phase / period)) / 2
        case EpochType.TRIANGLE_TRAIN:
            shape = np.interp(phase, [0, width, period], [0, 1, 0])
            width = period  # pulse_width is the duration of the rise alone
        case _:
            raise UnknownWaveformError(f"it has an epoch of unknown type {epoch.type}")
    # As in Axon's library, a pulse is played if it ends within the epoch; its period need not.
    return np.where((phase < width) & (indices - phase + width <= duration), shape, 0.0)
