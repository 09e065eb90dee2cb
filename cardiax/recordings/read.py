"""`read`: select the loader for a file's format, and build a `Recording` from its channels."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from cardiax._validation import require_count
from cardiax.errors import InputError
from cardiax.recordings.durations import Durations
from cardiax.recordings.formats.abf import load_abf
from cardiax.recordings.formats.channels import Block
from cardiax.recordings.formats.clamp_detection import states_voltage_clamp
from cardiax.recordings.formats.duration_table import build_durations, is_duration_table
from cardiax.recordings.formats.limits import require_file_size, require_sample_counts
from cardiax.recordings.formats.mat import load_mat
from cardiax.recordings.formats.myokit_log import load_myokit_log
from cardiax.recordings.formats.npy import load_numpy
from cardiax.recordings.formats.nwb import load_nwb
from cardiax.recordings.formats.options import ReadOptions
from cardiax.recordings.formats.prepared import build_prepared_recording, find_prepared_columns
from cardiax.recordings.formats.raw import build_raw_recording
from cardiax.recordings.formats.selected_signals import drop_absent_signals
from cardiax.recordings.formats.text import load_text
from cardiax.recordings.formats.voltage_clamp import build_voltage_clamp_recording
from cardiax.recordings.formats.wcp import load_wcp
from cardiax.recordings.formats.workbook import WORKBOOK_SUFFIXES, load_workbook
from cardiax.recordings.recording import Recording, divide_by_capacitance
from cardiax.recordings.window import select_window, validate_window

BINARY_LOADERS = {
    ".abf": load_abf,
    ".mat": load_mat,
    ".npy": load_numpy,
    ".npz": load_numpy,
    ".nwb": load_nwb,
    ".wcp": load_wcp,
}
LOADERS = (
    BINARY_LOADERS | dict.fromkeys(WORKBOOK_SUFFIXES, load_workbook) | {".zip": load_myokit_log}
)


def read(
    path: str | os.PathLike[str],
    *,
    dt: float | None = None,
    cycle_length: float | None = None,
    column: int | str | None = None,
    current: int | str | None = None,
    stimulus: int | str | None = None,
    sweep: int | Sequence[int] | None = None,
    capacitance: float | None = None,
    time_unit: str | None = None,
    unit: str | None = None,
    window: tuple[float, float] | None = None,
    clamp: str | None = None,
    current_unit: str | None = None,
    signals: Mapping[str, int | str] | None = None,
) -> Recording:
    """Read a recording: text, a workbook, LabChart, MATLAB, NumPy, ABF, ATF, WCP, NWB or Myokit.

    A table with the columns `cycle_length,time,u` is prepared, and gives one sweep for each cycle
    length. Any other file is raw. Missing samples are left out, and the others keep their times.

    Args:
        path: The file. Its extension selects a binary format, and any other is read as text.
        dt: The sample interval in ms, for a file that has no times.
        cycle_length: The pacing interval in ms, if the beats do not determine it.
        column: The column or channel of the voltage or the command, by name or by index from 0.
        current: The column or channel of the injected current, or of the recorded one.
        stimulus: The column or channel whose pulses mark the stimuli.
        sweep: The index or indices of the sweeps to keep, from 0.
        capacitance: The cell's capacitance in pF, which converts a current in pA to pA/pF.
        time_unit: "s", "ms", "us" or "min". It overrides the stated or inferred unit.
        unit: "V", "mV", "uV", or any other name for an uncalibrated signal. It overrides the
            stated or inferred unit.
        window: `(start, stop)` in ms. Each raw sweep keeps its samples and stimuli from `start` up
            to `stop`, on the file's own time axis, which need not begin at 0.
        clamp: "voltage" or "current". By default, voltage clamp only if the protocol of an ABF
            file or the series of an NWB file state it, and `column` is not given.
        current_unit: Such as "pA", "nA" or "pA/pF". It overrides the stated or inferred unit.
        signals: The column or channel of each further signal, as in `{"calcium": 2}`.
    """
    path = Path(path)
    options = ReadOptions(
        dt,
        cycle_length,
        column,
        current,
        stimulus,
        time_unit,
        unit,
        clamp,
        current_unit,
        signals or {},
    )
    if window is not None:
        window = validate_window(window)
    with _name_file_in_errors(path):
        clamp = clamp or (None if column is None else "current")
        blocks = _load_blocks(path, clamp)
        require_sample_counts(
            [channel.values.size for block in blocks for channel in block.channels]
        )
        if is_duration_table(blocks[0]):
            raise InputError("This is a table of APDs. Read it with --apds, or cx.read_durations.")
        options = replace(options, signals=drop_absent_signals(blocks[0], options.signals))
        if clamp == "voltage" or (clamp is None and any(map(states_voltage_clamp, blocks))):
            recording = build_voltage_clamp_recording(blocks, options, path.name)
        elif tables := find_prepared_columns(blocks[0], options):
            recording = build_prepared_recording(blocks[0], tables, options, path.name)
        else:
            recording = build_raw_recording(blocks, options, path.name)
        recording = divide_by_capacitance(recording, capacitance)
        if sweep is not None:
            recording = _select_sweeps(recording, sweep)
        return recording if window is None else select_window(recording, *window)


def read_durations(path: str | os.PathLike[str]) -> list[Durations]:
    """Read a table of APDs from text or a workbook, and return those of each level.

    It has a column `cycle_length`, and one for each level, such as `apd90`. They are in ms unless a
    heading states seconds. Two rows with one cycle length are successive beats.

    Args:
        path: The file.
    """
    path = Path(path)
    with _name_file_in_errors(path):
        return [x for block in _load_blocks(path, None) for x in build_durations(block)]


@contextmanager
def _name_file_in_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        single_line = " ".join(str(error).split())
        raise InputError(f"{path.name}: {single_line}") from error


def _load_blocks(path: Path, clamp: str | None) -> list[Block]:
    _validate_file(path)
    suffix = path.suffix.lower()
    if suffix not in LOADERS:
        return load_text(path)
    try:
        blocks = load_nwb(path, clamp) if suffix == ".nwb" else LOADERS[suffix](path)
    except InputError, PermissionError:
        raise
    except Exception as error:  # third-party readers raise arbitrary types for a corrupt file
        reason = str(error)[:200] or type(error).__name__
        raise InputError(
            f"The file cannot be read as {suffix} ({reason}). It may be truncated or of another "
            "format; export or copy it again."
        ) from error
    if not blocks:
        raise InputError("The file has no sweeps. Export or copy it again.")
    return blocks


def _validate_file(path: Path) -> None:
    if not path.is_file():
        reason = "This is a directory" if path.is_dir() else "There is no such file"
        raise InputError(f"{reason}. Check the path, {path}.")
    if path.stat().st_size == 0:
        raise InputError("The file is empty. Export or copy it again.")
    require_file_size(path)


def _select_sweeps(recording: Recording, selection: int | Sequence[int]) -> Recording:
    indices = np.ravel(selection).tolist()
    for index in indices:
        require_count("sweep", index, 0, len(recording.sweeps) - 1)
    sweeps = tuple(replace(recording.sweeps[index], number=index) for index in indices)
    return replace(recording, sweeps=sweeps)
