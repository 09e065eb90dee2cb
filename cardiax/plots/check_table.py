"""The report's table of checks. Values, thresholds and outcomes come from `Posterior.checks`."""

import math
from typing import NamedTuple

import numpy as np

from cardiax.checks import Check
from cardiax.posterior.posterior import Posterior


class RowTemplate(NamedTuple):
    """A question whose answer is yes if a check passed, and formats of its value and threshold."""

    question: str
    value_format: str = "{:.3g}"
    threshold_format: str = "at most {:.3g}"


class CheckRow(NamedTuple):
    """One row of the table. `remark` states the threshold, if there is one."""

    question: str
    answer: str
    remark: str = ""
    has_failed: bool = False


ROW_TEMPLATES = {
    "completion": RowTemplate("Did the run finish?"),
    "warmup": RowTemplate("Did the warm-up finish?"),
    "modes": RowTemplate("Were all modes found?", "{:.0f} modes", "fewer than {:.0f}"),
    "abc_tolerance": RowTemplate("Did ABC reach its tolerance?", "{:.3g}", "the target is {:.3g}"),
    "r_hat": RowTemplate("Do the chains agree?", "R-hat up to {:.3f}"),
    "ess": RowTemplate(
        "Are there enough draws?", "an effective sample size of {:,.0f}", "at least {:.0f}"
    ),
    "divergences": RowTemplate(
        "Did NUTS reach everywhere?", "{:.1%} of its transitions diverged", "at most {:.0%}"
    ),
    "noise": RowTemplate("Is the fixed sigma large enough?", "residuals of SD {:.3g}"),
    "fit": RowTemplate("Does the model follow the data?"),
    "capture": RowTemplate(
        "Does every stimulus capture in a long run?", "in {:.0%} of the draws", "at least {:.0%}"
    ),
    "period": RowTemplate(
        "Is the period the recorded one in a long run?", "in {:.0%} of the draws", "at least {:.0%}"
    ),
    "alternans": RowTemplate(
        "Is the alternans the recorded one?", "in {:.0%} of the draws", "at least {:.0%}"
    ),
    "apd": RowTemplate(
        "Are APD50 and APD90 the recorded ones?", "to within {:.1%}", "at most {:.0%}"
    ),
    "residual": RowTemplate(
        "Does it follow every part of the beat?",
        "a residual of {:.0%} of the amplitude",
        "at most {:.0%} there",
    ),
    "coverage": RowTemplate(
        "Is the 95% predictive interval honest?", "it holds {:.1%} of the samples", "90% to 99%"
    ),
    "conduction": RowTemplate("Do the cells conduct?", "{:.0%} of the draws", "at least {:.0%}"),
    "spikes": RowTemplate("Do the spikes match?", "mismatched sweeps: {:.0f}"),
    "features": RowTemplate("Is every spike feature close?", "the worst is {:.1f} scales out"),
    "spike_counts": RowTemplate("Do the spike counts match?", "mismatched sweeps: {:.0f}"),
    "numerics": RowTemplate(
        "Is the time step fine enough?", "a finer one moves a mean by {:.2f} SD"
    ),
}
"""By the name of the check, in the order of the table."""


def tabulate_checks(posterior: Posterior) -> list[CheckRow]:
    """Return a row for each check, and always one for the fit and one for the numerics.

    Args:
        posterior: Supplies the checks and the pseudo-R^2.
    """
    rows = []
    for name, template in ROW_TEMPLATES.items():
        checks = [check for check in posterior.checks if check.name == name]
        if name == "fit":
            rows.append(_format_fit_row(posterior, template, checks))
        elif name == "numerics" and not checks:
            rows.append(CheckRow(template.question, "not checked"))
        else:
            rows += [_format_row(check, template) for check in checks]

    # The other signals prefix their checks, and an observation can add names of its own.
    for check in posterior.checks:
        if check.name in ROW_TEMPLATES:
            continue
        signal_name, _, name = check.name.rpartition(".")
        template = ROW_TEMPLATES.get(name, RowTemplate(name))
        answer = check.message.removeprefix(f"{signal_name}: ")
        row = CheckRow(template.question, answer, has_failed=not check.passed)
        if name in ROW_TEMPLATES and name != "fit":  # The statistic of "fit" varies by kind.
            row = _format_row(check, template)
        rows.append(row._replace(question=f"{signal_name}: {row.question}") if signal_name else row)
    return rows


def _format_row(check: Check, template: RowTemplate) -> CheckRow:
    if math.isnan(check.value):
        answer = "yes" if check.passed else "no"
    else:
        answer = template.value_format.format(check.value)
    remark = ""
    if not math.isnan(check.threshold):
        remark = template.threshold_format.format(check.threshold)
    return CheckRow(template.question, answer, remark, has_failed=not check.passed)


def _format_fit_row(posterior: Posterior, template: RowTemplate, checks: list[Check]) -> CheckRow:
    """Show the pseudo-R^2, which every posterior has.

    The statistic of the check itself depends on the observation. ABC to a chosen tolerance has
    no such check, and a format-1 file has it only if it failed.
    """
    answer = f"pseudo-R² {np.median(posterior.stats['pseudo_r2']):.4f}"
    remark = "1 is perfect"
    if posterior.info.get("loose"):
        remark = "not checked: ABC's tolerance set it"
    has_failed = not all(check.passed for check in checks)
    return CheckRow(template.question, answer, remark, has_failed)
