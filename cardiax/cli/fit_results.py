"""Running one fit of a command, and writing and printing its result."""

import shlex
import warnings
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import cardiax as cx
from cardiax.cli.fit_directory import save_result
from cardiax.errors import FitWarning
from cardiax.inference.method_names import METHOD_FUNCTION_NAMES
from cardiax.posterior.storage.result_files import REPORT_FILE, RESULT_FILES


def run_method(method: str, problem: "cx.Problem", **arguments: Any) -> "cx.Posterior":
    """Fit a problem.

    Args:
        method: The value of `--method`.
        problem: What to fit.
        arguments: Keyword arguments of the method.
    """
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # printed with the summary
        return getattr(cx, METHOD_FUNCTION_NAMES[method])(problem, **arguments)


def write_results(
    posterior: "cx.Posterior", directory: Path, *, with_report: bool, **report_arguments: Any
) -> None:
    """Write the result files, and print the summary.

    Args:
        posterior: The result of the fit.
        directory: The locked output directory.
        with_report: Whether to write the HTML report.
        report_arguments: Keyword arguments of `cardiax.plots.report`.
    """
    is_saved = save_result(posterior, directory)
    click.echo(posterior.summary())
    if not is_saved:
        click.echo(f"\nKept the earlier result in {directory}, since this fit is unfinished.")
        return
    if len(posterior.conditions) > 1:
        click.echo(f"\n{cx.contrast(posterior).to_string(float_format='{:.3g}'.format)}")
    if with_report:
        try:
            command = _format_command_line()
            cx.plots.report(posterior, directory / REPORT_FILE, command=command, **report_arguments)
        except Exception as error:  # the posterior is valid without a report
            click.echo(f"The report could not be made: {error!r}", err=True)
    written_names = [name for name in RESULT_FILES if (directory / name).exists()]
    click.echo(f"\nWrote {', '.join(written_names)} to {directory}")


def _format_command_line() -> str:
    """Reconstruct the running command, without its flags, which do not affect the result."""
    context = click.get_current_context()
    tokens = ["cardiax", str(context.info_name)]
    for parameter in context.command.params:
        name = str(parameter.name)
        value: Any = context.params.get(name)
        if context.get_parameter_source(name) == ParameterSource.DEFAULT or isinstance(value, bool):
            continue
        prefix = parameter.opts[:1] if isinstance(parameter, click.Option) else []
        for occurrence in value if parameter.multiple else [value]:
            items = occurrence if isinstance(occurrence, tuple) else [occurrence]
            tokens += [*prefix, *map(str, items)]
    return shlex.join(tokens)
