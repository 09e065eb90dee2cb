"""Inputs for the cases of sweep.py. No test or other benchmark uses them.

Files are written to the working directory.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

import cardiax as cx

MODEL_NAME = "mitchell-schaeffer"
TRUE_PARAMS = {"tau_in": 0.22, "tau_out": 5.1, "tau_open": 95.0, "tau_close": 118.0, "u_gate": 0.16}
MODEL_FILE = "cell.mmt"
FIT_FILE = "fit.nc"
ABC_FILE = "abc.nc"
CONDITIONS_FILE = "conditions.nc"
MODEL_SOURCE = """[[model]]
cell.V = -83
cell.h = 1
[cell]
t = 0 [ms] bind time
    in [ms]
pace = 0 bind pace
g_in = 4.5
g_out = 0.2
i_stim = -70 * pace
u = (V + 83) / 115
dot(V) = 115 * (g_in * h * u^2 * (1 - u) - g_out * u) - i_stim
    in [mV]
    label membrane_potential
dot(h) = (1 / (1 + exp((V + 65) / 2)) - h) / 110
[[protocol]]
1 10 1 1000 0
"""
ELECTRODE_COUNT = 40

rng = np.random.default_rng(2027)


def write_shared_files():
    """Write the model file and the posteriors that several cases read."""
    Path(MODEL_FILE).write_text(MODEL_SOURCE)
    data = {"control": synthesize_recording(2), "drug": synthesize_recording(1, tau_close=140.0)}
    cx.fit(cx.Problem(MODEL_NAME, data, differ=["tau_close"])).save(CONDITIONS_FILE)
    cx.fit(build_problem(3), draws=40_000).save(FIT_FILE)
    cx.abc_smc(build_problem(3)).save(ABC_FILE)


def build_protocols(rate_count):
    return [cx.Pacing(cycle_length) for cycle_length in np.linspace(330, 620, rate_count)]


def synthesize_recording(rate_count, **changed_params):
    params = TRUE_PARAMS | changed_params
    solver = cx.Solver(refine=8)
    return cx.synthesize(MODEL_NAME, build_protocols(rate_count), params, sigma=0.02, solver=solver)


def build_problem(rate_count):
    return cx.Problem(MODEL_NAME, synthesize_recording(rate_count))


def load_posterior(draw_count=4000):
    """Load the shared fit, with its four chains truncated.

    Args:
        draw_count: The number of draws of all chains together.
    """
    posterior = cx.load(FIT_FILE)

    def truncate_chains(arrays):
        return {name: values[:, : draw_count // 4] for name, values in arrays.items()}

    return replace(
        posterior, draws=truncate_chains(posterior.draws), stats=truncate_chains(posterior.stats)
    )


def write_raw_file(seconds, path="raw.csv"):
    """Write a noisy recording in mV at 10 kHz, and return its path.

    Args:
        seconds: Its duration.
        path: The file to write.
    """
    time = np.arange(0, 1000 * seconds, 0.1)
    time_since_upstroke = (time - 30) % 470
    upstroke = np.clip(time_since_upstroke, 0, 1)
    repolarization = np.exp(-((time_since_upstroke / 190) ** 6) - time_since_upstroke / 600)
    voltage = -82 + 112 * upstroke * repolarization + rng.normal(0, 0.8, time.size)
    table = np.column_stack([time, voltage])
    np.savetxt(path, table, "%.2f", ",", header="time (ms),Vm (mV)", comments="")
    return path


def write_prepared_file(rate_count, path="cell.csv"):
    recording = synthesize_recording(rate_count, tau_close=rng.uniform(100, 130))
    blocks = [
        np.column_stack(np.broadcast_arrays(sweep.cycle_length, sweep.time, sweep.voltage))
        for sweep in recording.sweeps
    ]
    np.savetxt(path, np.vstack(blocks), delimiter=",", header="cycle_length,time,u", comments="")
    return path


def write_cell_directory(cell_count):
    directory = Path(f"cells{cell_count}")
    directory.mkdir(exist_ok=True)
    for index in range(cell_count):
        write_prepared_file(2, directory / f"{index}.csv")
    return directory


def generate_curves(curve_count):
    frequencies = rng.normal(1, 0.05, (curve_count, 1))
    amplitudes = rng.normal(1, 0.1, (curve_count, 1))
    return amplitudes * np.sin(np.linspace(0, 9, 400) * frequencies)


def generate_culture_spikes(minutes):
    """Return the spike times of each electrode and the stimulus times, in ms.

    Args:
        minutes: The approximate duration of the recording.
    """
    stimuli = np.cumsum(600 + rng.exponential(2400, 20 * minutes))
    spikes = []
    for response_probability in np.linspace(0, 0.7, ELECTRODE_COUNT):
        effective_stimuli = stimuli[rng.random(len(stimuli)) < response_probability]
        background = rng.uniform(0, stimuli[-1], 30 * minutes)
        evoked = effective_stimuli + rng.exponential(25, len(effective_stimuli))
        spikes.append(np.append(background, evoked))
    return spikes, stimuli
