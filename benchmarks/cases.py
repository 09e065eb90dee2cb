"""The cases of sweep.py. Each builds an input of size `n`, and returns the call to time."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from case_inputs import (
    ABC_FILE,
    CONDITIONS_FILE,
    ELECTRODE_COUNT,
    MODEL_FILE,
    MODEL_NAME,
    TRUE_PARAMS,
    build_problem,
    build_protocols,
    generate_culture_spikes,
    generate_curves,
    load_posterior,
    rng,
    write_cell_directory,
    write_prepared_file,
    write_raw_file,
)

import cardiax as cx

PRC_PULSE = {"amplitude": 12, "duration": 2}


class Case(NamedTuple):
    """One row of the table.

    Attributes:
        usual_size: A typical size of the input.
        unit: What the size counts.
        prepare_call: Takes a size, and returns a function without arguments.
    """

    usual_size: int
    unit: str
    prepare_call: Callable


CASES: dict[str, Case] = {}


def add_case(name, usual_size, unit, prepare_call):
    CASES[name] = Case(usual_size, unit, prepare_call)


def add_posterior_case(name, prepare_call):
    add_case(name, 4000, "draws", lambda n: prepare_call(load_posterior(n)))


def add_recording_case(name, prepare_call):
    add_case(name, 30, "s at 10 kHz", lambda n: prepare_call(write_raw_file(n)))


def add_culture_case(function_name, *args):
    def prepare_call(minutes):
        data = cx.sensors.bin_spikes(*generate_culture_spikes(minutes))
        return partial(getattr(cx.sensors, function_name), data, *args)

    add_case(f"sensors.{function_name}", 60, "minutes", prepare_call)


def prepare_command(*arguments):
    command = [Path(sys.executable).with_name("cardiax"), *arguments]
    return partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)


def prepare_plot(plot, *args):
    return lambda: plot(*args).figure.savefig("figure.png")  # saving forces the rendering


def prepare_repeated_call(function, count):
    return lambda: [function() for _ in range(count)]


# The next three take a name, so that defining a case does not import its function.
def prepare_method(method_name, rate_count):
    return partial(getattr(cx, method_name), build_problem(rate_count))


def prepare_curve_statistic(function_name, curve_count):
    return partial(getattr(cx, function_name), generate_curves(curve_count))


def prepare_posterior_plot(plot_name, posterior):
    return prepare_plot(getattr(cx.plots, plot_name), posterior)


def prepare_simulation(model, cell_count):
    model = cx.models.get_model(model)
    name = next(iter(model.priors))
    params = {name: model.params[name] * rng.uniform(0.9, 1.1, cell_count)}
    times = np.arange(0, 2350.0, 2)
    return lambda: np.asarray(cx.simulate(model, cx.Pacing(470, 5), params, times).voltage)


def prepare_load(posterior):
    posterior.save("copy.nc")
    return partial(cx.load, "copy.nc")


def compute_adjoint():
    return cx.prc.adjoint("morris-lecar", current=110)


def prepare_pulse_experiment(trial_count):
    oscillator = compute_adjoint()
    onsets = rng.uniform(0, oscillator.period - PRC_PULSE["duration"], trial_count)
    return partial(cx.prc.simulate_pulses, oscillator, onsets, sigma=1.5, **PRC_PULSE)


def prepare_pulse_estimate(trial_count):
    simulate_intervals = prepare_pulse_experiment(trial_count)
    oscillator, onsets = simulate_intervals.args
    intervals = simulate_intervals()
    return partial(
        cx.prc.from_pulses, onsets, intervals, unperturbed=oscillator.period, **PRC_PULSE
    )


def estimate_from_pulses(trial_count):
    return prepare_pulse_estimate(trial_count)()


def prepare_spike_experiment(trial_count):
    current = rng.normal(0, 10, (trial_count, 30_000))
    return partial(cx.prc.simulate_spikes, compute_adjoint(), current, dt=0.1, sigma=1)


def prepare_spike_estimate(trial_count):
    simulate_spikes = prepare_spike_experiment(trial_count)
    _, current = simulate_spikes.args
    return partial(cx.prc.from_spikes, simulate_spikes(), current, dt=0.1)


def prepare_prc_baselines(trial_count):
    estimate_prc = prepare_spike_estimate(trial_count)
    trials = estimate_prc().trials
    baselines = cx.prc.baselines
    return lambda: (
        baselines.least_squares(trials),
        baselines.gaussian_prior(trials),
        baselines.weighted_average(*estimate_prc.args, dt=0.1),
    )


def prepare_molecular_sensors(input_count):
    concentrations = np.linspace(0, 40, input_count)
    factories = (cx.sensors.mwc_receptor, cx.sensors.adair, cx.sensors.chemotaxis_cluster)

    def analyze_sensors():
        sensors = [create_sensor(concentrations) for create_sensor in factories]
        return [(sensor.capacity(), sensor.estimator()) for sensor in sensors]

    return analyze_sensors


def prepare_group_comparison(culture_count):
    groups = {name: rng.random(culture_count) for name in "abc"}
    return partial(cx.sensors.compare_groups, groups)


def prepare_sensor_plots(minutes):
    sensors = cx.sensors
    plots = cx.plots.sensors
    data = sensors.bin_spikes(*generate_culture_spikes(minutes))
    receptor = sensors.lac_repressor()
    decoding = sensors.decode(data)
    groups = {name: rng.random(minutes) for name in "ab"}
    calls = [
        prepare_plot(plots.response, receptor),
        prepare_plot(plots.error, receptor.estimator(), receptor.capacity()),
        prepare_plot(plots.raster, data),
        prepare_plot(plots.couplings, sensors.Ising(np.eye(ELECTRODE_COUNT + 1))),
        prepare_plot(plots.selection, sensors.select_electrodes(data, 3)),
        prepare_plot(plots.confusion, decoding),
        prepare_plot(plots.roc, decoding),
        prepare_plot(plots.sweep, sensors.sweep_shift(data, [0, 100])),
        prepare_plot(plots.groups, sensors.compare_groups(groups)),
    ]
    return lambda: [call() for call in calls]


def prepare_fit_command(rate_count):
    path = write_prepared_file(rate_count)
    return prepare_command("fit", path, "--model", MODEL_NAME, "--overwrite", "--out", "out")


def prepare_cohort_command(cell_count):
    cells = write_cell_directory(cell_count)
    return prepare_command("cohort", cells, "--model", MODEL_NAME, "--out", f"cohort{cell_count}")


# Simulation, reading and fitting
add_case("simulate", 1000, "cells", partial(prepare_simulation, MODEL_NAME))
add_case(
    "load_model", 1, "files", partial(prepare_repeated_call, lambda: cx.load_model(MODEL_FILE))
)
add_case(
    "simulate, imported", 1000, "cells", lambda n: prepare_simulation(cx.load_model(MODEL_FILE), n)
)
add_case(
    "synthesize",
    3,
    "rates",
    lambda n: partial(cx.synthesize, MODEL_NAME, build_protocols(n), TRUE_PARAMS),
)
add_recording_case("read", lambda path: partial(cx.read, path))
add_recording_case("biomarkers", lambda path: partial(cx.biomarkers, cx.read(path)))
add_recording_case("Problem", lambda path: partial(cx.Problem, MODEL_NAME, cx.read(path)))
for name in ("optimize", "fit", "smc", "nuts", "abc_smc", "hybrid"):
    add_case(name, 2, "rates", partial(prepare_method, name))
add_case(
    "fit_cohort", 2, "cells", lambda n: partial(cx.fit_cohort, MODEL_NAME, write_cell_directory(n))
)

# Posteriors and their analysis
add_posterior_case("summary", lambda posterior: posterior.summary)
add_posterior_case("save", lambda posterior: partial(posterior.save, "copy.nc"))
add_posterior_case("load", prepare_load)
add_posterior_case("to_arviz", lambda posterior: posterior.to_arviz)
add_case("predict", 200, "draws", lambda n: partial(load_posterior().predict, n, step=1.0))
add_case(
    "Posterior.simulate",
    200,
    "draws",
    lambda n: partial(load_posterior().simulate, cx.S1S2(470, 300), draws=n),
)
add_posterior_case(
    "export_table", lambda posterior: partial(cx.export_table, posterior, "table.csv")
)
add_posterior_case(
    "export_model", lambda posterior: partial(cx.export_model, posterior, "cell.cellml")
)
add_case("Posterior.band", 4000, "draws", lambda n: partial(load_posterior(n).band, draws=n))
add_posterior_case("identifiability", lambda posterior: partial(cx.identifiability, posterior))
add_posterior_case("compare", lambda posterior: partial(cx.compare, [posterior, cx.load(ABC_FILE)]))
add_case(
    "contrast", 400, "draws", lambda n: partial(cx.contrast, cx.load(CONDITIONS_FILE), draws=n)
)
add_case(
    "restitution",
    10,
    "rates",
    lambda n: partial(cx.restitution, load_posterior(), np.linspace(650, 240, n)),
)
add_case(
    "compute_conduction_velocity",
    32,
    "draws",
    lambda n: partial(cx.compute_conduction_velocity, load_posterior(), [500, 300], draws=n),
)
for name in ("band", "band_depth", "functional_median", "outlying_curves"):
    add_case(name, 2000, "curves", partial(prepare_curve_statistic, name))

# Figures
for name in ("fit", "residuals", "marginals", "pairs", "pseudo_r2", "bands", "restitution"):
    add_posterior_case(f"plots.{name}", partial(prepare_posterior_plot, name))
for name in ("conduction_velocity", "enlarge_beat", "overlay_rates"):
    add_posterior_case(f"plots.{name}", partial(prepare_posterior_plot, name))
add_posterior_case(
    "plots.qq", lambda posterior: prepare_plot(cx.plots.qq, [posterior, cx.load(ABC_FILE)])
)
add_case(
    "plots.generations",
    1,
    "runs",
    lambda n: prepare_plot(cx.plots.generations, [cx.load(ABC_FILE)] * n),
)
add_case(
    "plots.functional_boxplot",
    500,
    "curves",
    lambda n: prepare_plot(cx.plots.functional_boxplot, generate_curves(n)),
)
add_posterior_case(
    "plots.report", lambda posterior: partial(cx.plots.report, posterior, "report.html")
)

# Phase response curves
add_case("prc.adjoint", 1, "cells", partial(prepare_repeated_call, compute_adjoint))
add_case("prc.simulate_pulses", 300, "trials", prepare_pulse_experiment)
add_case("prc.from_pulses", 300, "trials", prepare_pulse_estimate)
add_case("prc.simulate_spikes", 10, "trials of 3 s", prepare_spike_experiment)
add_case("prc.from_spikes", 10, "trials of 3 s", prepare_spike_estimate)
add_case("prc: Estimate.band", 300, "trials", lambda n: estimate_from_pulses(n).band)
add_case("prc.baselines", 10, "trials of 3 s", prepare_prc_baselines)
add_case(
    "plots.prc",
    300,
    "trials",
    lambda n: prepare_plot(cx.plots.prc.phase_response, estimate_from_pulses(n)),
)

# Sensors
add_case("sensors: capacity, estimator", 200, "inputs", prepare_molecular_sensors)
add_case(
    "sensors.bin_spikes",
    60,
    "minutes",
    lambda n: partial(cx.sensors.bin_spikes, *generate_culture_spikes(n)),
)
add_culture_case("decode")
add_culture_case("fit_ising")
add_culture_case("select_electrodes", 5)
add_culture_case("controls")
add_culture_case("sweep_shift", [-200, -100, 0, 100])
add_culture_case("sweep_bin_width", [100, 200, 400])
add_culture_case("sweep_size", [1, 2, 4])
add_culture_case("sweep_hour")
add_case("sensors.compare_groups", 20, "cultures", prepare_group_comparison)
add_case("plots.sensors", 60, "minutes", prepare_sensor_plots)

# Commands
add_case("cardiax --help", 1, "call", lambda n: prepare_command("--help"))
add_recording_case("cardiax inspect", partial(prepare_command, "inspect"))
add_case("cardiax fit", 2, "rates", prepare_fit_command)
add_case("cardiax demo", 1, "call", lambda n: prepare_command("demo"))
add_case("cardiax cohort", 2, "cells", prepare_cohort_command)
