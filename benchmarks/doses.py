"""Dose series, and a posterior as a prior, on simulated Mitchell-Schaeffer cells.

Usage: python benchmarks/doses.py CELL_COUNT [PART...]

The parts are series, inert and sequential.
"""

import sys

import numpy as np
from harness import select_parts

import cardiax as cx

MODEL = cx.models.mitchell_schaeffer
DOSES = {"control": 0, "low": 0.3, "middle": 1, "high": 3}
UNSEEN_DOSE = 2
CYCLE_LENGTH_MS = 600
PROTOCOL = cx.Pacing(CYCLE_LENGTH_MS, 3)
LEVEL = 0.9


def sample_cell(rng):
    """Return parameters within about 20% of the nominal ones."""
    return {name: value * rng.lognormal(0, 0.1) for name, value in MODEL.params.items()}


def block_outward_current(cell, dose, ic50, hill):
    return cell | {"tau_out": cell["tau_out"] * (1 + (dose / ic50) ** hill)}


def fit_series(cell, ic50, hill, seed):
    data = {
        name: cx.synthesize(
            MODEL, PROTOCOL, block_outward_current(cell, dose, ic50, hill), seed=4 * seed + index
        )
        for index, (name, dose) in enumerate(DOSES.items())
    }
    return cx.fit(cx.Problem(MODEL, data, doses=DOSES, block="tau_out"), seed=seed)


def compute_interval(values):
    return np.nanquantile(values, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])


def measure_apds(source, params=None):
    return cx.restitution(source, [CYCLE_LENGTH_MS], params, beats=10, draws=256).apd[:, 0, 1]


def run_series(cell_count):
    """Print how often intervals hold the true parameters, and the true APD at an unseen dose."""
    covered = []
    for seed in range(cell_count):
        rng = np.random.default_rng(seed)
        cell = sample_cell(rng)
        ic50 = rng.lognormal(np.log(2), 0.3)
        hill = rng.lognormal(0, 0.2)
        posterior = fit_series(cell, ic50, hill, seed)
        truth = cell | {"tau_out_ic50": ic50, "tau_out_hill": hill}
        intervals = {name: compute_interval(posterior[name]) for name in truth}
        truth["apd90"] = measure_apds(MODEL, block_outward_current(cell, UNSEEN_DOSE, ic50, hill))[
            0
        ]
        intervals["apd90"] = compute_interval(measure_apds(posterior.condition(dose=UNSEEN_DOSE)))
        covered.append([low <= truth[name] <= high for name, (low, high) in intervals.items()])
        print(f"cell {seed}: failures {posterior.failures}")
        for name in ("tau_out_ic50", "tau_out_hill", "apd90"):
            print(f"  {name}: true {truth[name]:.2f}, {intervals[name].round(2)}", flush=True)
    print(f"{LEVEL:.0%} intervals hold {np.sum(covered)} of {np.size(covered)} true values")


def run_inert(cell_count):
    """Print what a fit says of a drug without effect."""
    for seed in range(cell_count):
        posterior = fit_series(sample_cell(np.random.default_rng(seed)), np.inf, 1, seed)
        print(f"cell {seed}: IC50 {compute_interval(posterior['tau_out_ic50'])}", *posterior.notes)


def run_sequential(cell_count):
    """Print how far two fits in sequence are from one fit of both recordings."""
    for seed in range(cell_count):
        cell = sample_cell(np.random.default_rng(seed))
        first = cx.synthesize(MODEL, cx.Pacing(600, 3), cell, seed=2 * seed)
        second = cx.synthesize(MODEL, cx.Pacing(380, 3), cell, seed=2 * seed + 1)
        joint = cx.fit(cx.Problem(MODEL, [first, second]), seed=seed)
        earlier = cx.fit(cx.Problem(MODEL, first), seed=seed)
        priors = earlier.to_priors(list(earlier.draws))  # The joint fit has one sigma too.
        later = cx.fit(cx.Problem(MODEL, second, priors), seed=seed)
        print(cx.compare({"joint": joint, "sequential": later, "first alone": earlier}))
        log_evidence = earlier.log_evidence + later.log_evidence
        print(f"log evidence {log_evidence:.2f}, joint {joint.log_evidence:.2f}", flush=True)


if __name__ == "__main__":
    parts = {"series": run_series, "inert": run_inert, "sequential": run_sequential}
    for run_part in select_parts(parts, sys.argv[2:]):
        run_part(int(sys.argv[1]))
