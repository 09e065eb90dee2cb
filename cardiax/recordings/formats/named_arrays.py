"""Conversion of named arrays, as NumPy and MATLAB files hold them, into a block."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cardiax.errors import InputError
from cardiax.recordings.formats.channels import MAX_LISTED_CHANNELS, Block, Channel, Interval
from cardiax.recordings.formats.limits import require_array_shapes
from cardiax.recordings.formats.pairing import group_channels
from cardiax.recordings.units import MILLISECONDS_PER_UNIT, split_label

SAMPLE_RATE_NAME_PATTERN = r"(fs|sr|rate|sampl(e|ing) ?(rate|freq(uency)?))( ?hz)?( ?\d+)?"
SAMPLE_INTERVAL_NAME_PATTERN = r"dt( ?\d+)?"
DEFAULT_NAME_PATTERN = r"(arr_\d+)?"  # from numpy.savez, or no name


class Variable(NamedTuple):
    """An array of a file.

    Attributes:
        name: The name of the variable or field.
        array: Its value.
        container: As in `Channel`.
    """

    name: str
    array: np.ndarray
    container: str = ""


def convert_named_arrays(variables: Sequence[Variable]) -> Block:
    """Make a channel of each real vector, and of each trace of a matrix.

    Time runs along the longer axis of a matrix. A positive scalar gives the sampling if it is
    named like `fs`, in Hz, or `dt`.

    Args:
        variables: The contents of the file. Those that are not numeric are ignored.
    """
    numeric = [
        variable._replace(array=np.squeeze(variable.array))
        for variable in variables
        if variable.array.dtype.kind in "fiubc" and variable.array.size
    ]
    require_array_shapes([variable.array.shape for variable in numeric])
    channels = []
    scalars = []
    unsupported = []
    for name, array, container in numeric:
        if array.ndim > 2 or array.dtype.kind == "c":
            unsupported.append(".".join(filter(None, [container, name])))
            continue
        traces = np.atleast_2d(array.T if array.ndim == 2 and len(array) > len(array.T) else array)
        # The name of a file's only matrix does not describe its individual columns.
        is_only_matrix = len(traces) > 1 and len(numeric) == 1
        is_unnamed = is_only_matrix or re.fullmatch(DEFAULT_NAME_PATTERN, name)
        label = (None, None) if is_unnamed else split_label(name)
        converted = (Channel(np.array(trace, dtype=float), *label, container) for trace in traces)
        (channels if array.ndim else scalars).extend(converted)
    if not channels:
        raise InputError(
            "The file has no numeric array of one or two dimensions. Save the trace as one."
        )

    notes = []
    if unsupported:
        notes.append(
            "Arrays that are complex or have over two dimensions are left out: "
            f"{', '.join(unsupported[:MAX_LISTED_CHANNELS])}."
        )
    sampling = [scalar for scalar in scalars if _convert_to_interval(scalar)]
    local_sampling = group_channels(sampling, lambda scalar: scalar.container)
    for index, channel in enumerate(channels):
        interval = _find_interval(channel, local_sampling.get(channel.container, sampling))
        channels[index] = replace(channel, interval=interval)
    return Block(channels, is_table=True, notes=tuple(notes))


def _convert_to_interval(scalar: Channel) -> Interval | None:
    value = float(scalar.values[0])
    if not 0 < value < np.inf:
        return None
    if scalar.has_name(SAMPLE_RATE_NAME_PATTERN):
        return Interval(1000 / value, "ms")
    if scalar.has_name(SAMPLE_INTERVAL_NAME_PATTERN):
        return Interval(value, scalar.unit if scalar.unit in MILLISECONDS_PER_UNIT else None)
    return None


def _find_interval(channel: Channel, sampling: list[Channel]) -> Interval | None:
    """Return the interval of the scalars whose paths are most like a channel's, if those agree.

    Args:
        channel: A vector of a file, such as "v2" or "drug.v".
        sampling: The scalars that state an interval, such as "fs2" or "drug.fs".
    """

    def rank(scalar: Channel) -> tuple[int, bool]:
        return len(scalar.words & channel.words), scalar.has_name(SAMPLE_RATE_NAME_PATTERN)

    best_rank = max(map(rank, sampling), default=None)
    intervals = {_convert_to_interval(scalar) for scalar in sampling if rank(scalar) == best_rank}
    return intervals.pop() if len(intervals) == 1 else None
