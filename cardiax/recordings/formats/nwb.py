"""Neurodata Without Borders (NWB) version 2, through PyNWB."""

import functools
import math
import warnings
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from cardiax.curves.crossings import Values
from cardiax.errors import InputError
from cardiax.recordings.detection.gaps import find_unpadded_range
from cardiax.recordings.formats.channels import Block, Channel
from cardiax.recordings.formats.limits import require_sample_counts
from cardiax.recordings.formats.natural_sort import get_natural_sort_key
from cardiax.recordings.formats.nwb_pairing import Segment, pair_segments
from cardiax.recordings.formats.third_party import import_reader
from cardiax.recordings.sampling import estimate_sample_interval
from cardiax.recordings.units import MILLIVOLTS_PER_UNIT, PICOAMPERES_PER_UNIT, normalize_unit

MAX_LISTED_SERIES = 5
MAX_BIAS_AMPERES = 1e-6  # a larger bias_current was written in another unit

type Notes = defaultdict[str, list[str]]
"""The names of the series to which each message applies."""


@dataclass(frozen=True)
class _Trace:
    """The samples of a segment, without padding.

    Attributes:
        segment: Their source.
        time: The sample times in s, on the clock of the session.
        values: An array of shape (sample, channel), in the unit of the series.
    """

    segment: Segment
    time: Values
    values: np.ndarray


def load_nwb(path: Path, clamp: str | None = None) -> list[Block]:
    """Load one block for each sweep, in natural order, with its stimulus.

    Args:
        path: An .nwb file.
        clamp: Which series to load, if it has both kinds. By default, those in current clamp.
    """
    pynwb = import_reader("pynwb")
    notes: Notes = defaultdict(list)
    with warnings.catch_warnings(), pynwb.NWBHDF5IO(path, "r") as io:
        warnings.simplefilter("ignore")  # about metadata that a fit does not use
        nwb_file = io.read()
        responses = _select_responses(pynwb, nwb_file, clamp, notes)
        stimulus_scales = _get_stimulus_scales(responses[0])
        stimuli = [
            series
            for series in nwb_file.stimulus.values()
            if _is_signal(pynwb, series) and normalize_unit(series.unit) in stimulus_scales
        ]
        pairs = pair_segments(responses, stimuli, nwb_file.intracellular_recordings)
        segments = {*pairs, *filter(None, pairs.values())}
        require_sample_counts(
            [segment.size for segment in segments],
            sum(segment.size * math.prod(segment.series.data.shape[1:]) for segment in segments),
        )
        _note_unused_samples(list(pairs), notes)
        blocks = _read_blocks(pairs, bool(stimuli), notes)
    messages = _format_notes(notes)
    return [replace(block, notes=messages) for block in blocks]


def _is_signal(pynwb: ModuleType, item: Any) -> bool:
    if not isinstance(item, pynwb.TimeSeries):
        return False
    return item.data.dtype.kind in "iuf" and len(item.data.shape) <= 2


def _select_responses(
    pynwb: ModuleType, nwb_file: Any, clamp: str | None, notes: Notes
) -> list[Any]:
    """Select the patch-clamp series of one kind, or else those that are not patch clamp, or all.

    Args:
        pynwb: The module.
        nwb_file: An open `pynwb.NWBFile`.
        clamp: As in `load_nwb`.
        notes: The notes, to which the other acquired objects are added.
    """
    acquired = [item for item in nwb_file.acquisition.values() if _is_signal(pynwb, item)]
    if not acquired:
        raise InputError("The file has no time series under acquisition. Give one that has.")
    icephys = pynwb.icephys
    current_clamp = [
        series for series in acquired if isinstance(series, icephys.CurrentClampSeries)
    ]
    generic = [series for series in acquired if not isinstance(series, icephys.PatchClampSeries)]
    voltage_clamp = [
        series for series in acquired if isinstance(series, icephys.VoltageClampSeries)
    ]
    preferred = {"current": current_clamp or generic, "voltage": voltage_clamp}.get(clamp or "")
    responses = preferred or current_clamp or voltage_clamp or generic or acquired
    for name in nwb_file.acquisition.keys() - {series.name for series in responses}:
        notes["Acquired data of other types are left out"].append(name)
    if clamp is None and current_clamp:
        for series in voltage_clamp:
            notes['Read voltage clamp with --clamp voltage (clamp="voltage")'].append(series.name)
    return sorted(responses, key=lambda series: get_natural_sort_key(series.name))


def _note_unused_samples(segments: list[Segment], notes: Notes) -> None:
    used_counts: defaultdict[Any, int] = defaultdict(int)
    for segment in segments:
        used_counts[segment.series] += segment.size
    for series, used_count in used_counts.items():
        if used_count < len(series.data):
            message = "Samples outside the ranges in intracellular_recordings are left out"
            notes[message].append(series.name)


def _read_blocks(
    pairs: dict[Segment, Segment | None], has_stimuli: bool, notes: Notes
) -> list[Block]:
    """Read each response that has samples.

    Args:
        pairs: The stimulus of each response.
        has_stimuli: Whether the file has any stimulus of the kind that the responses need.
        notes: The notes, to which any inference or omission is added.
    """
    read_stimulus = functools.cache(_read_trace)  # sweeps may share a stimulus
    blocks = []
    for segment, stimulus in pairs.items():
        response = _read_trace(segment)
        name = segment.series.name
        if response.time.size < 2:
            notes["Series without samples are left out"].append(name)
            continue
        if response.time.size < segment.size:
            notes["The padding of sweeps that were stopped early is removed"].append(name)
        command = None
        if stimulus is not None:
            command = _build_command(response, read_stimulus(stimulus), notes)
        elif has_stimuli or _get_bias_amperes(segment.series):
            missing = _get_stimulus_name(segment)
            notes[f"Sweeps with no identifiable stimulus have no {missing}"].append(name)
        blocks.append(_build_block(response, command))
    return blocks


def _is_voltage_clamp(response: Any) -> bool:
    return normalize_unit(response.unit) in PICOAMPERES_PER_UNIT


def _get_stimulus_scales(response: Any) -> dict[str, float]:
    return MILLIVOLTS_PER_UNIT if _is_voltage_clamp(response) else PICOAMPERES_PER_UNIT


def _get_stimulus_name(response: Segment) -> str:
    return "command" if _is_voltage_clamp(response.series) else "current"


def _read_trace(segment: Segment) -> _Trace:
    series = segment.series
    rows = slice(segment.start, segment.stop)
    values = np.asarray(series.data[rows], dtype=float)
    scale = series.conversion * np.asarray(series.fields.get("channel_conversion", 1))
    values = (values if values.ndim == 2 else values[:, None]) * scale + series.offset
    is_padding = np.isnan(values).all(axis=1)
    if hasattr(series, "bias_current"):  # in current clamp, a lasting 0 V is not a measurement
        is_padding |= ~values.any(axis=1)
    elif hasattr(series, "capacitance_fast") and values.size and not values[-1].any():
        is_padding[find_unpadded_range(values[:, 0]).stop :] = True  # a current may really be 0
    count = np.trim_zeros(~is_padding, "b").size
    if series.rate:
        time = series.starting_time + (segment.start + np.arange(count)) / float(series.rate)
    else:
        time = np.asarray(series.timestamps[rows], dtype=float)[:count]
    return _Trace(segment, time, values[:count])


def _build_command(response: _Trace, stimulus: _Trace, notes: Notes) -> Channel | None:
    """Sample a stimulus at the times of its response. A current includes the bias current.

    Args:
        response: The recorded signal.
        stimulus: The stimulus that is paired with it. Each sample holds until the next.
        notes: The notes, to which any inference is added.
    """
    name = response.segment.series.name
    unit = normalize_unit(stimulus.segment.series.unit)
    scales = _get_stimulus_scales(response.segment.series)
    if unit not in scales:
        return None
    if stimulus.time.size < 2 or stimulus.values.shape[1] > 1 or np.isnan(stimulus.values).any():
        missing = _get_stimulus_name(response.segment)
        notes[f"Sweeps whose stimulus is not one complete channel have no {missing}"].append(name)
        return None
    stimulus_dt = estimate_sample_interval(stimulus.time)
    rounding_margin = min(stimulus_dt, estimate_sample_interval(response.time)) / 2
    edges = np.append(stimulus.time, stimulus.time[-1] + stimulus_dt) - rounding_margin
    is_disjoint = edges[0] > response.time[-1] or edges[-1] < response.time[0]
    is_same_range = stimulus.segment.is_partial and stimulus.segment.size == response.segment.size
    delay = stimulus.time[0] - response.time[0]
    if (is_disjoint or is_same_range) and abs(delay) > rounding_margin:
        edges -= delay
        notes["A stimulus with an unrelated starting_time is aligned with its sweep"].append(name)
    is_voltage = _is_voltage_clamp(response.segment.series)
    if edges[0] > response.time[0] or edges[-1] <= response.time[-1]:
        level = "at its first level" if is_voltage else "0"
        message = f"A stimulus that does not cover its sweep is taken to be {level} elsewhere"
        notes[message].append(name)
    levels = stimulus.values[:, 0] * scales[unit]
    levels = np.pad(levels, 1, constant_values=levels[0] if is_voltage else 0)
    values = levels[edges.searchsorted(response.time, "right")]
    if is_voltage:
        return Channel(values, "stimulus", "mV")
    return Channel(_add_bias(values, response.segment.series, notes), "stimulus", "pA")


def _get_bias_amperes(series: Any) -> float:
    return float(np.nan_to_num(getattr(series, "bias_current", None) or 0))


def _add_bias(current: Values, series: Any, notes: Notes) -> Values:
    """Add the amplifier's bias current, unless the stimulus starts at it and so includes it."""
    amperes = _get_bias_amperes(series)
    bias = amperes * PICOAMPERES_PER_UNIT["A"]
    if bias == 0 or math.isclose(current[0], bias, rel_tol=0.01):
        return current
    if abs(amperes) > MAX_BIAS_AMPERES:
        notes[f"A bias_current over {MAX_BIAS_AMPERES:g} A is ignored"].append(series.name)
        return current
    notes["The current includes the bias_current"].append(series.name)
    return current + bias


def _build_block(response: _Trace, command: Channel | None) -> Block:
    series = response.segment.series
    unit = normalize_unit(series.unit)
    channels = [Channel(column, series.name, unit) for column in response.values.T]
    outputs = (command,) if command and command.unit == "mV" else ()
    if series.rate:
        return Block(channels, 1000 / float(series.rate), command, outputs)
    time = Channel(response.time - response.time[0], "time", "s")
    return Block([time, *channels], None, command, outputs)


def _format_notes(notes: Notes) -> tuple[str, ...]:
    messages = []
    for message, names in notes.items():
        unique_names = sorted(set(names), key=get_natural_sort_key)
        listed = ", ".join(unique_names[:MAX_LISTED_SERIES])
        if len(unique_names) > MAX_LISTED_SERIES:
            listed += f" and {len(unique_names) - MAX_LISTED_SERIES} more"
        messages.append(f"{message}: {listed}.")
    return tuple(messages)
