"""The report's advice on what to record next."""

from typing import Any

from cardiax._parallel.batches import CPU_BATCH_SIZE
from cardiax.analysis.protocol_design import list_default_candidates, rank_protocols
from cardiax.errors import InputError
from cardiax.plots.forecast import REPORT_PLANS, choose_pacing_plan
from cardiax.posterior.posterior import Posterior
from cardiax.simulation.protocols import Pacing, Stimuli

DRAW_COUNT = 2 * CPU_BATCH_SIZE
MAX_ROW_COUNT = 5
MIN_RATE_COUNT = REPORT_PLANS[1].rate_count
"""A model whose restitution curve gets fewer rates is too costly to rank protocols with."""


def recommend_protocols(posterior: Posterior) -> dict[str, Any]:
    """Return the template variables for the best default candidates that the cell can follow.

    Args:
        posterior: The fit. Of several conditions, the first is used. If its first signal is not
            paced, the result has no rows.
    """
    condition = next(iter(posterior.conditions), None)
    experiment = posterior.experiment
    if not any(trial.cycle_length and trial.signal.is_primary for trial in experiment.trials):
        return {"rows": []}
    if not posterior.ok:
        raise InputError("Protocols are not ranked for a fit that failed its checks.")
    plan = choose_pacing_plan(experiment)
    if experiment.model.linearised or not plan or plan.rate_count < MIN_RATE_COUNT:
        raise InputError(
            "This model takes too long to rank protocols for a report. "
            "cx.rank_protocols(posterior) does it."
        )
    if condition:
        posterior = posterior.condition(condition)

    candidates = list_default_candidates(posterior)
    # A raw, steady recording is fitted as one mean beat, so it holds less than a train of single
    # beats. Ranking it too would take a second compilation.
    omits_rates = experiment.observation.delay_parameter is not None
    if omits_rates:
        candidates = [x for x in candidates if not isinstance(x, Pacing)]
    table = rank_protocols(posterior, candidates, draws=DRAW_COUNT)
    rows = table[~table["blocked"]].dropna().head(MAX_ROW_COUNT).to_dict("records")
    if not rows:
        raise InputError("Most draws of this cell block under each of the default protocols.")
    best = rows[0]["protocol"]
    return {
        "rows": rows,
        "onsets": best.onsets.tolist() if isinstance(best, Stimuli) else [],
        "condition": condition,
        "candidate_count": len(table),
        "blocked_count": int(table["blocked"].sum()),
        "omits_rates": omits_rates,
        "draw_count": DRAW_COUNT,
    }
