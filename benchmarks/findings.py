"""The analysis of the runs of study.py, in the order of the published findings."""

import re
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from published import CYCLE_LENGTHS_MS, MODEL_NAMES

import cardiax as cx

COMPARED_METHODS = ("plain", "searched", "abc")
PUBLISHED_CORRELATIONS = {
    ("ms", "synthetic"): (
        "tau_in+tau_out",
        "tau_in-tau_open",
        "tau_out-tau_close",
        "tau_open+u_gate",
    ),
    ("fk", "synthetic"): (
        "tau_r+tau_si",
        "tau_d+tau_v_plus",
        "tau_d-u_c",
        "tau_si-tau_w_plus",
        "tau_r-tau_w_plus",
    ),
    ("fk", "real"): ("tau_r-tau_v_plus", "tau_d-tau_v2_minus"),
}
"""By model and data: two parameter names, with the sign of their correlation between them."""
PREDICTED_CYCLE_LENGTHS_MS = np.arange(600, 259, -20)
SYNTHETIC_APD_LEVEL = {"threshold": 0.1}
REAL_APD_LEVEL = {"percent": 75}
MIN_ALTERNANS_MS = 5


class RunKey(NamedTuple):
    """Identifies one run of the study.

    Attributes:
        model: "ms" or "fk".
        data: "synthetic", "fine", "quiet" or "real".
        priors: "uniform", "folded", "gamma2" or "gamma10".
        method: A key of `study.METHODS`.
        seed: The sampler's seed.
    """

    model: str
    data: str
    priors: str
    method: str
    seed: int = 0


def print_findings(posteriors, recordings, output_directory):
    """Print every finding, and write its figures.

    Args:
        posteriors: Each run's posterior, by `RunKey`.
        recordings: The real recordings by cycle length. It is empty if there are none.
        output_directory: The directory of the figures.
    """
    cases = {}
    for run, posterior in posteriors.items():
        if run.seed == 0:
            cases.setdefault((run.model, run.data, run.priors), {})[run.method] = posterior
    for (model_key, data, priors), method_posteriors in cases.items():
        compare_methods(model_key, data, priors, method_posteriors, output_directory)
    for model_key in MODEL_NAMES:
        print_repeatability(model_key, posteriors)
        compare_synthetic_apds(model_key, posteriors, output_directory)
        if recordings:
            compare_real_apds(model_key, posteriors, recordings, output_directory)
    print_correlations(posteriors)

    by_sample_interval = {
        "15": posteriors[RunKey("ms", "synthetic", "folded", "plain")],
        "5": posteriors[RunKey("ms", "fine", "folded", "plain")],
    }
    print_section("MS sampled every 15 and every 5 ms", cx.compare(by_sample_interval))
    total_seconds = {"synthetic": 0, "real": 0}
    for run, posterior in posteriors.items():
        total_seconds["real" if run.data == "real" else "synthetic"] += posterior.info["seconds"]
    for data, seconds in total_seconds.items():
        print(f"All {data} runs: {seconds / 60:.0f} minutes of one core")


def print_section(title, content):
    if isinstance(content, pd.DataFrame):
        content = content.round(2).to_string()
    print(f"\n{title}\n{content}")


def get_true_params(model_key):
    return cx.models.get_model(MODEL_NAMES[model_key]).params


def select_compared_posteriors(posteriors, model_key, data):
    return {
        method: posteriors[RunKey(model_key, data, "folded", method)] for method in COMPARED_METHODS
    }


def compare_methods(model_key, data, priors, posteriors, output_directory):
    """Compare the posteriors of one problem.

    Args:
        model_key, data, priors: The problem, as in `RunKey`.
        posteriors: Its posteriors by method.
        output_directory: The directory of the figures.
    """
    truth = None if data == "real" else get_true_params(model_key)
    reference = next(method for method in ("default", "searched", "abc") if method in posteriors)
    comparison = cx.compare(posteriors, truth=truth, reference=reference)
    print_section(f"{model_key} {data} {priors}, against {reference}", comparison)
    for method, posterior in posteriors.items():
        print(
            f"  {method}: pseudo-R^2 above {np.quantile(posterior.stats['pseudo_r2'], 0.01):.4f} "
            f"in 99% of draws, R-hat {max(posterior.r_hat.values()):.3f}, "
            f"{np.sum(posterior.stats.get('diverging', 0))} divergences"
        )
    if priors != "folded" or "abc" not in posteriors:
        return
    width_ratios = comparison.widths["abc"] / comparison.widths["searched"]
    print(f"  ABC is the wider for {(width_ratios > 1).sum()} of {len(width_ratios)} parameters")
    compared = {method: posteriors[method] for method in COMPARED_METHODS}
    stem = f"{model_key}-{data}"
    cx.plots.marginals(compared, truth=truth).savefig(output_directory / f"{stem}-marginals.png")
    cx.plots.qq(compared).savefig(output_directory / f"{stem}-qq.png")
    cx.plots.pairs(compared, truth=truth).savefig(output_directory / f"{stem}-pairs.png")


def print_repeatability(model_key, posteriors):
    """Print the SD of posterior means across seeds, in SDs of the default fit's posterior.

    Args:
        model_key: "ms" or "fk".
        posteriors: Each run's posterior, by `RunKey`.
    """
    posterior_sd = posteriors[RunKey(model_key, "synthetic", "folded", "default")].summary()["sd"]
    rows = {}
    for method in COMPARED_METHODS:
        first_run = RunKey(model_key, "synthetic", "folded", method)
        repeats = [x for run, x in posteriors.items() if run._replace(seed=0) == first_run]
        means = pd.DataFrame([posterior.summary()["mean"] for posterior in repeats])
        rows[method] = {
            "largest SD of a mean": (means.std() / posterior_sd).max(),
            "passed": sum(posterior.ok for posterior in repeats),
            "median seconds": np.median([posterior.info["seconds"] for posterior in repeats]),
            "median ESS": np.median([min(posterior.ess.values()) for posterior in repeats]),
        }
    print_section(f"{model_key} repeated", pd.DataFrame(rows).T)


def compute_correlation(posterior, first_name, second_name):
    return np.corrcoef(posterior[first_name].ravel(), posterior[second_name].ravel())[0, 1]


def print_correlations(posteriors):
    for (model_key, data), pairs in PUBLISHED_CORRELATIONS.items():
        if RunKey(model_key, data, "folded", "abc") not in posteriors:
            continue
        compared = select_compared_posteriors(posteriors, model_key, data)
        columns = {
            method: {
                pair: compute_correlation(posterior, *re.split("[+-]", pair)) for pair in pairs
            }
            for method, posterior in compared.items()
        }
        print_section(f"{model_key} {data} correlations", pd.DataFrame(columns))
    for data in ("synthetic", "fine"):
        posterior = posteriors[RunKey("ms", data, "folded", "plain")]
        correlations = [
            compute_correlation(posterior, *names)
            for names in combinations(get_true_params("ms"), 2)
        ]
        print(f"MS {data}: mean size of a correlation {np.mean(np.abs(correlations)):.2f}")


def compare_synthetic_apds(model_key, posteriors, output_directory):
    cycle_lengths = np.setdiff1d(PREDICTED_CYCLE_LENGTHS_MS, CYCLE_LENGTHS_MS[model_key])
    truth = cx.restitution(MODEL_NAMES[model_key], cycle_lengths, beats=6, **SYNTHETIC_APD_LEVEL)
    compare_apds(model_key, "synthetic", posteriors, cycle_lengths, truth.apd[0], output_directory)


def compare_real_apds(model_key, posteriors, recordings, output_directory):
    cycle_lengths = sorted(recordings)
    recorded_apds = []
    for cycle_length in cycle_lengths:
        apds = cx.biomarkers(recordings[cycle_length], **REAL_APD_LEVEL).apd[0]
        recorded_apds.append([np.nanmean(apds[0::2]), np.nanmean(apds[1::2])])
    compare_apds(model_key, "real", posteriors, cycle_lengths, recorded_apds, output_directory)


def find_alternans_onset(cycle_lengths, sorted_apds):
    has_alternans = np.diff(sorted_apds)[:, 0] > MIN_ALTERNANS_MS
    return max(np.compress(has_alternans, cycle_lengths), default=np.nan)


def compare_apds(model_key, data, posteriors, cycle_lengths, expected_apds, output_directory):
    """Compare the APDs of beats 5 and 6, predicted from 100 draws, with the expected ones.

    Args:
        model_key, data: The problem, as in `RunKey`.
        posteriors: Each run's posterior, by `RunKey`.
        cycle_lengths: The cycle lengths to predict at, in ms.
        expected_apds: The true or recorded APDs, of shape (cycle length, 2).
        output_directory: The directory of the figure.
    """
    expected_apds = np.sort(expected_apds)
    compared = select_compared_posteriors(posteriors, model_key, data)
    options = {"beats": 6, "draws": 100} | (
        REAL_APD_LEVEL if data == "real" else SYNTHETIC_APD_LEVEL
    )
    rows = {"known": {"alternans from": find_alternans_onset(cycle_lengths, expected_apds)}}
    for method, posterior in compared.items():
        median_apds = cx.restitution(posterior, cycle_lengths, **options).branches()[0]
        rows[method] = {
            "alternans from": find_alternans_onset(cycle_lengths, median_apds),
            "RMS error": np.sqrt(np.nanmean((median_apds - expected_apds) ** 2)),
            "blocked": np.sum(np.isnan(median_apds[:, 0]) & np.isfinite(expected_apds[:, 0])),
        }
    title = f"{model_key} {data} APD at {len(cycle_lengths)} cycle lengths, in ms"
    print_section(title, pd.DataFrame(rows).T)
    ax = cx.plots.restitution(compared, cycle_lengths, **options)
    ax.plot(cycle_lengths, expected_apds, "k.")
    ax.figure.savefig(output_directory / f"{model_key}-{data}-apd.png")
