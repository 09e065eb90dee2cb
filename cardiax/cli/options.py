"""The options and exit statuses that the fitting commands share."""

from collections.abc import Callable, Mapping
from enum import IntEnum
from pathlib import Path
from typing import Any, NoReturn

import click

from cardiax.cli.observe import observe_option
from cardiax.errors import InputError
from cardiax.inference.method_names import METHOD_FUNCTION_NAMES

type Decorator = Callable[..., Any]

MODEL_HELP = "A name, such as fenton-karma, or a CellML or .mmt file."
INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT_DIRECTORY = click.Path(file_okay=False, path_type=Path)


class ExitStatus(IntEnum):
    """The exit statuses of every command."""

    PASSED = 0
    BAD_INPUT = 2
    FAILED_CHECK = 3


def exit_with_verdict(passed: bool) -> NoReturn:
    """End a command that has written a result.

    Args:
        passed: Whether the result passed its checks.
    """
    status = ExitStatus.PASSED if passed else ExitStatus.FAILED_CHECK
    click.get_current_context().exit(status.value)


def combine_options(*options: Decorator) -> Decorator:
    """Return one decorator that adds several options to a command.

    Args:
        options: Click decorators, in the order in which the help lists them.
    """

    def add_options(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return add_options


seed_option = click.option("--seed", default=0, show_default=True, help="The random seed.")
problem_options = combine_options(
    click.option(
        "--out",
        "output_directory",
        required=True,
        type=OUTPUT_DIRECTORY,
        metavar="DIR",
        help="The output directory.",
    ),
    click.option(
        "--method",
        type=click.Choice(list(METHOD_FUNCTION_NAMES)),
        default="auto",
        show_default=True,
    ),
    click.option(
        "--priors",
        type=INPUT_FILE,
        multiple=True,
        metavar="FILE",
        help="Priors in TOML, or an earlier posterior.nc. A later file overrides an earlier one.",
    ),
    click.option("--preset", default="default", help="'paper' for the published setup."),
    observe_option,
    click.option(
        "--capacitive-mask",
        type=float,
        metavar="MS",
        help="In voltage clamp, the time after each step that is left out. By default 5.",
    ),
    click.option("--noise", help="independent, student-t, correlated or discrepancy."),
    click.option(
        "--prepacing",
        type=int,
        metavar="BEATS",
        help="Beats from the model's initial state before the fitted ones. By default the "
        "rhythm is steady.",
    ),
)
sampling_options = combine_options(
    click.option("--draws", type=int, help="Total draws of all chains, or ABC's particles."),
    click.option("--tolerance", type=float, help="The sum of squared errors at which ABC ends."),
    click.option("--max-seconds", type=float, help="Stop after about this many seconds."),
    click.option("--device", type=click.Choice(["cpu", "gpu"])),
    seed_option,
)


def build_method_arguments(method: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Convert command-line options to keyword arguments of the library.

    Args:
        method: The value of `--method`.
        options: Values by option name. Those that are None were not given, and are dropped.
    """
    arguments = {name: value for name, value in options.items() if value is not None}
    if method != "abc" and "tolerance" in arguments:
        raise InputError(
            f"--tolerance is for ABC, but --method is {method}. Use --method abc, or omit "
            "--tolerance."
        )
    if method == "abc" and "draws" in arguments:
        arguments["particles"] = arguments.pop("draws")
    return arguments
