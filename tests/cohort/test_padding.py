"""Array shapes are rounded up so that cells share compiled code, which must change no result."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import cardiax as cx
from cardiax.problem.time_axes import TimeAxis

MODEL = cx.models.mitchell_schaeffer


def simulate_raw_recording(cycle_length):
    trace = cx.simulate(MODEL, cx.Pacing(cycle_length, 8), times=np.arange(8.0 * cycle_length))
    return cx.Recording.from_arrays(np.asarray(trace.voltage)[cycle_length - 20 :], dt=1.0)


@pytest.mark.slow
@pytest.mark.parametrize("noise", ["student-t", "correlated"])
def test_padding_preserves_log_density_and_residuals(noise, problems, x64, monkeypatch):
    if noise == "correlated":
        data = [simulate_raw_recording(600), simulate_raw_recording(450)]
    else:
        data = cx.read(problems / "ms.csv", sweep=0)
    problem = cx.Problem(MODEL, data, noise=noise)
    sample_count = len(problem.observed)
    padded = problem.target()
    monkeypatch.setattr(TimeAxis, "round_up_length", lambda _, length: length)
    unpadded = problem.target()
    assert padded.data_residual_count > unpadded.data_residual_count == sample_count

    z = 0.3 * padded.sample_prior(np.random.default_rng(0), 3)
    terms, residuals = padded.compute_residuals(z)
    expected_terms, expected_residuals = unpadded.compute_residuals(z)
    assert np.isfinite(expected_terms).all()
    assert np.isfinite(expected_residuals).all()
    np.testing.assert_allclose(terms, expected_terms, rtol=1e-8, atol=1e-8)

    # Padding adds only residuals that are zero.
    for actual, expected in zip(residuals, expected_residuals, strict=True):
        np.testing.assert_allclose(
            actual[actual != 0], expected[expected != 0], rtol=1e-8, atol=1e-8
        )


def test_padding_gives_similar_lengths_one_shape(problems, x64):
    recording = cx.read(problems / "ms.csv")

    def get_padded_shapes(dropped_count):
        sweeps = [
            replace(sweep, time=sweep.time[:-dropped_count], voltage=sweep.voltage[:-dropped_count])
            for sweep in recording.sweeps
        ]
        return jax.tree.map(np.shape, jax.tree.leaves(cx.Problem(MODEL, sweeps).target()))

    assert get_padded_shapes(1) == get_padded_shapes(2) == get_padded_shapes(4)
