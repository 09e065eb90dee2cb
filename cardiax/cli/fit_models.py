"""`cardiax fit` with several models: a directory for each, and one comparison.

Every checkpoint is kept until the comparison is written. A resumed command therefore verifies the
arguments of a finished fit too, and restores it without sampling.
"""

import time
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import cardiax as cx
from cardiax._io import lock_output_directory, write_csv
from cardiax.analysis.comparability import require_same_data
from cardiax.checks import Status
from cardiax.cli.fit_directory import may_be_complete, require_no_result
from cardiax.cli.fit_results import run_method, write_results
from cardiax.cli.models import resolve_model
from cardiax.errors import FitWarning, InputError
from cardiax.inference.budgets import Budget
from cardiax.inference.checkpoint import Checkpoint, open_checkpoint
from cardiax.posterior.storage.result_files import (
    CHECKPOINT_FILE,
    COMPARISON_FILE,
    POSTERIOR_FILE,
)
from cardiax.problem.data import Data

if TYPE_CHECKING:
    import pandas as pd


def build_problems(
    model_values: Mapping[str, str], data: Data, arguments: Mapping[str, Any]
) -> dict[str, cx.Problem]:
    """Build the problem of each model, and verify that they can be compared.

    Args:
        model_values: The result of `name_models`.
        data: The recordings.
        arguments: Keyword arguments of `Problem`. A model ignores the entries of `priors`, `differ`
            and `block` that name a parameter which only other models have.
    """
    models = {name: resolve_model(value) for name, value in model_values.items()}
    all_names = {name for model in models.values() for name in model.params}
    problems = {}
    for model_name, model in models.items():
        foreign_names = all_names - model.params.keys()
        foreign_names |= {f"{x}_{suffix}" for x in foreign_names for suffix in ("ic50", "hill")}
        own_arguments = dict(arguments)
        for key in ("differ", "block"):
            own_arguments[key] = [name for name in arguments[key] if name not in foreign_names]
        own_arguments["priors"] = {
            name: prior
            for name, prior in arguments["priors"].items()
            if name.partition("[")[0] not in foreign_names
        }
        try:
            problems[model_name] = cx.Problem(model, data, **own_arguments)
        except InputError as error:
            if len(models) == 1:
                raise
            raise InputError(f"{model_name}: {error}") from error
    require_same_data(problems)
    return problems


def fit_and_compare(
    problems: Mapping[str, cx.Problem],
    method: str,
    arguments: Mapping[str, Any],
    directory: Path,
    *,
    overwrite: bool,
    resume: bool,
    with_report: bool,
) -> bool:
    """Fit each problem into a subdirectory of its name, and write the comparison.

    Args:
        problems: The result of `build_problems`.
        method: The value of `--method`.
        arguments: Keyword arguments of the method. `max_seconds` limits all the work together.
        directory: The value of `--out`.
        overwrite, resume: As in `lock_fit_directory`.
        with_report: Whether to write the HTML report of each fit.

    Returns:
        Whether every fit passed its checks, and the comparison is reliable.
    """
    start_time = time.monotonic()
    budget = Budget(max_seconds=arguments.get("max_seconds"))

    def get_remaining_seconds(share_count: int = 1) -> float | None:
        seconds = budget.subtract(0, time.monotonic() - start_time).max_seconds
        return seconds and seconds / share_count

    with _lock_directories(directory, problems, overwrite=overwrite, resume=resume) as checkpoints:
        posteriors: dict[str, cx.Posterior] = {}
        is_interrupted = False
        for name, checkpoint in checkpoints.items():
            max_seconds = get_remaining_seconds(len(problems) - len(posteriors))
            own_arguments = {**arguments, "max_seconds": max_seconds}
            try:
                posteriors[name] = run_method(
                    method, problems[name], checkpoint=checkpoint, **own_arguments
                )
            except InputError as error:
                _write_fits(posteriors, problems, directory, with_report=with_report)
                raise InputError(f"{name}: {error}") from error
            checkpoint.save()
            if is_interrupted := posteriors[name].status is Status.INTERRUPTED:
                break

        is_complete = _get_complete_names(posteriors) == problems.keys()
        is_written = _write_fits(posteriors, problems, directory, with_report=with_report)
        table = None
        if is_written and not is_interrupted:
            seed = arguments["seed"]
            table = _write_comparison(posteriors, directory, seed, get_remaining_seconds())
        if table is None:
            click.echo("The models were not compared. Add --resume to continue.")
        is_finished = table is not None and not budget.is_out_of_time(time.monotonic() - start_time)
        for checkpoint in checkpoints.values():
            checkpoint.is_complete = is_complete and is_finished
    return table is not None and bool(table["ok"].all())


@contextmanager
def _lock_directories(
    directory: Path, names: Collection[str], *, overwrite: bool, resume: bool
) -> Iterator[dict[str, Checkpoint]]:
    """Lock `directory` and its subdirectories `names`, and yield the checkpoint of each."""
    if resume and not any((directory / name / CHECKPOINT_FILE).exists() for name in names):
        raise InputError(f"{directory} holds no checkpoint of these models. Omit --resume.")
    with ExitStack() as stack:
        stack.enter_context(lock_output_directory(directory))
        if not (overwrite or resume):
            for path in [*(directory / name for name in names), directory]:
                require_no_result(path, COMPARISON_FILE)
        checkpoints = {}
        for name in names:
            stack.enter_context(lock_output_directory(directory / name))
            path = directory / name / CHECKPOINT_FILE
            checkpoint = stack.enter_context(open_checkpoint(path, overwrite=not resume))
            assert checkpoint is not None
            checkpoints[name] = checkpoint
        yield checkpoints


def _get_complete_names(posteriors: Mapping[str, cx.Posterior]) -> set[str]:
    return {name for name, x in posteriors.items() if x.status is Status.COMPLETE}


def _write_fits(
    posteriors: Mapping[str, cx.Posterior],
    names: Collection[str],
    directory: Path,
    *,
    with_report: bool,
) -> bool:
    """Write the fits and return True, unless an unfinished one of `names` has a complete result."""
    unfinished_names = set(names) - _get_complete_names(posteriors)
    if any(may_be_complete(directory / name / POSTERIOR_FILE) for name in unfinished_names):
        click.echo(f"Kept the earlier results in {directory}, since these fits are unfinished.")
        return False
    for name, posterior in posteriors.items():
        click.echo(f"{name}\n")
        write_results(posterior, directory / name, with_report=with_report)
        (directory / COMPARISON_FILE).unlink(missing_ok=True)  # It describes a replaced result.
        click.echo()
    return True


def _write_comparison(
    posteriors: Mapping[str, cx.Posterior], directory: Path, seed: int, max_seconds: float | None
) -> "pd.DataFrame | None":
    """Write and print the table, and return it unless the user interrupts its refits."""
    click.echo("Comparing the models, with refits for cross-validation where it needs them.\n")
    with warnings.catch_warnings(record=True, action="always", category=FitWarning) as caught:
        try:
            table = cx.compare_models(posteriors, seed=seed, max_seconds=max_seconds)
        except KeyboardInterrupt:
            return None
    write_csv(table, directory / COMPARISON_FILE)
    click.echo(table.to_string(float_format="{:.2f}".format, index_names=False))
    for warning in caught:
        click.echo(f"Note: {warning.message}")
    click.echo(f"\nWrote {COMPARISON_FILE} to {directory}")
    return table
