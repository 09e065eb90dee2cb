"""Recovery of a known cell from voltage with calcium, and from traces with lists of APDs.

Usage: python benchmarks/signals.py CELL_COUNT [PART...]

The parts are calcium and apds. SciPy simulates each cell, with its own copy of the equations.
"""

import sys
import time

import numpy as np
from harness import select_parts
from scipy.integrate import solve_ivp

import cardiax as cx

MS = cx.models.mitchell_schaeffer
CALCIUM_PARAMS = {"tau_release": 40.0, "tau_uptake": 90.0}
CALCIUM_CALIBRATION = {"calcium.gain": 900.0, "calcium.offset": 1500.0}
SAMPLE_INTERVAL_MS = 0.5
PACED_BEATS = 16
RECORDED_BEATS = 10
LEAD_MS = 50.0
APD_SD_MS = 1.0


def compute_derivatives(y, p, current, g):
    calcium_rate = y.u * y.h * (1 - y.ca) / p.tau_release - y.ca / p.tau_uptake
    return {**MS.field(y, p, current, g), "ca": calcium_rate}


CALCIUM_MODEL = cx.Model(
    compute_derivatives,
    name="mitchell-schaeffer-calcium",
    initial={**MS.initial, "ca": 0.0},
    switches=MS.switches,
    params={**MS.params, **CALCIUM_PARAMS},
    priors={**MS.priors, **{name: {"log_uniform": [10, 400]} for name in CALCIUM_PARAMS}},
    stimulus=MS.stimulus,
    trigger_stimulus=MS.trigger_stimulus,
    units={**MS.units, **dict.fromkeys(CALCIUM_PARAMS, "ms")},
)


def draw_cell(rng):
    return {name: value * rng.lognormal(0, 0.1) for name, value in CALCIUM_MODEL.params.items()}


def simulate_cell(cell, cycle_length, amplitude):
    """Return u and ca over the last `RECORDED_BEATS`, from `LEAD_MS` before their first stimulus.

    Args:
        cell: The parameters.
        cycle_length: The pacing interval in ms.
        amplitude: That of the pulse, which lasts 1 ms.
    """

    def compute_rates(_, states, current):
        u, h, ca = states
        return [
            h * u**2 * (1 - u) / cell["tau_in"] - u / cell["tau_out"] + current,
            -h / cell["tau_close"] if u > cell["u_gate"] else (1 - h) / cell["tau_open"],
            u * h * (1 - ca) / cell["tau_release"] - ca / cell["tau_uptake"],
        ]

    states = [0.0, 1.0, 0.0]
    pieces = []
    for _ in range(PACED_BEATS):
        for duration, current in ((1, amplitude), (cycle_length - 1, 0)):
            times = np.arange(0, duration + SAMPLE_INTERVAL_MS / 2, SAMPLE_INTERVAL_MS)
            options = {"t_eval": times, "args": (current,), "rtol": 1e-8, "atol": 1e-10}
            values = solve_ivp(compute_rates, (0, duration), states, "LSODA", **options).y
            pieces.append(values[:, :-1])
            states = values[:, -1]
    sample_count = round((RECORDED_BEATS * cycle_length + LEAD_MS) / SAMPLE_INTERVAL_MS)
    return np.hstack(pieces)[::2, -sample_count:]


def record_cell(cell, cycle_length, rng, has_calcium):
    u, ca = simulate_cell(cell, cycle_length, MS.trigger_stimulus)
    gain, offset = CALCIUM_CALIBRATION.values()
    return cx.Recording.from_arrays(
        rng.normal(-82 + 115 * u, 1.0),
        dt=SAMPLE_INTERVAL_MS,
        unit="mV",
        name=f"cl{cycle_length}",
        signals={"calcium": rng.normal(offset + gain * ca, 12.0)} if has_calcium else None,
    )


def measure_apd90(cell, cycle_length):
    """Return the last beat's time from half its amplitude to 90% repolarization, in ms."""
    u, _ = simulate_cell(cell, cycle_length, MS.stimulus)
    u = u[-round(cycle_length / SAMPLE_INTERVAL_MS) :]
    times = SAMPLE_INTERVAL_MS * np.arange(len(u))
    peak = u.argmax()
    heights = (u - u[0]) / (u[peak] - u[0])
    start = np.interp(0.5, heights[: peak + 1], times[: peak + 1])
    return np.interp(-0.1, -heights[peak:], times[peak:]) - start


def build_calcium_problem(cell, rng):
    recordings = [record_cell(cell, length, rng, has_calcium=True) for length in (1000, 650)]
    problem = cx.Problem(CALCIUM_MODEL, recordings, observe={"voltage": "u", "calcium": "ca"})
    return problem, cell | CALCIUM_CALIBRATION


def build_apd_problem(cell, rng):
    apds = {x: rng.normal(measure_apd90(cell, x), APD_SD_MS) for x in (800, 650, 550, 450)}
    problem = cx.Problem(MS, [record_cell(cell, 1000, rng, has_calcium=False), cx.Durations(apds)])
    return problem, {name: cell[name] for name in MS.params}


def report_recovery(build_problem, cell_count):
    """Print each fit's medians beside the truth, and how often a 90% interval covers that.

    Args:
        build_problem: Maps a cell and a random generator to a problem and its true parameters.
        cell_count: The number of cells, each with its own seed.
    """
    is_covered = []
    for seed in range(cell_count):
        rng = np.random.default_rng(seed)
        problem, truth = build_problem(draw_cell(rng), rng)
        start_time = time.process_time()
        posterior = cx.fit(problem, seed=seed, progress=False)
        print(f"Cell {seed}: {time.process_time() - start_time:.0f} s of CPU, {posterior.failures}")
        for name, value in truth.items():
            lower, median, upper = np.quantile(posterior[name], [0.05, 0.5, 0.95])
            print(f"  {name} {value:.4g}: {median:.4g} ({lower:.4g} to {upper:.4g})", flush=True)
            is_covered.append(lower <= value <= upper)
    print(f"{sum(is_covered)} of {len(is_covered)} 90% intervals cover the truth")


PARTS = {"calcium": build_calcium_problem, "apds": build_apd_problem}

if __name__ == "__main__":
    for part in select_parts(PARTS, sys.argv[2:]):
        report_recovery(part, int(sys.argv[1]))
