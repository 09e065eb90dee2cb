"""The table of a cohort, with a row for each cell."""

from collections.abc import Mapping

import pandas as pd

from cardiax.cohort.outcome import CellStatus, CellSummary, FitStatistics

TRAILING_COLUMNS = [*FitStatistics._fields, "seed", "message", "notes"]
"""These follow `status` and the columns of the parameters."""


def build_table(summaries: Mapping[str, CellSummary], seeds: Mapping[str, int]) -> pd.DataFrame:
    """Build the table, indexed by cell name. A value that a cell lacks is NaN.

    Args:
        summaries: Each cell's summary, in the order of the rows.
        seeds: Each cell's seed.
    """
    rows = [summary.to_row() | {"seed": seeds[name]} for name, summary in summaries.items()]
    table = pd.DataFrame(rows, pd.Index(list(summaries), name="cell"))
    leading_columns = table.columns.difference(TRAILING_COLUMNS, sort=False)
    table = table.reindex(columns=[*leading_columns, *TRAILING_COLUMNS])
    return table.astype({"message": object, "notes": object})


def compute_quartiles(table: pd.DataFrame) -> pd.DataFrame:
    """Compute the quartiles of each parameter's posterior mean across cells.

    Args:
        table: The table of a cohort. Only the cells whose status is OK are counted.
    """
    means = table[table["status"] == CellStatus.OK].filter(regex="_mean$")
    quartiles = means.quantile([0.5, 0.25, 0.75]).T.set_axis(["median", "25%", "75%"], axis=1)
    return quartiles.rename(index=lambda column: column.removesuffix("_mean"))
