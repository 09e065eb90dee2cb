"""Default fits of the built-in cardiac models.

Usage: python benchmarks/models.py DIRECTORY [PART...]

The parts are dome, and the name of each model that is fitted to the endocardial series.

docs/performance.md lists the public recordings that DIRECTORY must hold.
"""

import time
from functools import partial

import numpy as np
from harness import run_recording_parts, time_call
from real_cells import FITTED_CYCLE_LENGTHS_MS, get_endocardium_paths

import cardiax as cx

SERIES_MODEL_NAMES = ("bueno-orovio", "corrado-niederer", "aliev-panfilov")
DOME_PROTOCOLS = (cx.Pacing(600, beats=2), cx.Pacing(330, beats=3))
DOME_NOISE_SD = 0.02


def report_fit(model_name, data):
    """Fit by default, and print the time, the goodness of fit and each failed check.

    Args:
        model_name: The name of a built-in model.
        data: As in `Problem`.
    """
    start_cpu_seconds = time.process_time()
    posterior, seconds = time_call(cx.fit, cx.Problem(model_name, data))
    print(
        f"{model_name}: {seconds:.0f} s, {time.process_time() - start_cpu_seconds:.0f} s of CPU, "
        f"pseudo-R^2 {np.median(posterior.stats['pseudo_r2']):.4f}, "
        f"sigma {np.median(posterior.draws['sigma']):.4f}, "
        f"log evidence {posterior.info.get('log_evidence', np.nan):.1f}",
        *(posterior.failures or ["All checks passed."]),
        sep="\n  ",
    )
    return posterior


def fit_series(model_name, directory):
    paths = get_endocardium_paths(directory, FITTED_CYCLE_LENGTHS_MS)
    report_fit(model_name, [cx.read(path, dt=1) for path in paths])


def fit_simulated_dome(directory):
    """Fit the epicardial cell, which has a notch and a dome, by its model and by Fenton-Karma."""
    model = cx.models.bueno_orovio
    data = cx.synthesize(model, DOME_PROTOCOLS, sigma=DOME_NOISE_SD)
    posterior = report_fit(model.name, data)
    for name in model.priors:
        lower, upper = np.quantile(posterior.draws[name], [0.025, 0.975])
        remark = "" if lower <= model.params[name] <= upper else ", outside"
        print(f"  {name}: true {model.params[name]:.3g}, 95% in {lower:.3g} to {upper:.3g}{remark}")
    report_fit("fenton-karma", data)


PARTS = {
    **{name: partial(fit_series, name) for name in SERIES_MODEL_NAMES},
    "dome": fit_simulated_dome,
}

if __name__ == "__main__":
    run_recording_parts(PARTS, __doc__)
