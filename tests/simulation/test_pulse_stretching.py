"""A pulse duration that is a parameter, against protocols whose pulses have that duration."""

from dataclasses import replace

import numpy as np
import pytest

import cardiax as cx
from cardiax.models.pulse_scale import SOLVED_PULSE_DURATION, select_paced_model
from cardiax.simulation.pulse_stretching import can_stretch_pulses

pytestmark = pytest.mark.usefixtures("x64")

MS = cx.models.mitchell_schaeffer
CHARGE = 0.3
ONSETS = [5, 400]
TIMES = np.add.outer(ONSETS, [0, 0.4, 1, 1.3, 2.2, 3, 200]).ravel()
SOLVER = cx.Solver(upstroke_step=0.005)


def simulate_with_parameter(duration):
    model, params = select_paced_model(MS, {**MS.params, "pulse_duration": duration})
    protocol = cx.Stimuli(ONSETS, cx.Pulse(CHARGE))
    return cx.simulate(model, protocol, params, TIMES, solver=SOLVER).voltage


def simulate_with_protocol(duration):
    protocol = cx.Stimuli(ONSETS, cx.Pulse(CHARGE / duration, duration))
    return cx.simulate(MS, protocol, times=TIMES, solver=SOLVER).voltage


def test_each_cell_of_a_batch_gets_its_own_pulse_duration():
    durations = np.array([0.6, 1.0, 1.8, 2.9])
    expected = [simulate_with_protocol(duration) for duration in durations]
    np.testing.assert_allclose(simulate_with_parameter(durations), expected, atol=1e-4)


def test_model_parameter_named_pulse_duration_does_not_stretch_pulses():
    model = replace(MS, params={**MS.params, "pulse_duration": 2.0})
    assert SOLVED_PULSE_DURATION not in select_paced_model(model, model.params)[1]


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        (cx.Pacing(400, pulse=cx.Pulse(0.3)), True),
        (cx.Pacing(400, pulse=cx.Pulse(0.3, 2)), False),
        (cx.Pacing(400, pulse=cx.Pulse(biphasic=True)), False),
        (cx.Stimuli([5], background=cx.Clamp([0], [0.01])), False),
        (cx.Clamp([0], [1]), False),
    ],
)
def test_only_plain_pulses_can_be_stretched(protocol, expected):
    assert can_stretch_pulses(protocol) is expected
