"""`cardiax inspect`, and the options with which every command reads a file."""

import functools
import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from cardiax.recordings.beats import Beats
    from cardiax.recordings.recording import Recording, Sweep

SELECTOR_HELP = "by name or by index from 0"
READ_OPTIONS: dict[str, dict[str, Any]] = {
    "dt": {"type": float, "metavar": "MS", "help": "Sample interval, for a file without times."},
    "column": {"metavar": "COLUMN", "help": f"The voltage or command, {SELECTOR_HELP}."},
    "current": {"metavar": "COLUMN", "help": f"The current, {SELECTOR_HELP}."},
    "stimulus": {"metavar": "COLUMN", "help": f"The stimulus marker, {SELECTOR_HELP}."},
    "sweep": {"type": int, "multiple": True, "help": "Keep only this sweep, from 0. Repeatable."},
    "capacitance": {"type": float, "metavar": "PF", "help": "Converts a current in pA to pA/pF."},
    "time_unit": {"metavar": "s|ms|us|min", "help": "Unit of the time column."},
    "unit": {"metavar": "V|mV|uV|a.u.", "help": "Unit of the voltage."},
    "clamp": {
        "type": click.Choice(["current", "voltage"]),
        "help": "By default current, unless an ABF or NWB file states voltage.",
    },
    "current_unit": {"metavar": "pA|nA|A|pA/pF", "help": "Unit of the current."},
    "window": {
        "type": float,
        "nargs": 2,
        "metavar": "START STOP",
        "help": "Keep only these times, in ms on the time axis that `cardiax inspect` shows.",
    },
}
COLUMN_TITLES = (
    "sweep",
    "start",
    "length",
    "beats",
    "cycle length",
    "APD90",
    "rest",
    "peak",
    "remarks",
)
ROW_FORMAT = "{:>5} {:>9} {:>9} {:>6} {:>12} {:>8} {:>9} {:>9}  {}"


def add_reading_options(
    command: Callable[..., Any], per_file_names: tuple[str, ...] = ()
) -> Callable[..., Any]:
    """Add the options of `read` to a command.

    Args:
        command: A callback that receives the given options as the dict `reading`, to be used as
            `read(path, **reading)`.
        per_file_names: The options that may be given once for each file. Their values are tuples.
    """

    @functools.wraps(command)
    def invoke_command(*args: Any, **kwargs: Any) -> Any:
        values = {name: kwargs.pop(name) for name in READ_OPTIONS}
        reading = {name: value for name, value in values.items() if value not in (None, ())}
        return command(*args, reading=reading, **kwargs)

    decorated: Callable[..., Any] = invoke_command
    for name, settings in reversed(READ_OPTIONS.items()):
        if name in per_file_names:
            help_text = f"{settings['help']} Once for all files, or once for each."
            settings = settings | {"multiple": True, "help": help_text}
        decorated = click.option(f"--{name.replace('_', '-')}", **settings)(decorated)
    return decorated


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@add_reading_options
@click.option("--cycle-length", type=float, metavar="MS", help="Check the beats against this.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON. Notes go to standard error.")
def inspect(file: Path, reading: dict[str, Any], cycle_length: float | None, as_json: bool) -> None:
    """Show how FILE is read: its sampling, sweeps, beats, cycle length and APD90.

    For a voltage clamp, it shows the command, and the range and noise of the current.
    """
    from cardiax.cli.inspect_clamp import format_clamp_rows, summarize_clamp
    from cardiax.recordings.read import read

    recording = read(file, cycle_length=cycle_length, **reading)
    is_clamped = recording.sweeps[0].clamp == "voltage"
    if as_json:
        summarize = summarize_clamp if is_clamped else _summarize_recording
        click.echo(json.dumps(summarize(recording)))
    else:
        format_rows = format_clamp_rows if is_clamped else _format_beat_rows
        click.echo("\n".join([_format_title(recording), *format_rows(recording)]))
    for note in recording.notes:
        click.echo(f"Note: {note}", err=True)


def _summarize_recording(recording: Recording) -> dict[str, Any]:
    from cardiax.recordings.consensus import find_beats_by_sweep

    summaries = [_summarize_beats(beats) for beats in find_beats_by_sweep(recording.sweeps)]
    return {"dt": recording.dt, "unit": recording.unit, "sweeps": summaries}


def _summarize_beats(beats: Beats) -> dict[str, Any]:
    return {
        "beats": beats.upstrokes.size,
        "cycle_length": beats.cycle_length and round(beats.cycle_length, 3),
        "apd90": [round(apd, 3) for apd in beats.biomarkers().apd.tolist() if math.isfinite(apd)],
    }


def _format_beat_rows(recording: Recording) -> Iterator[str]:
    import numpy as np

    from cardiax.recordings.consensus import find_beats_by_sweep

    beats_by_sweep = find_beats_by_sweep(recording.sweeps)
    yield ROW_FORMAT.format(*COLUMN_TITLES)
    for index, (sweep, beats) in enumerate(zip(recording.sweeps, beats_by_sweep, strict=True)):
        summary = _summarize_beats(beats)
        yield ROW_FORMAT.format(
            index if sweep.number is None else sweep.number,
            f"{beats.time[0]:.0f} ms",
            f"{np.ptp(beats.time):.0f} ms",
            summary["beats"],
            f"{beats.cycle_length:.1f} ms" if beats.cycle_length else "-",
            f"{np.median(summary['apd90']):.1f} ms" if summary["apd90"] else "-",
            f"{beats.rest:.4g}",
            f"{beats.peak:.4g}" if summary["beats"] else "-",
            "; ".join(_list_remarks(sweep, beats, len(summary["apd90"]))),
        ).rstrip()


def _format_title(recording: Recording) -> str:
    parts = [
        f"a sample every {recording.dt:g} ms" if recording.dt else "single samples",
        f"voltage in {recording.unit or 'arbitrary units'}",
    ]
    if recording.sweeps[0].clamp == "voltage":
        parts.insert(0, "voltage clamp")
    if recording.sweeps[0].current is not None:
        parts.append(f"current in {recording.current_unit or 'arbitrary units'}")
    return f"{recording.name}: {', '.join(parts)}"


def _list_remarks(sweep: Sweep, beats: Beats, apd_count: int) -> Iterator[str]:
    if sweep.protocol is not None:
        yield "prepared"
    if beats.spiking:
        yield "spikes"
    if beats.inverted:
        yield "turned upright"
    if beats.stimuli is not None:
        yield f"stimuli: {beats.stimuli.size}"
    if beats.has_artifacts:
        yield "artefacts left out"
    if beats.padding:
        yield f"{beats.padding:.0f} ms of padding left out"
    if gap_count := beats.denoised.gaps.starts.size:
        yield f"gaps: {gap_count}"
    if beats.hum:
        yield f"{beats.hum:g} Hz hum removed"
    if beats.drift:
        yield f"drift of {beats.drift:.3g} removed"
    if beats.irregularity:
        yield beats.irregularity
    if missing_count := beats.upstrokes.size - apd_count:
        yield f"no APD90 for {missing_count} of {beats.upstrokes.size} beats"
