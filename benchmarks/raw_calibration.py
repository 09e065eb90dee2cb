"""How often the 90% intervals of fits to simulated raw recordings hold the truth.

Usage: python benchmarks/raw_calibration.py [CELL_COUNT [FIRST_CELL]]

Each cell is a Mitchell-Schaeffer cell from the priors that it is fitted with. Diffrax paces it for
300 beats at two rates, with a pulse that the fit does not know. Twelve more beats are recorded at
2 kHz, with the cell's own gain, offset and noise, and with stimulus artifacts.
"""

import sys
import warnings

import jax
import numpy as np
import pandas as pd
from harness import time_call

import cardiax as cx
from cardiax.curves.apd import ALTERNANS_THRESHOLD_MS
from cardiax.simulation.protocols import build_pacing_ramp

MODEL = cx.models.mitchell_schaeffer
PRIORS = {
    "tau_in": {"log_uniform": [0.2, 0.45]},
    "tau_out": {"log_uniform": [4.5, 8]},
    "tau_open": {"log_uniform": [30, 100]},
    "tau_close": {"log_uniform": [50, 100]},
    "u_gate": {"uniform": [0.08, 0.2]},
}
"""APDs of about 100 to 200 ms, so that some cells alternate at the faster rate."""
FITTED_CYCLE_LENGTHS_MS = (400, 180)
UNFITTED_CYCLE_LENGTH_MS = 240
REFERENCE_SOLVER = cx.Solver(rule="diffrax")
PACED_BEATS = 300
RECORDED_BEATS = 12
SAMPLE_INTERVAL_MS = 0.5


def pace_cell(params, cycle_length, pulse):
    """Return the times from the first recorded stimulus, the voltage, and each beat's APD90.

    Args:
        params: The cell.
        cycle_length, pulse: The pacing.
    """
    protocol = build_pacing_ramp(cycle_length, PACED_BEATS + RECORDED_BEATS + 1, pulse, pause=10)
    onsets = protocol.onsets[PACED_BEATS:]
    times = onsets[0] + np.arange(-30, RECORDED_BEATS * cycle_length - 5, SAMPLE_INTERVAL_MS)
    with jax.enable_x64(True):
        trace = cx.simulate(MODEL, protocol, params, times, solver=REFERENCE_SOLVER)
    apds = np.ravel(cx.biomarkers(trace, stimuli=onsets[:-1]).apd)
    return times - onsets[0], np.asarray(trace.voltage), apds


def simulate_cell(params, rng):
    """Return the recordings, the true values and the alternans, or None if the cell skips beats.

    Args:
        params: The cell.
        rng: The source of the pulse, the calibration and the noise.
    """
    duration = rng.uniform(1, 2)
    pulse = cx.Pulse(rng.uniform(0.25, 0.45) / duration, duration)
    truth = {**params, "gain": rng.uniform(90, 130), "offset": rng.uniform(-90, -70)}
    noise_sd = rng.uniform(0.5, 2)
    recordings = []
    for cycle_length in FITTED_CYCLE_LENGTHS_MS:
        times, voltage, apds = pace_cell(params, cycle_length, pulse)
        if not np.isfinite(apds).all():
            return None
        is_artifact = (times + 11) % cycle_length < 1.2
        voltage = truth["offset"] + truth["gain"] * voltage + 150 * is_artifact
        voltage += rng.normal(0, noise_sd, len(times))
        recordings.append(cx.Recording.from_arrays(voltage, dt=SAMPLE_INTERVAL_MS, unit="mV"))
    truth["apd"] = pace_cell(params, UNFITTED_CYCLE_LENGTH_MS, pulse)[2][-2:].mean()
    return recordings, truth, np.ptp(apds[-2:])


def fit_cell(index, prior):
    """Fit the cell of this index, and return the posterior probability below each true value.

    Args:
        index: Seeds the cell and its fit. A cell that skips beats is drawn again.
        prior: The joint prior to draw the cell from.
    """
    rng = np.random.default_rng(index)
    cell = None
    while cell is None:
        values = dict(zip(prior.names, prior.sample_parameters(rng, 1)[0], strict=True))
        cell = simulate_cell({name: values[name] for name in MODEL.params}, rng)
    recordings, truth, alternans = cell
    try:
        problem = cx.Problem(MODEL, recordings, PRIORS)
    except cx.InputError as error:  # A few cells of the prior fire by themselves.
        print(f"cell {index}: refused, alternans {alternans:.0f} ms, {error}", flush=True)
        return None
    posterior, seconds = time_call(cx.fit, problem, seed=index)
    apds = cx.restitution(posterior, [UNFITTED_CYCLE_LENGTH_MS], draws=256).apd.mean(axis=-1)
    draws = posterior.sample() | {"apd": apds}
    ranks = {name: np.mean(draws[name] < value) for name, value in truth.items()}
    print(
        f"cell {index}: ranks {np.round(list(ranks.values()), 3)}, alternans {alternans:.0f} ms, "
        f"{seconds:.0f} s, {posterior.failures}, "
        f"APD error {np.nanmean(apds) - truth['apd']:.2f} ms with SD {np.nanstd(apds):.2f}",
        flush=True,
    )
    return ranks | {"alternates": alternans > ALTERNANS_THRESHOLD_MS, "passed": posterior.ok}


def measure_coverage(cell_count=300, first_index=0):
    example = cx.synthesize(MODEL, cx.Pacing(400), solver=cx.Solver())
    prior = cx.Problem(MODEL, example, PRIORS).space
    indices = range(first_index, first_index + cell_count)
    table = pd.DataFrame(filter(None, (fit_cell(index, prior) for index in indices)))
    ranks = table.drop(columns=["alternates", "passed"])
    is_covered = (ranks - 0.5).abs() <= 0.45
    print(f"{cell_count - len(table)} of {cell_count} cells were refused")
    print(f"90% intervals cover\n{is_covered.mean().round(3).to_string()}")
    print(f"{table['passed'].sum()} of {len(table)} fits pass their checks")
    print(f"{table['alternates'].sum()} cells alternate; among them")
    print(is_covered[table["alternates"]].mean().round(3).to_string())


if __name__ == "__main__":
    warnings.simplefilter("ignore", cx.FitWarning)
    measure_coverage(*map(int, sys.argv[1:]))
