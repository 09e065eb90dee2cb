"""`--observe`: the state that a recording's voltage, or another of its columns, measures."""

from collections.abc import Sequence
from typing import Any

import click

from cardiax.errors import InputError

observe_option = click.option(
    "--observe",
    multiple=True,
    metavar="[COLUMN=]NAME",
    help="The state or output of the model that was recorded, such as ikr.IKr. With COLUMN=, that "
    "column is fitted too, as a further signal. Repeatable.",
)


def apply_observe_option(options: dict[str, Any], reading: dict[str, Any]) -> None:
    """Convert `--observe` to the library's arguments, in place.

    Args:
        options: Its entry "observe" becomes the argument of `Problem`.
        reading: The arguments of `read`, which gain the columns of any further signals.
    """
    from cardiax.recordings.signals import MAIN_SIGNAL_NAMES

    states = _parse_values(options["observe"])
    if states.keys() <= {None}:
        options["observe"] = states.get(None)
        return
    if None in states:
        clamp = reading.get("clamp")
        clamps = set(clamp) if isinstance(clamp, tuple) else {clamp}
        main_name = "current" if clamps == {"voltage"} else "voltage"
        if main_name in states:
            raise InputError(f"--observe is given twice for the {main_name}. Give it once.")
        states[main_name] = states.pop(None)
    options["observe"] = states
    if columns := [name for name in states if name not in MAIN_SIGNAL_NAMES]:
        reading["signals"] = {column: column for column in columns}


def _parse_values(values: Sequence[str]) -> dict[str | None, str]:
    states: dict[str | None, str] = {}
    for value in values:
        column, separator, state = value.rpartition("=")
        if not state or (separator and not column):
            raise InputError(f"--observe takes NAME or COLUMN=NAME, not {value!r}.")
        if (column or None) in states:
            raise InputError(
                f"--observe is given twice for {column or 'one signal'}. Give it once."
            )
        states[column or None] = state
    return states
