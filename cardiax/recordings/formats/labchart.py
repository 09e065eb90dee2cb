"""The text and MAT exports of ADInstruments LabChart."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cardiax.errors import InputError
from cardiax.recordings.formats.channels import Block, Channel
from cardiax.recordings.formats.text_table import parse_table
from cardiax.recordings.units import MILLISECONDS_PER_UNIT, normalize_unit

LABCHART_SIGNATURE = "Interval="  # starts every block of a text export
LABCHART_MAT_VARIABLES = {"data", "datastart", "dataend", "samplerate"}


def parse_labchart_text(content: str) -> list[Block]:
    """Parse a text export, in which each block is `Key=` lines followed by a table.

    Args:
        content: The whole file.
    """
    sections = content.split(LABCHART_SIGNATURE)[1:]
    return [_parse_text_block(LABCHART_SIGNATURE + section) for section in sections]


def convert_labchart_mat(header: Mapping[str, Any], samples: np.ndarray) -> list[Block]:
    """Convert a MAT export. Slower channels are interpolated to the highest rate of their block.

    Args:
        header: The variables other than `data`. Their matrices have the shape (channel, block).
        samples: The variable `data`, which concatenates every channel of every block.
    """
    blocks = []
    for block_index in range(header["datastart"].shape[1]):
        rate_hz = header["samplerate"][:, block_index].max()
        channels = [
            _extract_mat_channel(header, samples, channel_index, block_index, rate_hz)
            for channel_index in np.flatnonzero(header["datastart"][:, block_index] > 0).tolist()
        ]
        if channels:
            length = min(channel.values.size for channel in channels)
            channels = [replace(channel, values=channel.values[:length]) for channel in channels]
            blocks.append(Block(channels, dt=1000 / rate_hz))
    return blocks


def _parse_text_block(content: str) -> Block:
    table, preamble = parse_table(content)
    columns = table.channels
    header = {key: cells for key, *cells in (line.split("\t") for line in preamble)}
    dt = _parse_interval("".join(header.get("Interval=", [])).strip())
    titles = [title for title in header.get("ChannelTitle=", []) if title]
    unit_names = header.get("UnitName=", [])
    range_units = [text.split()[-1] if text.split() else "" for text in header.get("Range=", [])]
    channel_count = len(titles) or len(range_units) or max(1, len(columns) - 1)

    channels = []
    for index, column in enumerate(columns[-channel_count:]):  # a time column may precede them
        # UnitName is "*" for a channel without conversion, whose unit is that of its Range.
        candidates = unit_names[index : index + 1] + range_units[index : index + 1]
        unit = next((normalize_unit(text) for text in candidates if text.strip("* ")), None)
        name = titles[index] if titles else f"Channel {index + 1}"
        channels.append(replace(column, name=name, unit=unit))
    return Block(channels, dt, notes=table.notes)


def _parse_interval(text: str) -> float:
    match = re.fullmatch(r"(\d+[.,]?\d*(?:[eE]-\d+)?) *(\w+)", text)
    if match is None or normalize_unit(match[2]) not in MILLISECONDS_PER_UNIT:
        raise InputError(
            f"The Interval= line gives no sample interval: {text[:30]!r}. Export the file from "
            "LabChart again."
        )
    return float(match[1].replace(",", ".")) * MILLISECONDS_PER_UNIT[normalize_unit(match[2])]


def _extract_mat_channel(
    header: Mapping[str, Any],
    samples: np.ndarray,
    channel_index: int,
    block_index: int,
    rate_hz: float,
) -> Channel:
    entry = (channel_index, block_index)
    start = int(header["datastart"][entry]) - 1  # MATLAB counts from 1
    stop = int(header["dataend"][entry])
    if stop > samples.size:
        raise InputError(
            f"The file is truncated: dataend is {stop}, but data has {samples.size} samples. "
            "Export it from LabChart again."
        )
    values = samples[start:stop].astype(float)
    if "scaleunits" in header:  # a 16-bit export
        values = (values + header["scaleoffset"][entry]) * header["scaleunits"][entry]
    upsampling_factor = rate_hz / header["samplerate"][entry]
    if upsampling_factor != 1:
        positions = np.arange(round(values.size * upsampling_factor)) / upsampling_factor
        values = np.interp(positions, np.arange(values.size), values)
    unit_number = int(header["unittextmap"][entry])
    unit = normalize_unit(header["unittext"][unit_number - 1]) if unit_number > 0 else None
    return Channel(values, header["titles"][channel_index].strip(), unit)
