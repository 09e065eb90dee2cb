"""Schedules of traced sample times, against those that NumPy builds."""

import jax
import numpy as np
import pytest

import cardiax as cx
from cardiax.simulation.schedule import build_schedule, build_stimulus


@pytest.mark.parametrize(
    "protocol", [cx.Stimuli([2, 30, 90]), cx.Clamp([2, 30, 90], [0, 1, -1], ramp=True)]
)
def test_traced_schedule_equals_numpy_schedule(protocol, x64):
    stimulus = build_stimulus(cx.models.mitchell_schaeffer, protocol, cx.Solver())
    times = np.array([0, 1, 2, 2, 2.5, 29, 30, 40])
    delays = np.array([0, 1, 70, np.nan])
    schedules = jax.jit(jax.vmap(lambda delay: build_schedule(stimulus, times + delay)))(delays)
    assert np.isnan(schedules.segments.length[-1]).all()
    for index, delay in enumerate(delays[:-1]):
        segments, sampled, _ = jax.tree.map(lambda values, i=index: values[i], schedules)
        expected = build_schedule(stimulus, times + delay)
        np.testing.assert_array_equal(sampled, expected.sampled)
        np.testing.assert_array_equal(segments.length, expected.segments.length)
        # The segments after the last sample are padding.
        solved = slice(expected.sampled[-1] + 1)
        np.testing.assert_array_equal(segments.step[solved], expected.segments.step[solved])
        np.testing.assert_allclose(segments.current[solved], expected.segments.current[solved])
