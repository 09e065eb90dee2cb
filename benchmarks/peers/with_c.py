"""C: a scalar simulator for PINTS and pyABC, and a vectorized loop as an upper bound on speed."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from harness import measure_best_ms

import cardiax as cx
from peers.common import BATCH_SIZE, DERIVATIVES, SMOOTH_SWITCH_TEMPLATE, PublishedProblem

GCC_FLAGS = ["-O3", "-march=native", "-mprefer-vector-width=512", "-ffast-math", "-fPIC", "-shared"]
BLOCK_SIZE = 64
VECTORIZED_SOURCE = (
    f"enum {{ B = {BLOCK_SIZE}, BLOCK_COUNT = {BATCH_SIZE // BLOCK_SIZE} }};"
    + """
/* p has rows of B values: 1/tau_in, 1/tau_out, 1/tau_open, 1/tau_close and u_gate. */
static void simulate_block(const double *p, int cycle_length, double *out) {
    double u[B], h[B];
    for (int i = 0; i < B; i++) {
        u[i] = 0;
        h[i] = 1;
    }
    for (int beat = 0; beat < 6; beat++)
        for (int k = 0; k < 40 + 4 * (cycle_length - 4); k++) {
            const double dt = k < 40 ? 0.1 : 0.25;
            const double current = k < 10 ? 0.66 : 0;
            for (int i = 0; i < B; i++) {
                double du = h[i] * u[i] * u[i] * (1 - u[i]) * p[i] - u[i] * p[B + i] + current;
                double dh = u[i] >= p[4 * B + i] ? -h[i] * p[3 * B + i] : (1 - h[i]) * p[2 * B + i];
                u[i] += dt * du;
                h[i] += dt * dh;
            }
        }
    for (int i = 0; i < B; i++) out[i] = h[i];
}
void solve(const double *p, double *out) {
    const int cycle_lengths[] = {400, 350, 310};
    for (int block = 0; block < BLOCK_COUNT; block++)
        for (int j = 0; j < 3; j++) simulate_block(p, cycle_lengths[j], out);
}
"""
)


def compile_solver(source):
    """Compile C code with gcc, and return its function `solve`.

    Args:
        source: The text of a translation unit.
    """
    with tempfile.TemporaryDirectory() as directory:
        library_path = Path(directory) / "solve.so"
        command = ["gcc", *GCC_FLAGS, "-x", "c", "-", "-o", library_path, "-lm"]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(str(library_path)).solve


def build_simulator(published, smooth):
    """Return a function from a parameter vector to the predicted samples.

    Args:
        published: A `PublishedProblem`.
        smooth: Whether switches are sigmoids rather than steps.
    """
    schedule = published.schedule
    schedule_arguments = ", ".join(f"double *{name}" for name in schedule)
    constants = ", ".join(f"{name} = p[{i}]" for i, name in enumerate(published.parameter_names))
    switch_template = SMOOTH_SWITCH_TEMPLATE if smooth else "{} >= 0"
    solve = compile_solver(f"""
        #include <math.h>
        void solve(const double *p, double *out, {schedule_arguments}) {{
            const double {constants};
            double {", ".join(DERIVATIVES[published.model_key])};
            for (int i = 0, n = 0; i < {len(schedule["step"])}; i++) {{
                {published.generate_euler_step("double", switch_template, index_base=0)}
            }}
        }}""")
    schedule_pointers = [np.ascontiguousarray(values).ctypes for values in schedule.values()]

    def predict_samples(parameters):
        predicted = np.empty(len(published.observed))
        solve(np.array(parameters, dtype=float).ctypes, predicted.ctypes, *schedule_pointers)
        return predicted

    return predict_samples


def time_batch():
    """Time `BATCH_SIZE` Mitchell-Schaeffer simulations at three rates."""
    published = PublishedProblem("ms")
    solve = compile_solver(VECTORIZED_SOURCE)
    prior_draws = published.problem.prior_draws
    params = {name: prior_draws[name][:BLOCK_SIZE] for name in published.parameter_names}
    coefficients = np.array(list(params.values()))
    coefficients[:4] = 1 / coefficients[:4]  # rates in place of the four time constants
    final_gate = np.empty(BLOCK_SIZE)
    milliseconds = measure_best_ms(lambda: solve(coefficients.ctypes, final_gate.ctypes))

    protocol = cx.Pacing(310)
    solver = cx.Solver("euler")
    expected = cx.simulate(published.model, protocol, params, [protocol.duration], solver=solver)
    assert np.allclose(final_gate, expected["h"][:, 0])
    return {"seconds": milliseconds / 1000}


TASKS = {"batch": time_batch}
