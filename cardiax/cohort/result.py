"""`Cohort`: the result of `fit_cohort`."""

import html
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import pandas as pd

from cardiax._io import write_atomically, write_csv
from cardiax._validation import require_known
from cardiax.cohort import store
from cardiax.cohort.outcome import CellStatus
from cardiax.cohort.table import compute_quartiles
from cardiax.errors import InputError
from cardiax.exchange.loading import load
from cardiax.models.model import Model
from cardiax.posterior.posterior import Posterior
from cardiax.posterior.storage.result_files import POSTERIOR_FILE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_PRINTED_FAILURES = 20
LINE_WIDTH = 100
FIGURE_DPI = 120


@dataclass(frozen=True, eq=False, repr=False)
class Cohort:
    """The fits of many cells. `cohort["cell_1"]` loads the posterior of one.

    Attributes:
        table: A row for each cell, with its `status`: "ok", "failed" a check, "error", or
            "unfinished". Each parameter has a `_mean`, an `_sd`, and the `_lower` and `_upper`
            ends of its 95% interval.
        folder: The output directory, which holds the table, the figure and the posteriors.
        model: The model that every cell was fitted with.
        fitted: The cells that this run fitted. Stored fits that it reused are not included.
        notes: The files that were skipped, and the stored fits of cells that were removed.
    """

    table: pd.DataFrame
    folder: Path
    model: Model
    fitted: tuple[str, ...]
    notes: tuple[str, ...]
    # Without `out`, this reference keeps `folder` from being deleted while the cohort exists.
    _temporary_directory: TemporaryDirectory[str] | None = None

    @property
    def ok(self) -> bool:
        """Whether every cell was fitted and passed its checks."""
        return bool((self.table["status"] == CellStatus.OK).all())

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[str]:
        return iter(self.table.index)

    def __getitem__(self, cell: str) -> Posterior:
        require_known("cell", cell, self.table.index)
        if not CellStatus(self.table.at[cell, "status"]).has_posterior:
            raise InputError(f"{cell} has no fit. {self.table.at[cell, 'message']}")
        path = store.get_cell_directory(self.folder, cell) / POSTERIOR_FILE
        posterior = load(path)
        if posterior.experiment.available_model is None:  # a file cannot hold a Python model
            return load(path, self.model)
        return posterior

    def plot(self) -> "Figure":
        """Plot each cell's mean and 95% interval, with a panel for each parameter."""
        from cardiax.plots.cohort import estimates

        return estimates(self.table)

    def __repr__(self) -> str:
        status_counts = self.table["status"].value_counts()
        counts_text = ", ".join(f"{count} {status}" for status, count in status_counts.items())
        lines = [
            f"{self.model.name} fitted to {len(self)} cells, {len(self.fitted)} of them in this "
            f"run: {counts_text}."
        ]
        if CellStatus.OK in status_counts:
            quartiles = compute_quartiles(self.table).to_string(float_format="{:.4g}".format)
            lines += ["", "Posterior means of the cells that are ok:", quartiles, ""]
        messages = _format_failures(self.table) + [f"Note: {note}" for note in self.notes]
        lines += [textwrap.fill(text, LINE_WIDTH, subsequent_indent="  ") for text in messages]
        return "\n".join(lines).rstrip()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def write_table_and_figure(cohort: Cohort) -> None:
    """Write `cohort.csv` and `cohort.png`, each atomically.

    Args:
        cohort: The results. The files go to its `folder`.
    """
    import matplotlib.pyplot as plt

    write_csv(cohort.table, cohort.folder / store.TABLE_FILE)
    figure = cohort.plot()
    try:
        with write_atomically(cohort.folder / store.FIGURE_FILE) as path:
            figure.savefig(path, format="png", dpi=FIGURE_DPI)
    finally:
        plt.close(figure)


def _format_failures(table: pd.DataFrame) -> list[str]:
    failures = table[table["status"].isin([CellStatus.FAILED, CellStatus.ERROR])]
    messages = [
        f"{row['status'].upper()} {cell}: {row['message']}"
        for cell, row in failures.head(MAX_PRINTED_FAILURES).iterrows()
    ]
    if len(failures) > MAX_PRINTED_FAILURES:
        messages.append(f"The table has {len(failures) - MAX_PRINTED_FAILURES} more.")
    return messages
