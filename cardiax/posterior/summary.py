"""A posterior as a table, with the verdict of its checks."""

import html
import textwrap
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from cardiax.posterior.record import (
    PosteriorRecord,
    compute_interval,
    get_tail_probabilities,
    get_weighted_values,
)

TABLE_FORMAT: dict[str, Any] = {
    "formatters": {"r_hat": "{:.3f}".format, "ess": "{:.0f}".format, "narrowing": "{:.0%}".format},
    "float_format": "{:.4g}".format,
    "na_rep": "",
    "index_names": False,
}
PASSED_COLOR = "#009E73"
FAILED_COLOR = "#D55E00"


class Summary(pd.DataFrame):
    """A DataFrame that prints between a heading and the verdict of the checks.

    Attributes:
        heading: What was fitted, and how.
        remarks: Lines of figures and notes.
        failures: The messages of the checks that failed.
    """

    _metadata: ClassVar = ["heading", "remarks", "failures"]
    heading: str
    remarks: list[str]
    failures: tuple[str, ...]

    @property
    def _constructor(self) -> type[pd.DataFrame]:
        return pd.DataFrame

    @property
    def verdict(self) -> list[str]:
        return [f"FAILED: {message}" for message in self.failures] or ["All checks passed."]

    def __repr__(self) -> str:
        lines = [*self.remarks, *self.verdict]
        wrapped = [textwrap.fill(line, 100, subsequent_indent="  ") for line in lines]
        return "\n".join([self.heading, "", self.to_string(**TABLE_FORMAT), "", *wrapped])

    def _repr_html_(self) -> str:
        # The verdict comes first, where a long table cannot hide it.
        color = FAILED_COLOR if self.failures else PASSED_COLOR
        emphasis = f"border-left: 4px solid {color}; padding-left: 0.5em"
        paragraphs = [_format_paragraph(line, emphasis) for line in self.verdict]
        paragraphs += [_format_paragraph(line) for line in self.remarks]
        return (
            "<div class='tex2jax_ignore mathjax_ignore'>"  # A name with $ in it is no formula.
            f"<p><b>{html.escape(self.heading)}</b></p>{''.join(paragraphs)}"
            f"{self.to_html(**TABLE_FORMAT)}</div>"
        )


def _format_paragraph(text: str, style: str = "") -> str:
    return f"<p style='margin: 0.3em 0; {style}'>{html.escape(text)}</p>"


def summarize(record: PosteriorRecord, level: float) -> Summary:
    """Tabulate the free parameters.

    Args:
        record: The posterior.
        level: The probability within the equal-tailed intervals.
    """
    rows = [_summarize_parameter(record, name, level) for name in record.draws]
    summary = Summary(rows, pd.Index(record.draws, name="parameter"))
    chain_count, draw_count = record.stats["sse"].shape
    size = f"{chain_count} x {draw_count} draws"
    if record.particle_stats is not None:
        size = f"{draw_count} weighted particles"
    problem = record.problem
    summary.heading = (
        f"{problem.experiment.model_name} fitted to {len(problem.observed)} samples "
        f"(method {record.method}, {size}, {100 * level:g}% equal-tailed intervals)"
    )
    summary.remarks = _collect_remarks(record)
    summary.failures = record.failures
    return summary


def _summarize_parameter(record: PosteriorRecord, name: str, level: float) -> dict[str, Any]:
    values, weights = get_weighted_values(record, name)
    columns = [f"{100 * probability:.4g}%" for probability in get_tail_probabilities(level)]
    return {
        "mean": np.average(values, weights=weights),
        "sd": np.sqrt(np.cov(values, aweights=weights)),
        **dict(zip(columns, compute_interval(record, name, level), strict=True)),
        "narrowing": record.narrowing[name],
        "r_hat": record.r_hat[name],
        "ess": record.ess[name],
    }


def _collect_remarks(record: PosteriorRecord) -> list[str]:
    pseudo_r2 = np.median(record.stats["pseudo_r2"])
    figures = [f"Median pseudo-R^2 {pseudo_r2:.4f}"]
    if np.isnan(pseudo_r2) and record.problem.experiment.available_model is None:
        figures = ["This condition's pseudo-R^2 needs the model"]
    if "diverging" in record.stats:
        figures.append(f"{record.stats['diverging'].sum()} divergences")
    if record.log_evidence is not None:
        error = "" if record.log_evidence_se is None else f" (SE {record.log_evidence_se:.2f})"
        figures.append(f"log evidence {record.log_evidence:.1f}{error}")
    if "numerical_shift" in record.info:
        figures.append(f"a finer solve moves no mean over {record.info['numerical_shift']:.2f} SD")
    remarks = ["; ".join(figures) + "."]
    trials = [trial for trial in record.problem.trials if trial.signal.host is None]
    if cycle_lengths := [f"{trial.cycle_length:.4g}" for trial in trials if trial.cycle_length]:
        remarks.append(f"Cycle lengths: {', '.join(cycle_lengths)} ms.")
    return remarks + [f"Note: {note}" for note in record.notes]
