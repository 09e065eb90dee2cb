"""What the fit of one cell produces.

A Dask scheduler imports this module, so it must not import JAX.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from cardiax.errors import InputError

MAX_MESSAGE_LENGTH = 1000


class CellStatus(StrEnum):
    """How the fit of a cell ended. The values appear in the `status` column of the table."""

    OK = "ok"
    FAILED = "failed"
    ERROR = "error"
    UNFINISHED = "unfinished"

    @property
    def has_posterior(self) -> bool:
        return self in (CellStatus.OK, CellStatus.FAILED)


class Estimate(NamedTuple):
    """The posterior mean, SD and equal-tailed 95% interval of one parameter."""

    mean: float
    sd: float
    lower: float
    upper: float


class FitStatistics(NamedTuple):
    """The median pseudo-R^2 over the draws, and the worst R-hat and ESS over the parameters."""

    pseudo_r2: float
    r_hat: float
    ess: float


@dataclass(frozen=True)
class CellSummary:
    """One cell's entry in the table. It does not depend on when or where the cell was fitted.

    Attributes:
        status: How the fit ended.
        message: Why `status` is not OK.
        estimates: By parameter name. Empty without a posterior.
        statistics: None without a posterior.
        notes: The notes of the posterior.
    """

    status: CellStatus
    message: str = ""
    estimates: Mapping[str, Estimate] = field(default_factory=dict)
    statistics: FitStatistics | None = None
    notes: str = ""

    @classmethod
    def from_error(cls, error: BaseException | str) -> CellSummary:
        """Summarize a cell that could not be fitted.

        Args:
            error: The exception or its message, which is shortened to one line.
        """
        if isinstance(error, str | InputError | OSError):
            message = str(error)
        else:
            message = f"{type(error).__name__}: {error}"
        return cls(CellStatus.ERROR, " ".join(message.split())[:MAX_MESSAGE_LENGTH])

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> CellSummary:
        """Invert `to_row`.

        Args:
            row: The row of a cell that has a posterior.
        """
        names = [column.removesuffix("_mean") for column in row if column.endswith("_mean")]
        estimates = {
            name: Estimate(*(row[f"{name}_{suffix}"] for suffix in Estimate._fields))
            for name in names
        }
        statistics = FitStatistics(*(row[column] for column in FitStatistics._fields))
        return cls(CellStatus(row["status"]), row["message"], estimates, statistics, row["notes"])

    def to_row(self) -> dict[str, Any]:
        """Flatten the summary into values by column name.

        Each column of a parameter ends in a field of `Estimate`, and no other column does. A
        parameter's name therefore cannot collide with another column.
        """
        row: dict[str, Any] = {"status": self.status.value}
        for name, estimate in self.estimates.items():
            row |= {f"{name}_{suffix}": value for suffix, value in estimate._asdict().items()}
        if self.statistics is not None:
            row |= self.statistics._asdict()
        return row | {"message": self.message, "notes": self.notes}


class CellOutcome(NamedTuple):
    """What a worker returns for one cell.

    Attributes:
        summary: The cell's entry in the table.
        files: The content of each output file, by file name. Empty without a posterior.
    """

    summary: CellSummary
    files: Mapping[str, bytes]

    @classmethod
    def from_error(cls, error: BaseException | str) -> CellOutcome:
        """Build the outcome of a cell that could not be fitted.

        Args:
            error: The exception or its message.
        """
        return cls(CellSummary.from_error(error), {})
