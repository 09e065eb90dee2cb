"""`cardiax fit` and `cardiax demo`."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import click

import cardiax as cx
from cardiax.cli.doses import dose_options, name_dose_conditions
from cardiax.cli.fit_directory import lock_fit_directory
from cardiax.cli.fit_results import run_method, write_results
from cardiax.cli.inspect import add_reading_options
from cardiax.cli.models import name_models
from cardiax.cli.observe import apply_observe_option
from cardiax.cli.options import (
    INPUT_FILE,
    MODEL_HELP,
    OUTPUT_DIRECTORY,
    build_method_arguments,
    exit_with_verdict,
    problem_options,
    sampling_options,
    seed_option,
)
from cardiax.cli.priors import read_prior_files
from cardiax.cli.sources import apds_option, read_sources
from cardiax.cli.timeout import exit_unless_started
from cardiax.posterior.storage.result_files import CHECKPOINT_FILE, REPORT_FILE

DEMO_DIRECTORY = "cardiax-demo"
DEMO_CYCLE_LENGTHS_MS = (400, 350, 310)
DEMO_NOISE_SD = 0.03

overwrite_option = click.option("--overwrite", is_flag=True, help="Replace a result in DIR.")
report_option = click.option("--no-report", is_flag=True, help=f"Write no {REPORT_FILE}.")


@click.command("fit")
@click.argument("files", nargs=-1, type=INPUT_FILE)
@apds_option
@click.option(
    "--model",
    "models",
    required=True,
    multiple=True,
    help=f"{MODEL_HELP} Repeat it to fit each into a subdirectory of DIR, and to compare them.",
)
@problem_options
@partial(add_reading_options, per_file_names=("clamp",))
@click.option(
    "--cycle-length",
    "cycle_lengths",
    type=float,
    multiple=True,
    metavar="MS",
    help="Once for all files, or once for each.",
)
@click.option(
    "--condition", "conditions", multiple=True, metavar="NAME", help="The condition of each file."
)
@click.option("--differ", multiple=True, metavar="PARAMETER", help="May differ by condition.")
@dose_options
@sampling_options
@overwrite_option
@click.option("--resume", is_flag=True, help="Resume from the checkpoint in DIR.")
@report_option
def run_fit(
    files: tuple[Path, ...],
    apd_files: tuple[Path, ...],
    models: tuple[str, ...],
    output_directory: Path,
    method: str,
    reading: dict[str, Any],
    cycle_lengths: tuple[float, ...],
    conditions: tuple[str, ...],
    doses: tuple[float, ...],
    block: tuple[str, ...],
    overwrite: bool,
    resume: bool,
    no_report: bool,
    **options: Any,
) -> None:
    """Fit a model to FILES, which come from one preparation."""
    start_time = time.monotonic()
    from cardiax.cli.fit_models import build_problems, fit_and_compare
    from cardiax.inference.budgets import Budget
    from cardiax.inference.checkpoint import open_checkpoint

    budget = Budget(max_seconds=options["max_seconds"])
    model_values = name_models(models)
    first_name = next(iter(model_values)) if len(models) > 1 else ""
    checkpoint_path = output_directory / first_name / CHECKPOINT_FILE
    watchdog = exit_unless_started(checkpoint_path, start_time, budget.first_step_timeout)
    click.get_current_context().with_resource(watchdog)
    apply_observe_option(options, reading)
    options["priors"] = read_prior_files(options["priors"])
    conditions, condition_doses = name_dose_conditions(conditions, doses, len(files + apd_files))
    data = read_sources(files, apd_files, cycle_lengths, conditions, reading)
    names = "priors", "preset", "noise", "differ", "prepacing", "observe", "capacitive_mask"
    problem_arguments = {name: options.pop(name) for name in names}
    problem_arguments |= {"doses": condition_doses, "block": block}
    problems = build_problems(model_values, data, problem_arguments)
    options["max_seconds"] = budget.subtract(0, time.monotonic() - start_time).max_seconds
    arguments = build_method_arguments(method, options)
    if len(problems) > 1:
        flags = {"overwrite": overwrite, "resume": resume, "with_report": not no_report}
        exit_with_verdict(fit_and_compare(problems, method, arguments, output_directory, **flags))
    (problem,) = problems.values()
    with (
        lock_fit_directory(output_directory, overwrite=overwrite, resume=resume),
        open_checkpoint(checkpoint_path, overwrite=overwrite and not resume) as checkpoint,
    ):
        posterior = run_method(method, problem, checkpoint=checkpoint, **arguments)
        write_results(posterior, output_directory, with_report=not no_report)
    exit_with_verdict(posterior.ok)


@click.command("demo")
@click.option(
    "--out",
    "output_directory",
    type=OUTPUT_DIRECTORY,
    metavar="DIR",
    help=f"By default a new {DEMO_DIRECTORY} in the current directory.",
)
@seed_option
@overwrite_option
@report_option
def run_demo(output_directory: Path | None, seed: int, overwrite: bool, no_report: bool) -> None:
    """Simulate a cell at three pacing rates, and fit it from wide priors."""
    if output_directory is None:
        output_directory = Path(DEMO_DIRECTORY) if overwrite else _find_unused_demo_directory()

    model = cx.models.mitchell_schaeffer
    truth = {**model.params, "sigma": DEMO_NOISE_SD}
    truth_text = ", ".join(f"{name} {value:g}" for name, value in truth.items())
    protocols = [cx.Pacing(cycle_length) for cycle_length in DEMO_CYCLE_LENGTHS_MS]
    solver = cx.Solver(refine=16)
    with lock_fit_directory(output_directory, overwrite=overwrite):
        click.echo(f"A simulated cell with {truth_text}\n")
        data = cx.synthesize(model, protocols, sigma=DEMO_NOISE_SD, seed=seed, solver=solver)
        posterior = run_method("auto", cx.Problem(model, data), seed=seed)
        write_results(posterior, output_directory, with_report=not no_report, truth=truth)
    exit_with_verdict(posterior.ok)


def _find_unused_demo_directory() -> Path:
    directory = Path(DEMO_DIRECTORY)
    number = 1
    while directory.exists():
        number += 1
        directory = Path(f"{DEMO_DIRECTORY}-{number}")
    return directory
