"""Axon Binary Format (ABF) versions 1 and 2, whose samples pyABF reads."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cardiax.recordings.formats.abf_command import attach_commands, attach_voltage_outputs
from cardiax.recordings.formats.abf_header import Header, read_header, validate_entry_counts
from cardiax.recordings.formats.channel_detection import is_current
from cardiax.recordings.formats.channels import Block, Channel
from cardiax.recordings.formats.limits import require_sample_counts
from cardiax.recordings.formats.third_party import import_reader


def load_abf(path: Path) -> list[Block]:
    """Load one block for each sweep, with its command if the file determines that.

    Args:
        path: An .abf file.
    """
    validate_entry_counts(path)
    abf = import_reader("pyabf").ABF(path, loadData=False)
    header = read_header(abf)
    lengths = _get_sweep_lengths(header, abf.dataPointCount // abf.channelCount, abf.sweepCount)
    require_sample_counts(lengths, abf.dataPointCount)
    with path.open("rb") as file:
        abf._loadAndScaleData(file)  # the public `setSweep` also builds pyABF's own waveforms
    blocks = [
        Block(
            [Channel(values, *label) for values, label in zip(sweep, header.labels, strict=True)],
            dt=header.dt,
        )
        for sweep in np.split(abf.data.astype(float), np.cumsum(lengths)[:-1], axis=1)
    ]
    if any(map(is_current, blocks[0].channels)):
        blocks = attach_voltage_outputs(blocks, header)
    return [_apply_clock_change(block, header) for block in attach_commands(blocks, header)]


def _get_sweep_lengths(header: Header, sample_count: int, sweep_count: int) -> list[int]:
    """Return the lengths in the synch array, or else equal ones, of which the last may be short."""
    if sum(header.stored_lengths) == sample_count:
        return header.stored_lengths
    is_cut_short = sweep_count - 1 < sample_count / max(header.sweep_length, 1) < sweep_count
    length = header.sweep_length if is_cut_short else sample_count // sweep_count
    return [length] * (sweep_count - 1) + [sample_count - length * (sweep_count - 1)]


def _apply_clock_change(block: Block, header: Header) -> Block:
    """Replace the interval by a last channel of times, if it changes within the sweep."""
    if header.clock_change is None:
        return block
    change_index, second_dt = header.clock_change
    indices = np.arange(block.channels[0].values.size)
    first_counts = np.minimum(indices, change_index)
    time = header.dt * first_counts + second_dt * (indices - first_counts)
    return replace(block, channels=[*block.channels, Channel(time, "time", "ms")], dt=None)
