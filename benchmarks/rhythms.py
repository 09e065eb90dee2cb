"""Default fits of raw recordings of irregular rhythms: their time, coverage and capture.

Usage: python benchmarks/rhythms.py [CELL_COUNT [FIRST_CELL [PROTOCOL ...]]]

Each cell is a Mitchell-Schaeffer cell, whose equations SciPy solves. It is recorded at 2 kHz, with
its own pulse, gain, offset and noise, and with stimulus artifacts. The recording begins after
pacing that the fit does not know. Even cells give the fit their stimulus times, and odd cells only
their artifacts. The fit has the default priors.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

import cardiax as cx

PARAMETER_RANGES = {
    "tau_in": (0.2, 0.35),
    "tau_out": (5, 8),
    "tau_open": (60, 150),
    "tau_close": (90, 160),
    "u_gate": (0.1, 0.16),
}
SAMPLE_INTERVAL_MS = 0.5
UNRECORDED_BEATS = 6


def build_s1s2_intervals(apd, rng):
    intervals = [[2.4 * apd] * 5 + [fraction * apd] for fraction in (1.6, 1.3, 1.15, 1.05, 0.8)]
    return np.concatenate([[2.4 * apd] * UNRECORDED_BEATS, *intervals, [2.4 * apd] * 2])


def build_dynamic_intervals(apd, rng):
    fractions = (2.5, 2.5, 2, 1.7, 1.5, 1.35, 1.2, 1.1, 1.0, 0.9, 0.8)
    return apd * np.repeat(fractions, 10)


def build_random_intervals(apd, rng):
    return apd * rng.uniform(0.7, 2, UNRECORDED_BEATS + 40)


def build_block_intervals(apd, rng):
    return np.full(UNRECORDED_BEATS + 24, 0.7 * apd)


PROTOCOLS = {
    "s1s2": build_s1s2_intervals,
    "dynamic": build_dynamic_intervals,
    "random": build_random_intervals,
    "block": build_block_intervals,
}
"""Each maps the APD of a rested cell, and a random generator, to the intervals in ms."""


def solve_cell(params, stimuli, amplitude, duration, times):
    """Return the voltage at `times` of a cell that gets square pulses at `stimuli`."""

    def compute_rates(_, state, current):
        u, h = state
        inward = h * u**2 * (1 - u) / params["tau_in"]
        h_rate = (1 - h) / params["tau_open"] if u < params["u_gate"] else -h / params["tau_close"]
        return inward - u / params["tau_out"] + current, h_rate

    edges = np.append(np.column_stack([stimuli, stimuli + duration]), times[-1] + 1)
    voltage = np.zeros(len(times))
    state = [0, 1]
    for index in range(len(edges) - 1):
        span = edges[index : index + 2]
        current = 0 if index % 2 else amplitude
        solution = solve_ivp(
            compute_rates, span, state, "LSODA", None, True, args=(current,), rtol=1e-7, atol=1e-9
        )
        samples = slice(*times.searchsorted(span))
        if samples.stop > samples.start:
            voltage[samples] = solution.sol(times[samples])[0]
        state = solution.y[:, -1]
    return voltage


def record_cell(protocol_name, index):
    """Return the recording of one cell under one protocol, and its true values."""
    rng = np.random.default_rng(index)
    truth = {name: rng.uniform(*bounds) for name, bounds in PARAMETER_RANGES.items()}
    truth |= {"gain": rng.uniform(90, 130), "offset": rng.uniform(-90, -70)}
    duration = rng.uniform(1, 2)
    amplitude = rng.uniform(0.3, 0.7) / duration
    noise_sd = rng.uniform(0.5, 2)
    apd = truth["tau_close"] * np.log(truth["tau_out"] / (4 * truth["tau_in"]))
    stimuli = np.append(0, PROTOCOLS[protocol_name](apd, rng).cumsum())
    times = np.arange(stimuli[UNRECORDED_BEATS] - 40, stimuli[-1] + 1.5 * apd, SAMPLE_INTERVAL_MS)

    voltage = truth["offset"] + truth["gain"] * solve_cell(
        truth, stimuli, amplitude, duration, times
    )
    elapsed = times - stimuli[stimuli.searchsorted(times, side="right") - 1]
    voltage += np.select([elapsed < 0.5, elapsed < 1], [150, -80])
    voltage += rng.normal(0, noise_sd, len(times))
    known_stimuli = None if index % 2 else stimuli[UNRECORDED_BEATS:]
    return cx.Recording.from_arrays(voltage, time=times, stimuli=known_stimuli, unit="mV"), truth


def fit_cell(protocol_name, index):
    """Fit one cell, and return whether each 90% interval holds the truth, and the checks."""
    recording, truth = record_cell(protocol_name, index)
    start = time.process_time()
    problem = cx.Problem(cx.models.mitchell_schaeffer, recording)
    posterior = cx.fit(problem, seed=index, progress=False)
    seconds = time.process_time() - start
    draws = posterior.sample()
    ranks = {name: float(np.mean(draws[name] < value)) for name, value in truth.items()}
    (capture,) = (check for check in posterior.checks if check.name == "capture")
    print(
        f"{protocol_name} {index}: ranks {np.round(list(ranks.values()), 3)}, capture "
        f"{capture.value:.2f}, {seconds:.0f} s of processor time, "
        f"{posterior.info['simulations']} simulations, {posterior.failures}",
        flush=True,
    )
    is_covered = {name: abs(rank - 0.5) <= 0.45 for name, rank in ranks.items()}
    return is_covered | {"capture": capture.passed, "ok": posterior.ok, "cpu_seconds": seconds}


def measure_coverage(cell_count=10, first_index=0, *protocol_names):
    indices = range(int(first_index), int(first_index) + int(cell_count))
    # The protocols take turns, so the log of an interrupted run has as many cells of each.
    table = pd.DataFrame(
        {"protocol": name} | fit_cell(name, index)
        for index in indices
        for name in protocol_names or PROTOCOLS
    )
    print(table.groupby("protocol", sort=False).mean().T.round(2).to_string())


if __name__ == "__main__":
    warnings.simplefilter("ignore", cx.FitWarning)
    measure_coverage(*sys.argv[1:])
