"""Oversized simulations are refused before their arrays are allocated."""

import tracemalloc

import numpy as np
import pytest

import cardiax as cx

MS = cx.models.mitchell_schaeffer
MAX_ALLOCATED_BYTES = 50e6
LONG_CYCLE_LENGTHS = np.linspace(200, 1000, 2000)


def build_batch(count):
    return {"tau_in": np.linspace(0.2, 0.4, count)}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cx.synthesize(MS, cx.Pacing(1e9)), "samples, and the limit is 50,000,000"),
        (lambda: cx.simulate(MS, cx.Pacing(1000, 100_000)), "400,000,000 samples"),
        (
            lambda: cx.simulate(MS, cx.Pacing(300, 2), build_batch(400_000)),
            "400,000 simulations of 2,400 samples",
        ),
        (lambda: cx.restitution(MS, LONG_CYCLE_LENGTHS, beats=10_000), "state updates"),
        (lambda: cx.restitution(MS, [300, 400], s1=1e7, beats=1000), "state updates"),
        (lambda: cx.restitution(MS, [1000], build_batch(100_000), beats=1000), "state updates"),
        (lambda: cx.restitution(MS, [300], build_batch(2) | {"u_gate": [1, 2, 3]}), "broadcast"),
        (
            lambda: cx.compute_conduction_velocity(MS, LONG_CYCLE_LENGTHS, beats=10_000),
            "state updates",
        ),
    ],
)
def test_oversized_call_raises_input_error_without_allocating(call, message):
    tracemalloc.start()
    try:
        with pytest.raises(cx.InputError, match=message):
            call()
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < MAX_ALLOCATED_BYTES


def test_oversized_prediction_raises_input_error(line):
    draws = dict.fromkeys(line.problem.priors, np.zeros((4, 1000)))
    posterior = cx.Posterior(line.problem, "auto", draws, {}, {}, {}, [])
    with pytest.raises(cx.InputError, match="4,000 simulations of 500,001 samples"):
        posterior.predict(4000, step=1e-5)
