"""One small problem for each kind of data, preset and noise model."""

import jax
import numpy as np

import cardiax as cx

MS = cx.models.mitchell_schaeffer
FK = cx.models.fenton_karma
HH = cx.models.hodgkin_huxley
FINE_SOLVER = cx.Solver(refine=4)


def simulate_raw_recording(cycle_length, params=None, *, model=MS, seed=0):
    """Simulate eight steady beats in mV, starting in mid-beat, with noise of SD 1 mV."""
    times = 40.6 * cycle_length + np.arange(0, 8 * cycle_length, 0.5)
    with jax.enable_x64(True):
        voltage = np.asarray(cx.simulate(model, cx.Pacing(cycle_length, 50), params, times).voltage)
    noise = np.random.default_rng(seed).normal(0, 1, voltage.shape)
    return cx.Recording.from_arrays(-82 + 110 * voltage + noise, dt=0.5, unit="mV")


def simulate_current_clamp():
    """Simulate a 400 pA step in a Hodgkin-Huxley cell of 4000 um^2."""
    time = np.arange(0, 60, 0.05)
    current = np.where((time >= 10) & (time < 45), 400.0, 0.0)
    with jax.enable_x64(True):
        trace = cx.simulate(HH, cx.Clamp([210, 245], [10, 0]), times=200 + time)
    voltage = np.asarray(trace.voltage) + np.random.default_rng(0).normal(0, 0.5, time.shape)
    return cx.Recording.from_arrays(voltage, time=time, current=current, unit="mV")


def simulate_prepared_table(model):
    return cx.synthesize(model, [cx.Pacing(400, 3), cx.Pacing(310, 4)], solver=FINE_SOLVER)


def simulate_raw_pair():
    """Simulate one steady rhythm and one with alternans."""
    return [simulate_raw_recording(450), simulate_raw_recording(276, seed=1)]


def simulate_conditions():
    drug = simulate_raw_recording(500, {"tau_close": 195}, seed=1)
    return {"control": simulate_raw_recording(500), "drug": drug}


PROBLEM_BUILDERS = {
    "prepared": lambda: cx.Problem(MS, simulate_prepared_table(MS)),
    "prepared-paper": lambda: cx.Problem(MS, simulate_prepared_table(MS), preset="paper"),
    "prepared-student-t": lambda: cx.Problem(FK, simulate_prepared_table(FK), noise="student-t"),
    "raw": lambda: cx.Problem(MS, simulate_raw_pair()),
    "raw-paper": lambda: cx.Problem(MS, simulate_raw_pair(), preset="paper"),
    "raw-dense": lambda: cx.Problem(FK, simulate_raw_pair(), samples_per_beat=60),
    "conditions": lambda: cx.Problem(
        MS, simulate_conditions(), differ=["tau_close", "gain", "delay"], noise="independent"
    ),
    "current-clamp": lambda: cx.Problem(HH, simulate_current_clamp()),
    "current-clamp-paper": lambda: cx.Problem(HH, simulate_current_clamp(), preset="paper"),
    "durations": lambda: cx.Problem(MS, cx.Durations({600: 275, 320: [228, 230]}, percent=80)),
    "durations-paper": lambda: cx.Problem(
        MS, cx.Durations({600: 285, 320: [238, 240]}, threshold=0.13), preset="paper"
    ),
}


def build_problem(name):
    """Build the problem of a key of `PROBLEM_BUILDERS`."""
    with jax.enable_x64(False):  # NumPyro takes the logarithms of bounds in this precision.
        return PROBLEM_BUILDERS[name]()
