"""The `cardiax` command, which parses arguments, calls the library and writes files."""

from typing import Any

import click

from cardiax import __version__
from cardiax.cli.cohort import run_cohort
from cardiax.cli.fit import run_demo, run_fit
from cardiax.cli.inspect import inspect
from cardiax.cli.options import ExitStatus
from cardiax.errors import InputError


class BadInputError(click.ClickException):
    """An error that Click prints in one line."""

    exit_code = ExitStatus.BAD_INPUT.value


class ErrorReportingGroup(click.Group):
    """A command group that reports bad input without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (InputError, OSError) as error:
            raise BadInputError(str(error)) from error


@click.group(cls=ErrorReportingGroup, commands=[run_cohort, run_demo, run_fit, inspect])
@click.version_option(__version__)
def main() -> None:
    """Fit models of heart cells to recordings of voltage or current.

    Exit status: 0 the result passed its checks, 2 bad input, 3 a result was written but failed
    a check.
    """
