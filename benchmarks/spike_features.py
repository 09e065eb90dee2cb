"""Spike features of real neurons against eFEL, and default fits of the Pospischil model to them.

Usage: python benchmarks/spike_features.py DIRECTORY [PART...]

The parts are efel, which needs `pip install efel`, and fits. DIRECTORY is that of real_cells.py.
"""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
from harness import run_recording_parts, time_call

import cardiax as cx
from cardiax.problem.spike_checks import check_spike_counts

EFEL_FILES = ("File_axon_5.abf", "171116sh_0018.abf")
"""Their spikes suit eFEL's fixed threshold."""
HELD_OUT_SWEEPS = {
    "File_axon_5.abf": (3, 7),
    "171116sh_0018.abf": (7, 13),
    "190619B_0003.abf": (5, 8),
    "171116sh_0016.abf": (3, 9),
}
SEEDS = range(3)
PREDICTED_DRAWS = 63
EFEL_FEATURES = {
    "spike_count": ("spike_count_stimint", np.sum),
    "latency": ("time_to_first_spike", np.mean),
    "mean_interval": ("all_ISI_values", np.mean),
    "adaptation": ("adaptation_index", np.mean),
    "height": ("peak_voltage", lambda values: values[0]),
    "width": ("AP_width_between_threshold", lambda values: values[0]),
    "ahp": ("min_between_peaks_values", lambda values: values[0]),
    "steady_voltage": ("steady_state_voltage_stimend", np.mean),
}
"""For each feature, eFEL's name and the reduction of its values."""


def measure_with_efel(time, voltage, start, stop):
    """Return eFEL's features of one epoch.

    Args:
        time, voltage: The samples of the sweep.
        start, stop: The limits of the epoch.
    """
    import efel

    efel.set_setting("interp_step", float(time[1] - time[0]))
    efel.set_setting("spike_skipf", 0.0)
    is_inside = (time >= start - 1) & (time <= stop + 0.1)
    trace = {"T": time[is_inside], "V": voltage[is_inside], "stim_start": [start]}
    names = [name for name, _ in EFEL_FEATURES.values()]
    (values,) = efel.get_feature_values([trace | {"stim_end": [stop]}], names, raise_warnings=False)
    return {
        feature: np.nan if values[name] is None or not len(values[name]) else reduce(values[name])
        for feature, (name, reduce) in EFEL_FEATURES.items()
    }


def compare_with_efel(directory):
    for file_name in EFEL_FILES:
        recording = cx.read(directory / "neuron" / file_name)
        table = cx.measure_spike_features(recording)
        rows = []
        for (index, _), epoch in table.iterrows():
            sweep = recording.sweeps[index]
            rows.append(measure_with_efel(sweep.time, sweep.voltage, epoch["start"], epoch["stop"]))
        errors = (table[list(EFEL_FEATURES)] - pd.DataFrame(rows, table.index)).abs()
        print(file_name, errors.agg(["count", "median", "max"]).round(4).to_string(), sep="\n")


def predict_spike_counts(posterior, sweep):
    """Count the upward crossings of 0 mV in a whole sweep, by the simulator with fixed steps.

    Args:
        posterior: The fit.
        sweep: Supplies the current and the sample times.
    """
    time = sweep.time - sweep.time[0]
    is_edge = np.diff(sweep.current, prepend=np.inf) != 0
    protocol = cx.Clamp(time[is_edge], sweep.current[is_edge])
    return count_crossings(posterior.simulate(protocol, time[::2], draws=PREDICTED_DRAWS).voltage)


def count_crossings(voltage):
    return np.sum((voltage[..., :-1] < 0) & (voltage[..., 1:] >= 0), axis=-1)


def fit_cells(directory):
    for file_name, held_out_indices in HELD_OUT_SWEEPS.items():
        recording = cx.read(directory / "neuron" / file_name)
        sweeps = recording.sweeps
        fitted = tuple(sweep for i, sweep in enumerate(sweeps) if i not in held_out_indices)
        problem = cx.Problem("pospischil", replace(recording, sweeps=fitted))
        recorded = np.array([count_crossings(sweep.voltage) for sweep in sweeps])
        for seed in SEEDS:
            start_cpu_time = time.process_time()
            posterior, seconds = time_call(cx.fit, problem, seed=seed)
            cpu_seconds = time.process_time() - start_cpu_time
            counts = np.median([predict_spike_counts(posterior, x) for x in sweeps], axis=1)
            print(
                f"{file_name}, seed {seed}: ok={posterior.ok}, {seconds:.0f} s, "
                f"{cpu_seconds:.0f} s of CPU, without sweeps {held_out_indices}",
                f"recorded {recorded}, predicted {counts.astype(int)}",
                check_spike_counts(recording.sweep_names, recorded, counts).message,
                sep="\n",
            )


PARTS = {"efel": compare_with_efel, "fits": fit_cells}

if __name__ == "__main__":
    run_recording_parts(PARTS, __doc__)
