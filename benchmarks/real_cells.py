"""Default fits of real recordings, and their predictions.

Usage: python benchmarks/real_cells.py DIRECTORY [PART...]

The parts are series, rates, density, nuts, single, drug and neuron.

docs/performance.md lists the public recordings that DIRECTORY must hold.
"""

import jax
import numpy as np
import pandas as pd
from fits import run_cold_fit
from harness import run_recording_parts, time_call

import cardiax as cx
from cardiax.curves.apd import ApdLevel
from cardiax.recordings.beats import find_beats
from cardiax.simulation.protocols import build_pacing_ramp

MODEL_NAME = "fenton-karma"
FITTED_CYCLE_LENGTHS_MS = (400, 220, 160)
OTHER_FITTED_CYCLE_LENGTHS_MS = (500, 300, 220), (320, 240, 170), (320, 240, 150)
HELD_OUT_CYCLE_LENGTHS_MS = (500, 320, 300, 280, 260, 240, 200)
SHORTEST_CYCLE_LENGTHS_MS = (190, 180, 170, 150, 140, 130, 120)
"""These are predicted too, but are not part of the RMS error."""
REFERENCE_SOLVER = cx.Solver(rule="diffrax", tolerance=1e-7)
MAX_APD_ERROR_MS = 4
SINGLE_RATE_FILES = {
    "zebrafish/zebrafish_onecl.txt": {"dt": 1, "cycle_length": 400},
    "optical_pycardiac/AP_300ms.txt": {},
    "atrial_ehm/control_rec2_1Hz.txt": {},
}
"""Each file's options of `read`."""
DRUG_CYCLE_LENGTH_MS = 1000
"""Assumed, because the files do not state it."""


def get_endocardium_paths(directory, cycle_lengths):
    series_directory = directory / "cardiac" / "endo_20061205"
    return [series_directory / f"ap{cycle_length}b.dat" for cycle_length in cycle_lengths]


def compute_predictive_coverage(posterior):
    is_covered = []
    for prediction in posterior.predict(2000, noise=True):
        lower, upper = np.quantile(prediction.voltage, [0.025, 0.975], axis=0)
        is_covered.extend((lower <= prediction.observed) & (prediction.observed <= upper))
    return np.mean(is_covered)


def report_fitted_rhythms(posterior):
    """Print how many draws keep each recorded pair of APD75s for 200 beats, and how many conduct.

    Args:
        posterior: A fit of raw, paced recordings. Its draws are paced down to each rate, as in an
            experiment, and solved by Diffrax.
    """
    params = posterior.params(128)
    for trial in posterior.problem.trials:
        protocol = build_pacing_ramp(trial.cycle_length, 213, posterior.pulse, pause=10)
        times = protocol.onsets[-3] + np.arange(0, 3 * trial.cycle_length, 0.25)
        with jax.enable_x64(True):
            trace = cx.simulate(posterior.model, protocol, params, times, solver=REFERENCE_SOLVER)
        apds = np.sort(cx.biomarkers(trace, percent=75, stimuli=protocol.onsets[-3:]).apd[:, :2])
        recorded = np.sort(trial.observation.measure_apds(trial, ApdLevel(75), params))
        is_close = np.abs(apds - recorded).max(axis=1) <= MAX_APD_ERROR_MS
        print(
            f"{trial.name}: recorded {recorded.round(1)}, median {np.nanmedian(apds, 0).round(1)}, "
            f"{is_close.mean():.0%} of the draws within {MAX_APD_ERROR_MS} ms"
        )
    is_conducting = np.isfinite(cx.compute_conduction_velocity(posterior, draws=128))
    print(f"{is_conducting.mean():.0%} conduct; failures: {posterior.failures}", flush=True)


def report_held_out_rates(posterior, directory):
    """Print both APD75s at each other rate of the endocardium series, and the RMS error.

    Args:
        posterior: A fit of that series.
        directory: The root of the recordings.
    """
    cycle_lengths = (*HELD_OUT_CYCLE_LENGTHS_MS, *SHORTEST_CYCLE_LENGTHS_MS)
    predicted = np.sort(cx.restitution(posterior, cycle_lengths, percent=75, draws=256).apd)
    errors = {}
    for index, path in enumerate(get_endocardium_paths(directory, cycle_lengths)):
        apds = cx.biomarkers(cx.read(path, dt=1), percent=75).apd[0, :10]
        recorded = np.sort([apds[0::2].mean(), apds[1::2].mean()])
        pairs = predicted[:, index]
        is_blocked = np.isnan(pairs).any(axis=1)
        median = np.median(pairs[~is_blocked], axis=0)
        errors[cycle_lengths[index]] = np.mean(median - recorded)
        print(
            f"{cycle_lengths[index]} ms: recorded {recorded.round(1)}, predicted "
            f"{median.round(1)}, block in {is_blocked.mean():.0%}"
        )
    squared_errors = [errors[length] ** 2 for length in HELD_OUT_CYCLE_LENGTHS_MS]
    print(f"RMS error from 500 to 200 ms: {np.sqrt(np.mean(squared_errors)):.1f} ms")


def fit_other_rates(directory):
    for cycle_lengths in OTHER_FITTED_CYCLE_LENGTHS_MS:
        paths = get_endocardium_paths(directory, cycle_lengths)
        cold_fit = run_cold_fit(*paths, "--dt", 1, "--model", MODEL_NAME)
        print(f"{cycle_lengths}: {cold_fit}")
        report_fitted_rhythms(cold_fit.posterior)


def predict_held_out_rates(directory):
    """Fit three rates of the endocardium series, and predict APD75 at the others.

    Args:
        directory: The root of the recordings.
    """
    paths = get_endocardium_paths(directory, FITTED_CYCLE_LENGTHS_MS)
    cold_fit = run_cold_fit(*paths, "--dt", 1, "--model", MODEL_NAME)
    print(f"three rates: {cold_fit}")
    posterior = cold_fit.posterior
    report_fitted_rhythms(posterior)

    report_held_out_rates(posterior, directory)

    restitution, seconds = time_call(cx.restitution, posterior, np.linspace(500, 110, 40))
    onset = np.nanquantile(restitution.alternans_onset, [0.025, 0.5, 0.975])
    print(f"1000 draws at 40 cycle lengths: {seconds:.1f} s; onset of alternans {onset}")
    coverage = compute_predictive_coverage(posterior)
    print(f"95% predictive intervals hold {coverage:.1%} of the samples")


def compare_sample_densities(directory):
    """Print how posterior widths change with twice the samples a beat, and with another seed.

    Args:
        directory: The root of the recordings.
    """
    paths = get_endocardium_paths(directory, FITTED_CYCLE_LENGTHS_MS)
    data = [cx.read(path, dt=1) for path in paths]

    def compute_widths(samples_per_beat, seed):
        problem = cx.Problem(MODEL_NAME, data, samples_per_beat=samples_per_beat)
        posterior = cx.fit(problem, seed=seed)
        draws = pd.DataFrame({name: values.ravel() for name, values in posterior.draws.items()})
        interval_widths = {
            level: draws.quantile(0.5 + level / 2) - draws.quantile(0.5 - level / 2)
            for level in (0.68, 0.95)
        }
        return pd.DataFrame({**interval_widths, "sd": draws.std()})

    default_widths = [compute_widths(36, seed) for seed in (0, 1)]
    dense_widths = [compute_widths(72, seed) for seed in (0, 1)]
    ratios = {
        "twice the samples": sum(dense_widths) / sum(default_widths),
        "another seed": default_widths[1] / default_widths[0],
    }
    print(pd.concat(ratios, axis=1).round(2))


def fit_series_by_nuts(directory):
    paths = get_endocardium_paths(directory, FITTED_CYCLE_LENGTHS_MS)
    for model_name in ("mitchell-schaeffer", MODEL_NAME):
        cold_fit = run_cold_fit(*paths, "--dt", 1, "--model", model_name, "--method", "nuts")
        divergence_count = cold_fit.posterior.stats["diverging"].sum()
        print(f"{model_name} by NUTS: {cold_fit}, {divergence_count} divergences", flush=True)


def compute_raw_pseudo_r2(posterior, recording):
    """Compute the pseudo-R^2 of the mean predicted beat, on every usable sample of a recording.

    Args:
        posterior: A fit of `recording` alone.
        recording: A raw, paced recording of one sweep.
    """
    (prediction,) = posterior.predict(step=0.25)
    trial = prediction.trial
    time_axis = trial.design.time_axis
    mean_beat = prediction.voltage.mean(axis=0).reshape(time_axis.beat_count, -1).mean(axis=0)
    phase = prediction.time[: len(mean_beat)] - time_axis.get_origin(trial.protocol)

    beats = find_beats(recording.sweeps[0])
    nearest_index = np.abs(beats.time[:, None] - beats.upstrokes).argmin(axis=1)
    sample_phase = beats.time - beats.upstrokes[nearest_index]
    predicted = np.interp(sample_phase, phase, mean_beat, period=trial.cycle_length)[beats.usable]
    observed = recording.voltage[beats.usable]
    return 1 - np.mean((predicted - observed) ** 2) / observed.var()


def fit_single_rates(directory):
    for name, read_options in SINGLE_RATE_FILES.items():
        recording = cx.read(directory / "cardiac" / name, **read_options)
        posterior, seconds = time_call(cx.fit, cx.Problem(MODEL_NAME, recording))
        print(
            f"{name}: pseudo-R^2 {compute_raw_pseudo_r2(posterior, recording):.4f}, "
            f"ESS {min(posterior.ess.values()):.0f}, passed {posterior.ok}, {seconds:.0f} s",
            flush=True,
        )
        report_fitted_rhythms(posterior)


def fit_drug_effect(directory):
    """Fit a cell before and after a drug, and try each candidate parameter as the only target.

    Args:
        directory: The root of the recordings.
    """
    cell_directory = directory / "cardiac" / "ipsc_christini"
    data = {
        name: cx.read(cell_directory / f"{name}-drug_paced.csv", cycle_length=DRUG_CYCLE_LENGTH_MS)
        for name in ("pre", "post")
    }
    print({name: cx.biomarkers(recording).apd.round(1) for name, recording in data.items()})
    candidates = ["tau_r", "tau_si", "tau_w_plus"]
    problem = cx.Problem(MODEL_NAME, data, differ=[*candidates, "tau_d", "offset"])
    posterior, seconds = time_call(cx.fit, problem)
    print(posterior, cx.contrast(posterior).to_string(), f"{seconds:.0f} s", sep="\n")
    for name in candidates:
        optimum = cx.optimize(cx.Problem(MODEL_NAME, data, differ=[name, "offset"]), starts=64)[0]
        print(f"{name} alone: pseudo-R^2 {optimum.pseudo_r2:.3f}")


def fit_neuron(directory):
    problem = cx.Problem("hodgkin-huxley", cx.read(directory / "neuron" / "File_axon_5.abf"))
    posterior, seconds = time_call(cx.fit, problem)
    print(posterior, posterior.band(trial=8), f"{seconds:.0f} s", sep="\n")


PARTS = {
    "series": predict_held_out_rates,
    "rates": fit_other_rates,
    "density": compare_sample_densities,
    "nuts": fit_series_by_nuts,
    "single": fit_single_rates,
    "drug": fit_drug_effect,
    "neuron": fit_neuron,
}

if __name__ == "__main__":
    run_recording_parts(PARTS, __doc__)
