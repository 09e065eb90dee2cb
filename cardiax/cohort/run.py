"""`fit_cohort`: find the cells, fit those without a stored fit, and collect the results."""

import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from os import PathLike
from pathlib import Path
from typing import Any

from tqdm import tqdm

from cardiax._validation import require_count
from cardiax.cohort import store
from cardiax.cohort.config import CohortConfig
from cardiax.cohort.discovery import find_cells
from cardiax.cohort.executors import CellExecutor, create_executor
from cardiax.cohort.files import embed_files, identify_files
from cardiax.cohort.outcome import CellStatus, CellSummary
from cardiax.cohort.result import Cohort, write_table_and_figure
from cardiax.cohort.table import build_table
from cardiax.cohort.worker import CellJob
from cardiax.errors import FitWarning, InputError
from cardiax.inference.identity import compute_digest, derive_seed
from cardiax.inference.progress import is_interactive
from cardiax.models import get_model
from cardiax.models.model import Model, Values

MAX_SEED = 2**63 - 1
MAX_LISTED_NAMES = 10
UNFINISHED_SUMMARY = CellSummary(
    CellStatus.UNFINISHED, "The run was interrupted. Run it again to resume."
)


def fit_cohort(
    model: Model | str,
    cells: str | PathLike[str] | Mapping[str, Any],
    priors: Values | str | PathLike[str] | None = None,
    *,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    pattern: str | None = None,
    method: str = "fit",
    seed: int = 0,
    workers: int | None = None,
    scheduler: Any = None,
    progress: bool | None = None,
    **options: Any,
) -> Cohort:
    """Fit each cell independently. A cell that cannot be fitted is reported, and stops no other.

    Args:
        model: A model, or the name of a built-in one.
        cells: A directory with a subdirectory or a file for each cell. Or a dict from each cell's
            name to its data as `Problem` takes them, where a path may replace a recording.
        priors: The priors of every cell, as `Problem` takes them.
        out: The output directory for the table, the figure and the posteriors. A later run with
            the same one fits only the cells that are missing or changed. By default a temporary
            directory, which is deleted with the result.
        overwrite: Replace the passing fits in `out` that had another model, or other priors,
            options or seed. By default such a fit is an error, and nothing is changed.
        pattern: A glob that selects the recordings, such as "*.abf". By default, all files but
            documents, images, code and notes.
        method: "fit", "nuts", "smc", "abc_smc" or "hybrid".
        seed: Each cell's seed is derived from this and the cell's name alone.
        workers: The number of local processes: by default one for each core, up to 8. With 0,
            cells are fitted in this process.
        scheduler: A Dask client, or the address of a scheduler, to use instead of local processes.
        progress: Show a progress bar. By default, in terminals and notebooks.
        options: Any keyword of `read`, of `Problem` or of the method, such as `dt` or `draws`.
    """
    require_count("seed", seed, 0, MAX_SEED)
    config = CohortConfig.from_arguments(model, priors, method, options)
    discovered = find_cells(cells, pattern)
    temporary_directory = None
    if out is None:
        temporary_directory = tempfile.TemporaryDirectory(prefix="cardiax-")
        out = temporary_directory.name
    output_directory = Path(out).absolute()

    with ExitStack() as stack:
        with closing(create_executor(config, workers, scheduler)) as executor:
            stack.enter_context(store.lock_cohort_directory(output_directory))
            run = _CohortRun(discovered.cells, config.compute_digest(), int(seed), output_directory)
            if run.protected_names and not overwrite:
                raise InputError(
                    f"{output_directory} holds passing fits with another model, or other priors, "
                    f"options or seed: {_format_names(run.protected_names)}. Repeat those, choose "
                    "another output directory, or replace them (overwrite=True, --overwrite)."
                )
            try:
                run.fit_unfinished_cells(executor, progress)
            except KeyboardInterrupt:
                # A new table would lack the rows of the earlier fits that were not yet replaced.
                if not run.has_posterior or run.outdated_names - run.fitted_names:
                    raise
        if not run.has_posterior:
            # The shared settings are the likely cause, so an earlier table is not replaced.
            name, summary = next(iter(run.summaries.items()))
            raise InputError(f"No cell could be fitted. {name}: {summary.message}")

        cohort = Cohort(
            table=build_table(run.summaries, run.seeds),
            folder=output_directory,
            model=get_model(model),
            fitted=tuple(name for name in discovered.cells if name in run.fitted_names),
            notes=_build_notes(
                discovered.skipped, store.find_orphaned_results(output_directory, discovered.cells)
            ),
            _temporary_directory=temporary_directory,
        )
        write_table_and_figure(cohort)
    if not cohort.ok:
        names = _format_names(cohort.table.index[cohort.table["status"] != CellStatus.OK])
        message = f"These cells are not ok: {names}. The table's `message` column says why."
        warnings.warn(message, FitWarning, stacklevel=2)
    return cohort


class _CohortRun:
    """The state of one call of `fit_cohort`. It starts with the stored fits that are reusable.

    Args:
        cells: Each cell's data by its name.
        config_digest: The result of `CohortConfig.compute_digest`.
        seed: The seed of the cohort.
        output_directory: The locked output directory.

    Attributes:
        outdated_names: The cells with a stored fit of other data or settings.
        protected_names: Those among them whose fit passed, and had other settings.
    """

    def __init__(
        self, cells: Mapping[str, Any], config_digest: str, seed: int, output_directory: Path
    ) -> None:
        self.cells = cells
        self.output_directory = output_directory
        self.seeds = {name: derive_seed(name, seed) for name in cells}
        self.identities: dict[str, store.FitIdentity] = {}
        self.outdated_names: set[str] = set()
        self.protected_names: list[str] = []
        self.fitted_names: set[str] = set()
        self.summaries = {name: self._restore_cell(name, config_digest) for name in cells}

    @property
    def has_posterior(self) -> bool:
        return any(summary.status.has_posterior for summary in self.summaries.values())

    def fit_unfinished_cells(self, executor: CellExecutor, progress: bool | None) -> None:
        """Fit the cells without a reusable fit, and store each result as it arrives.

        Args:
            executor: Where the fits run.
            progress: As for `fit_cohort`.
        """
        names = [
            name
            for name, summary in self.summaries.items()
            if summary.status is CellStatus.UNFINISHED
        ]
        outcomes = tqdm(
            executor.fit_cells(self._generate_jobs(names)),
            desc="Cells",
            total=len(names),
            leave=False,
            disable=not (is_interactive() if progress is None else progress),
        )
        for name, outcome in outcomes:
            if outcome.summary.status.has_posterior:
                store.save_outcome(self.output_directory, name, self.identities[name], outcome)
                self.fitted_names.add(name)
            self.summaries[name] = outcome.summary

    def _restore_cell(self, name: str, config_digest: str) -> CellSummary:
        """Record the identity of a cell's fit, and return the summary that it starts with.

        Args:
            name: The cell's name.
            config_digest: The result of `CohortConfig.compute_digest`.
        """
        data = self.cells[name]
        if isinstance(data, InputError | OSError):
            return CellSummary.from_error(data)
        try:
            key = compute_digest(config_digest, self.seeds[name], identify_files(data))
        except (InputError, OSError) as error:
            return CellSummary.from_error(error)
        settings = compute_digest(config_digest, self.seeds[name])
        self.identities[name] = store.FitIdentity(key, settings)

        stored = store.load_fit(self.output_directory, name)
        if stored is None:
            return UNFINISHED_SUMMARY
        if stored.identity.key == key:
            return stored.summary
        self.outdated_names.add(name)
        if stored.summary.status is CellStatus.OK and stored.identity.settings != settings:
            self.protected_names.append(name)
        return UNFINISHED_SUMMARY

    def _generate_jobs(self, names: Sequence[str]) -> Iterator[CellJob]:
        for name in names:
            try:
                data = embed_files(self.cells[name])
            except OSError as error:
                self.summaries[name] = CellSummary.from_error(error)
            else:
                yield CellJob(name, data, self.seeds[name])


def _build_notes(skipped_paths: Sequence[str], orphaned_paths: Sequence[str]) -> tuple[str, ...]:
    notes = []
    if skipped_paths:
        notes.append(f"Skipped, since they are not recordings: {_format_names(skipped_paths)}.")
    if orphaned_paths:
        notes.append(f"Kept, but no longer in the cohort: {_format_names(orphaned_paths)}.")
    return tuple(notes)


def _format_names(names: Sequence[str]) -> str:
    text = ", ".join(names[:MAX_LISTED_NAMES])
    if len(names) > MAX_LISTED_NAMES:
        text += f" and {len(names) - MAX_LISTED_NAMES} more"
    return text
