"""`cardiax cohort`."""

import warnings
from pathlib import Path
from typing import Any

import click

import cardiax as cx
from cardiax.cli.inspect import add_reading_options
from cardiax.cli.models import resolve_model
from cardiax.cli.observe import apply_observe_option
from cardiax.cli.options import (
    MODEL_HELP,
    build_method_arguments,
    exit_with_verdict,
    problem_options,
    sampling_options,
)
from cardiax.cli.priors import read_prior_files
from cardiax.errors import FitWarning
from cardiax.inference.method_names import METHOD_FUNCTION_NAMES


@click.command("cohort")
@click.argument("directory", type=click.Path(path_type=Path))
@click.option("--model", required=True, help=MODEL_HELP)
@problem_options
@click.option("--pattern", metavar="GLOB", help="Which files are recordings, such as '*.abf'.")
@add_reading_options
@click.option("--cycle-length", type=float, metavar="MS", help="The cycle length of every file.")
@sampling_options
@click.option("--overwrite", is_flag=True, help="Replace passing fits that had other settings.")
@click.option("--workers", type=int, help="Local processes. By default one a core, up to 8.")
@click.option("--scheduler", metavar="ADDRESS", help="Use the Dask cluster at this address.")
def run_cohort(
    directory: Path,
    model: str,
    output_directory: Path,
    method: str,
    reading: dict[str, Any],
    overwrite: bool,
    **options: Any,
) -> None:
    """Fit each cell in DIRECTORY: a subdirectory, or a file.

    It writes one table and one figure for the cohort, and each cell's posterior. A later run fits
    only the cells that are missing or changed.
    """
    apply_observe_option(options, reading)
    options["priors"] = read_prior_files(options["priors"])
    arguments = reading | build_method_arguments(method, options)
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # printed with the result
        warnings.showwarning = _print_warning
        cohort = cx.fit_cohort(
            resolve_model(model),
            directory,
            out=output_directory,
            overwrite=overwrite,
            method=METHOD_FUNCTION_NAMES[method],
            **arguments,
        )
    click.echo(f"{cohort}\n\nWrote cohort.csv, cohort.png and fits/ to {output_directory}")
    exit_with_verdict(cohort.ok)


def _print_warning(message: Warning | str, *_args: Any, **_kwargs: Any) -> None:
    click.echo(f"Note: {message}", err=True)
