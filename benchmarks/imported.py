"""Imported models against Myokit's CVODES, which needs a C compiler and SUNDIALS.

Usage: python benchmarks/imported.py DIRECTORY [accuracy] [speed] [fit] [pints]

"accuracy" and "speed" run every model in DIRECTORY, which may also be a single file. "fit" and
"pints" recover four conductances of its beeler-1977*.mmt, and "pints" needs PINTS.

cardiax and PINTS are imported inside functions, so that a fit's time includes its imports.
"""

import multiprocessing
import sys
import time
import warnings
from pathlib import Path

import myokit
import myokit.formats
import numpy as np
from harness import disable_disk_cache
from myokit.lib import guess

BEAT_COUNT = 3
CYCLE_LENGTH_MS = 1000.0
BATCH_SIZE = 256
CORE_COUNT = 2
REFERENCE_TOLERANCE = 1e-10

NOMINAL_CONDUCTANCES = {
    "ina.gNaBar": 4.0,
    "isi.gsBar": 0.09,
    "ik1.IK1_scale": 1.0,
    "ix1.Ix1_scale": 1.0,
}
TRUE_CONDUCTANCES = np.array(list(NOMINAL_CONDUCTANCES.values())) * [1.2, 0.8, 1.1, 0.7]
TRUE_SIGMA_MV = 1.0
PARAMETER_NAMES = (*NOMINAL_CONDUCTANCES, "sigma")
FIT_TIMES = np.arange(0.0, 1000.0)
FIT_CYCLE_LENGTH_MS = 500.0
FIT_PULSE_DURATION_MS = 2.0
LOG_CONDUCTANCE_SD = 0.7
SIGMA_RANGE_MV = (0.1, 10.0)
PINTS_TOLERANCE = 1e-5
PINTS_ITERATIONS = 25_000
PINTS_WARMUP_ITERATIONS = 2000


class MyokitSimulator:
    """CVODES on a file's own stimulus current, which is on at the start of each cycle.

    Args:
        path: A CellML or .mmt file.
        pulse_duration, cycle_length: In ms.
        tolerance: The absolute and relative tolerance, or None for Myokit's defaults.
    """

    def __init__(self, path, pulse_duration, cycle_length, tolerance=None):
        model = load_myokit_model(path)
        protocol = myokit.pacing.blocktrain(cycle_length, pulse_duration)
        self.voltage_name = guess.membrane_potential(model).qname()
        self.simulation = myokit.Simulation(model, protocol)
        if tolerance is not None:
            self.simulation.set_tolerance(tolerance, tolerance)

    def simulate_voltage(self, times, constants=()):
        self.simulation.reset()
        for name, value in constants:
            self.simulation.set_constant(name, value)
        end_time = times[-1] + 1e-6  # Myokit does not log the end of a run
        log = self.simulation.run(end_time, log=[self.voltage_name], log_times=times)
        return np.asarray(log[self.voltage_name])


def load_myokit_model(path):
    if path.suffix == ".mmt":
        model = myokit.load_model(str(path))
    else:
        with warnings.catch_warnings(action="ignore"):
            model = myokit.formats.importer("cellml").model(str(path))
        bind_pace(model)
    if "beeler" in path.name:
        add_scale_factors(model)
    return model


def bind_pace(model):
    """Bind the stimulus of a CellML model to Myokit's protocol.

    Args:
        model: A model with an unbound variable `pace`, or with a stimulus current that selects
            between its amplitude and 0.
    """
    for variable in model.variables():
        if variable.name() == "pace":
            variable.set_binding("pace")
            return
    current = guess.stimulus_current(model)
    pace = current.parent().add_variable("pace")
    pace.set_rhs(0)
    pace.set_binding("pace")
    current.set_rhs(myokit.Multiply(myokit.Name(pace), current.rhs()[1]))


def add_scale_factors(model):
    """Add the factors `<current>_scale` that cardiax adds when it loads the model.

    Args:
        model: Myokit's Beeler-Reuter model.
    """
    for name in NOMINAL_CONDUCTANCES:
        if name.endswith("_scale"):
            current = model.get(name.removesuffix("_scale"))
            scale = current.parent().add_variable(f"{current.name()}_scale")
            scale.set_rhs(1)
            current.set_rhs(myokit.Multiply(myokit.Name(scale), current.rhs()))


def measure_apd90(times, voltage):
    """Return the time from 50% depolarization to 90% repolarization.

    Args:
        times: The sample times of one beat, in ms.
        voltage: The samples, which start at rest.
    """
    peak_index = voltage.argmax()
    amplitude = voltage[peak_index] - voltage[0]
    start_level = voltage[0] + 0.5 * amplitude
    end_level = voltage[0] + 0.1 * amplitude
    start_index = np.argmax(voltage > start_level)
    end_index = peak_index + np.argmax(voltage[peak_index:] < end_level)
    # Each pair of samples is in order of increasing voltage, as np.interp requires.
    start_pair = [start_index - 1, start_index]
    end_pair = [end_index, end_index - 1]
    start_time = np.interp(start_level, voltage[start_pair], times[start_pair])
    end_time = np.interp(end_level, voltage[end_pair], times[end_pair])
    return end_time - start_time


def time_call(function, *args):
    start_time = time.perf_counter()
    result = function(*args)
    return result, time.perf_counter() - start_time


def time_repeats(repeat_count, function, *args):
    return [time_call(function, *args)[1] for _ in range(repeat_count)]


def report_accuracy(path):
    import cardiax as cx

    model, load_seconds = time_call(cx.load_model, path)
    times = (BEAT_COUNT - 1) * CYCLE_LENGTH_MS + np.r_[0:10:0.1, 10:CYCLE_LENGTH_MS:0.5]
    reference = MyokitSimulator(path, model.stimulus_duration, CYCLE_LENGTH_MS, REFERENCE_TOLERANCE)
    expected_apd = measure_apd90(times, reference.simulate_voltage(times))
    trace = cx.simulate(model, cx.Pacing(CYCLE_LENGTH_MS, BEAT_COUNT), times=times)
    relative_error = measure_apd90(times, np.asarray(trace.voltage, float)) / expected_apd - 1
    print(
        f"{path.name}: load {load_seconds:.1f} s, steps {model.upstroke[0][1]} and {model.step} ms"
        f", APD90 {expected_apd:.2f} ms, error {relative_error:+.3%}",
        flush=True,
    )


def report_speed(path):
    import jax

    import cardiax as cx

    report_accuracy(path)
    model = cx.load_model(path)
    pacing = cx.Pacing(CYCLE_LENGTH_MS, BEAT_COUNT)
    times = np.arange(0, BEAT_COUNT * CYCLE_LENGTH_MS, 2.0)
    name = next(iter(model.priors))
    batch = {name: model.params[name] * np.linspace(0.8, 1.2, BATCH_SIZE)}

    def simulate_voltage(params):
        return np.asarray(cx.simulate(model, pacing, params, times).voltage)

    # Myokit runs in one process, and is assumed to scale linearly with the cores.
    simulator = MyokitSimulator(path, model.stimulus_duration, CYCLE_LENGTH_MS)
    myokit_ms = 1e3 * min(time_repeats(10, simulator.simulate_voltage, times))
    with jax.enable_x64(True):
        single_seconds = time_repeats(3, simulate_voltage, {})
        batch_seconds = time_repeats(3, simulate_voltage, batch)
    print(
        f"    ms per simulation: Myokit {myokit_ms:.2f} "
        f"({myokit_ms / CORE_COUNT:.2f} on {CORE_COUNT} cores), "
        f"single {1e3 * min(single_seconds):.2f}, "
        f"batched {1e3 * min(batch_seconds) / BATCH_SIZE:.2f}; "
        f"first batch {batch_seconds[0]:.1f} s",
        flush=True,
    )


def synthesize_voltage(path):
    simulator = MyokitSimulator(
        path, FIT_PULSE_DURATION_MS, FIT_CYCLE_LENGTH_MS, REFERENCE_TOLERANCE
    )
    constants = zip(NOMINAL_CONDUCTANCES, TRUE_CONDUCTANCES, strict=True)
    noise = TRUE_SIGMA_MV * np.random.default_rng(0).standard_normal(len(FIT_TIMES))
    return simulator.simulate_voltage(FIT_TIMES, constants) + noise


def fit_with_cardiax(path, voltage):
    import cardiax as cx

    sweep = cx.Sweep(FIT_TIMES, voltage, cx.Pacing(FIT_CYCLE_LENGTH_MS, beats=2))
    priors = {
        name: {"log_normal": [np.log(nominal), LOG_CONDUCTANCE_SD]}
        for name, nominal in NOMINAL_CONDUCTANCES.items()
    }
    priors["sigma"] = {"log_uniform": SIGMA_RANGE_MV}
    posterior = cx.fit(cx.Problem(cx.load_model(path), sweep, priors))
    print(f"    checks passed: {posterior.ok}, {posterior.info['simulations']:,} simulations")
    return np.stack([posterior[name] for name in PARAMETER_NAMES], axis=-1)


def run_pints_chain(path, voltage, seed):
    """Run Nelder-Mead from the file's values, then adaptive Metropolis, on log parameters.

    Args:
        path: The model file.
        voltage: The data, at `FIT_TIMES`.
        seed: The chain's seed.

    Returns:
        The draws after warm-up, with a column for each of `PARAMETER_NAMES`.
    """
    import pints

    simulator = MyokitSimulator(path, FIT_PULSE_DURATION_MS, FIT_CYCLE_LENGTH_MS, PINTS_TOLERANCE)
    log_nominal = np.log([*NOMINAL_CONDUCTANCES.values(), TRUE_SIGMA_MV])

    class LogPosterior(pints.LogPDF):
        def n_parameters(self):
            return len(log_nominal)

        def __call__(self, log_params):
            log_sigma = log_params[-1]
            if not SIGMA_RANGE_MV[0] < np.exp(log_sigma) < SIGMA_RANGE_MV[1]:
                return -np.inf
            constants = zip(NOMINAL_CONDUCTANCES, np.exp(log_params[:-1]), strict=True)
            try:
                errors = simulator.simulate_voltage(FIT_TIMES, constants) - voltage
            except myokit.SimulationError:
                return -np.inf
            data_misfit = errors @ errors * np.exp(-2 * log_sigma)
            prior_misfit = np.sum((log_params - log_nominal)[:-1] ** 2) / LOG_CONDUCTANCE_SD**2
            return -len(FIT_TIMES) * log_sigma - (data_misfit + prior_misfit) / 2

    np.random.seed(seed)  # noqa: NPY002, since PINTS uses the global generator
    optimizer = pints.OptimisationController(
        LogPosterior(), log_nominal, sigma0=0.1, method=pints.NelderMead
    )
    optimizer.set_function_tolerance(50, 0.01)
    optimizer.set_log_to_screen(False)
    mode, _ = optimizer.run()
    initial_covariance = 1e-5 * np.eye(len(log_nominal))
    sampler = pints.MCMCController(
        LogPosterior(), 1, [mode], initial_covariance, method=pints.HaarioBardenetACMC
    )
    sampler.set_max_iterations(PINTS_ITERATIONS)
    sampler.set_log_to_screen(False)
    return np.exp(sampler.run()[0, PINTS_WARMUP_ITERATIONS:])


def fit_with_pints(path, voltage):
    arguments = [(path, voltage, seed) for seed in range(CORE_COUNT)]
    with multiprocessing.get_context("spawn").Pool(CORE_COUNT) as pool:
        return np.stack(pool.starmap(run_pints_chain, arguments))


def report_recovery(path, fit_function):
    """Time a fit from a file and an array to the draws, with imports and compilation.

    Args:
        path: The Beeler-Reuter model file.
        fit_function: Maps `path` and the data to draws of shape (chain, draw, parameter).
    """
    draws, seconds = time_call(fit_function, path, synthesize_voltage(path))
    from cardiax.posterior.diagnostics import compute_bulk_ess, compute_r_hat

    min_ess = compute_bulk_ess(draws).min()
    print(
        f"{fit_function.__name__}: {seconds:.1f} s, ESS {min_ess:.0f}, "
        f"{min_ess / seconds:.1f} ESS/s, R-hat {compute_r_hat(draws).max():.3f}"
    )
    true_values = (*TRUE_CONDUCTANCES, TRUE_SIGMA_MV)
    for name, true_value, values in zip(PARAMETER_NAMES, true_values, draws.T, strict=True):
        print(f"    {name}: {values.mean():.5g} +- {values.std():.3g}, true value {true_value:g}")


def main():
    input_path = Path(sys.argv[1])
    benchmarks = sys.argv[2:] or ["accuracy", "speed", "fit", "pints"]
    candidates = [input_path, *input_path.glob("*")]
    model_paths = sorted(path for path in candidates if path.suffix in (".mmt", ".cellml"))
    fit_functions = {"fit": fit_with_cardiax, "pints": fit_with_pints}
    for benchmark in benchmarks:
        for path in model_paths:
            if benchmark == "accuracy":
                report_accuracy(path)
            elif benchmark == "speed":
                report_speed(path)
            elif path.match("beeler-1977*.mmt"):
                report_recovery(path, fit_functions[benchmark])


if __name__ == "__main__":
    disable_disk_cache()
    main()
