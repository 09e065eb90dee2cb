"""The data of `cardiax fit`: recordings of any kind, and tables of APDs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

import cardiax as cx
from cardiax.cli.options import INPUT_FILE
from cardiax.errors import InputError

type Sources = list[cx.Recording | cx.Durations]

apds_option = click.option(
    "--apds",
    "apd_files",
    type=INPUT_FILE,
    multiple=True,
    metavar="FILE",
    help="A table with the columns cycle_length and apd90, or other levels. Repeatable. For "
    "--condition and --dose, these count after FILES.",
)


def read_sources(
    files: Sequence[Path],
    apd_files: Sequence[Path],
    cycle_lengths: Sequence[float],
    conditions: Sequence[str],
    read_options: Mapping[str, Any],
) -> Sources | dict[str, Sources]:
    """Read the data, and group them by condition if conditions are given.

    Args:
        files, apd_files: The paths of the recordings, and of the tables of APDs.
        cycle_lengths: No value, one for all `files`, or one for each.
        conditions: Likewise, for `files` and then `apd_files`.
        read_options: Other keyword arguments of `read`. "clamp" is a sequence like `cycle_lengths`.
    """
    if not files and not apd_files:
        raise InputError("There are no data. Give FILES, or a table of APDs with --apds.")
    recordings = _read_recordings(files, cycle_lengths, dict(read_options))
    sources_by_file = [*([x] for x in recordings), *map(cx.read_durations, apd_files)]
    file_conditions = _broadcast_option("--condition", conditions, len(sources_by_file))
    groups: dict[Any, Sources] = {}
    for condition, sources in zip(file_conditions, sources_by_file, strict=True):
        groups.setdefault(condition, []).extend(sources)
    return groups if conditions else groups[None]


def _read_recordings(
    files: Sequence[Path], cycle_lengths: Sequence[float], options: dict[str, Any]
) -> list[cx.Recording]:
    from cardiax.recordings.formats.selected_signals import OptionalColumn

    clamps = _broadcast_option("--clamp", options.pop("clamp", ()), len(files))
    has_cycle_length = [clamp != "voltage" or "current" not in clamps for clamp in clamps]
    lengths = iter(_broadcast_option("--cycle-length", cycle_lengths, sum(has_cycle_length)))
    signals = options.get("signals", {})
    if len(files) > 1:
        options["signals"] = {name: OptionalColumn(column) for name, column in signals.items()}

    recordings = []
    for file, clamp, is_paced in zip(files, clamps, has_cycle_length, strict=True):
        cycle_length = next(lengths) if is_paced else None
        recordings.append(cx.read(file, clamp=clamp, cycle_length=cycle_length, **options))
    for name in signals:
        if not any(name in sweep.signals for x in recordings for sweep in x.sweeps):
            raise InputError(f"--observe names the column {name!r}, which no recording has.")
    return recordings


def _broadcast_option(option: str, values: Sequence[Any], file_count: int) -> list[Any]:
    """Return a repeatable option's value for each file, which is None if it was not given.

    Args:
        option: The option's name, for the error message.
        values: The values that were given.
        file_count: The number of files.
    """
    if not values:
        return [None] * file_count
    if len(values) == 1:
        return [values[0]] * file_count
    if len(values) != file_count:
        raise InputError(
            f"{option} is given {len(values)} times for {file_count} files. Give it once for all, "
            "or once for each in their order."
        )
    return list(values)
